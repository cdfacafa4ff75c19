"""Partials that are derived from a formula, and SciPy's ufuncs for use in formulas."""

from __future__ import annotations

import functools
from typing import Any

import scipy.special

from ...._ops.elementwise import parameters_of
from ...._ops.kernels import ufunc_named
from ...._ops.special import Formula, reading
from .pointwise import slope


class _Ufuncs:
    """SciPy's ufuncs, which take Vars. With SCIPY_ARRAY_API=1 its public names are wrappers."""

    __getattr__ = staticmethod(functools.cache(functools.partial(ufunc_named, scipy.special)))


sp: Any = _Ufuncs()


def like(formula: Formula, **stated: Formula) -> dict[str, Formula]:
    """The partials of a ufunc that has the derivatives of `formula`, except for those `stated`."""
    names = parameters_of(formula)

    def by(index: int) -> Formula:
        return reading(names, lambda *operands: slope(formula, operands, index))

    return {name: by(index) for index, name in enumerate(names)} | stated


def inverse_of(forward: Formula) -> dict[str, Formula]:
    """The partials of a ufunc that finds the `out` at which `forward` equals the argument `p`."""
    names, slopes = parameters_of(forward), like(forward)
    by_out = slopes.pop("out")

    def implicit(by_shape: Formula) -> Formula:
        return reading(names, lambda *operands: -by_shape(*operands) / by_out(*operands))

    by_p = reading(names, lambda *operands: 1 / by_out(*operands))
    return {name: implicit(by_shape) for name, by_shape in slopes.items()} | {"p": by_p}
