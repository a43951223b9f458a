"""Streamed files and Dask frames give what the same rows give in memory."""

import errno
import gc
import io
import json
import mmap
import operator
import os
import pickle
import signal
import tempfile
import tracemalloc
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import cumulant as cm
from cumulant import scan
from cumulant.data.cluster import OnWorkers
from cumulant.data.delimited import Delimited
from cumulant.data.opening import is_large, open_source
from cumulant.data.options import ReadOptions
from cumulant.data.remote import read_on_cluster
from cumulant.data.spill import OnDisk
from cumulant.data.table import Factor, Table
from cumulant.support.errors import DataError


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    n = 600
    x = random.normal(size=n)
    town = random.choice(["Bath", "Ely", "York"], n)
    town[-25:] = "Bude"  # a level of the last part alone
    frame = pd.DataFrame(
        {
            "x": x,
            "age": random.uniform(18, 80, n),
            "town": town,
            "years": random.uniform(0.5, 2, n),
            "customer": random.integers(40, size=n),
            "claims": random.poisson(np.exp(0.3 * x + random.normal(0, 0.5, n))),
            "lapsed": random.random(n) < 1 / (1 + np.exp(-x)),
            "plan": random.choice(["a", "b", "c"], n),
        }
    )
    frame.loc[[3, 310], "x"] = np.nan
    frame.loc[200:299, "town"] = None  # a whole part without a level
    return frame


@pytest.fixture(scope="module")
def folders(rows, tmp_path_factory):
    made = {kind: tmp_path_factory.mktemp(kind) for kind in ("csv", "parquet")}
    for part, (start, stop) in enumerate([(0, 200), (200, 200), (200, 300), (300, 600)]):
        rows[start:stop].to_csv(made["csv"] / f"{part}.csv", index=False)
        rows[start:stop].to_parquet(made["parquet"] / f"{part}.parquet", row_group_size=70)
    return made


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # the scheduler's health pages, which cannot be turned off
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def partitioned(rows):
    pieces = [rows[:0], rows[:200], rows[:0], rows[200:300], rows[300:]]
    return dd.from_map(lambda place: pieces[place], range(len(pieces)), meta=rows[:0])


@pytest.fixture(params=["csv", "parquet", "dask", "client"])
def large(request, rows, folders):
    if request.param in folders:
        return scan(folders[request.param], chunk_rows=130)
    if request.param == "client":
        request.getfixturevalue("client")
    return partitioned(rows)


def test_parts_are_in_order_and_of_one_type(large, rows):
    parts = open_source(large).read(["x", "TOWN"])
    assert parts.fold(lambda table: list(table.positions)) == list(range(len(rows)))
    assert all(parts.gather(lambda table: isinstance(table.columns["TOWN"], Factor)))
    doubled = parts.map(lambda table: (table.columns["x"], 2 * table.columns["x"]))
    x, twice = np.concatenate(doubled.gather(np.array), axis=1)
    np.testing.assert_array_equal([x, twice], [rows.x, 2 * rows.x])


def test_the_earliest_error_arrives_as_it_is(large):
    def refuse(table):
        if len(table):
            raise DataError(f"Nothing doing in {table.row(0)}.")

    with pytest.raises(DataError, match=r"^Nothing doing in data row 1\.$"):
        open_source(large).read(["x"]).map(refuse).fold(bool)


def test_chunks_are_no_longer_than_asked(folders):
    assert max(scan(folders["csv"], chunk_rows=37).read(["x"]).gather(len)) == 37
    for wrong in (0, -1, 2.5, "10"):
        with pytest.raises(ValueError, match="chunk_rows"):
            scan(folders["csv"], chunk_rows=wrong)


def test_spilled_parts_are_not_held_or_written_twice(monkeypatch):
    sizes = []

    class Measured(mmap.mmap):
        def __init__(self, *_, **__):
            sizes.append(len(self))

    monkeypatch.setattr(mmap, "mmap", Measured)
    tracemalloc.start()
    parts = OnDisk((np.full(100_000, float(i)) for i in range(40)), lambda: None)
    halves = parts.map(lambda values: {"half": values[50_000:]})
    del parts
    total = halves.fold(lambda part: part["half"].sum())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 50_000 * sum(range(40))
    assert peak < sizes[0] / 5
    assert sizes[1] < sizes[0] / 100


def test_nothing_is_left_on_disk(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n  \n3,4\n")
    parts = scan(path).read(["x"])
    assert (parts.fold(len), list(scratch.iterdir())) == (2, [])
    path.write_text("x,y\n1,2\n3\n")
    with pytest.raises(DataError):
        scan(path).read(["x"])
    assert list(scratch.iterdir()) == []


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
@pytest.mark.parametrize("failure", [DataError, KeyboardInterrupt])
def test_failed_fit_gives_its_disk_back(failure, folders, tmp_path, monkeypatch):
    def held():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    def fail(x):
        assert held()
        raise failure

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises((ValueError, KeyboardInterrupt)) as caught:
        cm.glm("claims ~ fail(x)", scan(folders["csv"]), "poisson", functions={"fail": fail})
    assert "assert" not in str(caught.value)
    del caught
    gc.collect()
    assert (held(), list(tmp_path.iterdir())) == (False, [])


def test_text_is_parsed_once(folders, monkeypatch):
    parsed, query = [], Delimited.batches
    monkeypatch.setattr(Delimited, "batches", lambda *given: parsed.append(1) or query(*given))
    fit = cm.glm("claims ~ bs(age, df=4) + town", scan(folders["csv"] / "3.csv"), "poisson")
    assert "Deviance" in repr(fit)
    assert (len(parsed), fit.n_iter > 1) == (1, True)


def test_full_disk_says_what_to_do(folders, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    with pytest.raises(OSError, match="TMPDIR"):
        scan(folders["csv"]).read(["x"])


def test_file_that_changes_during_the_fit(tmp_path):
    def meddle(x):
        path.write_text(path.read_text() + "4,1\n")
        return x

    (path := tmp_path / "live.csv").write_text("x,y\n1,1\n2,0\n3,2\n")
    with pytest.raises(DataError, match=r"live\.csv has changed"):
        cm.glm("y ~ meddle(x)", scan(tmp_path), functions={"meddle": meddle})


def test_is_large(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n")
    assert not is_large(tmp_path)
    os.truncate(path, 2**29)
    assert is_large(tmp_path)


def test_dask_computes_each_part_once(rows):
    calls = []
    frame = dd.from_pandas(rows, npartitions=20)
    with dask.config.set(scheduler="synchronous"):
        parts = open_source(frame).read(["x"]).map(lambda table: calls.append(1) or table)
        assert not calls
        firsts = parts.map(lambda table: [table.positions[0]])
        assert firsts.fold(list, operator.add) == list(range(0, 600, 30))
        assert parts.fold(len) == 600
    assert len(calls) == 20


def test_unknown_categories_are_sorted_and_known_ones_keep_their_order(rows):
    order = pd.CategoricalDtype(["York", "Bude", "Ely", "Bath"])
    for dtype in ("category", order):
        frame = partitioned(rows).astype({"town": dtype})
        assert frame.town.cat.known == (dtype is order)
        expected = cm.glm("claims ~ town", rows.astype({"town": dtype}), "poisson")
        assert_same_fit(cm.glm("claims ~ town", frame, "poisson"), expected)


def test_collected_results_line_up_with_the_frame(rows, folders):
    for frame in (dd.from_pandas(rows, npartitions=4), dd.read_parquet(folders["parquet"])):
        source = open_source(frame)
        results = source.read(["age"]).map(lambda table: -table.columns["age"])
        beside = frame.assign(negated=source.collect(results, pd.Series)).compute()
        np.testing.assert_array_equal(beside.negated, -rows.age)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files_on_a_cluster(kind, cluster, folders, rows):
    with read_on_cluster(folders[kind], cluster.scheduler_address, ReadOptions(), {}) as source:
        parts = source.read(["age"])
        assert os.getpid() not in parts.gather(lambda _: os.getpid())
        assert max(parts.gather(len)) == (70 if kind == "parquet" else 300)
        assert parts.fold(lambda table: list(table.positions)) == list(range(len(rows)))
        assert parts.fold(lambda table: list(table.columns["age"])) == list(rows.age)


MODELS = {
    "poisson": ("claims ~ bs(age, df=4) + town * x", {"exposure": "years"}),
    "binomial": ("lapsed ~ scale(x) + plan + cut(age, [18, 40, 80])", {}),
    "negative_binomial": ("claims ~ x + town", {}),
    "gamma": ("years ~ poly(age, 2) + plan", {"weights": "age"}),
    "multinomial": ("plan ~ x + town", {}),
}


def assert_same_fit(fit, expected):
    assert list(fit.coef.index) == list(expected.coef.index)
    assert fit.nobs == expected.nobs
    for name in ("coef", "se", "deviance", "null_deviance"):
        np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), 1e-6, 1e-8)


@pytest.mark.parametrize("family", MODELS)
def test_fit_and_predictions_are_the_in_memory_ones(family, large, rows):
    formula, options = MODELS[family]
    fit, expected = (cm.glm(formula, data, family, **options) for data in (large, rows))
    assert_same_fit(fit, expected)
    [predicted] = dask.compute(fit.predict(large))
    np.testing.assert_allclose(predicted, expected.predict(rows), rtol=1e-6)


def test_robust_errors_are_the_in_memory_ones(large, rows):
    fit, expected = (cm.glm("claims ~ x + town", data, "poisson") for data in (large, rows))
    np.testing.assert_allclose(fit.robust("HC3").se, expected.robust("HC3").se, rtol=1e-6)
    clustered = (each.robust(cluster="customer").se for each in (fit, expected))
    np.testing.assert_allclose(*clustered, rtol=1e-6)


def test_knots_are_exact_quantiles_and_the_saved_model_is_the_same(
    large, rows, tmp_path, monkeypatch, calls
):
    monkeypatch.setattr("cumulant.formula.column._SORTED_AT_ONCE", 10)
    searches = calls("cumulant.formula.column.WholeColumn._ranked")
    cm.glm("claims ~ bs(age, df=5)", large, "poisson").save(path := tmp_path / "model.json")
    assert len(searches) > 1
    [spline] = json.loads(path.read_text())["model"]["transforms"].values()
    np.testing.assert_allclose(spline["knots"], rows.age.quantile([1 / 3, 2 / 3]), rtol=1e-14)
    assert_same_fit(cm.load(path), cm.glm("claims ~ bs(age, df=5)", rows, "poisson"))


@pytest.fixture(scope="module")
def many():
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(400_000, 4)), columns=list("abcd"))
    return frame.assign(y=random.poisson(np.exp(frame.a / 4)).astype(float))


def test_streamed_fit_holds_few_of_the_rows(many, tmp_path, monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # left by a cluster
    many.to_parquet(path := tmp_path / "many.parquet")
    expected = cm.glm("y ~ .", path, "poisson")  # and what a fit imports is loaded by now
    tracemalloc.start()
    fit = cm.glm("y ~ .", scan(path, chunk_rows=8192), "poisson")
    assert_same_fit(fit, expected)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < many.to_numpy().nbytes / 3


def test_few_of_the_rows_leave_the_workers(many, monkeypatch):
    fold, received = OnWorkers.fold, []

    def weighed(*given):
        received.append(len(pickle.dumps(result := fold(*given))))
        return result

    monkeypatch.setattr(OnWorkers, "fold", weighed)
    fit = cm.glm("y ~ .", dd.from_pandas(many, npartitions=10), "poisson")
    assert_same_fit(fit, cm.glm("y ~ .", many, "poisson"))
    *passes, subsample = sorted(received)
    assert subsample < many.to_numpy().nbytes / 10
    assert max(passes) < 2000


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("chosen", [[1, 2, 3], [0, 2, 3], [2, 1]])
def test_only_neighbouring_columns_out_of_the_users_reach_are_shared(chosen, is_fixed):
    values = np.random.default_rng(0).normal(size=(4, 10))
    matrix = Table({}, range(10), is_fixed).stacked([values[j] for j in chosen], len(chosen))
    np.testing.assert_array_equal(matrix, values[chosen])
    assert np.shares_memory(matrix, values) == (is_fixed and chosen == [1, 2, 3])


def test_fitted_values_are_the_in_memory_ones(large, rows):
    fit, expected = (cm.glm("claims ~ x + town", data, "poisson") for data in (large, rows))
    pd.testing.assert_series_equal(fit.fitted, expected.fitted)


def test_warnings_reach_the_user(large):
    with pytest.warns(cm.RankWarning):
        cm.glm("claims ~ x + I(2 * x)", large, "poisson")
    with pytest.warns(cm.SeparationWarning):
        cm.glm("I(age > 50) ~ age", large, "binomial")


def test_errors_name_the_row_in_the_whole(large, rows):
    last = rows.age.iloc[-1]
    with pytest.raises(DataError, match="row 600"):
        cm.glm(f"claims ~ log(abs(age - {last}))", large, "poisson")


def test_dask_predictions_are_lazy(rows):
    read = []
    frame = dd.from_map(lambda i: read.append(i) or rows[i : i + 300], [0, 300], meta=rows[:0])
    fit = cm.glm("claims ~ bs(age, df=4) + town", rows, "poisson")
    predicted = fit.predict(frame)
    assert not read
    pd.testing.assert_series_equal(predicted.compute(), fit.predict(rows))


def test_lazy_error_names_the_partition(rows):
    fit = cm.glm("claims ~ town", rows[:500], "poisson")
    with pytest.raises(DataError, match="row 276 of Dask partition 4"):
        fit.predict(partitioned(rows)).compute()


def test_each_partition_has_random_numbers_of_its_own(rows):
    same = dd.from_pandas(pd.DataFrame({"x": np.zeros(30)}), npartitions=3)
    assert cm.glm("age ~ x", rows).simulate(same).compute().nunique() == 30


def test_exposures_given_by_position(large, rows):
    fit = cm.glm("claims ~ age", rows, "poisson", exposure="years")
    [predicted] = dask.compute(fit.predict(large, exposure=rows.years.to_numpy()))
    np.testing.assert_allclose(predicted, fit.predict(rows))


def test_fit_survives_the_loss_of_a_worker(client, rows, monkeypatch):
    fold, passes = OnWorkers.fold, []
    formula, frame = "claims ~ x + town", dd.from_pandas(rows, npartitions=8)
    workers = client.run(os.getpid)

    def counted(parts, *functions):
        passes.append(parts)
        if len(passes) == fatal_pass:
            holder = max(workers, key=lambda worker: len(client.has_what()[worker]))
            os.kill(workers.pop(holder), signal.SIGKILL)
        return fold(parts, *functions)

    monkeypatch.setattr(OnWorkers, "fold", counted)
    fatal_pass = None
    expected = cm.glm(formula, frame, "poisson")
    fatal_pass = 2 * len(passes) - 3  # among the last iterations of the second fit
    fit = cm.glm(formula, frame, "poisson")
    assert len(workers) == 1
    assert_same_fit(fit, expected)


def test_compiled_kernels_read_streamed_rows(rows, tmp_path, monkeypatch, calls):
    formula = "claims ~ age + x * town"
    expected = cm.glm(formula, rows, "poisson")
    rows.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr("cumulant.formula.pieces.COMPILED_FROM", 0)
    kernels = calls("cumulant.design.kernels_numba.gather")
    fit = cm.glm(formula, cm.scan(tmp_path / "rows.parquet"), "poisson")
    assert kernels
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.robust("HC3").se, expected.robust("HC3").se, rtol=1e-6)
