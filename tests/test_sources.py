"""One table gives one model, from every source."""

import datetime
import io
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import cumulant as cm
from cumulant.sklearn import GLMClassifier, GLMRegressor

GRADES = ["low", "medium", "high"]


def make_rows(seed, n=60):
    """Columns of every type, and beside each the plain numbers that it stands for."""
    rng = np.random.default_rng(seed)
    k, hours = rng.permutation(n) % 3, rng.integers(0, 24 * 20, n)
    local = pd.Timestamp("2024-03-25") + pd.to_timedelta(hours, "h")
    rows = pd.DataFrame(
        {
            "y": rng.normal(k + hours / 200).round(6),
            "grade": pd.Categorical.from_codes(k, GRADES, ordered=bool(seed % 2)),
            "zone": pd.Categorical(10 * k + 10),
            "word": np.array(["b", "a", "ç"])[k],
            "flag": k > 0,
            "count": pd.array(np.where(hours % 7, hours, None), "Int64"),
            "wait": pd.to_timedelta(hours, "h").astype(f"m8[{['s', 'ms', 'ns'][seed % 3]}]"),
            "month": pd.period_range("2023-11", periods=3, freq="M")[k],
            "day": local.normalize(),
            "written": local.strftime("%Y-%m-%d"),
            "when": local.tz_localize("Asia/Tokyo"),
            "dose": np.float32((k + 1) / 10),
        }
    )
    days = 19807 + hours // 24
    plain = {"k": k, "hours": hours, "days": days, "gappy": np.where(hours % 7, hours, np.nan)}
    return rows, plain | {"y": rows.y.to_numpy()}


# A term, the same in plain numbers, and the names of its coefficients.
TERMS = {
    "grade": ("grade", "C(k)", ["grade[T.medium]", "grade[T.high]"]),
    "zone": ("zone", "C(k)", ["zone[T.20]", "zone[T.30]"]),
    "word": ("word", "C(k, reference=1)", ["word[T.b]", "word[T.ç]"]),
    "flag": ("flag", "I(k > 0)", ["flag[T.True]"]),
    "count": ("count", "gappy", None),
    "wait": ("wait", "I(hours / 24)", None),
    "month": ("month", "C(k)", ["month[T.2023-12]", "month[T.2024-01]"]),
    "day": ("day", "days", None),
    "written": ("written + I(written >= '2024-04-03')", "days + I(days >= 19816)", None),
    "when": (
        "when + I(when >= '2024-04-03')",
        "I(19807 + (hours - 9) / 24) + I(hours >= 216)",
        None,
    ),
    "dose": ("cut(dose, [0, 0.2, 0.3])", "I(k > 1)", None),
}


def saved(name, write):
    write(name)
    return name


def in_parts(rows, folder, **options):
    Path(folder).mkdir(exist_ok=True)
    for part, some in enumerate([rows[:25], rows[25:25], rows[25:]]):
        some.to_parquet(f"{folder}/{part}.parquet", **options)
    return folder


def as_polars(rows):
    frame = pl.from_pandas(
        rows.drop(columns=["month", "zone"]).astype({"grade": str, "word": "category"})
    )
    return frame.with_columns(pl.col("grade").cast(pl.Enum(GRADES)))


# How to make each source, and the columns whose type it has no way to hold.
SOURCES = {
    "pandas": (lambda rows: rows, ""),
    "dict": (lambda rows: dict(rows.items()), ""),
    "lists": (lambda rows: {name: column.tolist() for name, column in rows.items()}, "grade zone"),
    "pandas on Arrow": (lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"), ""),
    "Arrow": (lambda rows: pa.concat_tables(map(pa.Table.from_pandas, [rows[:9], rows[9:]])), ""),
    "Polars": (as_polars, "month zone"),
    "Arrow from Polars": (lambda rows: as_polars(rows).to_arrow(), "month zone"),
    "Dask": (lambda rows: dd.from_pandas(rows, npartitions=3), ""),
    "Parquet": (lambda rows: in_parts(rows, "parts"), ""),
    "Parquet by scan": (lambda rows: cm.scan(in_parts(rows, "parts"), chunk_rows=16), ""),
    "Parquet by Dask": (lambda rows: dd.read_parquet(in_parts(rows, "parts")), "zone"),
    "Parquet from Polars": (lambda r: saved("p.parquet", as_polars(r).write_parquet), "month zone"),
    "Feather": (lambda rows: saved("rows.feather", rows.to_feather), ""),
    "CSV": (lambda rows: saved("rows.csv", rows.to_csv), "grade zone wait"),
    "CSV by scan": (
        lambda r: cm.scan(saved("rows.csv", r.to_csv), chunk_rows=16),
        "grade zone wait",
    ),
    "workbook": (lambda r: saved("rows.xlsx", r.drop(columns="when").to_excel), "grade zone when"),
}


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000))
def test_one_table_gives_one_model_from_every_source(source, seed):
    (rows, numbers), (make, lacking) = make_rows(seed), SOURCES[source]
    data = make(rows)
    for column in TERMS.keys() - lacking.split():
        term, plain, names = TERMS[column]
        fit, expected = cm.glm(f"y ~ {term}", data), cm.glm(f"y ~ {plain}", numbers)
        assert_allclose(fit.coef, expected.coef, 1e-6, err_msg=column)
        assert names is None or list(fit.coef.index[1:]) == names
        assert_allclose(fit.predict(rows), expected.predict(numbers), 1e-6, 1e-8, err_msg=column)


ROWS, NUMBERS = make_rows(0)


def test_times_are_the_same_instants_in_any_zone_and_need_one():
    fit = cm.glm("y ~ when + I(when >= '2024-04-03')", ROWS)
    assert_allclose(fit.predict({"when": ROWS.when.dt.tz_convert("UTC")}), fit.fitted)
    with pytest.raises(cm.DataError, match="had a zone"):
        fit.predict({"when": ROWS.when.dt.tz_localize(None)})
    ROWS.assign(when=ROWS.when.dt.tz_convert("Europe/Paris")).to_csv("summer.csv")
    with pytest.raises(cm.FormulaError, match="several zones"):
        cm.glm("y ~ I(when >= '2024-04-03')", "summer.csv")
    given = cm.glm("y ~ when + I(when >= '2024-04-03T00:00+09:00')", "summer.csv")
    assert_allclose(given.coef, fit.coef)


def test_folders_give_the_types_of_their_columns_or_say_what_is_lost():
    rows = ROWS[["y", "zone", "word", "grade"]].assign(k=NUMBERS["k"])
    for column in "zone", "word", "k":
        rows.to_parquet(column, partition_cols=[column])
        fit, expected = (cm.glm(f"y ~ {column}", data).coef for data in (column, rows))
        pd.testing.assert_series_equal(fit, expected)
    rows.assign(grade=rows.grade.cat.as_ordered()).to_parquet("grade", partition_cols=["grade"])
    with pytest.raises(cm.DataError, match=r"order .* C\(grade, levels="):
        cm.glm("y ~ grade", "grade")


@pytest.mark.parametrize("frame", [lambda d: d, pa.Table.from_pandas, pl.from_pandas])
def test_a_matrix_from_a_frame_means_what_a_formula_would(frame):
    X, expected = frame(ROWS[["wait", "flag"]]), cm.glm("y ~ wait + flag", ROWS)
    assert_allclose(cm.glm_arrays(X, ROWS.y).coef, expected.coef)
    assert_allclose(GLMRegressor().fit(X, ROWS.y).predict(X), expected.fitted)
    assert_allclose(
        cm.glm_arrays(X, ROWS.y).predict(frame(ROWS[["flag", "wait"]])), expected.fitted
    )
    for name in "grade", "day":
        with pytest.raises(cm.DataError, match=f"'{name}' is a factor"):
            cm.glm_arrays(frame(ROWS[[name]]), ROWS.y)


def test_the_estimators_respect_categoricals():
    with pytest.raises(cm.DataError, match="'zone' is a factor"):
        GLMRegressor().fit(ROWS[["zone"]], ROWS.y)
    model, fit = (
        GLMClassifier("ordinal").fit(ROWS[["y"]], ROWS.grade),
        cm.glm("grade ~ y", ROWS, "ordinal"),
    )
    assert_allclose(model.predict_proba(ROWS[["y"]]), fit.fitted[list(model.classes_)])
    assert list(model.predict(ROWS[["y"]])) == list(fit.predict(ROWS, "class"))
    with pytest.raises(cm.DataError, match="order is unknown"):
        GLMClassifier("ordinal").fit(ROWS[["y"]], ROWS.word)


@pytest.mark.parametrize("text", ["13JAN95", "13/12/2024", "US$1,250.00", "15 kr"])
def test_dates_and_money_are_factors_only_when_asked(text):
    rows = {"y": [1, 2, 4, 3], "x": [text, text.replace("1", "2", 1)] * 2}
    with pytest.raises(cm.DataError, match=r"'x' looks .* row 1 .* C\(x\)"):
        cm.glm("y ~ x", rows)
    assert cm.glm("y ~ C(x)", rows).df_resid == 2


def test_a_workbook_has_titles_notes_and_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Trial")
    table = [[0.5, "007", datetime.date(2024, 1, 5)], [2, "012", datetime.date(2024, 1, 7)]]
    table += [[4, "007", datetime.date(2024, 1, 9)], [7, "012", "#N/A"]]
    for row in [["Trial of March"], [], ["y", "id", "day"], *table, [], ["Source: the ward"]]:
        sheet.append([None, *row])
    book.save("trial.xlsx")
    assert cm.glm("y ~ id", "trial.xlsx").coef.round(6).to_dict() == {
        "Intercept": 2.25,
        "id[T.012]": 2.25,
    }
    assert cm.glm("y ~ day", "trial.xlsx").coef["day"] == pytest.approx(0.875)
    book.copy_worksheet(sheet)
    book.save("trial.xlsx")
    with pytest.raises(cm.DataError, match="--sheet 'Trial'"):
        cm.read("trial.xlsx")
    with pytest.raises(cm.DataError, match="Did you mean 'Trial'"):
        cm.read("trial.xlsx", sheet="trial")
    assert cm.read("trial.xlsx", sheet="Trial Copy").names == ["y", "id", "day"]


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("book.xlsx")
    return "book.xlsx"


@pytest.mark.parametrize("marks", [{"thousands": "."}, {"decimal": ",", "thousands": "."}])
def test_marks_apply_to_the_text_of_a_workbook_and_not_to_its_numbers(marks):
    path = workbook([["y"], [1.125], ["2.500"], ["0,875"]])
    assert cm.glm("y ~ 1", cm.read(path, **marks)).coef.iloc[0] == pytest.approx(834)


def test_the_cells_of_a_workbook_are_never_split():
    assert cm.read(workbook([["the dose"], ["5 mg"], ["10 mg"]])).names == ["the dose"]


def test_a_merged_cell_belongs_to_each_of_its_rows():
    rows = [["ward", "y"], ["a", 1], [None, 3], ["b", 5], [None, 9]]
    path = workbook([[], *([None, *row] for row in rows)], "B3:B4", "B5:B6")
    assert_allclose(cm.glm("y ~ ward", path).coef, [2, 5])


@pytest.mark.parametrize("na", [9, "refused"])
def test_a_labelled_value_may_be_listed_as_missing(na):
    rows = pd.DataFrame({"y": [1.0, 3, 6, 8, 4], "g": [1, 1, 2, 2, 9]})
    pyreadstat.write_sav(rows, "s.sav", variable_value_labels={"g": {1: "b", 2: "a", 9: "refused"}})
    assert_allclose(cm.glm("y ~ g", cm.read("s.sav", na=na)).coef, [2, 5])


@pytest.mark.parametrize("write", ["to_csv", "to_parquet", "to_feather", "to_stata"])
def test_na_covers_single_precision_and_dates_in_every_format(write):
    days = pd.to_datetime(["2024-01-01", "2024-01-02", "1900-01-01", "2024-01-04"])
    rows = pd.DataFrame({"y": [1.0, 2, 9, 5], "x": np.float32([1, 2, -99.9, 4]), "day": days})
    getattr(rows, write)("rows.dta" if write == "to_stata" else "rows")
    source = cm.read("rows*", na=["-99.9", "1900-01-01", "0000-00-00"])
    for name in "x", "day":
        assert cm.glm(f"y ~ {name}", source).coef[name] == pytest.approx(19 / 14)


def test_the_files_of_a_folder_share_the_order_of_their_labels_or_are_refused():
    def write(name, codes):
        rows = pd.DataFrame({"y": [1.0, 2, 4, 8], "g": codes * 2})
        pyreadstat.write_dta(rows, name, variable_value_labels={"g": dict(enumerate(GRADES))})

    write("a.dta", [1, 2])
    write("b.dta", [0, 2])
    assert list(cm.glm("y ~ g", "*.dta").coef.index[1:]) == ["g[T.medium]", "g[T.high]"]
    write("c.dta", [0, 9])
    with pytest.raises(cm.DataError, match=r"'g' holds numbers in data row 9.*have labels"):
        cm.glm("y ~ C(g)", "*.dta")


def test_times_with_and_without_a_zone_are_refused_in_a_list_and_a_folder():
    plain = ROWS.assign(when=ROWS.when.dt.tz_localize(None))
    ROWS.to_parquet("a.parquet")
    plain.to_parquet("b.parquet")
    for data in "*.parquet", {"y": [*ROWS.y] * 2, "when": [*ROWS.when, *plain.when]}:
        with pytest.raises(cm.DataError, match="a zone"):
            cm.glm("y ~ when", data)


@pytest.mark.parametrize("name", ["month", "band"])
def test_periods_and_intervals_are_named_in_a_process_that_has_not_met_them(name):
    rows = ROWS.assign(band=pd.interval_range(0, 3)[NUMBERS["k"]])[["y", name]]
    for path in "a.parquet", "b.parquet":
        rows.to_parquet(path)
    script = f"import cumulant as cm; print(list(cm.glm('y ~ {name}', '*.parquet').coef.index))"
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown.strip() == str(list(cm.glm(f"y ~ {name}", rows).coef.index))


@pytest.mark.parametrize(
    "x",
    [
        pa.array(["a", "b", None, "b"]).dictionary_encode(null_encoding="encode"),
        pl.Series([0, 1, None, 1], dtype=pl.Int128),
    ],
)
def test_rarer_types_of_arrow_and_polars(x):
    assert_allclose(cm.glm("y ~ x", {"y": [1, 2, 9, 4], "x": x}).coef, [1, 2])


def test_a_sas_transport_file():
    pyreadstat.write_xport(pd.DataFrame({"y": [1.0, 3, 8]}), "s.xpt")
    assert_allclose(cm.glm("y ~ 1", "s.xpt").coef, [4])


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_are_levels_and_declared_gaps_are_missing(suffix):
    age = np.where(NUMBERS["hours"] % 7, NUMBERS["hours"], 999.0)
    rows = pd.DataFrame({"y": ROWS.y, "grade": NUMBERS["k"] + 1, "age": age, "word": ROWS.word})
    labels = {"grade": dict(enumerate(GRADES, 1)), "age": {0: "newborn"}}
    if suffix == "sav":
        pyreadstat.write_sav(
            rows, "s.sav", variable_value_labels=labels, missing_ranges={"age": [999]}
        )
    else:
        rows["age"] = pd.Series([("a" if x == 999 else x) for x in age.tolist()], dtype=object)
        pyreadstat.write_dta(
            rows, "s.dta", variable_value_labels=labels, missing_user_values={"age": ["a"]}
        )
    fit = cm.glm("y ~ grade + age", f"s.{suffix}")
    pd.testing.assert_series_equal(
        fit.coef, cm.glm("y ~ grade + age", ROWS.assign(age=NUMBERS["gappy"])).coef
    )
    assert_allclose(cm.glm("y ~ word", cm.scan(f"s.{suffix}")).coef, cm.glm("y ~ word", ROWS).coef)


def test_a_statistical_file_says_what_to_install(monkeypatch):
    ROWS[["y"]].to_stata("s.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match="pip install pyreadstat"):
        cm.read("s.dta")


@pytest.mark.parametrize("write", ["to_csv", "to_parquet", "to_excel"])
def test_standard_input_may_be_of_any_kind(write, monkeypatch):
    getattr(ROWS[["y", "word"]], write)(content := io.BytesIO())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.getvalue())))
    fit = cm.glm("y ~ 1", "-").robust(cluster="word")
    assert_allclose(fit.table(), cm.glm("y ~ 1", ROWS).robust(cluster="word").table())


@pytest.mark.parametrize("by_variable", [True, False])
def test_a_limit_on_threads_holds_for_the_readers(by_variable, monkeypatch):
    ROWS.to_csv("rows.csv")
    ROWS.to_parquet("rows.parquet")
    monkeypatch.setattr("cumulant.support.threads._cores", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(
        "cumulant.support.threads._shared.pool.submit", lambda *_: pytest.fail("a thread")
    )
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUMULANT_NUM_THREADS", "1" if by_variable else "")
    with threadpool_limits(4 if by_variable else 1):
        assert cm.glm("y ~ word + day", "rows.csv").nobs == cm.glm("y ~ day", "rows.parquet").nobs


@pytest.mark.parametrize(
    ("x", "problem"),
    [
        ([10**400, 1, 2], "too large"),
        (np.array([1, 2, 3], "m8[M]"), "months or years"),
        (["80 mg", "1", "2"], "In a frame, convert the column to numbers"),
    ],
)
def test_columns_that_are_not_quite_numbers_are_refused(x, problem):
    with pytest.raises(cm.DataError, match=f"'x'.*{problem}"):
        cm.glm("y ~ x", {"y": [1, 2, 4], "x": x})


def test_a_list_of_numpy_durations_is_in_days():
    x = [np.timedelta64(1, "D"), None, np.timedelta64(48, "h")]
    assert cm.glm("y ~ 0 + x", {"y": [3, 5, 6], "x": x}).coef["x"] == pytest.approx(3)
