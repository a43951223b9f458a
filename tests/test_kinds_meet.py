"""Each kind of term, part and design meets every other feature, and every method of a fit.

A pair agrees with an equivalent route, or is refused for the reason stated. Neither is ignored.
"""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from test_features_meet import as_source

import cumulant as cm

pytestmark = pytest.mark.filterwarnings(
    "ignore::cumulant.BoundaryWarning", "ignore:Some values of z"
)


def make_rows(n=240):
    rng = np.random.default_rng(5)
    x, z, u = rng.uniform(-1, 1, (3, n))
    f, g, firm = (rng.integers(0, count, n) for count in (3, 8, 25))
    eta = x / 2 + np.sin(2 * z) / 2 + f / 4 + np.linspace(-1, 1, 8)[g]
    kept = rng.random(n) < expit(1 + u)
    columns = {
        "real": eta + rng.normal(size=n),
        "count": kept * rng.poisson(np.exp(1 + eta) * rng.gamma(3, 1 / 3, n)),
        "size": rng.gamma(3, np.exp(eta) / 3),
        "binary": rng.binomial(1, expit(eta)),
        "grade": np.digitize(rng.logistic(eta), [-0.7, 0.7]),
        "w": rng.integers(1, 4, n),
        "e": rng.uniform(0.5, 2, n),
        "p": rng.uniform(1, 3, n),
        "v": rng.integers(0, 6, n),
    }
    return pd.DataFrame({"x": x, "z": z, "u": u, "f": f, "g": g, "firm": firm, **columns})


ROWS = make_rows()
ROWS["banded"] = np.where(ROWS.v < 2, "low", "rest")

# Each feature's settings, and other settings that must give the same answer.
KINDS = {
    "absorbed": ({"last": " | f"}, {"term_f": " + C(f)"}),
    "random": ({"term_g": " + (1 | g)"}, {"term_g": " + (1 | g)", "units": 64}),
    "smooth": ({"term_z": " + s(z, k=5)"}, {"term_z": " + s(z, k=5)", "units": 64}),
    "prepared": ({"term_v": " + cut(v, [-1, 1.5, 9])"}, {"term_v": " + banded"}),
    "zero_inflation": ({"zero_inflation": "~ u"}, {"zero_inflation": "~ I(3 - u)"}),
    "hurdle": ({"hurdle": "~ u"}, {"hurdle": "~ I(3 - u)"}),
    "dispersion": ({"dispersion": "~ u"}, {"dispersion": "~ I(3 - u)"}),
    "where": ({"where": "firm > 3"}, {"keep": "firm > 3"}),
    "bounds": (
        {"term_u": " + u", "bounds": {"u": (2, 3)}},
        {"term_u": " + offset(2 * u)", "errors_differ": True},
    ),
    "survey": ({"survey": cm.Survey(weights="p")}, {"weights": "p", "errors_differ": True}),
    "by": ({"by": True}, {}),
}
FAMILIES = {
    "gaussian": "real",
    "binomial": "binary",
    "poisson": "count",
    "quasipoisson": "count",
    "gamma": "size",
    "ordinal": "grade",
    "multinomial": "grade",
}
OTHERS = {
    **{name: ({"family": name, "response": y},) * 2 for name, y in FAMILIES.items()},
    "censored": ({"family": "weibull", "response": "Surv(size, w > 1)"},) * 2,
    "frequencies": ({"frequencies": "w"}, {"repeat": "w"}),
    "exposure": ({"exposure": "e"}, {"term_e": " + offset(log(e))"}),
    "ridge": ({"penalty": cm.Ridge(0.1)}, {"penalty": cm.Ridge([1, 0.1])}),
    "prior": ({"prior": cm.Normal(0, 0.5)}, {"prior": cm.Normal(0, {"*": 0.5})}),
    "firth": ({"firth": True, "family": "poisson"},) * 2,
    "lbfgs": ({"solver": "lbfgs"}, {}),
    **{name: ({"source": name}, {}) for name in ("polars", "scan")},
    "cluster": ({"cluster": "firm"}, {"cluster": ["firm"]}),
    **{name: ({"kept": name}, {}) for name in ("saved", "pickled")},
}
FEATURES = KINDS | OTHERS

# The kinds, what they are refused with, and words of the reason.
PARTS, SHRUNK = "zero_inflation hurdle dispersion", "ridge prior firth"
REFUSED = [
    ("absorbed random smooth", "multinomial", "needs a family of one"),
    ("absorbed", "ridge prior", "absorbed factors have none to show"),
    ("random smooth", SHRUNK, "penalties of their own"),
    ("random smooth", "lbfgs", "a solver of their own"),
    ("random smooth", "bounds survey", "go with random effects"),
    ("random", "quasipoisson", "no likelihood to average"),
    ("random survey", "cluster", "no robust errors"),
    ("zero_inflation", "hurdle", "both model the zeros"),
    ("zero_inflation hurdle", "gaussian", "can be negative"),
    ("zero_inflation hurdle", "gamma censored", "No response is zero"),
    ("zero_inflation hurdle", "binomial", "trials"),
    ("dispersion", "binomial poisson firth", "has no dispersion"),
    (PARTS, "quasipoisson ordinal multinomial", "one response with a distribution function"),
    (PARTS, f"{SHRUNK} lbfgs", "has several parts"),
    (PARTS, "bounds", "a model of one predictor"),
    ("bounds", "censored multinomial", "a model of one predictor"),
    ("bounds", f"{SHRUNK} lbfgs", "do not go with"),
    ("survey", SHRUNK, "does not go with"),
    ("survey", "frequencies", "rows are its people"),
    ("survey", "by", "spans its groups"),
]


def answers(settings, folder):
    """The slope of x, its error and the predictions."""
    options = {"response": "count", "family": "negative_binomial"} | settings
    own = ["response", "source", "repeat", "keep", "by", "cluster", "kept", "errors_differ"]
    response, source, repeat, keep, by, cluster, kept, _ = (options.pop(k, None) for k in own)
    terms = "".join(options.pop(key) for key in sorted(options) if key.startswith("term_"))
    formula, units = f"{response} ~ x{terms}{options.pop('last', '')}", options.pop("units", 1)
    rows = new = ROWS.assign(x=ROWS.x * units, side="a")
    rows = rows.query(keep) if keep else rows
    rows = rows.loc[rows.index.repeat(rows[repeat])] if repeat else rows
    if by:
        rows = pd.concat([rows, rows.assign(side="b", x=-rows.x)])
    data = as_source(source, rows.reset_index(drop=True), folder)
    fit = cm.glm_by("side", formula, data, **options) if by else cm.glm(formula, data, **options)
    if cluster:
        fit = (fit["a"] if by else fit).robust(cluster=cluster)
    if kept == "saved":
        fit.save(folder / "model.json")
        fit = cm.load(folder / "model.json")
    elif kept == "pickled":
        fit = pickle.loads(pickle.dumps(fit))
    found = {"mean": np.array(fit.predict(new))}
    fit = fit["a"] if by and not cluster else fit
    assert fit.converged
    found["coef"] = np.array(fit.coef.loc["x"]) * units
    return found if "penalty" in options else found | {"se": np.array(fit.se.loc["x"]) * units}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, known = tmp_path_factory.mktemp("kinds"), {}

    def run(settings):
        if (key := repr(sorted(settings.items()))) not in known:
            known[key] = answers(settings, folder)
        return known[key]

    return run


@pytest.mark.parametrize(
    ("a", "b"), [*itertools.combinations(KINDS, 2), *itertools.product(KINDS, OTHERS)]
)
def test_pair(a, b, run):
    (first, one), (second, two) = FEATURES[a], FEATURES[b]
    for kinds, others, why in REFUSED:
        if a in kinds.split() and b in others.split():
            with pytest.raises(ValueError, match=why):
                run(first | second)
            return
    found, expected = run(first | second), run(one | two)
    for name in ["coef", "mean"] if "errors_differ" in one | two else found:
        assert np.isfinite(found[name]).all()
        assert_allclose(found[name], expected[name], rtol=2e-3, atol=1e-4, err_msg=name)
    for route, other in (one, two), (two, one):
        if route:
            alone = run(other)
            assert any(
                values.shape != alone[name].shape or not np.allclose(values, alone[name])
                for name, values in found.items()
            )


MODELS = {
    **{name: settings for name, (settings, _) in KINDS.items() if name != "by"},
    "everything": KINDS["random"][0] | KINDS["smooth"][0] | KINDS["zero_inflation"][0],
}


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    options = dict(MODELS[request.param])
    terms = "".join(options.pop(key) for key in sorted(options) if key.startswith("term_"))
    formula = f"count ~ x * C(w){terms}{options.pop('last', '')}"
    return cm.glm(formula, ROWS, "negative_binomial", exposure="e", **options)


def own_rows(fit):
    return ROWS.loc[fit.fitted.index]


def averaged(fit, **changes):
    """The mean prediction over the fit's rows, by the weights that a survey gives them."""
    rows = own_rows(fit).assign(**changes)
    return np.average(fit.predict(rows), weights=rows.p if "survey" in str(fit).lower() else None)


def test_what_describes_a_fit_follows_from_its_predictions(fit):
    rows = own_rows(fit)
    means = fit.predict(rows)
    assert_allclose(fit.fitted, means)
    assert_allclose(fit.residuals("response"), rows["count"] - means, atol=1e-9)
    assert_allclose(fit.predict_interval(rows)["mean"], means)
    assert_allclose(fit.predict(rows, "terms").sum(axis=1), fit.predict(rows, "link"))
    draws = np.mean([fit.simulate(rows, seed, random="fitted") for seed in range(30)])
    assert_allclose(draws, means.mean(), rtol=0.1)


def test_effects_and_contrasts_follow_from_its_predictions(fit):
    levels = np.array([averaged(fit, w=level) for level in (1, 2, 3)])
    per = levels.mean() / fit.effect("w")["mean"].mean()  # they are for a unit of exposure
    assert_allclose(fit.effect("w")["mean"] * per, levels, rtol=1e-6)
    assert_allclose(fit.contrasts("w", scale="ratio")["estimate"], levels[1:] / levels[0], 1e-6)
    slope = (averaged(fit, x=ROWS.x + 1e-5) - averaged(fit, x=ROWS.x - 1e-5)) / 2e-5
    assert_allclose(fit.margins().loc["x", "effect"] * per, slope, rtol=1e-5)


def test_a_refit_keeps_the_kind_of_model(fit):
    smaller = fit.refit(". ~ . - x:C(w)")
    again = smaller.refit(". ~ . + x:C(w)")
    assert len(smaller.coef) == len(fit.coef) - 2
    assert_allclose(again.fitted, fit.fitted, rtol=1e-3)
    assert_allclose(again.se[fit.se.index], fit.se, rtol=1e-3)
