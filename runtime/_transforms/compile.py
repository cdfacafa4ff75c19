"""`compile`: one plan per signature, for as long as the state that it was recorded with holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import aliasing, reads, tree
from .._core.convert import as_var
from .._core.engine import glue, lib
from .._core.number import Number
from .._core.reach import ABSENT
from .._core.sites import warn
from .._core.spec import as_ints
from .._core.var import Var, assignment_to_capture, identity
from .._core.wrapper import Transformed
from .derivatives import require_callable
from .plan import Plan
from .signature import Call, call_on_arrays, key_of_arrays, take_apart
from .state import Change, State

_MAX_PLANS = 64
_WATCHING: int = lib.HG_CHECK_FINITE | lib.HG_HOOKED


def _is_equal_by_value(value: Any) -> bool:
    """Whether another object can take its place in a signature, and later come to differ."""
    kind: Any = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    has_attributes = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    return has_attributes and not is_frozen and kind.__eq__ is not object.__eq__


class _Recording:
    """A plan, and what a plain call would do and depend on besides."""

    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        self.function = function
        self.written: list[tuple[int, bool]] = []  # inputs, and whether they keep a history
        before = self._state_of(call)
        self.plan = Plan(lambda inputs: self._trace(call, inputs), call.inputs)
        self.state = self._state_of(call)
        changes = self.state.changes_since(before)
        self._check_for_stored_results(changes)
        self.state.accept(changes)
        self.stand_ins = [(i, x) for i, x in enumerate(call.statics) if _is_equal_by_value(x)]
        plan = self.plan
        self.template = plan.template[0]
        self.is_plain = not (
            self.written or plan.captures or plan.draws or plan.arrays or plan.has_user_code
        )

    def _state_of(self, call: Call) -> State:
        return State([("the function", self.function), *(("argument", x) for x in call.statics)])

    def _trace(self, call: Call, inputs: list[Var]) -> Any:
        for index, kind in enumerate(call.kinds):
            inputs[index]._handle.is_array = kind == "array"
            if kind == "number":
                inputs[index] = Number.of(inputs[index])
        handles, start = [x._handle for x in inputs], lib.hg_next_serial()
        args, kwargs = call.with_inputs(inputs)
        result = self.function(*args, **kwargs)
        # Using an argument warns if it was written through a view, as the caller's would.
        finals = [
            (index, identity(x))
            for index, x in enumerate(inputs)
            if x._handle is not handles[index] or x._handle.missed
        ]
        for index, _ in finals:
            self.written.append((index, bool(glue.captures([inputs[index]], start))))
        return result, [x for _, x in finals]

    def _check_for_stored_results(self, changes: Sequence[Change]) -> None:
        """A replay runs no Python, so it cannot carry a value from one call to the next."""
        for slot, old, new in changes:
            is_traced = isinstance(new, Var) and new._handle.flags & reads.TRACED
            if not is_traced or old is ABSENT or old is None:
                continue
            if isinstance(old, Var) and any(
                c.var._handle is old._handle for c in self.plan.captures
            ):
                if slot.write is not None:
                    slot.write(old)
                raise assignment_to_capture(slot.path)
            if not (isinstance(old, Var) and old._handle.flags & reads.TRACED):
                warn(
                    f"compile: the function stores a result in {slot.path}, which happens only "
                    "while it is recorded, so later calls do not see it change; return the value, "
                    "and store it outside"
                )

    def fits(self, call: Call) -> bool:
        if self.plan.captures and not self.plan.fits_captures():
            return False
        if self.stand_ins and any(call.statics[i] is not x for i, x in self.stand_ins):
            return self.state.is_like(self._state_of(call))
        return self.state.is_untouched() or not self.state.changes()

    def run(self, call: Call) -> Any:
        plan = self.plan
        if self.written and self._has_aliased_inputs(call):
            args, kwargs = call.with_inputs(
                [as_var(x) if kind == "array" else x for x, kind in zip(call.given, call.kinds)]
            )
            return self.function(*args, **kwargs)
        results = plan.call(call.inputs, call.has_vars)
        if plan.has_user_code and not self.state.is_untouched():
            self.state.accept(self.state.changes())
        for index, keeps_history in reversed(self.written):
            value, target = results.pop(), call.given[index]
            if isinstance(target, Var):
                target._overwrite(value) if keeps_history else target.update(value)
        return self.arrange(results)

    def arrange(self, results: list[Var]) -> Any:
        if self.template is Var:
            return results[0]
        if type(self.template) is tuple and self.template == (Var,) * len(results):
            return tuple(results)
        supply = iter(results)
        return tree.map_leaves(lambda leaf: next(supply) if leaf is Var else leaf, self.template)

    def _has_aliased_inputs(self, call: Call) -> bool:
        """The plan takes its inputs for separate arrays, so a write to one would miss the other."""
        variables = [x for x in call.given if isinstance(x, Var)]
        return aliasing.may_share_memory(variables + [c.var for c in self.plan.captures])


class _Compiled:
    def __init__(self, function: Callable[..., Any], static_argnums: Sequence[int]) -> None:
        self.function = function
        self.static_argnums = static_argnums
        self.recordings: dict[Any, _Recording] = {}  # oldest first

    def _record(self, call: Call) -> _Recording:
        self.recordings.pop(call.key, None)
        recording = _Recording(self.function, call)
        if not any(c.var._handle.flags & reads.TRACED for c in recording.plan.captures):
            for oldest in list(self.recordings)[: 1 - _MAX_PLANS]:
                self.recordings.pop(oldest, None)
            self.recordings[call.key] = recording
        return recording

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if lib.hg_mode() & _WATCHING or (reads.compiling and lib.hg_recording()):
            # The ops are to be seen one by one, or are part of an enclosing plan.
            args, kwargs = tree.map_leaves(
                lambda x: as_var(x) if type(x) is np.ndarray else x, (args, kwargs)
            )
            return self.function(*args, **kwargs)
        key = None if kwargs or self.static_argnums else key_of_arrays(args)
        recording = self.recordings.get(key)
        if recording is not None and recording.is_plain and recording.state.is_untouched():
            return recording.arrange(recording.plan.run(list(args)))
        if key is None:
            call = take_apart(args, kwargs, self.static_argnums)
        else:
            call = call_on_arrays(args, key)
        recording = self.recordings.get(call.key)
        if recording is None or not recording.fits(call):
            recording = self._record(call)
        return recording.run(call)


def compile(
    function: Callable[..., Any], static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """A function that records `function` once per signature, and then replays it in the engine.

    Arrays and Vars are inputs, of which only shapes and dtypes are part of the signature. So are
    Python floats, unless an argument has less than double precision. Anything else, and the
    arguments in `static_argnums`, must hash, and each value gets a plan of its own. The function
    is recorded again after a variable or attribute that it names has been rebound.
    """
    require_callable("compile", function)
    compiled = _Compiled(function, as_ints("compile", "static_argnums", static_argnums))
    return Transformed(compiled.call, "compile", function, static_argnums=static_argnums)
