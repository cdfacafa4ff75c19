"""`check_grads` and `check_function`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import tree
from .._core.convert import as_var
from .._core.spec import Array, as_dims, as_dtype
from .._core.var import Var
from .._transforms.derivatives import jvp, require_callable, vjp
from ._blame import blame, worst_element, worst_gradient_element
from ._differences import (
    Precision,
    agrees,
    magnitude,
    project,
    random_direction,
    random_like,
    slopes,
)

Flat = Callable[..., list[Var]]  # from floating Vars to a list of floating Vars


def _is_floating(x: Any) -> bool:
    return (
        np.dtype(getattr(x, "dtype", type(x) if type(x) in (float, complex) else int)).kind in "fc"
    )


def _values(variables: Sequence[Var]) -> list[Array]:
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
                if fault := self._first_order(f, arrays, index, mode):
                    raise AssertionError(
                        f"check_grads: the {mode}{outer} derivative by {name} does not match "
                        f"differences for {fault}.\n{blame(f, arrays, mode, self.precision)}"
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

    def _first_order(self, f: Flat, arrays: list[Array], index: int, mode: str) -> str | None:
        x, precision = arrays[index], self.precision

        def moved(value: Any) -> list[Var]:
            return f(*(as_var(value if i == index else other) for i, other in enumerate(arrays)))

        direction = random_direction(self.rng, x)
        if mode == "fwd":
            claims: list[Any] = _values(jvp(moved, (x,), (direction,))[1])
            weights: list[Any] = [None] * len(claims)
        else:
            outputs, pullback = vjp(moved, x)
            weights = [random_like(self.rng, y) for y in outputs]
            only = ([w if w is chosen else None for w in weights] for chosen in weights)
            gradients = [pullback(cotangents)[0].data for cotangents in only]
            claims = [project(gradient, direction) for gradient in gradients]

        unconfirmed, first = list(range(len(claims))), None
        for estimates in slopes(lambda value: _values(moved(value)), x, direction, precision):
            first = first or estimates
            unconfirmed = [
                i for i in unconfirmed if not agrees(claims[i], estimates[i], precision, weights[i])
            ]
            if not unconfirmed:
                return None
        i = unconfirmed[0]
        if mode == "fwd" and first:
            return f"result {i}; {worst_element(claims[i], first[i].value)}"
        worst = worst_gradient_element(
            lambda p: project(weights[i], moved(p)[i].data), x, gradients[i], precision
        )
        return f"result {i}; {worst}"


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
    the least precise dtype: `rtol` is 1e-5 for float64 and 1e-2 for float32.
    """
    require_callable("check_grads", f)
    modes = [modes] if isinstance(modes, str) else modes
    if not isinstance(args, (tuple, list)):
        raise TypeError("check_grads: args must be a tuple; write check_grads(f, (x,))")
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError("check_grads: order must be at least 1, and modes 'fwd', 'rev' or both")
    leaves = tree.leaves(args)
    owners = [position for position, arg in enumerate(args) for _ in tree.leaves(arg)]
    chosen = [index for index, leaf in enumerate(leaves) if _is_floating(leaf)]

    def flat(*variables: Var) -> list[Var]:
        given = dict(zip(chosen, variables))
        result = f(*tree.refill(args, (given.get(i, leaf) for i, leaf in enumerate(leaves))))
        return [as_var(y) for y in tree.leaves(result) if _is_floating(y)]

    arrays = [as_var(leaves[index]).data for index in chosen]
    results = flat(*map(as_var, arrays))
    if not arrays or not results:
        raise TypeError(
            "check_grads: there is nothing to check; use floating arguments and results"
        )
    checker = _Checker(modes, Precision.of([*arrays, *results], step, rtol, atol), seed)
    checker.check(flat, arrays, [f"argument {owners[index]}" for index in chosen], order)


def _random_inputs(
    forward: Any, shape: Any, in_range: Any, dtype: Any, rng: np.random.Generator
) -> list[Array]:
    if isinstance(shape, list) and all(isinstance(entry, (tuple, list)) for entry in shape):
        shapes = shape
    elif isinstance(forward, np.ufunc):
        shapes = [shape] * forward.nin
    else:
        parameters = inspect.signature(forward).parameters.values()
        required = sum(
            p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters
        )
        shapes = [shape] * max(required, 1)
    ranges = np.broadcast_to(in_range, (len(shapes), 2))
    dtypes = dtype if isinstance(dtype, list) else [dtype] * len(shapes)
    arrays = []
    for dims, bounds, kind in zip(shapes, ranges, dtypes, strict=True):
        parts, kind = (
            rng.uniform(bounds[0], bounds[1], (2, *as_dims("check_function", dims))),
            as_dtype("check_function", kind),
        )
        arrays.append(np.asarray(parts[0] + 1j * parts[1] if kind.kind == "c" else parts[0], kind))
    return arrays


def _assert_close(
    what: str, got: Sequence[Any], expected: Sequence[Any], rtol: float, atol: float
) -> None:
    if len(got) != len(expected):
        raise AssertionError(
            f"check_function: there are {len(got)} {what}s, and the reference has {len(expected)}"
        )
    for index, (ours, theirs) in enumerate(zip(map(np.asarray, got), map(np.asarray, expected))):
        if ours.shape != theirs.shape:
            problem = f"its shape is {ours.shape}, and the reference's {theirs.shape}"
        elif not np.allclose(ours, theirs, rtol, atol + rtol * magnitude(theirs)):
            problem = worst_element(ours * 1.0, theirs * 1.0, "the reference gives")
        else:
            continue
        raise AssertionError(
            f"check_function: {what} {index} differs from the reference; {problem}"
        )


def _check_reference(
    forward: Any,
    arrays: list[Array],
    douts: list[Array],
    gradients: list[Any],
    rng: np.random.Generator,
) -> None:
    """The reference's own gradient against differences of its forward, in double precision."""
    wide = [x.astype(np.result_type(x, float)) if _is_floating(x) else x for x in arrays]
    precision = Precision.of(wide, None, Precision.of(arrays, None, None, 0).rtol, 0)
    for index, (x, gradient) in enumerate(zip(wide, gradients)):

        def loss(moved: Array, index: int = index) -> float:
            results = _as_list(forward(*wide[:index], moved, *wide[index + 1 :]))
            return sum(map(project, douts, results))

        if not _is_floating(x):
            continue
        direction = random_direction(rng, x)
        estimates = slopes(lambda moved: [np.asarray(loss(moved))], x, direction, precision)
        if not any(
            agrees(project(gradient, direction), slope, precision) for (slope,) in estimates
        ):
            worst = worst_gradient_element(loss, x, np.asarray(gradient), precision)
            raise AssertionError(
                "check_function: the reference backward does not match differences of the "
                f"reference forward for input {index}; {worst}"
            )


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (tuple, list)) else [results]


def check_function(
    f: Callable[..., Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    shape: Any = (3, 4),
    in_range: Any = (-1.0, 1.0),
    dtype: Any = "float64",
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    seed: int = 0,
) -> None:
    """Compare `f`, a function of Vars, with a NumPy reference on random inputs.

    `forward(*inputs)` gives the expected results, and `backward(dout, *inputs)` the expected
    gradients; `dout` is a tuple if there are several results. `backward` is itself checked against
    differences. Without it, the gradient of `f` is. `shape`, `in_range` and `dtype` are for all
    inputs, or lists with one entry per input.
    """
    rng = np.random.default_rng(seed)
    arrays = _random_inputs(forward, shape, in_range, dtype, rng)
    moving = [index for index, x in enumerate(arrays) if _is_floating(x)]

    def of_moving(*variables: Var) -> list[Var]:
        given = dict(zip(moving, variables))
        return _as_list(
            f(*(given.get(i, x) if i in given else as_var(x) for i, x in enumerate(arrays)))
        )

    primals = [arrays[index] for index in moving]
    results, pullback = vjp(of_moving, *primals)
    rtol = Precision.of([*arrays, *results], None, None, 0).eps ** 0.6 if rtol is None else rtol
    _assert_close("result", results, _as_list(forward(*arrays)), rtol, atol)
    if backward is None:
        check_grads(of_moving, primals, order=1, modes=["rev"], seed=seed)
        return
    douts = [random_like(rng, y) for y in results]
    expected = _as_list(backward(tuple(douts) if len(douts) > 1 else douts[0], *arrays))
    if [np.shape(expected[i]) for i in moving if i < len(expected)] != [x.shape for x in primals]:
        raise AssertionError(
            "check_function: the reference backward must give each input a gradient of its shape"
        )
    _check_reference(forward, arrays, douts, expected, rng)
    _assert_close("gradient", pullback(douts), [expected[index] for index in moving], rtol, atol)
