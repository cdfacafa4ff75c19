"""Solvers without a rule. Following their Python would differentiate the iteration, whose
derivative need not converge with its value, and is zero if it only compares."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from typing import Any

from scipy import optimize

from ...._graph.reads import LostGradientError
from ...._graph.sites import user_site
from ...._tracer import callees, operands
from ...._tracer.errors import NoRuleError
from ...._tracer.rules import instead_of

_BY_REPLACEMENT = {
    "minimize": "fmin fmin_bfgs fmin_cg fmin_cobyla fmin_l_bfgs_b fmin_ncg fmin_powell fmin_slsqp "
    "fmin_tnc basinhopping brute differential_evolution direct dual_annealing shgo",
    "minimize_scalar": "brent fminbound golden find_minimum",
    "root": "anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing newton_krylov",
    "newton": "find_root",
    "least_squares": "lsq_linear",
}


def _plain(name: str, replacement: str, value: Any) -> Any:
    try:
        return operands.plain(name, value)
    except NoRuleError:
        raise LostGradientError(
            f"scipy.optimize.{name}: at {user_site()} the problem depends on an input, and this "
            f"solver has no derivative rule; use scipy.optimize.{replacement}, or let that start "
            "from what this one finds for .detach()ed values"
        ) from None


def _call_on_numbers(name: str, replacement: str, function: Any, *args: Any) -> Any:
    return _plain(name, replacement, callees.callee(function)(*args))


def _call(name: str, replacement: str, solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    def watched(value: Any) -> Any:  # a partial, which `workers=` can pickle
        is_function = callable(value) and not hasattr(value, "shape")
        return (
            functools.partial(_call_on_numbers, name, replacement, value) if is_function else value
        )

    args, kwargs = _plain(name, replacement, (args, kwargs))
    objective = {key: watched(kwargs[key]) for key in ("f", "F", "func") if key in kwargs}
    return solver(*map(watched, args[:1]), *args[1:], **kwargs | objective)


def _enter() -> None:
    solvers = dict(vars(optimize))
    if importlib.util.find_spec("scipy.optimize.elementwise"):  # from SciPy 1.15 on
        solvers.update(vars(importlib.import_module("scipy.optimize.elementwise")))
    for replacement, names in _BY_REPLACEMENT.items():
        for name in solvers.keys() & names.split():
            instead_of(solvers[name])(functools.partial(_call, name, replacement, solvers[name]))


_enter()
