"""Notes the slots that reading or writing an attribute touches."""

from __future__ import annotations

import threading
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.engine import glue
from .._graph.sameness import MISSING, is_same
from . import slots
from .purity import is_mutable_class, is_of_user
from .slots import Slot

if TYPE_CHECKING:
    from .journal import Journal

FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# a descriptor with both hides an entry of the object's dict
_OF_A_PROPERTY = ("__get__", "__set__")


def read_on_class(journal: Journal, kind: type, name: str) -> Any:
    """Note the read of a class attribute, and return it. The classes of NumPy, SciPy and Python are
    taken to stay as they are."""
    if not is_of_user(kind):
        return glue.class_attribute(kind, name)
    if id(kind) in journal.own_classes:
        for base in () if name in vars(kind) else kind.__bases__:
            read_on_class(journal, base, name)
        return glue.class_attribute(kind, name)
    return journal.read(slots.class_attribute(kind, name))


def own_attributes(journal: Journal, subject: Any) -> dict[str, Any] | None:
    """The subject's `__dict__`, or None. The dict is marked as outside if the subject is."""
    if issubclass(type(subject), threading.local):  # each thread has its own
        slot = slots.answer(threading.local.__getattribute__, subject, "__dict__")
    else:
        slot = slots.answer(glue.own_attributes, subject)
    own: dict[str, Any] | None = slot.value()
    if own is not None and journal.is_outside(subject):
        if type(subject) is types.ModuleType:  # whose dict cannot be replaced
            journal.mark(own)
        else:
            journal.read(slot)
    return own


def slot_of(journal: Journal, subject: Any, name: str) -> tuple[Any, Slot | None]:
    """The owner of an attribute's value, and the slot that holds it. A property has no slot."""
    kind = type(subject)
    found = read_on_class(journal, kind, name)
    if issubclass(kind, type) and type(found) not in FIELDS:
        return subject, slots.class_attribute(subject, name) if is_of_user(subject) else None
    if type(found) in FIELDS and name != "__dict__":
        slot = slots.field(subject, found)
        # A getter in C may make a new object each time, which no guard could compare.
        if issubclass(kind, (type, np.dtype)) or is_same(slot.value(), slot.value()):
            return subject, None if issubclass(kind, (type, np.dtype)) else slot
        if not issubclass(kind, np.ndarray):
            journal.block(f"compiled code computes `{name}`", can_be_undone=True)
        return subject, None
    is_computed = MISSING not in (glue.class_attribute(type(found), x) for x in _OF_A_PROPERTY)
    own = None if is_computed and name != "__dict__" else own_attributes(journal, subject)
    return own, None if own is None or name == "__dict__" else slots.entry(own, name)


def read(journal: Journal, subject: Any, name: str, only_counts: bool = False) -> Any:
    """Note the read of an attribute. Returns what the object or its class holds by that name, or
    MISSING. No code of the user's runs."""
    if type(subject) is super:
        for base in subject.__self_class__.__mro__:  # type: ignore[attr-defined]
            read_on_class(journal, base, name)
        return MISSING
    if not journal.is_outside(subject):
        if issubclass(type(subject), type):
            return read_on_class(journal, subject, name)
        own = glue.own_attributes(subject) or {}
        return own.get(name, read_on_class(journal, type(subject), name))
    if name == "__dict__" and issubclass(type(subject), type):
        journal.mark(vars(subject))
    owner, slot = slot_of(journal, subject, name)
    if slot is not None and only_counts:
        journal.count(owner, slot, is_attribute=True)
        if slot.value() is MISSING:  # so the count starts from that of the class
            return MISSING
    value = MISSING if slot is None else slot.value() if only_counts else journal.read(slot)
    return glue.class_attribute(type(subject), name) if value is MISSING else value


def write(journal: Journal, subject: Any, name: str) -> None:
    """Note an attribute that is about to be assigned or deleted."""
    if journal.notes_writes(subject):
        owner, slot = slot_of(journal, subject, name)
        if slot is not None:
            journal.write(owner, slot)


def slots_of(journal: Journal, subject: Any) -> list[Slot]:
    """The slots of all the attributes that an object has now."""
    members = (x for base in type(subject).__mro__[:-1] for x in vars(base).values())
    fields = [x for x in members if type(x) is types.MemberDescriptorType]
    own = own_attributes(journal, subject) or {}
    of_fields = (slots.field(subject, x) for x in fields if is_mutable_class(x.__objclass__))
    return [*of_fields, *(slots.entry(own, name) for name in list(own))]
