"""`cond` and `checkpoint`: a function that is recorded, and run when and as often as needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, overload

import numpy as np

from .._array.order import laid_out_like
from .._checks.traced import watching_derivatives
from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var, is_number, result_dtype
from .._graph.var import Var, VarLike, twin
from .._graph.wrapper import Transformed, followed, require_callable, with_short_traceback
from .._ops.elementwise import where
from .._ops.views import constant, zeros_for
from .._program.call import Call
from .._program.inlining import Speculation
from .._program.loop import Loop
from .._program.operands import Operands
from .._program.program import Program, Recording, ResultStructure
from .annotations import AnyArray, Leaf, OfLeaf, P, Plain, Vars
from .carries import as_leaf, leaves_like, typed_like
from .loops import as_predicate


class _Branch(NamedTuple):
    recording: Recording
    assumptions: Assumptions
    result: Any

    def checked(self, op: str, results: list[Var]) -> list[Var]:
        """Raise if the branch's guard, its last result, has failed; return the other results."""
        if self.assumptions.conditions:
            reads.require(self.assumptions, results.pop(), op, "calls")
        return results


def _trace(
    op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Branch:
    function = followed(op, function)
    # Arrays become Vars first, or all that is computed from them would be folded.
    variables = tree.map_leaves(
        lambda x: laid_out_like(as_var(x, op), x) if isinstance(x, np.ndarray) else x,
        (args, kwargs),
    )
    assumptions = Assumptions(checks_errors=True)
    recording = Recording(op, (), assumptions=assumptions)
    with recording.scope:
        args, kwargs = tree.map_leaves(
            lambda x: laid_out_like(twin(x), x) if isinstance(x, Var) else x, variables
        )
        return _Branch(recording, assumptions, function(*args, **kwargs))


def _type_of_both(path: str, first: Any, second: Any) -> Var:
    """Zeros typed like a result of `cond`. A Python number takes the other branch's dtype."""
    model = as_leaf("cond", path, first)
    other = second if is_number(second) else as_leaf("cond", path, second)
    return (
        constant(0, model._dims, result_dtype(first, other))
        if is_number(first)
        else zeros_for(model)
    )


def _run_if(test: Var, recording: Recording, program: Program, otherwise: list[Var]) -> list[Var]:
    """Run `program` if `test` holds, as a loop of one step or none, so the loop's rules serve."""

    def step(given: Operands[Var]) -> list[Var]:
        return [constant(0, (), np.dtype(bool)), *program.build(given.constants)]

    operands = Operands(recording.extras(), [test, *otherwise], [])
    return Loop("cond", program, None).like(step, operands)[1:]


@overload
def cond(
    pred: VarLike, if_true: Callable[..., Leaf], if_false: Callable[..., Leaf], *operands: Any
) -> Var: ...
@overload
def cond(
    pred: VarLike, if_true: Callable[..., Vars], if_false: Callable[..., Vars], *operands: Any
) -> Vars: ...
@overload
def cond(
    pred: VarLike, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any: ...
@with_short_traceback
@watching_derivatives
def cond(
    pred: VarLike, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if `pred` holds, and otherwise `if_false(*operands)`.

    Both are recorded, and must give results of one structure, shape and dtype. Only the one that is
    taken can raise, call back or add to a derivative; under `vmap`, for the examples that take it.
    """
    test = as_predicate("cond", "pred", pred)
    branches = _trace("cond", if_true, operands, {}), _trace("cond", if_false, operands, {})
    nest, origin = branches[0].result, "from if_true"
    paths = tree.paths(nest, "result")
    leaves = tree.leaves(nest), leaves_like("cond", "result", nest, branches[1].result, origin)
    results = models = list(map(_type_of_both, paths, *leaves))
    programs = []
    for branch, own in zip(branches, leaves):
        with branch.recording.scope:
            roots = [typed_like("cond", *each, origin) for each in zip(paths, models, own)]
            programs.append(branch.recording.program(roots + branch.assumptions.verdict()))
    speculations = Speculation.of(programs)
    for index, (branch, is_taken) in enumerate(zip(branches, (test, ~test))):
        otherwise = results + [as_var(True)] * bool(branch.assumptions.conditions)
        if speculations is None:
            results = _run_if(is_taken, branch.recording, programs[index], otherwise)
        else:
            computed = speculations[index].build(is_taken, branch.recording.extras())
            results = [where(is_taken, new, old) for new, old in zip(computed, otherwise)]
        results = branch.checked("cond", results)
    for result, root in zip(results, roots):
        result._is_array = root._is_array
    return tree.refill(nest, results)


@overload
def checkpoint(function: Callable[Concatenate[AnyArray, P], Vars]) -> OfLeaf[P, Vars]: ...
@overload
def checkpoint(function: Callable[P, Vars]) -> Callable[P, Vars]: ...
@overload
def checkpoint(function: Callable[P, Plain]) -> Callable[P, Var]: ...
@overload
def checkpoint(function: Callable[..., Any]) -> Any: ...
def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that a gradient keeps only its inputs, and computes the rest again.

    `function` is recorded at each call. Both runs get the same draws from `jt.rand` and its kin.
    """
    require_callable("checkpoint", function)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        branch = _trace("checkpoint", function, args, kwargs)
        with branch.recording.scope:
            structure = ResultStructure("checkpoint", branch.result)
            program = branch.recording.program(
                structure.take_roots() + branch.assumptions.verdict()
            )
        results = Call("checkpoint", program, saves_residuals=False)(branch.recording.extras())
        return structure.fill(branch.checked("checkpoint", results))

    return Transformed(call, "checkpoint", function)
