"""Rotations as unit quaternions (x, y, z, w) along the last axis of a Var, with SciPy's signs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take_along_axis
from ...._ops.joining import concatenate, stack
from ...._ops.ufuncs import arctan2, cos, sign, sin, sqrt
from .metrics import root

# Series in the square of the angle, which is smooth at the identity as the angle itself is not.
_SINE_RATIO = [(-0.25) ** n / (2 * math.factorial(2 * n + 1)) for n in range(5)]  # sin(a / 2) / a
_COSINE = [(-0.25) ** n / math.factorial(2 * n) for n in range(5)]  # cos(a / 2)
_ARCTANGENT_RATIO = [(-1) ** n / (2 * n + 1) for n in range(7)]  # arctan(a) / a
_SMALL_SQUARE = 1e-3  # below it the series are exact to rounding, with two derivatives

_SHIFT = 2.0  # makes the top eigenvalue the largest in size, even for a reflection
_SQUARINGS = 28  # enough for singular values that differ by a factor of 1e6
_GIMBAL_LOCK = 1e-7
# Weights for signs. In the order w, x, y, z, each outweighs all that follow it together.
_PRECEDENCE = np.array([4.0, 2.0, 1.0, 8.0])


def _product_table() -> Array:
    """`(p * q)[k]` is the sum of `p[i] * q[j] * table[i, j, k]`."""
    table = np.zeros((4, 4, 4))
    table[3] = table[:, 3] = np.eye(4)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        table[i, i, 3], table[i, j, k], table[j, i, k] = -1, 1, -1
    return table


_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])
_PRODUCT = _product_table()
# Entry (r, c) of the matrix is part r of q * e_c * conj(q), a quadratic form in q.
_MATRIX: Array = np.einsum("icm,mjr,j->ijrc", _PRODUCT[:, :3], _PRODUCT[..., :3], _CONJUGATE)
_MATRIX = ((_MATRIX + _MATRIX.swapaxes(0, 1)) / 2).reshape(16, 9)


def _outer(p: Var, q: Var) -> Var:
    products = p[..., :, None] * q[..., None, :]
    return products.reshape((*products.shape[:-2], 16))


def _squared_length(v: Var) -> Var:
    return (v * v).sum(-1, keepdims=True)


def _polynomial(coefficients: list[float], x: Var) -> Var:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def normalised(q: Var) -> Var:
    return q / sqrt(_squared_length(q))


def compose(p: Var, q: Var) -> Var:
    return _outer(p, q) @ _PRODUCT.reshape(16, 4)


def inverse(q: Var) -> Var:
    return q * _CONJUGATE


def canonical(q: Var) -> Var:
    """Whichever of q and -q has a positive first nonzero part, in the order w, x, y, z."""
    leading = (sign(q.detach()) * _PRECEDENCE).sum(-1, keepdims=True)
    return where(leading < 0, -q, q)


def magnitude(q: Var) -> Var:
    return 2 * arctan2(root(_squared_length(q[..., :3]))[..., 0], abs(q[..., 3]))


def from_rotvec(v: Var) -> Var:
    square = _squared_length(v)
    is_small = square < _SMALL_SQUARE
    angle = sqrt(where(is_small, 1, square))
    ratio = where(is_small, _polynomial(_SINE_RATIO, square), sin(angle / 2) / angle)
    cosine = where(is_small, _polynomial(_COSINE, square), cos(angle / 2))
    return concatenate([v * ratio, cosine], -1)


def as_rotvec(q: Var) -> Var:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    square = _squared_length(v)
    is_small = square < _SMALL_SQUARE
    near_w, sine = where(is_small, w, 1), sqrt(where(is_small, 1, square))
    near = _polynomial(_ARCTANGENT_RATIO, square / near_w**2) / near_w
    return 2 * v * where(is_small, near, arctan2(sine, w) / sine)


def from_mrp(p: Var) -> Var:
    square = _squared_length(p)
    return concatenate([2 * p, 1 - square], -1) / (1 + square)


def as_mrp(q: Var) -> Var:
    q = where(q[..., 3:] < 0, -q, q)
    return q[..., :3] / (1 + q[..., 3:])


def as_matrix(q: Var) -> Var:
    return (_outer(q, q) @ _MATRIX).reshape((*q.shape[:-1], 3, 3))


def _diagonal(matrices: Var) -> Var:
    return matrices.diagonal(0, -2, -1)


def _agreement(matrix: Var) -> Var:
    """The quadratic form in q that sums `as_matrix(q) * matrix`.

    For a rotation it is 4 q q' - I.
    """
    stacked = matrix.shape[:-2]
    return (matrix.reshape((*stacked, 9)) @ _MATRIX.T).reshape((*stacked, 4, 4))


def _nearest_projector(matrix: Var) -> Var:
    """A multiple of q q' for the nearest rotation: squaring leaves only the top eigenvector of the
    form. An SVD would have no derivative at a rotation, whose singular values are all equal."""
    size = sqrt((matrix.detach() ** 2).sum((-2, -1), keepdims=True) / 3)
    form = _agreement(matrix) / size + _SHIFT * np.eye(4)
    for _ in range(_SQUARINGS):
        form = form @ form
        form = form / _diagonal(form).sum(-1)[..., None, None]
    return form


def _from_projector(projector: Var, column: Var) -> Var:
    return normalised(take_along_axis(projector, column[..., None, None], -1)[..., 0])


def best_aligned(correlation: Var) -> Var:
    """The rotation that agrees best with any matrix, which solves Wahba's problem."""
    projector = _nearest_projector(correlation)
    return _from_projector(projector, np.argmax(_diagonal(projector), -1))


def from_matrix(matrix: Var, orthogonalises: bool) -> Var:
    diagonal = _diagonal(matrix)
    trace = diagonal[..., :1] + diagonal[..., 1:2] + diagonal[..., 2:]
    column = np.argmax(concatenate([diagonal, trace], -1), -1)  # that of q's largest part
    if not orthogonalises:
        return _from_projector(_agreement(matrix) + np.eye(4), column)
    projector = _nearest_projector(matrix)
    # For a rotation the first choice stays, so that rounding breaks ties as it does in SciPy.
    is_rotation = (abs(matrix @ matrix.mT - np.eye(3)) <= 1e-12).all((-2, -1))
    column = where(is_rotation, column, np.argmax(_diagonal(projector), -1))
    return _from_projector(projector, column)


def about_axes(axes: Any, angles: Var, is_intrinsic: bool) -> Var:
    """One turn after another, by `angles[..., i]` about the unit vector `axes[..., i, :]`."""
    halves = angles[..., None] / 2
    vectors = sin(halves) * axes
    turns = concatenate([vectors, np.broadcast_to(cos(halves), (*vectors.shape[:-1], 1))], -1)
    q = turns[..., 0, :]
    for i in range(1, turns.shape[-2]):
        q = compose(q, turns[..., i, :]) if is_intrinsic else compose(turns[..., i, :], q)
    return q


def as_euler(q: Var, axes: list[int], is_intrinsic: bool) -> tuple[Var, Var]:
    """The angles, and where they are in gimbal lock, by Bernardes and Viollet's direct method."""
    i, j, k = axes[::-1] if is_intrinsic else axes
    is_proper, k = i == k, 3 - i - j
    parity = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = q[..., 3], q[..., i], q[..., j], q[..., k] * parity
    if not is_proper:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * arctan2(root(c * c + d * d), root(a * a + b * b))
    is_flat, is_flipped = middle <= _GIMBAL_LOCK, middle >= np.pi - _GIMBAL_LOCK
    half_sum = arctan2(b, where(is_flipped, 1, a))
    half_difference = arctan2(d, where(is_flat, 1, c))
    # In a lock only one of the two is defined, and the last angle of the sequence is set to 0.
    side = 1 if is_intrinsic else -1
    half_sum = where(is_flipped, side * half_difference, half_sum)
    half_difference = where(is_flat, side * half_sum, half_difference)
    first, last = half_sum - half_difference, half_sum + half_difference
    if not is_proper:
        middle, last = middle - np.pi / 2, last * parity
    angles = stack([last, middle, first] if is_intrinsic else [first, middle, last], -1)
    angles = where(abs(angles) > np.pi, angles - 2 * np.pi * sign(angles), angles)
    return angles, is_flat | is_flipped
