"""The ways in which a `Rotation` comes to depend on an input, and `Slerp`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ...._graph.dispatch import instead_of
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import Dims
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take
from ...._ops.joining import concatenate, roll
from ...._ops.lookups import searchsorted
from ...._ops.names import deg2rad
from ...._ops.shapes import atleast_2d
from ...._tracer import operands, unfollowed
from ...._tracer.errors import holds
from ...._tracer.operands import as_result
from ..arguments import Rule, real
from . import quaternions
from .metrics import root
from .rotation import VarRotation, quaternion_of


def _is_active(*values: Any) -> bool:
    def has_var_rotation(value: Any) -> bool:
        items = value if isinstance(value, (list, tuple)) else (value,)
        return VarRotation in map(type, items)

    return operands.any_active(values) or any(map(has_var_rotation, values))


def _constructor(name: str) -> Callable[[Rule], Rule]:
    """Enter the rule of a constructor: a class method in older SciPy, and a static one in newer."""
    original = getattr(Rotation, name)

    def enter(rule: Rule) -> Rule:
        def static(*args: Any, **kwargs: Any) -> Any:
            if not _is_active(*args, *kwargs.values()):
                return original(*args, **kwargs)
            return rule(*args, **kwargs)

        def of_class(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            if kind is VarRotation or _is_active(*args, *kwargs.values()):
                return static(*args, **kwargs)
            return original.__func__(kind, *args, **kwargs)

        if isinstance(original, MethodType):
            instead_of(original.__func__)(of_class)
        else:
            instead_of(original)(static)
        return rule

    return enter


def _checked(name: str, value: Any, element: Dims) -> Var:
    var = real(f"Rotation.{name}", value)
    if var.shape[-len(element) :] != element:
        raise ValueError(
            f"Rotation.{name}: the input has shape {var.shape}; give one of shape {element}, or a "
            "stack of those"
        )
    return var


# ---- Constructors ----


@_constructor("from_quat")
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
    q = _checked("from_quat", quat, (4,))
    if not holds((q != 0).any(-1).all()):
        raise ValueError("Rotation.from_quat: a quaternion has zero norm; the identity has w = 1")
    return VarRotation(quaternions.normalised(roll(q, -1, -1) if scalar_first else q))


@instead_of(Rotation)
def _rotation(quat: Any, normalize: bool = True, copy: bool = True, **order: bool) -> Any:
    if not operands.any_active([quat]):
        return Rotation(quat, normalize, copy, **order)
    if normalize:
        return _from_quat(quat, **order)
    q = _checked("from_quat", quat, (4,))
    return VarRotation(roll(q, -1, -1) if order.get("scalar_first") else q)


@functools.cache
def _scipy_orthogonalises() -> bool:
    """Whether `from_matrix` takes the nearest rotation, which a multiple of the matrix shares."""
    matrix = Rotation.from_rotvec([0, 0, 1]).as_matrix()
    return bool(np.allclose(Rotation.from_matrix(2 * matrix).as_matrix(), matrix))


@_constructor("from_matrix")
def _from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
    matrix = _checked("from_matrix", matrix, (3, 3))
    orthogonalises = _scipy_orthogonalises() and not assume_valid
    if orthogonalises and (np.linalg.det(matrix) <= 0).any():
        raise ValueError(
            "Rotation.from_matrix: a matrix has a non-positive determinant; give a right-handed "
            "frame"
        )
    return VarRotation(quaternions.from_matrix(matrix, orthogonalises))


@_constructor("from_rotvec")
def _from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    vectors = _checked("from_rotvec", rotvec, (3,))
    return VarRotation(quaternions.from_rotvec(deg2rad(vectors) if degrees else vectors))


@_constructor("from_mrp")
def _from_mrp(mrp: Any) -> Any:
    return VarRotation(quaternions.from_mrp(_checked("from_mrp", mrp, (3,))))


@_constructor("from_euler")
def _from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
    angles = real("Rotation.from_euler", angles)
    # Which shapes it takes, and which of them are stacks, depends on SciPy's version.
    stack = Rotation.from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
    angles = (deg2rad(angles) if degrees else angles).reshape((*stack, len(seq)))
    axes = np.eye(3)[["xyz".index(name) for name in seq.lower()]]
    return VarRotation(quaternions.about_axes(axes, angles, seq.isupper()))


@_constructor("from_davenport")
def _from_davenport(axes: Any, order: str, angles: Any, degrees: bool = False) -> Any:
    axes, angles = real("Rotation.from_davenport", axes), real("Rotation.from_davenport", angles)
    model = Rotation.from_davenport(operands.shown(axes), order, np.zeros(angles.shape))
    axes = quaternions.normalised(atleast_2d(axes))
    angles = deg2rad(angles) if degrees else angles
    angles = angles.reshape((*model.as_quat().shape[:-1], axes.shape[-2]))
    return VarRotation(quaternions.about_axes(axes, angles, order.startswith("i")))


@_constructor("align_vectors")
def _align_vectors(a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False) -> Any:
    op = "Rotation.align_vectors"
    a, b = (atleast_2d(_checked("align_vectors", vectors, (3,))) for vectors in (a, b))
    weights = real(op, np.ones(len(a)) if weights is None else weights)
    if a.ndim != 2 or a.shape != b.shape or weights.shape != (len(a),) or (weights < 0).any():
        raise ValueError(
            f"{op}: a, b and weights have shapes {a.shape}, {b.shape} and {weights.shape}; give "
            "(N, 3) twice, and N weights that are not negative"
        )
    if return_sensitivity or len(a) == 1 or np.isinf(weights).any():
        raise NoDerivativeError(
            f"{op}: return_sensitivity, a single vector and an infinite weight have no derivative "
            "rule; align two or more vectors with finite weights, or .detach() them"
        )
    q = quaternions.best_aligned((a.T * weights) @ b)
    rotation = VarRotation(q)
    squares = (weights[:, None] * (a - rotation.apply(b)) ** 2).sum()
    return rotation, as_result(root(squares))


@_constructor("concatenate")
def _concatenate(rotations: Any) -> Any:
    if isinstance(rotations, Rotation):
        return VarRotation(quaternion_of(rotations))
    if not all(isinstance(each, Rotation) for each in rotations):
        raise TypeError("Rotation.concatenate: an item is no Rotation; give a list of Rotations")
    return VarRotation(concatenate([atleast_2d(quaternion_of(r)) for r in rotations]))


# ---- A constant rotation that meets Vars ----


def _enter_method(name: str) -> None:
    original = getattr(Rotation, name)

    @instead_of(original)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_active(self, *args, *kwargs.values()):
            return original(self, *args, **kwargs)
        on_vars = getattr(VarRotation(quaternion_of(self)), name)
        return operands.as_results(unfollowed.call_ours(on_vars, *args, **kwargs))


for _name in (
    *("apply", "approx_equal", "mean", "reduce", "__pow__"),
    *("as_euler", "as_matrix", "as_mrp", "as_quat", "as_rotvec", "inv", "magnitude"),
):
    _enter_method(_name)


# ---- Slerp ----


@instead_of(Slerp.__init__)
def _slerp_init(self: Any, times: Any, rotations: Any) -> None:
    if not _is_active(times, rotations):
        Slerp.__init__(self, times, rotations)
        return
    keys, times = VarRotation(quaternion_of(rotations)), real("Slerp", times)
    if times.ndim != 1 or times.shape != keys.shape or len(times) < 2:
        raise ValueError(
            f"Slerp: there are times of shape {times.shape} for rotations of shape {keys.shape}; "
            "give one time for each of at least 2 rotations"
        )
    steps = times[1:] - times[:-1]
    if not (steps > 0).all():
        raise ValueError("Slerp: the times are not in strictly increasing order; sort them")
    self.times, self.timedelta, self.rotations = as_result(times), as_result(steps), keys[:-1]
    self.rotvecs = as_result((keys[:-1].inv() * keys[1:]).as_rotvec())


@instead_of(Slerp)
def _slerp(times: Any, rotations: Any) -> Any:
    """Construct a Slerp. In older SciPy `__init__` is compiled, so its rule would be skipped."""
    slerp = Slerp.__new__(Slerp)
    _slerp_init(slerp, times, rotations)
    return slerp


@instead_of(Slerp.__call__)
def _slerp_call(self: Any, times: Any) -> Any:
    if not _is_active(times, self.rotations):
        return Slerp.__call__(self, times)
    query, keys = real("Slerp", times), real("Slerp", self.times)
    is_inside = (keys[0] <= query) & (query <= keys[-1])
    if query.ndim > 1 or not holds(is_inside.all(), "a time of Slerp"):
        raise ValueError(
            "Slerp: the times must be a number or a vector, within the range of the key times; "
            "it does not extrapolate"
        )
    piece = searchsorted(keys[1:-1], query)
    fraction = (query - take(keys, piece)) / take(real("Slerp", self.timedelta), piece)
    fraction = where(is_inside, fraction, np.nan)  # under vmap, one example cannot raise
    turn = take(real("Slerp", self.rotvecs), piece, 0) * fraction[..., None]
    start = VarRotation(take(quaternion_of(self.rotations), piece, 0))
    return start * VarRotation(quaternions.from_rotvec(turn))
