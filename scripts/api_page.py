"""Write docs/api.md from the docstrings, in the order of api_outline.md.

There, a line `::: cumulant.glm` stands for that name's signature and docstring, and
`::: cumulant.Fit.*` for a class and the members that it defines.
"""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

import cumulant
import cumulant.sklearn

ENTRY = re.compile(r"^::: ([\w.]+\w)(\.\*)?$", re.MULTILINE)
EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
PUBLIC = {
    f"{module.__name__}.{name}"
    for module in (cumulant, cumulant.sklearn)
    for name in module.__all__
}
WIDTH = 88
OUTLINE = Path(__file__).with_name("api_outline.md").read_text(encoding="utf-8")
NOTICE = "<!-- Written by scripts/api_page.py from the docstrings. -->\n\n"


def page() -> str:
    return NOTICE + ENTRY.sub(lambda match: entry(match[1], bool(match[2])), OUTLINE)


def entry(path: str, with_members: bool) -> str:
    thing = pkgutil.resolve_name(path)
    name = thing.__name__
    parts = [f"### {name}"]
    if path in PUBLIC and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        parts.append(call(re.sub(r"^cumulant\.(?!sklearn)", "cm.", path), thing))
    parts.append(described(thing))
    if with_members:
        parts += members(thing)
    return "\n\n".join(filter(None, parts))


def own_members(kind: type) -> dict[str, Any]:
    """The public methods and properties that a class, or a private base beside it, defines."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if base is kind or (base.__name__.startswith("_") and base.__module__ == kind.__module__)
        for name, member in vars(base).items()
        if not name.startswith("_") and (isinstance(member, property) or inspect.isfunction(member))
        if not name.endswith("_request")  # scikit-learn adds these
    }


def members(kind: type) -> list[str]:
    """A table of the properties, then a section for each method."""
    own = own_members(kind)
    rows = [
        f"| `{name}` | {' '.join(EXAMPLE.sub('', inspect.getdoc(member) or '').split())} |"
        for name, member in own.items()
        if isinstance(member, property)
    ]
    parts = ["\n".join(["| Attribute | Holds |", "| --- | --- |", *rows])] if rows else []
    for name, member in own.items():
        if inspect.isfunction(member):
            parts += [f"#### {kind.__name__}.{name}", call(name, member), described(member)]
    return parts


def call(name: str, function: Any) -> str:
    """The signature without its annotations. A result's class, which users never call, has none."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.kind is not parameter.VAR_KEYWORD
    ]
    if any(parameter.name.startswith("_") for parameter in parameters):
        return ""
    first, *rest = f"{name}{inspect.Signature(parameters)}".split(", ")
    lines = [first]
    for part in rest:
        fits = len(lines[-1]) + len(part) + 2 <= WIDTH
        lines[-1] += f", {part}" if fits else ","
        lines += [] if fits else [f"    {part}"]
    return "\n".join(["```py", *lines, "```"])


def described(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "").replace(">>> import cumulant as cm\n", "")
    return EXAMPLE.sub(lambda match: f"```pycon\n{match[0]}\n```", text)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "api.md").write_text(page(), encoding="utf-8")
