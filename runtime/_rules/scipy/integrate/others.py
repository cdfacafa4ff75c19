"""Adaptive integrators without a rule. Following their Python would differentiate the steps that
they chose for the value, which can be far too long for its derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scipy import integrate

from ...._graph.dispatch import instead_of
from ..no_rule import NoRule

# What to use in the place of each. Not every version of SciPy has them all.
_FIXES = {
    "cubature": "use quad, dblquad or nquad for each element",
    "tanhsinh": "use quad or quad_vec",
    "romberg": "use quad",
    "quadrature": "use quad",
    "nsum": "sum a fixed number of terms",
}


def _call(name: str, fix: str, solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    reason = "this integrator chooses its steps for the value alone, so it has no derivative"
    checked = NoRule(f"scipy.integrate.{name}", f"{reason}; {fix}").checked
    return solver(*map(checked, args), **{key: checked(value) for key, value in kwargs.items()})


_initialise = integrate.OdeSolver.__init__


@instead_of(_initialise)
def _initialise_stepper(stepper: Any, /, *args: Any, **kwargs: Any) -> None:
    """Check the arguments of `RK45` and every other subclass of `OdeSolver`."""
    name = type(stepper).__name__
    fix = f"use solve_ivp(..., method={name!r}), with t_eval or dense_output"
    _call(name, fix, functools.partial(_initialise, stepper), *args, **kwargs)


for _name in vars(integrate).keys() & _FIXES.keys():
    _solver = getattr(integrate, _name)
    instead_of(_solver)(functools.partial(_call, _name, _FIXES[_name], _solver))
