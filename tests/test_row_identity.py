"""Values that come apart from the rows go to the right rows, or are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.sklearn import GLMRegressor


def make_rows(n=400):
    rng = np.random.default_rng(0)
    firm = rng.integers(25, size=n)
    x = rng.normal(size=n) + rng.normal(size=25)[firm]
    rows = pd.DataFrame({"x": x, "firm": firm, "years": rng.uniform(0.2, 3, n)})
    y = x + 2 * rng.normal(size=25)[firm] + rng.normal(size=n)
    return rows.assign(y=y, count=rng.poisson(rows.years * np.exp(0.3 * x)))


ROWS = make_rows()
FIT = cm.glm("y ~ x", ROWS)
CLUSTERED = FIT.robust(cluster="firm").se
RATES = cm.glm("count ~ x", ROWS, "poisson", exposure="years")
SORTED = ROWS.sort_values("years")


def in_a_new_order_each_time(partition):
    return partition.sample(frac=1, random_state=np.random.default_rng())


@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.shuffle("count"),
        lambda frame: frame.map_partitions(in_a_new_order_each_time),
    ],
)
def test_a_dask_frame_that_changes_its_order_keeps_its_clusters_and_labels(reorder):
    holed = ROWS.assign(x=ROWS.x.where(ROWS.index % 9 > 0))
    fit, plain = (
        cm.glm("y ~ x", d) for d in (reorder(dd.from_pandas(holed, npartitions=4)), holed)
    )
    assert_allclose(fit.robust(cluster="firm").se, plain.robust(cluster="firm").se)
    pd.testing.assert_series_equal(fit.fitted.sort_index(), plain.fitted)


def test_clusters_may_come_from_a_merge_of_dask_frames():
    firms = pd.DataFrame({"firm": range(25), "name": [f"firm {i}" for i in range(25)]})
    left, right = (dd.from_pandas(part, npartitions=3) for part in (ROWS, firms))
    merged = left.merge(right, on="firm", broadcast=False)
    assert_allclose(cm.glm("y ~ x", merged).robust(cluster="name").se, CLUSTERED)


def test_a_shuffled_dask_frame_takes_no_values_by_position():
    shuffled = dd.from_pandas(ROWS, npartitions=4).shuffle("count")
    with pytest.raises(cm.DataError, match="column of the frame"):
        cm.glm("y ~ x", shuffled).robust(cluster=ROWS.firm.to_numpy())
    with pytest.raises(cm.DataError, match="column of the frame"):
        RATES.predict(shuffled, exposure=ROWS.years.to_numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda: FIT.robust(cluster=SORTED.firm),
        lambda: FIT.bootstrap(5, cluster=SORTED.firm),
        lambda: RATES.predict(ROWS, exposure=SORTED.years),
        lambda: RATES.simulate(SORTED, exposure=ROWS.years),
        lambda: cm.glm("y ~ x", {"y": ROWS.y, "x": SORTED.x}),
        lambda: cm.glm("y ~ x", {"y": ROWS.y[1::2], "x": ROWS.x[::2]}),
        lambda: cm.glm("y ~ x", {"y": ROWS.y, "x": ROWS.x, "g": SORTED.firm}).robust(cluster="g"),
        lambda: cm.glm("y ~ x", ROWS, penalty=cm.Ridge("cv", groups=SORTED.firm)),
        lambda: cm.glm_arrays(ROWS[["x"]], SORTED.y),
        lambda: cm.glm_arrays(ROWS[["x"]].to_numpy(), ROWS.y, weights=SORTED.years),
        lambda: cm.glm_arrays(ROWS[["x"]], ROWS.y.to_numpy()).robust(cluster=SORTED.firm),
        lambda: cm.glm_arrays(ROWS[["x"]], ROWS.y).score((ROWS[["x"]], SORTED.y)),
        lambda: cm.glm_arrays(ROWS[["x"]], ROWS.y).predict(ROWS[["x"]], offset=SORTED.y),
        lambda: GLMRegressor().fit(ROWS[["x"]], SORTED.y),
    ],
)
def test_a_series_in_another_order_is_refused(call):
    with pytest.raises(cm.DataError, match="index"):
        call()


def test_series_that_agree_or_only_count_their_rows_are_paired_and_label_the_results():
    some = SORTED[50:]
    fit = cm.glm("y ~ x", {"y": some.y, "x": some.x.reset_index(drop=True)})
    pd.testing.assert_series_equal(fit.fitted, cm.glm("y ~ x", some).fitted)
    assert fit.predict({"x": some.x}).index.equals(some.index)


@pytest.mark.parametrize("kind", [np.array, list])
def test_columns_that_are_sorted_in_place_after_the_fit_are_found_again(kind):
    columns = {name: kind(values) for name, values in ROWS.items()}
    fit = cm.glm("y ~ exp(x / 9)", columns)
    plain = cm.glm("y ~ exp(x / 9)", ROWS)
    for name, values in columns.items():
        values[:] = SORTED[name].tolist()
    assert_allclose(fit.robust(cluster="firm").se, plain.robust(cluster="firm").se)
    assert_allclose(fit.residuals(), plain.residuals())
    assert_allclose(fit.margins(), plain.margins())
    columns["y"][0] += 1
    with pytest.raises(cm.DataError, match="changed since the fit"):
        fit.robust(cluster="firm")


def with_long_codes(source, first):
    codes = [None, *(first + int(firm) for firm in ROWS.firm[1:])]
    columns = {"y": ROWS.y.to_numpy(), "x": ROWS.x.to_numpy()}
    if source == "list":
        return columns | {"code": codes}
    if source == "list with NaN":
        return columns | {"code": [np.nan, *codes[1:]]}
    frame = pd.DataFrame(columns | {"code": pd.array(codes, "UInt64" if first >> 63 else "Int64")})
    frame.to_parquet("rows.parquet")
    frame.to_csv("rows.csv")
    return {
        "pandas": frame,
        "polars": pl.from_pandas(frame),
        "arrow": pa.Table.from_pandas(frame),
        "dask": dd.from_pandas(frame, npartitions=3),
        "scan": cm.scan("rows.parquet", chunk_rows=150),
    }.get(source, f"rows.{source}")


@pytest.mark.parametrize(
    ("source", "first"),
    [(source, 2**62) for source in ("list", "list with NaN", "polars", "arrow", "dask", "csv")]
    + [(source, first) for source in ("pandas", "parquet", "scan") for first in (2**62, 2**63)],
)
def test_long_codes_beside_a_gap_stay_apart(source, first):
    data, plain = with_long_codes(source, first), cm.glm("y ~ x + C(firm)", ROWS[1:])
    fit = cm.glm("y ~ x + C(code)", data)
    assert fit.coef.index[2] == f"C(code)[T.{first + 1}]"
    assert_allclose(fit.coef, plain.coef)
    assert_allclose(fit.margins("code"), plain.margins("firm"))
    clustered = cm.glm("y ~ x + offset(0 * code)", data)
    expected = cm.glm("y ~ x", ROWS[1:]).robust(cluster="firm")
    assert_allclose(clustered.robust(cluster="code").se, expected.se)


def test_long_codes_that_floats_have_merged_are_refused():
    rows = ROWS.assign(code=ROWS.firm + 2**62)
    with pytest.raises(cm.DataError, match="too many digits"):
        cm.glm("y ~ C(code)", rows.astype({"code": float}))
    with pytest.raises(cm.DataError, match="too many digits"):
        FIT.robust(cluster=rows.code.astype(float))
    with pytest.raises(cm.FormulaError, match="more digits"):
        cm.glm("y ~ C(code % 10)", rows)
