"""Nested lists, tuples and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around `function` of each leaf. None is an empty container."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # keeps the class, and a defaultdict's factory
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (dict, list, tuple)):
        branches = tree.values() if isinstance(tree, dict) else tree
        return [leaf for branch in branches for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def refill(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """`tree` with its leaves replaced in order."""
    supply = iter(new_leaves)
    return map_leaves(lambda _: next(supply), tree)


def match(op: str, what: str, tree: Any, other: Any, spread: bool = False) -> list[Any]:
    """The entry of `other` for each leaf of `tree`.

    With `spread`, an entry of `other` that is no container stands for a whole branch of `tree`.
    """
    if tree is None:
        return []
    if not isinstance(tree, (dict, list, tuple)):
        return [other]
    if spread and not isinstance(other, (dict, list, tuple)):
        return [other] * len(leaves(tree))
    if isinstance(tree, dict) and isinstance(other, dict) and tree.keys() == other.keys():
        pairs = [(tree[key], other[key]) for key in tree]
    elif (
        not isinstance(tree, dict) and isinstance(other, (list, tuple)) and len(tree) == len(other)
    ):
        pairs = list(zip(tree, other))
    else:
        raise ValueError(
            f"{op}: {what} has the structure {outline(other)}, where {outline(tree)} is needed; "
            "nest them alike"
        )
    return [entry for branch, given in pairs for entry in match(op, what, branch, given, spread)]


def paths(tree: Any, root: str) -> list[str]:
    """How each leaf is spelled."""
    if not isinstance(tree, (dict, list, tuple)):
        return [] if tree is None else [root]
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [path for key, branch in branches for path in paths(branch, f"{root}[{key!r}]")]


def outline(tree: Any) -> Any:
    return map_leaves(lambda _: "*", tree)


def first_difference(tree: Any, other: Any, root: str) -> tuple[str, Any, Any] | None:
    """Where two nests differ, with the branch of each. A list is as good as a tuple."""
    if isinstance(tree, dict) and isinstance(other, dict) and tree.keys() == other.keys():
        keys: Iterable[Any] = tree
    elif all(isinstance(x, (list, tuple)) for x in (tree, other)) and len(tree) == len(other):
        keys = range(len(tree))
    else:
        are_leaves = not any(isinstance(x, (dict, list, tuple)) for x in (tree, other))
        return None if are_leaves and (tree is None) == (other is None) else (root, tree, other)
    found = (first_difference(tree[key], other[key], f"{root}[{key!r}]") for key in keys)
    return next(filter(None, found), None)
