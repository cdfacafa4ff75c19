from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.spec import Array
from .._transforms.derivatives import require_callable, value_and_grad, vjp


class Objective:
    """Call it for `(value, gradient)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._both = value_and_grad(function)

    def __call__(self, x: Any, *args: Any) -> tuple[float, Array]:
        value, gradient = self._both(np.asarray(x, float), *args)
        return float(value.item()), gradient.numpy()

    def hessp(self, x: Any, p: Any, *args: Any) -> Array:
        """The Hessian at `x` times `p`."""
        _, pullback = vjp(lambda x: self._both(x, *args)[1], np.asarray(x, float))
        product: Array = pullback(np.asarray(p, float))[0].numpy()
        return product


def to_scipy(function: Callable[..., Any]) -> Objective:
    """An objective for `scipy.optimize.minimize(..., jac=True)`. Its `.hessp` is for `hessp=`."""
    require_callable("to_scipy", function)
    return Objective(function)
