"""Guards against what a callback takes from outside its `data`.

A callback runs later than the line that builds its op, and again for higher derivatives. So four
things could make a result wrong, and each raises instead:

- a variable that it names has been rebound since the op was built;
- the program has changed an array, a container or an attribute that it reads;
- it reads a Var that is being differentiated, and is no input of the op;
- a rule is differentiated, and reads what the forward callback left outside.

Arrays and floats are often changed once an op has been built. So an op whose callback reads any
runs at once (native/python/host_ops.c). Flags, counts and logs leave it lazy.

`glue.watch` finds what callbacks reach, and wraps them as `Watched` (native/python/watched.c).
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterable, Sequence
from types import CellType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from .._graph import dispatch, reads
from .._graph.engine import glue
from .._graph.methods import HoldsVar
from .._graph.refusals import LateRefusalError, NoHigherDerivativeError
from .._graph.sameness import MISSING, contents_of, is_same
from .._graph.spec import Array
from .._graph.var import Var, identity
from .._program.barrier import barrier
from .calling import Callback, CallingOp
from .names import reads_values

# By id: the arrays that were within the reach of a callback that wrote into one of them.
_written: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
# The kinds of op whose callbacks have changed what they read, as a cache does. A change of their
# state need not be the program's.
_with_own_state: dict[int, None] = {}
_MOST_KINDS = 4096


class Adapter:
    """A callback of the library's that calls functions of the user's, which `glue.watch` has
    wrapped already."""

    def __init__(self, callback: Callback, users_functions: Iterable[Any]) -> None:
        self.callback = callback
        self.users_functions = list(users_functions)

    def __call__(self, numpy: Any, data: dict[str, Any]) -> None:
        self.callback(numpy, data)


def _watched(callbacks: Iterable[Any]) -> list[glue.Watched]:
    groups = (c.users_functions if type(c) is Adapter else [c] for c in callbacks)
    return [c for group in groups for c in group if type(c) is glue.Watched]


def reads_state(callback: Any) -> bool:
    return any(each.reads_state for each in _watched([callback]))


# ---- Rebound variables ----


def _acts_alike(old: Any, new: Any) -> bool:
    if type(old) is type(new) is FunctionType:  # as when a `def` in a loop runs again
        same_cells = list(map(id, old.__closure__ or ())) == list(map(id, new.__closure__ or ()))
        same_defaults = is_same(old.__defaults__, new.__defaults__) and not old.__kwdefaults__
        return old.__code__ is new.__code__ and same_cells and same_defaults
    if type(old) is type(new) is np.ndarray:
        return _have_one_type(old, new) and np.array_equal(old, new)
    return is_same(old, new)


def _have_one_type(old: Any, new: Any) -> bool:
    are_arrays = isinstance(old, (np.ndarray, HoldsVar)) and type(old) is type(new)
    return are_arrays and all(getattr(old, a, 0) == getattr(new, a, 0) for a in ("shape", "dtype"))


def _on_rebound(callback: glue.Watched) -> None:
    for owner, name, old in callback.bindings or ():
        new = contents_of(owner) if isinstance(owner, CellType) else owner.get(name, MISSING)
        if _acts_alike(old, new):
            continue
        if reads_values(callback.__wrapped__, name) or not _have_one_type(old, new):
            raise RuntimeError(
                f"`{name}` was rebound after this op was built, and a callback that names it runs "
                "only now; bind its value when the op is built, by a default argument "
                f"`{name}={name}` or by building the op in a function of its own"
            )


# ---- State that changes in place ----


def _on_own_state(callback: glue.Watched) -> None:
    if len(_with_own_state) >= _MOST_KINDS:
        del _with_own_state[next(iter(_with_own_state))]
    _with_own_state[callback.kind] = None


def _on_changed_state(callback: glue.Watched) -> None:
    is_written = any(id(x) in _written for x in callback.values or ())
    if not (is_written or callback.kind in _with_own_state):
        names = sorted({f"`{name}`" for _, name, x in callback.bindings or () if _is_mutable(x)})
        raise RuntimeError(
            f"{' or '.join(names) or 'an object'} was changed in place after this op was built, "
            "and a callback that reads it runs only now; pass such values in inputs, or bind a "
            "copy when the op is built, by a default argument"
        )


def _is_mutable(value: Any) -> bool:
    return not (callable(value) or isinstance(value, (ModuleType, int, float, str, NoneType)))


# ---- Vars in closures ----


def _lost_gradient(name: str, origin: str, _: int) -> Exception:
    return LateRefusalError(
        f"{name}, {origin}: a callback reads a Var that is being differentiated from a closure, a "
        "global or an object, so that part of the gradient would be lost; pass the Var in inputs "
        'and read data["inputs"], or .detach() it'
    )


def guard_closures(op: CallingOp, callbacks: Iterable[Any], outputs: list[Var]) -> list[Var]:
    """Wrap `outputs` so that differentiating them raises, if it is with respect to a Var that a
    callback reads from outside its `data`."""
    values = (value for callback in _watched(callbacks) for value in callback.values or ())
    found = (x._as_var() if isinstance(x, HoldsVar) else dispatch.var_in(x) for x in values)
    captured = [identity(x) for x in found if x is not None and x._handle.spec.is_inexact]
    if not captured:
        return outputs
    return barrier(functools.partial(_lost_gradient, op.name, op.origin), captured, outputs)


# ---- Values that the forward callback leaves outside ----


def _on_written(callback: glue.Watched) -> None:
    _written.update({id(x): x for x in callback.values or () if type(x) is np.ndarray})


def _reads_changed_values(rule: glue.Watched) -> bool:
    (now,) = glue.watch([rule.__wrapped__])
    as_built, values = set(map(id, rule.values or ())), getattr(now, "values", None) or ()
    return any(id(x) not in as_built or id(x) in _written for x in values)


def _unknown_dependence(name: str, origin: str, _: int) -> Exception:
    return NoHigherDerivativeError(
        f"{name}, {origin}: its rule reads a value that the forward callback left in a closure, a "
        "global or an object, so it cannot be differentiated; make that value an output of the "
        'op and read data["f_outputs"], or compute it again from data["inputs"]'
    )


def compute_forward_first(rule: Any, primals: Sequence[Var]) -> None:
    """Run the forward callback before a rule is recorded, if the rule may read what it stores."""
    if any(each.reaches_state for each in _watched([rule])):
        with contextlib.suppress(Exception):  # whoever reads the value gets the error
            glue.evaluate(primals)


def guard_recording(
    op: CallingOp, rule: Any, primals: Sequence[Var], results: list[Var]
) -> list[Var]:
    """Make a recorded rule's `results` raise if they are differentiated and that would be wrong.

    A recording treats outside values as constants. If the forward callback stored those values, the
    `results` hold only at these `primals`, and cannot be differentiated with respect to them.
    """
    if not any(map(_reads_changed_values, _watched([rule]))):
        return results
    make_error = functools.partial(_unknown_dependence, op.name, op.origin)
    if any(map(reads.is_traced, primals)):
        raise make_error(0)
    return barrier(make_error, primals, results)


glue.configure("partial_type", functools.partial)
glue.configure("var_holder_type", HoldsVar)
glue.configure("on_rebound", _on_rebound)
glue.configure("on_changed_state", _on_changed_state)
glue.configure("on_own_state", _on_own_state)
glue.configure("updated_names", set())
glue.configure("on_written", _on_written)
