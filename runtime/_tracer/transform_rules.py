"""The functions that a program hands to loops and transforms are followed too."""

from __future__ import annotations

import functools
from typing import Any

from .._solvers.roots import fixed_point, root
from .._transforms.branches import cond
from .._transforms.derivatives import jvp, vjp
from .._transforms.loops import fori_loop, scan, while_loop
from . import entry, unfollowed
from .rules import instead_of


def _followed(argument: Any) -> Any:
    return entry.differentiable(argument) if callable(argument) else argument


def _call(transform: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = {name: _followed(value) for name, value in kwargs.items()}
    return unfollowed.call_ours(transform, *map(_followed, args), **options)


def _solve(solve: Any, /, f: Any, guess: Any, solver: Any = None) -> Any:
    """The solver is a black box, and gets plain arrays."""
    return unfollowed.call_ours(solve, _followed(f), guess, solver)


for _solver in (fixed_point, root):
    instead_of(_solver)(functools.partial(_solve, _solver))
for _transform in (cond, fori_loop, jvp, scan, vjp, while_loop):
    instead_of(_transform)(functools.partial(_call, _transform))
