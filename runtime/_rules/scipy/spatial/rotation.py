"""The `Rotation` that followed code holds in place of one that depends on an input."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.engine import glue
from ...._graph.refusals import NoRuleError
from ...._graph.spec import Dims, broadcast_dims
from ...._graph.var import Var
from ...._ops.indexing import store_at
from ...._ops.joining import roll
from ...._ops.names import rad2deg
from ...._ops.views import broadcast
from ...._tracer import operands
from ...._tracer.errors import holds
from ...._tracer.operands import as_result
from ...._tracer.registry import callee
from ..arguments import real
from . import quaternions


def quaternion_of(rotation: Any) -> Var:
    if isinstance(rotation, VarRotation):
        return rotation._quaternion
    return as_var(rotation.as_quat(), "Rotation")


class VarRotation(Rotation):  # type: ignore[misc]
    """A rotation whose quaternion is a Var, and whose methods give Vars. It is a subclass so that
    Python asks it first in `constant * self`. SciPy's own state is unset, and reading that
    fails."""

    def __init__(self, quaternion: Var) -> None:
        self._quaternion = quaternion

    # ---- As a stack ----

    @property
    def shape(self) -> Dims:
        return self._quaternion.shape[:-1]

    @property
    def single(self) -> bool:
        return not self.shape

    def _require_stack(self, what: str) -> None:
        if self.single:
            raise TypeError(f"Rotation: a single rotation has no {what}; make it from a stack")

    def __len__(self) -> int:
        self._require_stack("len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[VarRotation]:
        return map(self.__getitem__, range(len(self)))

    def _positions(self, indexer: Any) -> tuple[Any, ...]:
        self._require_stack("items")
        key = operands.lower(indexer)
        return (*(key if isinstance(key, tuple) else (key,)), slice(None))

    def __getitem__(self, indexer: Any) -> VarRotation:
        return VarRotation(self._quaternion[self._positions(indexer)])

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if not isinstance(value, Rotation):
            raise TypeError(
                f"Rotation: an item cannot be a {type(value).__name__}; give a Rotation"
            )
        key = self._positions(indexer)
        new = broadcast(quaternion_of(value), self._quaternion[key].shape, "Rotation")
        self._quaternion = store_at(self._quaternion, key, new)

    def __copy__(self) -> VarRotation:
        return VarRotation(self._quaternion)

    def __deepcopy__(self, memo: Any) -> VarRotation:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        normalize = False
        return Rotation, (operands.plain("pickle", self._quaternion), normalize)

    def __repr__(self) -> str:
        return repr(Rotation(glue.value(self._quaternion).copy(), normalize=False))

    def detach(self) -> VarRotation:
        """The same rotation, through which no gradient passes."""
        return VarRotation(self._quaternion.detach())

    # ---- In other forms ----

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Var:
        q = quaternions.canonical(self._quaternion) if canonical else self._quaternion
        return roll(q, 1, -1) if scalar_first else q.copy()

    def as_matrix(self) -> Var:
        return quaternions.as_matrix(self._quaternion)

    def as_rotvec(self, degrees: bool = False) -> Var:
        vectors = quaternions.as_rotvec(self._quaternion)
        return rad2deg(vectors) if degrees else vectors

    def as_mrp(self) -> Var:
        return quaternions.as_mrp(self._quaternion)

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Var:
        Rotation.from_quat([1, 2, 3, 5]).as_euler(seq)  # for SciPy's errors about `seq`
        axes = ["xyz".index(name) for name in seq.lower()]
        angles, is_locked = quaternions.as_euler(self._quaternion, axes, seq.isupper())
        if not (suppress_warnings or reads.is_traced(is_locked)) and is_locked.any():
            warnings.warn(
                "Gimbal lock detected. The third angle is set to zero, and the angles have no "
                "derivative here; use as_rotvec or as_matrix",
                stacklevel=2,
            )
        return rad2deg(angles) if degrees else angles

    def magnitude(self) -> Var:
        return quaternions.magnitude(self._quaternion)

    # ---- Operations ----

    def apply(self, vectors: Any, inverse: bool = False) -> Var:
        op, matrix = "Rotation.apply", self.as_matrix()
        rows = real(op, vectors)
        if rows.shape[-1:] != (3,):
            raise ValueError(f"{op}: the vectors have shape {rows.shape}; give them 3 columns")
        broadcast_dims(op, self.shape, rows.shape[:-1])
        transposed = matrix if inverse else matrix.mT
        if self.single:
            return rows @ transposed
        return (rows[..., None] * transposed).sum(-2)

    def inv(self) -> VarRotation:
        return VarRotation(quaternions.inverse(self._quaternion))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        second = quaternion_of(other)
        broadcast_dims("Rotation.__mul__", self.shape, second.shape[:-1])
        product = quaternions.compose(self._quaternion, second)
        return VarRotation(quaternions.normalised(product))

    def __rmul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return VarRotation(quaternion_of(other)) * self

    def __pow__(self, n: Any, modulus: None = None) -> VarRotation:
        if modulus is not None:
            raise NotImplementedError("Rotation: a power has no modulus; leave it out")
        if not operands.any_active([n]) and n in (1, -1):  # which keep the quaternion's sign
            return self.__copy__() if n == 1 else self.inv()
        exponent = real("Rotation.__pow__", n).reshape(())
        return VarRotation(quaternions.from_rotvec(exponent * self.as_rotvec()))

    def approx_equal(self, other: Any, atol: float | None = None, degrees: bool = False) -> Any:
        if atol is None:
            atol = 1e-8
        elif degrees:
            atol = np.deg2rad(atol)
        return (other * self.inv()).magnitude() < atol

    def mean(self, weights: Any = None, axis: Any = None) -> VarRotation:
        """The chordal mean, which is the top eigenvector of the sum of q q'."""
        op, q = "Rotation.mean", self._quaternion
        outer = q[..., :, None] * q[..., None, :]
        if weights is not None:
            weights = real(op, weights)
            broadcast_dims(op, self.shape, weights.shape)
            if not holds((weights >= 0).all(), f"a weight of {op}"):
                raise ValueError(f"{op}: a weight is negative; weights must be non-negative")
            outer = outer * weights[..., None, None]
        stack_axes = np.arange(outer.ndim - 2)
        summed = stack_axes if axis is None else stack_axes[np.array(axis, int, ndmin=1)]
        vectors = callee(np.linalg.eigh)(as_result(outer.sum(tuple(summed.tolist()))))[1]
        return VarRotation(real(op, vectors)[..., -1])

    def as_davenport(self, *args: Any, **kwargs: Any) -> Any:
        raise NoRuleError("scipy.spatial.transform.Rotation.as_davenport")

    def reduce(self, *args: Any, **kwargs: Any) -> Any:
        raise NoRuleError("scipy.spatial.transform.Rotation.reduce")
