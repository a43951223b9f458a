"""Run the benchmarks in an environment of their own, with the peers installed.

python benchmarks/run.py                  # every race, then every budget
python benchmarks/run.py race tall text   # some races; --chart FILE draws them
python benchmarks/run.py budgets memory   # some budgets

For the peers in R, let RSCRIPT name the Rscript of an R that has fastglm, fixest and mgcv.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PEERS = ["glmm", "glum", "polars-ds", "pyfixest", "scikit-learn", "statsmodels"]
PEERS += ["ipython", "matplotlib"]  # which adelie imports


def python(*arguments):
    return subprocess.run([TOOLS / "python", *arguments]).returncode


def main(arguments):
    scripts = arguments[:1] or ["race", "budgets"]
    if not set(scripts) <= {"race", "budgets"}:
        return __doc__
    if not TOOLS.exists():
        venv.create(TOOLS.parent, with_pip=True)
    install = "-m", "pip", "install", "--quiet"
    # adelie asks for an old NumPy, and runs with the new one.
    if python(*install, *PEERS, "--editable", HERE.parent) or python(
        *install, "--no-deps", "adelie"
    ):
        return "The peers could not be installed."
    return max(python(HERE / f"{script}.py", *arguments[1:]) for script in scripts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
