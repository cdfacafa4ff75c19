"""scipy.spatial: distances and rotations."""

import warnings

import numpy as np
from scipy.spatial import distance, distance_matrix, minkowski_distance
from scipy.spatial.transform import Rotation, Slerp

from .row import spaced, unedited_row, uniform

A, B = spaced((3, 2)), spaced((2, 2), -1.8, 0.37)
U, V, WEIGHTS = spaced((3,)), spaced((3,), -1.8, 0.67), uniform((3,), 0.5, 2)

unedited_row("spatial.distance.cdist", distance.cdist, A, B, dtypes=("float64", "float32"))
unedited_row("spatial.distance.cdist", lambda a, b: distance.cdist(a, b, "cosine"), (3, 3), (2, 3))
unedited_row("spatial.distance.pdist", distance.pdist, A)
unedited_row(
    "spatial.distance.pdist",
    lambda x, w: distance.pdist(x, "minkowski", p=3, w=w),
    spaced((3, 3)),
    WEIGHTS,
)
unedited_row("spatial.distance.squareform", distance.squareform, (3,))
unedited_row("spatial.distance.squareform", lambda x: distance.squareform(x, checks=False), (3, 3))


def despite_deprecation(function):
    """SciPy 1.18 announces the removal of these."""

    def call(*args):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return function(*args)

    return call


unedited_row("spatial.distance_matrix", despite_deprecation(distance_matrix), A, B)
unedited_row("spatial.minkowski_distance", despite_deprecation(minkowski_distance), A, (2,))

for name in (
    *("braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine"),
    *("euclidean", "minkowski", "sqeuclidean"),
):
    unedited_row(f"spatial.distance.{name}", getattr(distance, name), (3,), (3,))
unedited_row(
    "spatial.distance.seuclidean", lambda u, v, w: distance.seuclidean(u, v, 1 + w), U, V, WEIGHTS
)
unedited_row("spatial.distance.jensenshannon", distance.jensenshannon, WEIGHTS, WEIGHTS)
unedited_row(
    "spatial.distance.mahalanobis",
    lambda u, v, m: distance.mahalanobis(u, v, m + np.eye(3)),
    U,
    V,
    uniform((3, 3), -0.2, 0.2),
)

TILT = Rotation.from_rotvec([0.3, -0.5, 0.8])
KEYS = Rotation.from_rotvec([[0.1, 0.2, 0.3], [1.0, -0.4, 0.2], [0.5, 0.9, -1.0]])
SMALL = uniform((3, 3), -0.1, 0.1)


def rotation_row(function, *inputs):
    unedited_row("spatial.transform.Rotation", function, *inputs)


rotation_row(lambda v, x: Rotation.from_rotvec(v).apply(x), (2, 3), (3,))
rotation_row(lambda q: Rotation.from_quat(q + np.eye(4)[3]).as_rotvec(), (2, 4))
rotation_row(lambda m: Rotation.from_matrix(TILT.as_matrix() + m).as_quat(), SMALL)
rotation_row(lambda a: (TILT * Rotation.from_euler("zyx", a)).as_euler("XZX"), (3,))
rotation_row(lambda p: (Rotation.from_mrp(p)[1].inv() * KEYS).magnitude(), (2, 3))
rotation_row(TILT.apply, (2, 3))
unedited_row(
    "spatial.transform.Slerp",
    lambda t: Slerp([0, 1, 3], KEYS)(t).as_matrix(),
    spaced((2,), 0.4, 1.3),
)
