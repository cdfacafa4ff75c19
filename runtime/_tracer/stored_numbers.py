"""Python numbers that a function stores outside itself, as in `history.append(float(loss))`.

While a gradient is being taken they are Vars. Afterwards they are replaced by real numbers.
"""

from __future__ import annotations

import collections
import itertools
import sys
from typing import Any

from .._graph import reads, tree
from .._graph.engine import glue
from .._graph.var import Var

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
CONTAINERS = (list, collections.deque, *_DICTS)

holders: dict[int, Any] = {}  # by id: the containers that such a Var has been stored in
_FEW = 64
_DEEPEST = 4  # containers within one that is noted


def _forget_dead() -> None:
    """Lists and dicts take no weak references. One that is held only here has the count of
    a new one."""
    holders[0] = []
    counts = {key: sys.getrefcount(holder) for key, holder in holders.copy().items()}
    for key, count in counts.items():
        if count <= counts.get(0, 0):
            holders.pop(key, None)


def note(holder: Any, *values: Any) -> None:
    """Before followed code stores these values in a list, a dict or a deque."""
    if id(holder) in holders or not glue.live_numbers():
        return
    if any(x._is_number for x in tree.vars_in(values)):
        if len(holders) >= _FEW and len(holders) & (len(holders) - 1) == 0:
            _forget_dead()
        holders[id(holder)] = holder


def _settled(value: Any, depth: int = 0) -> Any:
    """With real numbers for the Vars that no transform needs. A container changes in place, from
    its end, since earlier calls have settled the older entries."""
    kind = type(value)
    if kind is Var:
        is_free = value._is_number and not reads.is_transformed(value)
        return glue.value(value).item() if is_free else value
    if depth < _DEEPEST and kind in CONTAINERS:
        keys = reversed(list(value) if kind in _DICTS else range(len(value)))
        for key in itertools.takewhile(lambda _: glue.live_numbers(), keys):
            value[key] = _settled(value[key], depth + 1)
    elif depth < _DEEPEST and (issubclass(kind, tuple) or tree.is_dataclass(value)):
        return tree.replace_leaves(lambda leaf: _settled(leaf, _DEEPEST), value)
    return value


def settle() -> None:
    if not holders:
        return
    _forget_dead()
    for holder in list(holders.values()):
        _settled(holder)
    if not (reads.is_anything_differentiated() or reads.recordings):
        holders.clear()


def _append(*args: Any, **kwargs: Any) -> None:
    """The glue serves every call that is right."""
    list.append(*args, **kwargs)


reads.after_differentiating.append(settle)
glue.configure("deque_type", collections.deque)
glue.configure("number_holders", holders)
glue.configure("note_number", note)
glue.configure("append", glue.Shortcut("append", _append))
