"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from typing import overload

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var, number_or_var, result_dtype
from .._graph.dispatch import implements
from .._graph.sites import warn
from .._graph.spec import Array, DType, as_dtype, real_dtype
from .._graph.var import Var, VarLike, as_array, identity, twin
from . import aliases, elementwise
from .aliases import in_order
from .hints import Casting
from .indexing import nonzero
from .kernels import cast
from .ufuncs import arctan2, as_inexact, logistic, maximum, minimum, rint, sin, square
from .views import zeros_for


@implements(np.astype)
def astype(
    x: VarLike,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    *,
    copy: bool = True,
) -> Var:
    """`x` in another dtype. Gradients flow between floating dtypes."""
    var, dtype = as_var(x, "astype"), as_dtype("astype", dtype)
    if var.dtype == dtype:
        fits = order not in ("C", "F") or not var._is_array or var._layout.flags[order]  # type: ignore[index]
        return var if fits and not copy else in_order("astype", twin(var), order, var)
    if casting != "unsafe" and not np.can_cast(var.dtype, dtype, casting):
        raise TypeError(
            f"astype: {var.dtype} cannot be cast to {dtype} by the rule {casting!r}; leave it out"
        )
    if var.dtype.kind == "c" and dtype.kind not in "cb":
        warn(
            "astype: casting complex values to a real dtype discards the imaginary part; take "
            ".real first if that is what you mean",
            np.exceptions.ComplexWarning,
        )
    result = cast(var, dtype)
    result._is_array = var._is_array
    return in_order("astype", result, order, var)


@overload
def where(condition: VarLike) -> tuple[Var, ...]: ...
@overload
def where(condition: VarLike, x: VarLike, y: VarLike, /) -> Var: ...
@implements(np.where)
def where(condition: VarLike, *choices: VarLike) -> Var | tuple[Var, ...]:
    """`x` where `condition` holds and `y` elsewhere. With the condition alone, its `nonzero`."""
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("where: give both values to choose from, or neither")
    return as_array(elementwise.where(condition, *choices))


def _nearest_in(dtype: DType, number: int) -> int:
    info = np.iinfo(dtype)
    return min(max(number, info.min), info.max)


@implements(np.clip)
def clip(
    x: VarLike,
    a_min: VarLike | None = None,
    a_max: VarLike | None = None,
    *,
    min: VarLike | None = None,
    max: VarLike | None = None,
) -> Var:
    """`x` limited to a range. On a bound, the gradient is shared with the bound."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip: a bound is given twice; use a_min and a_max, or min and max")
    result = identity(as_var(x, "clip"))
    for limit, bound in (
        (maximum, min if a_min is None else a_min),
        (minimum, max if a_max is None else a_max),
    ):
        if type(bound) is int and result.dtype.kind in "iu":
            bound = _nearest_in(result.dtype, bound)
        if bound is not None:
            result = limit(result, bound)
    return result


@implements(np.real)
def real(x: VarLike) -> Var:
    """The real part."""
    var = as_var(x, "real")
    if var.dtype.kind != "c":
        return aliases.whole(var)
    return aliases.part(cast(var, real_dtype(var.dtype)), var, "real")


@implements(np.imag)
def imag(x: VarLike) -> Var:
    """The imaginary part."""
    var = as_var(x, "imag")
    if var.dtype.kind != "c":
        zeros = zeros_for(var)
        return as_array(zeros) if var._is_array else zeros
    return aliases.part(elementwise.imaginary_part(var), var, "imag")


@implements(np.angle)
def angle(z: VarLike, deg: bool = False) -> Var:
    """The argument of a complex number."""
    var = as_var(z, "angle")
    radians = arctan2(imag(var), real(var)) if var.dtype.kind == "c" else arctan2(0, var)
    return radians * (180 / math.pi) if deg else radians


@implements(np.round, np.around)
def round(x: VarLike, decimals: int = 0) -> Var:
    """Round to a number of decimals, halves to even."""
    var = as_var(x, "round")
    if var.dtype.kind in "iu" and decimals >= 0:
        return identity(var)
    if decimals == 0:
        return rint(var)
    scale = 10.0 ** abs(decimals)
    rounded = rint(var * scale) / scale if decimals > 0 else rint(var / scale) * scale
    return astype(rounded, var.dtype)


@implements(np.sinc)
def sinc(x: VarLike) -> Var:
    """`sin(pi x) / (pi x)`, smooth at 0 to every order."""
    angle = as_var(x, "sinc") * math.pi
    # The quotient's derivatives cancel near 0. There, ten terms of the series reach full precision.
    is_small = abs(angle) < 0.5
    squared, series = square(elementwise.where(is_small, angle, 0)), angle.dtype.type(1)
    for order in range(20, 0, -2):
        series = 1 - squared * series / (order * (order + 1))
    large = elementwise.where(is_small, 1, angle)
    return elementwise.where(is_small, series, sin(large) / large)


@implements(np.nan_to_num)
def nan_to_num(
    x: VarLike,
    copy: bool = True,
    nan: VarLike = 0.0,
    posinf: VarLike | None = None,
    neginf: VarLike | None = None,
) -> Var:
    """Replace NaN and infinities by finite numbers, whose gradient is zero."""
    var = as_var(x, "nan_to_num")
    if var.dtype.kind == "c":
        parts = (nan_to_num(part, True, nan, posinf, neginf) for part in (real(var), imag(var)))
        result = elementwise.make_complex(*parts)
    elif var.dtype.kind == "f":
        largest, result = np.finfo(var.dtype).max, var
        for found, replacement in (
            (var != var, nan),
            (var == math.inf, largest if posinf is None else posinf),
            (var == -math.inf, -largest if neginf is None else neginf),
        ):
            result = elementwise.where(found, as_var(replacement, "nan_to_num", var.dtype), result)
    else:
        result = identity(var)
    return result if copy else var._write(result)


@implements(np.isclose)
def isclose(
    a: VarLike,
    b: VarLike,
    rtol: float | Array | Var = 1e-5,
    atol: float | Array | Var = 1e-8,
    equal_nan: bool = False,
) -> Var:
    """Whether each pair of elements is equal within a tolerance."""
    x, y = number_or_var(a, "isclose"), number_or_var(b, "isclose")
    if type(y) is int:
        y = float(y)
    elif isinstance(y, Var) and not y._handle.spec.is_inexact:
        y = y.astype(result_dtype(y, 1.0))
    is_near = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)
    close = as_var(is_near | (x == y), "isclose")
    return close | ((x != x) & (y != y)) if equal_nan else close


def sigmoid(x: VarLike) -> Var:
    """`1 / (1 + exp(-x))`, accurate in both tails."""
    var = as_inexact("sigmoid", x)
    return 1 / (1 + (-var).exp()) if var.dtype.kind == "c" else logistic(var)


def relu(x: VarLike) -> Var:
    """`max(x, 0)`, with gradient 0 at 0."""
    var = as_var(x, "relu")
    return elementwise.where(var <= 0, 0, var)
