"""Careful forms of elementary functions, Box-Cox transforms, divergences and losses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._ops.elementwise import chain
from ...._ops.special import define
from .derived import like, sp
from .pointwise import fixed_if_infinite

_DEGREE = math.pi / 180


def log1p_over(c: Any, x: Any) -> Any:
    """`log1p(c * x) / c`, with its derivatives at and near c = 0."""
    u = fixed_if_infinite(c * x)
    is_small = abs(u) < 0.1
    series = sp.hyp2f1(1.0, 1.0, 2.0, np.where(is_small, -u, 0))
    return np.where(is_small, x * series, np.log1p(u) / c)


def expm1_over(c: Any, x: Any) -> Any:
    """`expm1(c * x) / c`, with its derivatives at and near c = 0."""
    u = fixed_if_infinite(c * x)
    is_small = abs(u) < 1
    return np.where(is_small, x * sp.exprel(np.where(is_small, u, 0)), np.expm1(u) / c)


define("log1p", "x", x=lambda x: 1 / (1 + x))
define("expm1", "x", x=lambda x: np.exp(x))
define("cosm1", "x", x=lambda x: -np.sin(x))
define("sindg", "x", x=lambda x: _DEGREE * sp.cosdg(x))
define("cosdg", "x", x=lambda x: -_DEGREE * sp.sindg(x))
define("tandg", "x", x=lambda out: _DEGREE * (1 + out * out))
define("exp2", "x", x=lambda out: math.log(2) * out)
define("exp10", "x", x=lambda out: math.log(10) * out)
define("cbrt", "x", x=lambda out: 1 / (3 * out * out))
define("exprel", "x", x=lambda x: sp.hyp1f1(2.0, 3.0, x) / 2)
define("powm1", "x y", **like(lambda x, y: x**y))
define("_lambertw", "z k tol", z=lambda out: np.exp(-out) / (1 + out))

define(
    "boxcox",
    "x lmbda",
    **like(lambda x, lmbda: expm1_over(lmbda, np.log(x)), x=lambda x, lmbda: x ** (lmbda - 1)),
)
define(
    "boxcox1p",
    "x lmbda",
    **like(
        lambda x, lmbda: expm1_over(lmbda, np.log1p(x)), x=lambda x, lmbda: (1 + x) ** (lmbda - 1)
    ),
)
define("inv_boxcox inv_boxcox1p", "y lmbda", **like(lambda y, lmbda: np.exp(log1p_over(lmbda, y))))

# With x = 0, the term x log(x / y) is zero for every y, and for y = 0 too.
define("rel_entr", "x y", x=lambda x, y: np.log(x / y) + 1, y=lambda x, y: -chain(x, 1 / y))
define("kl_div", "x y", x=lambda x, y: np.log(x / y), y=lambda x, y: 1 - chain(x, 1 / y))
define(
    "huber",
    "delta r",
    delta=lambda delta, r: np.where(abs(r) <= delta, 0, abs(r) - delta),
    r=lambda delta, r: np.where(abs(r) <= delta, r, delta * np.sign(r)),
)
define(
    "pseudo_huber",
    "delta r",
    **like(
        lambda delta, r: r * r / (1 + np.hypot(1, r / delta)),
        r=lambda delta, r: r / np.hypot(1, r / delta),
    ),
)
