"""`grad`, `value_and_grad`, `vjp` and `jvp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, overload

from .._array.tables import in_order_of, put_together, taken_apart
from .._checks.check import Check, Derivative
from .._checks.graphs import checked_gradients
from .._checks.pullbacks import Pullback
from .._graph import reads, tree
from .._graph.engine import checked, glue, lib
from .._graph.refusals import LateRefusalError
from .._graph.sites import warn
from .._graph.var import Var, VarLike, as_array, of_handle, twin
from .._graph.wrapper import followed, noting_overlaps, with_short_traceback
from .._ops.assignment import storable
from .._ops.views import constant
from .._program.subgraph import Subgraph, or_zeros
from .._program.tape import target_in_graph
from .._program.trace import Argnums, Trace, primals_in, require_floating
from .annotations import AnyLeaf, Aux, Leaf, OfLeaf, P, Vars
from .automatic import compiling_by_itself


def _require_real(op: str, y: Var) -> None:
    if require_floating(op, "the result to differentiate", y)._handle.spec.is_complex:
        raise TypeError(f"{op}: the result is complex; take its .real or abs, or use jt.vjp")


def _like(op: str, what: str, variables: Sequence[Var], given: Sequence[Any]) -> list[Var | None]:
    """Derivatives that the user gave, checked against the Vars that they belong to."""
    derivatives: list[Var | None] = []
    for var, value in zip(variables, given):
        derivative = None
        if value is not None and var._handle.spec.is_inexact:
            derivative = storable(op, value, var.dtype)
            if derivative._dims != var._dims:
                raise ValueError(
                    f"{op}: a {what} has shape {derivative.shape} but belongs to a value of shape "
                    f"{var.shape}; give it that shape"
                )
            if not tree.vars_in(value):  # so nothing can be differentiated by it
                derivative = glue.pin(derivative)
        derivatives.append(derivative)
    return derivatives


@overload
def vjp(
    function: Callable[..., Leaf], *primals: Leaf, has_aux: Literal[False] = False
) -> tuple[Var, Callable[[VarLike], tuple[Var, ...]]]: ...
@overload
def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any: ...
@with_short_traceback
def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Evaluate `function(*primals)`, and return its value with its pullback (reverse mode).

    The result is `(y, pullback)`, or `(y, pullback, aux)` with `has_aux=True`. `pullback(dy)` gives
    a tuple with one cotangent per primal.
    """
    derivative = Derivative("vjp", followed("vjp", function), tuple(range(len(primals))), has_aux)
    primals = taken_apart(primals)
    with noting_overlaps(primals):
        pull_back = Pullback(derivative, primals, {})
    trace = pull_back.trace

    def pullback(cotangent: Any) -> Any:
        given = tree.match("vjp", "the cotangent", trace.result, cotangent)
        cotangents = pull_back(_like("vjp", "cotangent", trace.roots, given))
        return put_together(tree.refill(primals, cotangents))

    return trace.with_aux(has_aux, tree.map_leaves(twin, trace.result), pullback)


@overload
def jvp(
    function: Callable[..., Leaf],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[False] = False,
) -> tuple[Var, Var]: ...
@overload
def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> Any: ...
@with_short_traceback
def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> Any:
    """Evaluate `function(*primals)` and its derivative along `tangents` (forward mode).

    The result is `(y, dy)`, or `(y, dy, aux)` with `has_aux=True`.
    """
    function = followed("jvp", function)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples; write jvp(f, (x,), (dx,))")
    given = list(
        map(in_order_of, tree.leaves(primals), tree.match("jvp", "tangents", primals, tangents))
    )
    primals = taken_apart(primals)

    def walk(trace: Trace) -> list[Var]:
        trace.is_forward = True
        pushed = trace.subgraph.push_forward(_like("jvp", "tangent", trace.sources, given))
        return or_zeros(pushed, trace.roots)

    derivative = Derivative("jvp", function, tuple(range(len(primals))), has_aux)
    with noting_overlaps(primals):
        result, aux, pushed = Check(derivative, tuple(primals), {}).run(walk)
    return (result, tree.refill(result, pushed), *[aux] * has_aux)


def unchecked_tangent(function: Callable[[Var], Any], x: Var, direction: Var) -> Var:
    """Forward mode for the rules of our own ops, which must stay lazy."""
    trace = Trace("jvp", followed("jvp", function), x, has_aux=False)
    pushed = trace.subgraph.push_forward(_like("jvp", "tangent", trace.sources, [direction]))
    return or_zeros(pushed, trace.roots)[0]


def _value_and_grad(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    derivative = Derivative(op, followed(op, function), argnums, has_aux, is_gradient=True)

    def walk(trace: Trace) -> list[Var]:
        y = trace.result
        if not isinstance(y, Var) or y._handle.spec.size != 1:
            found = f"shape {y.shape}" if isinstance(y, Var) else type(y).__name__
            raise TypeError(
                f"{op}: the function returned {found}, not one "
                "number; sum the result, or use has_aux=True or jt.jacobian"
            )
        if y.dtype.kind != "f":
            _require_real(op, y)
        trace.release_sources()
        seed = glue.pin(constant(1, y._dims, y.dtype))
        return or_zeros(trace.subgraph.pull_back([seed]), trace.sources)

    def value_and_gradient(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        y, aux, gradients = Check(derivative, args, kwargs).run(walk, wants_value=op != "grad")
        return (y, aux) if has_aux else y, tree.refill(primals_in(args, argnums), gradients)

    return value_and_gradient


@overload
def value_and_grad(  # type: ignore[overload-overlap]
    function: Callable[Concatenate[AnyLeaf, P], Leaf],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> OfLeaf[P, tuple[Var, Var]]: ...
@overload
def value_and_grad(  # type: ignore[overload-overlap]
    function: Callable[Concatenate[AnyLeaf, P], tuple[Leaf, Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> OfLeaf[P, tuple[tuple[Var, Aux], Var]]: ...
@overload
def value_and_grad(
    function: Callable[Concatenate[Vars, P], Leaf],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Callable[Concatenate[Vars, P], tuple[Var, Vars]]: ...
@overload
def value_and_grad(
    function: Callable[Concatenate[Vars, P], tuple[Leaf, Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[Vars, P], tuple[tuple[Var, Aux], Vars]]: ...
@overload
def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Any: ...
def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Make a function that returns both the value of `function` and its gradient.

    It returns `(value, gradient)`, where the gradient is by the arguments that `argnums` names.
    With `has_aux=True`, `function` returns `(value, aux)`, and the result is `((value, aux),
    gradient)`.
    """
    call = _value_and_grad("value_and_grad", function, argnums, has_aux)
    return compiling_by_itself(call, "value_and_grad", function, argnums=argnums, has_aux=has_aux)


def _gradient_function(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    both = _value_and_grad("grad", function, argnums, has_aux)

    def gradient(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        value, result = both(args, kwargs)
        return (result, value[1]) if has_aux else result

    return compiling_by_itself(gradient, "grad", function, argnums=argnums, has_aux=has_aux)


def _check_for_gaps(loss: Var, target: Var, index: int, is_reached: bool) -> None:
    escape = reads.escape_before(target, loss)
    if is_reached and escape is None:
        return
    name = repr(target.name()) if target.name() else index
    if escape is not None:
        raise LateRefusalError(
            f"grad: at {escape}, something that depends on target {name} became a plain value "
            "before the loss was built, so any gradient through it would be lost; keep it a Var, "
            "with jt.differentiable, jt.array([...]) or jt.primitive, or say .item(), .numpy() or "
            ".detach() if the loss does not need it"
        )
    warn(
        f"grad: the loss does not depend on target {name}, so its gradient is zero; look for "
        "stop_grad, detach, update, no_grad or a plain array in between"
    )


def _gradient_of_var(loss: Var, targets: Any, retain_graph: bool = True) -> Any:
    _require_real("grad", loss)
    sources = tree.leaves(targets)
    for index, source in enumerate(sources):
        if not isinstance(source, Var):
            raise TypeError(
                f"grad: target {index} is {type(source).__name__}, not a Var; make it with "
                "jt.array before computing the loss from it"
            )
        require_floating("grad", f"target {index}", source)
        source._is_array = True  # a parameter, which `p -= step` must change in place
    sources = [target_in_graph(x, loss, index) for index, x in enumerate(sources)]
    subgraph = Subgraph([loss], sources)
    # A write through a view may have changed a target since the loss was built.
    if outdated := [i for i, x in enumerate(sources) if x._earlier and subgraph.sources[i] is None]:
        for index in outdated:
            sources[index] = as_array(of_handle(sources[index]._earlier))
        subgraph = Subgraph([loss], sources)
    lib.hg_declare_loss(loss._handle)
    for index, (source, reached) in enumerate(zip(sources, subgraph.sources)):
        _check_for_gaps(loss, source, index, is_reached=reached is not None)
    seeds = [constant(1, loss._dims, loss.dtype)]
    gradients = checked_gradients(
        "grad", subgraph, sources, or_zeros(subgraph.pull_back(seeds), sources)
    )
    if not retain_graph:
        roots = [var._handle for var in (loss, *gradients)]
        ends = [var._handle for var in sources]
        checked(lib.hg_sever(roots, len(roots), ends, len(ends)))
        glue.drain()
    return tree.refill(targets, gradients)


@overload
def grad(loss: Var, /, targets: Vars, retain_graph: bool = True) -> Vars: ...
@overload
def grad(  # type: ignore[overload-overlap]
    function: Callable[Concatenate[AnyLeaf, P], Leaf],
    /,
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> OfLeaf[P, Var]: ...
@overload
def grad(  # type: ignore[overload-overlap]
    function: Callable[Concatenate[AnyLeaf, P], tuple[Leaf, Aux]],
    /,
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> OfLeaf[P, tuple[Var, Aux]]: ...
@overload
def grad(
    function: Callable[Concatenate[Vars, P], Leaf],
    /,
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Callable[Concatenate[Vars, P], Vars]: ...
@overload
def grad(
    function: Callable[Concatenate[Vars, P], tuple[Leaf, Aux]],
    /,
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[Vars, P], tuple[Vars, Aux]]: ...
@overload
def grad(function: Callable[..., Any], /, argnums: Argnums = 0, has_aux: bool = False) -> Any: ...
def grad(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make the gradient function of a function, or compute the gradient of a Var.

    `grad(y, x)` gives the gradient of `y.sum()` by the Var `x`, or by each Var in a list.
    `retain_graph=False` frees the history that it went through.

    `grad(f, argnums=0, has_aux=False)` gives a function that takes `f`'s arguments and returns
    the gradient by those named, or `(gradient, aux)`.
    """
    if isinstance(subject, Var):
        return _gradient_of_var(subject, *args, **kwargs)
    if not callable(subject):
        raise TypeError(
            f"grad: {type(subject).__name__} is neither a Var nor callable; write grad(y, x) with "
            "Vars, or grad(f)"
        )
    return _gradient_function(subject, *args, **kwargs)
