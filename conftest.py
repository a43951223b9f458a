"""Settings for the tests and the docstrings' examples. Each runs in a folder of its own."""

import gc
import os
import pkgutil
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or idle threads would spin on the other worker's core

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Spare the garbage collector a walk through every imported module, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _without_figures_left_open():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def calls(monkeypatch):
    """Gives the list of a function's calls from now on, to show which route a fit took."""

    def watch(name):
        function, made = pkgutil.resolve_name(name), []
        monkeypatch.setattr(
            name, lambda *given, **named: made.append(given) or function(*given, **named)
        )
        return made

    return watch
