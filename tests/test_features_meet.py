"""Every pair of features agrees with an equivalent route, or is refused for the reason stated."""

import itertools
import pickle
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cumulant as cm

RAYLEIGH = cm.ExponentialFamily(
    statistic="y**2", log_partition="-log(-2*eta)", log_base="log(y)", domain="eta < 0"
)


@dataclass(frozen=True)
class Feature:
    """`route` gives the same answer without `settings`, to `tol`. Empty: they change nothing."""

    settings: dict
    route: dict | None = field(default_factory=dict)
    tol: float = 1e-5


def family(response, name, **settings):
    return Feature({"response": response, "family": name, "link": None, **settings}, None)


# The pairs without a family use the one model that takes every option.
PLAIN = {"response": "binary", "family": "binomial", "link": "cloglog"}
GAUSSIAN = family("real", "gaussian").settings  # and those with the closed form use this
FEATURES = {
    "family:gaussian": family("real", "gaussian"),
    "family:binomial": family("binary", "binomial"),
    "family:quasibinomial": family("share", "quasibinomial"),
    "family:poisson": family("count", "poisson"),
    "family:quasipoisson": family("count", "quasipoisson"),
    "family:exponential": family("size", "exponential"),
    "family:gamma": family("size", "gamma"),
    "family:inverse_gaussian": family("size", "inverse_gaussian"),
    "family:negative_binomial": family("count", "negative_binomial"),
    "family:tweedie": family("count", cm.Tweedie(1.5)),
    "family:beta": family("share", "beta", solver="newton"),
    "family:ordinal": family("grade", "ordinal"),
    "family:custom": family("size", RAYLEIGH),
    "family:multinomial": family("grade", "multinomial"),
    "family:dirichlet": family("share + rest", "dirichlet", solver="newton"),
    "family:multivariate": family("real + size", "multivariate_gaussian"),
    "family:wishart": family("size", cm.Wishart(3)),
    "rows:weights": Feature({"weights": "w"}, {"repeat": "w", "errors_differ": True}),
    "rows:frequencies": Feature({"frequencies": "w"}, {"repeat": "w"}),
    "trials:trials": Feature({"trials": "n"}, {"divide": "n"}),
    "shift:offset": Feature({"offset": "o"}, {"term": " + offset(o)"}),
    "shift:exposure": Feature({"exposure": "e"}, {"term": " + offset(log(e))"}),
    "penalty:ridge": Feature({"penalty": cm.Ridge(0.1)}, {"penalty": cm.Ridge([1, 0.1])}),
    "penalty:lasso": Feature({"penalty": cm.Lasso(0.02)}, {"penalty": cm.Lasso([0.2, 0.02])}),
    "prior:normal": Feature({"prior": cm.Normal(0, 0.5)}, {"prior": cm.Normal(0, {"*": 0.5})}),
    "prior:weak": Feature({"prior": "weak"}, {"prior": "weak", "units": 1024}),
    "firth:firth": Feature({"firth": True}, {"firth": True, "units": 1024}),
    **{
        f"solver:{name}": Feature({"solver": name}, tol=tol)
        for name, tol in {
            "closed_form": 1e-5,
            "irls": 1e-4,
            "lbfgs": 1e-3,
            "gd": 1e-3,
            "sgd": 5e-2,
            "nelder_mead": 1e-2,
            "evolution": 1e-2,
            "grid": 1e-2,
        }.items()
    },
    **{
        f"source:{name}": Feature({"source": name})
        for name in ["polars", "csv", "scan", "dask", "arrays", "sparse"]
    },
    "errors:HC3": Feature({"robust": "HC3"}, {"robust": "HC3", "units": 1024}),
    "errors:cluster": Feature({"cluster": "firm"}, {"cluster": "firm", "units": 1024}),
    "kept:saved": Feature({"kept": "saved"}),
    "kept:pickled": Feature({"kept": "pickled"}),
}

# Parts of the two names, in the order above, and words of the reason. The first match holds,
# and one without a reason is an exception to those below it.
REFUSED = [
    ("multinomial dirichlet multivariate wishart", "offset exposure", "takes no offset"),
    (
        ":gaussian :binomial quasibinomial beta ordinal custom",
        "exposure",
        "needs the log or cloglog link",
    ),
    (":binomial quasibinomial", "trials", None),
    ("family", "trials", "is for the binomial families"),
    ("multivariate", "prior", "takes no prior"),
    (":gaussian multivariate", "firth", "no bias"),
    ("negative_binomial", "firth", "no closed form for theta"),
    ("penalty prior", "prior firth", "both shrink the estimates"),
    ("penalty prior", "errors", "has no robust errors"),
    ("lasso", "closed_form", "has no closed form"),
    ("lasso", "lbfgs gd nelder_mead evolution grid", "cannot give the exact zeros"),
    ("firth", "sgd", "not a sum over rows"),
    ("firth", "closed_form", "closed form"),
    (":gaussian multivariate", "closed_form", None),
    ("family trials exposure", "closed_form", "closed form only where"),
]
# With a log link these families' information is a constant, which Firth's term cannot move.
UNMOVED = [("family:exponential", "firth:firth"), ("family:gamma", "firth:firth")]


def make_rows(n=60):
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, n)
    share = rng.beta(3 * np.exp(x / 2), 3)
    return pd.DataFrame(
        {
            "x": x,
            "real": 1 + x + rng.normal(size=n),
            "binary": 1 * (rng.logistic(size=n) < x),
            "count": rng.negative_binomial(2, 1 / (1 + np.exp(0.5 + x / 2))),
            "size": rng.gamma(3, np.exp(x / 2) / 3),
            "grade": np.digitize(x + rng.logistic(size=n), [-0.7, 0.7]),
            "share": share,
            "rest": 1 - share,
            "w": rng.choice([0, 1, 2, 3], n, p=[0.1, 0.4, 0.3, 0.2]),
            "n": rng.integers(1, 4, n),
            "o": rng.uniform(-0.1, 0.1, n),
            "e": rng.uniform(0.5, 2, n),
            "firm": rng.integers(0, 12, n),
        }
    )


ROWS = make_rows()


def fit_arrays(convert, rows, response, options):
    roles = ("weights", "frequencies", "trials", "offset", "exposure")
    arrays = {role: rows[options[role]].to_numpy() for role in roles if role in options}
    y = rows[response.split(" + ")].to_numpy().squeeze()
    fit = cm.glm_arrays(convert(rows[["x"]].to_numpy()), y, **options | arrays)
    shifts = {role: ROWS[options[role]].to_numpy() for role in roles[3:] if role in options}
    return fit, convert(ROWS[["x"]].to_numpy()), shifts


def as_source(source, rows, folder):
    if source == "polars":
        return pytest.importorskip("polars").DataFrame(rows.to_dict("list"))
    if source == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)
    if source == "csv":
        rows.to_csv(folder / "rows.csv", index=False)
        return folder / "rows.csv"
    if source == "scan":
        rows.to_parquet(folder / "rows.parquet")
        return cm.scan(folder / "rows.parquet", chunk_rows=40)
    return rows


def answers(settings, folder):
    """The coefficients, predictions and standard errors, in the units of ROWS."""
    options = PLAIN | settings
    own = ["response", "source", "repeat", "divide", "robust", "cluster", "kept", "errors_differ"]
    response, source, repeat, divide, robust, cluster, kept, _ = (options.pop(k, None) for k in own)
    units, term = options.pop("units", 1), options.pop("term", "")
    rows = new = ROWS.assign(x=ROWS["x"] * units)
    if repeat:
        rows = rows.loc[rows.index.repeat(rows[repeat])].reset_index(drop=True)
    if divide:
        weights = rows[divide] * rows.get(options.get("weights"), 1)
        rows = rows.assign(**{response: rows[response] / rows[divide], "all": weights})
        options["weights"] = "all"
    if source in ("arrays", "sparse"):
        convert = np.asarray if source == "arrays" else sparse.csr_array
        fit, new, shifts = fit_arrays(convert, rows, response, options)
        cluster = cluster and rows[cluster].to_numpy()
    else:
        data, shifts = as_source(source, rows, folder), {}
        fit = cm.glm(f"{response} ~ x{term}", data, **options)
    if robust or cluster is not None:
        fit = fit.robust(robust, cluster=cluster)
    if kept == "saved":
        fit.save(folder / "model.json")
        fit = cm.load(folder / "model.json")
    elif kept == "pickled":
        fit = pickle.loads(pickle.dumps(fit))
    assert fit.converged
    scale = np.where(fit.coef.index == "x", units, 1)
    found = {"coef": np.array(fit.coef).T * scale, "mean": np.array(fit.predict(new, **shifts))}
    return found if "penalty" in options else found | {"se": np.array(fit.se).T * scale}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, known = tmp_path_factory.mktemp("meet"), {}

    def run(settings):
        if (key := repr(sorted(settings.items()))) not in known:
            known[key] = answers(settings, folder)
        return known[key]

    return run


PAIRS = [
    (a, b) for a, b in itertools.combinations(FEATURES, 2) if a.split(":")[0] != b.split(":")[0]
]


def reason(a, b):
    matches = (why for one, two, why in REFUSED if matching(a, one) and matching(b, two))
    return next(matches, None)


def matching(name, patterns):
    return any(pattern in name for pattern in patterns.split())


def setting(a, b):
    """What the pair needs before it can be tried."""
    if "closed_form" in a + b and not matching(a, "family trials exposure firth"):
        return GAUSSIAN
    if matching(a, "quasi gamma inverse_gaussian tweedie") and matching(b, "firth"):
        return {"dispersion": 0.7}
    return {"dispersion": 0.7} if matching(a, "quasi") and matching(b, "prior") else {}


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_pair(a, b, run):
    first, second, base = FEATURES[a], FEATURES[b], setting(a, b)
    if why := reason(a, b):
        with pytest.raises(ValueError, match=why):
            run(base | first.settings | second.settings)
        return
    found = run(base | first.settings | second.settings)
    one, two = (each.settings if each.route is None else each.route for each in (first, second))
    expected, tol = run(base | one | two), max(first.tol, second.tol)
    # Variance weights add no degrees of freedom to an estimated dispersion, as repeated rows do.
    for name in ["coef", "mean"] if "errors_differ" in one | two else found:
        assert np.isfinite(found[name]).all()
        np.testing.assert_allclose(found[name], expected[name], rtol=tol, atol=tol, err_msg=name)
    for feature, other in (first, two), (second, one):
        if feature.route:
            assert differ(found, run(base | other)) != ((a, b) in UNMOVED)


def differ(found, other):
    return any(
        values.shape != other[name].shape or not np.allclose(values, other[name])
        for name, values in found.items()
    )
