import csv
import errno
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.cli import main, rows
from cumulant.data import files as data_files
from cumulant.data import opening

VOTE = ("voters.csv", "vote ~ age + party", "--family", "binomial")
CLAIMS = ("cars.csv", "claims ~ age + region", "--family", "poisson", "--exposure", "years")
COMMAND = (sys.executable, "-m", "cumulant")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, pipes and terminals")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), float_precision="round_trip")

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def coefficients(self):
        return pd.DataFrame(self.json()["coefficients"]).T


@pytest.fixture
def run(capsys):
    return lambda *words: Result(main(words), *capsys.readouterr())


@pytest.fixture(autouse=True)
def cars(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["example", "-o", "voters.csv"])
    random, n = np.random.default_rng(0), 300
    cars = pd.DataFrame(
        {
            "policy": [f"{i:05}" for i in range(n)],
            "age": random.integers(18, 80, n),
            "region": random.choice(["east", "north", "south"], n),
            "years": random.uniform(0.5, 3, n).round(2),
            "agent": random.integers(1, 30, n),
        }
    )
    cars["claims"] = random.poisson(cars["years"] * np.exp(1 - 0.02 * cars["age"]))
    cars.to_csv("cars.csv", index=False)
    return cars


@pytest.fixture
def peer(cars):
    family = sm.families.Poisson()
    return smf.glm("claims ~ age + region", cars, family=family, exposure=cars["years"])


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


# Results


def test_fit_agrees_with_statsmodels(run, peer):
    result, expected = run("fit", *CLAIMS, "--json", "--level", "0.9"), peer.fit()
    table = result.coefficients().loc[expected.params.index]
    assert_allclose(table["estimate"], expected.params, rtol=1e-5)
    assert_allclose(table[["lower", "upper"]], expected.conf_int(0.1), rtol=1e-4)
    assert result.json()["aic"] == pytest.approx(expected.aic)
    assert (result.json()["warnings"], result.err) == ([], "")


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--family poisson --link sqrt", lambda: {"family": "poisson", "link": "sqrt"}),
        (
            "--family poisson --link power:0.25",
            lambda: {"family": "poisson", "link": cm.Power(0.25)},
        ),
        ("--family tweedie:1.5", lambda: {"family": cm.Tweedie(1.5)}),
        ("--weights years --dispersion 2", lambda: {"weights": "years", "dispersion": 2}),
        ("--frequencies agent --offset years", lambda: {"frequencies": "agent", "offset": "years"}),
        ("--family binomial --trials age", lambda: {"family": "binomial", "trials": "age"}),
        ("--family poisson --firth", lambda: {"family": "poisson", "firth": True}),
        ("--solver lbfgs", lambda: {"solver": "lbfgs"}),
        ("--prior weak", lambda: {"prior": "weak"}),
        ("--prior 0.1", lambda: {"prior": cm.Normal(0, 0.1)}),
        ("--prior evidence", lambda: {"prior": cm.Normal(0, "evidence")}),
        ("--ridge 0.3", lambda: {"penalty": cm.Ridge(0.3)}),
        ("--ridge 2 --no-standardize", lambda: {"penalty": cm.Ridge(2, standardize=False)}),
        ("--ridge cv --one-se", lambda: {"penalty": cm.Ridge("cv", rule="one_se")}),
        ("--lasso 0.1", lambda: {"penalty": cm.Lasso(0.1)}),
        ("--lasso 0.1 --l1-ratio 0.5", lambda: {"penalty": cm.ElasticNet(0.1, 0.5)}),
        (
            "--lasso cv --folds 3 --groups agent --seed 4",
            lambda: {"penalty": cm.Lasso("cv", folds=3, groups="agent", seed=4)},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_flags_mean_what_the_keywords_do(run, cars, flags, keywords):
    expected = cm.glm("claims ~ age + region", cars, **keywords())
    result = run("fit", *CLAIMS[:2], *flags.split(), "--json", "--save", "m.json")
    assert_allclose(result.coefficients().astype(float), expected.table().astype(float), atol=1e-9)
    assert result.json()["solver"] == expected.solver
    assert run("show", "m.json").out == f"{expected}\n"
    predicted = run("predict", "m.json", "cars.csv").table()
    assert_allclose(predicted["mean"], expected.predict(cars))


def test_robust_and_clustered_errors(run, cars, peer):
    for flags, expected in [
        (["--robust", "hc0"], peer.fit(cov_type="HC0")),
        (["--cluster", "agent"], peer.fit(cov_type="cluster", cov_kwds={"groups": cars["agent"]})),
    ]:
        table = run("fit", *CLAIMS, *flags, "--json", "--save", "m.json").coefficients()
        assert_allclose(table["se"][expected.bse.index], expected.bse, rtol=1e-4)
        assert_allclose(cm.load("m.json").se, table["se"])


def test_json_says_how_the_fit_was_made(run):
    expected = cm.glm(VOTE[1], VOTE[0], "binomial", penalty=cm.ElasticNet("cv", 0.5, folds=2))
    result = run("fit", *VOTE, "--lasso=cv", "--l1-ratio=0.5", "--folds=2", "--json").json()
    assert result["cv"] == pytest.approx({"best": expected.cv.best, "one_se": expected.cv.one_se})
    assert (result["alpha"], result["l1_ratio"]) == (result["cv"]["best"], 0.5)
    assert (result["level"], list(result["coefficients"]["age"])) == (None, ["estimate"])
    evidence = cm.glm(VOTE[1], VOTE[0], "binomial", prior="weak").log_evidence
    result = run("fit", *VOTE, "--prior=weak", "--json").json()
    assert result["log_evidence"] == pytest.approx(evidence)
    assert "pvalue" not in result["coefficients"]["age"]
    assert "HC2" in run("fit", *VOTE, "--robust=HC2", "--json").json()["robust"]


@pytest.mark.parametrize("kind", ["--robust=HC1", "--firth", "--lasso=0.05", "--prior=weak"])
def test_show_prints_what_fit_did(run, kind):
    for flags in [[], ["--json"], ["--exponentiate"]]:
        fitted = run("fit", *VOTE, kind, "--save", "m.json", *flags)
        assert (fitted.status, fitted.err) == (0, "")
        assert run("show", "m.json", *flags) == fitted
    assert "odds ratio" in fitted.out
    ratios = run("show", "m.json", "--json", "--exponentiate").coefficients()
    assert_allclose(ratios.iloc[:, 0], np.exp(cm.load("m.json").coef))


def test_report(run):
    assert run("fit", *VOTE, "--report", "r.html", "--save", "m.json").status == 0
    assert "party[T.Republican]" in Path("r.html").read_text(encoding="utf-8")
    assert {path.name for path in files()} == {"cars.csv", "voters.csv", "r.html", "m.json"}


def test_a_warning_is_one_plain_line_and_json_stays_strict(run):
    Path("split.csv").write_text("y,x\n0,1\n0,2\n1,3\n1,4\n")
    result = run("fit", "split.csv", "y ~ x", "--family", "binomial", "--json")
    assert result.err.startswith("SeparationWarning: ")
    assert result.err.count("\n") == 1
    assert result.json()["coefficients"]["x"]["estimate"] == "inf"
    assert result.json()["coefficients"]["x"]["se"] is None
    assert [warning["kind"] for warning in result.json()["warnings"]] == ["SeparationWarning"]


def test_json_has_the_family_s_parameters(run):
    result = run("fit", "voters.csv", "conservatism ~ age", "--family", "ordinal", "--json").json()
    thresholds = cm.glm("conservatism ~ age", "voters.csv", "ordinal").family.thresholds
    assert_allclose(result["family_parameters"]["thresholds"], thresholds)
    assert result["classes"] == [1, 2, 3, 4, 5, 6, 7]


def test_reading_options(run):
    text = "größe;tag;y\n1.000,5;01/02/2024;1\n2.000,5;03/02/2024;4\n?;04/02/2024;9\n"
    Path("de.csv").write_text(f"{text}1.500,5;02/03/2024;2,5\n", encoding="cp1252")
    spelt = ["--decimal=,", "--thousands=.", "--na=?", "--encoding=cp1252"]
    spelt += ["--date-format", "%d/%m/%Y"]
    result = run("fit", "de.csv", "y ~ größe + tag", *spelt, "--json", "--save", "m.json")
    assert result.coefficients()["estimate"]["größe"] == pytest.approx(0.003)
    assert result.json()["dropped"] == 1
    assert_allclose(run("predict", "m.json", "de.csv", *spelt).table()["mean"], [1, 4, np.nan, 2.5])


# Predictions


def test_predictions_agree_with_statsmodels(run, cars, peer):
    run("fit", *CLAIMS, "--save", "m.json")
    expected = peer.fit()

    def predicted(*flags):
        return run("predict", "m.json", "cars.csv", *flags).table()

    assert_allclose(predicted()["mean"], expected.mu, rtol=1e-5)
    assert_allclose(np.exp(predicted("--kind", "link")["link"]), expected.mu, rtol=1e-5)
    rates = expected.mu / cars["years"]
    assert_allclose(predicted("--exposure", "1")["mean"], rates, rtol=1e-5)
    assert_allclose(predicted("--exposure", "agent")["mean"], rates * cars["agent"], rtol=1e-5)
    limits = predicted("--interval", "mean", "--level", "0.8")[["lower", "upper"]]
    wald = expected.get_prediction(cars, exposure=cars["years"]).conf_int(alpha=0.2)
    assert_allclose(limits, wald, rtol=1e-4)


def test_an_observation_s_interval_is_that_of_least_squares(run, cars):
    run("fit", "cars.csv", "years ~ age", "--save", "m.json")
    limits = run("predict", "m.json", "cars.csv", "--interval", "observation").table()
    expected = smf.ols("years ~ age", cars).fit().get_prediction().conf_int(obs=True)
    assert_allclose(limits[["lower", "upper"]], expected, rtol=1e-6)


def test_an_interval_for_each_class(run):
    run("fit", "voters.csv", "party ~ age", "--family", "multinomial", "--save", "m.json")
    table = run("predict", "m.json", "voters.csv", "--interval", "mean").table()
    expected = cm.load("m.json").predict_interval("voters.csv")
    assert_allclose(table["lower:Democrat"], expected["lower"]["Democrat"])
    refused = run("predict", "m.json", "voters.csv", "--interval", "observation")
    assert "Use --interval mean" in refused.err


def test_an_observation_s_interval_narrows_with_its_weight(run, cars):
    run("fit", "cars.csv", "years ~ age", "--weights", "agent", "--save", "m.json")
    limits = run("predict", "m.json", "cars.csv", "--interval=observation", "--weights=4").table()
    peer = smf.wls("years ~ age", cars, weights=cars["agent"]).fit()
    expected = peer.get_prediction(cars, weights=4).conf_int(obs=True)
    assert_allclose(limits[["lower", "upper"]], expected, rtol=1e-6)


def test_rows_without_a_prediction_keep_their_place(run):
    run("fit", *VOTE, "--save", "m.json")
    Path("new.csv").write_text("age,party\n,Democrat\n30,Republican\n40,Green\n")
    refused = run("predict", "m.json", "new.csv")
    assert (refused.status, refused.out) == (1, "")
    assert "give --unseen nan" in refused.err
    result = run("predict", "m.json", "new.csv", "--unseen", "nan", "--kind", "class")
    assert result == (0, "class\nNA\nDole\nNA\n", "No prediction (NA) for 2 rows.\n")


def test_kept_columns_are_copied_as_written(run):
    run("fit", "cars.csv", "years ~ age", "--save", "m.json")
    Path("new.csv").write_text('id,mean,age\n007,1.50,30\n8,-2,\n9,"a, b",40\n')
    run("predict", "m.json", "new.csv", "--keep", "ID", "--keep", "mean", "-o", "out.tsv")
    written = list(csv.reader(Path("out.tsv").read_text().splitlines(), delimiter="\t"))
    assert written[0] == ["id", "mean", "predicted_mean"]
    assert [row[:2] for row in written[1:]] == [["007", "1.50"], ["8", "-2"], ["9", "a, b"]]


def test_kept_columns_of_parquet(run):
    run("fit", "cars.csv", "years ~ age", "--save", "m.json")
    days = pd.to_datetime(["2024-03-01", None])
    pd.DataFrame({"id": [2**60 + 1, 3], "day": days, "age": [30, 40]}).to_parquet("new.parquet")
    lines = run("predict", "m.json", "new.parquet", "--keep", "id", "--keep", "day").out.split()
    assert [line.split(",")[:2] for line in lines[1:]] == [
        [str(2**60 + 1), "2024-03-01"],
        ["3", "NA"],
    ]


def test_text_stays_text_in_a_spreadsheet(run):
    Path("odd.csv").write_text("y,@id\n=1+1,-1+A1\n=1+1,-5\n+a,@x\nb,-\n")
    run("fit", "odd.csv", "y ~ 1", "--family", "multinomial", "--save", "m.json")
    table = run("predict", "m.json", "odd.csv", "--keep", "@id").table()
    assert list(table) == ["'@id", "'+a", "'=1+1", "b"]
    assert table["'@id"].tolist() == ["'-1+A1", "-5", "'@x", "-"]
    assert run("predict", "m.json", "odd.csv", "--kind", "class").table()["class"][0] == "'=1+1"


def test_no_rows_give_a_header(run):
    run("fit", *VOTE, "--save", "m.json")
    Path("none.csv").write_text("age,party\n")
    assert run("predict", "m.json", "none.csv", "--keep", "age") == (0, "age,mean\n", "")


def test_a_large_input_is_streamed_to_the_same_result(run, monkeypatch, calls):
    predict = ["predict", "m.json", "voters.csv", "--keep", "respondent", "--interval", "mean"]
    expected = run("fit", *VOTE, "--save", "m.json", "--json"), run(*predict)
    reads, regrouped = [], data_files._regrouped

    def in_short_chunks(batches, size):
        reads.append(size)
        return regrouped(batches, 70)

    scans = calls("cumulant.data.files.Scan._parts")
    monkeypatch.setattr(opening, "_LARGE_BYTES", 0)
    monkeypatch.setattr(data_files, "_regrouped", in_short_chunks)
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 33)
    assert_allclose(run("fit", *VOTE, "--json").coefficients(), expected[0].coefficients(), 1e-3)
    assert_allclose(run(*predict).table(), expected[1].table())
    assert len(reads) == len(scans) == 2


def test_scheduler(run):
    from distributed import LocalCluster

    flags = [*CLAIMS, "--cluster", "agent", "--json"]
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **settings) as cluster:
        result = run("fit", *flags, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    assert_allclose(result.coefficients(), run("fit", *flags).coefficients(), rtol=1e-4)


# Failure


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit voter.csv vote~age", "did you mean 'voters.csv'?"),
        ("fit voters.csv age~parti", "Did you mean 'party'?"),
        ("fit voters.csv age~party --family poison", "Did you mean 'poisson'?"),
        ("fit voters.csv vote~age --family logistic", "choose binomial"),
        ("fit voters.csv vote~age --family probit", "give it as --link"),
        ("fit voters.csv news_days~age --family gamma", "use --family tweedie:1.5"),
        ("fit voters.csv age~party --link lgo", "Did you mean 'log'?"),
        ("fit voters.csv age~party --link power:x", "power:0.5"),
        ("fit voters.csv age~(party", "("),
        ("fit voters.csv age~party --family binomial", "'age'"),
        ("fit voters.csv vote~party", "choose the binomial"),
        ("fit voters.csv age~party --trials age", "--trials is for the binomial"),
        ("fit voters.csv age~party --robust HC9", "HC0, HC1, HC2, HC3"),
        ("fit voters.csv age~party --cluster respondant", "Did you mean 'respondent'?"),
        ("fit voters.csv age~party --robust HC1 --lasso 1", "--robust and --lasso cannot"),
        ("fit voters.csv age~party --firth --prior weak", "--firth and --prior cannot"),
        ("fit voters.csv age~party --ridge 1 --lasso 1", "--lasso with --l1-ratio"),
        ("fit voters.csv age~party --ridge 1 --l1-ratio 0.5", "--l1-ratio makes --lasso"),
        ("fit voters.csv age~party --lasso 1 --seed 2", "--seed is for --lasso cv"),
        ("fit voters.csv age~party --lasso much", "cv or a number"),
        ("fit voters.csv age~party --ridge 0", "--ridge takes cv or a number above zero"),
        ("fit voters.csv age~party --lasso 1 --l1-ratio 2", "--l1-ratio must be"),
        ("fit voters.csv age~party --lasso 1 --one-se", "--one-se is for --lasso cv"),
        ("fit voters.csv age~party --lasso 1 --level 0.9", "no intervals"),
        ("fit voters.csv age~party --no-standardize", "is for --lasso and --ridge"),
        ("fit voters.csv age~party --exponentiate", "Leave out --exponentiate"),
        ("fit voters.csv age~party --level 95", "between 0 and 1"),
        ("fit voters.csv age~party --report kept", "already an input or an output"),
        ("predict voters.csv m.json", "not a cumulant model. MODEL comes first"),
        ("predict absent.json voters.csv", "absent.json: No such file"),
        ("predict m.json cars.csv", "no column 'party'"),
        ("predict m.json voters.csv --keep id", "no column 'id'"),
        ("predict m.json voters.csv --trials 9", "for --interval observation"),
        ("predict m.json voters.csv --level 0.9", "Add --interval"),
        ("predict m.json voters.csv --interval mean --kind link", "Leave out --kind link"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(run, words, message):
    run("fit", *VOTE, "--save", "m.json")
    Path("kept").write_text(Path("m.json").read_text() if words.startswith("fit") else "as it was")
    before = files()
    result = run(*words.split(), "--save" if words.startswith("fit") else "-o", "kept")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert result.err.startswith("Error: ")
    assert message in result.err
    assert files() == before


def test_bad_usage(run):
    result = run("fit", *VOTE, "--wieghts", "age")
    assert (result.status, result.out) == (2, "")
    assert "--weights" in result.err
    assert "in quotes" in run("fit", "voters.csv", "vote", "~", "age").err
    assert "DATA comes first" in run("fit", "vote ~ age", "voters.csv").err
    assert "--save writes a model" in run("fit", *VOTE, "-o", "m.json").err
    assert "cumulant show" in run("summary", "m.json").err


def test_compare_takes_a_link_as_fit_does(run):
    flags = ("--family", "poisson", "--link", "power:0.5", "--solvers", "Newton", "--json")
    assert run("compare", *CLAIMS[:2], *flags).json()["solvers"]["newton"]["converged"]


def test_names_may_have_capitals_and_hyphens(run):
    found = run("fit", *VOTE, "--link", "Probit", "--solver", "Nelder-Mead", "--json").json()
    assert (found["link"], found["solver"]) == ("probit", "nelder_mead")


def test_kept_columns_may_be_listed_with_commas(run):
    run("fit", *VOTE, "--save", "m.json")
    table = run("predict", "m.json", "voters.csv", "--keep", "respondent,vote").table()
    assert list(table) == ["respondent", "vote", "mean"]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("voters.csv", "already an input"),
        ("./link.csv", "already an input"),
        ("absent/m.json", "its folder does not exist"),
        (".", "is a folder"),
        ("", "is empty"),
    ],
)
def test_a_bad_output_is_refused_before_the_fit(run, output, message):
    os.link("voters.csv", "link.csv")
    assert message in run("fit", "voters.csv", "absent ~ age", "--save", output).err


def test_a_full_disk_leaves_the_outputs_as_they_were(run, monkeypatch):
    run("fit", *VOTE, "--save", "m.json")
    run("predict", "m.json", "voters.csv", "-o", "out.csv")
    before = files()

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(rows, "advance", full)
    monkeypatch.setattr(cm.Fit, "report", full)
    result = run("predict", "m.json", "voters.csv", "--kind", "link", "-o", "out.csv")
    assert result == (1, "", "Error: out.csv: No space left on device.\n")
    assert run("fit", *CLAIMS, "--save", "m.json", "--report", "r.html").status == 1
    assert files() == before


def test_names_cannot_drive_the_terminal(run):
    Path("odd.csv").write_text("y,\x1b[2J[red]\n1,2\n3,5\n4,4\n")
    for result in run("fit", "odd.csv", "y ~ ."), run("fit", "odd.csv", "y ~ x"):
        assert r"\x1b[2J[red]" in result.out + result.err


def test_a_fault_of_ours_has_no_traceback_unless_asked(run, monkeypatch):
    monkeypatch.setattr("cumulant.storage.load", lambda path: 1 / 0)
    assert run("show", "m.json").err.startswith("Error: ZeroDivisionError")
    monkeypatch.setenv("CUMULANT_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        run("show", "m.json")


# As a process


def test_version_and_help(run):
    assert run("--version") == (0, f"cumulant {cm.__version__}\n", "")
    for command in [[], ["fit"], ["predict"], ["show"]]:
        assert "Examples" in run(*command, "--help").out


@pytest.mark.parametrize(
    ("words", "spared"),
    [
        (["--help"], {"numpy", "pyarrow"}),
        (["fit", *VOTE, "--json"], {"rich", "scipy.stats", "dask"}),
    ],
)
def test_a_start_is_light(words, spared):
    code = "import sys, cumulant.cli as c; assert c.main() == 0; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
    assert "cumulant.cli" in loaded
    assert not {"numba", "sympy", "matplotlib", "pandas", *spared} & set(loaded)


@posix
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "example"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_narrow_encoding_of_standard_output(monkeypatch):
    Path("odd.csv").write_text("y,g\n1,東\n3,西\n4,西\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["fit", "odd.csv", "y ~ g", "--save", "m.json"]) == 0
    assert rb"g[T.\u897f]" in written.getvalue()
    assert main(["predict", "m.json", "odd.csv", "--keep", "g"]) == 0
    assert "西,3.".encode() in written.getvalue()


def test_streams_that_the_caller_closed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["fit", *VOTE, "--save", "m.json"]) == 0
    assert cm.load("m.json").nobs == 944


STALLED = """
import sys, time
from cumulant import cli
from cumulant.support import progress
from cumulant.cli import bar, rows

def stall(label, done):
    progress.advance(label, done)
    open("stalled", "w").close()
    time.sleep(60)

rows.advance, bar._DELAY_SECONDS = stall, 0
sys.exit(cli.main(["predict", "m.json", "voters.csv", "-o", "out.csv"]))
"""


@posix
def test_ctrl_c_leaves_no_file(run):
    run("fit", *VOTE, "--save", "m.json")
    before = files()
    restored = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    child = subprocess.Popen([sys.executable, "-c", restored + STALLED], stderr=subprocess.PIPE)
    while not Path("stalled").exists() and child.poll() is None:
        time.sleep(0.02)
    child.send_signal(signal.SIGINT)
    assert (child.communicate()[1], child.returncode) == (b"Interrupted.\n", 130)
    Path("stalled").unlink()
    assert files() == before


@posix
def test_a_terminal_gets_a_progress_bar(run):
    run("fit", *VOTE, "--save", "m.json")
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    child = subprocess.Popen([sys.executable, "-c", STALLED], stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    try:
        while b"100% Writing the predictions" not in shown:
            shown += os.read(screen, 4096) or pytest.fail("There was no bar.")
    finally:
        child.terminate()
    assert child.wait() == 143
    os.close(screen)


def test_a_name_with_two_values_is_refused(run):
    result = run("fit", *CLAIMS, "--bounds", "age=0:", "--bounds", "age=:1")
    assert result.status == 1
    assert "one value for 'age'" in result.err


def test_json_keeps_the_digits_of_small_numbers(run, cars):
    (fit := cm.glm("claims ~ age", cars, "poisson")).save("m.json")
    (row,) = run("contrasts", "m.json", "cars.csv", "age", "--at=20", "--at=40", "--json").json()
    expected = fit.contrasts("age", at=[20, 40])["pvalue"].item()
    assert 1e-15 < expected < 1e-9
    assert_allclose(row["pvalue"], expected, rtol=1e-9)
    assert "--bins is for" in run("score", "m.json", "cars.csv", "--bins", "5").err


def test_json_keeps_a_label_that_is_named_like_a_column(run, cars):
    cars.assign(exposure=cars["region"]).to_csv("named.csv")
    cm.glm("claims ~ age", cars, "poisson").save("m.json")
    found = run("score", "m.json", "named.csv", "--by", "exposure", "--json").json()
    counts = {row["by_exposure"]: row["exposure"] for row in found}
    assert counts == cars["region"].value_counts().to_dict()


def test_a_term_whose_name_ends_in_class_stays_a_number(run, cars):
    cars.rename(columns={"age": "pclass"}).to_csv("ship.csv")
    cm.glm("claims ~ 0 + pclass", "ship.csv").save("m.json")
    assert run("predict", "m.json", "ship.csv", "--kind", "terms", "-o", "p.parquet").status == 0
    assert_allclose(pd.read_parquet("p.parquet")["pclass"], cm.load("m.json").predict("ship.csv"))


def test_summaries_say_what_the_response_means(run, tmp_path):
    path = str(tmp_path / "times.csv")
    rows = {"g": list("aaabbb"), "t": [1, 2, 4, 3, 5, 9], "end": ["died", "left", "died"] * 2}
    pd.DataFrame(rows).to_csv(path, index=False)
    assert "end = 'left'" in run("fit", path, "end ~ 1", "--family", "binomial", "--by", "g").out
    times = run("fit", path, "Surv(t, end == 'died') ~ 1", "--family", "weibull")
    assert "Uncensored  4 rows" in times.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--survey-weights", ""], "''"),
        (["--lonely", "adjust"], "Give --survey-strata"),
        (["--survey-weights", "years", "--cluster", "agent"], "--survey-weights and --cluster"),
        (["--hurdle", "~ 1", "--zero-inflation", "~ 1"], "--zero-inflation and --hurdle"),
        (["--quadrature", "5"], "--criterion and --quadrature"),
    ],
)
def test_a_refusal_names_the_options_that_the_command_has(run, words, message):
    result = run("fit", "cars.csv", "claims ~ age", "--family", "poisson", *words)
    assert result.status == 1
    assert message in result.err


def test_bins_alone_are_refused_even_at_their_default(run):
    run("fit", *VOTE, "--save", "vote.json")
    assert "--bins is for" in run("score", "vote.json", "voters.csv", "--bins", "10").err
