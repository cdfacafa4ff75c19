"""`scipy.special`: the partials of its ufuncs, and rules for its Python functions."""

from . import bessel, elementary, gamma, incomplete, integrals, polynomials, unedited  # noqa: F401
