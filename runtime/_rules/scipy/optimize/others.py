"""Solvers without a rule. Following their Python would differentiate the iteration, whose
derivative need not converge with its value, and is zero if it only compares."""

from __future__ import annotations

import functools
from typing import Any

from scipy import optimize

from ...._graph.dispatch import instead_of
from ..no_rule import NoRule

_BY_REPLACEMENT = {
    "minimize": "fmin fmin_bfgs fmin_cg fmin_cobyla fmin_l_bfgs_b fmin_ncg fmin_powell fmin_slsqp "
    "fmin_tnc basinhopping brute differential_evolution direct dual_annealing shgo",
    "minimize_scalar": "brent fminbound golden",
    "root": "anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing newton_krylov",
}


def _call(name: str, replacement: str, solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    no_rule = NoRule(
        f"scipy.optimize.{name}",
        f"this solver has no derivative rule; use scipy.optimize.{replacement}, or let that start "
        "from what this one finds for .detach()ed values",
    )
    args, kwargs = no_rule.plain((args, kwargs))
    objective = {key: no_rule.checked(kwargs[key]) for key in ("f", "F", "func") if key in kwargs}
    return solver(*map(no_rule.checked, args[:1]), *args[1:], **kwargs | objective)


def _enter() -> None:
    solvers = vars(optimize)
    for replacement, names in _BY_REPLACEMENT.items():
        for name in solvers.keys() & names.split():
            instead_of(solvers[name])(functools.partial(_call, name, replacement, solvers[name]))


_enter()
