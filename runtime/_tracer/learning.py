"""Records a call that a tape has met often as a form, when native/python/forms.c asks for one."""

from __future__ import annotations

import functools
import struct
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._array.adoption import call_following
from .._checks.extra_runs import ExtraRuns
from .._checks.records import Record
from .._graph import tree
from .._graph.alarms import NOT_FINITE, Watch
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var, is_number, snapshot
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain
from .._graph.spec import Array, Shape
from .._graph.var import Var, identity, twin
from .._program.forms import ARRAY, NUMBER, SCALAR, Form, Operand, apart
from .._program.program import Recording

_CONTIGUOUS, _STRIDED, _REORDERED = range(3)  # `glue_order` in native/python/taping.h
_MOST_AXES = 4
_OPERANDS = (Var, np.ndarray, float, complex)
_OUTPUTS = (*_OPERANDS, np.number, np.bool)
_UNCHANGING = (bool, int, str, types.NoneType, Shape, np.dtype)
_DOUBLES = (np.dtype(float), np.dtype(complex))


class _Example(NamedTuple):
    """An operand of the call, as native/python/forms.c describes it."""

    value: Array
    is_active: bool
    kind: int
    order: int

    def standing_for(self, traced: Var) -> Var:
        var = identity(traced)
        var._is_array = self.kind == ARRAY
        if self.order == _REORDERED:
            return glue.lay_out(var, np.empty(self.value.shape, order="F"))
        return var._as_number() if self.kind == NUMBER else var


def _with_operands(value: Any, supply: Iterator[Var]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_with_operands(item, supply) for item in value])
    return next(supply) if isinstance(value, _OPERANDS) else value


def _kind_of(output: Any) -> int:
    is_array = output._is_array if type(output) is Var else isinstance(output, np.ndarray)
    return NUMBER if is_number(output) else ARRAY if is_array else SCALAR


def _as_view(result: Var, base: Var) -> bytes | None:
    """Pack `result`, a view of `base`, as the struct `view` of native/python/forms.c. None if it
    does not fit."""
    layout = result._layout
    if layout.dtype != float or not layout.flags.writeable or layout.ndim > _MOST_AXES:
        return None
    offset, padding = glue.address_of(layout) - glue.address_of(base._layout), [0] * _MOST_AXES
    dims, steps = [*layout.shape, *padding], [*(x // 8 for x in layout.strides), *padding]
    return struct.pack("10q", offset // 8, layout.ndim, *dims[:_MOST_AXES], *steps[:_MOST_AXES])


def _is_fresh(output: Any, given: Sequence[Var]) -> bool:
    """Whether an output is like a new array: writable, in C order, and sharing no memory with the
    operands."""
    if type(output) is np.ndarray:
        return bool(output.flags.carray and output.flags.owndata)
    if type(output) is not Var or not output._is_array:
        return True
    if any(output is x or (output._memory and output._memory is x._memory) for x in given):
        return False
    return not output._memory or (output._layout.flags.writeable and not glue.is_reordered(output))


def _record(call: Callable[[Iterator[Var]], Any], examples: list[_Example], watch: Watch) -> Any:
    assumptions = Assumptions(can_record_again=True)
    values = [snapshot(example.value) for example in examples]
    recording = Recording("grad", values, assumptions=assumptions, is_closed=True)
    with recording.scope:
        given = list(map(_Example.standing_for, examples, recording.inputs))
        handles = [x._handle for x in given]
        result = call(iter(given))
        is_written = any(x._handle is not handle for x, handle in zip(given, handles))
        if is_written or assumptions.converts or assumptions.always_fails:
            return None
        leaves = tree.leaves(result)
        outputs = [leaf for leaf in leaves if isinstance(leaf, _OUTPUTS)]
        if not all(isinstance(leaf, (*_OUTPUTS, *_UNCHANGING)) for leaf in leaves):
            return None
        if not all(_is_fresh(y, given) for y in outputs):
            first = given[0]
            is_of_first = type(result) is Var and result._memory is first._memory
            if not is_of_first or examples[0].order != _CONTIGUOUS or assumptions.conditions:
                return None
            return ... if result is first else _as_view(result, first)
        roots = [twin(as_var(y)) for y in outputs]
        if assumptions.succeed:
            assumptions.require_successes(roots)
        program = recording.program(roots + assumptions.verdict())
        glue.evaluate(roots)
    # All calls of a form share its ops, so none may keep anything for its derivative.
    if recording.extra_inputs or any(getattr(op, "saved", None) for op, _ in program.hosts):
        return None
    reached = program.reach([x.is_active for x in examples], lib.HG_FOLLOW_GRADIENTS)
    if any(on and y.dtype not in _DOUBLES for y, on in zip(roots, reached)):
        return None
    return Form(
        program,
        [Operand(x.dims, x.code, e.is_active, e.kind) for x, e in zip(program.inputs, examples)],
        [
            Operand(y.dims, y.code, on, _kind_of(output))
            for y, on, output in zip(program.outputs, reached, outputs)
        ],
        tree.refill(result, (Var if isinstance(leaf, _OUTPUTS) else leaf for leaf in leaves)),
        [alarm for alarm in watch.before if alarm is not NOT_FINITE],
    )


def _learn_form(
    function: Any, values: tuple[Any, ...], keywords: tuple[str, ...] | None, examples: list[Any]
) -> Any:
    """Return what native/python/forms.c keeps for the call's signature, or False to be asked later.
    The call is recorded in an extra run, which shows whether it has any effect and is then
    undone."""
    names = keywords or ()
    count = len(values) - len(names)

    def call(operands: Iterator[Var]) -> Any:
        given = _with_operands(values, operands)
        return function(*given[:count], **dict(zip(names, given[count:])))

    watch, runs = Watch(Record(), is_extra=True), ExtraRuns(Record(), SavedStates())
    watch.insists = watch.sees_all = watch.is_replayed = True
    record = functools.partial(
        call_following, _record, call, [_Example(*x) for x in examples], watch
    )
    try:
        with apart():
            answer = runs.run(record, [function], watch)
    except MemoryError:
        raise
    except (Exception, CannotRunAgain):
        return None
    if runs.seen is None or runs.seen.has_effects or runs.seen.drawn_from:
        return None
    # After a tie, the form would hold a special case for one value, and be kept for good.
    return False if watch.ties else answer


glue.configure("learn_form", _learn_form)
