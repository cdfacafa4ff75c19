"""What the rules for `scipy.linalg` share: from SciPy's arguments to Vars, and back."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import scipy

from ...._graph import tree
from ...._graph.convert import as_var
from ...._graph.dispatch import when_active
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import DType
from ...._graph.var import Var
from ...._tracer import calls, operands
from ...._tracer.errors import holds, raise_now
from ....linalg._small import with_lapacks_signs

F = TypeVar("F", bound=Callable[..., Any])

VERSION = tuple(int(part) for part in scipy.__version__.split(".")[:2])
# These options only tune SciPy's use of memory. The rules never overwrite an argument.
_OF_NO_EFFECT = ("overwrite_a", "overwrite_ab", "overwrite_a_band", "overwrite_b", "lwork")


def to_var(x: Any) -> Var:
    """An argument as a Var, with the dtype that `np.asarray` gives it."""
    return as_var(operands.lower(calls.apply(np.asarray, (x,), {})))


def _require_finite(op: str, name: str, x: Var) -> None:
    if x.dtype.kind in "fc" and not holds(as_var(np.isfinite(x)).all()):
        raise ValueError(f"{op}: array must not contain infs or NaNs, but {name} does; remove them")


def rule_for(function: Any, *arrays: str, pair: str | None = None) -> Callable[[F], F]:
    """A decorator that enters a function of Vars as the rule for SciPy's `function`.

    The rule gets the arguments by name, as the installed SciPy names them. Those in `arrays` are
    Vars, as is the first item of the one named by `pair`, and `check_finite` is already applied.
    Errors are raised by the call, so that the user's code can catch them.
    """
    op, signature = function.__name__, inspect.signature(function)
    checks_by_default = "check_finite" in signature.parameters

    def converted(name: str, value: Any, check_finite: bool) -> Any:
        if value is None or (name not in arrays and name != pair):
            return operands.lower(value)
        if name == pair:
            first, second = value
            return checked(name, first, check_finite), operands.lower(second)
        return checked(name, value, check_finite)

    def checked(name: str, value: Any, check_finite: bool) -> Var:
        var = to_var(value)
        if check_finite:
            _require_finite(op, name, var)
        return var

    def enter(on_vars: F) -> F:
        known = inspect.signature(on_vars).parameters

        @when_active(function)
        def rule(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            check_finite = given.pop("check_finite", checks_by_default)
            options = {}
            for name, value in given.items():
                if name in known:
                    options[name] = converted(name, value, check_finite)
                elif name not in _OF_NO_EFFECT:
                    raise unsupported(op, f"{name}=", "leave it out")
            with with_lapacks_signs():
                result = on_vars(**options)
            raise_now(tree.leaves(result)[0])
            return operands.as_results(result)

        return on_vars

    return enter


def unsupported(op: str, option: str, fix: str) -> NotImplementedError:
    return NoDerivativeError(f"scipy.linalg.{op}: {option} has no derivative rule; {fix}")


def require_choice(op: str, name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{op}: there is no {name}={value!r}; use one of {listed}")


def at_least(ndim: int, x: Var) -> Var:
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x._dims)


@functools.cache
def _result_dtype(function: Any, *dtypes: DType) -> DType:
    example = np.array([[2, 0], [0, 3]])
    return np.asarray(function(*(example.astype(dtype) for dtype in dtypes))).dtype


def as_typed_by(function: Any, *variables: Var) -> list[Var]:
    """Cast Vars to the dtype that SciPy's `function` would return, which depends on the release."""
    dtype = _result_dtype(function, *(x.dtype for x in variables))
    return [as_var(x, function.__name__, dtype) for x in variables]
