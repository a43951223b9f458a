"""What later versions keep: saved models still answer, and public names stay as they are.

To add a model, see scripts/saved_models.py. After adding a public name, parameter or flag, run
`python tests/test_promises.py > tests/saved/public.txt`, and check that nothing there was lost.
"""

import dataclasses
import doctest
import inspect
import json
import pickle
import pkgutil
import runpy
import subprocess
import sys
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.cli import app
from cumulant.families.links import LINKS
from cumulant.families.registry import FAMILIES
from cumulant.solvers.registry import SOLVERS

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "tests" / "saved"
MODELS = sorted(path.name.split(".")[0] for path in SAVED.glob("*.expected.json"))
FUNCTIONS = {"waves": lambda x: {"sin": np.sin(x), "cos": np.cos(x)}}


def opened(name):
    """The saved model, its new rows, and what it answered before it was saved."""
    expected = json.loads((SAVED / f"{name}.expected.json").read_text())
    if isinstance(rows := expected["rows"], dict):
        rows = pd.DataFrame(rows | {day: pd.to_datetime(rows[day]) for day in expected["dates"]})
    else:
        rows = np.array(rows)
    return cm.load(SAVED / f"{name}.json", FUNCTIONS), rows, expected


def assert_answers(fit, rows, expected):
    for kind, values in expected["predictions"].items():
        assert_allclose(fit.predict(rows, kind), np.array(values, float), rtol=1e-8, err_msg=kind)
    for attribute, values in expected["attributes"].items():  # the first values of each
        found = np.ravel(attrgetter(attribute)(fit))[: len(values)]
        assert_allclose(found, np.array(values, float), rtol=1e-7, atol=1e-14, err_msg=attribute)


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning")  # a row lies beyond a spline's knots
@pytest.mark.parametrize("name", [name for name in MODELS if name != "groups"])
def test_a_saved_model_answers_as_it_did(name):
    fit, rows, expected = opened(name)
    assert list(fit.coef.index[: len(expected["names"])]) == expected["names"]
    assert expected["names"][0] in str(fit)
    assert_answers(fit, rows, expected)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("version_1")])
def test_a_model_of_the_first_release_keeps_its_meaning_when_saved_again(name):
    fit, rows, expected = opened(name)
    assert_answers(pickle.loads(pickle.dumps(fit)), rows, expected)


def test_saved_models_by_group_answer_as_they_did():
    fits, rows, expected = opened("groups")
    assert list(fits.coef) == expected["names"]
    assert "6 by g, flag" in str(fits)
    assert_answers(fits, rows, expected)
    for (key, fit), group in zip(fits.items(), expected["groups"], strict=True):
        assert (list(key), fits.status[key]) == (group["key"], group["status"])
        assert_answers(fit, rows, group)


def test_pickles_of_the_first_release_answer_as_they_did():
    for model, rows, expected in pickle.loads((SAVED / "version_1.pickle").read_bytes()):
        np.testing.assert_allclose(model.predict(rows), expected, 1e-6)
        if hasattr(model, "get_params"):  # its family and solver still fit
            assert model.fit([[0], [1], [2], [3]], [1, 0, 2, 1]).fit_.converged


def test_every_family_and_kind_of_fit_has_a_saved_model():
    saved = [json.loads((SAVED / f"{name}.json").read_text()) for name in MODELS]
    assert {each["family"]["name"] for each in saved} >= FAMILIES.keys() - {"bernoulli"}
    kinds = {"likelihood", "bayesian", "penalised", "marginal", "groups"}
    assert {each["kind"] for each in saved} == kinds


def documented():
    """What the API page lists, by name. A result's field has the value None."""
    found = {}
    for path, with_members in PAGE.ENTRY.findall(PAGE.OUTLINE):
        thing = pkgutil.resolve_name(path)
        name = path if path in NAMES else thing.__qualname__  # a result's class may move
        found[name] = thing
        if with_members:
            fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
            members = {each.name: None for each in fields if not each.name.startswith("_")}
            members |= PAGE.own_members(thing)
            found |= {f"{name}.{member}": value for member, value in members.items()}
    return dict(sorted(found.items()))


PAGE = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "api_page.py")))
NAMES = PAGE.PUBLIC
PUBLIC = documented()


def signature(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return f": {next(base for base in thing.__mro__ if base.__module__ == 'builtins').__name__}"
    if not (inspect.isfunction(thing) or name in NAMES):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name != "self" and parameter.kind is not parameter.VAR_KEYWORD
    ]
    is_result = any(parameter.name.startswith("_") for parameter in parameters)
    return "" if is_result else str(inspect.Signature(parameters))


def flags(words, command):
    for each in command.params:
        if each.param_type_name == "argument":
            name = each.name.upper() + "..." * (each.nargs < 0)
            yield f"{words} {name if each.required else f'[{name}]'}"
        elif not each.hidden:
            value = "" if each.is_flag else " VALUE" + "..." * each.multiple
            default = f" = {each.default}" if each.default and not each.is_flag else ""
            yield f"{words} {' '.join(each.opts + each.secondary_opts)}{value}{default}"


def surface():
    yield from (name + signature(name, thing) for name, thing in PUBLIC.items())
    yield from (f"family={name!r}" for name in FAMILIES)
    yield from (f"link={name!r}" for name in LINKS)
    yield from (f"solver={name!r}" for name in SOLVERS)
    root = typer.main.get_command(app)
    yield from flags("$ cumulant", root)
    for name, command in sorted(root.commands.items()):
        yield from flags(f"$ cumulant {name}", command)


def test_the_public_names_signatures_and_flags_are_those_promised():
    assert NAMES - PUBLIC.keys() == set()
    assert list(surface()) == (SAVED / "public.txt").read_text(encoding="utf-8").splitlines()


def test_the_api_page_is_up_to_date():
    """`python scripts/api_page.py` writes it. Spacing is free, as it differs among Pythons."""
    assert (ROOT / "docs" / "api.md").read_text("utf-8").split() == PAGE.page().split()


def test_everything_public_has_a_docstring():
    fields = {name for name, thing in PUBLIC.items() if thing is None}  # their class describes them
    assert [name for name in PUBLIC.keys() - fields if not PUBLIC[name].__doc__] == []


def test_every_public_name_and_method_has_an_example():
    """pytest runs them, as it runs every example in the source."""
    examples = doctest.DocTestParser().get_examples
    names = NAMES | {name for name, thing in PUBLIC.items() if inspect.isfunction(thing)}
    assert [name for name in names if not examples(PUBLIC[name].__doc__ or "")] == []


@pytest.mark.parametrize(
    "code", ["import cumulant", "import cumulant; cumulant.glm", "cli.main(['--help'])"]
)
def test_a_start_loads_no_heavy_library(code):
    setup = "from cumulant import cli" if "cli" in code else ""
    script = f"{setup}\n{code}\nimport sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").split()
    assert "cumulant" in loaded
    assert not {"numba", "sympy", "pyarrow", "matplotlib"} & set(loaded)


@pytest.mark.parametrize("name", ["version_1_conditions", "version_1_precision"])
def test_sql_does_not_give_an_old_models_conditions_todays_meaning(name):
    with pytest.raises(ValueError, match="version 1"):
        opened(name)[0].to_sql()


if __name__ == "__main__":
    print(*surface(), sep="\n")
