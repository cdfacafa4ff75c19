"""`RBFInterpolator`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.sites import user_site
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import make_complex
from ...._ops.indexing import take
from ...._ops.lookups import Lookup
from ...._tracer import operands
from ...._tracer.errors import raise_now
from ...._tracer.operands import as_result
from .. import private
from ..arguments import arguments_of, double, real
from ..blocks import by_blocks
from ..objects import field, method_rule, set_fields
from .objects import shaped_as_query
from .radial import KERNELS, Basis

_OP = "RBFInterpolator"
_DATA = ("y", "d", "smoothing", "epsilon")


def _as_real_columns(values: Any) -> Any:
    """The values as real columns. As in SciPy, a complex column becomes two real ones."""
    parts = np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values
    return parts.reshape(len(values), math.prod(parts.shape[1:]))


def _require_solved(coefficients: Var) -> None:
    try:
        raise_now(coefficients)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            f"{_OP}: Singular matrix at {user_site()}. Points repeat, or are too few or too "
            "aligned for the polynomial; add smoothing or neighbors, or lower the degree"
        ) from None


@instead_of(RBFInterpolator.__init__)
def _init(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if not operands.any_active([args, kwargs]):
        RBFInterpolator.__init__(self, *args, **kwargs)
        return
    given = arguments_of(RBFInterpolator.__init__, (self, *args), kwargs)
    y, d, smoothing = real(_OP, given["y"]), double(_OP, given["d"]), real(_OP, given["smoothing"])
    epsilon = real(_OP, 1 if given["epsilon"] is None else given["epsilon"]).reshape(())
    neighbors, degree = operands.plain(_OP, (given["neighbors"], given["degree"]))
    # With `neighbors`, SciPy checks the arguments and notes the options, but solves nothing yet.
    RBFInterpolator.__init__(
        self,
        glue.value(y).copy(),
        np.zeros(d.shape, d.dtype),
        neighbors=y.size if neighbors is None else neighbors,
        smoothing=np.zeros(smoothing.shape)[()],
        kernel=given["kernel"],
        epsilon=given["epsilon"] if given["epsilon"] is None else 1.0,
        degree=degree,
    )
    data = y, _as_real_columns(d), np.broadcast_to(smoothing, len(y)), epsilon
    set_fields(self, **{name: as_result(value) for name, value in zip(_DATA, data)})  # type: ignore[arg-type]
    if neighbors is None:
        basis = Basis.around(y, KERNELS[self.kernel], epsilon, self.powers)
        coefficients = basis.fit(data[1], data[2])
        _require_solved(coefficients)
        shift, scale, coefficients = operands.as_results([basis.shift, basis.scale, coefficients])
        set_fields(self, neighbors=None, _shift=shift, _scale=scale, _coeffs=coefficients)


def _from_all_points(self: Any, x: Var) -> Any:
    names = ("y", "epsilon", "_shift", "_scale", "_coeffs")
    y, epsilon, shift, scale, coefficients = (real(_OP, field(self, name)) for name in names)
    basis = Basis(y, KERNELS[self.kernel], epsilon, self.powers, shift, scale)
    return by_blocks(lambda block: basis.evaluate(coefficients, block), y.size, x)


def _distinct_rows(rows: Var) -> tuple[Var, Var]:
    """The distinct rows, and each row's index among them. In a trace, all count as distinct."""
    if reads.is_traced(rows):
        return rows, as_var(np.arange(len(rows)))
    values = np.ascontiguousarray(glue.value(rows))
    as_bytes = values.view(f"V{values.itemsize * values.shape[1]}").ravel()  # faster than axis=0
    _, first, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    return as_var(values[first]), as_var(groups)


def _from_neighbours(self: Any, x: Var) -> Any:
    """Evaluate at `x` with one interpolant for each set of nearest neighbours. A plan finds the
    neighbours again at each run."""
    y, d, smoothing, epsilon = (real(_OP, field(self, name)) for name in _DATA)
    tree, count = private.require("_tree", self), self.neighbors

    def find(points: Array, queries: Array) -> Array:
        current = tree if np.array_equal(points, tree.data) else KDTree(points)
        return np.sort(current.query(queries, count)[1].reshape(-1, count))

    def basis_of(near: Var) -> Basis:
        return Basis.around(take(y, near, 0), KERNELS[self.kernel], epsilon, self.powers)

    def fit(near: Var) -> Any:
        return basis_of(near).fit(take(d, near, 0), take(smoothing, near))

    def evaluate(queries: Var, near: Var, group: Var) -> Any:
        return basis_of(near).evaluate(take(coefficients, group, 0), queries[:, None])[:, 0]

    neighbours = Lookup("nearest points", find)([y.detach(), x.detach()], (len(x), count))
    distinct, groups = _distinct_rows(neighbours)
    size = count + len(self.powers)
    coefficients = by_blocks(fit, size * (size + d.shape[1]), distinct)
    _require_solved(coefficients)
    return by_blocks(evaluate, size * (y.shape[1] + d.shape[1]), x, neighbours, groups)


@method_rule(RBFInterpolator, "__call__", *_DATA)
def _call(self: Any, x: Any) -> Any:
    queries, ndim = real(_OP, x), np.shape(field(self, "y"))[1]
    if queries.ndim != 2 or queries.shape[1] != ndim:
        raise ValueError(
            f"{_OP}: x has shape {queries.shape}; give a 2-dimensional array with {ndim} columns"
        )
    values = (_from_all_points if self.neighbors is None else _from_neighbours)(self, queries)
    if np.dtype(self.d_dtype).kind == "c":
        values = make_complex(values[:, ::2], values[:, 1::2])
    return shaped_as_query(values.reshape(len(queries), *self.d_shape), (len(queries),))
