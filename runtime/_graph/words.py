"""A compact way to write a table of names."""

from __future__ import annotations


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
