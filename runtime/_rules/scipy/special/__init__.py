"""`scipy.special`: the rules of its ufuncs, which serve plain Vars too, and of its Python."""

from . import bessel, elementary, gamma, incomplete, integrals, polynomials, unedited
from .rule import find, is_public_with_rule

__all__ = [
    "bessel",
    "elementary",
    "find",
    "gamma",
    "incomplete",
    "integrals",
    "is_public_with_rule",
    "polynomials",
    "unedited",
]
