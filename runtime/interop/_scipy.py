"""`to_scipy`: a function with its derivatives, in the forms that `scipy.optimize` takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var
from .._graph.wrapper import followed, require_callable
from .._transforms.derivatives import grad, value_and_grad, vjp
from .._transforms.jacobian import jacobian


def _point(x: ArrayLike) -> Array:
    return np.asarray(x, float)


class Objective:
    """A function with its derivatives, in the forms that `scipy.optimize` takes.

    Call it for `(value, gradient)`. Jacobians and Hessians are `csr_array`s if `sparse`.
    """

    def __init__(self, function: Callable[..., Any], sparse: bool = False) -> None:
        self._function, self._sparse = function, sparse
        self._both = value_and_grad(function)

    def __call__(self, x: ArrayLike, *args: Any) -> tuple[float, Array]:
        value, gradient = self._both(_point(x), *args)
        return float(value.data.item()), gradient.numpy()

    def hessp(self, x: ArrayLike, p: ArrayLike, *args: Any) -> Array:
        """The Hessian at `x` times `p`."""
        _, pullback = vjp(lambda x: self._both(x, *args)[1], _point(x))
        product: Array = pullback(_point(p))[0].numpy()
        return product

    @functools.cached_property
    def _followed(self) -> Callable[..., Any]:
        return followed("to_scipy", self._function)

    def _result(self, x: Var, /, *args: Any, **kwargs: Any) -> Var:
        """The function's result, which may be a list of numbers, as a scalar or a flat Var."""
        result = as_var(self._followed(x, *args, **kwargs), "to_scipy")
        return result.reshape(-1) if result.ndim else result

    def _jacobian_of(self, function: Callable[..., Var]) -> Callable[..., Any]:
        derivative = jacobian(function, sparse=self._sparse)

        def on_arrays(x: ArrayLike, /, *args: Any, **kwargs: Any) -> Any:
            matrix = derivative(_point(x), *args, **kwargs)
            return matrix if self._sparse else matrix.numpy()

        return on_arrays

    def fun(self, x: ArrayLike, /, *args: Any, **kwargs: Any) -> Array:
        """The value alone, for `least_squares`, `root` and constraints."""
        return self._result(as_var(_point(x)), *args, **kwargs).numpy()

    # Each of these is made once, since a sparse Jacobian keeps its pattern.

    @functools.cached_property
    def jac(self) -> Callable[..., Any]:
        """The Jacobian of `fun`, with the same arguments."""
        return self._jacobian_of(self._result)

    @functools.cached_property
    def hess(self) -> Callable[..., Any]:
        """The Hessian of a function with one result, for `minimize`."""
        return self._jacobian_of(grad(self._result))

    def constraint(self, lower: ArrayLike, upper: ArrayLike, args: Sequence[Any] = ()) -> Any:
        """A `NonlinearConstraint` that keeps `fun(x, *args)` within these bounds."""
        from scipy.optimize import NonlinearConstraint

        def weighted(x: Var, multipliers: Array) -> Var:
            return (self._result(x, *args) * multipliers).sum()

        return NonlinearConstraint(
            lambda x: self.fun(x, *args),
            lower,
            upper,
            jac=lambda x: self.jac(x, *args),
            hess=self._jacobian_of(grad(weighted)),
        )

    def _curve(self, parameters: Var, xdata: Any) -> Var:
        return as_var(self._followed(xdata, *parameters), "to_scipy")

    @functools.cached_property
    def model(self) -> Callable[..., Array]:
        """The model for `curve_fit`, if the function is `f(xdata, *parameters)`."""

        @functools.wraps(self._function, updated=())  # curve_fit counts its parameters
        def model(xdata: Any, *parameters: Any) -> Array:
            return self._curve(as_var(_point(parameters)), xdata).numpy()

        return model

    @functools.cached_property
    def model_jac(self) -> Callable[..., Any]:
        """The Jacobian of `model` by the parameters, with the same arguments."""
        by_parameters = self._jacobian_of(self._curve)
        return lambda xdata, *parameters: by_parameters(parameters, xdata)

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self._function, self._sparse)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle of format 1, which holds only `value_and_grad` of the function."""
        Objective.__init__(self, state["_both"].__wrapped__)


def to_scipy(function: Callable[..., Any], sparse: bool = False) -> Objective:
    """Wrap `function` with its derivatives, in the forms that `scipy.optimize` takes.

    The result is an objective for `minimize(..., jac=True)`, with `.hess` and `.hessp`. Its `.fun`
    and `.jac` are for `least_squares` and `root`, `.model` and `.model_jac` for `curve_fit`, and
    `.constraint(lower, upper)` is a constraint. With `sparse`, matrices are of type `csr_array`.
    """
    require_callable("to_scipy", function)
    return Objective(function, sparse)
