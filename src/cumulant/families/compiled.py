"""SymPy expressions as functions of arrays, accurate wherever the mathematics is finite.

The expressions become one list of steps, in which a common part appears once. NumPy runs the steps
and keeps a bound on the rounding error (a running error analysis; Higham 2002). The rows that
overflow, cancel or meet 0/0 are run again in mpmath, with as many digits as that bound asks for.
"""

from __future__ import annotations

import functools
import math
import operator
import threading
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import mpmath  # type: ignore[import-untyped, unused-ignore]
import numpy as np
import sympy
from scipy import special

from cumulant.families.interpolation import interpolated
from cumulant.support.errors import FormulaError
from cumulant.support.types import Array

Expression: TypeAlias = Any

_BITS = (192, 1152, 3456)
_NUDGE = 2.0**-100
_TINY = np.finfo(float).tiny
_MP, _MP_LOCK = mpmath.MPContext(), threading.Lock()  # the precision is state of the context


class Constant(sympy.Symbol):  # type: ignore[misc]
    """A number, named by its digits, on which SymPy attempts no arithmetic."""


class Abs(sympy.Function):  # type: ignore[misc]
    """The absolute value of a real number. SymPy's own allows for a complex one."""

    def fdiff(self, argindex: int = 1) -> Expression:
        return self.args[0] / self


class ScaledBessel(sympy.Function):  # type: ignore[misc]
    """besseli(order, x) / exp(abs(x)), which never overflows."""


def _scaled_bessel(x: Any, order: float) -> Any:
    return special.i0e(x) if order == 0 else special.i1e(x) if order == 1 else special.ive(order, x)


def _polygamma(x: Any, order: float) -> Any:
    x = np.where(x > 0, x, np.nan)  # SciPy would count its way up from a negative x
    return special.zeta(2, x) if order else special.psi(x)


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Treat a huge argument as infinite, since mpmath would work for ever on exp(exp(1e9))."""
    return lambda x, *rest: function(x if abs(x) < 1e305 else x * _MP.inf, *rest)


_ARITHMETIC: dict[str, Any] = {"Add": operator.add, "Mul": operator.mul, "Pow": pow, "Abs": abs}
_NUMPY: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tan")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "gamma", "loggamma")},
    "cot": lambda x: 1 / np.tan(x),
    "polygamma": _polygamma,
    "ScaledBessel": _scaled_bessel,
}
_MPMATH: dict[str, Callable[..., Any]] = {
    **{name: _bounded(getattr(_MP, name)) for name in _NUMPY if hasattr(_MP, name)},
    **_ARITHMETIC,
    "log": _MP.log,
    "polygamma": _bounded(lambda x, order: _MP.psi(int(order), x)),
    "ScaledBessel": _bounded(lambda x, order: _MP.besseli(order, x) * _MP.exp(-abs(x))),
}


class _Number(NamedTuple):
    value: Any
    error: Any  # a bound on the relative error, in roundings; a plain 0 where it is exact


class Compiled:
    """Each expression's `tolerance` is in roundings: 1e5 leaves about eleven digits."""

    def __init__(
        self, expressions: Sequence[Expression], variables: Sequence[str], tolerance: Any = 1e5
    ) -> None:
        self._slots: dict[Any, int] = {sympy.Symbol(name): i for i, name in enumerate(variables)}
        self._steps: list[tuple[str, Any]] = []
        self._nonnegative: set[int] = set()  # the slots that must not be negative
        self._outputs = [self._slot(_without_bessel(each)) for each in expressions]
        tolerances = np.broadcast_to(tolerance, len(expressions)).tolist()
        self._tolerances = dict(sorted(zip(self._outputs, tolerances, strict=True), reverse=True))

    def __call__(self, x: Array, wanted: Any = True) -> list[Array]:
        """Each expression at the columns of x, or NaN. The arrays may be shared: only read them."""
        values, trusted, real = self.in_double(x)
        valid = real & wanted
        if _everywhere(trusted & valid):
            return values
        table = np.where(valid, values, np.nan)
        redo = valid & np.logical_not(trusted) & np.isfinite(x).all(axis=0)
        if redo.any():
            table[:, redo] = interpolated(self._value_or_limit, x[:, redo])
        return list(table)

    def in_double(self, x: Array) -> tuple[list[Array], Any, Any]:
        """The values, and two masks: where all are accurate, and where all are real numbers."""
        numbers = [_Number(row, 0) for row in np.asarray(x, dtype=float)]
        faults: list[str] = []
        with np.errstate(
            all="ignore", over="call", under="call", call=lambda kind, _: faults.append(kind)
        ):
            for name, operands in self._steps:
                faults.clear()
                if name == "number":
                    value = np.float64(operands)
                    numbers.append(_Number(value, int(Fraction(value) != operands)))
                    continue
                value, error = _step(_NUMPY, name, [numbers[i] for i in operands], 0.0)
                if faults:
                    error = np.where((abs(value) > _TINY) & np.isfinite(value), error, np.inf)
                numbers.append(_Number(value, error))
        trusted: Any = True
        real: Any = True
        for slot, tolerance in self._tolerances.items():
            value, error = numbers[slot]
            for check in (np.isfinite(value), error <= tolerance):
                if not _everywhere(check):
                    trusted = trusted & check
        for slot in self._nonnegative:
            real = real & ~(numbers[slot].value < 0)
        values = [numbers[slot].value for slot in self._outputs]
        return [v if np.ndim(v) else np.full(x.shape[1], v) for v in values], trusted, real

    def _slot(self, node: Expression) -> int:
        if node not in self._slots:
            self._slots[node] = self._compile(node)
        return self._slots[node]

    def _emit(self, name: str, operands: Any) -> int:
        key = name, operands
        if key not in self._slots:
            inputs = sum(type(each) is sympy.Symbol for each in self._slots)
            self._slots[key] = inputs + len(self._steps)
            self._steps.append(key)
        return self._slots[key]

    def _compile(self, node: Expression) -> int:
        name, arguments = type(node).__name__, node.args
        if node.is_Rational or isinstance(node, Constant):
            return self._emit("number", Fraction(str(node)))
        if node.is_NumberSymbol:
            return self._emit("number", Fraction(str(node.evalf(1000))))
        if name not in _NUMPY:
            raise FormulaError(f"The family's expressions lead to {name}, which is not supported.")
        if name == "Pow" and not all(isinstance(s, Constant) for s in node.exp.free_symbols):
            logarithm = self._slot(sympy.log(node.base, evaluate=False))
            return self._emit("exp", (self._emit("Mul", (logarithm, self._slot(node.exp))),))
        if name in ("polygamma", "ScaledBessel"):
            arguments = arguments[::-1]  # the order goes last, as an exponent does
        slots = [self._slot(each) for each in arguments]
        if name in ("Add", "Mul"):
            return functools.reduce(lambda a, b: self._emit(name, (a, b)), slots)
        is_root = name == "Pow" and not node.exp.is_Integer
        if is_root or name in ("log", "gamma", "loggamma", "polygamma"):
            self._nonnegative.add(slots[0])
        return self._emit(name, tuple(slots))

    def _value_or_limit(self, point: Array) -> Array:
        """The values at one point, or their limits there."""
        with _MP_LOCK:
            values = self._in_mpmath(point, 0)
            if np.isnan(values).any():
                near = np.array([self._in_mpmath(point, side * _NUDGE) for side in (1, -1, 2, -2)])
                for i in np.flatnonzero(np.isnan(values)):
                    nearby = near[np.isfinite(near[:, i]), i]
                    if len(nearby) > 1 and np.allclose(nearby, nearby[0], rtol=1e-13, atol=1e-13):
                        values[i] = nearby.mean()
        return values

    def _in_mpmath(self, point: Array, nudge: float) -> Array:
        values = np.full(len(self._outputs), np.nan)
        for bits in _BITS:
            _MP.prec = bits
            rounding = _MP.ldexp(1, -bits)
            numbers = [
                _Number(_MP.mpf(x) + nudge * math.sqrt(i + 1), int(nudge != 0))
                for i, x in enumerate(point.tolist())
            ]
            for name, operands in self._steps:
                numbers.append(_mpmath_step(name, operands, numbers, rounding))
            pending = False
            for i, slot in enumerate(self._outputs):
                value, error = numbers[slot]
                if error * rounding < 1e-16 or abs(value) * error * rounding < _TINY:
                    values[i] = float(value) if error * rounding < 1e-16 else 0.0
                else:
                    pending = pending or not _MP.isnan(value)
            if not pending:
                break
        return values


def _everywhere(check: Any) -> bool:
    """np.all, without the overhead that would show beside a single exponential."""
    return bool(check.all() if isinstance(check, np.ndarray) else check)


def _mpmath_step(name: str, operands: Any, numbers: list[_Number], rounding: Any) -> _Number:
    if name == "number":
        value = _MP.mpf(operands.numerator) / operands.denominator
        return _Number(value, int(operands.denominator.bit_count() > 1))
    (x, error), (other, other_error) = numbers[operands[0]], numbers[operands[-1]]
    try:
        value, bound = _step(_MPMATH, name, [numbers[i] for i in operands], rounding)
    except (ArithmeticError, TypeError, ValueError, _MP.NoConvergence):
        value = None
    if not isinstance(value, _MP.mpf):
        return _Number(_MP.nan, _MP.nan)
    if name == "Pow" and other < 0 and error * rounding > 0.01:
        return _Number(value, _MP.inf)  # a division by noise could give anything
    unrounded = name == "Add" and value - x == other and value - other == x
    unrounded |= name == "Mul" and x.bc + other.bc < _MP.prec  # bc counts the bits in use
    return _Number(value, 0 if unrounded and error == other_error == 0 else bound)


def _step(
    library: dict[str, Callable[..., Any]], name: str, operands: list[_Number], rounding: Any
) -> _Number:
    """One operation, and how much it magnifies the errors of its operands."""
    value = library[name](*(each.value for each in operands))
    (x, error), (other, other_error) = operands[0], operands[-1]
    if all(type(each.error) is int and each.error == 0 for each in operands):
        return _Number(value, 1)
    if name in ("Mul", "Abs"):
        return _Number(value, error + other_error + 1)
    if name in ("Pow", "ScaledBessel", "exp"):
        return _Number(value, error * (abs(other) + (name == "ScaledBessel")) + 1)
    if name == "Add":
        absolute = abs(x) * error + abs(other) * other_error
    elif name == "log":
        absolute = error
    else:
        moved = library[name](x * (1 - 1e-8), *(each.value for each in operands[1:]))
        absolute = abs(moved - value) * 1e8 * error
    if rounding and not value:  # all digits have cancelled, and what stands for them is noise
        value = absolute * rounding
        if not value:
            return _Number(value, 0)
    return _Number(value, absolute / abs(value) + 1)


def _without_bessel(expression: Expression) -> Expression:
    """Bessel functions with their exponential growth set apart, so that SymPy cancels it."""
    if not expression.has(sympy.besseli):
        return expression
    scaled = expression.replace(sympy.besseli, lambda v, x: ScaledBessel(v, x) * sympy.exp(Abs(x)))
    return sympy.factor_terms(scaled).replace(sympy.log, _log_of_product)


def _log_of_product(product: Expression) -> Expression:
    growth = [f for f in sympy.Mul.make_args(product) if isinstance(f, sympy.exp)]
    return sympy.Add(*(f.exp for f in growth)) + sympy.log(product / sympy.Mul(*growth))
