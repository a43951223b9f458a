"""Install the project and its tools in .venv, and run every check. Arguments go to pytest.

`--oldest` runs the tests alone, in .venv-oldest, with each dependency and extra at its lower bound.
Run it with the oldest Python that the project supports.
"""

import os
import subprocess
import sys
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST = "--oldest" in sys.argv
TOOLS = ROOT / (".venv-oldest" if OLDEST else ".venv") / ("Scripts" if os.name == "nt" else "bin")
CHECKS = [
    ["ruff", "check", "--quiet"],
    ["ruff", "format", "--check", "--quiet"],
    ["mypy"],
    ["lint-imports", "--no-cache", "--no-logo"],
    ["mkdocs", "build", "--strict"],
]
TESTS = [
    "pytest",
    "-q",
    "-n",
    "2",
    "--dist",
    "worksteal",
    *(word for word in sys.argv[1:] if word != "--oldest"),
]


def passes(tool: str, *arguments: str) -> bool:
    print("$", tool, *arguments, flush=True)
    return subprocess.run([TOOLS / tool, *arguments], cwd=ROOT).returncode == 0


def lower_bounds() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = project["optional-dependencies"] | {"dev": [], "": project["dependencies"]}
    return [requirement.replace(">=", "==") for group in groups.values() for requirement in group]


def main() -> str | None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # many tests start a process of their own
    if not any(TOOLS.glob("pip*")):
        venv.create(TOOLS.parent, with_pip=True, symlinks=os.name != "nt")
    pins, checks = (lower_bounds(), [TESTS]) if OLDEST else ([], [TESTS, *CHECKS])
    install = ["pip", "install", "--quiet", "--no-compile", "--editable", ".[dev]"]
    if not passes("python", "-m", *install, *pins):
        return "The installation failed."
    with ThreadPoolExecutor(2) as pool:  # the others take turns beside the tests
        results = list(pool.map(lambda check: passes(*check), checks))
    failed = [" ".join(check[:2]) for check, ok in zip(checks, results, strict=True) if not ok]
    return f"Failed: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main())
