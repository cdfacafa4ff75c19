"""Pytrees: nested lists, tuples, dicts and dataclasses, flattened into leaves and rebuilt."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .engine import glue

# A predicate that says whether a dataclass instance counts as one leaf.
IsWhole: TypeAlias = Callable[[Any], bool] | None
# Types that are known to be leaves, since a failing `hasattr` is slow. var.py adds Var.
USUAL_LEAVES: set[type] = {np.ndarray, float, int}
_SCALARS = frozenset((bool, int, float, complex, str, bytes, type(None), np.float64, np.int64))


def is_dataclass(tree: Any) -> bool:
    kind = type(tree)
    return kind not in USUAL_LEAVES and hasattr(kind, "__dataclass_fields__")


def _is_static(field: dataclasses.Field[Any]) -> bool:
    return bool(field.metadata.get("static")) or field.type in (str, "str")


def static_fields(instance: Any) -> dict[str, Any]:
    fields = filter(_is_static, dataclasses.fields(instance))
    return {field.name: getattr(instance, field.name, None) for field in fields}


def _cached_names(instance: Any) -> list[str]:
    kind, own = type(instance), getattr(instance, "__dict__", ())
    return [n for n in own if isinstance(getattr(kind, n, None), functools.cached_property)]


def _attributes(instance: Any) -> dict[str, Any]:
    """A dataclass's non-static fields, and whatever else its `__post_init__` has set."""
    names = [*(f.name for f in dataclasses.fields(instance)), *getattr(instance, "__dict__", ())]
    left_out = {*static_fields(instance), *_cached_names(instance)}
    return {n: getattr(instance, n) for n in names if n not in left_out and hasattr(instance, n)}


def branches(tree: Any) -> dict[Any, Any] | None:
    """What a container holds, by key, position or name. None for anything else."""
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, (list, tuple)):
        return dict(enumerate(tree))
    return _attributes(tree) if is_dataclass(tree) else None


def with_branches(tree: Any, new: dict[Any, Any]) -> Any:
    """A copy of a container with the children `new`. A dataclass's `__init__` does not run."""
    if isinstance(tree, (list, tuple)):
        return type(tree)(*new.values()) if hasattr(tree, "_fields") else type(tree)(new.values())
    mapped = copy.copy(tree)  # keeps the class, and a defaultdict's factory
    if isinstance(tree, dict):
        mapped.update(new)
        return mapped
    for name in _cached_names(mapped):
        del vars(mapped)[name]
    for name, value in new.items():
        object.__setattr__(mapped, name, value)  # it may be frozen
    return mapped


def _map_dataclass(function: Callable[[Any], Any], instance: Any, is_whole: IsWhole) -> Any:
    """`map_leaves` for a dataclass. If no leaf changes, it returns the same instance."""
    old = _attributes(instance)
    new = map_leaves(function, old, is_whole)
    before, after = leaves(old, is_whole), leaves(new, is_whole)
    is_same = len(before) == len(after) and all(map(operator.is_, before, after))
    return instance if is_same else with_branches(instance, new)


def map_leaves(function: Callable[[Any], Any], tree: Any, is_whole: IsWhole = None) -> Any:
    """The same containers around `function` of each leaf. None is an empty container."""
    if type(tree) in USUAL_LEAVES:
        return function(tree)
    if tree is None:
        return None
    if isinstance(tree, dict):
        return with_branches(tree, {k: map_leaves(function, x, is_whole) for k, x in tree.items()})
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(function, item, is_whole) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if is_dataclass(tree) and not (is_whole and is_whole(tree)):
        return _map_dataclass(function, tree, is_whole)
    return function(tree)


def replace_leaves(
    function: Callable[[Any], Any], tree: Any, done: dict[int, tuple[Any, Any]] | None = None
) -> Any:
    """`map_leaves` for a call's arguments and results. A container in which nothing changes stays
    itself, so that a list of messages still fills up, and an object that occurs twice stays one
    object."""
    kind = type(tree)
    if kind in _SCALARS or (kind in (list, tuple) and _SCALARS.issuperset(map(type, tree))):
        return tree
    # By id: each object, held so that its id stays valid, and its replacement.
    done = {} if done is None else done
    if id(tree) in done:
        return done[id(tree)][1]
    done[id(tree)] = tree, tree  # for a container that holds itself
    old = None if kind in USUAL_LEAVES else branches(tree)
    if old is None:
        result = function(tree)
    else:
        new = {key: replace_leaves(function, item, done) for key, item in old.items()}
        is_same = all(map(operator.is_, old.values(), new.values()))
        result = tree if is_same else with_branches(tree, new)
    done[id(tree)] = tree, result
    return result


def changed_copies(copies: dict[int, tuple[Any, Any]]) -> list[tuple[Any, dict[Any, Any]]]:
    """Each original container whose copy a function has added to or set in, with its new branches.
    `copies` is as `replace_leaves` fills it."""
    originals = {id(copy): original for original, copy in copies.values()}
    changed = []
    for original, copied in copies.values():
        if copied is original or isinstance(copied, tuple) or (new := branches(copied)) is None:
            continue
        new, old = {key: originals.get(id(x), x) for key, x in new.items()}, branches(original)
        if old is not None and (old.keys() != new.keys() or any(old[k] is not new[k] for k in new)):
            changed.append((original, new))
    return changed


def write_back(copies: dict[int, tuple[Any, Any]]) -> list[tuple[Any, dict[Any, Any]]]:
    """Make the changes of `changed_copies` in the originals, and return them."""
    for original, new in (changed := changed_copies(copies)):
        if isinstance(original, list):
            original[:] = new.values()
        elif isinstance(original, dict):
            original.clear()
            original.update(new)
        else:
            for name, value in new.items():
                object.__setattr__(original, name, value)
    return changed


def paired(tree: Any, copied: Any) -> dict[int, tuple[Any, Any]]:
    """For `write_back`: each container and leaf of a pytree, with its counterpart in a copy."""
    pairs = {id(copied): (tree, copied)}
    own, others = (None, None) if copied is tree else (branches(tree), branches(copied))
    for key in own if own and others else ():
        pairs.update(paired(own[key], others[key]))  # type: ignore[index]
    return pairs


def vars_in(tree: Any) -> list[Any]:
    """The Vars among the leaves that `replace_leaves` meets."""
    done: dict[int, tuple[Any, Any]] = {}
    replace_leaves(lambda leaf: leaf, tree, done)
    return [x for x, _ in done.values() if isinstance(x, glue.VarBase)]


def leaves(tree: Any, is_whole: IsWhole = None) -> list[Any]:
    if type(tree) in USUAL_LEAVES:
        return [tree]
    if isinstance(tree, (dict, list, tuple)):
        items = tree.values() if isinstance(tree, dict) else tree
        return [leaf for item in items for leaf in leaves(item, is_whole)]
    if is_dataclass(tree) and not (is_whole and is_whole(tree)):
        return leaves(_attributes(tree), is_whole)
    return [] if tree is None else [tree]


def leaves_of_type(tree: Any, kind: type) -> list[Any]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, kind)]


def refill(tree: Any, new_leaves: Iterable[Any], is_whole: IsWhole = None) -> Any:
    """`tree` with its leaves replaced in order."""
    supply = iter(new_leaves)
    if type(tree) in USUAL_LEAVES:
        return next(supply)
    return map_leaves(lambda _: next(supply), tree, is_whole)


def filler(tree: Any, hole: Any) -> Callable[[Iterator[Any]], Any]:
    """A function that copies `tree`, with the next of some leaves in the place of each `hole`. It
    is for a tree that is filled often, since plain containers are examined only once."""
    kind = type(tree)
    if tree is hole:
        return next
    if kind not in (tuple, list, dict):
        return lambda supply: map_leaves(lambda leaf: next(supply) if leaf is hole else leaf, tree)
    parts = [filler(item, hole) for item in (tree.values() if kind is dict else tree)]
    if kind is dict:
        return lambda supply: {key: part(supply) for key, part in zip(tree, parts)}
    return lambda supply: kind([part(supply) for part in parts])


def _pairs(tree: Any, other: Any) -> dict[Any, tuple[Any, Any]] | None:
    """The children of two containers in pairs, or None if they differ. A list matches a tuple."""
    own, others = branches(tree), branches(other)
    if own is None or others is None or own.keys() != others.keys():
        return None
    if isinstance(tree, dict) != isinstance(other, dict):
        return None
    if is_dataclass(tree) and (
        type(tree) is not type(other) or static_fields(tree) != static_fields(other)
    ):
        return None
    return {key: (own[key], others[key]) for key in own}


def match(op: str, what: str, tree: Any, other: Any, spread: bool = False) -> list[Any]:
    """The entry of `other` for each leaf of `tree`.

    With `spread`, an entry of `other` that is no container stands for a whole branch of `tree`.
    """
    if tree is None:
        return []
    if branches(tree) is None:
        return [other]
    if spread and branches(other) is None:
        return [other] * len(leaves(tree))
    pairs = _pairs(tree, other)
    if pairs is None:
        raise ValueError(
            f"{op}: {what} has the structure {outline(other)}, where {outline(tree)} is needed; "
            "nest them alike"
        )
    return [entry for pair in pairs.values() for entry in match(op, what, *pair, spread)]


def _spelled(tree: Any, root: str, key: Any) -> str:
    return f"{root}.{key}" if is_dataclass(tree) else f"{root}[{key!r}]"


def paths(tree: Any, root: str) -> list[str]:
    """The path of each leaf as Python would spell it, such as `root["a"][0]`."""
    own = branches(tree)
    if own is None:
        return [] if tree is None else [root]
    return [path for key, item in own.items() for path in paths(item, _spelled(tree, root, key))]


def outline(tree: Any) -> Any:
    return map_leaves(lambda _: "*", tree)


def first_difference(tree: Any, other: Any, root: str) -> tuple[str, Any, Any] | None:
    """The path at which two pytrees first differ in structure, and the subtree of each there."""
    pairs = _pairs(tree, other)
    if pairs is None:
        are_leaves = branches(tree) is None and branches(other) is None
        return None if are_leaves and (tree is None) == (other is None) else (root, tree, other)
    found = (first_difference(*pair, _spelled(tree, root, key)) for key, pair in pairs.items())
    return next(filter(None, found), None)


def derived_attributes(tree: Any) -> list[str]:
    """The attributes of dataclasses that their constructors compute, rather than take."""
    if type(tree) in USUAL_LEAVES:
        return []
    if isinstance(tree, (dict, list, tuple)):
        items = tree.values() if isinstance(tree, dict) else tree
        return [name for item in items for name in derived_attributes(item)]
    if not is_dataclass(tree):
        return []
    own, taken = _attributes(tree), {f.name for f in dataclasses.fields(tree) if f.init}
    derived = [f"{type(tree).__name__}.{n}" for n in own if n not in taken and leaves(own[n])]
    return derived + derived_attributes(own)
