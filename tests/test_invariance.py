"""Every method of any fit gives one answer, however the same observations are laid out in rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cumulant as cm

FAMILIES = {
    "gaussian": ("real", "gaussian"),
    "binomial": ("answer", "binomial"),
    "poisson": ("count", "poisson"),
    "quasipoisson": ("count", "quasipoisson"),
    "negative_binomial": ("count", "negative_binomial"),
    "gamma": ("size", "gamma"),
    "tweedie": ("loss", cm.Tweedie(1.5)),
    "beta": ("share", "beta"),
    "ordinal": ("grade", "ordinal"),
    "multinomial": ("grade", "multinomial"),
    "multivariate_gaussian": ("real + size", "multivariate_gaussian"),
}
TERMS = [
    "x + g",
    "ns(x, df=2) + g + flag",
    "log(x) * flag + g",
    "poly(x, 2) + C(g, contr.sum)",
    "I(x > 1.5):scale(x) + g",
    "cr(x, df=2, constraints='center') + g",
]
KINDS = {
    "plain": {},
    "firth": {"firth": True},
    "prior": {"prior": "weak"},
    "lasso": {"penalty": cm.Lasso(0.01)},
}
NEW = pd.DataFrame({"x": [1.2, 1.7], "g": ["a", "c"], "flag": [0, 1], "w": 1.0})


def make_rows(seed, n=90):
    rng = np.random.default_rng(seed)
    x, level = rng.uniform(0.5, 2.5, n), rng.permutation(n) % 3
    eta = 0.4 * (x - 1.5) + 0.2 * level
    columns = {"x": x, "g": np.array(list("abc"))[level], "flag": rng.integers(2, size=n)}
    return pd.DataFrame(columns).assign(
        real=eta + rng.normal(size=n),
        answer=np.where(eta > rng.logistic(size=n), "Yes", "no"),
        count=rng.negative_binomial(1, 1 / (1 + 3 * np.exp(eta))),
        size=rng.gamma(3, np.exp(eta) / 3),
        loss=rng.gamma(rng.poisson(np.exp(eta))),
        share=rng.beta(3 * np.exp(eta), 3),
        grade=np.digitize(eta + rng.logistic(size=n), [-0.5, 0.7]),
        firm=rng.integers(15, size=n),
        times=rng.integers(1, 4, n),
        w=1.0,
    )


def by_row(values):
    """One value for each original row, whatever its place and however often it is written."""
    return values.groupby(level=0).first()


def everything(fit, rows):
    """What each method gives that draws no random numbers, or its reason for refusing."""
    methods = {
        "table": fit.table,
        "cov": lambda: fit.cov,
        "measures": lambda: [fit.nobs, fit.df_resid, fit.deviance, fit.null_deviance],
        "likelihood": lambda: [fit.dispersion, fit.loglik, fit.aic, fit.bic],
        "evidence": lambda: getattr(fit, "log_evidence", 0),
        "HC3": lambda: fit.robust().table(),
        "clustered": lambda: fit.robust(cluster="firm").table(),
        "profile": lambda: fit.confint(method="profile", names=fit.table().index[-1]),
        "test": lambda: fit.test(fit.table().index[-1]),
        "drop1": fit.drop1,
        "vif": fit.vif,
        "overdispersion": fit.overdispersion,
        "fitted": lambda: by_row(fit.fitted),
        "residuals": lambda: by_row(fit.residuals("pearson")),
        "influence": lambda: by_row(fit.influence()),
        "predict": lambda: fit.predict(NEW),
        "limits": lambda: fit.predict_interval(NEW),
        "observation": lambda: fit.predict_interval(NEW, "observation"),
        "margins": fit.margins,
        "effect": lambda: fit.effect("x"),
        "relativities": lambda: fit.relativities("g"),
        "score": fit.score,
        "score of new rows": lambda: fit.score(rows),
        "stored": lambda: pickle.loads(pickle.dumps(fit)).table(),
    }
    answers = {}
    for name, method in methods.items():
        try:
            answers[name] = np.asarray(method(), dtype=float)
        except ValueError as error:
            answers[name] = type(error)
    return answers


def with_idle_rows(rows, role):
    """Rows of no weight, with new levels and classes, far values, gaps and impossible responses."""
    wild = rows[:6].set_axis(range(1000, 1006))
    wild = wild.assign(x=[-3, 40, np.nan, np.inf, 1, 1], g=[*"aazbc", None], firm=99, flag=2)
    wild = wild.assign(grade=7, answer="maybe", count=-1, size=0, share=2, loss=-1, **{role: 0})
    return pd.concat([wild[:3], rows, wild[3:]])


LAYOUTS = {
    "shuffled": lambda rows: (rows.sample(frac=1, random_state=1), {"frequencies": "times"}),
    "written out": lambda rows: (rows.loc[rows.index.repeat(rows.times)], {}),
    "no frequency": lambda rows: (with_idle_rows(rows, "times"), {"frequencies": "times"}),
    "no weight": lambda rows: (with_idle_rows(rows, "w"), {"frequencies": "times", "weights": "w"}),
}


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), terms=st.sampled_from(TERMS), kind=st.sampled_from(list(KINDS)))
def test_every_method_gives_one_answer_for_every_layout(family, seed, terms, kind):
    (response, distribution), rows = FAMILIES[family], make_rows(seed)
    refused = {
        "firth": family not in ("binomial", "poisson"),
        "prior": "quasi" in family or "+" in response,
    }
    options = {} if refused.get(kind) else KINDS[kind]
    if family == "beta":  # which spares every refit a search for other peaks
        options = options | {"solver": "newton"}

    def answers(data, roles):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = cm.glm(f"{response} ~ {terms}", data, distribution, **roles, **options)
            return everything(fit, data), {each.category for each in caught}

    expected, warned = answers(rows, {"frequencies": "times"})
    assert sum(isinstance(each, np.ndarray) for each in expected.values()) > 10
    for layout, arrange in LAYOUTS.items():
        found, warns = answers(*arrange(rows))
        assert warns == warned, layout
        for name, values in expected.items():
            if isinstance(values, type):
                assert found[name] is values, (layout, name)
            else:
                assert_allclose(found[name], values, 2e-4, 1e-6, err_msg=f"{layout}: {name}")


def outcomes_by_cell(seed):
    """Successes and trials in six cells, and the same as one row for each trial."""
    rng = np.random.default_rng(seed)
    cells = pd.DataFrame(
        {"site": list("aabbcc"), "dose": [0, 1] * 3, "n": rng.integers(30, 300, 6)}
    )
    cells["s"] = rng.binomial(cells.n - 2, rng.uniform(0.1, 0.9, 6)) + 1
    table = cells.loc[cells.index.repeat(2)].assign(y=[0, 1] * 6).reset_index(drop=True)
    table["k"] = np.where(table.y, table.s, table.n - table.s)
    return cells.assign(p=cells.s / cells.n), table, table.loc[table.index.repeat(table.k)]


GROUPINGS = {
    "trials": lambda cells, table: ("s", cells, {"trials": "n"}),
    "proportions": lambda cells, table: ("p", cells, {"weights": "n"}),
    "frequencies": lambda cells, table: ("y", table, {"frequencies": "k"}),
    "counts as weights": lambda cells, table: ("y", table, {"weights": "k"}),
}


@pytest.mark.parametrize("grouping", GROUPINGS)
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_grouped_trials_give_the_effects_and_the_folds_of_single_ones(grouping, seed):
    cells, table, single = outcomes_by_cell(seed)
    response, rows, roles = GROUPINGS[grouping](cells, table)

    def both(**options):
        grouped = cm.glm(f"{response} ~ site * dose", rows, "binomial", **roles, **options)
        return grouped, cm.glm("y ~ site * dose", single, "binomial", **options)

    grouped, plain = both()
    assert_allclose(grouped.margins(), plain.margins(), 1e-5, 1e-12)
    assert_allclose(grouped.effect("site"), plain.effect("site"), 1e-5)
    grouped, plain = both(penalty=cm.Lasso("cv", alphas=[0.3, 0.03, 0.003], seed=seed))
    assert_allclose(grouped.cv.table, plain.cv.table, 1e-4, 1e-12)


def test_counts_too_many_to_deal_one_by_one_are_still_shared_among_the_folds():
    cells, table, _ = outcomes_by_cell(0)
    huge, penalty = table.assign(k=table.k * 10**7), cm.Lasso("cv", alphas=[0.3, 1e-7])
    fit = cm.glm("y ~ site * dose", huge, "binomial", frequencies="k", penalty=penalty)
    assert_allclose(fit.predict(cells), cells.p, rtol=1e-3)


def test_the_weights_of_a_survey_leave_each_row_in_one_fold():
    rows, penalty = make_rows(0), cm.Lasso("cv", alphas=[0.1, 0.01])
    tables = [
        cm.glm(
            "answer ~ x", rows.assign(w=rows.times * unit), "binomial", weights="w", penalty=penalty
        ).cv.table
        for unit in (1000, 0.37)
    ]
    assert_allclose(*tables, rtol=1e-5)


def test_a_rate_has_the_effects_limits_and_draws_of_its_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=60), "years": rng.uniform(50, 900, 60)})
    rows["claims"] = rng.poisson(rows.years * np.exp(rows.x / 4 - 3))
    counts = cm.glm("claims ~ x", rows, "poisson", exposure="years")
    rates = cm.glm("I(claims / years) ~ x", rows, "poisson", weights="years")
    expected = counts.predict_interval(rows, "observation").div(rows.years, axis=0)
    for fit in rates, pickle.loads(pickle.dumps(rates)):
        assert_allclose(fit.predict_interval(rows, "observation"), expected)
        assert_allclose(fit.simulate(rows) * rows.years, counts.simulate(rows))
    assert_allclose(rates.residuals("quantile"), counts.residuals("quantile"), atol=1e-6)
    assert_allclose(rates.margins().effect * rows.years.mean(), counts.margins().effect)


def test_a_proportion_has_the_limits_and_draws_of_its_count():
    cells = outcomes_by_cell(0)[0]
    counts = cm.glm("s ~ site", cells, "binomial", trials="n")
    shares = cm.glm("p ~ site", cells, "binomial", weights="n")
    assert_allclose(*(fit.predict_interval(cells, "observation") for fit in (shares, counts)))
    assert_allclose(shares.simulate(cells) * cells.n, counts.simulate(cells))


@pytest.mark.parametrize("family", ["negative_binomial", "exponential"])
def test_the_mean_of_many_observations_varies_that_much_less(family):
    rows = make_rows(0).assign(y=lambda d: d["count"] + 0.25, w=4)
    fit = cm.glm("y ~ 1", rows, family, weights="w")
    one, many = (fit.simulate({"w": np.full(20_000, w)}) for w in (1, 25))
    assert_allclose([many.mean(), 25 * many.var()], [one.mean(), one.var()], rtol=0.1)


def test_weights_that_repeat_whole_counts_leave_their_draws_whole():
    rows = make_rows(0)
    fit = cm.glm("count ~ x", rows, "poisson", weights="times")
    assert_allclose(
        fit.simulate(NEW), cm.glm("count ~ x", rows, "poisson", frequencies="times").simulate(NEW)
    )


def test_a_proportion_of_no_trials_has_no_say():
    rows = {"s": [0, 1, 3, 2, 4], "n": [0, 4, 5, 6, 5], "x": [1, 2, 3, 4, 5]}
    for formula, role in ("I(s / n) ~ x", "weights"), ("s ~ x", "trials"):
        fit = cm.glm(formula, rows, "binomial", missing="raise", **{role: "n"})
        assert_allclose(fit.coef, [-1.9932840, 0.5530656], rtol=1e-6)  # R's
    with pytest.raises(cm.DataError, match="row 1 has 2"):
        cm.glm("s ~ x", rows | {"s": [2, 1, 3, 2, 4]}, "binomial", trials="n")


def test_a_table_of_counts_has_the_plots_of_its_rows():
    table = pd.DataFrame({"y": range(6), "x": [0, 1] * 3, "k": [135, 271, 271, 180, 90, 53]})
    grouped = cm.glm("y ~ x", table, "poisson", frequencies="k")
    plain = cm.glm("y ~ x", table.loc[table.index.repeat(table.k)], "poisson")
    assert_allclose(
        *(fit.plot.quantiles().lines[-1].get_xydata() for fit in (grouped, plain)), atol=1e-6
    )
