"""`scipy.optimize`: SciPy iterates on plain numbers, and its solution gets the implicit rule."""

from . import fits, minima, others, zeros

__all__ = ["fits", "minima", "others", "zeros"]
