"""What happens around each op on request: eager runs, `check_finite` and `op_hook`."""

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
Observer = Callable[[str, float, list[Array], list[Array]], object]  # also gets the seconds taken


class _ThreadState(threading.local):
    site: str | None = None


_thread = _ThreadState()
_observers = threading.local()  # its dict maps each to whether it is listening


def blaming(site: str) -> glue.Scope:
    """Watch the ops that a transform builds meanwhile, and say of them that they are `site`."""
    return glue.Scope(lib.HG_CHECK_FINITE, lib.HG_CHECK_FINITE, entries=((_thread, "site", site),))


def _on_built(var: Var) -> None:
    flags = var._handle.flags
    if flags & lib.HG_WATCHED:
        site = _thread.site or f"built at {user_site()}"
        checked(lib.hg_set_site(var._handle, site.encode(errors="replace")))
    if flags & lib.HG_RUN_NOW:
        glue.evaluate([var])
    elif flags & lib.HG_OVERDUE:
        with contextlib.suppress(Exception):  # nobody asked yet: the read will try again and raise
            glue.evaluate([var])


def _all_finite(arrays: list[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _observe(
    op: Op,
    site: str | None,
    watched: bool,
    seconds: float,
    inputs: list[Array],
    outputs: list[Array],
) -> None:
    known: dict[Any, bool] = vars(_observers)
    listening = [observer for observer, is_on in known.items() if is_on]
    # A hook's own ops are not shown to it.
    with glue.Scope(entries=tuple((_observers, observer, False) for observer in listening)):
        for observer in listening:
            observer(op.name, seconds, inputs, outputs)
    checking = watched or lib.hg_mode() & lib.HG_CHECK_FINITE
    if checking and not _all_finite(outputs) and _all_finite(inputs):
        where = site or getattr(op, "origin", "built before check_finite was set")
        raise FloatingPointError(
            f"{op.name}, {where}, made a NaN or inf out of finite inputs; keep its inputs within "
            "its domain, or turn off jt.flags.check_finite"
        )


glue.configure("on_built", _on_built)
glue.configure("observe", _observe)


def observing(observer: Observer, result: object = None) -> Scope:
    entries = ((_observers, observer, True),)
    return Scope(lib.HG_HOOKED, lib.HG_HOOKED, entries=entries, result=result)


def op_hook(hook: Hook) -> contextlib.AbstractContextManager[None]:
    """Call `hook(name, inputs, outputs)`, with read-only arrays, after each op this thread runs."""
    if not callable(hook):
        raise TypeError(f"op_hook: {hook!r} is not callable; pass hook(name, inputs, outputs)")
    return observing(lambda name, seconds, inputs, outputs: hook(name, inputs, outputs))
