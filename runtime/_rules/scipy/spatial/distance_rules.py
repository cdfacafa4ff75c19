"""`scipy.spatial.distance` and `distance_matrix`. Most functions of two vectors need no rule."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance

from ...._array.writes import store
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of, when_active
from ...._graph.var import Var
from ...._ops.indexing import take
from ...._ops.joining import concatenate
from ...._ops.products import cov
from ...._ops.shapes import atleast_2d
from ...._ops.views import constant
from ...._tracer import calls, operands
from ...._tracer.operands import as_result
from ...._tracer.registry import callee
from ..arguments import double
from . import metrics

_NAMES: dict[Callable[..., Any], str] = {
    metrics.braycurtis: "braycurtis",
    metrics.canberra: "canberra",
    metrics.chebyshev: "chebyshev chebychev cheby cheb ch",
    metrics.cityblock: "cityblock cblock cb c",
    metrics.correlation: "correlation co",
    metrics.cosine: "cosine cos",
    metrics.euclidean: "euclidean euclid eu e",
    metrics.jensenshannon: "jensenshannon js",
    metrics.mahalanobis: "mahalanobis mahal mah",
    metrics.minkowski: "minkowski mi m pnorm",
    metrics.seuclidean: "seuclidean se s",
    metrics.sqeuclidean: "sqeuclidean sqe sqeuclid",
}
_METRICS = {name: metric for metric, names in _NAMES.items() for name in names.split()}


def _real(op: str, value: Any) -> Var:
    var = double(op, value)
    if var.dtype.kind == "c":
        raise TypeError(f"{op}: the input is complex; give real and imaginary parts as columns")
    return var


def _point_sets(op: str, *given: Any) -> list[Var]:
    sets = [_real(op, points) for points in given]
    if any(x.ndim != 2 or x.shape[1] != sets[0].shape[1] for x in sets):
        shapes = " and ".join(str(x.shape) for x in sets)
        raise ValueError(
            f"{op}: the points have shape {shapes}; give 2-dimensional arrays with a point in "
            "each row, and the same number of columns"
        )
    return sets


def _inverse_covariance(op: str, points: Var) -> Var:
    count, columns = points.shape
    if count <= columns:
        raise ValueError(
            f"{op}: the covariance of {count} points in {columns} dimensions is singular; give "
            "more points, or VI="
        )
    covariance: Any = atleast_2d(cov(points.T))
    return as_var(np.linalg.inv(covariance))


def _options(op: str, metric: Any, sets: list[Var], given: dict[str, Any]) -> dict[str, Any]:
    """A metric's options as checked Vars, with the defaults that depend on the points."""
    columns = sets[0].shape[1]
    shapes = {"w": (columns,), "V": (columns,), "VI": (columns, columns), "p": ()}
    taken = list(inspect.signature(metric).parameters)[2:]
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name not in taken:
            raise TypeError(f"{op}: {metric.__name__} has no option {name}=; it takes {taken}")
        var = _real(op, value)
        if var.shape != shapes[name]:
            raise ValueError(f"{op}: {name} has shape {var.shape}; give it shape {shapes[name]}")
        if name == "w" and not (var >= 0).all():
            raise ValueError(f"{op}: w has a negative entry; weights must be non-negative")
        if name == "p" and not var > 0:
            raise ValueError(f"{op}: p is not positive; give one that is greater than 0")
        options[name] = value if name == "p" and not operands.any_active([value]) else var
    if "V" in taken and "V" not in options:
        options["V"] = concatenate(sets).var(0, ddof=1)
    if "VI" in taken and "VI" not in options:
        options["VI"] = _inverse_covariance(op, concatenate(sets))
    return options


def _all_pairs(op: str, sets: list[Var], name: str, given: dict[str, Any]) -> Any:
    metric = _METRICS.get(str(name).lower())
    if metric is None:
        known = ", ".join(each.__name__ for each in _NAMES)
        raise ValueError(
            f"{op}: the metric {name!r} is unknown or has no derivative; use a function or one of "
            f"{known}, or .detach() the points"
        )
    return metric(sets[0], sets[-1], **_options(op, metric, sets, given))


def _delivered(op: str, distances: Var, out: Any) -> Any:
    if out is None:
        return as_result(distances)
    if (out.shape, out.dtype) != (distances.shape, distances.dtype):
        raise ValueError(f"{op}: out does not fit; give a float64 array of shape {distances.shape}")
    store(op, out, distances)
    return out


def _scipys_name(metric: Any) -> Any:
    """The name of a metric that is one of SciPy's functions, since a name does all pairs at
    once."""
    name = getattr(metric, "__name__", None)
    return name if name in _METRICS and getattr(distance, name, None) is metric else metric


# A metric that is a function may close over Vars, so SciPy's loop over it is followed.
@instead_of(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    if callable(_scipys_name(metric)):
        return calls.run_through(distance.cdist, (XA, XB, metric), {"out": out, **options})
    if not operands.any_active((XA, XB, out, options)):
        return distance.cdist(XA, XB, metric, out=out, **options)
    distances = _all_pairs("cdist", _point_sets("cdist", XA, XB), _scipys_name(metric), options)
    return _delivered("cdist", distances, out)


@instead_of(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    if callable(_scipys_name(metric)):
        return calls.run_through(distance.pdist, (X, metric), {"out": out, **options})
    if not operands.any_active((X, out, options)):
        return distance.pdist(X, metric, out=out, **options)
    sets, name = _point_sets("pdist", X), _scipys_name(metric)
    if name in ("euclidean", "sqeuclidean") and not options:  # these never build the square matrix
        squares = metrics.condensed_sqeuclidean(*sets)
        return _delivered("pdist", metrics.root(squares) if name == "euclidean" else squares, out)
    return _delivered("pdist", _above_diagonal(_all_pairs("pdist", sets, name, options)), out)


def _above_diagonal(square: Var) -> Var:
    index = np.arange(len(square))
    return take(square.ravel(), np.flatnonzero(index[:, None] < index))


@when_active(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    var = as_var(operands.lower(X), "squareform")
    if var.ndim == 1:
        # SciPy arranges the positions, and 0 is that of the diagonal's zero.
        positions = distance.squareform(np.arange(1, len(var) + 1), force)
        return as_result(take(concatenate([constant(0, (1,), var.dtype), var]), positions))
    distance.squareform(np.zeros(var.shape, bool), force, checks=False)  # for errors of shape
    if checks and not (var == var.T).all() & (var.diagonal() == 0).all():
        raise ValueError(
            "squareform: a distance matrix must be symmetric, and its diagonal must be zero; "
            "pass checks=False to read only the upper triangle"
        )
    return as_result(_above_diagonal(var))


# ---- SciPy's Python for these gives a NaN gradient where the points coincide ----


@when_active(distance.mahalanobis)
def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    distance.mahalanobis(*(np.zeros(np.shape(x)) for x in operands.blank((u, v, VI))))  # shapes
    first, second, inverse = (as_var(x, "mahalanobis") for x in operands.lower((u, v, VI)))
    difference = first - second
    return as_result(metrics.root(difference @ np.atleast_2d(inverse) @ difference))


@when_active(distance.jensenshannon)
def _jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Any:
    first, second = (as_var(x, "jensenshannon") for x in operands.lower((p, q)))
    squared = metrics.divergence(first, second, axis, keepdims)
    unit = 1 if base is None else operands.lower(callee(math.log)(base))
    return as_result(metrics.root(squared / unit))


def _minkowski_distance(x: Any, y: Any, p: Any = 2.0) -> Any:
    gaps = _real("minkowski_distance", y) - _real("minkowski_distance", x)
    if not operands.any_active([p]) and p in (1, 2, np.inf):
        return as_result(np.linalg.norm(gaps, p, -1))
    return as_result(metrics.p_norm(gaps, operands.lower(p)))


def _distance_matrix(x: Any, y: Any, p: Any = 2.0, threshold: int = 1000000) -> Any:
    op = "distance_matrix"
    return as_result(_all_pairs(op, _point_sets(op, x, y), "minkowski", {"p": p}))


# SciPy has announced that it will remove these two.
if hasattr(scipy.spatial, "distance_matrix"):
    when_active(scipy.spatial.distance_matrix)(_distance_matrix)
    when_active(scipy.spatial.minkowski_distance)(_minkowski_distance)
