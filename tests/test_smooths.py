"""Smooths, against scipy's splines, criteria written out densely, and invariances."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.interpolate import BSpline, CubicSpline, RBFInterpolator, make_smoothing_spline
from scipy.special import expit

import cumulant as cm

pytestmark = pytest.mark.filterwarnings("error::cumulant.ConvergenceWarning")


def simulated(n=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u = rng.random((3, n))
    eta, trials = np.sin(6 * x) + z / 2, rng.integers(1, 6, n)
    columns = {
        "x": x,
        "z": z,
        "u": u + 0.5,
        "g": rng.choice(list("abc"), n),
        "firm": rng.integers(8, size=n),
        "n": trials,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta((300 * x).astype(int), "D"),
        "y": rng.normal(eta, 0.4),
        "count": rng.poisson(np.exp(eta + 1)),
        "share": rng.binomial(trials, expit(eta)) / trials,
    }
    return pd.DataFrame(columns)


DATA = simulated()
TERMS = [
    "s(x)",
    "s(x, bs='ps')",
    "s(x, bs='cc')",
    "s(x, bs='tp')",
    "s(x, z, k=12)",
    "te(x, z, k=[5, 4], bs=['cr', 'ps'])",
    "g + s(x, by=g, k=6)",
    "s(x, by=u)",
]


@pytest.fixture(autouse=True)
def _figures_closed():
    yield
    plt.close("all")


def assert_same(one, other, tolerance=1e-3):
    assert_allclose(one.smooths["edf"], other.smooths["edf"], atol=10 * tolerance)
    assert_allclose(one.fitted, other.fitted, atol=tolerance)


def closest(smoother, target):
    """The smoother's values at the penalty that brings them nearest to the target."""
    best = optimize.minimize_scalar(
        lambda rho: np.sum((smoother(np.exp(rho)) - target) ** 2), bounds=(-14, 2)
    )
    return smoother(np.exp(best.x))


def test_a_knot_at_every_value_gives_the_smoothing_spline():
    rows = DATA[:30].sort_values("x")
    for kind in "cr", "tp":
        ours = cm.glm(f"y ~ s(x, k=30, bs='{kind}')", rows).fitted
        theirs = closest(lambda lam: make_smoothing_spline(rows.x, rows.y, lam=lam)(rows.x), ours)
        assert_allclose(ours, theirs, atol=1e-4)


def test_a_full_surface_is_the_thin_plate_spline():
    points, y = DATA[["x", "z"]][:40].to_numpy(), DATA["y"][:40]
    ours = cm.glm("y ~ s(x, z, k=40)", DATA[:40]).fitted
    theirs = closest(lambda lam: RBFInterpolator(points, y, smoothing=lam)(points), ours)
    assert_allclose(ours, theirs, atol=1e-4)


def dense_basis(kind, x):
    """Columns that span the constant, and their penalty."""
    if kind == "ps":
        low, high = x.min() - np.ptp(x) / 1000, x.max() + np.ptp(x) / 1000
        root = np.diff(np.eye(8), 2, axis=0)
        return BSpline(low + (high - low) / 5 * np.arange(-3, 9), np.eye(8), 3)(x), root.T @ root
    knots = np.quantile(x, np.linspace(0, 1, 8))
    if kind == "cr":
        spline = CubicSpline(knots, np.eye(8), bc_type="natural")
    else:
        spline = CubicSpline(knots, np.eye(7)[np.arange(8) % 7], bc_type="periodic")
    bends = spline(np.linspace(knots[0], knots[-1], 20_001), 2)
    return spline(x), bends.T @ bends / 2e7


def dense_reml(X, S, y, weights, family):
    """The means, the variances of the predictor at unit dispersion, and the total edf."""
    mean, variance, deviance = {
        "gaussian": (lambda eta: eta, np.ones_like, lambda mu: (y - mu) ** 2),
        "poisson": (np.exp, lambda mu: mu, lambda mu: -2 * stats.poisson.logpmf(y, mu)),
        "quasibinomial": (
            expit,
            lambda mu: mu * (1 - mu),
            lambda mu: 2 * stats.entropy([y, 1 - y], [mu, 1 - mu]),
        ),
    }[family]
    rank = np.linalg.matrix_rank(S, rtol=1e-10)

    def at(rho):
        b, P = np.linalg.lstsq(X, np.full(len(X), y.mean() ** 0.1))[0], np.exp(rho) * S
        for _ in range(20):
            mu = mean(X @ b)
            H = X.T * (weights * variance(mu)) @ X
            b += np.linalg.solve(H + P, X.T @ (weights * (y - mu)) - P @ b)
        size = weights @ deviance(mu) + b @ P @ b
        if family != "poisson":
            size = (len(y) - len(S) + rank) * np.log(size)
        return size + np.linalg.slogdet(H + P)[1] - rank * rho, mu, H, np.linalg.inv(H + P)

    _, mu, H, V = at(optimize.minimize_scalar(lambda rho: at(rho)[0], bounds=(-8, 8)).x)
    return mu, ((X @ V) * X).sum(axis=1), np.trace(V @ H)


@pytest.mark.parametrize("kind", ["cr", "ps", "cc"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_the_fit_maximises_the_restricted_likelihood(kind, response, family):
    X, S = dense_basis(kind, DATA["x"].to_numpy())
    mu, variances, edf = dense_reml(X, S, DATA[response].to_numpy(), np.ones(len(X)), family)
    fit = cm.glm(f"{response} ~ s(x, k=8, bs='{kind}')", DATA, family)
    assert_allclose(fit.fitted, mu, atol=1e-3)
    assert_allclose([fit.smooths["edf"].sum() + 1, fit.nobs - fit.df_resid], edf, atol=1e-3)
    band = fit.curve("x", at=DATA["x"])
    assert_allclose(band["se"] ** 2, fit.dispersion * variances, rtol=1e-3)
    assert_allclose(band["estimate"] + fit.coef["Intercept"], fit.predict(DATA, "link"))
    assert abs(band["estimate"].mean()) < 1e-10


@pytest.mark.parametrize("term", TERMS)
def test_units_and_the_order_of_rows_do_not_matter(term):
    other = DATA.assign(x=1e4 * DATA["x"] + 1e6, z=1e4 * DATA["z"], y=1e-3 * DATA["y"])[::-1]
    fit, again = (cm.glm(f"y ~ {term}", rows) for rows in (DATA, other))
    assert_allclose(1e3 * again.fitted[::-1], fit.fitted, atol=1e-3)
    assert_allclose(again.smooths, fit.smooths, rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("term", TERMS)
def test_frequencies_are_repeated_rows(term):
    fit = cm.glm(f"count ~ {term}", DATA, "poisson", frequencies="n")
    again = cm.glm(f"count ~ {term}", DATA.loc[DATA.index.repeat(DATA["n"])], "poisson")
    assert_allclose(fit.predict(DATA), again.predict(DATA), rtol=1e-3)
    assert_allclose(fit.coef, again.coef, atol=1e-3)


@pytest.mark.parametrize("term", TERMS)
def test_a_saved_model_gives_the_same_answers(term, tmp_path):
    fit = cm.glm(f"count ~ {term}", DATA, "poisson")
    fit.save(tmp_path / "model.json")
    for again in cm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert str(again) == str(fit)
        assert_allclose(again.predict_interval(DATA), fit.predict_interval(DATA))
        name = fit.smooths.index[-1]
        assert_allclose(again.curve(name), fit.curve(name), atol=1e-12)


def test_a_curve_for_each_level_is_a_fit_to_each_level():
    knots = "knots=[0, 0.2, 0.4, 0.6, 0.8, 1]"
    fit = cm.glm(f"count ~ g + s(x, by=g, {knots})", DATA, "poisson")
    for level, rows in DATA.groupby("g"):
        alone = cm.glm(f"count ~ s(x, {knots})", rows, "poisson")
        assert_allclose(fit.predict(rows), alone.fitted, rtol=1e-3)
        assert_allclose(fit.smooths["edf"][f"s(x):g[{level}]"], alone.smooths["edf"], atol=1e-2)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("s(x) | firm", "s(x) + C(firm)"),
        ("te(x, z, k=[5, 4])", "te(z, x, k=[4, 5])"),
        ("s(day)", "s(floor(300 * x))"),
    ],
)
def test_two_spellings_of_a_model_agree(one, other):
    assert_same(*(cm.glm(f"count ~ {terms}", DATA, "poisson") for terms in (one, other)))


def test_a_family_of_ones_own_agrees_with_the_same_family_built_in():
    own = cm.ExponentialFamily(statistic="y", log_partition="exp(eta)")
    assert_same(*(cm.glm("count ~ s(x) + (1 | n)", DATA.assign(count=DATA["count"] * DATA["n"]), f)
                  for f in (own, "poisson")))  # fmt: skip


def test_a_line_beside_its_smooth_takes_the_straight_part():
    fit, alone = cm.glm("y ~ x + s(x)", DATA), cm.glm("y ~ s(x)", DATA)
    assert_allclose(fit.fitted, alone.fitted, atol=1e-4)
    assert_allclose(fit.smooths["edf"] + 1, alone.smooths["edf"], atol=1e-3)


@pytest.mark.parametrize("slope", [0, 2])
def test_a_straight_truth_gives_the_linear_model(slope):
    noise = cm.glm("y ~ ns(x, df=30)", DATA).residuals()  # it has no bend to find
    rows = DATA.assign(y=slope * DATA["x"] + noise)
    fit, line = cm.glm("y ~ s(x)", rows), cm.glm("y ~ x", rows)
    assert_allclose(fit.fitted, line.fitted, atol=1e-5)
    assert_allclose(fit.smooths.loc["s(x)", ["edf", "pvalue"]], [1, line.pvalues["x"]], atol=1e-3)


@pytest.mark.parametrize("term", ["s(x, bs='cc')", "x + s(x)"])
def test_a_curve_with_no_straight_part_has_even_p_values_when_it_is_absent(term):
    draws = np.random.default_rng(1).normal(size=(50, len(DATA)))
    pvalues = [cm.glm(f"y ~ {term}", DATA.assign(y=y)).smooths["pvalue"].item() for y in draws]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    assert cm.glm(f"y ~ {term}", DATA).smooths["pvalue"].item() < 1e-20


def test_beyond_the_data_a_curve_is_straight_or_wraps_round():
    with pytest.warns(cm.DataWarning, match="straight line"):
        beyond = cm.glm("y ~ s(x)", DATA).predict({"x": [1.5, 2, 2.5]})
    assert abs(np.diff(beyond, 2).item()) < 1e-9
    cyclic = cm.glm("y ~ s(x, bs='cc', knots=[0, 1])", DATA).predict({"x": [0.25, 1.25, -2.75]})
    assert np.ptp(cyclic) < 1e-9


def test_effects_and_margins_follow_the_curve():
    fit = cm.glm("count ~ s(x) + z", DATA, "poisson")
    means = fit.effect("x", at=[0.2, 0.7])["mean"].to_numpy()
    ratios = fit.curve("x", at=[0.2, 0.7], reference=0.2, exponentiate=True)
    assert_allclose(ratios["estimate"], means / means[0])
    assert ratios["se"].iloc[0] == 0
    with pytest.warns(cm.DataWarning, match="beyond"):
        above, below = (fit.predict(DATA.assign(x=DATA["x"] + h)) for h in (1e-6, -1e-6))
    assert_allclose(fit.margins("x")["effect"], (above - below).mean() / 2e-6, rtol=1e-4)


def test_a_robust_band_is_that_of_the_robust_predictions():
    fit = cm.glm("y ~ s(x)", DATA).robust(cluster="firm")
    band, limits = fit.curve("x", at=DATA["x"]), fit.predict_interval(DATA)
    assert_allclose(band["upper"] - band["lower"], limits["upper"] - limits["lower"])


@pytest.mark.parametrize("term", ["s(x)", "s(x, bs='cc')"])
def test_a_robust_test_of_a_curve_is_not_fooled_by_copied_rows(term):
    rows = DATA.assign(y=DATA["u"], person=DATA.index)
    copied = cm.glm(f"y ~ {term}", pd.concat([rows] * 8))
    robust = copied.robust(cluster="person")
    assert copied.smooths["pvalue"].item() < 1e-4
    assert robust.smooths["pvalue"].item() > 0.05
    assert robust.smooths["edf"].equals(copied.smooths["edf"])
    assert f"{robust.smooths['statistic'].item():.4g}" in str(robust)
    assert_allclose(pickle.loads(pickle.dumps(robust)).smooths, robust.smooths)


def test_a_straight_curve_has_the_robust_test_of_its_slope():
    noise = DATA["u"] - 1
    rows = pd.concat([DATA.assign(y=DATA["z"] / 20 + side * noise) for side in (1, -1)])
    rows["firm"] = np.random.default_rng(0).integers(8, size=len(rows))
    curve, line = (cm.glm(f"y ~ {t}", rows).robust(cluster="firm") for t in ("s(z)", "z"))
    assert_allclose(curve.smooths["edf"], 1, atol=1e-3)
    assert_allclose(curve.smooths["pvalue"], line.pvalues["z"], rtol=0.01)


def test_a_curve_that_rests_on_one_cluster_has_no_test_and_no_band():
    rows = DATA.assign(firm=DATA["firm"].where(DATA["g"] != "b", -1))
    fit = cm.glm("y ~ g + s(x, by=g, k=5)", rows).robust(cluster="firm")
    for own in fit, pickle.loads(pickle.dumps(fit)):
        assert own.smooths["pvalue"].isna().tolist() == [False, True, False]
        errors = [own.curve(name, at=[0.5])["se"].item() for name in own.smooths.index]
        assert np.isnan(errors).tolist() == [False, True, False]


def test_the_check_finds_a_small_basis_and_curves_that_are_alike():
    rows = DATA.assign(y=DATA["y"] + np.sin(25 * DATA["z"]), twin=DATA["x"] + DATA["u"] / 100)
    assert cm.glm("y ~ s(x) + s(z, k=6)", rows).check_smooths()["k_too_small"].tolist() == [0, 1]
    fit = cm.glm("y ~ s(x) + s(twin)", DATA.assign(twin=rows["twin"]))
    assert "s(x) and s(twin) can largely stand for each other" in " ".join(str(fit).split())


def test_the_check_keeps_a_cyclic_curves_period():
    fit, more = (cm.glm(f"y ~ s(x, bs='cc', k={k}, knots=[0, 2])", DATA) for k in (6, 12))
    assert_allclose(fit.check_smooths()["edf_with_more"], more.smooths["edf"], atol=1e-3)


def test_a_separated_curve_has_no_test_and_no_band():
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("I(count * (g != 'b')) ~ g + s(x, by=g)", DATA, "poisson")
    assert fit.smooths["pvalue"].isna().tolist() == [False, True, False]
    with pytest.raises(ValueError, match="separation"):
        fit.curve("s(x):g[b]")


def test_a_curve_is_found_by_a_variable_with_an_odd_name():
    fit = cm.glm("y ~ s(`age in years`)", DATA.rename(columns={"x": "age in years"}))
    assert fit.curve("age in years").index.name == "age in years"


def test_the_default_basis_gives_way_to_few_values():
    assert cm.glm("y ~ s(n)", DATA).check_smooths()["most_edf"].item() == 4


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(g)", r"by=g"),
        ("s(n, k=8)", "Give k=5 or less"),
        ("s(x, k=-1)", r"from 3 to 1,000, not -1\.$"),
        ("s(x, bs='ad')", "cr, ps, cc, tp"),
        ("s(firm, bs='re')", r"\(1 \| g\)"),
        ("s(x, fx=True)", r"ns\(x, df=4\)"),
        ("s(x, z, bs='cr')", r"write te\(\)"),
        ("s(x, knots=[0, 1])", "3 or more different numbers"),
        ("s(x, bs='cc', knots=['a', 'b'])", "2 or more different numbers"),
        ("s(x, bs='cc', knots=[0, 0.5])", "between the `knots`"),
        ("s(x, k=8, knots=[0, 0.5, 1])", "number of `knots`"),
        ("s(x):g", "interaction"),
        ("s(x) + s(x, k=5)", "same smooth"),
    ],
)
def test_refusals_say_what_to_write(term, message):
    with pytest.raises(cm.FormulaError, match=message):
        cm.glm(f"y ~ {term}", DATA)


def test_the_plots_draw_the_curve_and_label_dates():
    fit = cm.glm("count ~ s(x)", DATA, "poisson")
    ax = fit.plot.curve("x", reference=0.5, exponentiate=True)
    expected = fit.curve("x", reference=0.5, exponentiate=True)["estimate"]
    assert_allclose(ax.lines[0].get_ydata(), expected)
    assert_allclose(np.sort(ax.lines[-1].get_xdata()), np.sort(DATA["x"]))
    ax = cm.glm("y ~ te(day, z)", DATA).plot.curve("day")
    assert ax.get_xticklabels()[1].get_text().startswith("2024")


def test_quasibinomial_smoothness_rests_on_the_deviance():
    X, S = dense_basis("cr", DATA["x"].to_numpy())
    mu = dense_reml(X, S, DATA["share"].to_numpy(), DATA["n"].to_numpy(), "quasibinomial")[0]
    fit = cm.glm("share ~ s(x, k=8)", DATA, "quasibinomial", weights="n")
    assert_allclose(fit.fitted, mu, atol=1e-4)


def test_curves_that_are_straight_converge_quietly():
    for seed in range(25):
        rows = simulated(150, seed).assign(y=np.random.default_rng(seed + 99).normal(size=150))
        assert cm.glm("y ~ s(x, k=30) + s(z, k=5)", rows).converged


def test_by_maximum_likelihood_the_dispersion_is_still_pearsons():
    fit = cm.glm("y ~ s(x)", DATA, reml=False)
    assert_allclose(fit.dispersion, fit.deviance / fit.df_resid)


def test_an_exact_fit_is_refused():
    with pytest.raises(cm.DataError, match="fit these rows exactly"):
        cm.glm("I(2 * x + 1) ~ s(x)", DATA)
