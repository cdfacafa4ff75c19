"""What we need of NumPy's internals. No name here fails if a release of NumPy renames it."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

# The default of `keepdims` and its like, which stands for an argument that was not given.
NO_VALUE: Any = inspect.signature(np.sum).parameters["keepdims"].default

# The class with which NumPy's Python converts its arguments, or None. Without a rule for it, it is
# compiled code like any other, and a value that depends on an input raises there.
ARRAY_CONVERTER: Any = getattr(
    sys.modules.get("numpy._core._multiarray_umath"), "_array_converter", None
)

# These call an object's own method for `np.argmax` and its kin. They are compiled from NumPy 2.6
# on.
_FROM_NUMERIC = sys.modules.get("numpy._core.fromnumeric")
COMPILED_DELEGATORS: dict[str, Any] = {
    name: function
    for name in ("_wrapfunc", "_wrapit")
    if inspect.isbuiltin(function := getattr(_FROM_NUMERIC, name, None))
}

# The Python behind the methods `sum`, `mean` and their kin, or None. Without it, such a method of a
# subclass of ndarray raises if its array depends on an input.
np.zeros(1).mean()  # this imports the module below
METHODS: Any = sys.modules.get("numpy._core._methods")

# The class of the functions that `__array_function__` can override.
Dispatcher: type = type(np.sum)


def implementation_of(function: Any) -> Any:
    """The function behind a `Dispatcher`. Any other function stands for itself."""
    return getattr(function, "_implementation", function)
