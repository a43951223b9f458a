"""What is the user's is not overwritten, forgotten or let out."""

import base64
import csv
import io
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.cli import main
from cumulant.support import memory


def make_rows(seed=0, n=80):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n).round(2)
    return pd.DataFrame({"x": x, "y": (x + rng.normal(size=n)).round(2)})


ROWS = make_rows()
FIT = cm.glm("y ~ x", ROWS)


@pytest.mark.parametrize(
    ("write", "name", "old"),
    [
        (FIT.save, "data.csv", None),
        (FIT.save, "page.html", None),
        (FIT.save, "data", "x,y\n1,2\n"),
        (FIT.save, "package.json", '{"name": "mine"}'),
        (FIT.report, "model.json", None),
        (FIT.report, "study.pdf", None),
        (FIT.report, "notes.txt", "Ask about the outliers."),
    ],
)
def test_a_file_is_written_only_as_and_over_its_own_kind(write, name, old):
    if old:
        Path(name).write_text(old)
    with pytest.raises(ValueError, match=name):
        write(name)
    assert [path.read_text() for path in Path().iterdir()] == [old] * bool(old)


def test_the_command_keeps_other_files_too(capsys):
    ROWS.to_csv("mine.csv")
    ROWS.to_parquet("table")
    ROWS.to_excel("book", engine="openpyxl")
    for _ in range(2):  # each replaces its own kind
        FIT.save("model")
        FIT.report("page.html")
        assert main(["example", "-o", "voters.csv"]) == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for words in (
        "example -o mine.csv",
        "example -o voters.parquet",
        "fit voters.csv age~party --save mine.csv",
        "fit voters.csv age~party --report model",
        "predict model mine.csv -o out.xlsx",
        "predict model mine.csv -o table",
        "predict model mine.csv -o book",
    ):
        assert main(words.split()) == 1
        assert words.split()[-1] in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_reads_later_files_as_it_read_its_own(capsys):
    batches = [make_rows(seed).assign(x=lambda d: d.x.where(d.index > 9), é=1) for seed in (0, 1)]
    for name, rows in zip("ab", batches, strict=True):
        rows.to_csv(f"{name}.csv", sep=";", decimal=",", na_rep="-999", encoding="cp1252")
    flags = "--na -999 --decimal , --encoding cp1252 --prior weak --save m.json"
    assert main(["fit", "a.csv", "y ~ x", *flags.split()]) == 0
    first = cm.load("m.json")
    expected = cm.glm("y ~ x", batches[0], prior="weak").update(batches[1])
    assert main(["update", "m.json", "b.csv"]) == 0
    for fit in (
        cm.load("m.json"),
        first.update("b.csv"),
        first.update(cm.scan("b.csv", encoding="cp1252")),
    ):
        assert_allclose(fit.coef, expected.coef)
    coded = batches[1][["x"]].fillna(-999)
    coded.to_csv("points.csv", index=False)
    coded.to_parquet("b.parquet")
    for path in "b.csv", "points.csv", "b.parquet":
        assert_allclose(first.predict(path), first.predict(batches[1]))


@pytest.mark.parametrize("kind", ["plain", "robust", "prior", "dense"])
def test_a_stored_model_keeps_its_intervals_at_any_size(kind):
    rng = np.random.default_rng(0)
    rows = make_rows(n=3300).assign(g=np.arange(3300) % 1100)
    new, fit = rows[:3], cm.glm("y ~ x + C(g)", rows, prior="weak" if kind == "prior" else None)
    if kind == "dense":
        X = rng.normal(size=(1300, 1010))
        new, fit = X[:3], cm.glm_arrays(X, rows.y[:1300])
    fit = fit.robust("HC1") if kind == "robust" else fit
    fit.save("m.json")
    assert_allclose(
        pickle.loads(pickle.dumps(cm.load("m.json"))).predict_interval(new),
        fit.predict_interval(new),
    )


def test_a_large_model_of_version_1_can_be_stored_again():
    old = cm.load(Path(__file__).parent / "saved" / "large_factor.json")
    old.save("m.json")
    assert_allclose(cm.load("m.json").table(), old.table())


def test_the_report_names_rows_only_when_asked():
    fit = cm.glm("y ~ x", ROWS.set_axis([f"Patient{i}" for i in ROWS.index]))
    for name_rows in False, True:
        fit.report("r.html", name_rows=name_rows)
        page = Path("r.html").read_text()
        page += "".join(base64.b64decode(s).decode() for s in re.findall('base64,([^"]+)', page))
        assert ("Patient" in page) == name_rows


def test_kept_periods_and_single_precision_are_written_as_they_are_shown(capsys):
    FIT.save("model.json")
    rows = {"x": np.float32([0.2, 1]), "month": pd.PeriodIndex(["2024-01", None], freq="M")}
    pd.DataFrame(rows).to_parquet("new.parquet")
    assert main(["predict", "model.json", "new.parquet", "--keep-all"]) == 0
    lines = capsys.readouterr().out.split()
    assert [line.rpartition(",")[0] for line in lines[1:]] == ["0.2,2024-01", "1.0,NA"]
    assert main(["predict", "model.json", "new.parquet", "-o", "out.pq"]) == 0
    assert pd.read_parquet("out.pq").shape == (2, 1)


def test_a_carriage_return_starts_no_formula(capsys):
    FIT.save("m.json")
    pd.DataFrame({"x": [1, 2], "a\r=1": ["b\r=1+1", "\r=2"]}).to_parquet("new.parquet")
    assert main(["predict", "m.json", "new.parquet", "--keep-all"]) == 0
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))
    assert [row[1] for row in rows] == ["a\n=1", "b\n=1+1", "'\n=2"]


def test_predictions_as_parquet_keep_every_column_and_its_type():
    FIT.save("m.json")
    new = pd.DataFrame({"id": ["007", "8"], "n": [1, 2], "x": [0.5, None], "tags": [[1], [2, 3]]})
    new = new.assign(
        day=pd.to_datetime(["2024-01-05", None]), g=pd.Categorical(["b", "a"], ["b", "a"])
    )
    new.to_parquet("new.parquet")
    new[["id", "n", "x"]].to_csv("new.csv", index=False)
    for name, kept in (
        ("new.parquet", pd.read_parquet("new.parquet")),
        ("new.csv", new[["id", "n", "x"]]),
    ):
        assert main(["predict", "m.json", name, "--keep-all", "-o", "out.parquet"]) == 0
        pd.testing.assert_frame_equal(
            pd.read_parquet("out.parquet"), kept.assign(mean=FIT.predict(new))
        )


def test_a_damaged_cache_of_compiled_loops_stops_no_fit():
    script = (
        "import cumulant as cm, cumulant.formula.pieces as e; e.COMPILED_FROM = 0\n"
        "print(cm.glm('y ~ g', {'g': list('aabb'), 'y': [1, 3, 5, 7]}).coef.round(6).tolist())"
    )
    for _ in range(2):
        environment = os.environ | {"NUMBA_CACHE_DIR": os.path.abspath("cache")}
        assert (
            subprocess.check_output([sys.executable, "-c", script], env=environment).strip()
            == b"[2.0, 4.0]"
        )
        assert [path.write_bytes(b"") for path in Path("cache").rglob("*.nb?")]


@pytest.mark.skipif(os.name != "posix", reason="control groups are Linux's")
def test_the_memory_check_uses_the_limit_of_the_control_group(tmp_path, monkeypatch):
    (tmp_path / "jobs" / "ours").mkdir(parents=True)
    (tmp_path / "jobs" / "ours" / "memory.max").write_text("max\n")
    (tmp_path / "jobs" / "memory.max").write_text("300000000\n")
    (tmp_path / "membership").write_text("0::/jobs/ours\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    with pytest.raises(cm.DataError, match=r"may use 0\.3 GB"):
        cm.glm_arrays(np.eye(3, 4000), [1, 2, 4])
