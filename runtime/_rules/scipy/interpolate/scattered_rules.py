"""`griddata`, and its classes for nearest, linear and cubic interpolation of scattered points.

SciPy builds the object from the values at hand, and Vars then take the place of its arrays. The
search for a query's simplex is an op without a derivative, which triangulates again if a plan runs
on other points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import (
    CloughTocher2DInterpolator,
    LinearNDInterpolator,
    NearestNDInterpolator,
    griddata,
    interp1d,
)
from scipy.spatial import Delaunay, cKDTree

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.refusals import LostGradientError
from ...._graph.sites import user_site
from ...._graph.spec import Array, Dims
from ...._graph.var import Var
from ...._ops.indexing import take
from ...._ops.lookups import Lookup
from ...._program.barrier import barrier
from ...._tracer import operands
from ...._tracer.errors import raise_now
from ...._tracer.operands import as_result
from ...._tracer.registry import callee
from ...estimates import exempt_from_differences, with_derivatives_of
from ..arguments import double, real
from ..blocks import by_blocks
from ..objects import field, set_fields
from ..spatial.qhull import calling_qhull
from ..traces import require_values
from . import clough_tocher, triangulations
from .objects import guard, shaped_as_query

_OP = "griddata"
_BOOL = np.dtype(bool)
_NUMBERS_IN_A_PATCH = 20  # that a gradient keeps for each query and column, roughly


def _coordinates(given: Any, ndim: int = 1) -> Any:
    """Points along the last axis, from an array of them or a tuple with one for each axis."""
    if isinstance(given, tuple) and len(given) == 1:
        given = given[0]
    if isinstance(given, tuple):
        return np.stack(np.broadcast_arrays(*(real(_OP, x) for x in given)), -1)
    points = real(_OP, given)
    return points.reshape(-1, ndim) if points.ndim == 1 else points


def _now(value: Var) -> Array:
    return glue.value(value).copy()


# ---- Building ----


def _points_of(opaque: Any) -> Any:
    """The points of a `Delaunay` that was built from active points. The tracer has kept that call's
    active numbers as one vector."""
    known = opaque._real.points
    if np.array_equal(glue.value(opaque._point), known.ravel()):
        return opaque._point.reshape(known.shape)
    return real(_OP, opaque.points)


def _build(self: Any, init: Callable[..., None], given: Any, values: Var, rescale: bool) -> None:
    """Call `init(points, values)` on plain arrays, then store the points as Vars if active."""
    if not operands.any_active([given]):
        calling_qhull(init, given, _now(values))
        return
    if isinstance(given, Delaunay):  # of active points, with options that are not known here
        points = _points_of(given)
        require_values(_OP, [points], "a Delaunay of points that vary", "pass the points")
        init(given._real, _now(values))
    else:
        points = _coordinates(given)
        calling_qhull(init, _now(points), _now(values))
    if rescale:
        # The offset cancels. It has NumPy's own rounding, which may decide a triangulation.
        mean = Lookup("mean of the points", partial(np.mean, axis=0))
        offset, extent = mean([points.detach()], points.shape[1:], points.dtype), np.ptp(points, 0)
        scale: Any = np.where(extent > 0, extent, 1)
        points = (points - offset) / scale
        set_fields(self, offset=as_result(offset), scale=as_result(scale))
    set_fields(self, points=as_result(points))


def _init_nearest(
    self: Any, x: Any, y: Any, rescale: bool = False, tree_options: Any = None
) -> None:
    values = as_var(operands.lower(y), _OP)
    init = partial(NearestNDInterpolator.__init__, self, rescale=rescale, tree_options=tree_options)
    _build(self, init, x, values, rescale)
    set_fields(self, values=as_result(values))


def _init_linear(
    self: Any,
    points: Any,
    values: Any,
    fill_value: Any = np.nan,
    rescale: bool = False,
    init: Callable[..., None] = LinearNDInterpolator.__init__,
) -> None:
    data = double(_OP, values)
    _build(self, partial(init, self, rescale=rescale), points, data, rescale)
    fill = double(_OP, np.nan if fill_value is None else fill_value).astype(data.dtype).reshape(())
    set_fields(self, values=as_result(data.reshape(self.values.shape)), fill_value=as_result(fill))


def _init_cubic(
    self: Any,
    points: Any,
    values: Any,
    fill_value: Any = np.nan,
    tol: float = 1e-6,
    maxiter: int = 400,
    rescale: bool = False,
) -> None:
    """The constructor of `CloughTocher2DInterpolator`. SciPy iterates to an absolute tolerance for
    the gradients at the vertices. Those keep its values, and get the exact solution's
    derivatives."""
    options = {"tol": tol, "maxiter": maxiter}
    init = partial(CloughTocher2DInterpolator.__init__, **options)
    _init_linear(self, points, values, fill_value, rescale, init)
    mesh, sites, data = self.tri, real(_OP, self.points), double(_OP, self.values)
    if operands.any_active([points]):
        sites = _unless_ambiguous(mesh, sites)
        # The edges are constants of the linear system below, so they guard a plan.
        has_same_edges = Lookup("same edges", partial(triangulations.has_same_edges, mesh))
        guard(has_same_edges([sites.detach()], (), _BOOL))

    def estimate(sites: Array, data: Array) -> Any:
        return CloughTocher2DInterpolator(triangulations.at(mesh, sites), data, **options).grad

    estimated = self.grad
    if reads.is_traced(sites) or reads.is_traced(data):
        inputs = [sites.detach(), data.detach()]
        estimated = Lookup("gradients at vertices", estimate)(inputs, estimated.shape, data.dtype)
    exempt_from_differences()
    exact = clough_tocher.vertex_gradients(sites, data, *triangulations.directed_edges(mesh))
    set_fields(self, grad=as_result(with_derivatives_of(exact, estimated)))


def _unless_ambiguous(mesh: Any, points: Var, *queries: Var) -> Any:
    """The points, whose derivative raises if the interpolant jumps as they move."""
    site = user_site()

    def error(_: int) -> Exception:
        return LostGradientError(
            f"{_OP}: at {site}, points coincide or lie on one circle, as those of a grid do, so "
            "the triangulation and the result jump when they move; jitter the points, move the "
            "queries instead, or say .detach() on the points"
        )

    is_ambiguous = Lookup("is ambiguous", partial(triangulations.is_ambiguous, mesh))
    if is_ambiguous([x.detach() for x in (points, *queries)], (), _BOOL):
        return barrier(error, [points], [points.detach()])[0]
    return points


# ---- Evaluating ----


def _queries(self: Any, args: Any) -> tuple[Var, Var, Dims]:
    """The points, a row for each query in their coordinates, and the shape of the queries."""
    points = real(_OP, field(self, "points"))
    ndim = points.shape[1]
    x = _coordinates(args, ndim)
    if x.shape[-1:] != (ndim,):
        raise ValueError(
            f"{type(self).__name__}: the number of dimensions in xi does not match the points; "
            f"give a last axis of length {ndim}, or {ndim} arrays"
        )
    if field(self, "scale") is not None:
        x = (x - real(_OP, field(self, "offset"))) / real(_OP, field(self, "scale"))
    return points, x.reshape(math.prod(x.shape[:-1]), ndim), x.shape[:-1]


def _nearest(self: Any, *args: Any, **options: Any) -> Any:
    (points, x, shape), tree = _queries(self, args), self.tree

    def find(points: Array, x: Array) -> Any:
        is_known = np.array_equal(points, tree.data)
        current = tree if is_known else cKDTree(points, tree.leafsize, boxsize=tree.boxsize)
        return current.query(x, **options)[1]

    nearest = Lookup("nearest point", find)([points.detach(), x.detach()], (len(x),))
    raise_now(nearest)
    values = as_var(operands.lower(field(self, "values")), _OP)
    values = values if values.dtype.kind == "c" else real(_OP, values)
    # Beyond `distance_upper_bound`, the tree gives the position after the last.
    padded = np.concatenate([values, np.full((1, *values.shape[1:]), np.nan, values.dtype)])
    return shaped_as_query(take(padded, nearest, 0), shape)


def _filled(self: Any, x: Var, is_inside: Any, values: Any, shape: Dims) -> Any:
    fill = double(_OP, field(self, "fill_value"))
    result = np.where(is_inside[:, None], values, fill)
    return shaped_as_query(as_var(result).reshape(len(x), *self.values_shape), shape)


def _linear(self: Any, *args: Any) -> Any:
    points, x, shape = _queries(self, args)
    ndim, find = x.shape[1], Lookup("simplex", partial(triangulations.corners, self.tri))
    vertices = find([points.detach(), x.detach()], (len(x), ndim + 1))
    if operands.any_active([field(self, "points")]):
        points = _unless_ambiguous(self.tri, points, x)
    is_inside = vertices[:, 0] >= 0
    corners, values = (
        take(points, vertices, 0),
        take(double(_OP, field(self, "values")), vertices, 0),
    )
    edges = np.where(is_inside[:, None, None], corners[:, :-1] - corners[:, -1:], np.eye(ndim))
    offsets = np.where(is_inside[:, None], x - corners[:, -1], 0)
    shares = np.linalg.solve(edges.mT, offsets[..., None])
    inside = (shares * values[:, :-1]).sum(1) + (1 - shares.sum(1)) * values[:, -1]
    return _filled(self, x, is_inside, inside, shape)


def _cubic(self: Any, *args: Any) -> Any:
    points, x, shape = _queries(self, args)
    values, slopes = double(_OP, field(self, "values")), double(_OP, field(self, "grad"))
    find = Lookup("triangle", partial(triangulations.corners_and_opposites, self.tri))
    found = find([points.detach(), x.detach()], (len(x), 6))
    is_inside = found[:, 0] >= 0

    def patches(x: Var, found: Any) -> Any:
        own, facing, is_inside = found[:, :3].T, found[:, 3:].T, found[:, 0] >= 0
        corners, opposites = (take(points.T, each, 1).swapaxes(0, 1) for each in (own, facing))
        triangles = np.where(is_inside, corners, np.eye(3, 2)[..., None])  # outside, any will do
        geometry: list[Any] = [np.where(is_inside, x.T, 0), triangles, opposites, facing >= 0]
        data = [take(values, own, 0), take(slopes, own, 0).transpose(0, 3, 1, 2)]
        return clough_tocher.evaluate(*[each[..., None] for each in geometry] + data)

    inside = by_blocks(patches, _NUMBERS_IN_A_PATCH * values.shape[1], x, found)
    return _filled(self, x, is_inside, inside, shape)


def _replace(function: Any, rule: Callable[..., Any]) -> None:
    @instead_of(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if operands.any_active([operands.unpacked(args), kwargs]):
            return rule(*operands.unpacked(args), **kwargs)
        return calling_qhull(function, *args, **kwargs)


def _enter(kind: Any, init: Callable[..., None], call: Callable[..., Any]) -> None:
    def construct(*args: Any, **kwargs: Any) -> Any:
        init(instance := kind.__new__(kind), *args, **kwargs)
        return instance

    _replace(kind, construct)  # the tracer does not look inside a compiled constructor
    _replace(kind.__init__, init)  # which a subclass calls
    _CALLS[kind] = call


def _call(method: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    rule = next((rule for kind, rule in _CALLS.items() if isinstance(self, kind)), None)
    if rule is None or not operands.any_active([args, vars(self)]):
        return method(self, *args, **kwargs)
    return rule(self, *args, **kwargs)


_CALLS: dict[type, Callable[..., Any]] = {}
_enter(NearestNDInterpolator, _init_nearest, _nearest)
_enter(LinearNDInterpolator, _init_linear, _linear)
_enter(CloughTocher2DInterpolator, _init_cubic, _cubic)
for _method in {kind.__call__ for kind in _CALLS}:  # two of them inherit the same one
    instead_of(_method)(partial(_call, _method))


def _griddata(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    fill_value: Any = np.nan,
    rescale: bool = False,
) -> Any:
    sites = _coordinates(points)
    ndim = sites.shape[-1]
    if ndim == 1 and method in ("nearest", "linear", "cubic"):
        (queries,) = xi if isinstance(xi, tuple) else (xi,)
        fill = "extrapolate" if method == "nearest" else fill_value
        options = {"axis": 0, "bounds_error": False, "fill_value": fill}
        return callee(callee(interp1d)(as_result(sites.ravel()), values, method, **options))(
            queries
        )
    if method == "nearest":
        return callee(callee(NearestNDInterpolator)(points, values, rescale))(xi)
    if method == "linear" or (method, ndim) == ("cubic", 2):
        kind = LinearNDInterpolator if method == "linear" else CloughTocher2DInterpolator
        return callee(callee(kind)(points, values, fill_value, rescale=rescale))(xi)
    raise ValueError(
        f"{_OP}: unknown interpolation method {method!r} for {ndim} dimensional data; use "
        "'nearest', 'linear', or in up to two dimensions 'cubic'"
    )


_replace(griddata, _griddata)
