"""Lets a solver that has no derivative rule run, as long as its problem depends on no input."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._graph.refusals import LostGradientError, NoRuleError
from ..._graph.sites import user_site
from ..._tracer import operands, registry


class NoRule(NamedTuple):
    """A solver's full name, and the end of its error: why it has no rule, and what to use."""

    name: str
    advice: str

    def plain(self, value: Any) -> Any:
        """`value` with real arrays for its Vars. Raises if that would lose a gradient."""
        try:
            return operands.plain(self.name, value)
        except NoRuleError:
            raise LostGradientError(
                f"{self.name}: at {user_site()} the problem depends on an input, and {self.advice}"
            ) from None

    def checked(self, value: Any) -> Any:
        """`plain` for a solver's argument. A callable may close over Vars, so its results are
        checked."""
        if callable(value) and not hasattr(value, "shape"):
            return functools.partial(self._call, value)  # `workers=` can pickle a partial
        return self.plain(value)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.plain(registry.callee(function)(*args, **kwargs))
