"""The extra vectors of a full `svd` or a complete `qr`, which are any basis of their space.

The derivative rules move these vectors without rotation inside their space, whereas LAPACK's basis
does rotate. So a derivative is right only if the result does not depend on the basis, and both
modes check that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._program.custom import CustomRule, Given
from .._program.subgraph import ChecksCotangent
from ._inspection import inspector
from ._op import MatrixOp, adjoint, require


def _inspect_complement(cotangent: Array, basis: Array, op: str) -> None:
    """Raise if the cotangent shows that the result depends on the basis of the extra vectors."""
    turning = adjoint(basis) @ cotangent
    size = abs(cotangent).max(axis=(-2, -1))
    asymmetry = abs(turning - adjoint(turning)).max(axis=(-2, -1))
    require(
        op,
        ~(asymmetry > size * np.finfo(basis.dtype).eps ** (1 / 3)),
        "leaves the basis of its extra vectors open, and the result depends on that basis",
        "use them through their projector, or use the reduced form",
    )


_requiring_invariance = inspector("check_complement", _inspect_complement, lambda *_: None)


def fold_complement(op: str, basis: Any, cotangent: Any, k: int) -> tuple[Any, Any]:
    """The first `k` columns of `basis`, and a cotangent for them that includes the extra columns'.

    The extra columns move only to stay orthogonal to the first: `d rest = -first d first^H rest`.
    """
    if basis.shape[-1] == k or cotangent is None:
        return basis[..., :k], cotangent
    first, rest = basis[..., :k], basis[..., k:]
    to_rest = _requiring_invariance(cotangent[..., k:], rest, op)
    return first, cotangent[..., :k] - rest @ (adjoint(to_rest) @ first)


def _fill_verdicts(outputs: list[Array], cotangent: Array, basis: Array, op: str) -> None:
    _inspect_complement(cotangent, basis, op)
    outputs[0][...] = True


_IS_INVARIANT = MatrixOp("is_invariant", _fill_verdicts)


class _OpenBasis(CustomRule, ChecksCotangent):
    """The identity on a basis, which makes forward mode run the check of `fold_complement`."""

    name = label = "extra vectors"

    def __init__(self, op: str, k: int, in_rows: bool) -> None:
        self.op, self.k, self.in_rows = op, k, in_rows

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return cotangents

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return tangents

    def check(self, basis: Var, cotangent: Var) -> Var:
        extra = [(adjoint(x) if self.in_rows else x)[..., self.k :] for x in (cotangent, basis)]
        return _IS_INVARIANT(extra, [((), np.dtype(bool))], op=self.op)[0].all()


def with_open_complement(op: str, basis: Var, k: int, in_rows: bool = False) -> Var:
    """`basis`, marked so that forward mode checks how its vectors after the first `k` are used."""
    if basis._dims[-2 if in_rows else -1] == k or not k:
        return basis
    return _OpenBasis(op, k, in_rows)([basis], [], [basis])[0]
