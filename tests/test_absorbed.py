"""Absorbed factors and large contrasts give the answers of dummies, by every route."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import cumulant as cm
from cumulant.cli import main
from cumulant.formula import pieces, products
from cumulant.linalg import elimination, iterative
from cumulant.results.fit import state_of

quietly = pytest.mark.filterwarnings(
    "ignore::cumulant.RankWarning", "ignore::cumulant.SeparationWarning"
)


def panel(a, b):
    rng, n = np.random.default_rng(0), len(a)
    x, z = rng.normal(size=(2, n))
    eta = 0.3 * x + sum(0.5 * rng.normal(size=f.max() + 1)[f] for f in (a, b))
    data = pd.DataFrame({"a": a, "b": b, "x": x, "z": z, "y": eta + rng.normal(size=n)})
    return data.assign(
        c=rng.integers(6, size=n),
        shift=rng.integers(25, size=n),
        t=rng.integers(2000, 2010, size=n),
        region=a // 2,
        apart=np.where(a < 10, b % 5, 5 + b % 10),
        count=rng.poisson(np.exp(eta + 1)),
        rare=rng.poisson(np.exp(eta - 2.2)),
        yes=rng.logistic(size=n) < eta - 2,
        size=rng.gamma(5, np.exp(eta) / 5),
        grade=np.digitize(data["y"], [-0.7, 0.7]),
    )


DATA = panel(*np.random.default_rng(1).integers([[40], [15]], size=(2, 700)))


def information(fit):
    return state_of(fit).measures.information


@pytest.fixture(params=["dense", "direct", "iterative"])
def absorbing(request):
    """Fits a model of two or more factors by one route."""

    def fit(formula, family="gaussian", data=DATA, **options):
        with pytest.MonkeyPatch.context() as patch:
            if request.param != "dense":
                patch.setattr(pieces, "LARGE_FACTOR", 5)
                patch.setattr(pieces, "_LARGE_TABLE", 1)
            result = cm.glm(formula, data, family, **options)
        assert (information(result).matrix.levels.links is None) == (request.param == "dense")
        assert information(result).is_iterative == (request.param == "iterative")
        return result

    with pytest.MonkeyPatch.context() as patch:
        if request.param == "iterative":
            patch.setattr(elimination, "MOST_DIRECT", 2)
        yield fit


def answers(fit):
    errors = (each.se["x"] for each in (fit, fit.robust("HC1"), fit.robust(cluster="shift")))
    return [fit.coef["x"], *errors, fit.df_resid, fit.loglik]


@quietly
@pytest.mark.parametrize(
    ("left", "family", "absorbed", "dummies"),
    [
        ("y ~ x", "gaussian", "a + apart + c", "C(a) + C(apart) + C(c)"),
        ("y ~ x", "gaussian", "a[t] + b", "C(a) * I(t - 2005) + C(b)"),
        ("size ~ x + I(z + 1e6)", "gamma", "a + b:c", "C(a) + C(b):C(c)"),
        ("rare ~ x + offset(z / 4)", "poisson", "a + b", "C(a) + C(b)"),
        ("yes ~ x", "binomial", "a + b", "C(a) + C(b)"),
        ("grade ~ x", "ordinal", "a + b", "C(a) + C(b)"),
    ],
)
def test_absorbed_factors_are_dummies(absorbing, left, family, absorbed, dummies):
    fit = absorbing(f"{left} | {absorbed}", family)
    peer = cm.glm(f"{left} + {dummies}", DATA, family)
    assert_allclose(answers(fit), answers(peer), rtol=1e-4)
    assert_allclose(fit.predict(DATA), peer.predict(DATA), rtol=1e-4, atol=1e-6)


def test_methods_are_those_of_dummies(absorbing):
    def results(fit):
        yield fit.robust("HC3").se["x"]
        yield fit.bootstrap(3).se["x"]
        yield fit.test("x = z")
        yield fit.drop1().loc["x"]
        yield fit.influence()["leverage"]
        yield fit.confint(method="profile", names="x")
        yield fit.margins("x")
        yield pickle.loads(pickle.dumps(fit)).predict_interval(DATA[:5])

    fit = absorbing("count ~ x + z | a + b", "poisson")
    peer = cm.glm("count ~ x + z + C(a) + C(b)", DATA, "poisson")
    for own, expected in zip(results(fit), results(peer), strict=True):
        assert_allclose(own, expected, rtol=1e-4, atol=1e-7)


def test_the_levels_effects_add_up_to_the_fit(absorbing):
    fit = absorbing("y ~ x | a[t] + b")
    a, b = fit.absorbed["a"].loc[DATA["a"]].to_numpy(), fit.absorbed["b"][DATA["b"]].to_numpy()
    total = fit.coef["x"] * DATA["x"] + a[:, 0] + a[:, 1] * DATA["t"] + b
    assert_allclose(fit.fitted, total, atol=1e-6)


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning", "ignore::cumulant.RankWarning")
def test_levels_that_no_rows_connect_cannot_be_compared(absorbing):
    fit = absorbing("y ~ x | a + apart")
    assert fit.df_resid == 700 - 1 - (40 + 15 - 2)
    assert list(np.isnan(fit.predict({"x": [0, 0], "a": [1, 1], "apart": [1, 9]}))) == [False, True]


def test_a_column_that_the_factors_explain_is_aliased(absorbing):
    with pytest.warns(cm.RankWarning, match="absorbed"):
        fit = absorbing("y ~ both + x | a + b", data=DATA.assign(both=DATA["a"] % 7 + DATA["b"]))
    assert_allclose(fit.coef, [np.nan, cm.glm("y ~ x | a + b", DATA).coef["x"]], rtol=1e-6)


def test_a_column_can_separate_together_with_the_factors(absorbing):
    is_out = (DATA["rare"] == 0) & (DATA.index % 9 == 0)
    data = DATA.assign(hidden=is_out + DATA["a"] % 7 + DATA["b"] % 3)
    with pytest.warns(cm.SeparationWarning, match="hidden"):
        fit = absorbing("rare ~ x + hidden | a + b", "poisson", data)
    rest = cm.glm("rare ~ x | a + b", data[~is_out], "poisson")
    assert_allclose(fit.coef, [rest.coef["x"], -np.inf], rtol=1e-4)


def test_levels_that_predict_perfectly_are_found_in_rounds(absorbing):
    """Without the level of `a` that has only failures, one of `b` has only successes."""
    is_first, is_second = DATA["a"] == 3, DATA["b"] == 4
    data = DATA.assign(yes=((DATA["y"] > 0) | is_second) & ~is_first)
    fit = absorbing("yes ~ x | a + b", "binomial", data)
    rest = cm.glm("yes ~ x | a + b", data[~is_first & ~is_second], "binomial")
    assert_allclose([fit.coef, fit.se], [rest.coef, rest.se], rtol=1e-4)
    assert_allclose(fit.fitted[is_first | is_second], data["yes"][is_first | is_second])


def test_streamed_rows_give_the_same(absorbing, tmp_path):
    DATA.to_parquet(path := tmp_path / "panel.parquet")
    fits = (
        absorbing("rare ~ x | a + b", "poisson", d) for d in (DATA, cm.scan(path, chunk_rows=200))
    )
    assert_allclose(*(fit.robust(cluster=["a", "shift"]).se for fit in fits), rtol=1e-4)


@pytest.mark.parametrize(
    ("absorbed", "counted"), [("a + b", 16), ("a + region + b", 16), ("a + region:c", 2)]
)
def test_levels_nested_in_the_clusters_are_not_counted(absorbing, absorbed, counted):
    fit = absorbing(f"y ~ x | {absorbed}")
    ratio = fit.robust("HC1", cluster="region").se / fit.robust("HC0", cluster="region").se
    assert_allclose(ratio**2, 699 / (700 - counted))


def test_two_way_clusters_match_statsmodels():
    groups = {"groups": DATA[["a", "shift"]].to_numpy()}
    peer = smf.ols("y ~ x + z", DATA).fit(cov_type="cluster", cov_kwds=groups)
    assert_allclose(cm.glm("y ~ x + z", DATA).robust(cluster=["a", "shift"]).se, peer.bse)


def test_few_rows_to_a_level_still_have_clustered_errors():
    data = panel(np.arange(600) // 2, np.random.default_rng(0).integers(220, size=600))
    fit = cm.glm("y ~ x | a + b", data)
    X = pd.get_dummies(data[["a", "b"]].astype(str), dtype=float)
    x = data["x"] - X.to_numpy() @ np.linalg.lstsq(X, data["x"])[0]
    scores = (x * fit.residuals("response")).groupby(data["shift"]).sum()
    expected = np.sqrt(scores @ scores * 25 / 24) / (x @ x)
    assert_allclose(fit.robust("HC0", cluster="shift").se, expected, rtol=1e-5)


@pytest.mark.parametrize("core", [0, 400])
def test_a_long_chain_converges(core, monkeypatch):
    """Each link of a chain has a free mean, so the model is also one with a level for each."""
    a = np.repeat(np.arange(3000), 4)
    more = 3000 + np.random.default_rng(0).integers(core or 1, size=(2, 8 * core))
    data = panel(np.append(a, more[0]), np.append(a + np.tile([0, 0, 1, 1], 3000), more[1]))
    cells = data.assign(
        a=data["a"].where(data["a"] >= 3000, -data["a"] - data["b"]),
        b=data["b"].where(data["a"] >= 3000, -1),
    )
    peer = cm.glm("y ~ x | a + b", cells)
    monkeypatch.setattr(iterative, "_MOST_BANDED", 2e5)
    fit = cm.glm("y ~ x | a + b", data)
    assert "_banded" in vars(information(fit)._levels._iterative)
    assert fit.converged
    assert fit.df_resid == peer.df_resid
    assert_allclose([fit.coef, fit.se], [peer.coef, peer.se], rtol=1e-5)
    assert_allclose(fit.fitted, peer.fitted, atol=1e-5)


def test_two_large_factors_as_ordinary_terms_have_clustered_errors(absorbing):
    fit = absorbing("y ~ x + C(a) + C(b)").robust(cluster="shift")
    peer = cm.glm("y ~ x + C(a) + C(b)", DATA).robust(cluster="shift")
    assert_allclose(fit.se, peer.se, rtol=1e-4)


@pytest.mark.parametrize("contrast", ["sum", "helmert", "diff"])
def test_large_contrasts_are_those_of_small_ones(contrast, monkeypatch):
    def results(fit):
        yield from (fit.coef, fit.se, fit.cov, fit.robust().se, fit.bootstrap(3).se)
        yield fit.robust(cluster="shift").se
        yield fit.robust(cluster=DATA["shift"].where(DATA["a"] != 20, 0)).se
        yield fit.confint(method="profile", names=[fit.coef.index[5]])

    formula = f"count ~ x + C(a, contr.{contrast})"
    peer = cm.glm(formula, DATA, "poisson")
    for module in pieces, products:
        monkeypatch.setattr(module, "LARGE_FACTOR", 20)
    fit = cm.glm(formula, DATA, "poisson")
    assert state_of(fit).model.recodings
    assert not state_of(peer).model.recodings
    for own, expected in zip(results(fit), results(peer), strict=True):
        assert_allclose(own, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | a | b", {}, "one bar"),
        ("y ~ x | a^b", {}, "write a:b"),
        ("y ~ x | 1", {}, "factors to absorb"),
        ("y ~ x | a", {"prior": "weak"}, "ordinary term"),
        ("grade ~ x | a", {"family": "multinomial"}, "several predictors"),
    ],
)
def test_what_cannot_be_absorbed_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        cm.glm(formula, DATA, **options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("panel.csv", index=False)
    fit = cm.glm("y ~ x | a[t] + b", DATA).robust(cluster=["a", "shift"])
    flags = ["--cluster", "a", "--cluster", "shift", "--save", "m.json"]
    main(["fit", "panel.csv", "y ~ x | a[t] + b", *flags])
    assert "a (40 levels" in capsys.readouterr().out
    main(["show", "m.json", "--json"])
    assert_allclose(json.loads(capsys.readouterr().out)["coefficients"]["x"]["se"], fit.se["x"])
    main(["predict", "m.json", "panel.csv", "--output", "out.csv"])
    assert_allclose(pd.read_csv("out.csv").iloc[:, -1], fit.fitted, atol=1e-6)


@pytest.mark.parametrize(
    "absorbed", ["a:t + b:t + a:b", "a:b + a:t + b:t", "a:b + a:t + b:t + b:k"]
)
def test_a_gravity_model_has_its_exact_degrees_of_freedom(absorbing, absorbed):
    rng = np.random.default_rng(0)
    a, b, t = np.indices((9, 9, 6)).reshape(3, -1)
    ends = rng.integers(3, 7, 9)
    data = pd.DataFrame({"a": a, "b": b, "t": t, "k": rng.integers(2, size=len(a))}).astype(str)
    data[["x", "y"]] = rng.normal(size=(len(a), 2))
    data = data[(a != b) & (t < ends[a]) & (t < ends[b])]
    cells = (data[term.split(":")].agg(" ".join, axis=1) for term in absorbed.split(" + "))
    X = np.column_stack([data.x, *map(pd.get_dummies, cells)])
    fit = absorbing(f"y ~ x | {absorbed}", data=data)
    assert fit.df_resid == len(X) - np.linalg.matrix_rank(X)
    assert_allclose(fit.coef["x"], np.linalg.lstsq(X, data.y)[0][0], rtol=1e-5)


def short_panel(levels, rows, seed=0):
    """The slope of x is 1 in every response."""
    rng, g = np.random.default_rng(seed), np.arange(levels * rows) // rows
    x = rng.normal(size=len(g)) + 0.5 * rng.normal(size=levels)[g]
    eta = x + 0.7 * rng.normal(size=levels)[g]
    z = eta + rng.logistic(size=len(g))
    data = {"g": g, "x": x, "yes": z > 0, "grade": np.digitize(z, [-1, 1])}
    return pd.DataFrame(data).assign(
        normal=eta + rng.normal(size=len(g)) > 0,
        weight=rng.uniform(500, 1500, len(g)),
        time=np.exp(eta) * rng.weibull(2, len(g)),
        count=rng.poisson(np.exp(eta + 1) * rng.gamma(1, 1, len(g))),
    )


@pytest.mark.parametrize(
    ("left", "family", "options"),
    [
        ("yes", "binomial", {}),
        ("normal", "binomial", {"link": "probit"}),
        ("grade", "ordinal", {}),
        ("yes", "quasibinomial", {"weights": "weight"}),
    ],
)
def test_limits_of_a_short_panel_cover_the_truth(left, family, options):
    fit = cm.glm(f"{left} ~ x | g", short_panel(1500, 6), family, **options)
    for each in fit, fit.robust(cluster="g"):
        row = each.table().loc["x"]
        assert row["lower"] < 1 < row["upper"]
        assert row["corrected"] == pytest.approx(1, abs=0.07)
        assert each.confint(method="wald").loc["x", "lower"] > 1.05
        assert row["estimate"] == fit.coef["x"]


def test_the_corrected_logit_is_near_the_conditional_one():
    data = short_panel(300, 10)
    fit, exact = (cm.glm(f"yes ~ x {term}", data, "binomial") for term in ("| g", "+ strata(g)"))
    corrected = fit.table().loc["x", "corrected"]
    assert abs(corrected - exact.coef["x"]) < (fit.coef["x"] - exact.coef["x"]) / 5
    assert f"{corrected:.2f} (" in str(cm.table(fit))
    assert "corrected" in str(fit)
    assert fit.table(exponentiate=True).loc["x", "corrected"] == pytest.approx(np.exp(corrected))
    assert_allclose(pickle.loads(pickle.dumps(fit)).table(0.9), fit.table(0.9), rtol=1e-9)
    twice = cm.glm("yes ~ x | g", pd.concat([data, data[:900]]), "binomial")
    counted = data.assign(n=1 + (data.index < 900))
    once = cm.glm("yes ~ x | g", counted, "binomial", frequencies="n")
    assert_allclose(once.table(), twice.table(), rtol=1e-4, atol=1e-12)


@quietly
def test_every_route_finds_one_bias(absorbing):
    own = absorbing("yes ~ x | a + b", "binomial").table()
    assert_allclose(own, cm.glm("yes ~ x | a + b", DATA, "binomial").table(), rtol=0.02, atol=1e-3)
    assert own.loc["x", "corrected"] < 0.95 * own.loc["x", "estimate"]


@pytest.mark.parametrize(("left", "family"), [("count", "negative_binomial"), ("time", "weibull")])
def test_limits_restore_the_spread_that_levels_take(left, family):
    """Clustered errors do not rest on the family's spread."""
    fit = cm.glm(f"{left} ~ x | g", short_panel(2000, 4), family)
    width, plain, clustered = (
        np.ptp(own.to_numpy())
        for own in (fit.confint(), fit.confint(method="wald"), fit.robust(cluster="g").confint())
    )
    assert plain < 0.95 * clustered < width < 1.1 * clustered


def test_two_rows_a_level_leave_no_limits_for_a_scale_family():
    fit = cm.glm("time ~ x | g", short_panel(200, 2), "weibull")
    assert fit.confint().isna().all(axis=None)
    assert "Cluster the errors" in " ".join(str(fit).split())
    assert fit.robust(cluster="g").confint().notna().all(axis=None)


def test_relativities_are_centred_between_their_corrected_limits():
    data = short_panel(1000, 4)
    fit = cm.glm("yes ~ side | g", data.assign(side=np.where(data.x > 0, "b", "a")), "binomial")
    own = fit.relativities("side").loc["b"]
    assert own["relativity"] == pytest.approx(np.sqrt(own["lower"] * own["upper"]))
    assert own["relativity"] < 0.8 * np.exp(fit.coef.iloc[0])


def test_a_profiles_limits_do_not_stand_beside_a_corrected_test():
    fit = cm.glm("yes ~ x | g", short_panel(60, 4), "binomial")
    table, plain = fit.table(method="profile"), fit.table(method="wald")
    assert list(table) == list(plain)
    assert table["pvalue"].equals(plain["pvalue"])


def test_a_hurdle_keeps_its_logistic_limits_and_its_zeros_are_not_counted():
    data = short_panel(1000, 8).assign(zero=lambda d: d.sample(frac=1, random_state=0).yes.values)
    fit = cm.glm("I(time * (1 - zero)) ~ x | g", data, "gamma", hurdle="~ x", solver="newton")
    zeros = smf.logit("I(1 * zero) ~ x", data).fit(disp=False).conf_int()
    assert_allclose(fit.confint().iloc[1:], zeros, atol=1e-4)
    width, clustered = (np.ptp(own.confint().loc["x"]) for own in (fit, fit.robust(cluster="g")))
    assert 0.95 * clustered < width < 1.1 * clustered


def test_a_counts_other_parts_are_corrected():
    fit = cm.glm(
        "count ~ x | g", short_panel(600, 8), "negative_binomial", dispersion="~ x", solver="newton"
    )
    lower, upper = fit.confint().loc["theta~Intercept"]
    assert lower < 0 < upper
    assert fit.confint(method="wald").loc["theta~Intercept", "lower"] > 0.1
    assert fit.table().loc["x", "corrected"] == fit.coef["x"]


def test_the_notes_claim_only_what_holds():
    data = short_panel(60, 5).assign(t=np.arange(300) % 5)
    counts = cm.glm("count ~ x | g", data, "negative_binomial", solver="newton")
    assert "corrected estimates" not in " ".join(str(counts).split())
    assert "Estimates and" not in str(cm.table(counts))
    assert "strata()" in str(cm.glm("yes ~ x | g", data, "binomial"))
    assert "strata()" not in str(cm.glm("yes ~ x | g + t", data, "binomial"))
    assert "strata()" not in str(cm.glm("yes ~ x | g", data, "quasibinomial"))
    assert "limits" not in str(cm.glm("count ~ 1 | g", data, "negative_binomial", solver="newton"))


@pytest.mark.parametrize("family", ["quasipoisson", cm.Tweedie(1.5)])
def test_levels_of_only_zeros_do_not_narrow_the_limits(family):
    data = short_panel(300, 4)
    data["count"] *= data.g % 2
    fit = cm.glm("count ~ x | g", data, family)
    without = cm.glm("count ~ x | g", data[data.groupby("g")["count"].transform("any")], family)
    assert_allclose(fit.confint(), without.confint(), atol=1e-3)
    assert_allclose(pickle.loads(pickle.dumps(fit)).confint(), fit.confint())


def test_a_gammas_limits_are_those_of_its_conditional_likelihood():
    """Given each level's total, the slope's variance is phi (1 + phi / T) over x's squares."""
    data = short_panel(3000, 3)
    data["y"] = np.exp(data.x + data.g % 3) * np.random.default_rng(1).exponential(size=9000)
    fit = cm.glm("y ~ x | g", data, "gamma")
    squares = ((data.x - data.groupby("g").x.transform("mean")) ** 2).sum()
    for each in fit, fit.robust(cluster="g"):
        width = np.ptp(each.confint().to_numpy())
        assert width == pytest.approx(2 * 1.96 * np.sqrt(4 / 3 / squares), rel=0.04)
        slope = each.margins().loc["x"]
        assert slope["upper"] - slope["effect"] > 1.25 * 1.96 * slope["se"]


def test_a_beta_binomials_slope_is_corrected():
    data, rng = short_panel(1000, 3), np.random.default_rng(2)
    chances = special.expit(data.x)
    data = data.assign(n=3, y=rng.binomial(3, rng.beta(4 * chances, 4 * (1 - chances))))
    fit = cm.glm("y ~ x | g", data, "beta_binomial", trials="n", solver="newton")
    assert fit.confint().loc["x", "lower"] < 1 < fit.confint(method="wald").loc["x", "lower"]


@pytest.mark.parametrize(
    ("terms", "options"), [("+ s(z, k=5)", {}), ("", {"bounds": {"x": (0, None)}})]
)
def test_the_bias_is_corrected_beside_smooths_and_constraints(terms, options):
    data = short_panel(1500, 4).assign(z=np.random.default_rng(3).normal(size=6000))
    fit = cm.glm(f"yes ~ x {terms} | g", data, "binomial", **options)
    plain = cm.glm("yes ~ x | g", data, "binomial")
    assert_allclose(fit.confint(), plain.confint(), atol=0.01)
    assert "corrected estimates" in (summary := " ".join(str(fit).split()))
    assert "strata()" not in summary
    assert_allclose(pickle.loads(pickle.dumps(fit)).confint(), fit.confint())


def test_tests_contrasts_and_pooling_agree_with_the_corrected_table():
    data = short_panel(300, 4)
    data["side"] = pd.cut(data.x, [-9, -0.5, 0.5, 9], labels=list("abc"))
    fit = cm.glm("yes ~ side | g", data, "binomial")
    table, names = fit.table(), ["estimate", "se", "corrected", "pvalue"]
    assert_allclose(fit.contrasts("side", scale="link")[list(table)], table, rtol=1e-6)
    assert "Estimates and intervals are corrected" in str(
        cm.table(fit.contrasts("side", scale="link"))
    )
    assert_allclose(cm.pool([fit, fit]).table()["corrected"], table["corrected"])
    for each in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(each.test("side[T.c] = 0")[names], table.loc["side[T.c]", names])
    summed = fit.refit("yes ~ C(side, Sum) | g")
    assert_allclose(summed.test("C(side, Sum)"), fit.test("side"), rtol=1e-5)
    assert_allclose(summed.relativities("side"), fit.relativities("side"), rtol=1e-5)
    assert fit.test("side")["statistic"] < 0.8 * fit.coef @ np.linalg.solve(fit.cov, fit.coef)


def test_many_rows_a_level_keep_walds_limits():
    fit = cm.glm("yes ~ x | g", short_panel(3, 2000), "binomial")
    assert fit.table().equals(fit.table(method="wald"))
    assert "corrected" not in fit.table()
