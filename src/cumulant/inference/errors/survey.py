"""Linearised errors for a stratified, clustered sample (Binder, 1983)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from cumulant.data.identity import positions
from cumulant.fitting.covariance import Robust, Sandwich
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import coded_column
from cumulant.inference.errors.clusters import Meat, Scores
from cumulant.inference.errors.confined import absorbed_nesting, confined_parameters
from cumulant.inference.errors.sandwich import reported_variances
from cumulant.model.base import Problem
from cumulant.model.survey import Survey
from cumulant.support.errors import DataError, counted, listing
from cumulant.support.types import Array


class SampleDesign(NamedTuple):
    """Each kept row's cluster and stratum, numbered from 0, and how many clusters were drawn in
    its stratum. That count includes those whose rows the fit leaves out."""

    clusters: Array
    strata: Array
    drawn: Array


def sample_design(problem: Problem, survey: Survey) -> SampleDesign:
    training, n = problem.training, problem.training.n_read
    strata, clusters, places = np.zeros(n, dtype=int), np.arange(n), None
    if survey.strata:
        strata, places, names = coded_column(training, survey.strata, "stratum")
    if survey.clusters:
        clusters, places, _ = coded_column(training, survey.clusters, "cluster")
    places = positions(training.tables) if places is None else places
    if not (survey.strata or survey.clusters):  # rows of a Dask frame have no running number
        places = np.arange(len(places))
    is_placed = (strata >= 0) & (clusters >= 0)
    clusters = strata.astype(np.int64) * (width := int(clusters.max()) + 1) + clusters
    drawn = np.bincount(np.unique(clusters[is_placed]) // width)[strata[places]]
    if drawn.max() == 1:
        raise DataError(
            "The survey has no stratum with two clusters, so nothing shows how clusters differ. "
            "Check `strata` and `clusters`."
        )
    if survey.lonely == "raise" and len(lonely := np.unique(strata[places][drawn == 1])):
        raise DataError(
            f"Where {survey.strata!r} is {listing(map(repr, names[lonely].tolist()))}, the stratum "
            "has one cluster, which cannot show how clusters differ. Give the whole sample, and "
            "choose rows by `where`. If this is the whole sample, merge such a stratum with a "
            "similar one, or give lonely='adjust' (--lonely adjust)."
        )
    own = (pd.factorize(codes[places])[0].astype(np.int32) for codes in (clusters, strata))
    return SampleDesign(next(own), next(own), drawn)


def linearised(fit: Fitted, survey: Survey, design: SampleDesign) -> Robust:
    """A stratum of n clusters adds n / (n - 1) times their scores' squares about its mean."""
    measures, n = fit.informed(), design.drawn
    own = np.where(n > 1, n / np.maximum(n - 1, 1), survey.lonely == "adjust")
    meat = Meat([
        (1.0, Scores(measures, design.clusters, False, np.sqrt(own))),
        (-1.0, Scores(measures, design.strata, False, np.sqrt(own / n * (n > 1)))),
    ])  # fmt: skip
    covariance = Sandwich(measures.information, ~fit.estimate.held, 1.0, meat)
    n_clusters, n_strata = (int(codes.max()) + 1 for codes in design[:2])
    shown = np.isfinite(fit.coefficients).sum() + fit.family.has_thresholds
    df = max(n_clusters - n_strata + 1 - int(shown + bool(fit.model.shown.start)), 1)
    units = counted(n_clusters, "cluster" if survey.clusters else "row")
    within = f" in {n_strata:,} strata" * (n_strata > 1)
    name = f"survey ({units}{within}; {counted(df, 'degree')} of freedom)"
    unsupported = absorbed_nesting(measures, [design.clusters], fit.model).confined
    unsupported += np.flatnonzero(
        confined_parameters(measures, design.clusters, fit.model)
    ).tolist()
    return Robust(name, df, unsupported, covariance, reported_variances(fit, covariance))
