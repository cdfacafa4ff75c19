"""`check_grads`."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._callbacks.differences import Slope, in_double, magnitude
from .._core import tree
from .._core.aliasing import is_array
from .._core.convert import as_var
from .._core.spec import Array
from .._core.var import Var, identity
from .._transforms.derivatives import jvp, require_callable, vjp
from ._blame import blame, worst_element, worst_gradient_element
from ._verdicts import (
    Precision,
    Verdict,
    for_each_result,
    judge,
    project,
    random_direction,
    random_like,
    slopes,
)

Flat = Callable[..., list[Var]]  # from floating Vars to a list of floating Vars
_AGAINST_ROUNDING = (
    "take away a large constant, check at a point where the result changes more, or say with atol= "
    "what size of derivative does not matter"
)


def is_floating(x: object) -> bool:
    if hasattr(x, "dtype"):
        return np.dtype(x.dtype).kind in "fc"
    return type(x) in (float, complex)


def values_of(variables: Sequence[Var]) -> list[Array]:
    return [var.data for var in variables]


class _Checker:
    def __init__(self, modes: Sequence[str], precision: Precision, seed: int) -> None:
        self.modes = modes
        self.precision = precision
        self.rng = np.random.default_rng(seed)

    def check(
        self, f: Flat, arrays: list[Array], names: list[str], order: int, outer: str = ""
    ) -> None:
        for mode in self.modes:
            for index, name in enumerate(names):
                if (fault := self._first_order(f, arrays, index, mode)) is None:
                    continue
                derivative, (verdict, where) = f"the {mode}{outer} derivative by {name}", fault
                if verdict.outcome != "differs":
                    raise AssertionError(
                        f"check_grads: cannot tell whether {derivative} is right for {where}, as "
                        f"its differences are lost in rounding at every step; {_AGAINST_ROUNDING}"
                    )
                raise AssertionError(
                    f"check_grads: {derivative} does not match differences for {where}.\n"
                    + blame(f, arrays, mode, self.precision)
                )
        for mode in self.modes if order > 1 else ():
            derived, extra = self._derivative(f, arrays, mode)
            kind = "tangent" if mode == "fwd" else "cotangent"
            more = [f"{kind} {i}" for i in range(len(extra))]
            self.check(derived, arrays + extra, names + more, order - 1, f"-over-{mode}{outer}")

    def _derivative(self, f: Flat, arrays: list[Array], mode: str) -> tuple[Flat, list[Array]]:
        """The derivative as a function of the point and of a random vector, and that vector."""
        n = len(arrays)
        if mode == "fwd":
            tangents = [random_direction(self.rng, x) for x in arrays]
            return lambda *args: jvp(f, args[:n], args[n:])[1], tangents
        cotangents = [random_like(self.rng, y) for y in f(*map(as_var, arrays))]
        return lambda *args: list(vjp(f, *args[:n])[1](list(args[n:]))), cotangents

    def _estimates(
        self, f: Flat, arrays: list[Array], index: int, direction: Array
    ) -> Iterator[list[Slope]]:
        def of(points: list[Array]) -> Callable[[Array], list[Array]]:
            return lambda x: values_of(f(*map(as_var, [*points[:index], x, *points[index + 1 :]])))

        yield from slopes(of(arrays), arrays[index], direction, self.precision)
        wide = list(map(in_double, arrays))
        if any(x.dtype != own.dtype for x, own in zip(wide, arrays)):
            finer = Precision.of(wide, rtol=self.precision.rtol, atol=self.precision.atol)
            with contextlib.suppress(Exception):  # it need not take double precision
                yield from slopes(of(wide), wide[index], direction, finer)

    def _first_order(
        self, f: Flat, arrays: list[Array], index: int, mode: str
    ) -> tuple[Verdict, str] | None:
        """The first verdict that is not an agreement, and where it applies."""
        x, precision = arrays[index], self.precision

        def moved(value: Array | Var) -> list[Var]:
            return f(*(as_var(value if i == index else other) for i, other in enumerate(arrays)))

        direction = random_direction(self.rng, x)
        if mode == "fwd":
            claims: list[Any] = values_of(jvp(moved, (x,), (direction,))[1])
            weights: list[Any] = [None] * len(claims)
        else:
            outputs, pullback = vjp(moved, x)
            weights = [random_like(self.rng, y) for y in outputs]
            only = ([w if w is chosen else None for w in weights] for chosen in weights)
            gradients = [pullback(cotangents)[0].data for cotangents in only]
            claims = [project(gradient, direction) for gradient in gradients]

        estimates = for_each_result(self._estimates(f, arrays, index, direction), len(claims))
        verdicts = map(judge, claims, estimates, itertools.repeat(precision), weights)
        failures = ((i, each) for i, each in enumerate(verdicts) if each.outcome != "agrees")
        if (failure := next(failures, None)) is None:
            return None
        i, verdict = failure
        if verdict.outcome != "differs":
            return verdict, f"result {i}"
        if mode == "fwd":
            return verdict, f"result {i}; {worst_element(claims[i], verdict.slope.value)}"
        step = max(verdict.slope.step, precision.step)
        worst = worst_gradient_element(
            lambda p: project(weights[i], moved(p)[i].data), x, gradients[i], step
        )
        return verdict, f"result {i}; {worst}"


def _plain_copy(leaf: Any) -> Any:
    if isinstance(leaf, Var):
        return leaf.numpy() if is_array(leaf) else leaf.data[()]
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _compare_with_plain_run(
    f: Callable[..., Any], args: Sequence[Any], results: list[Var], precision: Precision
) -> None:
    """Differences of the run on Vars cannot show that it computes something else than NumPy."""
    leaves = list(map(_plain_copy, tree.leaves(args)))
    size = max(magnitude(x) for x in leaves if is_floating(x))
    try:
        with warnings.catch_warnings(action="ignore"):
            plain = f(*tree.refill(args, leaves))
            expected = [as_var(y).data for y in tree.leaves(plain) if is_floating(y)]
    except Exception:  # it is written for Vars alone
        return
    for index, (ours, theirs) in enumerate(zip(values_of(results), expected)):
        # A result may be no more than the rounding error of the arguments, as a residual is.
        allowed = precision.rtol * magnitude(theirs) + precision.atol + 100 * precision.eps * size
        if ours.size != theirs.size:
            problem = f"its shape is {ours.shape}, and NumPy's {theirs.shape}"
        elif np.allclose(ours.ravel(), theirs.ravel(), rtol=0, atol=allowed, equal_nan=True):
            continue
        else:
            problem = worst_element(ours, theirs.reshape(ours.shape), "NumPy gives")
        raise AssertionError(
            f"check_grads: result {index} is not the value that the function gives on plain "
            f"arrays; {problem}.\nLook for a write through a view, or a branch on the type."
        )


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    *,
    step: float | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
    seed: int = 0,
) -> None:
    """Check the derivatives of `f(*args)` against central differences, along random directions.

    Every floating array or number in `args` is checked, in every mix of `modes` up to `order`.
    `step` is relative to an argument's size, and `rtol` to the derivative's. Their defaults fit
    the least precise dtype: `rtol` is 1e-5 for float64 and 1e-2 for float32. A derivative that
    no step can tell from rounding fails. If `f` also runs on plain arrays, the values must agree.
    """
    require_callable("check_grads", f)
    modes = [modes] if isinstance(modes, str) else modes
    if not isinstance(args, (tuple, list)):
        raise TypeError("check_grads: args must be a tuple; write check_grads(f, (x,))")
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError("check_grads: order must be at least 1, and modes 'fwd', 'rev' or both")
    leaves = tree.leaves(args)
    owners = [position for position, arg in enumerate(args) for _ in tree.leaves(arg)]
    chosen = [index for index, leaf in enumerate(leaves) if is_floating(leaf)]

    def flat(*variables: Var) -> list[Var]:
        given = dict(zip(chosen, map(identity, variables)))
        for index, var in given.items():  # a number stays immutable
            leaf = leaves[index]
            var._handle.is_array = (
                is_array(leaf) if isinstance(leaf, Var) else not np.isscalar(leaf)
            )
        result = f(*tree.refill(args, (given.get(i, leaf) for i, leaf in enumerate(leaves))))
        return [as_var(y) for y in tree.leaves(result) if is_floating(y)]

    arrays = [as_var(leaves[index]).data for index in chosen]
    results = flat(*map(as_var, arrays))
    if not arrays or not results:
        raise TypeError(
            "check_grads: there is nothing to check; use floating arguments and results"
        )
    precision = Precision.of([*arrays, *results], step, rtol, atol)
    _compare_with_plain_run(f, args, results, precision)
    checker = _Checker(modes, precision, seed)
    checker.check(flat, arrays, [f"argument {owners[index]}" for index in chosen], order)
