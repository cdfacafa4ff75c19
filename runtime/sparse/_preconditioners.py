"""The `M` of a Krylov solver, split into Vars and a way to make `M` again from their values.

The solver runs later, on plain arrays. `M` changes only its speed, so the Vars get no gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.dispatch import follow
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import zeros_for
from .._program.subgraph import Linearised, or_zeros
from .._solvers.closures import Closure, record_closure
from ._array import opened
from ._building import as_entries
from ._entries import holding
from ._factors import scipy_linalg

# Takes the values of the Vars, and whether the system to solve is the adjoint one.
Build = Callable[[Sequence[Array], bool], Any]


class Preconditioner(NamedTuple):
    inputs: list[Var]
    build: Build


def matrix_or_adjoint(pattern: Any, inputs: Sequence[Array], adjoint: bool) -> Any:
    """The SciPy matrix with the first input as its entries, or its adjoint."""
    matrix = holding(pattern, inputs[0])
    return matrix.T.conj(copy=False) if adjoint else matrix


def _recorded_operator(
    closures: tuple[Closure, Closure], like: Array, inputs: Sequence[Array], adjoint: bool
) -> Any:
    def product(vector: Array) -> Array:
        # The results are not checked against the branches that were recorded: any M will do.
        results = closures[adjoint].program.run([*inputs, vector.astype(like.dtype).ravel()])
        return results[0].copy()

    return scipy_linalg().LinearOperator((like.size, like.size), product, dtype=like.dtype)


def depends_on_inputs(operator: Any, example: Array) -> bool:
    return isinstance(follow(operator.matvec)(example), Var)


def _of_operator(op: str, operator: Any, rhs: Var) -> Preconditioner:
    example = np.ones(rhs.shape, rhs.dtype)
    if not depends_on_inputs(operator, example):  # it may be compiled code, so do not record it
        return Preconditioner([], lambda inputs, adjoint: operator)
    forward, captures = record_closure(op, follow(operator.matvec), example)

    def adjoint_product(inputs: list[Var], vector: Var) -> Var:
        linear = Linearised(lambda x: forward.build([*inputs, *x]), [zeros_for(vector)], [True])
        return or_zeros(linear.pull([vector]), [vector])[0]

    backward, _ = record_closure(op, adjoint_product, captures, example)
    return Preconditioner(
        captures, functools.partial(_recorded_operator, (forward, backward), example)
    )


def split_preconditioner(op: str, M: Any, rhs: Var) -> Preconditioner:
    """Split `M`, which will be applied to vectors with the shape and dtype of `rhs`."""
    if M is None:
        return Preconditioner([], lambda inputs, adjoint: None)
    if hasattr(M, "matvec"):  # SciPy takes any object with this and a shape
        return _of_operator(op, M, rhs)
    entries = as_entries(opened(M)).canonical()
    return Preconditioner([entries.values], functools.partial(matrix_or_adjoint, entries.pattern))
