"""Align many point sets at once by 3x3 svd, with shapes so symmetric that singular values tie.

The best rotation is the polar factor `u @ vh` of the cross-covariance. `polar` computes it by svd,
and its gradient is exact at ties, where that of the separate factors does not exist.
"""

import itertools
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

import hatchgrad as jt

CUBE = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
STRETCHES = np.array([[1, 1, 1], [1, 1, 2], [1, 2, 3]])  # three, two and no values tie


def best_rotations(points: Any, moved: Any) -> Any:
    return jt.linalg.polar(moved.mT @ points)[0]


def main(count: int = 100_000) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    points = CUBE * STRETCHES[np.arange(count) % 3, None]
    known = Rotation.from_quat(rng.standard_normal((count, 4))).as_matrix()
    moved, weights = jt.array(points @ known.mT), rng.standard_normal((count, 3, 3))
    rotations = best_rotations(points, moved)
    gradient = jt.grad(rotations * weights, moved).data

    # Turning the moved points by a small angle turns each best rotation by the same angle.
    turn = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]])
    slopes = (gradient * (moved.data @ turn.T)).sum((1, 2))
    errors = (
        abs(rotations.data - known).max(),
        abs(slopes - (weights * (turn @ known)).sum((1, 2))).max(),
    )
    print(f"{count} sets: the rotations are off by at most {errors[0]:.1e} from the known ones,")
    print(f"and their derivatives by at most {errors[1]:.1e} from the closed form")
    return errors


if __name__ == "__main__":
    main()
