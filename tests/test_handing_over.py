"""SQL that is run, and tariffs that are multiplied out, against `predict`."""

import io
import os
import pickle
import sqlite3
import warnings

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from policies import policies

import cumulant as cm
from cumulant.cli import main

close = np.testing.assert_allclose
ODD = 'x"; DROP TABLE t; --'
OLD = policies().assign(**{ODD: lambda d: d.power})
NEW = policies(300, 1).assign(**{ODD: lambda d: d.power})
NEW.loc[0, "region"], NEW.loc[1, "body"], NEW.loc[2, "age"], NEW.loc[3, "broker"] = (
    "moon",
    "tank",
    99,
    77,
)
NEW.loc[4, "power"], NEW.loc[5, "power"], NEW.loc[6, "region"], NEW.loc[7, "years"] = (
    0,
    np.nan,
    None,
    0,
)
POSTGRES = os.environ.get("CUMULANT_TEST_POSTGRES")  # a connection string, for psycopg


def run(sql, dialect, rows):
    query = f"SELECT {sql} FROM t ORDER BY id"
    rows = rows.assign(id=range(len(rows)))
    if dialect == "duckdb":
        values = duckdb.connect().register("t", rows).execute(query).fetchall()
    elif dialect == "sqlite":
        rows.to_sql("t", connection := sqlite3.connect(":memory:"))
        values = connection.execute(query).fetchall()
    else:
        values = in_postgres(query, rows)
    return np.array(values, dtype=float)[:, 0]


def in_postgres(query, rows):
    import psycopg

    kinds = {"i": "integer", "f": "double precision", "b": "boolean", "O": "text"}
    names = (name.replace('"', '""') for name in rows)
    columns = ", ".join(f'"{n}" {kinds[t.kind]}' for n, t in zip(names, rows.dtypes, strict=True))
    with psycopg.connect(POSTGRES) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE t ({columns})")
        with cursor.copy("COPY t FROM STDIN") as copy:
            for row in rows.astype(object).where(rows.notna(), None).itertuples(index=False):
                copy.write_row(row)
        return cursor.execute(query).fetchall()


MODELS = [
    (f"claims ~ region * garage + `{ODD}` + C(bonus, contr.sum)", "poisson", {"exposure": "years"}),
    ("claimed ~ bs(age, df=6) * region + ns(power, df=3)", "binomial", {}),
    ("claimed ~ poly(age, 4) + cc(power, df=4) + cr(bonus, df=3)", "binomial", {"link": "cauchit"}),
    (
        "claimed ~ bs(age, df=3, degree=0) + poly(power, 2, raw=True)",
        "binomial",
        {"link": "cloglog", "exposure": "years"},
    ),
    ("size ~ cut(age, [18, 30, 50, 85], right=False) + qcut(power, 5)", "gamma", {}),
    (
        "size ~ lump(body, min=100) + group(region, {'town': ['city', 'suburb']})",
        "gamma",
        {"link": "inverse"},
    ),
    ("size ~ fill(miles, 'median') + isnan(miles) + C(job, missing='?'):age", "gaussian", {}),
    ("size ~ C(qcut(miles, 3), missing='?') + group(bonus, {'high': [4, 5]})", "gaussian", {}),
    (
        "size ~ log(power) + I(age / bonus ** 0 % 7) + sqrt(age) + I(age // 10) + I(1 / power)",
        "gaussian",
        {},
    ),
    (
        "size ~ I(age > 30 and miles < 9) + I(body in ['van', 'bus']) + clip(power, 60, 120)",
        "gaussian",
        {},
    ),
    ("size ~ where(isnan(miles), age, miles) + scale(power):center(age)", "gaussian", {}),
    ("size ~ ns(age, df=2):bs(power, df=3) + offset(log(age))", "gaussian", {}),
    ("claims ~ s(age, by=garage) + garage + te(power, bonus, k=3) + (1 | broker)", "poisson", {}),
    ("size ~ age + (age | region)", "gaussian", {}),
    ("claims ~ power | broker[age] + region", "poisson", {}),
    ("claims ~ region + age", "poisson", {"zero_inflation": "~ power"}),
    ("cost ~ region + age + job + miles", cm.Tweedie(1.5), {"penalty": cm.Lasso(1)}),
    ("claims ~ body * C(bonus) * garage", "poisson", {}),
    ("claims ~ 1", "poisson", {}),
    ("size ~ I(age ** (1 - log(2)))", "gamma", {"dispersion": "~ region"}),
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: model[0][:40])
def fit(request):
    with warnings.catch_warnings(action="ignore"):
        return cm.glm(request.param[0], OLD, request.param[1], **request.param[2])


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning", "ignore::cumulant.RankWarning")
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", *["postgres"] * bool(POSTGRES)])
@pytest.mark.parametrize("unseen", ["nan", "reference", "average"])
def test_sql_gives_what_predict_does(fit, dialect, unseen):
    rows = NEW.drop(index=1) if fit.separated and unseen == "average" else NEW
    expected = fit.predict(rows, unseen=unseen)
    close(run(fit.to_sql(dialect, unseen=unseen), dialect, rows), expected, rtol=1e-9, atol=1e-12)


def test_sqlite_is_told_of_a_column_that_is_not_there():
    with pytest.raises(sqlite3.OperationalError, match="age"):
        run(cm.glm("size ~ age", OLD).to_sql("sqlite"), "sqlite", NEW.drop(columns="age"))


@pytest.mark.parametrize(
    ("formula", "family", "options", "name"),
    [
        ("claimed ~ age", "binomial", {"link": "probit"}, "probit"),
        ("claimed ~ age", "binomial", {"prior": "weak"}, "posterior"),
        ("region ~ age", "multinomial", {}, "multinomial"),
        ("claims ~ age", "poisson", {"hurdle": "~ 1"}, "poisson"),
        ("size ~ sinh(age / 50)", "gaussian", {}, "sinh"),
        ("size ~ f(age)", "gaussian", {"functions": {"f": np.sqrt}}, r"f\(age\)"),
        ("size ~ s(age, bs='tp')", "gaussian", {}, "thin-plate"),
    ],
)
def test_what_sql_cannot_express_is_named(formula, family, options, name):
    with pytest.raises(ValueError, match=f"{name}.* cannot be written in SQL"):
        cm.glm(formula, OLD, family, **options).to_sql()


@pytest.fixture(scope="module")
def models():
    terms = "ns(age, df=3) * garage + C(region, reference='largest') * qcut(power, 3) + bonus"
    data = OLD.replace("city", "=1+1")
    frequency = cm.glm(f"claims ~ {terms}", data, "poisson", exposure="years")
    formula = "I(cost / claims) ~ region + lump(body, min=100) + log(age) + I(age ** 2)"
    return frequency, cm.glm(formula, data, "gamma", weights="claims", where="claims > 0"), data


def test_a_tariffs_tables_multiply_to_its_price(models, tmp_path):
    frequency, severity, data = models
    for j, fit in enumerate(models[:2]):
        fit.save(tmp_path / f"{j}.json")
    tariff = cm.tariff(*(cm.load(tmp_path / f"{j}.json") for j in range(2)))
    expected = frequency.predict(data, exposure=1) * severity.predict(data)
    close(tariff.predict(data.drop(columns="years")), expected)
    close(run(tariff.to_sql(), "duckdb", data.drop(columns="years")), expected, rtol=1e-9)
    tables = tariff.tables
    bands = pd.qcut(data.power, 3, tables["power"].index)
    rows = data.assign(
        power=bands, body=data.body.where(data.body.isin(tables["body"].index), "other")
    )
    price = tariff.base
    for table in tables.values():
        price *= rows.join(table, on=table.index.names, rsuffix="_")["relativity"]
    close(price, expected, rtol=1e-9)
    assert tables["region"].loc["suburb", "relativity"] == 1
    close(tables["qcut(power,3)"]["exposure"], data.years.groupby(bands).sum())
    totals = tariff.actual_expected("region", "cost", data)[["actual", "expected"]].sum()
    close(totals, [data.cost.sum(), (expected * data.years).sum()])
    close(tariff.lift("cost", data)["expected"].sum(), totals["expected"])


def test_the_workbook_holds_the_tables_as_numbers_and_the_levels_as_text(models, tmp_path, capsys):
    paths = [str(tmp_path / f"{j}.json") for j in range(2)]
    for fit, path in zip(models, paths, strict=False):
        fit.save(path)
    assert main(["export", *paths, "-o", str(tmp_path / "t.xlsx")]) == 0
    tariff, book = cm.tariff(*models[:2]), openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book.sheetnames == ["Tariff", *(name.replace(":", " x ") for name in tariff.tables)]
    close(book["Tariff"]["B1"].value, tariff.base)
    assert (book["region"]["A2"].value, book["region"]["A2"].data_type) == ("=1+1", "s")
    close([cell.value for cell in book["age"]["B"][1:]], tariff.tables["age"]["relativity"])
    grid = [row[1:] for row in book["region x power"].iter_rows(min_row=2, values_only=True)]
    close(np.ravel(grid), tariff.tables["region:power"]["relativity"])
    assert main(["export", *paths, "--dialect", "sqlite"]) == 0
    close(run(capsys.readouterr().out, "sqlite", models[2]), tariff.predict(models[2]), rtol=1e-9)


def test_an_offset_beside_an_exposure_is_a_table():
    fit = cm.glm("claims ~ offset(-bonus / 10)", OLD, "poisson", exposure="years")
    tariff = cm.tariff(fit)
    close(
        tariff.base * tariff.tables["bonus"]["relativity"],
        fit.predict({"bonus": range(6)}, exposure=1),
    )


def test_a_tariff_refuses_what_does_not_multiply():
    with pytest.raises(ValueError, match="log link"):
        cm.tariff(cm.glm("size ~ age", OLD))
    with pytest.warns(cm.SeparationWarning):
        free = cm.glm("I(claims * (body != 'ute')) ~ body", OLD, "poisson")
    with pytest.raises(ValueError, match="prices of zero"):
        cm.tariff(free)


@pytest.mark.parametrize(
    ("first", "second", "tables"),
    [
        ("qcut(age, 2, labels=['lo', 'hi'])",) * 2 + (["age", "age (2)"],),
        (
            "group(body, {'a': ['van', 'bus'], 'b': ['ute', 'coupe']})",
            "group(body, {'a': ['van', 'ute'], 'b': ['bus', 'coupe']})",
            ["body", "body (2)"],
        ),
        ("cut(age, [0, 30, 99])", "cut(age + 5, [0, 30, 99])", ["age", "age + 5"]),
        ("cut(age, [0, 30, 99], labels=['lo', 'hi'])",) * 2 + (["age"],),
    ],
)
def test_models_share_a_table_only_if_its_levels_hold_the_same_rows(first, second, tables):
    frequency = cm.glm(f"claims ~ {first}", OLD, "poisson", exposure="years")
    severity = cm.glm(f"size ~ {second}", OLD, "gamma", where="age < 45")
    assert list(cm.tariff(frequency, severity).tables) == tables


def test_the_workbook_gives_the_edges_of_labelled_bands():
    bands, young = "qcut(age, 2, labels=['lo', 'hi'])", OLD[OLD.age < 45]
    fits = cm.glm(f"claims ~ {bands}", OLD, "poisson"), cm.glm(f"size ~ {bands}", young, "gamma")
    cm.tariff(*fits).save("t.xlsx")
    rows = openpyxl.load_workbook("t.xlsx")["Tariff"].values
    assert [meaning for label, meaning in rows if label == "age: lo"] == [
        f"(-inf, {OLD.age.median():g}], for claims",
        f"(-inf, {young.age.median():g}], for size",
    ]


def test_sql_on_standard_output_keeps_its_levels_whatever_the_encoding(monkeypatch):
    rows = pd.DataFrame({"town": ["Bern", "Łódź"] * 2, "y": [1, 5, 3, 7]})
    cm.glm("y ~ town", rows).save("m.json")
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["export", "m.json"]) == 0
    close(run(stream.buffer.getvalue().decode(), "duckdb", rows), [2, 6, 2, 6])


def test_a_pickled_tariff_holds_no_rows():
    fit = cm.glm("claims ~ region + power + age", OLD, "poisson", penalty=cm.Lasso(0.1))
    pickled = pickle.dumps(cm.tariff(fit))
    assert len(pickled) < 5000
    close(pickle.loads(pickled).predict(OLD), fit.predict(OLD))


def test_a_tariff_of_several_absorbed_factors():
    absorbed, dummies = (
        cm.tariff(cm.glm(f"claims ~ age {bar} region + body", OLD, "poisson", exposure="years"))
        for bar in "|+"
    )
    close(absorbed.base, dummies.base, rtol=1e-6)
    for name, table in dummies.tables.items():
        close(absorbed.tables[name]["relativity"], table["relativity"], rtol=1e-6)
    apart = {"a": list("ppqqrrss"), "b": list("wxwxyzyz"), "n": [1, 2, 3, 4, 5, 6, 7, 9]}
    with pytest.raises(ValueError, match="not determined"):
        cm.tariff(cm.glm("n ~ 1 | a + b", apart, "poisson"))
