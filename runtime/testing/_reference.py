"""`check_function`: a function of Vars against a NumPy reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._checks.differences import in_double, magnitude, rounding
from .._graph.convert import as_var
from .._graph.flags import flag_scope
from .._graph.spec import Array, as_dims, as_dtype
from .._graph.var import Var
from .._transforms.derivatives import vjp
from ._blame import worst_element, worst_gradient_element
from ._gradients import check_grads, is_floating, values_of
from ._verdicts import (
    Precision,
    judge,
    project,
    random_direction,
    random_like,
    slopes,
)


def _random_inputs(
    forward: Callable[..., Any],
    shape: Any,
    in_range: ArrayLike,
    dtype: DTypeLike,
    rng: np.random.Generator,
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
    for dims, (low, high), given_dtype in zip(shapes, ranges, dtypes, strict=True):
        real, imag = rng.uniform(low, high, (2, *as_dims("check_function", dims)))
        own_dtype = as_dtype("check_function", given_dtype)
        arrays.append(np.asarray(real + 1j * imag if own_dtype.kind == "c" else real, own_dtype))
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
    forward: Callable[..., Any],
    arrays: list[Array],
    douts: list[Array],
    gradients: list[Any],
    rng: np.random.Generator,
) -> None:
    """Check the reference's gradient against differences of its forward, in double precision."""
    wide = [in_double(x) if is_floating(x) else x for x in arrays]
    precision = Precision.of(wide, rtol=Precision.of(arrays).rtol)
    for index, (x, gradient) in enumerate(zip(wide, gradients)):

        def loss(moved: Array, index: int = index) -> float:
            results = _as_list(forward(*wide[:index], moved, *wide[index + 1 :]))
            return sum(map(project, douts, results))

        if not is_floating(x):
            continue
        direction = random_direction(rng, x)
        estimates = slopes(lambda moved: [np.asarray(loss(moved))], x, direction, precision)
        outcome, _ = judge(project(gradient, direction), (s for (s,) in estimates), precision)
        if outcome == "lost in rounding":
            raise AssertionError(
                f"check_function: cannot tell whether the reference backward is right for input "
                f"{index}, as its differences are lost in rounding; take away a large constant"
            )
        if outcome == "differs":
            worst = worst_gradient_element(loss, x, np.asarray(gradient), precision.step)
            raise AssertionError(
                "check_function: the reference backward does not match differences of the "
                f"reference forward for input {index}; {worst}"
            )


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (tuple, list)) else [results]


@flag_scope(check_gradients=0)  # so that it sees what the rules give
def check_function(
    f: Callable[..., Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    shape: int | Sequence[int] | Sequence[Sequence[int]] = (3, 4),
    in_range: ArrayLike = (-1.0, 1.0),
    dtype: DTypeLike = "float64",
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    seed: int = 0,
) -> None:
    """Compare `f`, a function of Vars, with a NumPy reference on random inputs.

    `forward(*inputs)` gives the expected results, and `backward(dout, *inputs)` the expected
    gradients; `dout` is a tuple if there are several results. `backward` is itself checked against
    differences. Without `backward`, the gradient of `f` is checked against differences. `shape`,
    `in_range` and `dtype` each apply to all inputs, or are lists with one entry per input.
    """
    rng = np.random.default_rng(seed)
    arrays = _random_inputs(forward, shape, in_range, dtype, rng)
    moving = [index for index, x in enumerate(arrays) if is_floating(x)]

    def of_moving(*variables: Var) -> list[Var]:
        given = dict(zip(moving, variables))
        return _as_list(f(*(given[i] if i in given else as_var(x) for i, x in enumerate(arrays))))

    primals = [arrays[index] for index in moving]
    results, pullback = vjp(of_moving, *primals)
    rtol = rounding([*arrays, *results]) ** 0.6 if rtol is None else rtol
    _assert_close("result", values_of(results), _as_list(forward(*arrays)), rtol, atol)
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
    _assert_close(
        "gradient", values_of(pullback(douts)), [expected[index] for index in moving], rtol, atol
    )
