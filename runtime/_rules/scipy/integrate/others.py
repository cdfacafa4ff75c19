"""Adaptive integrators without a rule. Following their Python would differentiate the steps that
they chose for the value, which can be far too long for its derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scipy import integrate

from ...._graph.refusals import LostGradientError
from ...._graph.sites import user_site
from ...._tracer import callees, operands
from ...._tracer.errors import NoRuleError
from ...._tracer.rules import instead_of

# What to use in the place of each. Not every version of SciPy has them all.
_FIXES = {
    "cubature": "use quad, dblquad or nquad for each element",
    "quad_vec": "use quad for each element, or fixed_quad",
    "tanhsinh": "use quad for each element",
    "romberg": "use quad",
    "quadrature": "use quad",
    "nsum": "sum a fixed number of terms",
    "solve_bvp": "shoot with solve_ivp inside scipy.optimize.root",
}


def _plain(name: str, fix: str, value: Any) -> Any:
    try:
        return operands.plain(name, value)
    except NoRuleError:
        raise LostGradientError(
            f"scipy.integrate.{name}: at {user_site()} the problem depends on an input, and this "
            f"integrator chooses its steps for the value alone, so it has no derivative; {fix}"
        ) from None


def _call_on_numbers(name: str, fix: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _plain(name, fix, callees.callee(function)(*args, **kwargs))


def _watched(name: str, fix: str, value: Any) -> Any:
    """The argument as numbers. A function's results are checked, for what it closes over."""
    if callable(value) and not hasattr(value, "shape"):
        return functools.partial(_call_on_numbers, name, fix, value)  # `workers=` pickles it
    return _plain(name, fix, value)


def _call(name: str, fix: str, solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    watched = functools.partial(_watched, name, fix)
    return solver(*map(watched, args), **{key: watched(value) for key, value in kwargs.items()})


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
