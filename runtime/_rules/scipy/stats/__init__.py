"""`scipy.stats`. Distributions keep SciPy's own formulas wherever those can be differentiated."""

from . import formulas, kde, methods, multivariate, normal_cdf, numerical, wishart  # noqa: F401
