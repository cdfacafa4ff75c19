"""Orthogonal polynomials (DLMF 18.9) and hypergeometric functions, by their last argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._ops.special import Formula, define
from .derived import sp


def _one_lower(family: Formula, n: Any, *arguments: Any) -> Any:
    """The member of degree n - 1, which is zero for n = 0."""
    return np.where(n == 0, 0, family(np.where(n == 0, 0, n - 1), *arguments))


def _legendre_slope(n: Any, x: Any) -> Any:
    return _one_lower(sp.eval_gegenbauer, np.maximum(n, -n - 1), 1.5, x)  # P(-n - 1) is P(n)


def _chebyt_slope(n: Any, x: Any) -> Any:
    return abs(n) * _one_lower(sp.eval_chebyu, abs(n), x)  # T(-n) is T(n)


def _chebyu_slope(n: Any, x: Any) -> Any:
    degree = np.where(n == -1, 0, np.maximum(n, -n - 2))  # U(-n - 2) is -U(n)
    return 2 * np.sign(n + 1) * _one_lower(sp.eval_gegenbauer, degree, 2.0, x)


define("eval_legendre", "n x", x=_legendre_slope)
define("eval_chebyt", "n x", x=_chebyt_slope)
define("eval_chebyu", "n x", x=_chebyu_slope)
define("eval_chebyc", "n x", x=lambda n, x: _chebyt_slope(n, x / 2))
define("eval_chebys", "n x", x=lambda n, x: _chebyu_slope(n, x / 2) / 2)
define("eval_sh_legendre", "n x", x=lambda n, x: 2 * _legendre_slope(n, 2 * x - 1))
define("eval_sh_chebyt", "n x", x=lambda n, x: 2 * _chebyt_slope(n, 2 * x - 1))
define("eval_sh_chebyu", "n x", x=lambda n, x: 2 * _chebyu_slope(n, 2 * x - 1))
define("eval_hermite", "n x", x=lambda f, n, x: 2 * n * _one_lower(f, n, x))
define("eval_hermitenorm", "n x", x=lambda f, n, x: n * _one_lower(f, n, x))
define("eval_laguerre", "n x", x=lambda n, x: -_one_lower(sp.eval_genlaguerre, n, 1.0, x))
define("eval_genlaguerre", "n alpha x", x=lambda f, n, alpha, x: -_one_lower(f, n, alpha + 1, x))
define(
    "eval_gegenbauer",
    "n alpha x",
    x=lambda f, n, alpha, x: 2 * alpha * _one_lower(f, n, alpha + 1, x),
)
define(
    "eval_jacobi",
    "n alpha beta x",
    x=lambda f, n, alpha, beta, x: (
        (n + alpha + beta + 1) / 2 * _one_lower(f, n, alpha + 1, beta + 1, x)
    ),
)
define("eval_sh_jacobi", "n p q x", x=lambda f, n, p, q, x: n * _one_lower(f, n, p + 2, q + 1, x))

# A series that has ended has a zero factor, beside a function that may be infinite.
define("hyp0f1", "v z", z=lambda f, v, z: f(v + 1, z) / v)
define("hyp1f1", "a b x", x=lambda f, a, b, x: np.where(a == 0, 0, a / b * f(a + 1, b + 1, x)))
define("hyperu", "a b x", x=lambda f, a, b, x: np.where(a == 0, 0, -a * f(a + 1, b + 1, x)))
define(
    "hyp2f1",
    "a b c z",
    z=lambda f, a, b, c, z: np.where(a * b == 0, 0, a * b / c * f(a + 1, b + 1, c + 1, z)),
)
