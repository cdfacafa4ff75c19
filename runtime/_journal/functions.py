"""Notes the variables of a function that is about to run: those of its module and its closure."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from .._graph.sameness import MISSING
from .._tracer import rewriting
from .._tracer.variables import Uses
from . import slots
from .slots import Slot

if TYPE_CHECKING:
    from .journal import Journal

_CODE, *_DEFAULTS = (
    vars(FunctionType)[name] for name in ("__code__", "__defaults__", "__kwdefaults__")
)


def _use(journal: Journal, uses: Uses, slot_of: Callable[[str], tuple[Any, Slot] | None]) -> None:
    for name in uses.read | uses.counted | uses.assigned:
        owner, slot = slot_of(name) or (None, None)
        if slot is None:
            continue
        if journal.is_outside(owner) and name in uses.read:
            journal.read(slot)
        elif journal.is_outside(owner) and name in uses.counted:
            journal.tally(owner, slot)
        if name in uses.assigned:
            journal.write(owner, slot)


def enter_module_of(journal: Journal, code: CodeType, scope: dict[str, Any]) -> None:
    """Note the globals and imports that `code` uses. `scope` is the dict of its globals."""
    module = sys.modules.get(scope.get("__name__"))  # type: ignore[arg-type]
    if getattr(module, "__dict__", None) is scope:
        journal.mark(scope)
    variables = rewriting.variables_of(code)
    _use(journal, variables.of_module, lambda name: (scope, slots.entry(scope, name)))
    journal.named_attributes |= variables.attributes
    for name in variables.imports:
        journal.pin(slots.entry(sys.modules, name))


def enter(journal: Journal, function: FunctionType) -> None:
    """Note the globals, cells, code and defaults of a function that is about to run."""
    code, frames = function.__code__, journal.frames
    if id(code) not in frames.defined:  # so no code of this call can have made the function
        journal.mark(function)
    is_outside, variables = journal.is_outside(function), rewriting.variables_of(code)
    may_write = variables.of_closure.assigned or variables.of_module.assigned
    if (id(function) if is_outside else id(code)) in frames.entered and not may_write:
        return
    frames.note_entry(function if is_outside else code, code)
    enter_module_of(journal, code, function.__globals__)
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    _use(
        journal,
        variables.of_closure,
        lambda name: (cells[name], slots.cell(cells[name], name)) if name in cells else None,
    )
    if is_outside:
        journal.read(slots.field(function, _CODE))
        _, by_name = (journal.read(slots.field(function, each)) for each in _DEFAULTS)
        if by_name not in (None, MISSING):
            journal.read(slots.contents(by_name))
