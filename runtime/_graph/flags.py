"""Switches that change how ops are built and run. The engine holds their state."""

from __future__ import annotations

import functools
import numbers
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypedDict, TypeVar, Unpack

from . import budget  # noqa: F401
from .context import is_following
from .dispatch import callee
from .engine import glue, lib

P = ParamSpec("P")
R = TypeVar("R")

has_cuda = False


class _Mode(NamedTuple):
    bit: int  # of the engine's mode
    is_inverted: bool = False  # the bit is set when the flag is off


_MODE_FLAGS = {
    "lazy_execution": _Mode(lib.HG_EAGER, is_inverted=True),
    "no_grad": _Mode(lib.HG_NO_GRAD),
    "check_finite": _Mode(lib.HG_CHECK_FINITE),
    "check_gradients": _Mode(lib.HG_UNCHECKED, is_inverted=True),
    "use_tape": _Mode(lib.HG_NO_TAPE, is_inverted=True),
    "auto_compile": _Mode(lib.HG_NO_AUTO_COMPILE, is_inverted=True),
    "full_traceback": _Mode(lib.HG_FULL_TRACEBACK),
}
_OTHER_FLAGS = ("memory_budget", "use_cuda")


class Settings(TypedDict, total=False):
    lazy_execution: int
    no_grad: int
    check_finite: int
    check_gradients: int
    use_tape: int
    auto_compile: int
    memory_budget: int
    full_traceback: int
    use_cuda: int


def _unknown_flag(name: str) -> AttributeError:
    return AttributeError(
        f"flags: there is no flag {name!r}; use one of {', '.join(_MODE_FLAGS)}, memory_budget or "
        "use_cuda"
    )


def _mode_change(settings: Mapping[str, object]) -> tuple[int, int]:
    """The (mask, bits) that put the settings in force."""
    mask = bits = 0
    for name, value in settings.items():
        if name in _MODE_FLAGS:
            bit, inverted = _MODE_FLAGS[name]
            mask |= bit
            bits |= bit if bool(value) != inverted else 0
        elif name not in _OTHER_FLAGS:
            raise _unknown_flag(name)
        elif name == "use_cuda" and value:
            raise RuntimeError(
                "flags.use_cuda: hatchgrad runs on the CPU only and has no CUDA support; leave "
                "it at 0, or guard the line with `if jt.has_cuda:`"
            )
    return mask, bits


def _as_budget(value: object) -> int:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not float(value) >= 1:
        raise ValueError(
            f"flags.memory_budget: {value!r} is no number of bytes; give one such as 2e9"
        )
    return int(min(float(value), 2**62))


class Flags:
    """The switches in `jt.flags`. Setting one changes it for all threads, or, inside a `flag_scope`
    that names it, for the rest of that scope."""

    __slots__ = ()

    lazy_execution: int
    no_grad: int
    check_finite: int
    check_gradients: int
    use_tape: int
    auto_compile: int
    memory_budget: int
    full_traceback: int
    use_cuda: int

    def _get(self, name: str) -> int:
        if name == "use_cuda":
            return 0
        if name == "memory_budget":
            return int(lib.hg_memory_budget())
        if name not in _MODE_FLAGS:
            raise _unknown_flag(name)
        bit, inverted = _MODE_FLAGS[name]
        return int(bool(lib.hg_mode() & bit) != inverted)

    def _set(self, name: str, value: object) -> None:
        mask, bits = _mode_change({name: value})
        override = lib.hg_thread_override()
        if name == "memory_budget":
            put = lib.hg_set_thread_budget if lib.hg_thread_budget() else lib.hg_set_default_budget
            put(_as_budget(value))
        elif override.mask & mask:
            lib.hg_set_thread_override(override.mask, override.bits & ~mask | bits)
        else:
            lib.hg_set_default_mode(mask, bits)

    if not TYPE_CHECKING:  # a type checker would then accept any name as a flag
        __getattr__, __setattr__ = _get, _set

    def __repr__(self) -> str:
        values = (f"{name}={getattr(self, name)}" for name in (*_MODE_FLAGS, *_OTHER_FLAGS))
        return f"flags({', '.join(values)})"


flags = Flags()


class Scope(glue.Scope):
    """A change to this thread's state, as a context manager or a decorator."""

    def __init__(self, mask: int, bits: int, **others: Any) -> None:
        super().__init__(mask, bits, **others)
        self._arguments = mask, bits, others

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        mask, bits, others = self._arguments

        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            with glue.Scope(mask, bits, **others):  # one per call, as threads may share `scoped`
                return (callee(function) if is_following() else function)(*args, **kwargs)

        return scoped


def setting(owner: dict[Any, Any] | threading.local, key: object, value: object) -> glue.Scope:
    """Set an entry of a dict, or an attribute of this thread's state, within a `with` block."""
    return glue.Scope(entries=((owner, key, value),))


def flag_scope(**settings: Unpack[Settings]) -> Scope:
    """Set flags for this thread within a `with` block or a decorated function."""
    own_budget = _as_budget(settings["memory_budget"]) if "memory_budget" in settings else 0
    return Scope(*_mode_change(settings), budget=own_budget)


def no_grad() -> Scope:
    """Build ops without history within a `with` block or a decorated function, in this thread."""
    return Scope(lib.HG_NO_GRAD, lib.HG_NO_GRAD)


def enable_grad() -> Scope:
    """Undo an enclosing `no_grad` within a `with` block or a decorated function."""
    return Scope(lib.HG_NO_GRAD, 0)
