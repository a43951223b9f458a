"""Add to tests/saved each model below that it lacks. A file that is there is never written again.

A model is two files: NAME.json as `save` wrote it, and NAME.expected.json with new rows and what
the fit answered before it was saved. When a model file can hold something new, add a model here.

The models named version_1_* were saved by the first release, from formulas that are now read in
another way or refused, so they are not listed here.
"""

import contextlib
import json
import re
import warnings
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import cumulant as cm
from cumulant.results.model_file import MOST_WHOLE
from cumulant.support.json_numbers import encode

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "saved"
FUNCTIONS = {"waves": lambda x: {"sin": np.sin(x), "cos": np.cos(x)}}
RAYLEIGH = cm.ExponentialFamily(
    statistic="y**2",
    log_partition="-log(-2*eta)",
    log_base="log(y)",
    support="y > 0",
    natural="-exp(-z)",
)
NORMAL = cm.ExponentialFamily(
    statistic=["y", "y**2"], log_partition="-eta1**2/(4*eta2) - log(-2*eta2)/2", domain="eta2 < 0"
)


def simulated(n, seed):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(-1, 1, n).round(3), rng.choice(["a", "b", "ç"], n)
    count = rng.negative_binomial(2, 1 / (1 + np.exp(0.5 + x / 2)))
    grade = np.digitize(x + rng.logistic(size=n), [-0.7, 0.7])
    p, q, r = rng.dirichlet([2, 3, 4], n).T
    u, v = rng.normal(size=(2, 5, n))
    columns = {
        "x": x,
        "z": rng.uniform(-1, 1, n).round(3),
        "g": g,
        "flag": rng.random(n) < 0.5,
        "price in €": rng.uniform(1, 2, n).round(2),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 360, n), "D"),
        "month": pd.to_datetime(rng.choice(["2024-01-01", "2024-02-01"], n)),
        "band": pd.Categorical(rng.choice(["low", "high"], n), ["low", "high"]),
        "year": 2000 + (3 * x).round(3),
        "firm": np.arange(n) * 337 % 1010,
        "t": rng.uniform(1, 2, n).round(2),
        "n": rng.integers(1, 4, n),
        "gappy": np.where(np.arange(n) % 7 == 2, np.nan, x),
        "real": 1 + x + rng.normal(size=n),
        "size": rng.gamma(3, np.exp(x / 2) / 3),
        "answer": np.where(x + rng.logistic(size=n) > 0, "yes", "no"),
        "count": count,
        "none_in_b": count * (g != "b"),
        "grade": grade,
        "rating": np.array(["poor", "fair", "good"])[grade],
    }
    products = {"s11": (u * u).sum(0), "s21": (u * v).sum(0), "s22": (v * v).sum(0)}
    return pd.DataFrame(columns | {"p": p, "q": q, "r": r} | products)


ROWS, NEW = simulated(150, 0), simulated(6, 1)
MATRIX = ROWS[["x", "z"]].to_numpy()


def glm(formula, family="gaussian", **options):
    return cm.glm(formula, ROWS, family, **options)


MODELS = {
    # Families and links
    "gaussian": lambda: glm("real ~ x + g", weights="t"),
    "binomial": lambda: glm("answer ~ x + g", "binomial"),
    "binomial_trials": lambda: glm("minimum(count, n) ~ x", "binomial", link="probit", trials="n"),
    "quasibinomial": lambda: glm("p ~ x", "quasibinomial", link="cloglog"),
    "poisson": lambda: glm("count ~ x + offset(z / 4)", "poisson", exposure="t", frequencies="n"),
    "quasipoisson": lambda: glm("count ~ x", "quasipoisson", offset="z"),
    "exponential": lambda: glm("size ~ x", "exponential", link="canonical"),
    "gamma": lambda: glm("size ~ x", "gamma", link="inverse", dispersion=0.5),
    "inverse_gaussian": lambda: glm("size ~ x", "inverse_gaussian"),
    "negative_binomial": lambda: glm("count ~ x", "negative_binomial"),
    "negative_binomial_given": lambda: glm("count ~ x", cm.NegativeBinomial(2)),
    "tweedie": lambda: glm("count ~ x", cm.Tweedie(1.5), link=cm.Power(0.25)),
    "multinomial": lambda: glm("rating ~ x", "multinomial"),
    "ordinal": lambda: glm("C(rating, levels=['poor', 'fair', 'good']) ~ x + g", "ordinal"),
    "beta": lambda: glm("p ~ x", "beta"),
    "dirichlet": lambda: glm("p + q + r ~ x", "dirichlet"),
    "multivariate_gaussian": lambda: glm("real + size ~ x", "multivariate_gaussian"),
    "wishart": lambda: glm("s11 + s21 + s22 ~ x", cm.Wishart(5)),
    "own_family": lambda: glm("size ~ x", RAYLEIGH),
    "own_family_vector": lambda: glm("real ~ x", NORMAL),
    # Formulas
    "splines": lambda: glm(
        "real ~ bs(x, df=4) + cr(z, df=3, constraints='center') + cc(t, df=3, constraints='center')"
    ),
    "polynomials": lambda: glm("log(size) ~ poly(x, 3) + scale(z) + center(t)"),
    "expressions": lambda: glm("real ~ I(x ** 2) + np.log(`price in €`) + I(z > 0 and g == 'a')"),
    "bands": lambda: glm("real ~ cut(x, [-inf, -0.3, 0.3, inf])"),
    "factors": lambda: glm("real ~ 0 + flag + band + x * C(g, reference='b')"),
    "contrasts": lambda: glm(
        "real ~ C(g, contr.sum) + C(n, contr.poly) + C(grade, contr.helmert)"
        " + x:C(rating, {'ends': [-1, 0, 1]})"
    ),
    "dates": lambda: glm("real ~ day + I(day >= '2024-07-01') + C(month)"),
    "own_function": lambda: glm("real ~ waves(x)", functions=FUNCTIONS),
    "missing": lambda: glm("real ~ gappy"),
    "large_factor": lambda: cm.glm("real ~ C(firm)", simulated(2020, 0)),
    # Arrays
    "arrays": lambda: cm.glm_arrays(MATRIX, ROWS["count"], "poisson"),
    "arrays_sparse": lambda: cm.glm_arrays(sparse.csr_array(MATRIX), ROWS["real"], intercept=False),
    # Other errors, and hard fits
    "robust": lambda: glm("count ~ x", "poisson").robust("HC3"),
    "clustered": lambda: glm("real ~ x").robust(cluster=ROWS["firm"] % 12),
    "bootstrap": lambda: glm("real ~ x").bootstrap(50),
    "firth": lambda: glm("I(x > 0) ~ x", "binomial", firth=True),
    "separated": lambda: glm("none_in_b ~ x + g", "poisson"),
    "aliased": lambda: glm("count ~ x + I(2 * x)", "poisson"),
    "collinear": lambda: glm("real ~ year + I(year ** 2)"),
    "boundary": lambda: glm("I(x > z / 3) ~ x", "binomial", link="log"),
    "infinite_theta": lambda: glm("I(grade + 5) ~ x", "negative_binomial"),
    "unconverged": lambda: glm("count ~ x", "poisson", solver=cm.GD(max_iter=1)),
    # Penalties and priors
    "ridge": lambda: glm("real ~ x + g", penalty=cm.Ridge(0.1, standardize=False)),
    "lasso_path": lambda: glm("count ~ x + z + g", "poisson", penalty=cm.Lasso([1, 0.3, 0.1])),
    "elastic_net_cv": lambda: glm(
        "rating ~ x + z", "multinomial", penalty=cm.ElasticNet("cv", 0.5, alphas=[0.3, 0.1, 0.01])
    ),
    "bayesian": lambda: glm("answer ~ x + g", "binomial", prior="weak"),
    "bayesian_evidence": lambda: glm("real ~ x + z", prior=cm.Normal(0, "evidence")),
    "bayesian_updated": lambda: glm("grade ~ x", "ordinal", prior="weak").update(simulated(40, 2)),
    # What version 2 of the file added
    "natural_spline": lambda: glm("real ~ ns(x, df=3)"),
    "comparison": lambda: glm("real ~ I(z > 0):x"),
    "firth_profile": lambda: glm("answer ~ x + g", "binomial", firth=True),
    "clustered_df": lambda: glm("count ~ x + g", "poisson").robust(cluster=ROWS["firm"] % 6),
    "bayesian_skewed": lambda: glm("none_in_b ~ g", "poisson", prior="weak"),
    "large_factor_covariance": lambda: cm.glm("real ~ x + C(firm)", simulated(2020, 0)),
    "absorbed": lambda: glm("none_in_b ~ x | g + n[z] + flag:band", "poisson").robust(
        cluster=["firm", "day"]
    ),
    "large_contrast": lambda: cm.glm("real ~ x + C(firm, contr.sum)", simulated(2020, 0)),
    "mixed_linear": lambda: glm("real ~ z + (x | answer:grade) + (1 | flag)", weights="t"),
    "mixed_generalised": lambda: glm(
        "count ~ z + (1 | cut(x, [-1, -0.5, 0, 0.5, 1]))", "negative_binomial", quadrature=7
    ),
    "few_groups": lambda: glm("count ~ z + (1 | qcut(x, 6))", "poisson"),
    "short_panel": lambda: glm("answer ~ x + z | qcut(t, 25)", "binomial"),
    "smooths": lambda: glm(
        "count ~ g + s(x, by=g, k=5) + s(t, bs='cc', knots=[1, 2]) + s(day, bs='ps')", "poisson"
    ),
    "zero_inflated": lambda: glm(
        "count ~ x", "negative_binomial", zero_inflation="~ z", dispersion="~ flag"
    ),
    "hurdle": lambda: glm("count ~ x + g", "gamma", hurdle="~ ns(z, df=2) + offset(x)"),
    "survival": lambda: glm("Surv(t, flag) ~ x + g", "weibull"),
    "tobit": lambda: glm("censored(real, left=0) ~ x + (1 | n)"),
    "lognormal": lambda: glm("interval(t, I(1.1 * t)) ~ x", "lognormal", dispersion="~ g"),
    "loglogistic": lambda: glm("t ~ x", "loglogistic"),
    "beta_binomial": lambda: cm.glm(
        "k ~ x",
        simulated(200, 0).assign(k=lambda d: d["count"].clip(0, 8), n=8),
        "beta_binomial",
        trials="n",
    ),
    "tweedie_power": lambda: glm("I(count * t) ~ x", "tweedie"),
    "class_counts": lambda: glm("count + n ~ x", "multinomial"),
    "prepared": lambda: glm(
        "count ~ qcut(x, 3) + lump(g, min=50) + fill(gappy, 0) + cr(z, df=3)", "poisson"
    ),
    "survey": lambda: glm(
        "answer ~ x",
        "binomial",
        survey=cm.Survey(weights="t", strata="g", clusters="firm"),
        where="z > -0.5",
    ),
    "matched": lambda: glm("answer ~ x + z + strata(g)", "binomial"),
    "constrained": lambda: glm(
        "real ~ cut(x, [-1, -0.5, 0, 0.5, 1]) + z", bounds={"z": (0.5, None)}
    ),
    "surfaces": lambda: glm("real ~ te(x, t, k=4) + s(z, gappy, k=8) + (1 | n)"),
    # Some of these groups are fitted together, and those of level b, which are separated, apart.
    "groups": lambda: cm.glm_by(
        ["g", "flag"], "none_in_b ~ x + band", ROWS, "poisson", exposure="t"
    ),
}

MOST = 40  # values of one attribute
# Recorded where a fit has them.
ATTRIBUTES = """
    coef se cov pvalues deviance null_deviance loglik aic bic dispersion nobs df_resid converged
    family.theta family.thresholds family.precision family.covariance
    alpha l1_ratio effective_df path.alphas path.coef cv.table log_evidence prior_sd
"""


def new_rows(name, saved, by):
    """As JSON: the rows of a matrix, or the columns that the model names."""
    if name.startswith("arrays"):
        return NEW[["x", "z"]].to_numpy().tolist()
    parts = [part["formula"] for part in saved.get("parts", ()) if part]
    words = " ".join([saved["formula"], *parts, *saved["roles"].values(), *by])
    used = NEW[[column for column in NEW if re.search(rf"\b{column}(?!\w)", words)]]
    records = json.loads(used.to_json(orient="records", date_format="iso"))
    return {column: [record[column] for record in records] for column in used}


def answers(fit, new):
    kinds = ["link"] if "strata(" in str(fit) else ["mean", "link"]
    attributes, predictions = {}, {kind: encode(fit.predict(new, kind)) for kind in kinds}
    for attribute in ATTRIBUTES.split():
        with contextlib.suppress(AttributeError, ValueError):
            if (value := attrgetter(attribute)(fit)) is not None:
                attributes[attribute] = encode(np.ravel(value)[:MOST])
    if fit.coef.size > MOST_WHOLE:
        del attributes["cov"]
    return {"predictions": predictions, "attributes": attributes}


def add(name):
    path = FOLDER / f"{name}.json"
    fit = MODELS[name]()
    fit.save(path)
    is_by_group = isinstance(fit, Mapping)
    by = fit.coef.index.names if is_by_group else []
    rows = new_rows(name, json.loads(path.read_text())["model"], by)
    new = NEW if isinstance(rows, dict) else np.array(rows)
    expected = {
        "rows": rows,
        "dates": [column for column in NEW.select_dtypes("datetime") if column in rows],
        "names": list(fit.coef.columns if is_by_group else fit.coef.index[:MOST]),
        **answers(fit, new),
    }
    if is_by_group:
        expected["groups"] = [
            {"key": key, "status": fit.status[key], **answers(fit[key], new)} for key in fit
        ]
    path.with_suffix(".expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # some of the fits are meant to warn
    for name in MODELS:
        if not any(FOLDER.glob(f"{name}.*")):
            add(name)
            print("Added", name)
