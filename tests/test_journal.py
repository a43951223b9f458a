"""Tables and forest plots, read back from what is written."""

import json
import re
from html.parser import HTMLParser

import docx
import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import cumulant as cm
from cumulant.cli import main

HOSTILE = r"=1+1 <b>&_*|$\input{x}%"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 500
    d = pd.DataFrame({"age": rng.uniform(30, 80, n), "g": rng.choice(list("abc"), n)})
    d["sex"], d["site"] = rng.choice(["f", "m"], n), rng.integers(0, 20, n)
    d["y"] = (d.age - 55) / 20 + (d.g == "b") + rng.normal(size=20)[d.site] + rng.normal(size=n)
    d["ill"], d["count"] = 1 * (d.y > 0.5), rng.poisson(np.exp(d.y / 3)) * (rng.random(n) < 0.7)
    d["grade"], d["time"] = np.digitize(d.y, [0, 1]), np.exp(d.y / 2)
    return d


def cells(table):
    return {row[0]: row[1:] for row in table.rows}


def test_models_side_by_side(data):
    crude = cm.glm("ill ~ g", data, "binomial")
    full = cm.glm("ill ~ ns(age, df=3) + C(g, reference='b')", data, "binomial")
    full = full.robust(cluster="site")
    table = cm.table({"Crude": crude, "Full": full}, True, {"g": "Group", "age": "Age"})
    rows = cells(table)
    assert list(rows) == ["Group", "a", "b", "c", "Age", "Observations", "Events"]
    low, high = crude.confint(exponentiate=True).loc["g[T.b]"]
    assert rows["b"][0] == f"{np.exp(crude.coef['g[T.b]']):.2f} ({low:.2f} to {high:.2f})"
    assert (rows["a"][0], rows["b"][2]) == ("Reference", "Reference")
    assert rows["Age"] == ["", "", "Curve, 3 df", "<0.001"]
    assert rows["Events"] == [str(data.ill.sum()), ""] * 2
    assert "Full: Standard errors: robust (HC1, 20 clusters by site)." in table.notes


def test_a_spline_has_its_joint_test(data):
    fit = cm.glm("y ~ bs(site, df=4)", data.assign(y=np.sin(data.age * 100)))
    assert cells(cm.table(fit))["site"][1] == f"{fit.test('bs(site, df=4)')['pvalue']:.2f}"


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ 0 + g + age:sex", "gaussian", {}),
        ("y ~ C(g, contr.sum) * age + I(age > 50)", "gaussian", {}),
        ("y ~ g * sex | site", "gaussian", {}),
        ("y ~ g + (1 | site)", "gaussian", {}),
        ("ill ~ g + s(age, by=sex) + sex", "binomial", {}),
        ("ill ~ g + strata(site)", "binomial", {}),
        ("ill ~ g", "binomial", {"firth": True}),
        ("ill ~ g", "binomial", {"prior": "weak"}),
        ("ill ~ g", "binomial", {"penalty": cm.Lasso(0.01)}),
        ("ill ~ g", "binomial", {"survey": cm.Survey("age", clusters="site")}),
        ("count ~ g", "poisson", {"zero_inflation": "~ sex"}),
        ("grade ~ g + age", "ordinal", {}),
        ("grade ~ g + age", "multinomial", {}),
        ("Surv(time, ill) ~ g", "weibull", {}),
    ],
)
def test_every_coefficient_is_in_the_table_and_the_plot(formula, family, options, data):
    fit = cm.glm(formula, data, family, **options)
    table = cm.table(fit, digits=4)
    shown = [m[0] for row in table.rows for c in row[1:] if (m := re.match(r"-?\d+\.\d{4}", c))]
    assert sorted(shown) == sorted(f"{b:z.4f}" for b in np.ravel(fit.coef))
    fit.save("model.json")
    assert repr(cm.table(cm.load("model.json"), digits=4)) == repr(table)
    drawn = [line.get_xdata()[0] for line in cm.forest(fit).lines if len(line.get_xdata()) == 1]
    slopes = fit.table()["estimate"].filter(regex="^(?!.*Intercept)")
    assert set(slopes) <= set(drawn)


def test_digits_follow_the_interval(data):
    scaled = data.assign(age=data.age * 1000)
    assert re.fullmatch(r"1\.0000\d \(1\.0000\d to 1\.000\d\d\)", ratio_of(scaled))
    assert re.fullmatch(r"1\.\d\d \(1\.\d\d to 1\.\d\d\)", ratio_of(data))


def ratio_of(data):
    return cells(cm.table(cm.glm("ill ~ age", data, "binomial"), True))["age"][0]


class Texts(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_data(self, text):
        self.found.append(text)


def test_users_text_stays_text(data, tmp_path):
    fit = cm.glm("ill ~ g", data.assign(g=data.g.replace("c", HOSTILE)), "binomial")
    table = cm.table({HOSTILE: fit}, True, {"g": HOSTILE})
    for suffix in ("docx", "xlsx", "html", "tex", "md") * 2:
        table.save(f"t.{suffix}")
    word = [[c.text for c in row.cells] for row in docx.Document("t.docx").tables[0].rows]
    assert word[1:] == [table.headers, *table.rows]
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert [c.data_type for row in sheet for c in row if c.value == HOSTILE] == ["s"] * 3
    assert Texts((tmp_path / "t.html").read_text()).found.count(HOSTILE) == 3
    assert not re.search(r"\\input|(?<!\\)[_]|<b>", (tmp_path / "t.tex").read_text())
    lines = [x for x in (tmp_path / "t.md").read_text().splitlines() if x.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {4}
    assert "<b>" not in "".join(lines)
    cm.forest({HOSTILE: fit, "b": fit}, True, {"g": HOSTILE}).figure.savefig("t.png")


def test_a_manuscript_is_not_written_over(data, tmp_path):
    table = cm.table(cm.glm("y ~ g", data))
    docx.Document().save("paper.docx")
    openpyxl.Workbook().save("data.xlsx")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}")
    for name in ("paper.docx", "data.xlsx", "paper.tex"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match="would be lost"):
            table.save(name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(ValueError, match=r"\.docx"):
        table.save("table.pdf")


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_labels_come_from_the_file(kind, data):
    getattr(pyreadstat, f"write_{kind}")(
        data[["ill", "age"]].assign(smoke=data.site % 2),
        f"study.{kind}",
        column_labels=["Illness", "Age, years", "Smoking"],
        variable_value_labels={"smoke": {0: "Never", 1: "Ever"}},
    )
    cm.glm("ill ~ smoke + log(age)", f"study.{kind}", "binomial").save("model.json")
    table = cm.table(cm.load("model.json"), True)
    assert list(cells(table))[:4] == ["Smoking", "Never", "Ever", "log(Age, years)"]
    assert table.notes[0] == "Outcome: Illness."


def test_subgroups_are_stacked_with_their_tests(data):
    fit = cm.glm("ill ~ sex * g + age", data, "binomial")
    parts = [fit.contrasts("sex", by=by, scale="ratio") for by in (None, "g")]
    table = cm.table(parts)
    assert table.headers == ["", "Risk ratio (95% CI)", "p-value"]
    assert cells(table)["g"] == ["", f"{parts[1]['interaction'].iloc[0]:.2f}"]
    assert cells(table)["c"][0].startswith(f"{parts[1]['estimate'].iloc[2]:.2f} (")
    assert cm.forest(parts).get_xscale() == "log"


def test_a_forest_of_no_coefficients_is_refused(data):
    with pytest.raises(ValueError, match="no coefficient"):
        cm.forest(cm.glm("y ~ 1 | g", data))


def test_mistaken_names_are_refused(data):
    fit = cm.glm("y ~ g + age", data)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        cm.table(fit, labels={"agee": "Age"})
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        cm.table(fit, terms="agee")
    with pytest.raises(TypeError, match="one list"):
        cm.table(fit, fit)
    with pytest.raises(ValueError, match="not a ratio"):
        cm.table(fit, True)


def test_the_command(data, capsys, tmp_path):
    pd.concat([data.assign(m=1), data.assign(m=2, age=data.age[::-1].values)]).to_csv("d.csv")
    design = ["--survey-weights", "time", "--survey-clusters", "site", "--family", "binomial"]
    for m in 1, 2:
        own = ["--where", f"m == {m}", "--save", f"{m}.json"]
        assert main(["fit", "d.csv", "ill ~ g * sex + age", *design, *own]) == 0
    survey = cm.Survey("time", clusters="site")
    fits = [
        cm.glm("ill ~ g * sex + age", "d.csv", "binomial", survey=survey, where=f"m == {m}")
        for m in (1, 2)
    ]
    capsys.readouterr()
    files = ["-o", "t.docx", "--forest", "f.svg", "--exponentiate", "--label", "g=Group"]
    assert main(["table", "One=1.json", "2.json", *files]) == 0
    expected = cm.table({"One": fits[0], "2": fits[1]}, True, {"g": "Group"})
    assert capsys.readouterr().out.strip() == repr(expected).strip()
    assert "Group" in (tmp_path / "f.svg").read_text()
    assert (
        main(["contrasts", "1.json", "d.csv", "g", "--by", "sex", "--pool", "2.json", "--json"])
        == 0
    )
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)).set_index(["sex", "g"])
    np.testing.assert_allclose(printed, cm.pool(fits).contrasts("g", by="sex"), rtol=1e-8)


def test_a_separated_coefficient_is_shown_as_infinite():
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 0, 0]}, "poisson")
    assert cells(cm.table(fit))["b"][0].startswith("-infinity")
    assert "-infinity" in " ".join(text.get_text() for text in cm.forest(fit).texts)


def test_main_terms_never_stand_under_the_zeros_heading(data):
    fit = cm.glm("count ~ age", data, "poisson", zero_inflation="~ y")
    table = cm.table(fit, terms=["zero~y", "age"])
    assert [row[0] for row in table.rows[:3]] == ["age", "Extra zeros", "y"]


def test_what_a_mixed_models_tables_say(data):
    mixed = cm.glm("I(1000 * y) ~ age + (1 | site)", data)
    rows = cells(cm.table([mixed, cm.glm("ill ~ age", data, "binomial")]))
    assert list(rows)[2:6] == ["Outcome", "Observations", "Events", "Groups: site"]
    assert rows["Residual SD"][0] == f"{mixed.dispersion**0.5:,.0f}"
    assert "levels of site in the data" in cm.table(mixed.contrasts("age", at=[40, 50])).notes[0]
    assert not cm.table(mixed.contrasts("age", at=[40, 50], balanced=True)).notes
