"""Distances from each row of one matrix to each row of another, on Vars.

Where two points coincide, a distance has a kink, and its gradient is taken to be 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.spatial.distance

from ...._custom.numpy_code import numpy_code
from ...._graph.var import Var
from ...._ops.elementwise import where


def root(power: Var, p: float | Var = 2) -> Var:
    is_zero = power == 0
    positive, is_square = where(is_zero, 1, power), not isinstance(p, Var) and p == 2
    return where(is_zero, 0, np.sqrt(positive) if is_square else positive ** (1 / p))


def _ratio(top: Var, bottom: Var) -> Var:
    """`top / bottom`, where 0 / 0 counts as 0."""
    return top / where(bottom == 0, 1, bottom)


def _differences(a: Var, b: Var) -> Var:
    return a[:, None] - b


def _total(terms: Var, w: Var | None) -> Var:
    return (terms if w is None else terms * w).sum(-1)


def p_norm(vectors: Var, p: float | Var, w: Var | None = None) -> Var:
    is_zero = vectors == 0
    return root(_total(where(is_zero, 0, abs(where(is_zero, 1, vectors)) ** p), w), p)


def _squares_forward(_: Any, data: dict[str, Any]) -> None:
    data["outputs"][0][...] = scipy.spatial.distance.cdist(*data["inputs"], "sqeuclidean")


def _squares_vjp(_: Any, data: dict[str, Any]) -> None:
    (a, b), (dout,), (to_a, to_b) = data["inputs"], data["douts"], data["outputs"]
    if to_a is not None:
        to_a[...] = 2 * (dout.sum(1)[:, None] * a - dout @ b)
    if to_b is not None:
        to_b[...] = 2 * (dout.sum(0)[:, None] * b - dout.T @ a)


def sqeuclidean(a: Var, b: Var, w: Var | None = None) -> Var:
    if w is not None:
        return _total(_differences(a, b) ** 2, w)
    # Neither pass stores the differences, which would take a matrix of distances for each column.
    shape = len(a), len(b)
    return numpy_code(
        shape, a.dtype, [a, b], _squares_forward, vjp=_squares_vjp, name="cdist", contiguous=False
    )


def _condensed_forward(_: Any, data: dict[str, Any]) -> None:
    data["outputs"][0][...] = scipy.spatial.distance.pdist(*data["inputs"], "sqeuclidean")


def _condensed_backward(_: Any, data: dict[str, Any]) -> None:
    (x,), (gradient,) = data["inputs"], data["outputs"]
    upper = np.zeros((len(x), len(x)), like=x)
    upper[~np.tri(len(x), dtype=bool)] = data["dout"]
    gradient[...] = 2 * ((upper.sum(0) + upper.sum(1))[:, None] * x - upper @ x - upper.T @ x)


def condensed_sqeuclidean(x: Var) -> Var:
    """The squared distances between the rows of one matrix, each pair once."""
    shape = (len(x) * (len(x) - 1) // 2,)
    return numpy_code(
        shape,
        x.dtype,
        [x],
        _condensed_forward,
        [_condensed_backward],
        name="pdist",
        contiguous=False,
    )


def euclidean(a: Var, b: Var, w: Var | None = None) -> Var:
    return root(sqeuclidean(a, b, w))


def seuclidean(a: Var, b: Var, V: Var) -> Var:
    return euclidean(a, b, 1 / V)


def mahalanobis(a: Var, b: Var, VI: Var) -> Var:
    differences = _differences(a, b)
    return root((differences @ VI * differences).sum(-1))


def cityblock(a: Var, b: Var, w: Var | None = None) -> Var:
    return _total(abs(_differences(a, b)), w)


def chebyshev(a: Var, b: Var, w: Var | None = None) -> Var:
    gaps = abs(_differences(a, b))
    return (gaps if w is None else where(w > 0, gaps, 0)).max(-1)


def minkowski(a: Var, b: Var, p: float | Var = 2, w: Var | None = None) -> Var:
    if not isinstance(p, Var) and p in (1, 2, np.inf):
        return {1: cityblock, 2: euclidean, np.inf: chebyshev}[p](a, b, w)
    return p_norm(_differences(a, b), p, w)


def cosine(a: Var, b: Var, w: Var | None = None) -> Var:
    unit_a, unit_b = (x / np.sqrt(_total(x * x, w))[:, None] for x in (a, b))
    distance = 1 - (unit_a if w is None else unit_a * w) @ unit_b.T
    # Rounding can take it out of its range. Unlike a clip, this keeps the curvature there.
    fixed = distance.detach()
    return fixed.clip(0, 2) + (distance - fixed)


def correlation(a: Var, b: Var, w: Var | None = None) -> Var:
    count = a.shape[1] if w is None else w.sum()
    return cosine(a - _total(a, w)[:, None] / count, b - _total(b, w)[:, None] / count, w)


def canberra(a: Var, b: Var, w: Var | None = None) -> Var:
    return _total(_ratio(abs(_differences(a, b)), abs(a)[:, None] + abs(b)), w)


def braycurtis(a: Var, b: Var, w: Var | None = None) -> Var:
    return cityblock(a, b, w) / cityblock(a, -b, w)


def divergence(p: Var, q: Var, axis: int = -1, keepdims: bool = False) -> Var:
    """The Jensen-Shannon divergence of weights along `axis`, which need not add up to 1."""
    p, q = p / p.sum(axis, keepdims=True), q / q.sum(axis, keepdims=True)
    mean = (p + q) / 2
    left, right = (x * np.log(where(x == 0, 1, _ratio(x, mean))) for x in (p, q))
    return (left + right).sum(axis, keepdims=keepdims) / 2


def jensenshannon(a: Var, b: Var) -> Var:
    return root(divergence(a[:, None], b[None]))
