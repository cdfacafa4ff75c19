"""Functions of Vars as functions that SciPy, PyTorch and JAX can differentiate."""

from ._jax import to_jax
from ._scipy import to_scipy
from ._torch import to_torch

__all__ = ["to_jax", "to_scipy", "to_torch"]
