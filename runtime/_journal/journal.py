"""`Journal`: what a call has read and written outside itself, and what follows from that.

An object is *outside* if it was there before the call. Those are the function and its static
arguments, modules and classes, and whatever is read from an object that is outside.
"""

from __future__ import annotations

import functools
import gc
import sys
import threading
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .._graph.context import as_scope, context
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates, global_generators, is_generator
from .._graph.methods import HoldsVar
from .._graph.refusals import CannotRunAgain, is_beside_other_threads
from .._graph.sameness import MISSING, is_same
from .._graph.wrapper import Wrapper
from .._tracer import replacements
from .._tracer.operands import NUMBERS
from .._tracer.scope import kind_of_function
from . import contents, frames, outcome, slots
from .arrays import Arrays
from .bodies import Bodies
from .extra_run import PrivateCaches, Rehearsal, SavedVars, Seen
from .positions import Position, position
from .purity import UNCHANGING, is_mutable_class
from .slots import Slot

Result = TypeVar("Result")

_with_text: set[int] = set()  # the ids of the journals that have the text of a traced value
glue.configure("journals_with_text", _with_text)

# By class: the parts that an object holds for its whole life, which are outside if it is.
_PARTS: dict[type, Callable[[Any], Any]] = {
    tuple: tuple.__iter__,
    frozenset: frozenset.__iter__,
    types.FunctionType: lambda f: (f.__globals__, *(f.__closure__ or ())),
    types.MethodType: lambda method: (method.__func__, method.__self__),
    types.BuiltinFunctionType: lambda method: [method.__self__],
    functools.partial: lambda call: (call.func, call.args, call.keywords),
    functools.partialmethod: lambda call: (call.func, call.args, call.keywords),
    property: lambda accessors: (accessors.fget, accessors.fset),
    Wrapper: lambda wrapper: wrapper._recipe[1:2],
    **dict.fromkeys((staticmethod, classmethod), lambda method: [method.__func__]),
    **dict.fromkeys((types.MappingProxyType, *contents.DICT_VIEWS, slice), gc.get_referents),
}
_WITH_PARTS = tuple(_PARTS)


class Entry:
    """What a call has done with one slot."""

    __slots__ = (
        *("before", "is_read", "is_shown", "is_tally", "is_written", "owner", "position", "slot"),
    )

    def __init__(self, slot: Slot) -> None:
        self.slot, self.before, self.position = slot, slot.value(), position()
        self.is_read = False  # the value from before the call may have reached a result
        self.is_shown = False  # it was passed to code that is not expected to read it
        self.is_written = False
        self.is_tally = False  # it was only counted up, or appended to
        self.owner: Any = None  # of a tally: the object that has the slot


class Journal:
    # Whether it knows the text of a traced value in any string that is cut or built from it.
    marks_text = False

    def __init__(self, roots: Sequence[Any], is_extra: bool = False) -> None:
        """`roots` are the objects that are outside from the start. Without any, nothing is outside,
        and the journal serves only `undoing_writes`. The journal of an extra run stops the run
        before anything that `take_back` could not undo."""
        self.is_extra = self.is_muted = is_extra  # if muted, it prints and logs nothing
        self.is_trial = False  # it records a trial, which is also stopped before any effect
        self.saved_vars, self.caches = SavedVars(), PrivateCaches()
        self.rehearsal = Rehearsal(is_extra)
        self.is_meant = False  # it has used a rule of the user's, or `detach`
        self.has_solver = False
        # Python of the user's has run without hooks, so its writes were not seen.
        self.has_unhooked_code = False
        self._stopped_by: str | None = None
        self._is_beside_threads = is_extra and is_beside_other_threads()
        self.has_roots = bool(roots)
        self.outside: dict[int, Any] = {}  # by id
        self.sightings: dict[int, int] = {}  # by an array's id: in how many places it was found
        self.entries: dict[Hashable, Entry] = {}
        self.tallies: dict[int, list[Entry]] = {}  # by the id of their owner
        self.tallies_read: list[Hashable] = []  # after the call: the keys of those that it read
        self.pins: dict[Hashable, Slot] = {}  # slots that need only stay as the call leaves them
        self.arrays, self.generators, self.frames = Arrays(), SavedStates(), frames.Frames()
        self.own_variables = Counter[Any]()  # the context variables that it has set, and how often
        self.own_classes: dict[int, type] = {}  # by id, those that the call has defined
        # those that the code which ran names, on any branch
        self.named_attributes: set[str] = set()
        self.stdout = sys.stdout
        self.bodies: Bodies | None = None
        self.needs_plain_run = False  # even the recorded call may differ from the plain one
        # What has been noted already and needs no second look: attributes by the id of their object
        # and their name, and the notes of callables by id.
        self.plain_attributes: set[tuple[int, str]] = set()
        self.notes: dict[int, tuple[Any, Any, Any]] = {}
        self.obstacle: str | None = None  # why no replay would be exact, with the line
        # The latest call that could draw random numbers unseen.
        self.site_of_hidden_draw: Position | None = None
        self.can_be_undone = True
        self.has_output = False  # it has printed or logged, which another run would do again
        self.needs_vars = False  # the call would not run on plain arrays
        self.texts: set[str] = set()  # the strings that traced values have been formatted as
        # If `explain` asks: how often each rule was called at each place.
        self.rules: dict[tuple[str, Position], int] | None = None
        self._counting: Entry | None = None  # the entry that was just loaded only to be counted up
        self._counted_attributes: set[Entry] = set()
        self._old_values: list[dict[Hashable, tuple[Slot, Any]]] = []  # for `undoing_writes`
        for root in (*roots, *global_generators()):
            self.mark(root)

    @property
    def must_leave_no_trace(self) -> bool:
        return self.is_extra or self.is_trial

    def _scope(self) -> glue.Scope:
        entries = ((context, "journal", self),)
        detail = lib.HG_ONLY_UNDOING if self.is_extra and not self._old_values else 0
        both = lib.HG_JOURNALING | lib.HG_ONLY_UNDOING
        return glue.Scope(both, lib.HG_JOURNALING | detail, entries=entries)

    def run(self, function: Callable[[], Result]) -> Result:
        """Call a function, and note what it does."""
        try:
            with self._scope():
                self.pin(slots.item(replacements.in_force, 0))
                return self.frames.watch(self, function)
        finally:
            self._end_counting()
            outcome.keep_imports(self)
            tallies = (entry for entries in self.tallies.values() for entry in entries)
            self.tallies_read = [entry.slot.key for entry in tallies if entry.is_read]
            for entry in self._counted_attributes:  # another path may use the count
                entry.is_read |= entry.slot.name in self.named_attributes
            _with_text.discard(id(self))

    def run_body(self, roots: list[Any], body: Callable[[], Result]) -> Result:
        """Call the body of a primitive, which can reach `roots`. See bodies.py."""
        if self.bodies is None:
            self.bodies = Bodies(Journal(roots))
        return self.bodies.run(self, roots, body)

    # ---- What is outside ----

    def is_outside(self, value: Any) -> bool:
        if id(value) in self.outside:
            return True
        is_shared = self.has_roots and issubclass(type(value), (type, types.ModuleType))
        return is_shared and id(value) not in self.own_classes

    def mark(self, value: Any) -> None:
        """Note that an object is outside."""
        kind = type(value)
        if kind in UNCHANGING or value is MISSING or not self.has_roots:
            return
        if issubclass(kind, np.ndarray):
            self.sightings[id(value)] = self.sightings.get(id(value), 0) + 1
        if id(value) in self.outside:
            return
        self.outside[id(value)] = value
        if self.is_extra and issubclass(kind, (HoldsVar, np.ndarray)):
            self.saved_vars.add(value)
        if issubclass(kind, HoldsVar):
            self.needs_vars = True
        elif issubclass(kind, np.ndarray):
            self.arrays.mark(value)
        elif kind is np.void:  # a record, which is a view of its array
            self.mark(value.base)
        elif is_generator(value):
            self.generators.add(value)
        elif kind is types.FunctionType:
            self.frames.expect(value)
        if is_mutable_class(kind):  # for an assignment to `__class__`
            self.pin(slots.answer(type, value))
        if issubclass(kind, _WITH_PARTS):
            for part in next(_PARTS[base] for base in kind.__mro__ if base in _PARTS)(value):
                if type(part) not in NUMBERS:
                    self.mark(part)
        if kind is types.FunctionType and kind_of_function(value) != "user":  # it is never entered
            for cell in value.__closure__ or ():
                self.read(slots.cell(cell, ""))

    # ---- Reads and writes ----

    def _entry(self, slot: Slot) -> Entry:
        entry = self.entries.get(slot.key)
        if entry is None:
            entry = self.entries[slot.key] = Entry(slot)
            self.mark(entry.before)
        return entry

    def read(self, slot: Slot, is_certain: bool = True) -> Any:
        """Note a read, and return the slot's value. A read that is not certain counts unless the
        call writes the slot."""
        if not self.has_roots:
            return slot.value()
        entry, value = self._entry(slot), slot.value()
        if not is_certain:
            entry.is_shown = True
        # A variable counts as written from the start of the function that assigns it.
        elif entry.is_tally or not entry.is_written or is_same(value, entry.before):
            entry.is_read = True
        return value

    def read_tallies(self, owner: Any) -> None:
        """Count the tallies in a container as read, since a read of it may show them."""
        for entry in self.tallies.get(id(owner), ()):
            entry.is_read = True

    def tally(self, owner: Any, slot: Slot) -> Entry:
        """Note that the slot is about to be counted up or appended to, which reads nothing."""
        self._before_write()
        entry = self._entry(slot)
        if not (entry.is_tally or entry.is_written):
            entry.is_tally, entry.owner = True, owner
            self.tallies.setdefault(id(owner), []).append(entry)
        return entry

    def count(self, owner: Any, slot: Slot, is_attribute: bool = False) -> None:
        """Note a load whose value only goes into the next write. It becomes a read unless that
        write is to the same slot."""
        self._end_counting()
        self._counting = self.tally(owner, slot)
        if is_attribute:
            self._counted_attributes.add(self._counting)

    def _end_counting(self, written: Slot | None = None) -> None:
        entry, self._counting = self._counting, None
        if entry and entry.is_tally and (written is None or written.key != entry.slot.key):
            entry.is_read = True

    def write(self, owner: Any, slot: Slot) -> None:
        """Note a coming write into any object, outside or not."""
        self._end_counting(slot)
        if self._old_values and slot.key not in self._old_values[-1]:
            self._old_values[-1][slot.key] = slot, slot.value()
        if self.is_outside(owner):
            self._before_write()
            self._entry(slot).is_written = True
            self.plain_attributes.clear()

    def _before_write(self) -> None:
        if self._is_beside_threads:  # an undo would take their writes back too
            self.block("it changes what other threads may be using")

    def notes_writes(self, owner: Any) -> bool:
        """False if `write` would do nothing, so that its slot need not be made."""
        return bool(self._counting or self._old_values) or self.is_outside(owner)

    def forget(self, owner: Any) -> None:
        """Drop the entries of an object that must not be asked again."""
        self.entries = {k: x for k, x in self.entries.items() if k[0] != id(owner)}  # type: ignore[index]

    def pin(self, slot: Slot) -> None:
        """Guard a slot at the value that the call leaves in it, without noting a read."""
        self.pins.setdefault(slot.key, slot)

    def read_whole(self, value: Any, is_certain: bool = True) -> None:
        """Note a value that goes to code without hooks, which may read all that it holds."""
        contents.read_whole(self, value, is_certain)

    def block(self, cause: str, can_be_undone: bool = False) -> None:
        """Note that no replay could do what the running line does."""
        self.obstacle = self.obstacle or f"at {position()}, {cause}"
        if self.is_trial or (self.is_extra and not can_be_undone):
            self._stopped_by = self._stopped_by or f"at {position()}, {cause}"
            raise CannotRunAgain(self._stopped_by)
        self.can_be_undone &= can_be_undone

    def note_repeated(self, function: Any, has_drawn: bool) -> None:
        """Note a compiled function without a rule. A plan would call it again, with whatever state
        it holds by then."""
        is_bound = not isinstance(getattr(function, "__self__", sys), (type, types.ModuleType))
        is_own = not self.is_outside(function.__self__ if is_bound else function)
        has_state = is_bound or bool(getattr(function, "__closure__", None))
        if has_drawn or (has_state and is_own):
            cause = (
                "draws random numbers" if has_drawn else "belongs to an object of the call's own"
            )
            self.block(f"a function without a rule {cause}", can_be_undone=True)

    def note_text(self, text: str) -> str:
        """A traced value has been formatted. That is harmless as long as it is only printed.
        Returns the text that the program gets."""
        self.texts.add(text.strip())
        _with_text.add(id(self))
        return text

    def use_text(self, *values: Any) -> None:
        texts = [value for value in values if issubclass(type(value), str)] if self.texts else []
        if any(part in text for text in texts for part in self.texts):
            self.block("the text of a value that depends on an input is used", can_be_undone=True)

    # ---- After the call ----

    def written_values(self) -> list[outcome.Written]:
        return outcome.written_values(self)

    def close(self, draws: Sequence[Any]) -> outcome.Outcome:
        """Return the guards and any obstacle to a replay. `draws` are those that a replay would
        make."""
        return outcome.close(self, draws)

    def can_undo(self) -> bool:
        return outcome.can_undo(self)

    def undo(self) -> bool:
        """Put back all that the call has changed. False if that cannot be done."""
        if self.must_leave_no_trace and threading.active_count() > 1:
            self._leave_out_other_threads()
        is_undone = outcome.undo(self)
        if is_undone and self.bodies:
            self.bodies.undo_after_caller()
        return is_undone

    def has_written(self) -> bool:
        """Whether a replay would leave out a change, even that of a counter."""
        is_counted = any(entry.is_tally for entry in self.entries.values())
        return is_counted or outcome.has_changes(self)

    def take_back(self) -> Seen:
        """Undo an extra run. That is the end of the journal."""
        if threading.active_count() > 1:
            self._leave_out_other_threads()
        is_cut_short = self.rehearsal.is_cut_short
        drawn_from = list(self.generators.states) if is_cut_short else self.generators.moved()
        has_written = any(entry.is_written or entry.is_tally for entry in self.entries.values())
        has_effects = self.saved_vars.restore() | outcome.has_changes(self) | has_written
        has_effects |= self.has_output or bool(self.caches)
        obstacle = (
            self._stopped_by
            if self.undo()
            else "it changes an object in a way that cannot be undone"
        )
        seen = Seen(
            obstacle,
            has_effects,
            self.is_meant,
            self.has_solver,
            self.needs_vars,
            drawn_from,
            is_cut_short,
        )
        # Its notes refer back to it, and its copies of arrays should not wait for the collector.
        vars(self).update(vars(Journal(())))
        return seen

    def _leave_out_other_threads(self) -> None:
        """Forget what the run has only read, so that an undo keeps other threads' changes to it."""
        if not self.has_unhooked_code:
            self.entries = {
                key: entry
                for key, entry in self.entries.items()
                if entry.is_written
                or entry.is_tally
                or entry.slot.is_contents
                or not entry.slot.write
            }
        for generator in global_generators() if self.site_of_hidden_draw is None else ():
            self.generators.states.pop(generator, None)

    def slots_of_arrays(self) -> list[tuple[Slot, Any]]:
        entries = (entry for entry in self.entries.values() if not entry.is_written)
        return [(entry.slot, entry.before) for entry in entries if type(entry.before) is np.ndarray]

    def only_slot_of(self, array: Any) -> Slot | None:
        """The slot in which the call found an array, if another array there would have been used in
        the same way. Otherwise None."""
        memory = self.arrays.memory_of(array)
        if memory is None or memory.readings or self.sightings[id(array)] > 1:
            return None
        return next((slot for slot, found in self.slots_of_arrays() if found is array), None)

    @as_scope
    def undoing_writes(self) -> Iterator[None]:
        """Afterwards, each variable, attribute and item that existed has its old value again."""
        self._old_values.append({})
        try:
            with self._scope():
                yield
        finally:
            for slot, value in reversed(self._old_values.pop().values()):
                if slot.write and value is not MISSING:
                    slot.write(value)
