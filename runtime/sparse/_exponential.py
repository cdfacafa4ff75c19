"""`expm(A) @ b` as an op, which never forms the exponential.

Its tangent is the same op on the block operator `[[A, 0], [dA, A]]`. Its pullback is an op of its
own, whose derivatives are pullbacks of that tangent. So every order follows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.op import Derivatives, spread
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import concatenate
from .._program.custom import CustomRule, Given
from .._program.subgraph import Linearised, or_zeros
from ._operators import Operator
from ._products import store_gradient
from ._taylor import Stepper


def exponential_orbit(operator: Operator, inputs: Sequence[Var], b: Var, count: int) -> Var:
    """`expm(i * A) @ b` for `i` from 1 to `count`, stacked. `b` has columns of A's dtype."""

    def forward(_: Any, data: dict[str, Any]) -> None:
        (x, *arrays), (states,) = data["inputs"], data["outputs"]
        if x.size:
            stepper = Stepper(operator.op, operator.on_arrays(arrays), x.dtype)
            for state in states:
                state[...] = x = stepper.advance(x, stepper.n_steps)

    constants = [x.detach() for x in (b, *inputs)]
    states = numpy_code((count, *b._dims), b.dtype, constants, forward, name=operator.op)
    return _Orbit(operator)([b, *inputs], (), [states])[0]


def _tangent(
    operator: Operator, arguments: Sequence[Var], tangents: Derivatives, count: int
) -> Var:
    """The tangent of an orbit. The arguments are `b`, then the operator's inputs."""
    (b, *inputs), (change,) = arguments, or_zeros(tangents[:1], arguments[:1])
    if all(t is None for t in tangents[1:]):
        return exponential_orbit(operator, inputs, change, count)
    block = operator.with_tangent(inputs, tangents[1:])
    return exponential_orbit(*block, concatenate([b, change]), count)[:, len(b) :]


def _pullback(
    operator: Operator, arguments: Sequence[Var], active: Sequence[int], states: Var, cotangent: Var
) -> Derivatives:
    """The cotangents of the active arguments of an orbit, whose result was `states`."""

    def forward(_: Any, data: dict[str, Any]) -> None:
        states, cotangents, b, *inputs = data["inputs"]
        totals = [np.zeros(x.shape, np.result_type(x, b)) for x in (b, *inputs)]

        def add(x: Array, y: Array) -> None:
            for total, term in zip(totals[1:], operator.gradients(inputs, x, y)):
                total += term

        if b.size:
            stepper = Stepper(operator.op, operator.on_arrays(inputs), b.dtype)
            for start, y in zip([b, *states[:-1]][::-1], cotangents[::-1]):
                totals[0] = stepper.pull_back(start, totals[0] + y, add if by_inputs else None)
        for out, total in zip(data["outputs"], (x for x, on in zip(totals, active) if on)):
            store_gradient(out, total)

    by_inputs = any(active[1:])
    operator.prepare_adjoint(arguments[1:])
    if by_inputs:
        operator.prepare_gradients(arguments[1:])
    wanted = [x for x, on in zip(arguments, active) if on]
    constants = [x.detach() for x in (states, cotangent, *arguments)]
    types = [x.shape for x in wanted], [x.dtype for x in wanted]
    gradients = numpy_code(*types, constants, forward, name=f"gradient of {operator.op}")
    return spread(_Pullback(operator, active)([*arguments, cotangent], [states], gradients), active)


class _Orbit(CustomRule):
    label = "expm_multiply"

    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (cotangent,) = or_zeros(cotangents, given.results)
        return _pullback(self.operator, given.arguments, active, given.results[0], cotangent)

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return [_tangent(self.operator, given.arguments, tangents, len(given.results[0]))]


class _Pullback(CustomRule):
    """The rule of `_pullback`. Its arguments are the orbit's, then the cotangent `y`. Its results
    are the gradient of `vdot(y, orbit)`, so their Jacobian by the orbit's arguments is
    symmetric."""

    label = "gradient of expm_multiply"

    def __init__(self, operator: Operator, wanted: Sequence[int]) -> None:
        self.operator, self.wanted = operator, list(wanted)

    def _along(self, given: Given, direction: Derivatives, active: Sequence[int]) -> Linearised:
        """The orbit's tangent in a direction, as a function of the active arguments."""
        *arguments, y = given.arguments
        return Linearised(
            lambda x: [_tangent(self.operator, x, direction, len(y))], arguments, active
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        linear = self._along(given, spread(cotangents, self.wanted), active[:-1])
        return [*linear.pull([given.arguments[-1]]), linear.results[0]]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        (*arguments, y), (*direction, change) = given.arguments, tangents
        terms: list[Derivatives] = []
        if any(t is not None for t in direction):
            terms.append(self._along(given, direction, self.wanted).pull([y]))
        if change is not None:
            terms.append(_pullback(self.operator, arguments, self.wanted, given.kept[0], change))
        parts = [or_zeros([x for x, on in zip(t, self.wanted) if on], given.results) for t in terms]
        return [sum(group[1:], group[0]) for group in zip(*parts)]
