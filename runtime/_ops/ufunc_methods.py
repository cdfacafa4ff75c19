"""`reduce`, `accumulate`, `reduceat` and `at` of any ufunc, with all of NumPy's arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph import reads
from .._graph.convert import as_var
from .._graph.dispatch import Implementation, find_ufunc, on_vars
from .._graph.spec import Array, Ints, as_axes, as_axis
from .._graph.var import Var, VarLike
from . import elementwise, lookups, pointwise
from .hints import Key
from .indexing import add_at, copy_of, store_at
from .joining import concatenate, stack
from .reductions import drop_axes
from .scans import running
from .views import broadcast, constant, move_axis, permute, reshape

_PARAMETERS = {
    "reduce": ("axis", "dtype", "out", "keepdims", "initial", "where"),
    "accumulate": ("axis", "dtype", "out"),
    "reduceat": ("axis", "dtype", "out"),
    "outer": (),
}
_ASSOCIATIVE = {
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2),
    *(np.hypot, np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}
# `reduce` starts from the identity, which for these changes even a single element.
_DROP_SIGNS = {np.hypot, np.gcd}


def _elementwise(ufunc: np.ufunc) -> Callable[..., Var]:
    function = find_ufunc(ufunc, "__call__")
    assert function is not None
    return function


def _typed(ufunc: np.ufunc, x: VarLike, dtype: DTypeLike | None) -> Var:
    """`x` in the dtype that NumPy would reduce it in."""
    var = as_var(x, ufunc.__name__)
    return as_var(var, ufunc.__name__, ufunc.reduce(np.ones(1, var.dtype), dtype=dtype).dtype)


def _fold(ufunc: np.ufunc, lines: Var) -> Var:
    """Reduce `lines` by a ufunc along the first axis, which must not be empty."""
    combine = _elementwise(ufunc)
    if ufunc not in _ASSOCIATIVE:
        return functools.reduce(combine, lines)
    while (half := len(lines) // 2) > 0:
        lines = concatenate([combine(lines[:half], lines[half : 2 * half]), lines[2 * half :]])
    return lines[0]


def _fold_where(ufunc: np.ufunc, start: Var, lines: Var, masks: Var) -> Var:
    """Reduce under a mask, for a ufunc such as `subtract` that has no identity to fill in."""
    combine, result = _elementwise(ufunc), start
    for line, mask in zip(lines, masks):
        result = elementwise.where(mask, combine(result, line), result)
    return result


def reduce(
    ufunc: np.ufunc,
    array: VarLike,
    axis: Ints | None = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: VarLike | None = None,
    where: VarLike = True,
) -> Var:
    op, var = ufunc.__name__, _typed(ufunc, array, dtype)
    axes = as_axes(op, axis if var.ndim else None, var.ndim)
    kept = tuple(1 if a in axes else n for a, n in enumerate(var._dims))
    count, is_masked = math.prod(var._dims[a] for a in axes), where is not True
    start = None if initial is None else broadcast(as_var(initial, op, var.dtype), kept)

    def neutral() -> Var:
        """The identity, or else `initial`, which a maximum or minimum can take in repeatedly."""
        if ufunc.identity is not None:
            return broadcast(as_var(np.asarray(ufunc.identity).astype(var.dtype)), kept)
        if start is None:
            raise ValueError(
                f"{op}: it has no identity for `where` or an empty axis; give `initial`"
            )
        return start

    def as_lines(x: Var) -> Var:
        others = [a for a in range(x.ndim) if a not in axes]
        return reshape(permute(x, [*axes, *others]), (count, *kept))

    if not count:
        return drop_axes(neutral() if start is None else start, axes, keepdims)
    if is_masked and ufunc.identity is None and ufunc not in _ASSOCIATIVE:
        masks = as_lines(broadcast(as_var(where, op), var._dims, op))
        return drop_axes(_fold_where(ufunc, neutral(), as_lines(var), masks), axes, keepdims)
    if is_masked:
        var = broadcast(elementwise.where(where, var, neutral()), var._dims, op)
    if quick := on_vars((ufunc, "reduce")):
        result = as_var(quick(var, axes, keepdims=True), op, var.dtype)
        result = result if start is None else _elementwise(ufunc)(start, result)
    else:
        if start is None and count == 1 and ufunc in _DROP_SIGNS:
            start = neutral()
        lines = as_lines(var)
        result = _fold(ufunc, lines if start is None else concatenate([start[None], lines]))
    return drop_axes(result, axes, keepdims)


def accumulate(
    ufunc: np.ufunc, array: VarLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Var:
    var, combine = _typed(ufunc, array, dtype), _elementwise(ufunc)
    if quick := on_vars((ufunc, "accumulate")):
        return as_var(quick(var, axis, var.dtype))
    axis = as_axis(ufunc.__name__, axis, var.ndim)
    if ufunc in _ASSOCIATIVE:
        return running(ufunc, var, axis)
    lines = move_axis(var, axis, 0)
    if len(lines):
        partial = [lines[0]]
        for line in lines[1:]:
            partial.append(combine(partial[-1], line))
        lines = stack(partial)
    return move_axis(lines, 0, axis)


def reduceat(
    ufunc: np.ufunc, array: VarLike, indices: VarLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Var:
    var = _typed(ufunc, array, dtype)
    axis = as_axis("reduceat", axis, var.ndim)
    lines, starts = move_axis(var, axis, 0), reads.peek(as_var(indices, "reduceat", np.dtype(int)))
    if ((starts < 0) | (starts >= len(lines))).any():
        raise IndexError(f"reduceat: an index is out of bounds; use 0 to {len(lines) - 1}")
    lengths = np.maximum(np.diff(starts, append=len(lines)), 1)
    # Segments of one length are reduced together.
    result = constant(0, (len(starts), *lines._dims[1:]), var.dtype)
    for length in np.unique(lengths):
        (segments,) = np.nonzero(lengths == length)
        members = copy_of(lines, np.arange(length)[:, None] + starts[segments])
        reduced = members[0] if length == 1 else reduce(ufunc, members, 0, var.dtype)
        result = store_at(result, segments, reduced)
    return move_axis(result, 0, axis)


def _repetitions(positions: Array) -> Array:
    """For each position, how many equal ones come before it."""
    order = positions.argsort(kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - positions[order].searchsorted(positions[order])
    return counts


def at(x: Var, ufunc: np.ufunc, key: Key, *values: VarLike) -> Var:
    """The value that `ufunc.at` leaves in `x`."""
    if ufunc in (np.add, np.subtract):
        (term,) = (as_var(value, "at", x.dtype) for value in values)
        return add_at(x, key, term if ufunc is np.add else -term)
    picked = copy_of(as_var(np.arange(x.size).reshape(x._dims)), key)
    positions, flat = reads.peek(picked).ravel(), reshape(x, (x.size,))
    others = [reshape(broadcast(as_var(v, "at"), picked._dims), positions.shape) for v in values]
    rounds = _repetitions(positions)
    for turn in range(rounds.max(initial=-1) + 1):
        now = rounds == turn
        new = _elementwise(ufunc)(copy_of(flat, positions[now]), *(v[now] for v in others))
        flat = store_at(flat, positions[now], as_var(new, "at", x.dtype))
    return reshape(flat, x._dims)


def find(ufunc: np.ufunc, method: str) -> Implementation | None:
    """The version on Vars of `ufunc.method`, or None. It covers more than `find_ufunc` does."""
    if method in ("__call__", "outer"):
        known = on_vars(ufunc) if method == "__call__" else None
        if known is None and ufunc.__name__ in ("frexp", "clip"):
            return lookups.frexp if ufunc is np.frexp else pointwise.clip
        return known or find_ufunc(ufunc, method)
    methods: dict[str, Implementation] = {
        "reduce": reduce,
        "accumulate": accumulate,
        "reduceat": reduceat,
    }
    return functools.partial(methods[method], ufunc) if find_ufunc(ufunc, "__call__") else None


def by_name(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Normalise a ufunc call, so that operands go by position and all else by keyword."""
    if method == "__call__":
        outputs = {"out": tuple(args[ufunc.nin :])} if len(args) > ufunc.nin else {}
        return args[: ufunc.nin], {**outputs, **kwargs}
    count = 1 if method in ("reduce", "accumulate") else 2
    return args[:count], {**dict(zip(_PARAMETERS[method], args[count:])), **kwargs}
