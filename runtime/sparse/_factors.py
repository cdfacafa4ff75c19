"""LU factorisations, shared by all the ops that need them.

A factorisation cannot travel through the graph. So an op gets the matrix's entries, and looks up
the factors by their bytes. That stays right when `compile`, `vmap` or a loop brings other entries.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .._graph.optional import require
from .._graph.spec import Array
from ._entries import holding

_alive: weakref.WeakValueDictionary[Any, Factors] = weakref.WeakValueDictionary()


def scipy_linalg() -> Any:
    return require("sparse", "scipy.sparse.linalg", "scipy")


class SingularError(np.linalg.LinAlgError, RuntimeError):
    """A singular matrix. SciPy's `splu` raises RuntimeError for one, and dense solvers
    LinAlgError."""


def singular(op: str) -> SingularError:
    return SingularError(
        f"{op}: the matrix is singular to working precision; add the boundary condition that is "
        "missing, or a small multiple of the identity"
    )


class Factors:
    """A holder for SuperLU's object, which cannot itself be referred to weakly."""

    def __init__(self, lu: Any) -> None:
        self.lu = lu


class Factoriser:
    """Factorises matrices of one canonical CSC pattern with SciPy's function `method`. The latest
    factors live as long as this does, and earlier ones as long as an op's `saved` has them."""

    def __init__(self, op: str, pattern: Any, method: str = "splu", **options: Any) -> None:
        self.op, self.pattern, self.method, self.options = op, pattern, method, options
        self._key = pattern.indptr.tobytes(), pattern.indices.tobytes(), method, repr(options)
        self._latest: Factors | None = None

    def __call__(self, values: Array) -> Factors:
        key = self._key, values.dtype, values.tobytes()
        factors = _alive.get(key)
        if factors is None:
            try:
                factorise = getattr(scipy_linalg(), self.method)
                lu = factorise(holding(self.pattern, values.copy()), **self.options)
            except RuntimeError as error:
                if "singular" not in str(error):
                    raise
                raise singular(self.op) from None
            factors = _alive[key] = Factors(lu)
        self._latest = factors
        return factors
