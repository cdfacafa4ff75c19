"""NumPy's math ufuncs and their partial derivatives.

Each partial is written so that it neither cancels nor overflows where the true value is
representable: `expm1` uses `exp(x)` rather than `out + 1`, `arctan2` divides by `hypot` twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var
from .._graph.dispatch import CALLS, implements
from .._graph.flags import flags
from .._graph.op import Derivatives, Step
from .._graph.var import Var, VarLike
from .elementwise import Composed, OwnKernel, Partial, Ufunc, chain, scaler, where
from .kernels import cast
from .ties import false_with_alarm_at_zeros


def _define(ufunc: np.ufunc, *partials: Partial, **options: Any) -> Ufunc:
    op = implements(ufunc)(Ufunc(ufunc, *partials, **options))
    return op


def over_norm(x: Var, norm: Var) -> Var:
    """`x / norm`, and 0 where the norm is 0: the smallest subgradient of a norm at its kink."""
    is_zero = norm == 0
    # The derivative of 0 / 0 raises an alarm, which the Hessian of `norm(x) ** 2` needs.
    return where(is_zero, 0, x / (where(is_zero, 1, norm) if flags.check_finite else norm))


# ---- Arithmetic ----


class _FlatAtZero(Ufunc):
    """An op whose result does not depend on `y` where `x` is 0, as in `0 / y` and `0 ** y`. So a
    zero partial by `y` wins over an infinite derivative, as in `sqrt(t / y)` at `t = 0`."""

    def __init__(self, ufunc: np.ufunc, *partials: Partial, **options: Any) -> None:
        super().__init__(ufunc, *partials, **options)
        self.scalers[1] = scaler(partials[1], selects=True)


add = _define(np.add, 1, 1, linear="jointly")
_define(np.subtract, 1, -1, linear="jointly")
_define(np.negative, -1, linear="jointly")
_define(np.positive, 1, linear="jointly")
multiply = _define(np.multiply, lambda y: y, lambda x: x, linear="separately")
implements(np.divide)(
    _FlatAtZero(np.divide, lambda y: 1 / y, lambda y, out: -out / y, linear="in x", has_pole=True)
)
_define(np.reciprocal, lambda out: -square(out), has_pole=True)
square: Ufunc = _define(np.square, lambda x: 2 * x)
sqrt = _define(np.sqrt, lambda out: 0.5 / out, has_pole=True)
_define(np.cbrt, lambda out: (1 / 3) / square(out), has_pole=True)
hypot = _define(np.hypot, lambda x, out: over_norm(x, out), lambda y, out: over_norm(y, out))
floor_divide = _define(np.floor_divide, None, None)
remainder = _define(np.remainder, 1, lambda x, y: -floor_divide(x, y))
_define(np.fmod, 1, lambda x, y, out: rint((out - x) / y))
_ldexp: Ufunc = _define(np.ldexp, lambda y, out: _ldexp(out.dtype.type(1), y), None, linear="in x")

_POWER_PARTIALS: tuple[Callable[..., Var], ...] = (
    lambda x, y: chain(y, x ** (y - 1)),  # x ** 0 is constant, even at 0
    lambda x, out: out * log(where(x == 0, 1, x)),  # and so is 0 ** y
)
_power = _FlatAtZero(np.power, *_POWER_PARTIALS, has_pole=True)
implements(np.float_power)(_FlatAtZero(np.float_power, *_POWER_PARTIALS, has_pole=True))

# x ** (y - 1), from x, y and x ** y.
_lower_power = OwnKernel(
    "lower_power", lambda x, y: _POWER_PARTIALS[0](x, y - 1), _POWER_PARTIALS[1], None
)
# A power whose rule keeps the result, and so saves a second power. That pays unless the power is a
# few products and a square root.
_costly_power = Ufunc(
    np.power,
    lambda x, y, out: chain(y, _lower_power(x, y, out)),
    _POWER_PARTIALS[1],
    name="fractional power",
    has_pole=True,
)


def _by_products(x: Var, exponent: int) -> Var:
    """A power of integers. Products wrap around as NumPy's power does, and unlike it they fuse."""
    if exponent == 1:
        return x
    even = square(_by_products(x, exponent // 2))
    return multiply(even, x) if exponent % 2 else even


@implements(np.power)
def power(x: VarLike, y: VarLike, *, dtype: DTypeLike | None = None) -> Var:
    """`x` to the power `y`, elementwise."""
    if type(y) in (int, float) and isinstance(x, Var):
        if y == 2 and x.dtype.kind in "fc":
            return square.apply((x,), dtype)
        if x.dtype.kind in "iu" and type(y) is int and 2 <= y <= 127 and dtype is None:
            return _by_products(x, y)  # every integer dtype holds such an exponent
        if type(y) is float and y % 0.5 > 0 and x.dtype.char in "fd" and dtype is None:
            return _costly_power(x, y)
    return _power.apply((x, y), dtype)


@implements(np.divmod)
def divmod(x: VarLike, y: VarLike) -> tuple[Var, Var]:
    """The floored quotient and the remainder."""
    return floor_divide(x, y), remainder(x, y)


# A copysign that can only change the sign of a zero, and so leaves the derivative as it is.
_with_signed_zeros = Ufunc(np.copysign, 1, None, name="sign of a zero")


@implements(np.modf)
def modf(x: VarLike) -> tuple[Var, Var]:
    """The fractional and the integral part."""
    x = as_inexact("modf", x)
    whole = trunc(x)
    return _with_signed_zeros(where(isinf(x), 0, x - whole), x), whole


def as_inexact(op: str, x: VarLike) -> Var:
    """A Var of the floating dtype that NumPy's math functions give for `x`."""
    var = as_var(x, op)
    return as_var(var, op, np.result_type(var.dtype, np.float16))


# ---- Exponentials and logarithms ----

exp = _define(np.exp, lambda out: out)
_define(np.exp2, lambda out: out * math.log(2))
_define(np.expm1, lambda x: exp(x))
log: Ufunc = _define(np.log, lambda x: 1 / x, has_pole=True)
_define(np.log2, lambda x: (1 / math.log(2)) / x, has_pole=True)
_define(np.log10, lambda x: (1 / math.log(10)) / x, has_pole=True)
log1p = _define(np.log1p, lambda x: 1 / (1 + x), has_pole=True)


def _with_halves_widened(op: OwnKernel, x: Var) -> Var:
    """Apply an op that has no float16 kernel, computing such input in float32."""
    return cast(op(cast(x, np.dtype(np.float32))), x.dtype) if x.dtype == np.float16 else op(x)


_sigmoid = OwnKernel("sigmoid", lambda x, out: out * logistic(-x))


def logistic(x: Var) -> Var:
    """`1 / (1 + exp(-x))` of a real `x`."""
    return _with_halves_widened(_sigmoid, x)


def _lead(x: Var, y: Var) -> Var:
    """`x - y`, with equal infinities counted as a tie."""
    return where((x == y) & isinf(x), 0, x - y)


_define(np.logaddexp, lambda x, y: logistic(_lead(x, y)), lambda x, y: logistic(_lead(y, x)))
_define(
    np.logaddexp2,
    lambda x, y: logistic(_lead(x, y) * math.log(2)),
    lambda x, y: logistic(_lead(y, x) * math.log(2)),
)

# ---- Trigonometric and hyperbolic functions ----


def _complex_sech_squared(x: Var) -> Var:
    decay = exp(-2 * where(x.real < 0, -x, x))
    return 4 * decay / square(1 + decay)


_sech2 = OwnKernel("sech2", lambda x, out: -2 * out * tanh(x))
_complex_sech2 = Composed("complex sech2", _complex_sech_squared, lambda x, out: -2 * out * tanh(x))


def _tanh_slope(x: Var) -> Var:
    return _complex_sech2(x) if x.dtype.kind == "c" else _with_halves_widened(_sech2, x)


def _root_of_one_plus_square(x: Var) -> Var:
    return sqrt(1 + 1j * x) * sqrt(1 - 1j * x) if x.dtype.kind == "c" else hypot(x, 1)


def _over_squared_radius(value: Var, x: Var, y: Var) -> Var:
    radius = hypot(x, y)
    return over_norm(over_norm(value, radius), radius)


sin = _define(np.sin, lambda x: cos(x))
cos: Ufunc = _define(np.cos, lambda x: -sin(x))
# A complex cosine overflows far from the real axis, where the slope is 0.
_define(np.tan, lambda x: _tanh_slope(x * 1j) if x.dtype.kind == "c" else square(1 / cos(x)))
# Two roots rather than one keep the complex branch right, and are accurate near 1.
_define(np.arcsin, lambda x: 1 / (sqrt(1 - x) * sqrt(1 + x)), has_pole=True)
_define(np.arccos, lambda x: -1 / (sqrt(1 - x) * sqrt(1 + x)), has_pole=True)
_define(np.arctan, lambda x: square(1 / _root_of_one_plus_square(x)))
arctan2 = _define(
    np.arctan2,
    lambda x, y: _over_squared_radius(y, x, y),
    lambda x, y: _over_squared_radius(-x, x, y),
)
sinh = _define(np.sinh, lambda x: cosh(x))
cosh: Ufunc = _define(np.cosh, lambda x: sinh(x))
tanh: Ufunc = _define(np.tanh, _tanh_slope)
_define(np.arcsinh, lambda x: 1 / _root_of_one_plus_square(x))
_define(np.arccosh, lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)), has_pole=True)
_define(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)))
_define(np.deg2rad, lambda: math.pi / 180, linear="jointly")
_define(np.radians, lambda: math.pi / 180, linear="jointly")
_define(np.rad2deg, lambda: 180 / math.pi, linear="jointly")
_define(np.degrees, lambda: 180 / math.pi, linear="jointly")

# ---- Signs, steps and choices ----


class _Conjugate(Ufunc):
    """The complex conjugate. It is linear over the reals only, and is its own transpose."""

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        return [self(cotangents[0])]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return [self(tangents[0])]


class _ComplexSign(Ufunc):
    """`x / abs(x)`, whose derivative keeps the part of a change at right angles to `x`: a symmetric
    map. It has its own name, as its rule reads other values than the real sign's."""

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        (x,), across = step.inputs, step.outputs[0] * 1j
        turn = chain(cotangents[0], conj(across)).real
        return [chain(over_norm(turn, absolute(x)), across)]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return self.vjp(step, tangents)


# Its partial is never called, and only declares what the rules read.
_complex_sign = _ComplexSign(np.sign, lambda x, out: None, name="complex sign")
_conjugate = _Conjugate(np.conjugate, 1, linear="jointly")
_real_sign = Ufunc(np.sign, None)


def conj(x: Var) -> Var:
    """The conjugate; `x` itself if it is real."""
    return _conjugate(x) if x._handle.spec.is_complex else x


implements(np.conjugate)(_conjugate)


@implements(np.sign)
def sign(x: VarLike, *, dtype: DTypeLike | None = None) -> Var:
    """-1, 0 or 1; for complex `x`, `x / abs(x)`."""
    x = as_var(x, "sign")
    return (_complex_sign if x.dtype.kind == "c" else _real_sign).apply((x,), dtype)


def _share(x: Var, other: Var, out: Var) -> Var:
    """How much of the chosen value `out` is owed to `x`. A tie is split evenly."""
    return where(x == other, 0.5, cast(x == out, np.finfo(out.dtype).dtype))


# A sign whose jump raises an alarm, since the Hessian of `abs(x) ** 2` is zero times that infinity.
_real_slope_of_abs = Ufunc(np.sign, false_with_alarm_at_zeros, name="slope of abs", has_pole=True)


def _slope_of_abs(x: Var) -> Var:
    return conj(sign(x)) if x._handle.spec.is_complex else _real_slope_of_abs(x)


absolute = _define(np.absolute, _slope_of_abs, selects=True)
_define(np.fabs, _slope_of_abs, selects=True)
copysign: Ufunc = _define(np.copysign, lambda x, y: copysign(1, x) * copysign(1, y), None)
_define(np.heaviside, None, lambda x: x == 0)
_define(np.nextafter, 1, None)
rint: Ufunc = _define(np.rint, None)
trunc = _define(np.trunc, None)
_define(np.floor, None)
_define(np.ceil, None)
_define(np.spacing, None)
_SHARES = (lambda x, y, out: _share(x, y, out), lambda x, y, out: _share(y, x, out))
maximum = _define(np.maximum, *_SHARES, selects=True)
minimum = _define(np.minimum, *_SHARES, selects=True)
_define(np.fmax, *_SHARES, selects=True)
_define(np.fmin, *_SHARES, selects=True)

# ---- Results that are bools or integers, and so have no derivative ----

_WITHOUT_DERIVATIVE = """
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count
    gcd lcm isnan isinf isfinite signbit
"""
for _name in _WITHOUT_DERIVATIVE.split():
    _define(getattr(np, _name))
isinf: Callable[[Var], Var] = CALLS[np.isinf].on_vars
