"""Checks for two faults of custom ops that differences at one point do not show: state that two
applications of an op share, and code that ignores strides."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from .._checks.differences import magnitude
from .._graph.control import sync
from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var
from .._transforms.derivatives import jvp, vjp
from ._blame import worst_element
from ._verdicts import Precision, random_direction, random_like

_DISTANCES = (0.1, 0.01, 0.001)  # relative distances to try for a second point in the domain


def _strided(x: Array) -> Var:
    """A Var of the values of `x`, in Fortran order and with gaps. Code that ignores strides reads
    wrong values from it, but stays within the buffer."""
    buffer = np.stack([x.T, -2 * x.T], axis=-1)
    return as_var(buffer)[..., 0].T


class _Derivative:
    """One derivative of a function of Vars, in one mode, for a fixed random vector."""

    def __init__(
        self, f: Callable[..., list[Var]], arrays: list[Array], mode: str, rng: np.random.Generator
    ) -> None:
        self.f, self.mode = f, mode
        like = arrays if mode == "fwd" else f(*map(as_var, arrays))
        self.vectors = [random_like(rng, x) for x in like]

    def start(
        self, point: Sequence[Array], lay_out: Callable[[Array], Var] = as_var
    ) -> Callable[[], list[Array]]:
        """Run the forward pass. Returns a function that finishes the work, and gives the values and
        the derivatives."""
        primals, vectors = list(map(lay_out, point)), list(map(lay_out, self.vectors))
        if self.mode == "fwd":
            values, derivatives = jvp(self.f, primals, vectors)
        else:
            values, pullback = vjp(self.f, *primals)
        sync(values)
        return lambda: [
            y.data for y in (*values, *(derivatives if self.mode == "fwd" else pullback(vectors)))
        ]


def _difference(got: list[Array], expected: list[Array], precision: Precision) -> str | None:
    floor = precision.atol + 100 * precision.eps * max(map(magnitude, expected))
    for ours, theirs in zip(got, expected):
        allowed = precision.rtol * magnitude(theirs) + floor
        if not np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True):
            return worst_element(ours, theirs, "and otherwise")
    return None


def check_state_and_strides(
    f: Callable[..., list[Var]], arrays: list[Array], mode: str, precision: Precision, seed: int
) -> None:
    rng = np.random.default_rng(seed)
    derivative = _Derivative(f, arrays, mode, rng)
    expected = derivative.start(arrays)()
    if _difference(derivative.start(arrays)(), expected, precision):
        return  # the function is not repeatable, which the check by differences will report

    finish = derivative.start(arrays)
    for distance in _DISTANCES:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            derivative.start(
                [np.asarray(x + distance * random_direction(rng, x)) for x in arrays]
            )()
            break
    if fault := _difference(finish(), expected, precision):
        raise AssertionError(
            f"check_grads: the {mode} derivative changes if the function runs again before it is "
            f"taken; {fault}.\nAn op keeps what its rule needs in a closure, a global or an object "
            'that all its applications share; keep that in data["saved"], or make it an output.'
        )

    if fault := _difference(derivative.start(arrays, _strided)(), expected, precision):
        raise AssertionError(
            f"check_grads: the value or its {mode} derivative changes if the arrays are strided; "
            f"{fault}.\nAn op with contiguous=False has a callback that ignores strides; leave "
            "that option out, and it gets C-contiguous arrays."
        )
