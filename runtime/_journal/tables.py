"""Notes what an object of pandas consists of. pandas has no public names for these parts, and
reading all its attributes would take in caches that change with every use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.class_cache import cached_by_class
from .._graph.foreign import is_of_pandas
from .._graph.sameness import MISSING
from . import slots
from .arrays import is_array

if TYPE_CHECKING:
    from .journal import Journal

# By the name of a base class: the attributes that hold an object's parts. An object needs one of
# them, and may have more.
_PARTS = {
    "NDFrame": ("_mgr", "_name", "_attrs"),
    "BaseBlockManager": ("blocks", "axes"),
    "Block": ("values", "mgr_locs"),
    "Index": ("_name", "_names"),  # its labels never change
    "ExtensionArray": (
        *("_ndarray", "_data", "_mask", "_pa_array", "_dtype"),
        *("_left", "_right", "_sparse_values"),
    ),
    **dict.fromkeys(["BaseGroupBy", "BaseWindow", "NDFrameIndexerBase"], ("obj",)),
}


@cached_by_class
def _names_of_parts(kind: Any) -> tuple[str, ...]:
    return next((_PARTS[base.__name__] for base in kind.__mro__ if base.__name__ in _PARTS), ())


def _part(subject: Any, name: str) -> Any:
    try:
        return object.__getattribute__(subject, name)
    except AttributeError:
        return MISSING


def _is_table(subject: Any) -> bool:
    return "_mgr" in _names_of_parts(type(subject))


def _slot_of(subject: Any, name: str) -> slots.Slot:
    if _is_table(subject) and name in (own := _part(subject, "__dict__")):
        return slots.entry(own, name)
    return slots.answer(object.__getattribute__, subject, name)


def before_write(journal: Journal, subject: Any) -> None:
    """Prepare a write into a table, or through its indexer. The call writes into a copy of an
    outside table's values, which an undo takes away again. Views of the table miss that write, so a
    recording is undone."""
    table = subject if _is_table(subject) else _part(subject, "obj")
    if not (_is_table(table) and journal.is_outside(table)):
        return
    journal.read_whole(table)
    if journal.is_outside(table._mgr):
        own = _part(table, "__dict__")
        for name in own.keys() & {"_mgr", "_item_cache"}:  # pandas 2 keeps columns in the latter
            journal.write(table, slots.entry(own, name))
            own[name] = own[name].copy(deep=True) if name == "_mgr" else {}
    if not journal.is_extra:
        journal.block("it writes into a table that was there before the call", can_be_undone=True)
        journal.needs_plain_run = True


def before_assignment(journal: Journal, subject: Any, name: str) -> None:
    """Note a coming assignment to an attribute of an outside object of pandas. Its private
    attributes are caches, unless _PARTS lists them."""
    if _is_table(subject):
        journal.write(subject, slots.entry(_part(subject, "__dict__"), name))
        if not name.startswith("_") or name in _names_of_parts(type(subject)):
            before_write(journal, subject)
    elif not name.startswith("_") or name in _names_of_parts(type(subject)):
        journal.block(f"it assigns `{name}` of an object of pandas that was there before it")


def read_structure(journal: Journal, subject: Any) -> list[Any]:
    """Note the parts of an object of pandas, and return them. Dates, dtypes and the like have
    none."""
    names = _names_of_parts(type(subject))
    present = [name for name in names if _part(subject, name) is not MISSING]
    if (names and not present) or ("_mgr" in names and "_mgr" not in present):
        journal.block(f"this pandas keeps a {type(subject).__name__} in an unknown way", True)
    parts = [journal.read(_slot_of(subject, name)) for name in present]
    # Arrow's arrays never change.
    return [part for part in parts if not type(part).__module__.startswith("pyarrow")]


def read_labels(journal: Journal, table: Any) -> bool:
    """Read all of a Series or a DataFrame but its values. False for anything else."""
    if not (journal.is_outside(table) and _is_table(table)):
        return False
    waiting = [table]
    while waiting:
        part = waiting.pop()
        if not journal.is_outside(part):  # as after `before_write`
            continue
        if is_array(part):
            journal.arrays.mark(part).has_known_use = True
        elif type(part) is list:
            waiting += journal.read(slots.contents(part))
        elif type(part) is tuple or is_of_pandas(type(part)):
            waiting += part if type(part) is tuple else read_structure(journal, part)
    return True


def read_column(journal: Journal, frame: Any, name: Any) -> bool:
    """Read one column alone, of a frame that may have many. False if this is no such use."""
    is_frame = "DataFrame" in (base.__name__ for base in type(frame).__mro__)
    if not (is_frame and type(name) is str and name in frame.columns):
        return False
    column = frame[name]
    if (
        column.ndim != 1
        or not isinstance(column.dtype, np.dtype)
        or column.dtype.kind not in "biufc"
    ):
        return False
    read_labels(journal, frame)
    journal.read_whole(column.to_numpy())
    return True
