"""What people write who come from R, statsmodels or scikit-learn, and what to write here."""

from __future__ import annotations

import re

# For each kind of name: names that mean something elsewhere, in lower case, and the advice.
_NAMES = {
    "family": {
        "logistic logit": "For logistic regression, choose binomial.",
        "probit cloglog": "That is a link: give it as `link`, with the binomial family.",
        "normal linear ols lm": "For linear regression, choose gaussian.",
        "nb nb2 negbin": "Choose negative_binomial.",
        "zip zinb hurdle": "Choose a family of counts, with `zero_inflation` or `hurdle`.",
        "clogit conditional": "Choose binomial, and add + strata(set) to the formula.",
        "softmax categorical": "Choose multinomial.",
    },
    "option": {
        "freq_weights": "For counts of identical rows, give `frequencies`.",
        "alpha lambda_ l1_ratio c": "Give penalty=cm.Ridge(alpha), cm.Lasso or cm.ElasticNet.",
        "cov_type cluster robust": "Fit first, then call fit.robust(), which takes `cluster`.",
        "max_iter maxiter maxit tol start": "The solver takes that: solver=cm.Newton(max_iter=50).",
        "method": "Random effects and smooths take reml=True or reml=False.",
        "knots": "They go in the term, as in s(hour, bs='cc', knots=[0, 24]).",
        "intercept": "To leave out the intercept, write 'y ~ 0 + x'.",
        "subset": "Give a condition as text, as in where='age >= 65'.",
        "strata ids design svydesign": "Give survey=cm.Survey(weights=, strata=, clusters=).",
    },
    "function in a formula": {
        "factor ordered": "Write C(x), or C(x, levels=[...]) to give the order.",
        "c": "For a factor, write C(x); for a list, [1, 2].",
        "relevel": "Write C(x, reference='level').",
        "rcs": "For a natural spline, write ns(x, df=4), or s(x) to let the data choose.",
        "s te": "A smooth is a term of its own, as in y ~ s(x) + g.",
        "ti t2": "For a surface, write te(x, z).",
        "ifelse if_else": "Write where(condition, a, b).",
        "ln": "Write log(x).",
        "max pmax": "For the larger of two values, write maximum(a, b).",
        "min pmin": "For the smaller of two values, write minimum(a, b).",
        "mean sd std standardize zscore": "To standardise a column, write center(x) or scale(x).",
        "cbind": "Make the successes the response, and name the column of totals in `trials`.",
        "surv": "A censored time is the response, as in Surv(time, event) ~ x.",
        "strata": "Matched sets are a term of their own, as in case ~ x + strata(set).",
    },
    "basis": {
        "re": "For random effects, write (1 | g).",
        "cs ts": "No basis shrinks a curve's straight part. Choose cr or tp.",
        "cp": "For a cyclic curve, choose cc.",
    },
    "setting": {
        "fx sp df": "The data chooses the smoothness, up to `k`. To fix it, write ns(x, df=4).",
    },
    "kind of prediction": {"response prob probs proba probability": "Choose mean."},
    "kind of interval": {"confidence": "Choose mean.", "prediction": "Choose observation."},
}
# Patterns in a part of a formula that could not be read. The first that is found gives the advice.
_SPELLINGS = {
    r"\bas\.(factor|ordered|character)\(": "For a factor, write C(x).",
    r"\bas\.(numeric|integer|double)\(": "Write the column alone, or convert it in the data.",
    r"\bis\.na\(": "Write isnan(x), and fill the gaps as in where(isnan(x), 0, x).",
    r"%in%": "Inside a function, write x in ['a', 'b'].",
    r"&&|\|\||!(?!=)": "Write `and`, `or` and `not`.",
    r"%%|%/%": "Write % for the remainder, and // for the quotient.",
    r"\bc\(": "Write a list as [1, 2].",
    r"\b(TRUE|FALSE|Inf|NULL)\b|^[TF]$": "Write True, False, inf and None.",
    r"\w::\w": "Leave out the package's name.",
    r"\w\$\w|\w\[['\"]": "Write the column's name alone, without the data's.",
    r"(?<!['\"\d])\d{4}-\d\d-\d\d": "A date goes in quotes, as in I(day >= '2024-01-31').",
}


def advice_on_name(kind: str, name: object) -> str | None:
    """The advice for a name that is not among the choices, if it is known elsewhere."""
    wanted, known = str(name).lower(), _NAMES.get(kind, {})
    return next((advice for names, advice in known.items() if wanted in names.split()), None)


def advice_on_spelling(text: str) -> str | None:
    return next((say for pattern, say in _SPELLINGS.items() if re.search(pattern, text)), None)
