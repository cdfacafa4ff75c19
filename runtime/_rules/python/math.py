"""`math` and `cmath`, which give Python's numbers, and raise outside their domains."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph import dispatch
from ..._graph.convert import as_var
from ..._graph.dispatch import CALLS, instead_of
from ..._graph.engine import glue
from ..._graph.op import rule_named
from ..._graph.var import Var, python_number, whole_number
from ..._ops import SINGLE_OPS, lookups
from ..._ops.elementwise import Composed, make_complex
from ..._ops.special import special
from ..._ops.ties import watch_closeness, watched_sign
from ..._tracer import item_hooks, operands
from ..._tracer.float_errors import check_function, is_surely_finite
from ..._tracer.registry import callee, served_as, special_method
from ..._tracer.spellings import Operation
from .builtins import as_complex, as_float

Function = Callable[..., Any]
Errors = tuple[type[Exception], ...]

_RENAMED = {"pow": "power", "lgamma": "gammaln", "phase": "angle"}
# For their usual arguments:
_SINGLE_OPS: dict[Any, Any] = {math.log: np.log, math.hypot: np.hypot, math.copysign: np.copysign}
_NEVER_RAISING = "asinh atan atan2 cbrt degrees fabs isfinite isinf isnan nextafter radians tanh"
_HAS_DOMAIN = "acos acosh asin atanh cos fmod log10 log1p log2 sin sqrt tan"
_MAY_OVERFLOW = "cosh exp exp2 expm1 sinh"
_EITHER = (ValueError, OverflowError)
_ERRORS: dict[str, Errors] = {
    **dict.fromkeys(_NEVER_RAISING.split(), ()),
    **dict.fromkeys(_HAS_DOMAIN.split(), (ValueError,)),
    **dict.fromkeys(_MAY_OVERFLOW.split(), (OverflowError,)),
    **{"phase": (), "pow": _EITHER},
}


def _define(
    function: Function, on_vars: Function, convert: Function = as_float, *, errors: Errors = ()
) -> None:
    is_real = convert is as_float
    rule = SINGLE_OPS.get(_SINGLE_OPS.get(function, on_vars)) if is_real else None
    is_test = is_real and function.__name__ in ("isfinite", "isinf", "isnan")
    operation = Operation.TAKES_SIGN if function is math.copysign else is_test
    on_vars = dispatch.on_vars(on_vars) or on_vars  # which saves NumPy's own dispatch
    if function is math.pow:
        rule = rule_named("power").address

    def compute(inputs: list[Var], options: dict[str, Any]) -> Any:
        result = on_vars(*inputs, **options)
        if errors and not is_surely_finite(result):
            check_function(function, errors, inputs, result)
        return tuple(map(python_number, result)) if type(result) is tuple else python_number(result)

    @served_as("function of numbers", function, None if is_test else rule, operation)
    def call(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Var:  # the usual case, which no journal need see
            return glue.call_at_full_speed(compute, [convert(args[0])], options)
        if operands.NUMBERS.issuperset(map(type, args)):
            return function(*args, **options)
        numbers = [x if isinstance(x, (str, bytes)) else convert(x) for x in args]
        if not operands.any_active(numbers):
            return function(*numbers, **options)
        return compute([as_var(x) for x in numbers], options)


def _log(x: Var, base: Var | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _hypot(*coordinates: Var) -> Any:
    return functools.reduce(CALLS[np.hypot].on_vars, coordinates[1:], abs(coordinates[0]))


def _isclose(a: Var, b: Var, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    rel_tol, abs_tol = operands.lower((rel_tol, abs_tol))
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    is_close = (a == b) | (abs(a - b) <= allowed) & np.isfinite(a) & np.isfinite(b)
    return watch_closeness((a, b), is_close)


def _remainder(x: Var, y: Var) -> Any:
    rest = np.fmod(x, 2 * y)
    return rest - np.rint(rest / y) * y


def _frexp(x: Var) -> tuple[Var, Var]:
    mantissa, exponent = lookups.frexp(x)
    return mantissa, exponent.astype(int)


for _module, _convert in ((math, as_float), (cmath, as_complex)):
    for _name, _errors in _ERRORS.items():
        if hasattr(_module, _name):
            _on_vars = getattr(np, _RENAMED.get(_name, _name))
            _define(getattr(_module, _name), _on_vars, _convert, errors=_errors)
    _define(_module.log, _log, _convert, errors=(ValueError,))
    _define(_module.isclose, _isclose, _convert)
for _name in ("erf", "erfc", "gamma", "lgamma"):
    _on_vars = functools.partial(special, _RENAMED.get(_name, _name))
    _define(getattr(math, _name), _on_vars, errors=_EITHER if "gamma" in _name else ())
_define(math.copysign, lambda x, y: watched_sign(y, np.copysign(x, y)))
_define(math.hypot, _hypot)
_define(math.remainder, _remainder, errors=(ValueError,))
_define(math.modf, np.modf)
_define(math.frexp, _frexp)
_define(math.ulp, lambda x: np.spacing(abs(x)))
_define(cmath.polar, lambda z: (abs(z), np.angle(z)), as_complex)
_define(cmath.rect, lambda r, phi: make_complex(r * np.cos(phi), r * np.sin(phi)))
if hasattr(math, "fma"):  # Python 3.13
    _define(math.fma, lambda x, y, z: x * y + z)


def _rounding(function: Function, name: str) -> None:
    @served_as("function of numbers", function, operation=True)
    def call(x: Any, /) -> Any:
        method = special_method(x, name)
        if method or not operands.any_active([x]):
            return method() if method else function(x)
        return whole_number(getattr(np, function.__name__)(as_float(x)))


for _function in (math.ceil, math.floor, math.trunc):
    _rounding(_function, f"__{_function.__name__}__")


@instead_of(math.ldexp)
def _ldexp(x: Any, i: Any, /) -> Any:
    if not operands.any_active((x, i)):
        return math.ldexp(x, i)
    inputs = [as_var(operands.lower(value)) for value in (as_float(x), i)]
    result = CALLS[np.ldexp].on_vars(*inputs)
    check_function(math.ldexp, (OverflowError,), inputs, result)
    return python_number(result)


def _exact_total(terms: Var) -> Var:
    return lookups.Lookup("fsum", lambda x: math.fsum(x.tolist()))([terms], (1,), terms.dtype)


_exact_sum = Composed("fsum", _exact_total, 1)


@instead_of(math.fsum)
def _fsum(seq: Any, /) -> Any:
    terms = list(map(callee(float), item_hooks.iterable(seq)))
    if not operands.any_active(terms):
        return math.fsum(terms)
    return python_number(_exact_sum(operands.lower(callee(np.array)(terms)))[0])


@instead_of(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(callee(operator.mul), item_hooks.iterable(iterable), start)


def _pairs(op: str, p: Any, q: Any) -> list[tuple[Any, Any]]:
    first, second = list(item_hooks.iterable(p)), list(item_hooks.iterable(q))
    if len(first) != len(second):
        raise ValueError(f"{op}: the lengths are {len(first)} and {len(second)}; make them equal")
    return list(zip(first, second))


@instead_of(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    return callee(math.hypot)(*(as_float(a) - as_float(b) for a, b in _pairs("dist", p, q)))


def _sumprod(p: Any, q: Any, /) -> Any:
    pairs = _pairs("sumprod", p, q)
    if not operands.any_active(pairs):
        return math.sumprod([a for a, _ in pairs], [b for _, b in pairs])  # type: ignore[attr-defined]
    return callee(sum)(callee(operator.mul)(a, b) for a, b in pairs)


if hasattr(math, "sumprod"):  # Python 3.12
    instead_of(math.sumprod)(_sumprod)
