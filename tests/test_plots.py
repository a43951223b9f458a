"""What the plots draw, read back from their marks."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import cumulant as cm


def simulated(n):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    rows["g"], rows["unused"] = rng.choice(list("abc"), n), rng.choice(list("uv"), n)
    rows["years"], eta = rng.uniform(0.2, 2, n), rows.x - rows.z / 2 + (rows.g == "b")
    rows["count"] = rng.poisson(rows.years * np.exp(eta / 2))
    rows["hit"] = np.where(rng.logistic(size=n) < eta, "yes", "no")
    rows["grade"] = np.digitize(eta + rng.logistic(size=n), [-0.5, 1])
    return rows


DATA = simulated(400)
COUNTS = cm.glm("count ~ x + z + g", DATA, "poisson", exposure="years")
HITS = cm.glm("hit ~ x + z + g", DATA, "binomial")
CALLS = {
    "coefficients": (),
    "effect": ("x",),
    "relativities": ("g",),
    "residuals": (),
    "quantiles": (),
    "influence": (),
    "calibration": (),
    "actual_expected": ("g",),
    "boundary": ("x", "z"),
}


@pytest.fixture
def ax():
    plt.close("all")  # the docstrings' examples leave theirs open
    yield Figure().subplots()
    plt.close("all")


def texts(labels):
    return [label.get_text() for label in labels]


def dots(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() in ("o", ".")]


@pytest.mark.parametrize("name", CALLS)
def test_each_plot_draws_on_the_given_axis_alone(name, ax):
    assert getattr(HITS.plot, name)(*CALLS[name], ax=ax) is ax
    assert ax.figure.axes == [ax]
    assert not plt.get_fignums()
    assert ax.get_xlabel()
    ax.figure.savefig(io.BytesIO(), format="svg")


@pytest.mark.usefixtures("ax")
@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
@pytest.mark.parametrize(
    "name", ["effect", "residuals", "calibration", "actual_expected", "boundary"]
)
def test_classes_each_have_a_colour(name, family):
    ax = getattr(cm.glm("grade ~ x + z + g", DATA, family).plot, name)(*CALLS[name])
    assert texts(ax.get_legend().texts)[:3] == ["0", "1", "2"]


def test_coefficients_as_ratios(ax):
    COUNTS.plot.coefficients(exponentiate=True, level=0.8, ax=ax)
    assert texts(ax.get_yticklabels()) == list(COUNTS.coef.index[1:])
    assert ax.get_xlabel() == "Rate ratio, with its 80% interval"
    assert_allclose(dots(ax)[0][:, 0], np.exp(COUNTS.coef[1:]))
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.exp(COUNTS.confint(0.8)[1:]))


@pytest.mark.parametrize(
    ("response", "family", "link", "name"),
    [
        ("hit", "binomial", "logit", "odds ratio"),
        ("count", "poisson", "log", "rate ratio"),
        ("years", "gamma", "log", "ratio of means"),
        ("log(years)", "gaussian", "identity", "ratio of geometric means"),
        ("hit", "binomial", "cloglog", "hazard ratio"),
        ("grade", "ordinal", "cloglog", "inverse hazard ratio"),
    ],
)
def test_the_summary_and_the_plots_give_a_ratio_one_name(response, family, link, name, ax):
    fit = cm.glm(f"{response} ~ g", DATA, family, link=link)
    assert name in str(fit.summary(exponentiate=True))
    assert fit.plot.relativities("g", ax=ax).get_ylabel().lower() == name


def test_a_long_name_loses_its_options_and_keeps_its_level(ax):
    fit = cm.glm("hit ~ C(unused, levels=['v', 'u'], reference='v')", DATA, "binomial")
    assert texts(fit.plot.coefficients(ax=ax).get_yticklabels()) == ["C(unused)[T.u]"]


def test_a_legend_stands_clear_of_a_full_plot(ax):
    COUNTS.plot.actual_expected("g", ax=ax).figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1 - 1


def test_coefficients_say_what_they_leave_out(ax):
    rows = DATA.assign(many=[f"m{i % 60}" for i in range(400)], twin=DATA.x)
    with pytest.warns(cm.RankWarning):
        fit = cm.glm("grade ~ x + twin + many", rows)
    fit.plot.coefficients(ax=ax)
    clearest = (fit.coef / fit.se)[1:].abs().nlargest(40).index
    assert set(texts(ax.get_yticklabels())) == set(clearest)
    assert "40 of 61" in ax.get_title("right")
    assert "1 aliased" in ax.get_title("right")


def test_effect_by_a_factor(ax):
    HITS.plot.effect("x", by="g", ax=ax)
    assert texts(ax.get_legend().texts) == ["g = a", "g = b", "g = c"]
    x, mean = ax.lines[1].get_xydata()[7]
    assert mean == pytest.approx(HITS.predict(DATA.assign(x=x, g="b")).mean())


@pytest.mark.parametrize("source", ["frame", "scan"])
def test_actual_and_expected_rates_by_a_column_outside_the_model(source, ax, tmp_path):
    rows = DATA.assign(x=DATA.x.where(DATA.index % 9 > 0), unused=DATA.unused.where(DATA.z < 1))
    rows.to_csv(tmp_path / "rows.csv")
    data = rows if source == "frame" else cm.scan(tmp_path / "rows.csv", chunk_rows=90)
    fit = cm.glm("count ~ x", data, "poisson", exposure="years")
    fit.plot.actual_expected("unused", ax=ax)
    kept = rows.assign(mu=fit.predict(rows)).dropna(subset="x")
    totals = kept.groupby("unused", dropna=False)[["count", "mu", "years"]].sum()
    assert texts(ax.get_xticklabels()) == ["u", "v", "(missing)"]
    assert_allclose(ax.lines[0].get_ydata(), totals["count"] / totals["years"])
    assert_allclose(ax.lines[1].get_ydata(), totals["mu"] / totals["years"])


def test_numbers_and_predictions_are_cut_into_equal_groups(ax):
    new, hit = DATA[:200], DATA.hit[:200] == "yes"
    HITS.plot.actual_expected("x", new, bins=4, ax=ax)
    assert_allclose(dots(ax)[0][:, 1], hit.groupby(pd.qcut(new.x, 4), observed=True).mean())
    both = pd.DataFrame({"p": HITS.predict(new), "hit": hit})
    expected = both.groupby(pd.qcut(both.p, 5), observed=True).mean()
    assert_allclose(dots(HITS.plot.calibration(new, bins=5))[0], expected)


def test_diagnostics_show_the_fits_own_numbers(ax):
    residuals = COUNTS.residuals("quantile")
    assert_allclose(dots(COUNTS.plot.residuals(ax=ax))[0], np.c_[COUNTS.fitted, residuals])
    normal = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    assert_allclose(dots(COUNTS.plot.quantiles())[0], np.c_[normal, np.sort(residuals)])
    worst = COUNTS.influence()["cooks"].nlargest(3).index
    assert texts(COUNTS.plot.influence().texts) == list(map(str, worst))


def test_the_boundary_is_where_the_probability_is_a_half(ax):
    HITS.plot.boundary("x", "z", given={"g": "b"}, ax=ax)
    x, z = next(c for c in ax.collections if not c.filled).get_paths()[0].vertices.T
    assert_allclose(HITS.predict(pd.DataFrame({"x": x, "z": z, "g": "b"})), 0.5, atol=1e-4)
    fit = cm.glm_arrays(DATA[["x", "z", "years"]].to_numpy(), DATA.hit, "binomial")
    line = next(c for c in fit.plot.boundary("x0", "x1").collections if not c.filled)
    points = line.get_paths()[0].vertices
    assert_allclose(fit.predict(np.insert(points, 2, DATA.years.mean(), axis=1)), 0.5, atol=1e-4)


@pytest.mark.usefixtures("ax")
def test_many_rows_make_few_marks_and_keep_the_extremes():
    fit = cm.glm("count ~ x + z", simulated(30_000), "poisson")
    residuals = fit.residuals("quantile")
    assert fit.plot.residuals().collections[0].get_array().sum() == 30_000
    drawn = dots(fit.plot.quantiles())[0][:, 1]
    assert len(drawn) <= 2000
    assert_allclose(drawn[[0, 1, -1]], np.sort(residuals)[[0, 1, -1]])


@pytest.mark.usefixtures("ax")
def test_names_are_not_taken_for_mathematics():
    odd = r"$\bad{$"
    rows = DATA.assign(g=DATA.g.replace("a", odd), hit=DATA.hit.replace({"no": "_no", "yes": odd}))
    fit = cm.glm("hit ~ `$x^$` + z + g", rows.rename(columns={"x": "$x^$"}), "binomial")
    boundary = fit.plot.boundary("$x^$", "z")
    for drawn in (boundary, fit.plot.coefficients(), fit.plot.effect("$x^$", by="g")):
        drawn.figure.savefig(io.BytesIO(), format="svg")
    assert texts(boundary.get_legend().texts) == [r"\$\bad{\$", "_no"]


@pytest.mark.usefixtures("ax")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: COUNTS.plot.boundary("x", "z"), "no classes"),
        (lambda: HITS.plot.boundary("x", "g"), "numeric"),
        (lambda: HITS.plot.boundary("x", "z", given={"gg": "a"}), "Did you mean 'g'"),
        (lambda: HITS.plot.coefficients(["xx"]), "Did you mean 'x'"),
        (lambda: HITS.plot.calibration(bins=0), "whole number"),
        (lambda: HITS.plot.actual_expected("absent"), "no column 'absent'"),
        (lambda: HITS.plot.effect("x", by="g", given={"g": "a"}), "both"),
        (lambda: cm.glm("z ~ x", DATA).plot.coefficients(exponentiate=True), "identity link"),
    ],
)
def test_a_refusal_says_why_and_leaves_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


@pytest.fixture(scope="module")
def amounts():
    """Sums of money, fitted as counts: most rows are too far in a tail to have a quantile."""
    rows = DATA.assign(euros=(1e7 * np.exp(DATA.x + DATA.z)).round())
    return cm.glm("euros ~ x", rows, "poisson")


def test_the_worst_residuals_are_not_hidden(amounts, ax):
    assert np.isinf(amounts.residuals("quantile")).sum() > 300
    amounts.plot.residuals(ax=ax)
    assert ax.get_ylabel() == "Deviance residual"
    assert_allclose(ax.lines[0].get_ydata(), amounts.residuals("deviance"))


def test_infinite_quantile_residuals_keep_their_ranks(amounts, ax):
    x, y = amounts.plot.quantiles(ax=ax).lines[-1].get_data()
    assert_allclose(x, stats.norm.ppf((np.arange(400) + 0.5) / 400), atol=1e-12)
    assert_allclose(y, np.sort(amounts.residuals("quantile")))


def test_a_legend_leaves_room_for_the_axis_multiplier(amounts, ax):
    amounts.plot.lift(ax=ax).figure.draw_without_rendering()
    multiplier = ax.yaxis.get_offset_text()
    assert multiplier.get_text()
    assert not multiplier.get_window_extent().overlaps(ax.get_legend().get_window_extent())


def test_a_rootogram_counts_the_rows_beyond_it(ax):
    rows = {"y": [0, 3, 59, 60, 200], "n": [1, 2, 1, 3, 4]}
    cm.glm("y ~ 1", rows, "poisson", frequencies="n").plot.rootogram(ax=ax)
    assert ax.get_title("right") == "7 rows above 59, not shown"


def test_an_effect_says_why_it_has_no_band(ax):
    fit = cm.glm("count ~ x | g", DATA, "poisson").robust(cluster="g")
    assert fit.effect("x")["se"].isna().all()
    assert "no intervals" in fit.plot.effect("x", ax=ax).get_title("right")
