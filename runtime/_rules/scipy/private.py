"""SciPy's private names, which any release may rename. Every rule fetches them through here.

A rule that replaces a missing name is not entered. If SciPy's own Python would then give a wrong
derivative, or if a rule calls the name, using that rule raises. All other rules work as before.
"""

from __future__ import annotations

import sys
from typing import Any

from ..._graph.optional import missing_private_name

# The private functions and classes, with the modules that hold them in some release.
_MODULES = {
    "_PSD": ["scipy.stats._multivariate"],
    "_dirichlet_check_input": ["scipy.stats._multivariate"],
    "_lazyselect": ["scipy._lib._util"],
    "_lazywhere": ["scipy._lib._util"],
    "apply_where": ["scipy._lib.array_api_extra", "scipy._external.array_api_extra"],
}


def find(name: str, owner: object = None) -> Any:
    """A private attribute of `owner`, or without one a name from the table. None if it is missing.

    Of a class, only its own attributes count: a rule for an inherited method would also replace
    that method in all the sibling classes.
    """
    if isinstance(owner, type):
        return vars(owner).get(name)
    if owner is not None:
        return getattr(owner, name, None)
    found = (getattr(sys.modules.get(module), name, None) for module in _MODULES[name])
    return next(filter(None, found), None)


def require(name: str, owner: object = None) -> Any:
    """`find`, for a rule that is running and cannot do without the name."""
    found = find(name, owner)
    if found is None:
        raise missing_private_name("SciPy", name)
    return found
