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
from ...._graph.engine import glue
from ...._graph.op import Derivatives, spread
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.custom import CustomRule, Given
from ...._program.subgraph import Linearised, or_zeros
from ...._solvers.closures import compile_in_progress
from ...._transforms.branches import cond
from .crossings import CoincidenceError, Crossing, Detector, crossed, direction_for, nudges
from .deferred import Deferred, computed, unchecked
from .jumps import is_within, refuse_moving_jumps
from .panels import NO_STATE, graded, panel_edges, place_of, switches_within
from .piecewise import Piecewise
from .switches import Switch
from .vector_quadrature import DEFAULT_TOLERANCE, integrate_elements, not_converged

Integrand = Callable[[Var, Sequence[Var]], list[Var]]


class Integrated(NamedTuple):
    area: Any
    error: float
    report: Any
    failure: str | None  # SciPy's message
    nodes: Array  # where SciPy evaluated the integrand, sorted


def integrate(
    name: str, function: Callable[[float], Any], a: Any, b: Any, options: dict[str, Any]
) -> Integrated:
    """Integrate with SciPy's `quad` or `quad_vec`, and note the points that it evaluates."""
    nodes = []

    def noting(x: float) -> Any:
        nodes.append(x)
        return function(x).copy()

    solver = getattr(scipy.integrate, name)
    area, error, report, *rest = solver(noting, float(a), float(b), full_output=True, **options)
    if name == "quad_vec" and (report.status == 1 or not np.isfinite(error)):
        rest = [report.message]
    failure = next(iter(rest), None)
    return Integrated(area, error, report, failure, np.unique(nodes))


class _Pieces(NamedTuple):
    """The panels and the crossings with which a derivative of an integral is computed."""

    edges: Array  # of its panels
    places: list[float]  # of the switches among them
    crossings: list[Crossing]
    offsets: Sequence[Array] = ()  # added to the captures, to separate coinciding switches


class Source:
    """The user's integral, from which others are derived."""

    def __init__(self, function: Piecewise, options: dict[str, Any], n_captures: int) -> None:
        self.function, self.options, self.n_captures = function, options, n_captures
        self._latest: tuple[list[bytes], Integrated, dict[Any, _Pieces]] | None = None

    def _key_of(self, values: Sequence[Array]) -> list[bytes]:
        """A cache key for `values`, which start with the limits and the captures."""
        return [x.tobytes() for x in values[: 2 + self.n_captures]]

    def remember(self, values: Sequence[Array], found: Integrated) -> None:
        self._latest = self._key_of(values), found, {}

    def integrated(self, values: Sequence[Array]) -> tuple[Integrated, dict[Any, _Pieces]]:
        """SciPy's integral for these values, and a cache of the pieces found for it so far."""
        key, latest = self._key_of(values), self._latest
        if latest is None or latest[0] != key:
            captures = values[2 : 2 + self.n_captures]
            at = functools.partial(self.function.value, y=NO_STATE, captures=captures)
            found = integrate(self.function.name, at, values[0], values[1], self.options)
            if found.failure:
                raise not_converged(found.failure)
            latest = self._latest = key, found, {}
        return latest[1:]

    def pieces(self, values: Sequence[Array], active: Sequence[bool], order: int) -> _Pieces:
        """The pieces for a derivative of this order by the active captures."""
        (found, known), key = self.integrated(values), (order, *active)
        if key not in known:
            limits, captures = sorted(map(float, values[:2])), values[2 : 2 + self.n_captures]
            known[key] = self._pieces(found, limits, captures, active, order)
        return known[key]

    def _switches(
        self, limits: list[float], nodes: Array, captures: Sequence[Array]
    ) -> list[Switch]:
        if not self.function.has_switches:
            return []
        look = functools.partial(self.function.side, captures=captures)
        return switches_within(self.function, look, limits[0], limits[1], nodes)

    def _crossings(
        self,
        limits: list[float],
        switches: list[Switch],
        captures: Sequence[Array],
        active: Sequence[bool],
        order: int,
    ) -> tuple[list[Switch], list[Crossing]]:
        """The switches that need a jump term, and their crossings. With `weight=` there are none,
        since the terms would lack the weight."""
        function, jet = self.function, np.zeros((2, 0))

        def value(x: float, _: Array) -> Array:
            return function.values(np.array([x]), NO_STATE[None], captures).reshape(1, -1)

        directions = list(map(direction_for, compress(captures, active)))
        detector = Detector(function, captures, active, directions, value, order, limits)
        if not switches or self.options.get("weight") or not detector.has_active_levels():
            return [], []
        moving = [x for switch in switches if (x := detector.needing_term(switch, jet))]
        found = (detector.cross(switch, jet, 0.0, NO_STATE)[0] for switch in moving)
        return moving, [crossing for crossing in found if crossing]

    def _pieces(
        self,
        found: Integrated,
        limits: list[float],
        captures: Sequence[Array],
        active: Sequence[bool],
        order: int,
    ) -> _Pieces:
        """Find the panels and crossings. Raises if the derivative would lack the term of a jump."""
        (low, high), nodes, offsets = limits, found.nodes, []
        switches = self._switches(limits, nodes, captures)
        places, points = list(map(place_of, switches)), self.options.get("points")
        edges = panel_edges(low, high, nodes, places, [] if points is None else points)
        if self.options.get("weight") == "cauchy":  # a principal value needs both sides of its pole
            is_far = abs(edges[1:-1] - self.options["wvar"]) > 1e-9 * (high - low)
            edges = edges[np.r_[True, is_far, True]]
        try:
            moving, crossings = self._crossings(limits, switches, captures, active, order)
        except CoincidenceError:
            offsets = nudges(captures, active)
            captures = [np.asarray(x + offset) for x, offset in zip(captures, offsets)]
            switches = self._switches(limits, nodes, captures)
            moving, crossings = self._crossings(limits, switches, captures, active, order)
        extent = np.ptp(nodes) or 1.0

        def bracket(switch: Switch) -> tuple[float, float]:
            """A short interval that holds the switch, off its centre."""
            x = place_of(switch)
            radius = 1e-12 * (abs(x) or min(extent, 1.0))
            return max(x - radius, low), min(switch.after.t + 1.37 * radius, high)

        explained = list(map(bracket, moving))
        others = [x for x in switches if not is_within(np.array(place_of(x)), explained)]
        times = np.unique([*nodes[::8], nodes[-1], *np.ravel(explained)])
        states, typical = np.zeros((len(times), 0)), np.ravel(abs(found.area)) / extent
        refuse_moving_jumps(
            self.function,
            times,
            states,
            captures,
            active,
            order,
            typical,
            explained,
            list(map(bracket, others)),
        )
        return _Pieces(edges, places, crossings, offsets)

    def jump_terms(self, arguments: list[Var], is_active: list[bool], order: int) -> list[Var]:
        """Zero, with the derivatives that moving switches add to the integral."""
        values, captures = list(map(glue.value, arguments)), arguments[2:]
        spec = self.function.paths[0].program.outputs[0]
        total = snapshot(np.zeros(math.prod(spec.dims), spec.dtype))
        if values[0] != values[1] and any(is_active[2:]):
            _, _, crossings, offsets = self.pieces(values, is_active[2:], order)
            captures = [x + y if y.any() else x for x, y in zip(captures, offsets)] or captures
            for crossing in crossings:
                total = crossed(self.function, crossing, total, captures, order)
        return [(total if values[0] < values[1] else -total).reshape(spec.dims)]


class Integral(CustomRule):
    """An integral's rule. Its arguments are the limits, the captures, and the seeds so far."""

    label = "quad"

    def __init__(
        self,
        source: Source,
        integrand: Integrand,
        differentiated: Sequence[bool],
        steps: tuple[Any, ...],
    ) -> None:
        """`steps` are the modes and the active arguments of the derivatives so far."""
        self.source, self.integrand = source, integrand
        self.differentiated, self.steps = differentiated, steps  # by which captures, and how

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
        source, first_seed = self.source, len(given.arguments)
        steps = (*self.steps, (integrand.__name__, *map(bool, active)))
        inputs = [*given.arguments, *seeds]
        differentiated = [bool(old or new) for old, new in zip(self.differentiated, active)]
        examples = [np.zeros(()), *inputs[2:]]
        program = source.function.program(steps, lambda x, *rest: integrand(x, rest), examples)
        options = source.options
        if source.function.name == "quad_vec":  # whose other options are not those of `quad`
            options = {"epsrel": options.get("epsrel", 1e-8)}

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
                edges, switches, _, _ = source.pieces(values, differentiated, len(steps))
                edges = graded(edges, switches, at)
                flat = integrate_elements(at, sum(sizes), edges, options, epsabs)
            parts = np.split(flat if lower < upper else -flat, np.cumsum(sizes)[:-1])
            return [
                (part.view(complex) if y.dtype.kind == "c" else part).reshape(y.dims)
                for part, y in zip(parts, program.outputs)
            ]

        results = computed("quad", compute, inputs, [(y.dims, y.dtype) for y in program.outputs])
        return Integral(source, integrand, differentiated, steps)(inputs, (), results)


def _as_reals(part: Array) -> Array:
    return part.astype(complex if part.dtype.kind == "c" else float).ravel().view(float)


def integral(source: Source, inputs: Sequence[Var], kept: Sequence[Var]) -> tuple[Var, Var]:
    """The value and the estimate of its error, from the limits and the captures."""

    def compute(values: Sequence[Array]) -> Any:
        return source.integrated(values)[0][:2]

    def integrand(x: Var, captures: Sequence[Var]) -> list[Var]:
        return [source.function.build(x, snapshot(NO_STATE), captures)]

    function, spec = source.function, source.function.paths[0].program.outputs[0]
    value, error = computed("quad", compute, inputs, [(spec.dims, spec.dtype), ((), float)])
    if assumptions := compile_in_progress():
        assumptions.succeed.append(value)  # the user's code may go on after a failure
    total = Integral(source, integrand, [False] * source.n_captures, ())(inputs, kept, [value])[0]
    if function.has_switches and any(function.indicators_of(x).levels for x in function.paths):
        zeros = snapshot(np.zeros(spec.dims, spec.dtype))
        total = total + Deferred("quad", source.jump_terms)(inputs, (), [zeros])[0]
    return total, error
