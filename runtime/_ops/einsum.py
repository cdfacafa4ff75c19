"""`einsum`: diagonals become views, and contractions become matrix products, two at a time."""

from __future__ import annotations

import functools
import math
import string
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var, promote
from .._graph.dispatch import implements
from .._graph.spec import Dims, as_dtype
from .._graph.var import Var, VarLike, identity
from . import aliases, reductions
from .assignment import storable
from .products import matmul
from .views import permute, reshape, view

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    value: Var
    labels: str


def _error(subscripts: str, shapes: Sequence[Dims], cause: str) -> ValueError:
    return ValueError(f"einsum: {subscripts!r} with shapes {', '.join(map(str, shapes))}: {cause}")


def _from_sublists(args: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def spelled(labels: Sequence[int | EllipsisType]) -> str:
        return "".join("..." if n is Ellipsis else _LETTERS[n] for n in labels)

    pairs, result = (args[:-1], "->" + spelled(args[-1])) if len(args) % 2 else (args, "")
    return ",".join(map(spelled, pairs[1::2])) + result, pairs[0::2]


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Dims, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the result, with `...` spelled out, and their sizes."""
    operands, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = operands.split(",")
    named = [term.replace("...", "", 1) for term in (*terms, result)]
    if len(terms) != len(shapes) or not set("".join(named)) <= set(_LETTERS):
        raise _error(subscripts, shapes, "give one group of letters and `...` per operand")
    counts = Counter("".join(named[:-1]))
    # How many axes each operand's `...` stands for. They get letters that are not in use.
    spare = [len(shape) - len(labels) for shape, labels in zip(shapes, named)]
    if any(n < 0 or (n > 0 and "..." not in term) for n, term in zip(spare, terms)):
        raise _error(subscripts, shapes, "give each operand one letter per axis, or use `...`")
    dots = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(spare)]
    if not arrow:
        result = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    if dots and "..." not in result:
        raise _error(subscripts, shapes, "the result needs `...` for the extra axes")
    if not set(named[-1]) <= set(counts) or len(set(named[-1])) < len(named[-1]):
        raise _error(subscripts, shapes, "the result may use the operands' letters, once each")

    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, spare)]
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape):
            if size != shape[term.index(label)] or len({sizes.get(label, 1), size} - {1}) > 1:
                raise _error(subscripts, shapes, f"the sizes for {label!r} must be equal or 1")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    return terms, result.replace("...", dots), sizes


def _distinct_axes(x: Var, labels: str, sizes: dict[str, int]) -> _Term:
    """Take diagonals for repeated labels, and drop the axes that only broadcast."""
    kept = "".join(dict.fromkeys(label for label, n in zip(labels, x._dims) if n == sizes[label]))
    if kept == labels:
        return _Term(x, labels)
    index_map = [(kept.find(label), 0, 1) for label in labels]
    return _Term(view(x, [sizes[label] for label in kept], index_map), kept)


def _sum_unneeded(term: _Term, needed: str) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    labels = "".join(label for label in term.labels if label in needed)
    return _Term(reductions.sum(term.value, axes, term.value.dtype), labels)


def _arranged(term: _Term, labels: str) -> Var:
    if labels == term.labels:
        return term.value
    return permute(term.value, [term.labels.index(label) for label in labels])


def _contract(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    a, b = _sum_unneeded(a, needed + b.labels), _sum_unneeded(b, needed + a.labels)
    stack = "".join(label for label in a.labels if label in b.labels and label in needed)
    summed = "".join(label for label in a.labels if label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    if rows and columns and needed.index(columns[-1]) < needed.index(rows[-1]):
        a, b, rows, columns = b, a, columns, rows  # so that the result lies in memory as it is read

    def as_matrices(term: _Term, *groups: str) -> Var:
        merged = [math.prod(sizes[label] for label in group) for group in groups]
        dims = [sizes[label] for label in stack] + merged
        return reshape(_arranged(term, stack + "".join(groups)), dims)

    left, right = as_matrices(a, rows, summed), as_matrices(b, summed, columns)
    labels = stack + rows + columns
    product = matmul(left, right) if summed else left * right
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)


@functools.lru_cache(maxsize=256)
def _order(equation: str, shapes: tuple[Dims, ...]) -> list[tuple[int, ...]]:
    """Which operands to contract in turn, in the form of `np.einsum_path`."""
    if len(shapes) <= 2:
        return [tuple(range(len(shapes)))]
    dummies = [np.broadcast_to(0.0, shape) for shape in shapes]
    # Without a bound on memory, NumPy's search never gives up on pairs.
    search = ("optimal" if len(shapes) <= 5 else "greedy", 2**62)
    return np.einsum_path(equation, *dummies, optimize=search)[0][1:]


@implements(np.einsum)
def einsum(
    *args: str | VarLike | Sequence[object],
    dtype: DTypeLike | None = None,
    optimize: object = None,
) -> Var:
    """Einstein summation. The order of contraction is always optimised, whatever `optimize` is."""
    if args and isinstance(args[0], str):
        subscripts, operands = args[0], args[1:]
    else:
        subscripts, operands = _from_sublists(args)
    values = [as_var(x, "einsum") for x in operands]
    labels, result, sizes = _parse(subscripts, tuple(x._dims for x in values))
    if dtype is not None:
        values = [storable("einsum", x, as_dtype("einsum", dtype)) for x in values]
    if len(values) == 1 and result and set(labels[0]) == set(result):  # NumPy gives a view
        index_map = [(result.index(label), 0, 1) for label in labels[0]]
        return aliases.view(values[0], [sizes[label] for label in result], index_map)
    terms = [_distinct_axes(x, own, sizes) for x, own in zip(promote("einsum", *values), labels)]

    equation = ",".join(term.labels for term in terms) + "->" + result
    for group in _order(equation, tuple(term.value._dims for term in terms)):
        merged, *waiting = (terms[index] for index in group)
        terms = [term for index, term in enumerate(terms) if index not in group]
        while waiting:
            other = waiting.pop(0)
            needed = result + "".join(term.labels for term in terms + waiting)
            merged = _contract(merged, other, needed, sizes)
        terms.append(merged)
    return identity(_arranged(_sum_unneeded(terms[0], result), result))
