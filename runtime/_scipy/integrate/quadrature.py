"""A definite integral as an op. Its derivatives are integrals again, plus terms at the limits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from ..._core.convert import snapshot
from ..._core.op import Derivatives, spread
from ..._core.spec import Array
from ..._core.var import Var
from ..._program.custom import CustomRule, Given
from ..._program.program import record
from ..._program.tape import Linearised, or_zeros
from ..._transforms.branches import cond
from .deferred import computed
from .jumps import refuse_moving_jumps
from .piecewise import Piecewise

NO_STATE = np.zeros(0)
_DEFAULT_EPSABS = 1.49e-8
_FEWEST_INTERVALS = 200  # a derivative is rougher than its function, and may need more
Integrand = Callable[[Var, Sequence[Var]], list[Var]]


def integrate(function: Callable[[float], Any], a: Any, b: Any, options: dict[str, Any]) -> Any:
    """The value, the estimate of its error, and SciPy's report."""
    result = scipy.integrate.quad(function, float(a), float(b), full_output=True, **options)
    if len(result) > 3:
        reason = " ".join(result[3].split())
        raise RuntimeError(f"quad: the integral or its derivative has not converged ({reason})")
    return result


class Source(NamedTuple):
    """The user's integral, from which others are derived."""

    function: Piecewise
    options: dict[str, Any]
    n_captures: int

    def integrate(self, values: Sequence[Array], nodes: list[float]) -> Any:
        """`values` start with the limits and the captures. `nodes` gets each point looked at."""
        lower, upper, *parameters = values
        captures = parameters[: self.n_captures]

        def at(x: float) -> Array:
            nodes.append(x)
            return self.function.value(x, NO_STATE, captures)

        return integrate(at, lower, upper, self.options)

    def check(self, values: Sequence[Array], moving: Sequence[bool], order: int) -> None:
        """Refuse a derivative of that order, by those captures, if it would lack a term."""
        lower, upper, *parameters = values
        if (self.function.has_switches or order > 1) and lower != upper:
            nodes: list[float] = []
            self.integrate(values, nodes)
            curve, captures = [(x, NO_STATE) for x in sorted(nodes)], parameters[: self.n_captures]
            refuse_moving_jumps(self.function, curve, captures, moving, order)


class Integral(CustomRule):
    """Its arguments are the limits, the captures, and the seeds of the derivatives so far."""

    label = "quad"

    def __init__(
        self, source: Source, integrand: Integrand, moving: Sequence[bool], order: int
    ) -> None:
        self.source, self.integrand = source, integrand
        self.moving, self.order = moving, order  # by which captures, and how often so far

    def _at_limit(self, limit: Var, parameters: Sequence[Var], like: Sequence[Var]) -> Any:
        return cond(
            np.isfinite(limit),
            lambda: self.integrand(limit, parameters),
            lambda: [np.zeros(y.shape, y.dtype) for y in like],
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        lower, upper, *parameters = given.arguments
        lower_moves, upper_moves, *moves = active
        seeds = or_zeros(cotangents, given.results)
        integrand, count = self.integrand, len(parameters)

        def pulled(x: Var, inputs: Sequence[Var]) -> list[Var]:
            linearised = Linearised(functools.partial(integrand, x), inputs[:count], moves)
            return list(compress(or_zeros(linearised.pull(inputs[count:]), inputs), moves))

        def by_limit(limit: Var) -> Any:
            values = self._at_limit(limit, parameters, given.results)
            return sum((np.conj(g) * y).real.sum() for g, y in zip(seeds, values))

        inner = self._derived(pulled, given, moves, seeds) if any(moves) else []
        limits = [
            -by_limit(lower) if lower_moves else None,
            by_limit(upper) if upper_moves else None,
        ]
        return limits + spread(inner, moves)

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        lower, upper, *parameters = given.arguments
        of_lower, of_upper, *of_parameters = tangents
        moves = [tangent is not None for tangent in of_parameters]
        integrand, count = self.integrand, len(parameters)

        def pushed(x: Var, inputs: Sequence[Var]) -> list[Var]:
            linearised = Linearised(functools.partial(integrand, x), inputs[:count], moves)
            results: Any = linearised.results
            return or_zeros(linearised.push(spread(inputs[count:], moves)), results)

        totals = or_zeros([None] * len(given.results), given.results)
        if seeds := [tangent for tangent in of_parameters if tangent is not None]:
            totals = self._derived(pushed, given, moves, seeds)
        for sign, limit, tangent in ((-1, lower, of_lower), (1, upper, of_upper)):
            if tangent is not None:
                values = self._at_limit(limit, parameters, given.results)
                totals = [total + sign * tangent * y for total, y in zip(totals, values)]
        return totals

    def _derived(
        self, integrand: Integrand, given: Given, moves: Sequence[int], seeds: list[Var]
    ) -> list[Var]:
        source, order, first_seed = self.source, self.order + 1, len(given.arguments)
        inputs = [*given.arguments, *seeds]
        moving = [bool(old or new) for old, new in zip(self.moving, moves)]
        program, _ = record("quad", integrand, snapshot(np.zeros(())), inputs[2:])

        def compute(values: Sequence[Array]) -> list[Array]:
            source.check(values, moving, order)
            lower, upper, *parameters = values

            @functools.cache  # the elements are integrated one by one, on much the same nodes
            def at(x: float) -> Array:
                parts = program.run([np.array(x), *parameters])
                return np.concatenate([_as_reals(part) for part in parts])

            # The seeds scale the integrand, so they must scale its absolute tolerance.
            scale = max(abs(seed).max(initial=0) for seed in values[first_seed:]) or 1.0
            options = {
                **source.options,
                "epsabs": scale * (source.options.get("epsabs") or _DEFAULT_EPSABS),
                "limit": max(source.options.get("limit", 0), _FEWEST_INTERVALS),
            }

            def element(index: int) -> Any:
                return integrate(lambda x: at(x)[index], lower, upper, options)[0]

            areas, first = [], 0
            for output in program.outputs:
                is_complex = output.dtype.kind == "c"
                count = math.prod(output.dims) * (2 if is_complex else 1)
                flat = np.array(list(map(element, range(first, first + count))), float)
                areas.append((flat.view(complex) if is_complex else flat).reshape(output.dims))
                first += count
            return areas

        results = computed("quad", compute, inputs, [(y.dims, y.dtype) for y in program.outputs])
        return Integral(source, integrand, moving, order)(inputs, (), results)


def _as_reals(part: Array) -> Array:
    return part.astype(complex if part.dtype.kind == "c" else float).ravel().view(float)


def integral(source: Source, inputs: Sequence[Var], kept: Sequence[Var]) -> tuple[Var, Var]:
    """The value and the estimate of its error, from the limits and the captures."""

    def compute(values: Sequence[Array]) -> tuple[float, float]:
        value, error, _ = source.integrate(values, nodes=[])
        return value, error

    def integrand(x: Var, captures: Sequence[Var]) -> list[Var]:
        return [source.function.build(x, snapshot(NO_STATE), captures)]

    value, error = computed("quad", compute, inputs, [((), float)] * 2)
    rule = Integral(source, integrand, [False] * source.n_captures, order=0)
    return rule(inputs, kept, [value])[0], error
