"""`jacobian` and `hessian`: one trace, and a `vmap` of one mode over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, overload

from .._graph import tree
from .._graph.op import Derivatives
from .._graph.var import Var
from .._graph.wrapper import Transformed
from .._ops.creation import eye
from .._ops.views import constant, move_axis, reshape
from .._program.tape import or_zeros
from .annotations import AnyLeaf, Leaf, OfLeaf, P
from .derivatives import followed, require_callable
from .sparse_jacobian import SparseJacobians
from .trace import Argnums, Trace, trace_arguments
from .vmap import vmap


def _images_of_basis(
    linear_map: Callable[[Derivatives], Derivatives], domain: Sequence[Var], image: Sequence[Var]
) -> list[list[Var]]:
    """For each Var of the domain, the images of its unit vectors, stacked along the first axis."""

    def of_unit_vector(index: int, unit: Var) -> list[Var]:
        return or_zeros(
            linear_map([unit if i == index else None for i in range(len(domain))]), image
        )

    return [
        vmap(of_unit_vector, (None, 0))(
            index, reshape(eye(x.size, dtype=x.dtype), (x.size, *x._dims))
        )
        if x._handle.spec.is_inexact
        else [constant(0, (x.size, *y._dims), y.dtype) for y in image]
        for index, x in enumerate(domain)
    ]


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
    return fewer_inputs and not any(step.op.prefers_reverse() for step in trace.tape.steps)


def _jacobian(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    function = followed(op, function)

    def derivative(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace = trace_arguments(op, function, argnums, has_aux, args, kwargs)
        inputs, outputs = trace.sources, trace.roots
        if _uses_forward_mode(op, trace):
            columns = _images_of_basis(trace.tape.push_forward, inputs, outputs)
            rows = [
                [move_axis(column[i], 0, -1) for column in columns] for i in range(len(outputs))
            ]
        else:
            rows = _images_of_basis(trace.tape.pull_back, outputs, inputs)
        blocks = (
            tree.refill(trace.primals, (reshape(b, y._dims + x._dims) for b, x in zip(row, inputs)))
            for row, y in zip(rows, outputs)
        )
        result = tree.refill(trace.result, blocks)
        return (result, trace.aux) if has_aux else result

    return derivative


def _sparse_jacobian(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    function = followed(op, function)
    jacobians = SparseJacobians(op)

    def derivative(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace = trace_arguments(op, function, argnums, has_aux, args, kwargs)
        return (jacobians(trace), trace.aux) if has_aux else jacobians(trace)

    return derivative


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
    """A function that returns the Jacobian, with the output's axes first, by the cheaper mode.

    With `sparse=True` it returns a SciPy `csr_array`, with a row for each element of the results
    and a column for each element of the arguments, at a cost that follows its pattern.
    """
    call = (_sparse_jacobian if sparse else _jacobian)("jacobian", function, argnums, has_aux)
    return Transformed(call, "jacobian", function, argnums=argnums, has_aux=has_aux, sparse=sparse)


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
    """A function that returns the Jacobian of the Jacobian, as a SciPy array if `sparse`."""
    require_callable("hessian", function)
    first = jacobian(function, argnums, has_aux)
    call = (_sparse_jacobian if sparse else _jacobian)("hessian", first, argnums, has_aux)
    return Transformed(call, "hessian", function, argnums=argnums, has_aux=has_aux, sparse=sparse)
