"""Which compiled code and which objects a replay can rely on."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from .._graph.class_cache import cached_by_class
from .._graph.sameness import MISSING
from .._graph.words import words
from .._tracer.errors import is_of_cffi, name_of
from .._tracer.operands import INERT
from .._tracer.scope import kind_of_class

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
UNCHANGING = (INERT - {type}) | {np.str_, np.bytes_, np.datetime64, np.timedelta64}

# The compiled functions of these packages and modules depend on their arguments alone, and change
# nothing else, apart from those in the next table.
_PURE = words(
    "hatchgrad numpy pandas scipy uarray _abc _ast _bisect _blake2 _codecs _collections "
    "_contextvars _datetime _decimal _functools _hashlib _heapq _json _md5 _operator _pickle "
    "_random _sha1 _sha2 _sha256 _sha3 _sha512 _sre _stat _statistics _string _struct _thread "
    "_types _typing _warnings _weakref array binascii builtins cmath collections datetime "
    "decimal functools gc itertools math operator re sys types typing unicodedata weakref "
    "zlib zoneinfo"
)
_CLOCK, _FILE, _ENTROPY = "uses the clock", "uses a file", "takes fresh random entropy"
_QUESTION = "asks the operating system"
_QUESTIONS = words(
    "_path_abspath _path_normpath _path_splitroot_ex access getcwd getpid getuid listdir lstat "
    "readlink stat uname"
)
UNKNOWN = "is compiled code that is not known to be pure"
_IMPURE = {
    **dict.fromkeys(["now", "today", "utcnow"], _CLOCK),
    **dict.fromkeys(["fromfile", "open", "tofile", "dump"], _FILE),
    **dict.fromkeys(["start_joinable_thread", "start_new_thread"], "starts a thread"),
    **dict.fromkeys(["getrandom", "urandom"], _ENTROPY),
    "input": "reads the terminal",
}
_BY_MODULE = {"time": _CLOCK, "_io": _FILE, "io": _FILE, "posix": "uses the operating system"}
_HARMLESS = {
    "BytesIO",
    "StringIO",
    "cpu_count",
    "fspath",
    "get_ident",
    "sched_getaffinity",
    "setlocale",
}
CHANGING_METHODS = ("cache_clear", "cache_info", "locked", "spawn")
# Classes of the modules in _PURE whose objects have a state of their own, or lead to one.
_STATEFUL = {
    *("BytesIO", "CallableProxyType", "ProxyType", "StringIO", "flatiter", "memoryview"),
    *("Pickler", "Unpickler", "HASH", "_local"),
}


def is_mutable_class(kind: Any) -> bool:
    """Whether it comes from a class statement, so that its attributes can be assigned."""
    return bool(kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _home(function: Any) -> tuple[str, str]:
    """The module of a compiled callable, and the name of any class whose method it is."""
    subject, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    owner = getattr(function, "__objclass__", None)
    if subject is not None and type(subject) is not types.ModuleType:
        bases = (subject if isinstance(subject, type) else type(subject)).__mro__
        members = ((base, vars(base).get(name)) for base in bases)
        owner = next((b for b, x in members if x and type(x) is not types.FunctionType), object)
    if owner is not None:
        return str(owner.__module__), owner.__name__
    return str(getattr(function, "__module__", None) or type(function).__module__), ""


def impurity_of(function: Any) -> str | None:
    """What keeps a replay from leaving out a call of this compiled code. None if nothing does."""
    if type(function) is np.ufunc:
        return None
    module, owner = _home(function)
    name = str(getattr(function, "__name__", type(function).__name__))
    name = name_of(function) if is_of_cffi(function) else name
    if name in _HARMLESS or owner in _HARMLESS or owner == "SuperLU":
        return None
    is_known = _package(module) in _PURE or module in _BY_MODULE
    deed = (_IMPURE.get(name) if is_known else None) or _BY_MODULE.get(module)
    if module == "posix" and name in _QUESTIONS:
        deed = _QUESTION
    if deed is None and not is_known:
        deed = UNKNOWN
    return deed and f"`{name}` {deed}"


def has_no_effect(cause: str) -> bool:
    """Whether a call with this cause of impurity could run once more without changing anything."""
    return cause.endswith((_CLOCK, _ENTROPY, _QUESTION))


@cached_by_class
def has_hidden_state(kind: Any) -> bool:
    """Whether compiled code keeps something in its objects that may change, and cannot be read."""
    for base in kind.__mro__:
        is_compiled = not is_mutable_class(base) or type(vars(base).get("__new__")) is type(len)
        is_known = _package(base.__module__) in _PURE and base.__name__ not in _STATEFUL
        is_iterator = type(vars(base).get("__next__", MISSING)) is types.WrapperDescriptorType
        if is_compiled and (is_iterator or not (is_known or "cython" in base.__name__)):
            return base.__name__ not in ("SuperLU", "_local")
    return False


def is_of_user(kind: Any) -> bool:
    """Whether the class is Python that is always followed. Its bases may not be."""
    return is_mutable_class(kind) and kind_of_class(kind) == "user"


@cached_by_class
def is_users_own(kind: Any) -> bool:
    """Whether all that its objects do is Python that the journal sees."""
    stateless = ("abc", "typing")
    bases = (base for base in kind.__mro__[:-1] if base.__module__ not in stateless)
    return kind is not object and all(map(is_of_user, bases))
