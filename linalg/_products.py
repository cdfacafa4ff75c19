"""Powers, chains and traces of matrices."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numpy.typing import DTypeLike

from .._graph.convert import as_var
from .._graph.var import Var, VarLike, identity
from .._ops import aliases, products
from .._ops.shapes import broadcast_to
from ._op import identity_like, square_matrices
from ._solvers import inv


def matrix_power(a: VarLike, n: int) -> Var:
    """Raise square matrices to an integer power, by repeated squaring.

    Integers stay integers unless `n` is negative.
    """
    base = as_var(a, "matrix_power")
    square_matrices("matrix_power", base)
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(
            f"matrix_power: {n!r} is not an integer; for other powers use funmh"
        ) from None
    if n == 0:
        return identity(broadcast_to(identity_like(base), base._dims))
    base = inv(base) if n < 0 else base
    result = aliases.whole(base)
    for bit in f"{abs(n):b}"[1:]:  # the binary digits after the leading 1
        result = result @ result @ base if bit == "1" else result @ result
    return result


def multi_dot(arrays: Sequence[VarLike]) -> Var:
    """The product of a chain of matrices, in the cheapest order. The ends may be vectors."""
    chain = [as_var(x, "multi_dot") for x in arrays]
    if len(chain) == 2:
        return products.dot(*chain)
    if (
        len(chain) < 2
        or any(x.ndim != 2 for x in chain[1:-1])
        or any(end.ndim not in (1, 2) for end in (chain[0], chain[-1]))
    ):
        raise ValueError(
            f"multi_dot: shapes {[x.shape for x in chain]} are no chain; pass two or more "
            "matrices, with vectors only at the ends"
        )
    sizes = [len(chain[0]) if chain[0].ndim == 2 else 1, *map(len, chain[1:])]
    sizes.append(chain[-1]._dims[1] if chain[-1].ndim == 2 else 1)

    # For each run of matrices: the cost of its best order, and where that order splits it.
    best = {(i, i + 1): (0, i) for i in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for i in range(len(chain) - length + 1):
            j = i + length
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )
    return _multiply(chain, best, 0, len(chain))


def _multiply(
    chain: list[Var], best: dict[tuple[int, int], tuple[int, int]], i: int, j: int
) -> Var:
    if j == i + 1:
        return chain[i]
    k = best[i, j][1]
    return _multiply(chain, best, i, k) @ _multiply(chain, best, k, j)


def trace(x: VarLike, *, offset: int = 0, dtype: DTypeLike | None = None) -> Var:
    """The sum along a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)
