"""`check_grads`: compares a function's derivatives with finite differences."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._checks.differences import Slope, in_double, magnitude
from .._custom.recording import UNRECORDABLE
from .._graph import tree
from .._graph.convert import as_var, is_number
from .._graph.flags import flag_scope
from .._graph.refusals import NoHigherDerivativeError
from .._graph.spec import Array
from .._graph.var import Var, identity
from .._graph.wrapper import followed, with_short_traceback
from .._transforms.derivatives import jvp, vjp
from ._blame import blame, worst_element, worst_gradient_element
from ._state_and_strides import check_state_and_strides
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


def _is_not_offered(error: Exception) -> bool:
    """Whether an error says that a custom op lacks this derivative, as compiled code may."""
    return isinstance(error, NoHigherDerivativeError) or UNRECORDABLE in getattr(
        error, "__notes__", ()
    )


class _Checker:
    """Checks a function's derivatives against finite differences. A derivative is named by its
    modes, the outermost first: ("fwd", "rev") is fwd-over-rev."""

    def __init__(self, modes: Sequence[str], precision: Precision, seed: int) -> None:
        self.modes = modes
        self.precision = precision
        self.rng = np.random.default_rng(seed)
        self.checked: list[tuple[str, ...]] = []
        self.left_out: dict[tuple[str, ...], Exception] = {}

    def check(
        self,
        f: Flat,
        arrays: list[Array],
        names: list[str],
        order: int,
        inner: tuple[str, ...] = (),
    ) -> None:
        for mode in self.modes:
            try:
                self._check_one(f, arrays, names, (mode, *inner))
                self.checked.append((mode, *inner))
            except Exception as error:
                if not _is_not_offered(error):
                    raise
                self.left_out[mode, *inner] = error
        for mode in self.modes if order > 1 else ():
            if (mode, *inner) in self.checked:
                derived, extra = self._derivative(f, arrays, mode)
                kind = "tangent" if mode == "fwd" else "cotangent"
                more = [f"{kind} {i}" for i in range(len(extra))]
                self.check(derived, arrays + extra, names + more, order - 1, (mode, *inner))

    def _check_one(
        self, f: Flat, arrays: list[Array], names: list[str], modes: tuple[str, ...]
    ) -> None:
        mode = modes[0]
        for index, name in enumerate(names):
            if (fault := self._first_order(f, arrays, index, mode)) is None:
                continue
            derivative, (verdict, where) = f"the {'-over-'.join(modes)} derivative by {name}", fault
            if verdict.outcome != "differs":
                raise AssertionError(
                    f"check_grads: cannot tell whether {derivative} is right for {where}, as "
                    f"its differences are lost in rounding at every step; {_AGAINST_ROUNDING}"
                )
            raise AssertionError(
                f"check_grads: {derivative} does not match differences for {where}.\n"
                + blame(f, arrays, mode, self.precision)
            )

    def require(self, order: int, in_every_mode: bool) -> None:
        """Raise the op's own error, if a derivative that was asked for is left out."""
        is_reached = any(len(modes) == order for modes in self.checked)
        for modes, error in self.left_out.items():
            if len(modes) <= order and (in_every_mode or not is_reached):
                raise error

    def report(self) -> str:
        def listed(derivatives: Iterable[tuple[str, ...]]) -> str:
            return ", ".join(
                f"{'-over-'.join(modes)} (order {len(modes)})" for modes in derivatives
            )

        text = f"check_grads: checked {listed(self.checked)}"
        if not self.left_out:
            return text
        reason = next(iter(self.left_out.values()))
        return (
            f"{text}; left out {listed(self.left_out)}, since the function has no such "
            f"forward-mode or higher derivative: {reason}"
        )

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
            with contextlib.suppress(Exception):  # the function may refuse double precision
                yield from slopes(of(wide), wide[index], direction, finer)

    def _first_order(
        self, f: Flat, arrays: list[Array], index: int, mode: str
    ) -> tuple[Verdict, str] | None:
        """Check the first derivative by argument `index`. Returns the first verdict that is not an
        agreement, with the result and element that it is about, or None."""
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
        return leaf.numpy() if leaf._is_array else leaf.data[()]
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _compare_with_plain_run(
    f: Callable[..., Any], args: Sequence[Any], results: list[Var], precision: Precision
) -> None:
    """Check that Vars give the same values as arrays do, which differences cannot show."""
    leaves = list(map(_plain_copy, tree.leaves(args)))
    size = max(magnitude(x) for x in leaves if is_floating(x))
    try:
        with warnings.catch_warnings(action="ignore"):
            plain = f(*tree.refill(args, leaves))
            expected = [as_var(y).data for y in tree.leaves(plain) if is_floating(y)]
    except Exception:  # the function works only on Vars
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


@with_short_traceback
@flag_scope(check_gradients=0)  # so that it sees what the rules give
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int | None = None,
    modes: Sequence[str] | None = None,
    *,
    step: float | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
    seed: int = 0,
) -> str:
    """Check the derivatives of `f(*args)` against central differences, along random directions.

    Every floating array or number in `args` is checked, in every mix of `modes` ("fwd" and
    "rev") up to `order`. By default these are both modes up to order 2, as far as the function's
    custom ops offer them; what is left out is printed. Returns a line on what was checked.

    `step` is relative to an argument's size, and `rtol` to the derivative's. Their defaults fit
    the least precise dtype: `rtol` is 1e-5 for float64 and 1e-2 for float32. A derivative that
    no step can tell from rounding fails. If `f` also runs on plain arrays, the values must agree.
    Gradients must also stay the same when `f` runs again before its backward pass, and when its
    arguments and cotangents are strided.
    """
    inner = followed("check_grads", f)
    has_order, has_modes = order is not None, modes is not None
    order = 2 if order is None else order
    modes = ("fwd", "rev") if modes is None else [modes] if isinstance(modes, str) else modes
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
            var._is_array = leaf._is_array if isinstance(leaf, Var) else not np.isscalar(leaf)
            given[index] = var._as_number() if is_number(leaf) else var
        result = inner(*tree.refill(args, (given.get(i, leaf) for i, leaf in enumerate(leaves))))
        return [as_var(y) for y in tree.leaves(result) if is_floating(y)]

    arrays = [as_var(leaves[index]).data for index in chosen]
    results = flat(*map(as_var, arrays))
    if not arrays or not results:
        raise TypeError(
            "check_grads: there is nothing to check; use floating arguments and results"
        )
    precision = Precision.of([*arrays, *results], step, rtol, atol)
    _compare_with_plain_run(f, args, results, precision)
    for mode in modes:
        try:
            check_state_and_strides(flat, arrays, mode, precision, seed)
        except Exception as error:
            if not _is_not_offered(error):
                raise
    checker = _Checker(modes, precision, seed)
    checker.check(flat, arrays, [f"argument {owners[index]}" for index in chosen], order)
    checker.require(order if has_order else 1, in_every_mode=has_modes)
    if checker.left_out:
        print(checker.report())
    return checker.report()
