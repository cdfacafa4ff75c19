"""A definite integral as an op. Its derivatives are integrals again, plus terms at the limits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from ...._graph.convert import snapshot
from ...._graph.op import Derivatives, spread
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.custom import CustomRule, Given
from ...._program.program import record
from ...._program.subgraph import Linearised, or_zeros
from ...._transforms.branches import cond
from .deferred import computed, unchecked
from .jumps import refuse_moving_jumps
from .panels import NO_STATE, graded, panel_edges, switch_places
from .piecewise import Piecewise
from .vector_quadrature import DEFAULT_TOLERANCE, integrate_elements, not_converged

Integrand = Callable[[Var, Sequence[Var]], list[Var]]


def integrate(
    function: Callable[[float], Any], a: Any, b: Any, options: dict[str, Any]
) -> tuple[Any, Array]:
    """SciPy's value, estimate of its error and report; and the points that it took, in order."""
    nodes = []

    def noting(x: float) -> Any:
        nodes.append(x)
        return function(x)

    result = scipy.integrate.quad(noting, float(a), float(b), full_output=True, **options)
    if len(result) > 3:
        raise not_converged(result[3])
    return result, np.unique(nodes)


class Source(NamedTuple):
    """The user's integral, from which others are derived."""

    function: Piecewise
    options: dict[str, Any]
    n_captures: int

    def integrate(self, values: Sequence[Array]) -> tuple[Any, Array]:
        """Run SciPy's `quad`. `values` start with the limits and the captures."""
        lower, upper, *parameters = values
        captures = parameters[: self.n_captures]
        at = functools.partial(self.function.value, y=NO_STATE, captures=captures)
        return integrate(at, lower, upper, self.options)

    def panels(
        self, values: Sequence[Array], differentiated: Sequence[bool], order: int
    ) -> tuple[Array, list[float]]:
        """The edges of the panels for a derivative of that order by those captures, and the
        switches among them. This raises if the derivative would lack the term of a jump."""
        lower, upper, *parameters = values
        (low, high), captures = sorted((float(lower), float(upper))), parameters[: self.n_captures]
        (area, _, _), nodes = self.integrate(values)
        switches = []
        if self.function.has_switches:
            look = functools.partial(self.function.side, captures=captures)
            switches = switch_places(look, low, high, nodes)
        points = self.options.get("points")
        edges = panel_edges(low, high, nodes, switches, [] if points is None else points)
        if self.options.get("weight") == "cauchy":  # a principal value needs both sides of its pole
            is_far = abs(edges[1:-1] - self.options["wvar"]) > 1e-9 * (high - low)
            edges = edges[np.r_[True, is_far, True]]

        # Each switch gets a short bracket of its own, and is off its centre.
        times, extent = np.union1d(nodes[::8], nodes[-1:]), np.ptp(nodes) or 1.0
        radii = [1e-12 * (abs(x) or min(extent, 1.0)) for x in switches]
        brackets = [(max(x - r, low), min(x + 1.37 * r, high)) for x, r in zip(switches, radii)]
        states, typical = np.zeros((len(times), 0)), abs(area) / extent
        refuse_moving_jumps(
            self.function, times, states, captures, differentiated, order, typical, brackets
        )
        return edges, switches


class Integral(CustomRule):
    """An integral's rule. Its arguments are the limits, the captures, and the seeds so far."""

    label = "quad"

    def __init__(
        self, source: Source, integrand: Integrand, differentiated: Sequence[bool], order: int
    ) -> None:
        self.source, self.integrand = source, integrand
        self.differentiated, self.order = differentiated, order  # by which captures; how often

    def _at_limit(self, limit: Var, parameters: Sequence[Var], like: Sequence[Var]) -> Any:
        return cond(
            np.isfinite(limit),
            lambda: self.integrand(limit, parameters),
            lambda: [np.zeros(y.shape, y.dtype) for y in like],
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        lower, upper, *parameters = given.arguments
        is_lower_active, is_upper_active, *active = active
        seeds = or_zeros(cotangents, given.results)
        integrand, count = self.integrand, len(parameters)

        def pulled(x: Var, inputs: Sequence[Var]) -> list[Var]:
            linearised = Linearised(functools.partial(integrand, x), inputs[:count], active)
            return list(compress(or_zeros(linearised.pull(inputs[count:]), inputs), active))

        def by_limit(limit: Var) -> Any:
            values = self._at_limit(limit, parameters, given.results)
            return sum((np.conj(g) * y).real.sum() for g, y in zip(seeds, values))

        inner = self._derived(pulled, given, active, seeds) if any(active) else []
        by_lower = -by_limit(lower) if is_lower_active else None
        by_upper = by_limit(upper) if is_upper_active else None
        return [by_lower, by_upper, *spread(inner, active)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        lower, upper, *parameters = given.arguments
        of_lower, of_upper, *of_parameters = tangents
        active = [tangent is not None for tangent in of_parameters]
        integrand, count = self.integrand, len(parameters)

        def pushed(x: Var, inputs: Sequence[Var]) -> list[Var]:
            linearised = Linearised(functools.partial(integrand, x), inputs[:count], active)
            return or_zeros(linearised.push(spread(inputs[count:], active)), linearised.results)

        totals = or_zeros([None] * len(given.results), given.results)
        if seeds := [tangent for tangent in of_parameters if tangent is not None]:
            totals = self._derived(pushed, given, active, seeds)
        for sign, limit, tangent in ((-1, lower, of_lower), (1, upper, of_upper)):
            if tangent is not None:
                values = self._at_limit(limit, parameters, given.results)
                totals = [total + sign * tangent * y for total, y in zip(totals, values)]
        return totals

    def _derived(
        self, integrand: Integrand, given: Given, active: Sequence[int], seeds: list[Var]
    ) -> list[Var]:
        source, order, first_seed = self.source, self.order + 1, len(given.arguments)
        inputs = [*given.arguments, *seeds]
        differentiated = [bool(old or new) for old, new in zip(self.differentiated, active)]
        program, _ = record("quad", integrand, snapshot(np.zeros(())), inputs[2:])

        def compute(values: Sequence[Array]) -> list[Array]:
            lower, upper, *parameters = values
            if lower == upper:
                return [np.zeros(y.dims) for y in program.outputs]

            def at(x: float) -> Array:
                parts = program.run([np.array(x), *parameters])
                return np.concatenate([_as_reals(part) for part in parts])

            # The seeds scale the integrand, so they must scale its absolute tolerance.
            scale = max(abs(seed).max(initial=0) for seed in values[first_seed:]) or 1.0
            epsabs = scale * (source.options.get("epsabs") or DEFAULT_TOLERANCE)
            sizes = [math.prod(y.dims) * (1 + (y.dtype.kind == "c")) for y in program.outputs]
            with unchecked():
                edges, switches = source.panels(values, differentiated, order)
                edges = graded(edges, switches, at)
                flat = integrate_elements(at, sum(sizes), edges, source.options, epsabs)
            parts = np.split(flat if lower < upper else -flat, np.cumsum(sizes)[:-1])
            return [
                (part.view(complex) if y.dtype.kind == "c" else part).reshape(y.dims)
                for part, y in zip(parts, program.outputs)
            ]

        results = computed("quad", compute, inputs, [(y.dims, y.dtype) for y in program.outputs])
        return Integral(source, integrand, differentiated, order)(inputs, (), results)


def _as_reals(part: Array) -> Array:
    return part.astype(complex if part.dtype.kind == "c" else float).ravel().view(float)


def integral(source: Source, inputs: Sequence[Var], kept: Sequence[Var]) -> tuple[Var, Var]:
    """The value and the estimate of its error, from the limits and the captures."""

    def compute(values: Sequence[Array]) -> tuple[float, float]:
        (value, error, _), _ = source.integrate(values)
        return value, error

    def integrand(x: Var, captures: Sequence[Var]) -> list[Var]:
        return [source.function.build(x, snapshot(NO_STATE), captures)]

    value, error = computed("quad", compute, inputs, [((), float)] * 2)
    rule = Integral(source, integrand, [False] * source.n_captures, order=0)
    return rule(inputs, kept, [value])[0], error
