"""Opt-in work around each op: eager runs, `check_finite` and `op_hook`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .engine import checked, glue, lib
from .flags import Scope
from .op import Op
from .sites import user_site
from .spec import Array
from .var import Var

Hook = Callable[[str, list[Array], list[Array]], object]
# Like a `Hook`, but it also gets the op's site, if that is known, and the seconds that the op took.
Observer = Callable[[str, str | None, float, list[Array], list[Array]], object]
# The suffix of the site of an op that was built for a profile, and is not to be checked.
FOR_PROFILE = " (profiled)"


class _ThreadState(threading.local):
    site: str | None = None


_thread = _ThreadState()
_observers = threading.local()  # its `vars` map each observer to whether it is listening


def blaming(site: str) -> glue.Scope:
    """A scope in which new ops are watched, and errors and profiles report them at `site`."""
    mode = 0 if site.endswith(FOR_PROFILE) else lib.HG_CHECK_FINITE
    return glue.Scope(mode, mode, entries=((_thread, "site", site),))


def _on_built(var: Var, is_due: bool = False) -> None:
    """Run or watch a new op, as its flags or `is_due` ask."""
    flags = var._handle.flags
    if flags & lib.HG_WATCHED:
        ending = "" if lib.hg_mode() & lib.HG_CHECK_FINITE else FOR_PROFILE
        site = _thread.site or f"built at {user_site()}{ending}"
        checked(lib.hg_set_site(var._handle, site.encode(errors="replace")))
    if flags & lib.HG_RUN_NOW:
        glue.evaluate([var])
    elif is_due or flags & lib.HG_OVERDUE:
        try:
            glue.evaluate([var])
        except Exception as error:  # nobody asked yet: the read will try again and raise
            if isinstance(error, MemoryError):  # going on would only take more memory
                raise MemoryError(f"at {user_site()}, {error}") from None


def _all_finite(arrays: list[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def current_observers() -> list[Observer]:
    """The observers that are listening on this thread, the oldest first."""
    known: dict[Any, bool] = vars(_observers)
    return [observer for observer, is_on in known.items() if is_on]


def _observe(
    op: Op,
    site: str | None,
    watched: bool,
    seconds: float,
    inputs: list[Array],
    outputs: list[Array],
) -> None:
    listening = current_observers()
    # A hook's own ops are not shown to it.
    with glue.Scope(entries=tuple((_observers, observer, False) for observer in listening)):
        for observer in listening:
            observer(op.name, site, seconds, inputs, outputs)
    checking = watched or lib.hg_mode() & lib.HG_CHECK_FINITE
    if checking and not _all_finite(outputs) and _all_finite(inputs):
        where = site or getattr(op, "origin", "built before check_finite was set")
        raise FloatingPointError(
            f"{op.name}, {where}, made a NaN or inf out of finite inputs; keep its inputs within "
            "its domain, or turn off jt.flags.check_finite"
        )


glue.configure("on_built", _on_built)
glue.configure("observe", _observe)


def observing(observer: Observer, mode: int = lib.HG_HOOKED, result: object = None) -> Scope:
    return Scope(mode, mode, entries=((_observers, observer, True),), result=result)


def op_hook(hook: Hook) -> contextlib.AbstractContextManager[None]:
    """Call `hook(name, inputs, outputs)`, with read-only arrays, after each op this thread runs."""
    if not callable(hook):
        raise TypeError(f"op_hook: {hook!r} is not callable; pass hook(name, inputs, outputs)")
    return observing(lambda name, site, seconds, inputs, outputs: hook(name, inputs, outputs))
