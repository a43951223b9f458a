"""The report, as text and as Chromium lays it out."""

import base64
import functools
import html
import http.server
import json
import re
import shutil
import subprocess
import threading

import matplotlib
import numpy as np
import pandas as pd
import pytest

import cumulant as cm

MARKUP = '<img src=x onerror="document.title=1">'
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=200), "g": rng.choice(["a", "東京", MARKUP], 200)})
DATA["y"] = rng.poisson(np.exp(DATA.x / 2))


def text_of(fit, folder):
    fit.report(folder / "study.html")
    return (folder / "study.html").read_text(encoding="utf-8")


def headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


def pictures(page):
    found = re.findall('<img alt="(.*?)" src="data:image/svg\\+xml;base64,(.*?)"', page)
    return {html.unescape(alt): base64.b64decode(data).decode() for alt, data in found}


@pytest.fixture(scope="module")
def fit():
    with pytest.warns(cm.RankWarning):
        return cm.glm("y ~ x + I(2 * x) + g", DATA, "poisson")


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    return text_of(fit, tmp_path_factory.mktemp("report"))


def test_it_has_the_warnings_first_then_the_numbers_and_plots(fit, page):
    assert headings(page) == ["Warnings", "Model", "Coefficients", "Effects", "Scores", "Checks"]
    assert page.count("RankWarning") == 1
    for value in (fit.coef["x"], np.exp(fit.coef["x"]), fit.margins().loc["x", "effect"]):
        assert f">{value:#.5g}<" in page
    assert len(pictures(page)) == 10
    assert "東京" in pictures(page)["Relativities of g"]


def test_a_loaded_fit_says_what_is_left_out_and_ignores_the_users_style(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    loaded = cm.load(tmp_path / "model.json")
    page = text_of(loaded, tmp_path)
    assert list(pictures(page)) == ["Coefficients", "Relativities of g"]
    assert "holds no rows" in page
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert text_of(loaded, tmp_path) == page
        assert matplotlib.rcParams["text.usetex"]


def test_rates_are_shown_as_rates_and_checked_for_overdispersion(tmp_path):
    fit = cm.glm("y ~ x + g", DATA.assign(years=2.0), "poisson", exposure="years")
    page = text_of(fit, tmp_path)
    curve = pictures(page)["The mean if every row had each value of x, and years = 1"]
    assert "Rate of y" in curve
    assert "exposure</th>" in page
    assert f"variance is {fit.overdispersion()['ratio']:#.3g} times" in page


def test_a_study_of_odds_speaks_of_no_exposure(tmp_path):
    page = text_of(cm.glm("I(y > 0) ~ g", DATA, "binomial"), tmp_path)
    assert page.count("odds ratio</th>") == 2
    assert "exposure</th>" not in page
    assert "Overdispersion" not in page


def test_a_bayesian_fit_has_no_tests(tmp_path):
    page = text_of(cm.glm("y ~ x", DATA, "poisson", prior="weak"), tmp_path)
    assert "97.5%</th>" in page
    assert "p-value</th>" not in page
    assert "Actual and expected by x" in pictures(page)


def test_a_penalised_fit_has_no_intervals(tmp_path):
    page = text_of(cm.glm("y ~ x", DATA, "poisson", penalty=cm.Ridge(0.1)), tmp_path)
    assert re.search(r" on 198\.\d degrees of freedom", page)
    assert "97.5%</th>" not in page
    assert "effect</th>" in page
    assert "Actual and expected by x" in pictures(page)


def test_a_classifier_of_two_numbers_has_its_boundary(tmp_path):
    fit = cm.glm_arrays(np.c_[DATA.x, DATA.index], DATA.y.clip(0, 2), "multinomial")
    assert "Boundary: the likeliest class" in pictures(text_of(fit, tmp_path))


def test_a_failure_leaves_the_old_file(tmp_path):
    X = DATA[["x"]].to_numpy(copy=True)
    fit = cm.glm_arrays(X, DATA.y, "poisson")
    X += 1
    (path := tmp_path / "study.html").write_text("<html>old")
    with pytest.raises(cm.DataError, match="changed"):
        fit.report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["<html>old"]


# The report allows no script, so a page around it does the measuring.
FRAME = """<iframe src="study.html" width="400" onload="
  const page = contentDocument, root = page.documentElement;
  document.querySelector('pre').textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, spills: root.scrollWidth > root.clientWidth,
    drawn: [...page.images].map(image => image.naturalWidth > 0)})"></iframe><pre></pre>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_it_stands_alone_and_names_stay_text(page, tmp_path):
    (tmp_path / "study.html").write_text(page, encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    asked = set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.add(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
        address = f"http://127.0.0.1:{server.server_port}/frame.html"
        try:
            run = subprocess.run(["chromium", *flags, address], capture_output=True, timeout=120)
        finally:
            server.shutdown()
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", run.stdout.decode())[1]))
    assert seen["title"] == "y ~ x + I(2 * x) + g"
    assert MARKUP in seen["text"]
    assert seen["drawn"] == [True] * 10
    assert not seen["spills"]
    assert asked - {"/favicon.ico"} == {"/frame.html", "/study.html"}
