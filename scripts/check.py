"""Install the project and its tools in .venv, and run every check. Arguments go to pytest."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
CHECKS = [
    ["ruff", "check", "--quiet"],
    ["ruff", "format", "--check", "--quiet"],
    ["mypy"],
    ["lint-imports", "--no-cache", "--no-logo"],
    ["mkdocs", "build", "--strict"],
    ["pytest", "-q", "-n", "2", *sys.argv[1:]],
]


def passes(tool: str, *arguments: str) -> bool:
    print("$", tool, *arguments, flush=True)
    return subprocess.run([TOOLS / tool, *arguments], cwd=ROOT).returncode == 0


def main() -> str | None:
    if not any(TOOLS.glob("pip*")):
        venv.create(TOOLS.parent, with_pip=True, symlinks=os.name != "nt")
    if not passes("python", "-m", "pip", "install", "--quiet", "--editable", ".[dev]"):
        return "The installation failed."
    failed = [" ".join(check[:2]) for check in CHECKS if not passes(*check)]
    return f"Failed: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main())
