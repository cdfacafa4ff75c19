"""`scipy.stats`. Distributions keep SciPy's own formulas wherever those can be differentiated."""

from . import formulas, methods, multivariate, numerical  # noqa: F401
