"""Values that a function stores outside itself, as in `history.append(float(loss))`.

While a gradient is being taken they are Vars. Afterwards, the Vars that stand for Python's numbers
are replaced by real numbers. So are those for arrays and NumPy's scalars, if the function knows
nothing of Vars.
"""

from __future__ import annotations

import collections
import itertools
import sys
import threading
from typing import Any

from .._array.adoption import give_back_survivors, real_array
from .._graph import reads, tree
from .._graph.engine import glue, lib
from .._graph.var import Var

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
CONTAINERS = (list, collections.deque, *_DICTS)

holders: dict[int, Any] = {}  # by id: the containers that such a Var has been stored in
_FEW = 64
_DEEPEST = 4  # containers within one that is noted


def _forget_dead() -> None:
    """Drop the holders that nothing else refers to. Lists and dicts take no weak references, so
    each reference count is compared with that of a new list."""
    holders[0] = []
    counts = {key: sys.getrefcount(holder) for key, holder in holders.copy().items()}
    for key, count in counts.items():
        if count <= counts.get(0, 0):
            holders.pop(key, None)


def note(holder: Any, *values: Any) -> None:
    """Remember a list, a dict or a deque before followed code stores these values in it."""
    if id(holder) in holders or not (glue.live_numbers() or reads.storing_calls):
        return
    if any(x._is_number or reads.storing_calls for x in tree.vars_in(values)):
        if len(holders) >= _FEW and len(holders) & (len(holders) - 1) == 0:
            _forget_dead()
        holders[id(holder)] = holder


def _is_of_call(var: Var) -> bool:
    """Whether it depends on the arguments of the storing call, and on no Var from before that."""
    start = reads.storing_calls.get(threading.get_ident())
    if start is None or lib.hg_newest_source(var._handle) < start:
        return False
    return not glue.captures([var], start)


def _plain(var: Var) -> Any:
    if reads.is_transformed(var) or not (var._is_number or _is_of_call(var)):
        return var
    if not var._is_array:
        return var._like_model(glue.value(var))
    # The array keeps sharing memory with its views. `settle` gives it its values next.
    return real_array(var)


def _settled(value: Any, depth: int = 0) -> Any:
    """`value` with real values for the Vars that no transform needs. A container changes in place,
    from its end, since earlier calls have settled the older entries."""
    kind = type(value)
    if kind is Var:
        return _plain(value)
    if depth < _DEEPEST and kind in CONTAINERS:
        keys = reversed(list(value) if kind in _DICTS else range(len(value)))
        for key in itertools.takewhile(lambda _: glue.live_numbers() or reads.storing_calls, keys):
            value[key] = _settled(value[key], depth + 1)
    elif depth < _DEEPEST and (issubclass(kind, tuple) or tree.is_dataclass(value)):
        return tree.replace_leaves(lambda leaf: _settled(leaf, _DEEPEST), value)
    return value


def settle() -> None:
    """Replace the Vars in all noted containers by real values, where no transform needs them."""
    if not holders:
        return
    _forget_dead()
    for holder in list(holders.values()):
        _settled(holder)
    give_back_survivors()
    if not (reads.is_anything_differentiated() or reads.recordings):
        holders.clear()


def _append(*args: Any, **kwargs: Any) -> None:
    """Raise the error of a wrong call of `list.append`. The glue serves every correct one."""
    list.append(*args, **kwargs)


reads.after_differentiating.append(settle)
glue.configure("deque_type", collections.deque)
glue.configure("number_holders", holders)
glue.configure("note_number", note)
glue.configure("append", glue.Shortcut("append", _append))
