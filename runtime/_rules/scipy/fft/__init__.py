"""`scipy.fft`. Its transforms dispatch in compiled code, so each has a rule."""

from __future__ import annotations

import functools
from typing import Any

import scipy.fft

from ...._graph.dispatch import instead_of
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import as_axes, as_ints
from ...._graph.var import Var
from ...._ops.fft import OTHER_NORM, checked_norm
from ...._tracer import operands
from ..arguments import arguments_of, floating
from .transforms import OTHER_TYPE, Plan, fourier, trigonometric

FOURIER = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
TRIGONOMETRIC = ("dct", "idct", "dst", "idst")


def _plan(op: str, kind: str, x: Var, given: dict[str, Any]) -> Plan:
    """The axes, lengths and options of a transform, from the arguments of any of its forms."""
    if "axis" in given:
        sizes, axes = given["n"], given["axis"]
    else:
        sizes, axes = given["s"], given["axes"]
    sizes = None if sizes is None else as_ints(op, "the size", sizes)
    if axes is None and sizes is not None:
        axes = range(-len(sizes), 0)
    axes = tuple(axis - x.ndim for axis in as_axes(op, axes, x.ndim))
    lengths = [x._dims[axis] for axis in axes]
    if sizes is None and axes and kind in ("irfft", "hfft"):
        lengths[-1] = 2 * (lengths[-1] - 1)
    elif sizes is not None:
        if len(sizes) != len(axes):
            raise ValueError(f"{op}: s={sizes} does not fit {len(axes)} axes; give a size for each")
        lengths = [own if n == -1 and "s" in given else n for n, own in zip(sizes, lengths)]
    least = 2 if kind in ("dct", "idct") and given["type"] == 1 else 1
    if min(lengths, default=least) < least:
        raise ValueError(f"{op}: cannot transform {min(lengths)} points; give at least {least}")
    norm = checked_norm(op, given.get("norm") or None)
    if given.get("plan") is not None:
        raise NotImplementedError(f"{op}: SciPy does not support plan=; leave it out")
    return Plan(axes, tuple(lengths), norm)


def _trigonometric(op: str, kind: str, x: Var, plan: Plan, given: dict[str, Any]) -> Var:
    number, is_ortho, asked = given["type"], plan.norm == "ortho", given.get("orthogonalize")
    if number not in OTHER_TYPE:
        raise ValueError(f"{op}: there is no type {number!r}; use 1, 2, 3 or 4")
    orthogonalize = is_ortho if asked is None else bool(asked)
    if x.dtype.kind == "c" and orthogonalize != is_ortho:
        raise NoDerivativeError(
            f"{op}: SciPy ignores orthogonalize={asked} for complex input; leave it out, or "
            "transform .real and .imag apart"
        )
    if kind in ("idct", "idst"):
        number, plan = OTHER_TYPE[number], plan._replace(norm=OTHER_NORM[plan.norm])
    return trigonometric(kind.removeprefix("i"), number, x, plan, orthogonalize)


def transform(op: str, kind: str, given: dict[str, Any]) -> Any:
    """Build a transform of this kind. `given` holds its arguments by their names in `scipy.fft`."""
    (x,) = floating(op, given["x"])
    plan = _plan(op, kind, x, given)
    if not plan.axes:
        if kind in (*TRIGONOMETRIC, "fft", "ifft"):
            return given["x"]
        raise ValueError(f"{op}: there is no axis to transform; give at least one")
    if kind in TRIGONOMETRIC:
        return operands.as_results(_trigonometric(op, kind, x, plan, given))
    if kind in ("rfft", "ihfft") and x.dtype.kind == "c":
        raise TypeError(f"{op}: the input is complex; use a complex transform, or take .real")
    return operands.as_results(fourier(kind, x, plan))


def _rule(function: Any, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    contents = operands.unpacked(args)
    if not operands.any_active(operands.all_of(contents, kwargs)):
        return function(*args, **kwargs)
    op = f"scipy.fft.{function.__name__}"
    return transform(op, kind, arguments_of(function, contents, kwargs))


for _kind in (*FOURIER, *TRIGONOMETRIC):
    for _suffix in ("", "2", "n") if _kind in FOURIER else ("", "n"):
        _function = getattr(scipy.fft, _kind + _suffix)
        instead_of(_function)(functools.partial(_rule, _function, _kind))
