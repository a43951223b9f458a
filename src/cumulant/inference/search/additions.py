"""A test of each term that might be added to a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from operator import add
from typing import Any, cast

import numpy as np
import pandas as pd

from cumulant.data.table import Table
from cumulant.engine.layout import cross
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.formula.encoder import Encoder
from cumulant.formula.naming import find_term
from cumulant.formula.parser import parse
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term, products_of
from cumulant.inference.effects.estimates import as_working
from cumulant.inference.search.call import changed
from cumulant.inference.tests.hypotheses import wald_test
from cumulant.inference.tests.ratios import nested_tests
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import ConvergenceWarning, DataWarning, listing, unknown, warn
from cumulant.support.memory import require
from cumulant.support.progress import advance, listening
from cumulant.support.threads import computing, fold
from cumulant.support.types import Array

Test = tuple[float, float, float]
_TESTS, _MOST_REFITTED = ("lr", "score"), 100_000  # rows
_MOST_SCORED = 3000  # columns of one term


def add1(fit: Fitted, texts: str | Sequence[str] | None, test: str | None) -> pd.DataFrame:
    if test not in (None, *_TESTS):
        raise ValueError(unknown("test", test, _TESTS))
    fit.require_likelihood("Wald test" if fit.robust else "likelihood-ratio test")
    changed(fit, None, {})  # refuses a fit that cannot be changed
    model = cast(FormulaModel, fit.model)
    terms, shape = _candidates(model, texts), fit.rows().objective.rows.shape
    can_score = type(fit) is Fitted and not (fit.robust or fit.firth or model.strata)
    can_score &= fit.family.mean_link is not None and fit.estimate.boundary in (None, "theta")
    scored = [term for term in terms if can_score and model.encoder.variables.keys() >= set(term)]
    if test == "score" and len(scored) < len(terms):
        raise ValueError(
            "Score tests are for terms in the model's own variables, in a plain fit with one "
            "predictor. Leave out `test`."
        )
    if test == "lr" or (test is None and shape.n_rows <= _MOST_REFITTED):
        scored = []
    with computing():
        tests = dict(zip(scored, _score_tests(fit, model, scored), strict=True))
        for done, term in enumerate(rest := [term for term in terms if term not in tests]):
            advance(f"Testing: {term.name}", done / len(rest))
            with listening(None):
                tests[term] = _by_refit(fit, term)
    if failed := [t.name for t in terms if tests[t][0] and math.isnan(tests[t][1])]:
        warn(ConvergenceWarning(
            f"There is no test of {listing(failed)}: the model cannot be fitted with it, or leaves "
            "nothing to estimate its errors from. Merge rare levels."
        ))  # fmt: skip
    index = pd.Index([term.name for term in terms], name="term")
    table = pd.DataFrame([tests[term] for term in terms], index, ["df", "statistic", "pvalue"])
    return table.astype({"df": int})


def _candidates(model: FormulaModel, texts: str | Sequence[str] | None) -> list[Term]:
    """In an interaction, a variable stands for its term in the model, such as its bands."""
    fixed = [term for term in model.encoder.terms if term.role == "fixed"]
    mains, present = [t for t in fixed if len(t.atoms) == 1], {frozenset(t) for t in fixed}
    if texts is None:
        pairs = (Term(a.atoms + b.atoms) for a, b in combinations(mains, 2))
        terms = [term for term in pairs if frozenset(term) not in present]
        if not terms:
            raise ValueError("The model has no two terms left to cross. Name the terms to add.")
        return terms

    def in_model(atom: Atom) -> Atom:
        term = find_term(mains, model.encoder.evaluator, (atom,))
        return term.atoms[0] if term else atom

    terms = []
    for text in [texts] if isinstance(texts, str) else texts:
        if not isinstance(text, str):
            raise TypeError("Give the terms as text, as in add1(['a:b', 'z']).")
        for atoms in filter(None, products_of(parse(f"_ ~ {text}").right)):
            terms.append(Term(tuple(map(in_model, atoms)) if len(atoms) > 1 else atoms))
    if not (new := [term for term in dict.fromkeys(terms) if frozenset(term) not in present]):
        raise ValueError("Those terms are already in the model. For their tests, use drop1().")
    return new


def _by_refit(fit: Fitted, term: Term) -> Test:
    """By the likelihood ratio or, where the errors are not the model's own, by Wald's test."""
    text = ":".join(atom.written for atom in term)
    larger = changed(fit, f". ~ . + {text}", {}).fitted(fit)
    assert isinstance(larger.model, FormulaModel)
    if lost := fit.nobs - larger.nobs:
        warn(DataWarning(
            f"{term.name} is missing in {lost:,} of the fit's rows, so it is tested on the others."
        ))  # fmt: skip
        fit = replace(changed(fit, None, {}), also=larger.call.also + larger.model.atoms).fitted(
            fit
        )
    df = larger.n_parameters - fit.n_parameters
    if not (larger.estimate.converged and (df or larger.model.smooths)):
        return round(df), math.nan, math.nan
    if not fit.robust:
        return tuple(nested_tests([fit, larger]).iloc[-1][["df", "statistic", "pvalue"]])
    try:
        return tuple(wald_test(larger, [term.name])[["df", "statistic", "pvalue"]])
    except ValueError:
        return round(df), math.nan, math.nan


def _score_tests(fit: Fitted, model: FormulaModel, terms: Sequence[Term]) -> list[Test]:
    """Rao's (1948) tests: the slope of the likelihood along a term's columns Z, beside the
    information that the model's own parameters leave unexplained. One pass serves all the terms."""
    if not terms:
        return []
    old, measures, family = model.encoder, fit.informed(), fit.family
    wider = (
        Encoder([*old.terms, term], list(old.variables.values()), old.evaluator) for term in terms
    )
    encoders = [
        whole.part(term.__eq__, old.evaluator)[0] for whole, term in zip(wider, terms, strict=True)
    ]
    for encoder, term in zip(encoders, terms, strict=True):
        if encoder.n_columns > _MOST_SCORED:
            raise ValueError(
                f"{term.name} has {encoder.n_columns:,} columns, and the limit of a score test is "
                f"{_MOST_SCORED:,}. Name the terms to test, or give test='lr'."
            )
    size = sum(own.n_columns * (own.n_columns + old.n_columns) for own in encoders)
    require(3 * size, "The score tests", "Name fewer terms.")
    derivatives, basis = measures.rows_at(family.information), fit.estimate.basis
    layout = fit.estimate.layout

    def sums(table: Table) -> Any:
        if not len(table):
            return None
        with computing():
            block = model.block(family, table)
            row = derivatives(basis.block(block))
            weights = block.weigh(row.curvature[0, 0])
            # The slope, and then the curvature between the predictor and each auxiliary parameter.
            zeros = np.zeros(len(block))
            others = (row.curvature.get((j, 0), zeros) for j in range(1, layout.n_predictors))
            by_row = block.weigh(np.stack([row.slope[0], *others]))

            def of_term(j: int) -> tuple[tuple[Array, ...]]:
                advance(f"Testing: {terms[j].name}", j / len(terms))
                if not encoders[j].n_columns:
                    return ((np.empty(0), np.empty((0, 0)), np.empty((0, layout.size))),)
                Z = encoders[j].design(table)
                scores, *auxiliary = Z.transposed_times(by_row)
                ZX = np.column_stack([cross(Z, block.X, weights), *auxiliary])
                return ((scores, cross(Z, Z, weights), ZX),)

            return fold(of_term, range(len(terms)), add)

    return [_rao(fit, *own) for own in measures.training.tables.fold(sums) or ()]


def _rao(fit: Fitted, slopes: Array, ZZ: Array, ZX: Array) -> Test:
    """From the new columns' scores, their information, and that between them and the parameters."""
    measures, free, is_used = fit.informed(), ~fit.estimate.held, ZZ.diagonal() > 0
    scales = np.sqrt(ZZ.diagonal()[is_used])
    shared = as_working(fit, ZX[is_used] / scales[:, None])[free]
    left = ZZ[np.ix_(is_used, is_used)] / np.outer(scales, scales)
    sizes, axes = np.linalg.eigh(left - shared.T @ measures.information.solve(shared))
    if not (df := int((is_new := sizes > 1e-9).sum())):
        return 0, math.nan, math.nan
    rise = float((((slopes[is_used] / scales) @ axes[:, is_new]) ** 2 / sizes[is_new]).sum())
    if not fit.estimates_dispersion:
        return df, *wald.joint(rise / measures.dispersion, df, math.inf)
    squares, df_resid = measures.dispersion * fit.df_resid - rise, fit.df_resid - df
    is_left = df_resid > 0 and squares > 0
    return df, *wald.joint(rise * df_resid / squares if is_left else math.nan, df, df_resid)
