"""Finds an input that a function only uses on a branch which SciPy has stepped over.

`p if 30 < t < 33 else 0` may never touch `p` during a solve. The solve then looks like a constant,
though it has a derivative by `p`.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ...._graph.holdings import held_by
from ...._graph.spec import Array
from ...._graph.var import Var, python_number
from ...._tracer import operands
from ...._tracer.scope import kind_of_class, kind_of_function, kind_of_module
from .panels import NO_STATE
from .recorder import Recorder, to_var
from .switches import switches_along, with_even_times

_MOST_OBJECTS = 2000


def _is_of_a_library(value: Any) -> bool:
    if type(value) is FunctionType:
        return not value.__closure__ and kind_of_function(value) != "user"
    return isinstance(value, type) and kind_of_class(value) != "user"


def may_hold_input(function: Any) -> bool:
    """Whether a function can reach an active value. One that holds too many objects to search is
    assumed to. A journal cannot tell, since it sees only the branches that ran."""
    for count, value in enumerate(held_by([function], _is_of_a_library)):
        is_users_module = type(value) is ModuleType and kind_of_module(value.__name__) == "user"
        parts = vars(value).values() if is_users_module else [value]
        if count > _MOST_OBJECTS or any(map(operands.is_active_leaf, parts)):
            return True
    return False


class Calls:
    """Notes the points at which SciPy calls a function, if the function may reach a Var.

    `places` are the positions of the time and of any state among the function's arguments.
    """

    def __init__(self, name: str, function: Any, places: tuple[int, ...]) -> None:
        self.name, self.places = name, places
        self.is_noting = may_hold_input(function)
        self.states: dict[float, Array] = {}
        self.latest: tuple[Any, ...] = ()

    def note(self, args: tuple[Any, ...]) -> None:
        if self.is_noting:
            t, *y = (args[place] for place in self.places)
            self.states[float(t)], self.latest = np.array(y[0]) if y else NO_STATE, args

    def skipped_an_input(self, followed: Callable[..., Any]) -> bool:
        """Whether the function uses a Var somewhere between the points that were noted."""
        if not self.states:
            return False

        def on_vars(t: Var, y: Var) -> Var:
            args = list(self.latest)
            for place, value in zip(self.places, (python_number(t), operands.as_result(y))):
                args[place] = value
            return to_var(self.name, followed(*args))

        recorder, known = Recorder(self.name, on_vars), np.array(sorted(self.states))
        times = with_even_times(known)
        nearest = known[np.searchsorted(known, times).clip(max=len(known) - 1)]
        curve = [(t, self.states[near]) for t, near in zip(times.tolist(), nearest)]
        try:
            recorder(*curve[0])
            if recorder.piecewise.branches:
                for _ in switches_along(
                    self.name, recorder.side, curve, 1e-10, recorder.piecewise.most_switches
                ):
                    if recorder.has_met_vars:
                        break
        except Exception:  # it ran on plain numbers, and need not be recordable
            pass
        return recorder.has_met_vars
