"""`scipy.optimize`: SciPy iterates on plain numbers, and its solution gets the implicit rule."""

from . import elementwise, fits, linear_fits, linear_programmes, minima, others, zeros

__all__ = ["elementwise", "fits", "linear_fits", "linear_programmes", "minima", "others", "zeros"]
