"""Each library's way to fit a problem. `fit` is timed; `answer` reads its result afterwards."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from problems import Portfolio

import cumulant as cm


class Entry(NamedTuple):
    name: str
    fit: Callable  # of the tolerance
    answer: Callable  # of what `fit` returns
    has_tolerance: bool = True


class Timed(NamedTuple):
    """From a peer that times itself."""

    seconds: float
    answer: np.ndarray


def ours(problem, **options):
    if isinstance(problem, Portfolio):

        def fit(_):
            fit = cm.glm(problem.formula, problem.frame, "poisson", offset="log_years", **options)
            return fit, problem.needs_errors and fit.se

        return Entry("cumulant", fit, lambda result: result[0].fitted.to_numpy())
    if problem.ridge or problem.lassos:
        strength = problem.ridge or problem.lassos
        options["penalty"] = cm.ElasticNet(strength, float(not problem.ridge), standardize=False)
    family = "binomial" if problem.y.max() == 1 else "multinomial"

    def answer(fit):
        if problem.lassos:
            return fit.path.coef.to_numpy()[:, None]
        return np.atleast_2d(fit.coef.to_numpy().T)[None]

    return Entry(
        "cumulant", lambda _: cm.glm_arrays(problem.X, problem.y, family, **options), answer
    )


def scikit_learn(problem, solver):
    from sklearn.linear_model import LogisticRegression

    C = 1 / (problem.ridge * len(problem.y)) if problem.ridge else np.inf

    def fit(tol):
        return LogisticRegression(C=C, solver=solver, tol=tol, max_iter=9999).fit(
            problem.X, problem.y
        )

    return Entry(f"scikit-learn {solver}", fit, lambda m: np.c_[m.intercept_, m.coef_][None])


def statsmodels(problem):
    from statsmodels.api import Logit

    def fit(tol):
        return Logit(problem.y, np.insert(problem.X, 0, 1, axis=1)).fit(disp=0, tol=tol)

    return Entry("statsmodels", fit, lambda result: result.params[None, None])


def glum(problem):
    from glum import GeneralizedLinearRegressor as Model

    if isinstance(problem, Portfolio):
        frame = problem.frame
        X, offset = frame[problem.numbers + problem.factors], frame.log_years.to_numpy()

        def fit(tol):
            model = Model(family="poisson", drop_first=True, robust=False, gradient_tol=tol)
            return model.fit(X, frame.claims, offset=offset, store_covariance_matrix=True)

        return Entry("glum", fit, lambda model: model.predict(X, offset=offset))

    def fit(tol):
        return Model(family="binomial", gradient_tol=tol).fit(problem.X, problem.y)

    return Entry("glum", fit, lambda model: np.append(model.intercept_, model.coef_)[None, None])


def pyfixest(problem):
    from pyfixest import fepois

    formula = f"claims ~ {'+'.join(problem.numbers)} | {'+'.join(problem.factors)}"

    def fit(tol):
        return fepois(formula, problem.frame, offset="log_years", vcov="iid", iwls_tol=tol)

    return Entry("pyfixest", fit, lambda result: problem.frame.claims.to_numpy() - result.resid())


def adelie(problem):
    from adelie import glm, grpnet

    def fit(tol):  # its tolerances are on squared changes
        quiet = {"early_exit": False, "progress_bar": False, "tol": tol**2, "irls_tol": tol**2}
        response = glm.binomial(problem.y.astype(float))
        return grpnet(problem.X, response, lmda_path=np.array(problem.lassos), **quiet)

    return Entry("adelie", fit, lambda s: np.c_[s.intercepts, s.betas.toarray()][:, None])


def peers(name, problem):
    """Those that can fit it in the memory of an ordinary machine."""
    if isinstance(problem, Portfolio):
        return [pyfixest(problem), *([glum(problem)] if name == "claims" else [])]
    if problem.lassos:
        return [adelie(problem)]
    second_order = "newton-cg" if problem.ridge else "newton-cholesky"
    found = [scikit_learn(problem, second_order), scikit_learn(problem, "lbfgs")]
    if name in ("tall", "wide", "small"):
        found += [glum(problem), statsmodels(problem)]
    return found
