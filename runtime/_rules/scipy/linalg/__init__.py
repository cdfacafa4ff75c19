"""`scipy.linalg`: SciPy's arguments and conventions, on the ops of `hatchgrad.linalg`."""

from . import eigenproblems, factorisations, functions, special_matrices, systems  # noqa: F401
