"""Watches every frame that runs, so that Python without hooks is on the record too.

Compiled code may call the user's Python, as a dict does with `__hash__`. Such a frame is taken to
read its variables, and from there every attribute that its code names and every item. The frames of
libraries are trusted to depend on their arguments, as long as the builtins that they call are pure.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from .._graph.engine import glue, lib
from .._graph.generators import is_generator
from .._graph.sameness import MISSING
from .._graph.sites import is_standard_code
from .._graph.words import words
from .._tracer import rewriting
from .._tracer.scope import kind_of_module
from . import attributes, contents, extra_run, functions, purity, slots
from .positions import position

if TYPE_CHECKING:
    from .journal import Journal

Result = TypeVar("Result")


class Verdict(IntEnum):
    """How the frames of a code object are treated. native/python/journal.c has the same numbers."""

    UNKNOWN = 0  # each of its frames is looked at
    OURS = 1
    HOOKED = 2
    TRUSTED = 3
    MUTING = 4  # nothing that it calls can change a result


# Modules that cannot change a result: they import modules, show messages, or work for hatchgrad.
_MUTING = words(
    "_frozen_importlib _frozen_importlib_external _py_warnings bdb bytecode cffi importlib "
    "linecache logging pdb psutil threadpoolctl traceback warnings"
)
# The modules of the standard library whose own variables, or objects' attributes, must be noted.
_NOT_TRUSTED = ("collections", "collections.abc", "_collections_abc", "os")
# Names by which code can read attributes that it does not spell out.
_REFLECTION = words("__dict__ asdict astuple attrgetter copy deepcopy getattr hasattr replace vars")

# The verdicts that hold for every call. The code is kept so that its id stays its own.
_lasting: dict[int, int] = {}
_kept: list[CodeType] = []


def _verdict_on_library(code: CodeType, module: str) -> Verdict:
    kind, is_standard = kind_of_module(module), is_standard_code(code)
    is_installed = is_standard or "-packages" in code.co_filename
    if kind == "ours":
        return Verdict.OURS
    if code.co_name == "__del__" or any(getattr(f, "__code__", None) is code for f in gc.callbacks):
        return Verdict.MUTING  # it runs whenever garbage happens to be collected
    if kind == "onlooker" or (is_installed and module.partition(".")[0] in _MUTING):
        return Verdict.MUTING
    is_trusted = (
        module not in _NOT_TRUSTED if is_standard else kind in ("library", "pandas", "closed")
    )
    return Verdict.TRUSTED if is_trusted or module.startswith("namedtuple_") else Verdict.UNKNOWN


def _functions_in(member: Any) -> Iterator[Any]:
    """A member of a class, and the functions that it wraps."""
    yield member
    for name in ("__func__", "fget", "fset", "func"):
        if glue.class_attribute(type(member), "__get__") is not MISSING:
            yield getattr(member, name, None)


class Frames:
    def __init__(self) -> None:
        self.verdicts = _lasting.copy()  # by the id of a code object
        # by id: outside functions that ran, and the code of others
        self.entered: dict[int, Any] = {}
        self.defined: set[int] = set()  # the ids of the code objects nested in code that ran
        self._ran: dict[int, CodeType] = {}
        self._expected: dict[int, list[FunctionType]] = {}  # outside functions, by their code's id
        self._walked: set[tuple[int, int]] = set()  # the ids of an outside object and of a code

    def watch(self, journal: Journal, function: Callable[[], Result]) -> Result:
        on_frame, on_builtin = partial(self._on_frame, journal), partial(_on_builtin, journal)
        outside, saved, on_progress = journal.outside, journal.arrays.saved, journal.rehearsal.go_on
        return glue.call_watching(
            self.verdicts, on_frame, on_builtin, outside, {}, saved, on_progress, function
        )

    def expect(self, function: FunctionType) -> None:
        """Remember an outside function by its code, since a frame does not tell its function."""
        self._expected.setdefault(id(function.__code__), []).append(function)
        if self.verdicts.get(id(function.__code__)) == Verdict.HOOKED:
            del self.verdicts[id(function.__code__)]

    def note_entry(self, subject: Any, code: CodeType) -> None:
        self.entered[id(subject)] = subject
        self._note_run(code)

    def _note_run(self, code: CodeType) -> None:
        if id(code) not in self._ran:
            self._ran[id(code)] = code
            for version in (code, rewriting.known_rewriting(code)):
                self.defined.update(id(x) for x in version.co_consts if type(x) is CodeType)

    def _on_frame(self, journal: Journal, frame: FrameType) -> Verdict:
        code = frame.f_code
        verdict = _verdict_on_library(code, str(frame.f_globals.get("__name__")))
        if verdict != Verdict.UNKNOWN:
            # Code from a file gets the same verdict in every call.
            if code.co_filename.endswith(".py") and code.co_name != "__del__":
                _lasting[id(code)] = verdict
                _kept.append(code)
            self._ran[id(code)], self.verdicts[id(code)] = code, verdict
            return verdict
        functions.enter_module_of(journal, code, frame.f_globals)
        is_hooked = rewriting.has_hooks(code) and not lib.hg_mode() & lib.HG_IN_CALLBACK
        if id(code) not in self._ran or not is_hooked:
            self._enter_function_of(journal, frame, is_hooked)
        for function in self._expected.pop(id(code), ()):
            functions.enter(journal, function)
        self._note_run(code)
        if not is_hooked:
            journal.has_unhooked_code = True
            self._read_by_names(journal, frame)
        elif code.co_name != "<module>":  # which may run again with other globals
            self.verdicts[id(code)] = Verdict.HOOKED
        return Verdict.UNKNOWN

    def _enter_function_of(self, journal: Journal, frame: FrameType, is_hooked: bool) -> None:
        """Find and note the function that a frame runs. Python may have found it in the class of
        its first argument."""
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        kinds = (type(first), first) if isinstance(first, type) else (type(first),)
        for kind in kinds:
            is_named = glue.class_attribute(kind, code.co_name) is not MISSING
            is_sought = code.co_freevars and id(code) not in self._ran
            everything = (name for base in kind.__mro__ for name in vars(base) if is_sought)
            for name in [code.co_name] * is_named + list(everything):
                for function in _functions_in(glue.class_attribute(kind, name)):
                    if type(function) is FunctionType and function.__code__ is code:
                        attributes.read_on_class(journal, kind, name)
                        functions.enter(journal, function)
                        return
        is_known = any(id(code) in ids for ids in (self._ran, self.defined, self._expected))
        if not (is_known or is_hooked) and set(code.co_freevars) - {"__class__"}:
            journal.block(f"compiled code calls `{code.co_name}`, whose closure cannot be seen")

    def _read_by_names(self, journal: Journal, frame: FrameType) -> None:
        code, variables = frame.f_code, rewriting.variables_of(frame.f_code)
        names = set(code.co_names)
        reflects = not _REFLECTION.isdisjoint(names)
        names.update(x for x in code.co_consts if reflects and type(x) is str)
        unread = variables.of_closure.counted - variables.of_closure.read
        waiting = [value for name, value in frame.f_locals.items() if name not in unread]
        waiting += map(frame.f_globals.get, variables.of_module.read)
        waiting += map(sys.modules.get, variables.imports)
        seen: dict[int, Any] = {}
        while waiting:
            value = waiting.pop()
            journal.use_text(value)
            if type(value) in purity.UNCHANGING or value is MISSING or id(value) in seen:
                continue
            seen[id(value)] = value
            if journal.must_leave_no_trace:
                extra_run.require_no_synchronising(journal, value)
                extra_run.require_few_objects(len(self._walked))
            if journal.is_outside(value):
                if (id(value), id(code)) in self._walked:
                    continue
                self._walked.add((id(value), id(code)))
            waiting += _parts_by_name(journal, value, names, reflects)


def _parts_by_name(journal: Journal, value: Any, names: set[str], reflects: bool) -> list[Any]:
    kind = type(value)
    if issubclass(kind, (ModuleType, type)):
        held = vars(value) if issubclass(kind, ModuleType) else dir(value)
        return [attributes.read(journal, value, name) for name in names.intersection(held)]
    parts: list[Any] = []
    if slots.container_class(value) or issubclass(kind, (tuple, frozenset)):
        parts += contents.read_items(journal, value)
    elif not purity.is_users_own(kind) and kind is not type(len):  # a builtin's call will be seen
        parts += contents.read_whole(journal, value, is_certain=True)
    if kind is FunctionType or kind.__dictoffset__ or purity.is_mutable_class(kind):
        parts += [attributes.read(journal, value, name) for name in names]
        is_outside = journal.is_outside(value)
        for slot in attributes.slots_of(journal, value) if reflects else ():
            parts.append(journal.read(slot) if is_outside else slot.value())
    return parts


def _on_builtin(journal: Journal, function: Any) -> Verdict:
    cause = purity.impurity_of(function)
    if journal.must_leave_no_trace and function is print:
        cause = "code that is not followed prints"
    if is_generator(getattr(function, "__self__", None)):
        journal.site_of_hidden_draw = position()
    if cause is None:
        return Verdict.TRUSTED
    journal.block(cause, purity.has_no_effect(cause))
    return Verdict.UNKNOWN
