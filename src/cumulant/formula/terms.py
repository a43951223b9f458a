"""From a formula's syntax tree to its terms, by the algebra of Wilkinson and Rogers (1973)."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Literal, NamedTuple, TypeAlias

from cumulant.formula.parser import ONE, ZERO, Bar, Chain, Dot, Node, Number, Sloped, Tilde
from cumulant.formula.syntax import Atom
from cumulant.support.errors import FormulaError

MOST_TERMS = 20_000
_MOST_PRODUCTS = 300_000  # bounds the work, where many products give few different terms
_TOO_MANY = (
    f"The formula expands past the limit of {MOST_TERMS:,} terms. Use fewer interactions, or build "
    "the matrix and use cm.glm_arrays."
)

# Products of atoms in the order written. The key is a set, so that x:z and z:x are one term.
_Products: TypeAlias = dict[frozenset[Atom], tuple[Atom, ...]]
Role: TypeAlias = Literal["fixed", "offset", "absorbed", "random", "smooth", "strata"]


@dataclass(frozen=True)
class Term:
    """A fixed term is a product of atoms, and has coefficients; an offset is added as it is.

    In an absorbed or a random term, the first atom is the grouping, and `label` is its name for
    users. Each level has its own coefficients for the terms `effects`, whose atoms follow the
    first. A smooth's label is its call. The matched sets of "strata" take the intercept's place,
    and have no coefficients.
    """

    atoms: tuple[Atom, ...]
    role: Role = "fixed"
    label: str = ""
    effects: tuple[Term, ...] = ()
    is_correlated: bool = True

    @property
    def name(self) -> str:
        return self.label or ":".join(atom.name for atom in self.atoms)

    def __iter__(self) -> Iterator[Atom]:
        return iter(self.atoms)


INTERCEPT = Term(())


class Formula(NamedTuple):
    responses: tuple[Atom, ...]
    terms: list[Term]  # main effects come before interactions


def expand(
    tree: Tilde,
    others: Callable[[Sequence[Atom]], Iterable[str]],
    functions: Collection[str] = (),
    resolve: Callable[[str], str] = str,
) -> Formula:
    """`others` gives the columns that `.` stands for, from the responses and the groupings.

    `functions` are the names of the user's own functions. `resolve` gives the data's spelling of a
    column that a minus sign removes, and refuses one that the data lacks.
    """

    def dot() -> Iterator[tuple[Atom, ...]]:
        factors = (a.group if isinstance(a, Sloped) else a for a in chain(*after_bar))
        taken = [*responses, *_groupings(tree.right), *(a for a in factors if a.is_column)]
        return ((Atom.column(name),) for name in others(taken))

    left = products_of(tree.left)
    if not left or any(len(atoms) != 1 for atoms in left) or not _only_adds(tree.left):
        raise FormulaError(
            "The left of ~ must be a column or a function of columns, or several joined by +. Put "
            "arithmetic inside I(), as in I(claims / years)."
        )
    responses = tuple(atom for (atom,) in left)
    after_bar = products_of(tree.absorbed)
    expander = Expander(dot, resolve)
    right = expander.expand(tree.right)
    by_order = sorted(right.values(), key=len)
    terms = [term for atoms in by_order for term in _terms(atoms, expander, functions)]
    if tree.absorbed != ZERO:
        terms += _absorbed(after_bar)
    for atom in responses:
        is_inside = any(t.label == atom.name or (t.label and atom in t.atoms) for t in terms)
        if frozenset([atom]) in right or is_inside:
            raise FormulaError(f"The response {atom.name!r} is also on the right of ~. Remove it.")
    _require_distinct([term for term in terms if term.role == "smooth"])
    if any(len(atoms) == 1 and atoms[0].function == "offset" for atoms in expander.not_found):
        raise FormulaError("To subtract an offset, put the sign inside it, as in + offset(-x).")
    return Formula(responses, terms)


def products_of(node: Node, dot: Sequence[tuple[Atom, ...]] = ()) -> list[tuple[Atom, ...]]:
    """One side of a formula as products of atoms, of which the intercept is the empty one."""
    return list(Expander(lambda: dot).expand(node).values())


def _terms(atoms: tuple[Atom, ...], expander: Expander, functions: Collection[str]) -> list[Term]:
    """The terms that one product stands for, each with its role."""
    for atom in atoms:
        if atom.function in ("s", "te") and atom.function not in functions:
            if len(atoms) > 1:
                raise FormulaError(
                    f"{atom.name} cannot be part of an interaction. For a curve at each level of g "
                    "write s(x, by=g), and for a surface te(x, z)."
                )
            return [Term(_variables_in(atom), "smooth", atom.name)]
        if atom.function == "strata" and "strata" not in functions:
            assert isinstance(atom.node, ast.Call)
            if len(atoms) > 1 or not (columns := _variables_in(atom)) or atom.node.keywords:
                raise FormulaError(
                    "strata() takes the columns that number the matched sets, and stands by "
                    "itself, as in case ~ x + strata(set)."
                )
            return [replace(_grouped(columns, "strata", ()), label=atom.name)]
        if isinstance(atom, Sloped):
            raise FormulaError(f"{atom.name} goes after a bar, as in y ~ x | {atom.name}.")
        if len(atoms) > 1 and (isinstance(atom, Bar) or atom.function == "offset"):
            what = "A random effect" if isinstance(atom, Bar) else "An offset"
            raise FormulaError(
                f"{what} cannot be part of an interaction. Add it as a term of its own."
            )
        if isinstance(atom, Bar):
            return _random(atom, Expander(expander.dot, expander.resolve))
        if atom.function == "offset":
            return [Term(atoms, "offset")]
    return [Term(atoms)]


def _groupings(node: Node) -> list[Atom]:
    """The atoms that give the groups of any random effects and matched sets."""
    if isinstance(node, Atom) and node.function == "strata":
        return list(_variables_in(node))
    if isinstance(node, Bar):
        return [atom for atoms in products_of(node.groups) for atom in atoms]
    parts = [node.first, *(part for _, part in node.steps)] if isinstance(node, Chain) else []
    return [atom for part in parts for atom in _groupings(part)]


def _variables_in(atom: Atom) -> tuple[Atom, ...]:
    """The arguments of s(), te() or strata() that are data, with any `by` last."""
    assert isinstance(atom.node, ast.Call)
    nodes = [*atom.node.args, *(item.value for item in atom.node.keywords if item.arg == "by")]
    atoms = tuple(Atom.expression(ast.unparse(node)) for node in nodes)
    if len(set(atoms)) < len(atoms) or any(isinstance(node, ast.Constant) for node in nodes):
        raise FormulaError(
            f"{atom.name} takes different columns, and settings by name, as in s(x, k=20)."
        )
    return atoms


def _require_distinct(smooths: Iterable[Term]) -> None:
    """Smooths that differ only in their settings would give curves of the same name."""
    seen: dict[tuple[object, ...], Term] = {}
    for term in smooths:
        call = Atom.expression(term.label)
        assert isinstance(call.node, ast.Call)
        first = seen.setdefault((call.function, len(call.node.args), term.atoms), term)
        if first is not term:
            raise FormulaError(f"{first.label} and {term.label} are the same smooth. Keep one.")


def _random(bar: Bar, expander: Expander) -> list[Term]:
    effects, groups = (expander.expand(side).values() for side in (bar.effects, bar.groups))
    inside = (atom for atoms in (*effects, *groups) for atom in atoms)
    if not (effects and groups and all(groups)) or not all(map(_is_plain, inside)):
        raise FormulaError(
            f"{bar.name} needs effects before its bar and groups after it, as in (1 + x | g)."
        )
    own = tuple(Term(atoms) for atoms in sorted(effects, key=len))
    return [
        replace(_grouped(atoms, "random", own), is_correlated=bar.is_correlated) for atoms in groups
    ]


def _absorbed(products: Collection[tuple[Atom, ...]]) -> list[Term]:
    """One term for each grouping, with all the slopes that are asked of it."""
    slopes: dict[frozenset[Atom], tuple[list[Atom], dict[Atom, None]]] = {}
    for atoms in products or [()]:
        groups = [atom.group if isinstance(atom, Sloped) else atom for atom in atoms]
        if not groups or not all(map(_is_plain, groups)):
            raise FormulaError(
                "After the bar come the factors to absorb, as in y ~ x | firm + year. Offsets and "
                "random effects go before it."
            )
        own = slopes.setdefault(frozenset(groups), (groups, {}))[1]
        own |= {x: None for atom in atoms if isinstance(atom, Sloped) for x in atom.slopes}
    return [
        _grouped(groups, "absorbed", (INTERCEPT, *(Term((_call("center", [x]),)) for x in own)))
        for groups, own in slopes.values()
    ]


def _is_plain(atom: Atom) -> bool:
    return type(atom) is Atom and atom.function != "offset"


def _grouped(groups: Sequence[Atom], role: Role, effects: tuple[Term, ...]) -> Term:
    """A grouping is a factor whatever its type. Several give a level for each combination."""
    factors = [atom if atom.function == "C" else _call("C", [atom]) for atom in groups]
    group = factors[0] if len(factors) == 1 else _call("interaction", factors)
    atoms = dict.fromkeys([group, *(atom for term in effects for atom in term)])
    return Term(tuple(atoms), role, ":".join(atom.name for atom in groups), effects)


def _call(function: str, atoms: Sequence[Atom]) -> Atom:
    inside = (ast.unparse(atom.node) for atom in atoms)
    return Atom.expression(f"{function}({', '.join(inside)})")


def _only_adds(node: Node) -> bool:
    steps = node.steps if isinstance(node, Chain) else ()
    return all(operator == "+" and _only_adds(operand) for operator, operand in steps)


def _distinct(products: Iterable[tuple[Atom, ...]]) -> _Products:
    distinct: _Products = {}
    for atoms in products:
        distinct.setdefault(frozenset(atoms), atoms)
    return distinct


class Expander:
    """Applies the operators. `dot` gives the products that `.` stands for, and `resolve` the data's
    spelling of a column."""

    def __init__(
        self, dot: Callable[[], Iterable[tuple[Atom, ...]]], resolve: Callable[[str], str] = str
    ) -> None:
        self.dot, self.resolve = dot, resolve
        self.n_products = 0
        self.n_intercepts_removed = 0
        self.not_found: list[tuple[Atom, ...]] = []  # what a minus sign had no term to remove for

    def expand(self, node: Node) -> _Products:
        match node:
            case Atom():
                return _distinct([(node,)])
            case Number():
                return _distinct([()] if node == ONE else [])
            case Dot():
                return _distinct(self.dot())
            case Chain():
                products = self.expand(node.first)
                for operator, operand in node.steps:
                    products = self.apply(operator, products, operand)
                    if len(products) > MOST_TERMS:
                        raise FormulaError(_TOO_MANY)
                return products

    def apply(self, operator: str, left: _Products, operand: Node) -> _Products:
        """A sum changes `left` in place, so that its time grows only in step with its length."""
        if operator in ("**", "^"):
            assert isinstance(operand, Number)
            return self.power(left, operator, operand.text)
        if operand == ZERO:  # + 0 means - 1, and - 0 means + 1
            operator, operand = "+" if operator == "-" else "-", ONE
        removed_before = self.n_intercepts_removed
        right = self.expand(operand)
        if operator == "+":
            if self.n_intercepts_removed > removed_before:  # as in R, y ~ g / (x - 1) has none
                left.pop(frozenset(), None)
            for key, atoms in right.items():
                left.setdefault(key, atoms)
            return left
        if operator == "-":
            self.n_intercepts_removed = removed_before + (frozenset() in right)
            for key, atoms in right.items():
                if left.pop(key if key in left else self._respelt(key), None) is None and atoms:
                    self.not_found.append(atoms)
            return left
        if operator == ":":
            return self.cross(left, right)
        if operator == "*":
            return _distinct([*left.values(), *right.values(), *self.cross(left, right).values()])
        # Nesting: (a + b) / c is a + b + a:b:c, and so is c %in% (a + b).
        outer, inner = (left, right) if operator == "/" else (right, left)
        whole = tuple(dict.fromkeys(atom for atoms in outer.values() for atom in atoms))
        return _distinct([*outer.values(), *self.cross(_distinct([whole]), inner).values()])

    def _respelt(self, atoms: frozenset[Atom]) -> frozenset[Atom]:
        return frozenset(Atom.column(self.resolve(a.name)) if a.is_column else a for a in atoms)

    def power(self, base: _Products, operator: str, order: str) -> _Products:
        """All the interactions of up to `order` terms."""
        if len(base) == 1 and int(order) > 1:
            name = ":".join(atom.name for atom in next(iter(base.values())))
            raise FormulaError(
                f"In a formula, {name}{operator}{order} is just {name}. For the power, write "
                f"I({name} ** {order})."
            )
        products = base
        for _ in range(min(int(order), len(base)) - 1):
            products = self.cross(products, base)
        return products

    def cross(self, left: _Products, right: _Products) -> _Products:
        self.n_products += len(left) * len(right) + sum(map(len, left)) // 4
        if self.n_products > _MOST_PRODUCTS:
            raise FormulaError(_TOO_MANY)
        pairs = product(left.values(), right.values())
        return _distinct(tuple(dict.fromkeys(a + b)) for a, b in pairs)


def as_grouping(column: str) -> Atom:
    """A column of any type as a factor."""
    return _call("C", [Atom.column(column)])
