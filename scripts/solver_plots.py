"""Draws the pictures of docs/solvers.md. Run it from anywhere: python scripts/solver_plots.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import cumulant as cm

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def counts():
    rng = np.random.default_rng(1)
    x = rng.normal(0.6, 1, 500)
    return {"x": x, "y": rng.poisson(np.exp(0.2 + 0.7 * x))}


def panels(count):
    figure = Figure(figsize=(4.6 * count, 3.8), layout="constrained")
    return figure, figure.subplots(1, count)


def save(figure, name):
    """With a palette, which makes the file a third of the size."""
    path = IMAGES / f"solvers-{name}.png"
    figure.savefig(path, dpi=100)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def distances():
    comparison = cm.compare_solvers("y ~ x", counts(), "poisson")
    figure, (left, right) = panels(2)
    comparison.plot_distance("iterations", left).get_legend().remove()
    comparison.plot_distance("seconds", right).set_ylabel("")
    save(figure, "distance")


def paths():
    figure, axes = panels(2)
    with_slopes = {"newton": "newton", "gd, rate 0.1": cm.GD(rate=0.1), "sgd": "sgd"}
    for ax, solvers in zip(axes, [with_slopes, ["nelder_mead", "evolution", "grid"]], strict=True):
        cm.compare_solvers("y ~ x", counts(), "poisson", solvers).plot_paths(ax)
    save(figure, "paths")


def tangents():
    figure, (left, right) = panels(2)
    cm.newton_root(lambda x: x**2 - 2, 4).plot(left).set_title("The square root of 2")
    peak = cm.maximize(lambda rate: 7 * np.log(rate) - 2 * rate, 0.6)
    peak.plot(right).set_title("The maximum of 7 log(x) - 2x")
    save(figure, "tangents")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    distances()
    paths()
    tangents()
