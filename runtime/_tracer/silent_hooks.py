"""Hooks that change nothing. They show the journal some uses of objects that no other hook sees."""

from __future__ import annotations

from typing import Any

from .registry import served_in_c


@served_in_c("first argument")
def deleted_attribute(subject: Any, name: str) -> Any:
    return subject


@served_in_c("first argument")
def deleted_item(subject: Any, key: Any) -> Any:
    return subject


@served_in_c("first argument")
def imported_from(module: Any, name: str) -> Any:
    return module


@served_in_c("first argument")
def taken_apart(container: Any) -> Any:
    """The hook on `**container`, and on the subject of a `match`."""
    return container
