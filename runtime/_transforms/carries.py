"""Records a loop's body, and checks that it keeps its carries' structure, shapes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.bounds import LARGEST, note_bound
from .._graph.convert import as_var, is_number, result_dtype
from .._graph.engine import glue
from .._graph.generators import SavedStates, global_generators
from .._graph.sites import user_site
from .._graph.var import Var, twin
from .._ops.redraws import same_draw_at_each_step
from .._program.program import Program, Recording
from .texts import call_without_using_text

_MOST_STEPS = 2**44  # more would take hours even at a nanosecond each
_LARGEST_INCREMENT = 2**16


class Counted(NamedTuple):
    """The state of a `fori_loop`. Errors speak only of the user's part."""

    i: Any
    carry: Any


def as_leaf(op: str, path: str, leaf: Any) -> Var:
    try:
        return as_var(leaf, op)
    except TypeError as error:
        raise TypeError(f"{error} ({path})") from None


def leaves_like(op: str, what: str, model: Any, given: Any, origin: str) -> list[Any]:
    """The leaves of `given`, in the order of those of `model`."""
    if difference := tree.first_difference(model, given, what):
        path, expected, found = difference
        raise TypeError(
            f"{op}: {path} has the structure {tree.outline(found)}, but {tree.outline(expected)} "
            f"{origin}; nest them alike"
        )
    return tree.match(op, what, model, given)


def typed_like(op: str, path: str, model: Var, given: Any, origin: str) -> Var:
    """`given` as a Var, checked against the model's type. A Python number adopts its dtype."""
    fits = is_number(given) and result_dtype(model.dtype, given) == model.dtype
    var = as_var(given, op, model.dtype) if fits else as_leaf(op, path, given)
    if var._dims != model._dims or var.dtype != model.dtype:
        raise TypeError(
            f"{op}: {path} is {var.dtype}{var.shape}, but {model.dtype}{model.shape} {origin}; "
            "give both one shape and dtype, with .astype or np.broadcast_to"
        )
    return twin(as_var(var))


class Body:
    """A loop's body, recorded as a program. `step(carry, rows)` gives the next carry and a list of
    new rows. The program takes what was captured, the random draws, the carries and the rows. If
    the step made assumptions, its last new row says whether they held."""

    def __init__(
        self,
        op: str,
        step: Callable[[Any, list[Var]], tuple[Any, list[Var]]],
        init: Any,
        rows: Sequence[Var] = (),
        may_assume: bool = True,
    ) -> None:
        self.op = op
        self.may_assume = may_assume
        self.init = init
        self.paths = (
            ["i", *tree.paths(init.carry, "carry")]
            if type(init) is Counted
            else tree.paths(init, "carry")
        )
        leaves = tree.leaves(init)
        self.carries = [as_leaf(op, path, leaf) for path, leaf in zip(self.paths, leaves)]
        self.are_numbers = list(map(is_number, leaves))
        while not self._record(step, rows):
            pass

    def nest(self, carries: Sequence[Var]) -> Any:
        """New Vars of the carries, in the structure of `init` and behaving as its leaves do."""
        fresh = [x._as_number() if on else x for x, on in zip(map(twin, carries), self.are_numbers)]
        for index, (x, first) in enumerate(zip(fresh, self.carries)):
            if x._is_number and x.dtype.kind == "i" and (bound := self._bound(index, first)):
                note_bound(x, bound)
        return tree.refill(self.init, fresh)

    def _bound(self, index: int, first: Var) -> int | None:
        """A bound on an integer carry that starts small. The loop's index moves by one. Any other
        is taken to leave room for counting, so that only other arithmetic on it is checked."""
        if reads.is_unknown(first) or abs(glue.value(first).item()) > _MOST_STEPS:
            return None
        is_index = type(self.init) is Counted and index == 0
        return 2 * _MOST_STEPS if is_index else LARGEST - _LARGEST_INCREMENT

    def _leaves_of(self, result: Any) -> list[Any]:
        if type(self.init) is Counted:
            return [
                result.i,
                *leaves_like(self.op, "carry", self.init.carry, result.carry, "in init"),
            ]
        return leaves_like(self.op, "carry", self.init, result, "in init")

    def _record(self, step: Callable[..., Any], rows: Sequence[Var]) -> bool:
        """Record the body. Returns False if it must be redone, as a number changed its dtype."""
        self.assumptions = Assumptions(checks_errors=True)
        assumptions = self.assumptions if self.may_assume else None
        examples = self.carries, list(rows)
        self.recording = Recording(self.op, examples, assumptions=assumptions, is_loop_body=True)
        untouched = SavedStates(global_generators())
        with self.recording.scope:
            carries, given_rows = self.recording.inputs
            given = self.nest(carries), list(map(twin, given_rows))
            result, new_rows = call_without_using_text(self.op, step, *given)
            if not untouched.are_current():  # compiled code has drawn, as in `frame.sample()`
                raise same_draw_at_each_step(self.op, f"a call in the body at {user_site()}")
            leaves = self._leaves_of(result)
            dtypes = [
                result_dtype(
                    old._as_number(), new if is_number(new) else as_leaf(self.op, path, new)
                )
                if is_weak
                else old.dtype
                for path, old, new, is_weak in zip(self.paths, carries, leaves, self.are_numbers)
            ]
            if dtypes == [carry.dtype for carry in carries]:
                typed = [
                    typed_like(self.op, *each, "in init")
                    for each in zip(self.paths, carries, leaves)
                ]
                self.are_arrays = [y._is_array for y in typed]
                roots = typed + new_rows + self.assumptions.verdict()
                self.program: Program = self.recording.program(roots)
                return True
        for index, (dtype, new) in enumerate(zip(dtypes, leaves)):
            if dtype != self.carries[index].dtype:
                self.carries[index] = self.carries[index].astype(dtype)
                self.are_numbers[index] = is_number(new)
        return False

    def checked(self, results: list[Var]) -> list[Var]:
        """Raise if a step's guard, in the last result, has failed; return the other results."""
        if self.assumptions.conditions:
            reads.require(self.assumptions, results.pop(), self.op, "steps")
        return results

    def last(self, results: Sequence[Var]) -> Any:
        """The final carries, in the structure of `init`."""
        for result, is_array in zip(results, self.are_arrays):
            result._is_array = is_array
        return tree.refill(self.init, results)
