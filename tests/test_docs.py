"""The manual and the README are true: their examples run, and print what they show."""

import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from cumulant.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    """Each block's code, with the number of lines above it."""
    text = page.read_text(encoding="utf-8")
    pattern = rf"^( *)```{language}\n(.*?)^\1```"
    return [
        (text.count("\n", 0, match.start(2)), textwrap.dedent(match[2]))
        for match in re.finditer(pattern, text, re.MULTILINE | re.DOTALL)
    ]


def pages_with(language):
    return [pytest.param(page, id=page.stem) for page in PAGES if blocks(page, language)]


@pytest.fixture(autouse=True)
def _beside_the_example_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["example", "--output", "voters.csv"])


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run_and_print_what_is_shown(page, monkeypatch, capsys):
    """A text block straight after an example is its output."""
    module, outputs = types.ModuleType("example"), dict(blocks(page, "text"))
    monkeypatch.setitem(sys.modules, "example", module)
    try:
        for above, code in blocks(page, "python"):
            capsys.readouterr()
            exec(compile("\n" * above + code, str(page), "exec"), vars(module))
            if shown := outputs.get(above + code.count("\n") + 3):
                assert comparable(capsys.readouterr().out) == comparable(shown), code
    finally:
        plt.close("all")


@pytest.mark.parametrize("contents", [ROOT / "README.md", ROOT / "docs" / "index.md"])
def test_every_page_is_in_the_contents(contents):
    listed = re.findall(r"(?m)^\| \[.*?\]\((?:docs/)?(.*?)\)", contents.read_text(encoding="utf-8"))
    assert {*listed, "index.md", "README.md"} == {page.name for page in PAGES}


def comparable(text):
    """Without what depends on the solver's path, or on the last digits of arithmetic."""
    text = re.sub(r"(?m)^Solver .*$", "Solver", text)
    return re.sub(r"(\.\d{4})\d{6,}", r"\1", text).split()


@pytest.mark.parametrize("page", pages_with("console"))
def test_commands_print_what_is_shown(page, capsys):
    """A line of three dots stands for the rest of the output."""
    for _, session in blocks(page, "console"):
        for step in re.split(r"(?m)^\$ ", session.replace("\\\n", ""))[1:]:
            command, _, shown = step.partition("\n")
            program, *arguments = shlex.split(command)
            assert program == "cumulant"
            assert (main(arguments) != 0) == shown.startswith("Error")
            output = capsys.readouterr()
            shown, cut, _ = shown.partition("\n...\n")
            expected, printed = comparable(shown), comparable(output.err + output.out)
            assert printed[: len(expected) if cut else None] == expected, command
