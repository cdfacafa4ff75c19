"""`scan`, `fori_loop` and `while_loop`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeAlias, overload

import numpy as np

from .._checks.traced import watching_derivatives
from .._graph import tree
from .._graph.convert import as_var, scalar
from .._graph.spec import Array, as_dims, as_ints
from .._graph.var import Var, VarLike, twin
from .._graph.wrapper import followed, with_short_traceback
from .._ops.redraws import Redraw, draw_now, same_draw_at_each_step
from .._ops.sampling import SEED
from .._program.hoisting import run_hoisted
from .._program.inlining import unrolled
from .._program.inner_loop import with_carry_stacks
from .._program.loop import Loop
from .._program.mapping import first_of
from .._program.operands import Operands
from .annotations import Leaf, OtherVars, Vars
from .carries import Body, Counted, as_leaf

Bound: TypeAlias = "int | np.integer[Any] | Array | Var"


def _require_no_redraws(body: Body) -> None:
    for draw in body.recording.draws:
        if type(draw) is Redraw:
            raise same_draw_at_each_step(body.op, draw.site)


def _stacks_of_draws(body: Body, length: int, reverse: bool) -> list[Var]:
    """The body's random draws, with a row for each step. NumPy's draws are made step by step, as a
    Python loop would make them."""
    draws = body.recording.state.draws
    redraws = [draw for _, draw in draws if type(draw) is Redraw]
    specs = [x._handle.spec for examples, draw in draws if type(draw) is Redraw for x in examples]

    def make() -> list[Array]:
        stacks = [np.empty((length, *spec.dims), spec.dtype) for spec in specs]
        for step in reversed(range(length)) if reverse else range(length):
            for stack, value in zip(stacks, [x for draw in redraws for x in draw.make()]):
                stack[step] = value
        return stacks

    generators = tuple({each: None for draw in redraws for each in draw.generators})
    of_numpy = iter(draw_now(Redraw(make, generators, redraws[0].site)) if redraws else ())
    stacks: list[Var] = []
    for examples, draw in draws:
        if type(draw) is Redraw:
            stacks += map(as_var, islice(of_numpy, len(examples)))
        else:
            stacks.append(draw._replace(dims=(length, *draw.dims)).now())
    return stacks


def _build(loop: Loop, operands: Operands[Var]) -> list[Var]:
    results = unrolled(loop, operands)
    if results is None:
        results = with_carry_stacks(loop, operands)
    return run_hoisted(loop, operands) if results is None else results


def _run(loop: Loop, body: Body, carries: list[Var], rows: list[Var]) -> list[Var]:
    """Build the loop op. Each step gets random draws of its own: as further rows, or where those
    could not be kept, from a seed and the step's number."""
    captures, draws = body.recording.captures, body.recording.draws
    n_captures, n_carries, n_draws = len(captures), len(carries), len(body.recording.drawn)
    if not draws:
        return _build(loop, Operands(captures, carries, rows))
    if loop.length is not None and (loop.checkpoints is None or Redraw in map(type, draws)):
        stacks = _stacks_of_draws(body, loop.length, loop.reverse)

        def with_rows(given: Operands[Var]) -> list[Var]:
            drawn, own = given.rows[:n_draws], given.rows[n_draws:]
            return body.program.build(given.constants, drawn, given.carries, own)

        return _build(*loop.around(with_rows, Operands(captures, carries, stacks + rows)))

    _require_no_redraws(body)

    def with_seeds(given: Operands[Var]) -> list[Var]:
        (*own, step), seeds = given.carries, given.constants[n_captures:]
        drawn = [draw.for_step(seed, step) for draw, seed in zip(draws, seeds)]
        results = body.program.build(given.constants[:n_captures], drawn, own, given.rows)
        return [*results[:n_carries], step + 1, *results[n_carries:]]

    constants, first = captures + [SEED.now() for _ in draws], scalar(0, np.dtype(np.int64))
    results = _build(*loop.around(with_seeds, Operands(constants, [*carries, first], rows)))
    return results[:n_carries] + results[n_carries + 1 :]


def _stacks(xs: Any, length: int | None) -> tuple[list[Var], int]:
    paths = tree.paths(xs, "xs")
    stacks = [as_leaf("scan", path, leaf) for path, leaf in zip(paths, tree.leaves(xs))]
    lengths = {} if length is None else {"length": as_dims("scan", [length])[0]}
    for path, stack in zip(paths, stacks):
        if not stack.ndim:
            raise ValueError(
                f"scan: {path} has no axis to scan along; capture it in f, or pass an array rather "
                "than a list of numbers"
            )
        lengths[path] = len(stack)
    if not lengths:
        raise ValueError("scan: there is nothing to tell the number of steps; give xs or length")
    (first, count), *others = lengths.items()
    for path, other in others:
        if other != count:
            raise ValueError(
                f"scan: {path} has {other} steps, but {first} has {count}; give them one length"
            )
    return stacks, count


def _scan(
    op: str,
    f: Callable[..., Any],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Any, Any]:
    stacks, count = _stacks(xs, length)
    nests: list[Any] = []

    def step(carry: Any, rows: list[Var]) -> tuple[Any, list[Var]]:
        result = f(carry, tree.refill(xs, rows))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"{op}: f must return (carry, y); return (carry, None) if there is no y"
            )
        nests.append(tree.outline(result[1]))
        leaves = zip(tree.paths(result[1], "y"), tree.leaves(result[1]))
        return result[0], [twin(as_leaf(op, path, y)) for path, y in leaves]

    body = Body(op, step, init, list(map(first_of, stacks)))
    loop = Loop(op, body.program, count, reverse, checkpoints)
    results = body.checked(_run(loop, body, body.carries, stacks))
    return body.last(results), tree.refill(nests[-1], results[len(body.carries) :])


@overload
def scan(
    f: Callable[[Vars, Any], tuple[Vars, OtherVars]],
    init: object,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Vars, OtherVars]: ...
@overload
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Leaf,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Var, Any]: ...
@overload
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: object,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Any, Any]: ...
@with_short_traceback
@watching_derivatives
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    checkpoints: int | None = None,
) -> tuple[Any, Any]:
    """Loop `carry, y = f(carry, x)` along the first axis of `xs`. Returns `(carry, stacked ys)`.

    `f` is recorded once, and the loop runs in the engine. Carries, `xs` and `ys` may be nested.
    With `checkpoints=c`, a gradient keeps c carries and as many again, and recomputes the others.
    """
    f = followed("scan", f)
    if checkpoints is not None:
        (checkpoints,) = as_ints("scan", "checkpoints", [checkpoints])
        if checkpoints < 1:
            raise ValueError(
                f"scan: checkpoints={checkpoints} leaves nothing to start from; use at least 1, or "
                "None to keep every step"
            )
        checkpoints = min(checkpoints, 2**40)  # twice as many must still fit the engine's integer
    return _scan("scan", f, init, xs, length, bool(reverse), checkpoints)


def as_predicate(op: str, what: str, value: VarLike) -> Var:
    var = as_leaf(op, what, value)
    if var.size != 1:
        raise TypeError(
            f"{op}: {what} has shape {var.shape}, and is not one truth value; reduce it with "
            ".any() or .all(), or choose by element with np.where"
        )
    return as_var(var.reshape(()), op, np.dtype(bool))


def _while(op: str, cond: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    body = Body(op, lambda carry, _: (step(carry), []), init)
    count = len(body.carries)
    _require_no_redraws(body)

    def goes_on(carries: list[Var]) -> Var:
        return as_predicate(op, "the result of cond", cond(body.nest(carries)))

    # The engine's loop goes on while its first carry is true, so each step ends with the next test.
    def step_and_test(carries: list[Var], _: list[Var]) -> tuple[Any, list[Var]]:
        new = body.program.build(body.recording.extras(), carries[1 : 1 + count])
        test = goes_on(new[:count])
        return [test & new[-1] if verdict else test, *new], []

    # A further carry ends the loop after a step in which an assumption fails.
    verdict = [as_var(True)] if body.assumptions.conditions else []
    first = [goes_on(body.carries), *body.carries, *verdict]
    whole = Body(op, step_and_test, first, may_assume=False)
    results = _run(Loop(op, whole.program, None), whole, whole.carries, [])
    return body.last(body.checked(results[1:]))


@overload
def while_loop(cond: Callable[[Any], VarLike], body: Callable[[Any], Any], init: Leaf) -> Var: ...
@overload
def while_loop(
    cond: Callable[[Any], VarLike], body: Callable[[Vars], Vars], init: object
) -> Vars: ...
@overload
def while_loop(cond: Callable[[Any], VarLike], body: Callable[[Any], Any], init: object) -> Any: ...
@with_short_traceback
@watching_derivatives
def while_loop(cond: Callable[[Any], VarLike], body: Callable[[Any], Any], init: Any) -> Any:
    """Loop `carry = body(carry)` while `cond(carry)` holds, in the engine. Returns the carry.

    It is differentiable in both modes, with no bound on the number of steps.
    """
    op = "while_loop"
    return _while(op, followed(op, cond), followed(op, body), init)


@overload
def fori_loop(lower: Bound, upper: Bound, body: Callable[[Var, Any], Any], init: Leaf) -> Var: ...
@overload
def fori_loop(
    lower: Bound, upper: Bound, body: Callable[[Var, Vars], Vars], init: object
) -> Vars: ...
@overload
def fori_loop(lower: Bound, upper: Bound, body: Callable[[Any, Any], Any], init: object) -> Any: ...
@with_short_traceback
@watching_derivatives
def fori_loop(lower: Bound, upper: Bound, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """Loop `carry = body(i, carry)` for `i` in `range(lower, upper)`. The bounds may be traced."""
    body = followed("fori_loop", body)
    op, bounds = "fori_loop", [as_leaf("fori_loop", "a bound", x) for x in (lower, upper)]
    if any(bound.ndim or bound.dtype.kind not in "iu" for bound in bounds):
        raise TypeError(
            f"{op}: the bounds are {' and '.join(f'{x.dtype}{x.shape}' for x in bounds)}; give two "
            "integers"
        )
    state = Counted(bounds[0].astype(np.int64)._as_number(), init)

    def step(state: Counted) -> Counted:
        return Counted(state.i + 1, body(*state))

    if isinstance(lower, Var) or isinstance(upper, Var):
        return _while(op, lambda state: state.i < bounds[1], step, state).carry
    length = max(int(upper) - int(lower), 0)
    last, _ = _scan(op, lambda state, _: (step(state), None), state, xs=None, length=length)
    return last.carry
