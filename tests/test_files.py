"""Files as people save them give the clean file's columns, or say what is wrong."""

import csv
import gzip
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cumulant as cm
from cumulant import read, scan
from cumulant.data.opening import open_source
from cumulant.data.table import Factor
from cumulant.support.errors import DataError

CLEAN = "y,x,town\n1,0.5,York\n0,-2.25,Bath\n1,,St Ives\n"
CLEAN_COLUMNS = {"y": [1, 0, 1], "x": [0.5, -2.25, None], "town": ["York", "Bath", "St Ives"]}


def values(column):
    if isinstance(column, Factor):
        return [None if code < 0 else column.levels[code] for code in column.codes]
    if column.dtype.kind == "M":
        return column.astype("datetime64[us]").tolist()
    return [None if value != value else value for value in column.tolist()]


def contents(source, names=None, text=()):
    names = source.names if names is None else names
    tables = source.read(names, text).gather(lambda table: table)
    positions = [position for table in tables for position in table.positions]
    assert positions == list(range(len(positions)))
    return {name: [v for table in tables for v in values(table.columns[name])] for name in names}


@pytest.fixture(params=[read, scan])
def opener(request):
    return request.param


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def column(opener, saved):
    """What some cells mean as one column of a file."""

    def parse(cells, chunked=False, **options):
        options |= {"chunk_rows": 7} if chunked and opener is scan else {}
        path = saved("x;other\n" + "".join(f"{cell};0\n" for cell in cells))
        return contents(opener(path, **options), ["x"])["x"]

    return parse


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": 'y   x     town\n1   0.5   York \n0  -2.25  Bath\n1   NA  "St Ives"\n',
    "BOM": "\ufeff" + CLEAN,
    "BOM and quotes": '\ufeff"y"' + CLEAN[1:],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Survey of towns\n\n" + CLEAN,
    "title with a comma": "Survey, spring\n" + CLEAN,
    "title wider than the table": "Survey of York, Bath, Leeds, Hull, Ely\n" + CLEAN,
    "padded title": "Survey,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "quoted title of two lines": '"Survey\nof towns",,\n' + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n , ,\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "spaces": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
    "no-break spaces": CLEAN.replace(",", "\u00a0,"),
    "all quoted": '"y","x","town"\n"1","0.5","York"\n"0","-2.25","Bath"\n"1","","St Ives"\n',
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "R's row names": '"y" "x" "town"\n"1" 1 0.5 "York"\n"2" 0 -2.25 "Bath"\n"3" 1 NA "St Ives"\n',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces before quotes": 'y, x, "town"\n1, 0.5, "York"\n0, -2.25, "Bath"\n1, #N/A, "St Ives"\n',
    "notes below": CLEAN + "\n---\nSource: the survey, 2024\nFigures are provisional\n",
    "padded notes below": CLEAN + ',,\n"Note: two\nlines",,\nExported,2024-01-01,\n',
    "a remark straight below": CLEAN + "Provisional figures\n",
    "a count of rows below": CLEAN + "\nRows,3,\n",
    "a note straight below": CLEAN + "* provisional\n",
    "a separator after some rows": CLEAN.replace("York", "York,"),
    "row names": ",y,x,town\n0,1,0.5,York\n1,0,-2.25,Bath\n2,1,NA,St Ives\n",
    "upper-case header": CLEAN.replace("y,x,town", "Y,X,TOWN"),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_result(form, opener, saved):
    source = opener(saved(FORMS[form]))
    assert len(source.names) == 3
    assert contents(source, list(CLEAN_COLUMNS)) == CLEAN_COLUMNS


def test_gzip(opener, saved):
    assert contents(opener(saved(gzip.compress(CLEAN.encode()), "a.csv.gz"))) == CLEAN_COLUMNS


def test_truncated_gzip_loses_no_rows_silently(opener, saved):
    whole = gzip.compress("".join(f"{i}\n" for i in ["x", *range(50_000)]).encode())
    with pytest.raises(DataError, match=r"a\.csv\.gz"):
        contents(opener(saved(whole[: len(whole) * 3 // 4], "a.csv.gz")))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(encoding, opener, saved):
    path = saved("x,town\n1,Besançon\n".encode(encoding))
    with pytest.raises(DataError, match="--encoding"):
        opener(path)
    assert contents(opener(path, encoding=encoding))["town"] == ["Besançon"]


def test_wrong_encoding_far_down(opener, saved):
    path = saved(("x,town\n" + "1,York\n" * 30_000 + "1,Besançon\n").encode("cp1252"))
    with pytest.raises(DataError, match="--encoding"):
        contents(opener(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        (CLEAN + "1,2\n", "Line 5 .* has 2 cells"),
        (CLEAN + "1,2,5,York\n", "Line 5 .* has 4 cells"),
        ("y,x\n1,2,3\n4,5,6\n7,8,9\n", "Line 2 .* has 3 cells"),
        ("y,x,z\n1,2\n4,5\n7,8\n", "Line 2 .* has 2 cells"),
        (CLEAN + '1,2,"York\n0,3,Bath\n', "line 5 .* quotes"),
        ("y,x,y\n1,2,3\n", "'y' more than once"),
        (b"PK\x03\x04 and so on", "cannot be read"),
        (b"%PDF-1.7", "document"),
        (CLEAN + '1,2,"York\n0,3,"Bath"\n', "line 5 .* quotes"),
        (b"\x00\x01\x02\x03", "not text"),
        (b"PAR1\x15 cut short", "cannot be read"),
    ],
)
def test_broken_file_is_refused(content, message, opener, saved):
    with pytest.raises(DataError, match=message):
        contents(opener(saved(content)))


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1e3", "+2", ".5", "-inf", "NaN", "NA", ""], {}, [1e3, 2, 0.5, -np.inf, *[None] * 3]),
        (["\u22121.5"], {}, [-1.5]),
        (["TRUE", "false", "True", "NA"], {}, [True, False, True, None]),
        (["9007199254740993", "9007199254740992"], {}, [2**53 + 1, 2**53]),
        (["1e17", "0.5", ""], {}, [1e17, 0.5, None]),
        (["12,5", "-0,25", "3"], {"decimal": ","}, [12.5, -0.25, 3]),
        (["1.234,5", "1.234"], {"decimal": ",", "thousands": "."}, [1234.5, 1234]),
        (["1,234.5", "-12,345,678", "999"], {"thousands": ","}, [1234.5, -12345678, 999]),
        (["1 234", "1\u202f000"], {"thousands": " "}, [1234, 1000]),
        (["1'234"], {"thousands": "'"}, [1234]),
        (["1", "#N/A", "-99", "-99.0"], {"na": ["#N/A", "-99"]}, [1, None, None, None]),
        (["1", "-99"], {"na": -99}, [1, None]),
        (["12,5", "3", "1.234,5"], {}, [12.5, 3, 1234.5]),
        (["1,234.5", "1,234"], {}, [1234.5, 1234]),
        (["1.234.567", "12.340"], {}, [1234567, 12340]),
        (["1", "#N/A", "n/a", "NULL", "."], {}, [1, None, None, None, None]),
        (["US$1,250.00", "-US$5", "(US$2)"], {"signs": "US$"}, [1250, -5, -2]),
        (["15 kr", "2,5\u00a0kr", "7"], {"signs": ["$", "kr"]}, [15, 2.5, 7]),
        (["12%", "-0.5 %", ""], {"signs": ["%"]}, [0.12, -0.005, None]),
        (["12%", "-99%"], {"signs": "%", "na": -99}, [0.12, None]),
        (["1e3", "5e"], {"signs": "e"}, [1000, 5]),
        (["1", "\\E"], {"na": "\\E"}, [1, None]),
        (["1.10", "1.1"], {"text": "X"}, ["1.10", "1.1"]),
        (["a", "n/a"], {"na": "n/a"}, ["a", None]),
    ],
)
def test_values(cells, options, expected, column):
    assert column(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["yes", "no"], {}),
        (["T", "F"], {}),
        (["007", "12"], {}),
        (["1", "2", "3+"], {}),
        (["1_000", "2"], {}),
        (["+-1", "2"], {}),
        (["None", "null", "nan"], {}),
        (["a", "n/a"], {}),
        (["1.234", "2,5"], {"decimal": ","}),
        (["12,5", "1,234"], {"thousands": ","}),
        (["0,123", "1,234"], {"thousands": ","}),
        (["1.2.10", "1.3.11"], {}),
        (["12€50", "5€"], {"signs": "€"}),
        (["1h30", "2h"], {"signs": "h"}),
    ],
)
def test_stays_text(cells, options, column):
    assert column(cells, **options) == cells


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%Y"),
        *("%d.%m.%Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%m/%d/%Y %I:%M %p", "%d%b%Y"),
    ],
)
def test_dates(spelling, column):
    dates = pd.to_datetime(["2024-02-01", "1999-12-31"])
    assert column([*dates.strftime(spelling), "NA"]) == [*dates, None]


@pytest.mark.parametrize("odd", ["soon", "2024-02-30", "25/12/2024"])
def test_dates_with_an_odd_cell_are_refused_with_its_row(odd, opener, saved):
    path = saved(f"y,day\n1,2024-02-01\n3,2024-02-02\n2,{odd}\n5,2024-02-03\n")
    with pytest.raises(
        DataError, match=f"'day' looks like dates.*row 3 holds '{odd}'.*date_format"
    ):
        cm.glm("y ~ day", opener(path))


def test_time_zones_become_utc(column):
    assert column(["2024-02-01T01:30:00+02:00"]) == [pd.Timestamp("2024-01-31 23:30")]


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [
        ("01/02/2024", "%d/%m/%Y"),
        ("25.12.24", "%d.%m.%y"),
        ("01-Feb-24", "%d-%b-%y"),
        ("13JAN95", "%d%b%y"),
    ],
)
def test_ambiguous_dates_need_a_format(cell, spelling, column):
    with pytest.raises(DataError, match=f"'x'.*{cell}.*--date-format.*{spelling}"):
        column([cell])
    assert column([cell], date_format=spelling) == [pd.to_datetime(cell, format=spelling)]


@pytest.mark.parametrize(
    ("spelling", "good", "odd"),
    [
        ("%d/%m/%Y", "01/02/2024", "03/25/2024"),
        ("%m/%d/%Y", "01/02/2024", "25/03/2024"),
        ("%d/%m/%Y", "25/02/2024", "31/02/2024"),
        ("%d.%m.%y", "01.02.24", "03.25.24"),
        ("%Y-%d-%m", "2024-01-02", "2024-03-25"),
    ],
)
def test_a_stated_format_is_obeyed(spelling, good, odd, column):
    with pytest.raises(DataError, match=f"'x', data row 3 holds '{odd}'.*format '{spelling}'"):
        column([good, good, odd], date_format=spelling)


@pytest.mark.parametrize("cell", ["2024-03-25", "25 March 2024", "03/25/2024 00:00"])
def test_other_columns_may_have_spellings_that_agree_with_the_format(cell, column):
    assert column([cell], date_format="%m/%d/%Y") == [pd.Timestamp("2024-03-25")]


@pytest.mark.parametrize(
    "x", [pd.cut([1, 3], [0, 2, 4]), pd.period_range("2020-01", "2020-02", freq="M")]
)
def test_categories_that_feather_cannot_give_back_are_refused(x, tmp_path):
    frame = pd.DataFrame({"y": [1, 3], "x": pd.Categorical(x)})
    frame.to_feather(tmp_path / "x.feather")
    with pytest.raises(DataError, match="intervals or periods"):
        cm.glm("y ~ x", tmp_path / "x.feather")


def test_dates_that_look_like_numbers(column):
    assert column(["20240201"], date_format="%Y%m%d") == [pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "3+", ["1", "3+"]),
        ("1", "007", ["1", "007"]),
        ("", "York", [None, "York"]),
        ("", "true", [None, True]),
        ("Bath", " York", ["Bath", "York"]),
        ("1", "9007199254740993", [1, 2**53 + 1]),
        ("01/02/2024", "01/13/2024", list(pd.to_datetime(["2024-01-02", "2024-01-13"]))),
    ],
)
def test_the_last_row_counts_in_the_type(early, late, expected, column):
    assert column([early] * 50 + [late], chunked=True)[-2:] == expected


def test_ambiguous_dates_after_many_missing_ones(column):
    with pytest.raises(DataError, match="01/02/2024"):
        column([""] * 50 + ["01/02/2024"], chunked=True)


def test_columns_asked_for_as_text(opener, saved):
    assert contents(opener(saved(CLEAN)), ["Y"], text=["Y"]) == {"Y": ["1", "0", "1"]}


def test_one_column(opener, saved):
    assert contents(opener(saved('x\n1,5\n""\n2,5\n'), decimal=",")) == {"x": [1.5, None, 2.5]}
    assert contents(opener(saved("town\nSt Ives\nYork\n"))) == {"town": ["St Ives", "York"]}


def test_no_rows_and_no_columns(opener, saved):
    assert contents(opener(saved("y,x\n"))) == {"y": [], "x": []}
    assert opener(saved(CLEAN)).read([]).fold(len) == 3


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.text("ab'\",;|\t\n\\ é#", max_size=6), min_size=1, max_size=5),
    st.lists(st.floats(allow_nan=False), min_size=5, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_what_is_written_is_read(tmp_path_factory, words, numbers, separator):
    words = [f"<{word}>" for word in words]
    path = tmp_path_factory.mktemp("written") / "data.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [("word", "x"), *zip(words, numbers, strict=False)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert contents(read(path)) == {"word": words, "x": numbers[: len(words)]}


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": "x"},
        {"thousands": ".", "decimal": "."},
        {"signs": "1"},
        {"totals": "sum"},
        {"sheet": "a"},
        {"thousands": "ab"},
        {"encoding": "utf-9"},
        {"date_format": "dd/mm/yyyy"},
        {"date_format": "%Q"},
        {"date_format": "%d/%d/%Y"},
    ],
)
def test_bad_option_is_named(options, saved):
    with pytest.raises(ValueError, match=next(iter(options))):
        contents(read(saved(CLEAN), **options))


def test_names_stay_text(opener, saved):
    saved("other\n1\n", "it's a.csv")
    path = saved('"a\'); --","b""c"\n1,d\'Or\n', "it's [ab]*.csv")
    assert contents(opener(path)) == {"a'); --": [1], 'b"c': ["d'Or"]}


def test_paths_that_are_not_files(tmp_path, saved):
    saved(CLEAN, "claims.csv")
    with pytest.raises(FileNotFoundError, match=r"did you mean 'claims\.csv'"):
        read(tmp_path / "clams.csv")
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "*.parquet")
    with pytest.raises(ValueError, match="only local files"):
        read((tmp_path / "claims.csv").as_uri())


def test_folder_and_glob(opener, saved, tmp_path):
    saved("x,g\n3,b\n", "part-10.csv")
    saved("g;x\n1;1\n2;2\n", "part-2.csv")
    saved("g,x\n", "part-3.csv")
    saved("", "_SUCCESS")
    for path in (tmp_path, tmp_path / "part-*.csv"):
        assert contents(opener(path)) == {"g": ["1", "2", "b"], "x": [1, 2, 3]}
    saved("x,h\n3,b\n", "part-11.csv")
    with pytest.raises(DataError, match=r"part-11\.csv"):
        opener(tmp_path)


def test_changed_file_is_named(opener, saved):
    source = opener(saved(CLEAN))
    saved(CLEAN + "1,1,Ely\n")
    with pytest.raises(DataError, match=r"data\.csv has changed"):
        contents(source)


FRAME = pd.DataFrame(
    {
        "float": np.array([0.1, np.nan, 3], dtype=np.float32),
        "id": [2**60 + 1, 2**60, 0],
        "count": pd.array([1, None, 3], dtype="Int8"),
        "flag": pd.array([True, None, False]),
        "text": [" a", None, "NA"],
        "band": pd.Categorical(["low", None, "high"], ["low", "mid", "high"]),
        "day": pd.to_datetime(["2024-02-01", None, "1950-01-01"]),
        "moment": pd.to_datetime(["2024-02-01", None, "1950-01-01"]).tz_localize("Asia/Tokyo"),
        "wait": pd.to_timedelta([36, None, 24], unit="h"),
        "nothing": [None] * 3,
        "Text": ["x", "y", "z"],
    },
    index=[7, 3, 9],
)


def test_parquet_is_the_frame_that_was_saved(opener, tmp_path):
    FRAME.to_parquet(path := tmp_path / "frame.parquet")
    assert contents(opener(path)) == contents(open_source(FRAME))
    [band] = opener(path).read(["band"]).gather(lambda table: table.columns["band"])
    assert (band.levels, band.declared) == (["low", "mid", "high"], True)


def test_parquet_from_polars(tmp_path):
    cells = ["mid", "high", "low"]
    types = {"enum": pl.Enum(["low", "mid", "high"]), "category": pl.Categorical}
    pl.DataFrame(dict.fromkeys(types, cells), types).write_parquet(path := tmp_path / "a.parquet")
    [columns] = read(path).read(list(types)).gather(lambda table: table.columns)
    assert (columns["enum"].levels, columns["enum"].declared) == (["low", "mid", "high"], True)
    assert not columns["category"].declared


def test_parquet_in_named_folders(opener, tmp_path):
    pd.DataFrame({"x": [1, 2], "town": ["Bath", "St Ives"]}).to_parquet(
        tmp_path / "year=2024", partition_cols=["town"]
    )
    assert contents(opener(tmp_path / "year=2024")) == {"x": [1, 2], "town": ["Bath", "St Ives"]}


def test_parquet_refusals(opener, tmp_path):
    pd.DataFrame({"x": [1], "list": [[1]]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": ["one"], "list": [[1]]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"'x' holds text in .*b\.parquet"):
        contents(opener(tmp_path), ["x"])
    with pytest.raises(DataError, match="'list' must hold"):
        contents(opener(tmp_path), ["list"])
    with pytest.raises(ValueError, match="decimal"):
        opener(tmp_path, decimal=",")


def test_small_file_does_not_import_pandas(saved):
    script = (
        "import sys; from cumulant import read;"
        "read(sys.argv[1]).read(['x', 'town']); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, saved(CLEAN)]).returncode == 0


def test_threads_share_a_source(opener, saved):
    source = opener(saved(CLEAN))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(contents, [source] * 8)) == [CLEAN_COLUMNS] * 8


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_forked_worker(opener, saved):
    source = opener(saved(CLEAN))
    assert contents(source) == CLEAN_COLUMNS
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(contents, [source]).get(60) == CLEAN_COLUMNS


SHOPS = "region,staff,sales\nn,1,12\ns,2,19\ne,3,33\nw,4,38\nc,5,52\n"


@pytest.mark.parametrize(
    "last", ["Total,,", "All,15,154", ",,154", "Alle Filialen,3,154\n\nSource: x"]
)
def test_a_row_of_totals_is_refused_until_it_is_dropped_or_kept(last, opener, saved):
    path = saved(gzip.compress(f"{SHOPS}{last}\n".encode()), "shops.csv.gz")
    with pytest.raises(DataError, match="--totals 'drop'"):
        contents(opener(path))
    assert contents(opener(path, totals="drop"))["sales"] == [12, 19, 33, 38, 52]
    assert len(contents(opener(path, totals="keep"))["sales"]) == 6


@pytest.mark.parametrize(
    "cells", [[1, 2, 3], [100, 200, 300, 600], [0, 1, 1, 0, 1, 3], [1, 1, 2, 4, 8]]
)
def test_a_small_sum_by_chance_is_data(cells, column):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ("1,0.5-", "'0.5-'. Write negative numbers with a minus sign in front"),
        ("1,(0.5)", "minus sign in front"),
        ("1,\uff15\uff13", "Correct it"),
        (",kg", "row of units.*'kg' in 'x'"),
        ("1,US$5", "--sign 'US\\$'"),
        ("1,15 kr", "--sign 'kr'"),
        ("1,2\0", "line 2 has a NUL"),
    ],
)
def test_odd_number_gets_advice_that_fits(row, advice, saved):
    with pytest.raises(DataError, match=advice):
        cm.glm("y ~ x", saved(f"y,x\n{row}\n1,1\n2,3\n5,7\n"))


def test_points_under_a_decimal_comma_are_named_as_a_cause(saved):
    with pytest.raises(DataError, match="a point though `decimal` is a comma"):
        cm.glm("y ~ x", read(saved(CLEAN), decimal=","))


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("km;share\n12.340;0.125\n980;1.250\n", 1),
        ("km;y\n1.234;1\n5.678;2\n", 1),
        ("km;y\n950;0,5\n5.678;2,5\n", 2),
        ("km\ty\n950\t1\n5.678\t2\n", 2),
        ("km,y\n950,1\n5.100,2\n", 2),
        ("km;y\n" + "950;1\n" * 500 + "1,234;2\n", 501),
    ],
)
def test_a_mark_that_may_group_thousands_is_refused(content, row, opener, saved):
    with pytest.raises(DataError, match=f"'km', data row {row} .*--thousands.*--decimal"):
        contents(opener(saved(content)))


def test_either_option_settles_what_a_point_means(opener, saved):
    path = saved("km;share\n12.340;0.125\n980;1.250\n")
    assert contents(opener(path), ["share"]) == {"share": [0.125, 1.25]}
    assert contents(opener(path, decimal="."), ["km"]) == {"km": [12.34, 980]}
    assert contents(opener(path, thousands="."), ["km"]) == {"km": [12340, 980]}


@pytest.mark.parametrize(("cells", "problem"), [(["$1", "€2"], "one unit"), (["1%", "2"], "alike")])
def test_signs_that_differ_are_refused(cells, problem, column):
    with pytest.raises(DataError, match=f"row 2 .*{problem}"):
        column(cells, signs=["$", "€", "%"])


def test_codes_that_are_one_number_do_not_merge(opener, saved):
    path = saved("y,icd\n1,250.1\n2,250.10\n4,401\n3,250.1\n")
    with pytest.raises(DataError, match=r"'250\.1' and '250\.10'.*--text 'icd'"):
        cm.glm("y ~ C(icd)", opener(path))
    assert cm.glm("y ~ C(icd)", opener(path, text="icd")).predict(path).round(6).tolist() == [
        2,
        2,
        4,
        2,
    ]


def test_a_quoted_na_is_a_level_only_where_that_is_sure(opener, saved):
    rows = '"y","region"\n1,"NA"\n2,"EU"\n'
    assert contents(opener(saved(rows + "3,NA\n")))["region"] == ["NA", "EU", None]
    assert contents(opener(saved('"y","region"\n"1","NA"\n"2","EU"\n')))["region"] == [None, "EU"]
    with pytest.raises(DataError, match="row 1 holds 'NA', in quotes"):
        contents(opener(saved(rows)))


def test_rows_and_quotes_may_straddle_the_blocks(opener, saved, monkeypatch, calls):
    blocks = calls("cumulant.data.delimited.Delimited._table")
    monkeypatch.setattr("cumulant.data.delimited._BLOCK", 64)
    notes = [f'line\n\n, "{"x" * 7 * (i % 30)}"' for i in range(200)]
    text = pd.DataFrame({"id": range(200), "note": notes}).to_csv(index=False)
    assert contents(opener(saved(text))) == {"id": list(range(200)), "note": notes}
    assert len(blocks) > 50
    with pytest.raises(DataError, match=r"Line 602 .* has 3 cells"):
        contents(opener(saved(text + "1,2,3\n")))


def test_a_folder_gives_each_row_once(opener, saved, tmp_path, monkeypatch):
    saved("x\n1\n", "run 1/a.csv")
    saved("x\n2\n", "run [1]/a.csv")
    (tmp_path / "run [1]" / "more").symlink_to(saved("x\n3\n", "elsewhere/b.csv").parent)
    assert contents(opener(tmp_path / "run [1]")) == {"x": [2, 3]}
    assert contents(opener(tmp_path / "run [1]" / "*.csv")) == {"x": [2]}
    monkeypatch.chdir(tmp_path / "run [1]")
    assert contents(opener("*.csv")) == {"x": [2]}
    Path("latest.csv").symlink_to("a.csv")
    with pytest.raises(DataError, match="count twice"):
        opener(".")
    Path("latest.csv").unlink()
    Path("a.csv.gz").write_bytes(gzip.compress(b"x\n2\n"))
    with pytest.raises(DataError, match=r"a\.csv\.gz"):
        opener(".")
    Path("_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        opener("*.csv")


def test_a_failed_checksum_is_refused(opener, saved, tmp_path):
    text = "".join(f"{i}\n" for i in ["x", *range(60_000)]).encode()
    with pytest.raises(DataError, match="CRC"):
        contents(opener(saved(gzip.compress(text, 0).replace(b"50002", b"90002"), "a.csv.gz")))
    path = tmp_path / "a.parquet"
    pd.DataFrame({"x": ["abcdef"]}).to_parquet(path, compression=None, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"abcdef", b"abcdeg", 1))
    with pytest.raises(DataError, match="checksum"):
        contents(opener(path))


def test_serial_numbers_are_not_taken_for_the_fits_dates(opener, saved):
    fit = cm.glm("y ~ day", saved("y,day\n1,2024-01-01\n3,2024-01-02\n4,2024-01-04\n"))
    with pytest.raises(DataError, match=r"'day' held date values.*like 2024-01-31"):
        fit.predict(opener(saved("day\n45292\n", "new.csv")))


def test_an_opened_file_shows_its_columns(opener, saved):
    assert "its columns are y, x, town" in repr(opener(saved(CLEAN)))


def test_accents_stored_as_separate_characters(saved):
    path = saved("y,re\u0301gion\n1,Z\u00fcrich\n2,Zu\u0308rich\n4,Bern\n3,Bern\n")
    with pytest.raises(DataError, match=r"row 2, 'Zu\\u0308rich'.*how an accent is stored"):
        cm.glm("y ~ r\u00e9gion", path)
    fit = cm.glm("y ~ g", {"y": [1, 2, 4], "g": ["Bern", "Z\u00fcrich", "Bern"]})
    assert fit.predict({"g": ["Zu\u0308rich"]}).tolist() == pytest.approx([2])


def test_levels_that_differ_in_a_no_break_space_are_refused(saved):
    with pytest.raises(DataError, match=r"'St Ives' and, in data row 3, 'St\\xa0Ives'"):
        cm.glm("y ~ g", saved("y,g\n1,St Ives\n2,Ely\n4,St\u00a0Ives\n3,Ely\n"))


DOSES = "dose,y,ward\n1,5,a\n2,7,b\n4,8,a\n3,11,b\n"


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("dose", ["#N/A", "n/a", "NaN", "\u22125"])
def test_a_last_row_of_data_is_not_taken_for_a_note(dose, gap, opener, saved):
    assert cm.glm("y ~ ward", opener(saved(f"{DOSES}{gap}{dose},3,b\n"))).nobs == 5
    with pytest.raises(DataError, match=r"Line 6 .* has 2 cells"):
        cm.glm("y ~ ward", opener(saved(f"{DOSES}{dose},3\n")))


def test_a_last_row_with_a_long_name_and_no_numbers_is_data(opener, saved):
    path = saved("bank,failed,size\nAsh,no,3\nElm,yes,5\nOak,no,4\nBank of New York,yes,\n")
    assert contents(opener(path))["failed"] == ["no", "yes", "no", "yes"]


@pytest.mark.parametrize(
    "foot", ["\nTotal,31,", "Total,31", "Total,31,\nMean,7.75,", "Total (both wards),31,"]
)
def test_dropping_totals_leaves_exactly_the_data(foot, opener, saved):
    fit = cm.glm("y ~ dose", opener(saved(f"{DOSES}{foot}\n"), totals="drop"))
    assert fit.nobs == 4


def test_totals_in_the_first_row_are_refused(opener, saved):
    path = saved(SHOPS.replace("\n", "\nCountry,15,154\n", 1))
    with pytest.raises(DataError, match=r"first row .* is the sum of the others in 'sales'"):
        cm.glm("sales ~ staff", opener(path))
    assert cm.glm("sales ~ staff", opener(path, totals="keep")).nobs == 6


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Weight, kg;Height, cm\n70,5;180,2\n60,1;170,3\n", ["Weight, kg", "Height, cm"]),
        ("FEA1,FEA2\n1,2\n", ["FEA1", "FEA2"]),
        ("y,g,\nyes,a,\nno,b,unsure\nyes,b,\n", ["y", "g"]),
        ("y,x,\nNA,NA,lost\n1,2,\n3,4,late\n", ["y", "x"]),
    ],
)
def test_the_header_is_found(content, names, opener, saved):
    assert opener(saved(content)).names == names


@pytest.mark.parametrize("row", ["\u22121,\u22122", "-.5,-.25", "n/a,."])
def test_a_first_row_of_numbers_is_no_row_of_units(row, saved):
    assert cm.glm("y ~ x", saved(f"y,x\n{row}\n1,1\n2,3\n5,7\n")).converged


@pytest.mark.parametrize("row", ["-,-,", "kg,1000 EUR,", "(kg),1/min,a"])
def test_a_row_of_units_is_blamed(row, saved):
    with pytest.raises(DataError, match="row of units"):
        cm.glm("y ~ dose + ward", saved(DOSES.replace("\n", f"\n{row}\n", 1)))


def test_commas_group_thousands_where_points_mark_decimals(opener, saved):
    path = saved('y,visits\n0.5,"1,250"\n1.5,950\n2.5,"2,100"\n')
    assert cm.glm("visits ~ 1", opener(path)).coef.iloc[0] == pytest.approx(4300 / 3)


def test_one_file_does_not_settle_the_marks_of_another_dialect(opener, saved, tmp_path):
    saved("y,x\n1,1.5\n2,2.25\n", "a.csv")
    saved("y;x\n1;1.250\n2;950\n", "b.csv")
    with pytest.raises(DataError, match=r"row 3 holds '1\.250', which has two readings"):
        cm.glm("y ~ x", opener(tmp_path))


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2024", "13.02.2024", "03/04/2024"],
        [f"Monday, January {day}, 2024" for day in (1, 8, 15)],
        [f"{day}. März 2024" for day in (1, 8, 15)],
        [f"{day}th March 2024" for day in (4, 8, 15)],
        [f"2024年1月{day}日" for day in (1, 8, 15)],
        [f"{hour}:30" for hour in range(20)],
        ["INR 1.50", "INR 20.00", "INR 3.25"],
        ["$10k", "$25k", "$7k"],
    ],
)
def test_dates_and_amounts_that_cannot_be_read_are_no_factor(cells, saved):
    path = saved("y;x\n" + "".join(f"{y % 3};{cell}\n" for y, cell in enumerate(cells)))
    for data in path, cm.scan(path, chunk_rows=1), {"y": range(len(cells)), "x": cells}:
        with pytest.raises(DataError, match=r"'x' looks .* but is text: data row"):
            cm.glm("y ~ x", data)


@pytest.mark.parametrize(
    "cells", [["13 Sept 2024", "15 Oct 2024"], ["13. 9. 2024", "15. 10. 2024"]]
)
def test_more_spellings_of_dates(cells, saved):
    fit = cm.glm("y ~ x", saved(f"y;x\n0;{cells[0]}\n31;{cells[1]}\n33;{cells[1]}\n"))
    assert fit.coef["x"] == pytest.approx(1)


@pytest.mark.parametrize("twins", [("1E5", "100000"), ("+1", "1")])
def test_codes_in_any_two_spellings_do_not_merge(twins, saved):
    with pytest.raises(DataError, match="may be two codes"):
        cm.glm("y ~ C(x)", saved("y,x\n1,{}\n2,{}\n4,7\n3,7\n".format(*twins)))


def test_an_archive_is_named_as_one(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv.zip")
    with pytest.raises(DataError, match="unpack"):
        read(tmp_path / "a.csv.zip")


def test_times_with_and_without_a_zone_do_not_mix(saved):
    rows = {"y": [1, 2, 4], "x": ["2024-01-01 10:00+01:00", "2024-01-02 10:00", "2024-01-05 10:00"]}
    path = saved(pd.DataFrame(rows).to_csv(index=False))
    for data in path, cm.scan(path, chunk_rows=1), rows:
        with pytest.raises(DataError, match=r"Write .* alike"):
            cm.glm("y ~ x", data)


@pytest.mark.parametrize(
    "levels", [("1st Quarter 2020", "2nd Quarter 2020"), ("E11.9", "R51.1"), ("9:00", "17:00")]
)
def test_labels_with_digits_are_levels(levels):
    assert len(cm.glm("y ~ g", {"y": [1, 2, 4, 3], "g": levels * 2}).coef) == 2
