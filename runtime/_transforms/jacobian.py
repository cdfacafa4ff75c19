"""`jacobian` and `hessian`: one trace, and a `vmap` of one mode over a basis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, overload

import numpy as np

from .._array.tables import taking_tables
from .._checks.check import Check, Derivative
from .._checks.pullbacks import Pullback
from .._graph import tree
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.op import Derivatives, spread
from .._graph.var import Var
from .._graph.wrapper import Transformed, followed, require_callable
from .._ops.creation import eye
from .._ops.joining import stack
from .._ops.views import constant, move_axis, reshape
from .._program.mapping import mapped
from .._program.subgraph import or_zeros
from .._program.trace import Argnums, Trace, primals_in
from .annotations import AnyLeaf, Leaf, OfLeaf, P
from .automatic import compiling_by_itself
from .sparse_jacobian import SparseJacobians

# Beyond this many rows or columns, it pays to unroll a tape and take them all at once.
_MOST_SWEEPS = 256


def _images_of_basis(
    linear_map: Callable[[Derivatives], Derivatives], domain: Sequence[Var], image: Sequence[Var]
) -> list[list[Var]]:
    """For each Var of the domain, the images of its unit vectors, stacked along the first axis."""

    def of_unit_vector(index: int, unit: Var) -> list[Var]:
        return or_zeros(
            linear_map([unit if i == index else None for i in range(len(domain))]), image
        )

    return [
        mapped(of_unit_vector, (None, 0))(
            index, reshape(eye(x.size, dtype=x.dtype), (x.size, *x._dims))
        )
        if x._handle.spec.is_inexact
        else [constant(0, (x.size, *y._dims), y.dtype) for y in image]
        for index, x in enumerate(domain)
    ]


def _images_by_sweeps(
    linear_map: Callable[[Derivatives], Derivatives], domain: Sequence[Var], image: Sequence[Var]
) -> list[list[Var]]:
    """`_images_of_basis` by one sweep for each unit vector, without `vmap`."""

    def of_units(index: int, x: Var) -> list[Var]:
        is_chosen = [i == index for i in range(len(domain))]
        units = np.eye(x.size, dtype=x.dtype).reshape(x.size, *x._dims)
        seeds = (spread([glue.pin(as_var(unit))], is_chosen) for unit in units)
        return list(map(stack, zip(*(or_zeros(linear_map(seed), image) for seed in seeds))))

    return [of_units(index, x) for index, x in enumerate(domain)]


def _is_better_swept(trace: Trace, domain: Sequence[Var]) -> bool:
    is_usual = all(x.size and x._handle.spec.is_inexact for x in domain)
    return (
        trace.subgraph.tape is not None and is_usual and sum(x.size for x in domain) <= _MOST_SWEEPS
    )


def _uses_forward_mode(op: str, trace: Trace) -> bool:
    complex_in, complex_out = (
        any(x._handle.spec.is_complex for x in side) for side in (trace.sources, trace.roots)
    )
    if complex_in and complex_out:
        raise TypeError(
            f"{op}: a complex function of complex arguments has no single Jacobian; take .real "
            "and .imag of the result apart, or use jt.jvp"
        )
    if complex_in or complex_out:
        return complex_out
    fewer_inputs = sum(x.size for x in trace.sources) < sum(y.size for y in trace.roots)
    return fewer_inputs and not any(op.prefers_reverse() for op in trace.subgraph.ops())


def _blocks(op: str, trace: Trace) -> list[Var]:
    """The Jacobian's blocks: the first result's by each argument, then the second's, and so on."""
    inputs, outputs = trace.sources, trace.roots
    trace.is_forward = _uses_forward_mode(op, trace)
    is_swept = _is_better_swept(trace, inputs if trace.is_forward else outputs)
    images = _images_by_sweeps if is_swept else _images_of_basis
    if trace.is_forward:
        columns = images(trace.subgraph.push_forward, inputs, outputs)
        rows = [[move_axis(column[i], 0, -1) for column in columns] for i in range(len(outputs))]
    else:
        rows = images(trace.subgraph.pull_back, outputs, inputs)
    return [
        reshape(block, y._dims + x._dims)
        for row, y in zip(rows, outputs)
        for block, x in zip(row, inputs)
    ]


def _jacobian(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    derivative = Derivative(op, followed(op, function), argnums, has_aux)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        check = Check(derivative, args, kwargs)
        y, aux, blocks = check.run(functools.partial(_blocks, op), wants_value=False)
        primals, supply = primals_in(args, argnums), iter(blocks)
        result = tree.map_leaves(lambda _: tree.refill(primals, supply), y)
        return (result, aux) if has_aux else result

    return call


def _sparse_jacobian(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    derivative = Derivative(op, followed(op, function), argnums, has_aux)
    derivative.taping = None  # the pattern is read from the ops
    jacobians = SparseJacobians(op)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pullback = Pullback(derivative, args, kwargs)
        result = jacobians(pullback)
        return (result, pullback.trace.aux) if has_aux else result

    return taking_tables(call, argnums)


@overload
def jacobian(
    function: Callable[Concatenate[AnyLeaf, P], Leaf],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
    sparse: Literal[False] = False,
) -> OfLeaf[P, Var]: ...
@overload
def jacobian(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Any: ...
def jacobian(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Callable[..., Any]:
    """Make a function that returns the Jacobian of `function`.

    The Jacobian has the output's axes first, and is computed in forward or reverse mode, whichever
    is cheaper.

    With `sparse=True` it returns a SciPy `csr_array`, with a row for each element of the results
    and a column for each element of the arguments, at a cost that follows its pattern.
    """
    call = (_sparse_jacobian if sparse else _jacobian)("jacobian", function, argnums, has_aux)
    wrap = Transformed if sparse else compiling_by_itself
    return wrap(call, "jacobian", function, argnums=argnums, has_aux=has_aux, sparse=sparse)


@overload
def hessian(
    function: Callable[Concatenate[AnyLeaf, P], Leaf],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
    sparse: Literal[False] = False,
) -> OfLeaf[P, Var]: ...
@overload
def hessian(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Any: ...
def hessian(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Callable[..., Any]:
    """Make a function that returns the Hessian of `function`: the Jacobian of its Jacobian.

    With `sparse=True` it returns a SciPy `csr_array`.
    """
    require_callable("hessian", function)
    first = jacobian(function, argnums, has_aux)
    call = (_sparse_jacobian if sparse else _jacobian)("hessian", first, argnums, has_aux)
    wrap = Transformed if sparse else compiling_by_itself
    return wrap(call, "hessian", function, argnums=argnums, has_aux=has_aux, sparse=sparse)
