"""The Clough-Tocher interpolant on Vars: a cubic Bezier patch on each third of a triangle."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.indexing import take
from ....sparse import cg, coo_array

_TOLERANCE, _MOST_ITERATIONS = 1e-14, 200  # about 25 are needed


def vertex_gradients(points: Any, values: Any, starts: Array, ends: Array) -> Any:
    """The gradients, of shape (points, columns, 2), that minimise the integral of the squared
    second derivative along the edges (Nielson's minimum norm network). Each edge is given both
    ways.

    With e for the edge from vertex a to b, and t = e / |e|**1.5, the minimum has for each a
    `sum over b of t * (2 t.g[a] + t.g[b] - 3 (f[b] - f[a]) / |e|**1.5) = 0`.
    """
    count, n_edges = len(points), len(starts)
    edges = take(points, ends, 0) - take(points, starts, 0)
    weights = np.square(edges).sum(1, keepdims=True) ** -0.75
    t = edges * weights
    by_start = scipy.sparse.csr_array(
        (np.ones(n_edges), (starts, np.arange(n_edges))), (count, n_edges)
    )
    blocks = (by_start @ (2 * t[:, :, None] * t[:, None]).reshape(-1, 4)).reshape(-1, 2, 2)
    is_unused = np.bincount(starts, minlength=count) == 0  # a point that repeats another
    # Scaled so that its diagonal blocks are the identity, the system has a condition of at most 3.
    whitening = np.linalg.inv(np.linalg.cholesky(blocks + is_unused[:, None, None] * np.eye(2)))
    at_start, at_end = ((take(whitening, x, 0) * t[:, None]).sum(2) for x in (starts, ends))
    rows, columns = np.broadcast_arrays(
        2 * starts[:, None, None] + [[0], [1]], 2 * ends[:, None, None] + [0, 1]
    )
    diagonal = np.arange(2 * count)
    entries = np.concatenate([(at_start[:, :, None] * at_end[:, None]).ravel(), np.ones(2 * count)])
    positions = np.append(rows, diagonal), np.append(columns, diagonal)
    matrix = coo_array((entries, positions), shape=(2 * count, 2 * count)).tocsc()

    def for_column(f: Var) -> Any:
        rises = 3 * (take(f, ends) - take(f, starts))[:, None] * weights
        right = by_start @ (at_start * np.where(np.isfinite(rises), rises, 0))
        solution, _ = cg(matrix, right.ravel(), rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS)
        return (whitening * solution.reshape(count, 2, 1)).sum(1)

    return np.stack([for_column(f) for f in values.T], 1)


def _cross(a: Any, b: Any) -> Any:
    return a[0] * b[1] - a[1] * b[0]


def evaluate(x: Any, corners: Any, opposites: Any, has_opposite: Any, f: Any, slopes: Any) -> Any:
    """The value in the third of each triangle that lies across from its first corner.

    The last two axes of all arguments are the query and the column of values. Before them, `x` has
    the coordinate; `f` and `has_opposite` the corner; the others the corner and the coordinate.
    """
    ahead, behind = (1, 2, 0), (2, 0, 1)
    p, f, slopes = list(corners), list(f), list(slopes)
    forward = [p[j] - p[i] for i, j in enumerate(ahead)]  # the edge that leaves each corner
    area = _cross(forward[0], forward[1])

    def barycentric(point: Any, i: int) -> Any:
        return _cross(forward[ahead[i]], point - p[ahead[i]]) / area

    # The Bezier ordinates next to each corner: along its two edges, and toward the centroid.
    leaving = [f[i] + (slopes[i] * forward[i]).sum(0) / 3 for i in range(3)]
    arriving = [f[i] - (slopes[i] * forward[behind[i]]).sum(0) / 3 for i in range(3)]
    inward = [(f[i] + leaving[i] + arriving[i]) / 3 for i in range(3)]

    def inside_edge(i: int) -> Any:
        """The ordinate that makes the slope from this centroid to the next one linear along the
        edge across from corner i. Both triangles agree on it, so the surface is smooth."""
        j, k = ahead[i], behind[i]
        at_j, at_k = (np.where(has_opposite[i], barycentric(opposites[i], n), 1) for n in (j, k))
        tilt = -(2 * at_k + at_j) / (3 * (at_j + at_k))
        third_difference = f[k] - f[j] + 3 * (leaving[j] - arriving[k])
        rest = 2 * leaving[j] - f[j] - arriving[k] + inward[j] + inward[k]
        return (tilt * third_difference + rest) / 2

    middle = [inside_edge(i) for i in range(3)]
    central = [(inward[i] + middle[ahead[i]] + middle[behind[i]]) / 3 for i in range(3)]
    least = barycentric(x, 0)
    u, v, w = barycentric(x, 1) - least, barycentric(x, 2) - least, 3 * least
    on_edge = u * u * (u * f[1] + 3 * v * leaving[1]) + v * v * (v * f[2] + 3 * u * arriving[2])
    second_row = u * u * inward[1] + 2 * u * v * middle[0] + v * v * inward[2]
    third_row = u * central[1] + v * central[2]
    return on_edge + w * (3 * second_row + w * (3 * third_row + w * sum(central) / 3))
