"""Terms of a cotangent that rules return unfinished, since they are cheaper to add together."""

from __future__ import annotations

from typing import TypeAlias

from .._graph.var import Var
from .._ops.gather import Picked, scatter_add
from .._ops.products import Factors
from .._ops.views import Piece, constant, permute, write, zeros_for

Part: TypeAlias = Piece | Picked | Factors


def _joined(terms: list[Factors]) -> Factors:
    if len(terms) == 1:
        return terms[0]
    lefts, rights, length = [], [], 0
    for left, right, _ in terms:  # the left factors go in as rows too, which are contiguous
        lefts.append(Piece(left, [(1, length, 1), (0, 0, 1)]))
        rights.append(Piece(right, [(0, length, 1), (1, 0, 1)]))
        length += right._dims[0]
    columns = write(constant(0, (length, left._dims[0]), left.dtype), lefts)
    rows = write(constant(0, (length, right._dims[1]), right.dtype), rights)
    return Factors(permute(columns, (1, 0)), rows, terms[0].zeros_win)


def add_parts(total: Var | None, parts: list[Part], like: Var) -> Var:
    """Add unfinished terms to a cotangent. Slices and gathers come last, and add in place."""
    products: dict[int, list[Factors]] = {}
    for part in parts:
        if isinstance(part, Factors):
            products.setdefault(part.zeros_win, []).append(part)
    for terms in products.values():
        product = _joined(terms).product()
        total = product if total is None else total + product
    if total is None:
        total = zeros_for(like)
    if pieces := [part for part in parts if isinstance(part, Piece)]:
        total = write(total, pieces, add=True)
    for part in parts:
        if isinstance(part, Picked):
            total = scatter_add(total, *part)
    return total


def transpose_parts(parts: list[Part]) -> list[Part]:
    """Takes out of `parts` those that can be transposed unfinished, and returns them transposed."""
    passed: list[Part] = [part.transposed() for part in parts if isinstance(part, Factors)]
    parts[:] = [part for part in parts if not isinstance(part, Factors)]
    return passed
