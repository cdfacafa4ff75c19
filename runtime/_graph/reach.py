"""Finds the Python state that a function can name: its globals and closure, and from there the
attributes and items of objects, through the code of the user's other functions and methods."""

from __future__ import annotations

import collections
import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from .methods import HoldsVar

ABSENT: Any = object()
_NO_ATTRIBUTES: dict[str, Any] = {}

_LIBRARIES = sys.stdlib_module_names | {
    *("hatchgrad", "jax", "matplotlib", "numpy", "pandas", "scipy", "torch"),
    *("_pytest", "pytest"),
}
_ATOMS = (
    *(types.NoneType, int, float, complex, str, bytes, np.ndarray, np.generic, np.dtype, np.ufunc),
    HoldsVar,
)
# With one of these, code can read attributes that it does not spell.
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_CALLED_FOR_THE_USER = {"execute", "grad"}  # of a jt.Function
# The operators of a sparse matrix, SciPy's or ours, read these for the user.
_SPARSE_STATE = ("data", "indices", "indptr", "coords", "offsets", "_data", "_pattern")
# These name every attribute, and do not run on an object that exists already.
_LIFE_CYCLE = {"__init__", "__post_init__", "__new__", "__del__", "__repr__", "__str__"}


class Slot(NamedTuple):
    """One place that holds a value. Reading it runs no code of the user's."""

    path: str  # as the user would spell it
    key: tuple[int, Any]  # tells it from all others while it is alive
    read: Callable[[], Any]
    kind: Literal["binding", "items", "size"] = "binding"
    write: Callable[[Any], None] | None = None


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_same(a: Any, b: Any) -> bool:
    """Whether code that reads them could not tell them apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    # The text tells -0.0 from 0.0, and makes NaN equal to itself.
    return isinstance(a, (int, float, complex, str, bytes, np.generic)) and repr(a) == repr(b)


@functools.lru_cache(maxsize=4096)
def _names_read(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals and the attributes that this code, or code nested in it, loads."""
    global_names, attributes = [], set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            global_names.append(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attributes.add(instruction.argval)
    if not _REFLECTION.isdisjoint((*global_names, *attributes)):  # as in `getattr(self, "name")`
        attributes.update(constant for constant in code.co_consts if isinstance(constant, str))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_globals, inner_attributes = _names_read(constant)
            global_names += inner_globals
            attributes |= inner_attributes
    return tuple(dict.fromkeys(global_names)), frozenset(attributes)


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return ABSENT


def _entry(path: str, owner: object, entries: Any, key: Any) -> Slot:
    is_dict = isinstance(entries, dict)
    get = dict.get if is_dict else types.MappingProxyType.get
    read = functools.partial(get, entries, key, ABSENT)
    write = functools.partial(dict.__setitem__, entries, key) if is_dict else None
    return Slot(path, (id(owner), key), read, write=write)


def _own_attributes(owner: Any) -> Any:
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return _NO_ATTRIBUTES


def _is_installed_code(value: Any) -> bool:
    """Whether it is a module, class, function or method of a package in site-packages."""
    kind = type(value)
    if issubclass(kind, (staticmethod, classmethod, property)):
        return _is_installed_code(value.fget if issubclass(kind, property) else value.__func__)
    if issubclass(kind, (type, types.FunctionType)):
        return _is_installed_code(sys.modules.get(value.__module__))
    file = _own_attributes(value).get("__file__") if issubclass(kind, types.ModuleType) else None
    return "-packages" in str(file)


class _Walk:
    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.slots: dict[tuple[int, Any], Slot] = {}
        self.names = set(_CALLED_FOR_THE_USER)
        self.reflects = False
        self.seen: dict[int, Any] = {}
        self.owners: list[tuple[str, Any]] = []  # of attributes
        self.waiting = collections.deque(roots)
        # Code that is found late may name attributes of objects that were found early.
        while self.search():
            pass

    def search(self) -> bool:
        """Visit the attributes of each owner once. Returns whether more were named meanwhile."""
        self.visit_waiting()
        named_before = len(self.names), self.reflects
        for path, owner in self.owners:  # which grows as it is read
            self.visit_attributes(path, owner)
            self.visit_waiting()
        return (len(self.names), self.reflects) != named_before

    def visit_waiting(self) -> None:
        while self.waiting:
            self.visit(*self.waiting.popleft())

    def add(self, slot: Slot) -> None:
        if slot.key not in self.slots:
            self.slots[slot.key] = slot
            if slot.kind == "binding":
                self.waiting.append((slot.path, slot.read()))

    def add_entry(self, path: str, owner: object, entries: Any, key: Any) -> None:
        if (id(owner), key) not in self.slots:
            self.add(_entry(path, owner, entries, key))

    def add_member(self, path: str, owner: object, entries: Any, name: str) -> None:
        """Add the slot for an entry of a class or module. One computed name must not put a whole
        package in reach, to be checked at every call, so the package's code is entered only where
        it is named."""
        if name not in self.names and _is_installed_code(entries[name]):
            self.slots.setdefault((id(owner), name), _entry(path, owner, entries, name))
            return
        self.add_entry(path, owner, entries, name)
        if self.is_new(entries[name]):  # it may have been passed over before it was named
            self.waiting.append((path, entries[name]))

    def add_size(self, path: str, owner: object, entries: Any) -> None:
        self.add(Slot(path, (id(owner), ABSENT), entries.__len__, "size"))

    def is_new(self, value: Any) -> bool:
        return not (issubclass(type(value), _ATOMS) or value is ABSENT or id(value) in self.seen)

    def visit(self, path: str, value: Any) -> None:
        if not self.is_new(value):
            return
        kind = type(value)
        self.seen[id(value)] = value
        if kind is types.FunctionType:
            self.visit_function(value)
        elif kind is types.MethodType:
            self.waiting += [(path, value.__func__), ("self", value.__self__)]
        elif issubclass(kind, functools.partial):
            self.waiting += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif issubclass(kind, property):
            self.waiting.append((path, value.fget))
        elif issubclass(kind, (staticmethod, classmethod)):
            self.waiting.append((path, value.__func__))
        elif issubclass(kind, dict):
            self.add_size(path, value, value)
            for key in list(dict.keys(value)):
                self.add_entry(f"{path}[{key!r}]", value, value, key)
        elif issubclass(kind, (list, tuple, set, collections.deque)):
            if not issubclass(kind, tuple):
                read = functools.partial(tuple, value)
                is_list = issubclass(kind, list)
                write = functools.partial(list.__setitem__, value, slice(None)) if is_list else None
                self.add(Slot(path, (id(value), ABSENT), read, "items", write))
            if not all(issubclass(item, _ATOMS) for item in set(map(type, value))):
                self.waiting += [(f"{path}[{i}]", item) for i, item in enumerate(value)]
        if not (issubclass(kind, types.ModuleType) and is_library(value.__name__)):
            self.owners.append((path, value))

    def visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        if is_library(scope.get("__name__")):
            return
        global_names, attributes = _names_read(code)
        self.names |= attributes
        self.reflects |= not _REFLECTION.isdisjoint((*global_names, *attributes))
        for name in global_names:
            if name in scope:
                self.add_entry(name, scope, scope, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            write = functools.partial(setattr, cell, "cell_contents")
            self.add(
                Slot(name, (id(cell), name), functools.partial(contents_of, cell), write=write)
            )
        defaults = function.__defaults__, function.__kwdefaults__
        self.waiting += [(f"a default of {code.co_name}", values) for values in defaults]

    def named(self, entries: Any) -> list[str]:
        return [
            name
            for name in list(entries)
            if name in self.names or (self.reflects and not str(name).startswith("__"))
        ]

    def visit_attributes(self, path: str, owner: Any) -> None:
        is_class = issubclass(type(owner), type)
        own = _NO_ATTRIBUTES if is_class else _own_attributes(owner)
        # The private attributes of a library's object are its own affair.
        of_library = type(owner) is not types.ModuleType and is_library(type(owner).__module__)
        if str(type(owner).__module__).startswith(("scipy.sparse._", "hatchgrad.sparse")):
            for name in filter(own.__contains__, _SPARSE_STATE):
                self.add_entry(f"{path}.{name}", own, own, name)
        add = self.add_member if type(owner) is types.ModuleType else self.add_entry
        for name in self.named(own):
            if name in self.names or not (of_library and str(name).startswith("_")):
                add(f"{path}.{name}", own, own, name)
        if self.reflects and own is not _NO_ATTRIBUTES:  # an attribute may come to exist
            self.add_size(path, own, own)
        for name in ("__wrapped__", "func"):  # of decorators
            if name in own and self.is_new(own[name]):
                self.waiting.append((path, own[name]))
        for kind in (owner if is_class else type(owner)).__mro__:
            if not is_library(kind.__module__):
                self.visit_class(path, kind, None if is_class else owner)

    def visit_class(self, path: str, kind: type, instance: Any) -> None:
        entries = vars(kind)
        if self.reflects:
            self.add_size(path, kind, entries)
        for name in self.named(entries):
            if instance is not None and isinstance(entries[name], types.MemberDescriptorType):
                read = functools.partial(getattr, instance, name, ABSENT)
                write = functools.partial(entries[name].__set__, instance)
                self.add(Slot(f"{path}.{name}", (id(instance), name), read, write=write))
                continue
            self.add_member(f"{path}.{name}", kind, entries, name)
            if instance is not None and kind.__dictoffset__:  # the instance could come to hide it
                own = _own_attributes(instance)
                self.add_entry(f"{path}.{name}", own, own, name)
        for name, method in list(entries.items()):
            is_operator = name.startswith("__") and isinstance(method, types.FunctionType)
            runs = instance is None or name not in _LIFE_CYCLE
            if is_operator and runs and id(method) not in self.seen:
                self.waiting.append((path, method))


def slots_within_reach(roots: Iterable[tuple[str, Any]]) -> list[Slot]:
    """Every variable, attribute and item that `roots` can reach. Each root is `(name, object)`."""
    return list(_Walk(roots).slots.values())
