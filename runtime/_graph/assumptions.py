"""The conditions under which a trace is valid, because Python code has read a traced value.

In followed code, `if x > 0:` follows the example that is being traced, and leaves a
condition here. Whoever runs the trace on other values must check it: `compile` records again when
it fails, and `vmap` and the loops raise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from .dispatch import CALLS
from .engine import glue, lib
from .sites import user_site
from .spec import Array

if TYPE_CHECKING:
    from .var import Var


# Appended to the site of a guard that does not come from a branch in the user's code.
A_CHECK = "a check of its arithmetic"
_BITS_BY_KIND = {"b": 1, "i": 4, "u": 4}  # a size or an index is likely to come again


class Check(str):
    """The site of the assumption that some arithmetic does not raise one of `errors`."""

    errors: frozenset[type[Exception]]

    @classmethod
    def of(cls, site: str, errors: Iterable[type[Exception]]) -> Check:
        check = cls(site)
        check.errors = frozenset(errors)
        return check


class FailedCheckError(ValueError, ZeroDivisionError, OverflowError, FloatingPointError, TypeError):
    """One of several checks or branches has failed, and the combined guard cannot tell which."""


def _one_of(sites: list[str]) -> str:
    *others, last = sites[:4]
    return f"one of {', '.join(others)} and {last}" if others else last


class Assumptions:
    """The conditions that one trace has collected, and the lines that they come from."""

    def __init__(self, can_record_again: bool = False, checks_errors: bool = False) -> None:
        self.can_record_again = can_record_again
        # Whether arithmetic that may raise leaves a `Check`. A solver needs none, as it has
        # run the real Python.
        self.checks_errors = checks_errors
        self.conditions: list[tuple[Var, bool]] = []  # each with the value that it must have
        self.succeed: list[Var] = []  # results that were computed without an error
        # A branch on some comparisons assumes a stronger condition, such as `a < b` for `a <= b`.
        # By the handle of the comparison: its Var, which keeps the handle, and that condition.
        self.stronger: dict[int, tuple[Var, Var]] = {}
        self.sites: dict[str, None] = {}
        self.n_bits = 0  # roughly, in all the values that were assumed
        # Called for each truth value that the user's code reads.
        self.on_branch: Callable[[], None] | None = None
        self.converts = False  # a float became a constant, so its derivative would be lost
        # Where the code has seen an error or used a feature, which no trace can repeat.
        self.failing_site: str | None = None

    @property
    def always_fails(self) -> bool:
        return self.failing_site is not None

    def give_up(self) -> None:
        self.failing_site = self.failing_site or user_site()

    def add(self, condition: Var, *sites: str, expected: bool = True) -> None:
        self.conditions.append((condition, expected))
        self.sites.update(dict.fromkeys(sites))

    def add_equality(self, var: Var, value: Array, fix: str = "") -> None:
        expected = True
        if value.dtype == bool and not value.ndim:
            _, stronger = self.stronger.pop(int(var._handle), (var, None))
            condition, expected = (var, bool(value)) if stronger is None else (stronger, True)
            if self.on_branch and fix != A_CHECK:
                self.on_branch()
        elif value.dtype.kind in "fc" and np.isnan(value).any():
            condition = CALLS[np.where].on_vars(np.isnan(value), var != var, var == value).all()
        else:
            condition = (var == value).all()
        if fix != A_CHECK:
            self.n_bits += value.size * _BITS_BY_KIND.get(value.dtype.kind, 64)
        self.add(condition, f"{user_site()} ({fix})" if fix else user_site(), expected=expected)

    def require_successes(self, roots: list[Var]) -> None:
        """Make a plan compute each result in `succeed`, and so meet its errors. One that the roots
        do not need gets a condition that reads it and is always true."""
        ends = glue.Subgraph(roots, self.succeed, lib.HG_FOLLOW_TRACES).ends()
        for result, reached in zip(self.succeed, ends[len(roots) :]):
            if reached is None:
                corner = result[(slice(1),) * result.ndim]
                self.add(((corner == corner) | (corner != corner)).all())

    def has_only_checks(self) -> bool:
        return all(isinstance(site, Check) for site in self.sites)

    def verdict(self) -> list[Var]:
        """The guard: a list of one Var that says whether all conditions hold. Empty if none."""
        stack = CALLS[np.stack].on_vars
        true, false = (
            [x for x, expected in self.conditions if expected is on] for on in (True, False)
        )
        parts = [stack(true).all()] if true else []
        parts += [~stack(false).any()] if false else []
        return [parts[0] & parts[1]] if len(parts) == 2 else parts

    def failure(self, op: str, cases: str) -> Exception:
        checks = [site for site in self.sites if isinstance(site, Check)]
        branches = [site for site in self.sites if not isinstance(site, Check)]
        errors = {error for check in checks for error in check.errors}
        causes = []
        if branches:
            errors.add(TypeError)
            causes.append(
                f"at {_one_of(branches)}, Python code branches on a value or takes a size from it, "
                f"and the {cases} do not all agree; choose with jt.cond or np.where, and loop with "
                "jt.while_loop"
            )
        if checks:
            causes.append(
                f"in one of the {cases}, {_one_of([*checks])} is out of its domain or range; keep "
                "its operands within that, or guard it with jt.cond"
            )
        kind = errors.pop() if len(errors) == 1 else FailedCheckError
        return kind(f"{op}: {'. Or '.join(causes)}")
