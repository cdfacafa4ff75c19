"""The ops that refine a minimum, solve its KKT system and check it, whenever a derivative runs."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import constant
from .kkt_system import TooLargeError
from .lagrangian import Lagrangian
from .refinement import Refinement
from .verification import on_jump


class KKTOps:
    """The ops that work on a problem's `Refinement`. Their inputs start with its *state*: the
    captures, then the solver's x, its multipliers, and whether it converged."""

    def __init__(self, lagrangian: Lagrangian) -> None:
        self.lagrangian, self.n_state = lagrangian, lagrangian.n_captures + 3
        self._last: tuple[int, list[Array], Refinement] | None = None  # thread, state, result

    @contextlib.contextmanager
    def refined(self, inputs: Sequence[Array]) -> Iterator[Refinement]:
        """The refinement for a state. The last one is kept, with its factors, for the next op."""
        state, thread = inputs[: self.n_state], threading.get_ident()
        last = self._last
        try:
            with np.errstate(all="ignore"):
                if last is None or last[0] != thread or not all(map(_is_same, last[1], state)):
                    *captures, x, multipliers, converged = copies = [x.copy() for x in state]
                    found = Refinement(self.lagrangian, captures, x, multipliers, bool(converged))
                    last = self._last = thread, copies, found
                yield last[2]
        except TooLargeError:
            raise np.linalg.LinAlgError(
                self.lagrangian.refusal(
                    "the Hessian at the solution is singular or badly conditioned, and too large "
                    "to factorise",
                    "remove redundant unknowns, or scale them",
                )
            ) from None

    def _op(self, what: str, forward: Any, shapes: list[Any], inputs: Sequence[Var]) -> list[Var]:
        def callback(_: Any, data: dict[str, Any]) -> None:
            with self.refined(data["inputs"]) as refinement:
                results = forward(refinement, *data["inputs"][self.n_state :])
            for out, result in zip(data["outputs"], results):
                out[...] = result

        name, dtypes = f"{what} of {self.lagrangian.op}", [self.lagrangian.dtype] * len(shapes)
        return numpy_code(shapes, dtypes, [x.detach() for x in inputs], callback, name=name)

    def kkt_point(self, state: Sequence[Var]) -> list[Var]:
        """Build an op with two results: the side on which each row is active, and the exact x
        followed by its multipliers."""

        def forward(refinement: Refinement) -> list[Array]:
            if refinement.has_left_path():
                raise on_jump(self.lagrangian)
            return [refinement.side, refinement.unknown]

        n, m = self.lagrangian.n, self.lagrangian.m
        self.lagrangian.prepare(state[:-3], state[-3])
        return self._op("KKT point", forward, [(n + m,), (2 * n + m,)], state)

    def solve(self, state: Sequence[Var], rhs: Var, may_be_unused: bool) -> Var:
        """Build an op that solves the KKT system for `rhs`.

        With `may_be_unused`, a zero `rhs` gives zero without any check. The tape sends such a
        cotangent for an x that the loss does not depend on.
        """

        def forward(refinement: Refinement, rhs: Array) -> list[Array]:
            if may_be_unused and not rhs.any():
                return [rhs]
            a, b = np.split(rhs.astype(float), [self.lagrangian.n])
            return [np.concatenate(refinement.regular_system.solve(a, b))]

        return self._op("KKT solve", forward, [rhs.shape], [*state, rhs])[0]

    def _check_envelope(
        self, active: tuple[bool, ...], refinement: Refinement, *tangents: Array
    ) -> list[int]:
        if refinement.ambiguity is None:
            return [1]
        side, null, others = refinement.ambiguity
        changes, *references = (
            self.lagrangian.mixed(
                active, refinement.captures, side, refinement.unknown, np.concatenate(direction)
            )
            for direction in (null, *others)
        )
        sizes: list[Any] = [np.abs(first) + np.abs(second) for first, second in zip(*references)]
        if tangents:
            changes = [np.array(sum(np.vdot(c, t).real for c, t in zip(changes, tangents)))]
            sizes = [np.sum([np.vdot(size, np.abs(t)) for size, t in zip(sizes, tangents)])]
        if not all((np.abs(c) <= refinement.eps**0.45 * s).all() for c, s in zip(changes, sizes)):
            raise np.linalg.LinAlgError(
                self.lagrangian.refusal(
                    "the solution is degenerate: x or its multipliers are not unique, and they "
                    "give the minimum different slopes",
                    "remove redundant constraints, break the tie, or keep constant the data that "
                    "it depends on",
                )
            )
        return [1]

    def envelope_holds(
        self, state: Sequence[Var], point: Sequence[Var], active: Any, tangents: Derivatives = ()
    ) -> Var:
        """A factor of 1 for the derivative of the minimum's value. Computing it raises unless all
        solutions give the same derivative by the active captures, or along `tangents` if given."""
        n_captures = self.lagrangian.n_captures
        active = tuple(map(bool, active[:n_captures]))
        if not any(active):
            return constant(1, (), self.lagrangian.dtype)
        self.lagrangian.prepare_mixed(point, active)
        given = [t for t in tangents[:n_captures] if t is not None]
        forward = functools.partial(self._check_envelope, active)
        return self._op("check", forward, [()], [*state, *given])[0]


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or first.tobytes() == second.tobytes()  # bytes match NaN
