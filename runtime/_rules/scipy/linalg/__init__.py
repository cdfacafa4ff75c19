"""`scipy.linalg`: SciPy's arguments and conventions, on the ops of `hatchgrad.linalg`."""

from . import eigenproblems, factorisations, functions, special_matrices, systems

__all__ = ["eigenproblems", "factorisations", "functions", "special_matrices", "systems"]
