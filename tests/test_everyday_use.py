"""The command and what it writes, as someone meets them who knows no Python."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import cumulant as cm
from cumulant.cli import main


@pytest.fixture(scope="module")
def rows():
    random, count = np.random.default_rng(1), 120
    site, x = np.arange(count) % 6, random.normal(size=count).round(3)
    data = pd.DataFrame({"x": x, "g": random.choice(["a", "b"], count), "site": site})
    data["n"] = random.poisson(np.exp(0.3 * x + 0.3 * site)) * (random.random(count) > 0.3)
    data["y"] = (x + random.normal(size=count)).round(3)
    return data.assign(set=np.arange(count) // 2, case=np.arange(count) % 2, years=2.0)


@pytest.fixture
def run(rows, tmp_path, monkeypatch, capsys):
    """Gives a command's status, output and errors, beside a file of rows and a saved model."""
    monkeypatch.chdir(tmp_path)
    rows.to_csv("d.csv", index=False)
    cm.glm("n ~ x + g", rows, "poisson", exposure="years").save("m.json")
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("fit d.csv 'n ~ s(x)' --lasso 0.1", "with --lasso, --ridge, --prior or --firth"),
        ("fit d.csv 'n ~ 1' --ridge 0.1", "leave out --lasso or --ridge"),
        ("fit d.csv 'n ~ s(x)' --solver lbfgs", "Leave out --solver."),
        ("fit d.csv 'n ~ x' --family negative_binomial --firth", "--family negative_binomial:2"),
        ("fit d.csv 'n ~ x' --by g --survey-weights years", "--where"),
        ("fit d.csv 'n ~ x + strata(set)' --family poisson", "--dispersion '~ C(stratum)'"),
        ("fit d.csv 'n ~ x' --cluster site --robust HC3", "Only Python has bootstrap."),
        ("score m.json d.csv --threshold 0.5", "Use --lift."),
        ("contrasts m.json d.csv x", "--at 30 --at 60"),
        ("table m.json --label z=Z", "In --label:"),
        ("predict m.json d.csv --exposure -1", "--exposure must be above zero"),
    ],
)
def test_a_refusal_names_the_commands_options(run, line, advice):
    status, _, error = run(line)
    assert status == 1
    assert advice in error
    assert "Only Python" in error or not re.search(r"`\w+`|cm\.|\w='", error)


def test_the_users_formula_is_not_respelt(run):
    assert "C(g, level='a')" in run("fit d.csv \"y ~ C(g, level='a')\"")[2]


def test_a_summarys_notes_name_the_commands_options(run):
    assert "--json has all" in run("fit d.csv 'y ~ 1' --by set")[1]
    warnings = json.loads(run("fit d.csv 'y ~ x' --by set --json")[1])["warnings"]
    assert "`" not in warnings[0]["message"]


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("predict m.json d.csv -o -", "An output cannot be -"),
        ("predict m.json d.csv --exposure nan", "'nan'"),
        ("fit d.csv 'y ~ x' --survey-weights years --lonely adjust", "--survey-strata"),
        ("contrasts m.json d.csv g --json --digits 2", "--digits"),
        ("contrasts ridge.json d.csv g --adjust holm", "--adjust"),
        ("contrasts ridge.json d.csv g --level 0.9", "--level"),
        ("export m.json --unseen raise", "--unseen raise"),
        ("table A=m.json B=m.json --pool", "NAME="),
    ],
)
def test_no_option_is_ignored(run, rows, line, option):
    cm.glm("y ~ g", rows, penalty=cm.Ridge(0.1)).save("ridge.json")
    status, _, error = run(line)
    assert status == 1
    assert option in error


def test_models_in_files_of_one_name_are_told_apart(run, tmp_path):
    (tmp_path / "old").mkdir()
    cm.load("m.json").save("old/m.json")
    top = run("table Best=m.json m.json old/m.json")[1].splitlines()[0]
    assert top.split() == ["Best", "m.json", "old/m.json"]


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_picture_replaces_an_earlier_one_and_nothing_else(run, tmp_path, suffix):
    line = f"table m.json --term x --forest f.{suffix}"
    assert run(line)[0] == run(line)[0] == 0
    (tmp_path / f"f.{suffix}").write_bytes(b"%PDF-1.5\nA paper, with a figure by Matplotlib v3")
    assert "would be lost" in run(line)[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y,g\n1,a\n2,b\ny,g\n3,a\n", "Line 4 .* repeats the header"),
        ("y,g\n1,a\n2,b\n\ufeffy,g\n3,a\n", "Line 4 .* repeats the header"),
        ('[{"y": 1, "g": "a"}, {"y": 2, "g": "b"}]', "is JSON"),
        ('{"y": 1, "g": "a"}\n{"y": 2, "g": "b"}\n', "is JSON"),
        ("<table><tr><th>y</th></tr></table>", "HTML"),
        ("y,g\n1,\u20141.5\n2,\u20142.5\n3,0.5\n", "minus sign"),
        ("y,g\n1,a\n2,a\u200b\n3,b\n", "invisible"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "d.csv").write_text(text, encoding="utf-8")
    with pytest.raises(cm.DataError, match=cause):
        cm.glm("y ~ g", tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\u20131.5 \u20132.5 0.5", "-1.5 -2.5 0.5"),
        ("2024-Jan-05 2024-Feb-05 2024-March-07", "2024-01-05 2024-02-05 2024-03-07"),
    ],
)
def test_a_spelling_that_has_one_reading_is_read(tmp_path, typed, clean):
    for name, cells in ("typed", typed), ("clean", clean):
        rows = (f"{y},{cell}\n" for y, cell in zip([1, 4, 2], cells.split(), strict=True))
        (tmp_path / name).write_text("y,x\n" + "".join(rows), encoding="utf-8")
    formula = "y ~ I(x > '2024-02-01')" if "2024" in clean else "y ~ x"
    assert cm.glm(formula, tmp_path / "typed").coef.equals(cm.glm(formula, tmp_path / "clean").coef)


@pytest.mark.parametrize("twin", ["a.", "\uff41"])
def test_levels_that_are_typed_almost_alike_give_a_warning(twin):
    with pytest.warns(cm.DataWarning, match="differ only"):
        cm.glm("y ~ g", {"y": [1, 2, 3, 5], "g": ["a", "a", twin, twin]})


def test_the_ratios_for_zeros_are_called_odds_ratios(rows):
    fit = cm.glm("n ~ x", rows, "poisson", exposure="years", zero_inflation="~ g")
    assert "Extra zeros (odds ratios)" in [row[0] for row in cm.table(fit, True).rows]
    label = fit.plot.coefficients(exponentiate=True).get_xlabel()
    assert label.startswith("Rate ratio (odds ratio for zero~)")


def test_a_table_says_what_is_censored_or_constrained(rows):
    fit = cm.glm("censored(y, left=0) ~ x", rows.assign(y=rows["y"].clip(0)))
    table = cm.table(fit, labels={"y": "Spending"})
    assert table.notes[0] == "Outcome: Spending."
    assert table.rows[-1][0] == "Uncensored"
    assert fit.plot.effect("x").get_ylabel() == "Mean of y, before censoring"
    notes = cm.table(cm.glm("y ~ x", rows, bounds={"x": (None, 0)})).notes
    assert any(note.startswith("Constraint: x") for note in notes)


def test_a_table_says_only_what_was_adjusted(rows):
    fit = cm.glm("y ~ C(site)", rows, prior="weak")
    notes = cm.table(fit.contrasts("site", adjust="bonferroni")).notes
    assert notes == ["Intervals are adjusted by Bonferroni's method."]


def test_a_table_has_the_digits_that_are_asked_for(rows):
    fit = cm.glm("y ~ 0 + x", rows)
    assert cm.table(fit, digits=9).rows[0][1].startswith(f"{fit.coef['x']:.9f} (")


def test_levels_are_printed_as_they_were_typed():
    fit = cm.glm("y ~ 0 + g", {"y": [1, 2, 3, 5], "g": ["5\u00a0mg", "5\u00a0mg", "東京", "東京"]})
    assert cm.table(fit).rows[1][0] == "5\u00a0mg"
    dose, city = (line for line in str(fit).splitlines() if line.startswith("g["))
    assert len(dose) == len(city) + 2


def test_a_workbook_names_no_base_level_for_a_random_effect(rows, tmp_path):
    cm.tariff(cm.glm("n ~ g + (1 | site)", rows, "poisson")).save(path := tmp_path / "t.xlsx")
    first = dict(pd.read_excel(path, header=None, engine="calamine").dropna().to_numpy())
    assert (first["g"], first["site"]) == ("a", "a random effect of zero")


def test_classes_stand_apart_and_keep_their_colours(rows):
    fit = cm.glm("C(n, levels=[0, 1, 2]) ~ g", rows.assign(n=rows["n"].clip(0, 2)), "multinomial")
    actual, ratios = fit.plot.actual_expected("g"), fit.plot.relativities("g")
    dots, others = ([x for x in ax.lines if x.get_marker() == "o"] for ax in (actual, ratios))
    assert len({line.get_xdata()[0] for line in dots}) == 3
    assert [line.get_color() for line in others] == [line.get_color() for line in dots[1:]]
    assert actual.get_ylabel() == "Probability of n"
