"""Chooses a mesh on which the derivatives of a boundary value problem's solution are accurate.

SciPy's mesh suits the value alone: a solution that is zero here can have a sharp derivative. The
derivative of the cubics' defect is the defect of their derivative. So intervals are split until
that is small too, along *directions* in what the problem captured.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PPoly

from ...._graph import reads
from ...._graph.convert import snapshot
from ...._graph.engine import glue
from ...._graph.refusals import LostGradientError, NoDerivativeError
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.mapping import map_over
from ...._program.subgraph import Linearised, or_zeros
from .bvp_collocation import OP, NoGradientError, Problem, Solved, quintics, solve
from .peaks import MOST_ROUNDS, hidden_peaks
from .recorder import Recorder
from .switches import switches_along

_TOLERANCES = (1e-9, 1e-4)  # SciPy's `tol` is clipped to this range for the defects
FEWEST_INTERVALS = 128  # so that a narrow feature of a derivative is sampled
_SHORTEST = 1e-9  # of the domain. An interval that is still inaccurate at this length has a jump.
_MOST_NODES = 100_000
_MOST_ROUNDS = 40
_MOST_DIRECTIONS = 12  # with more numbers than this, several share a direction
_NUDGE = 1e-4  # the step along a direction that shows whether a jump moves


class _Fields(NamedTuple):
    """The quantities that the error estimate needs, or their derivatives. As arrays, they have a
    first axis for the directions."""

    unknowns: Any
    slopes: Any
    defects: Any
    forcing: Any  # the slopes at fixed unknowns


def _directions(problem: Problem, captures: Sequence[Var]) -> list[Array | None]:
    """Random tangents for each capture, one for each direction, of about the capture's own size. A
    capture that cannot vary gets None."""
    held = None if problem.irregular is None else int(problem.irregular._handle)
    moves = [x.size and x.dtype.kind in "fc" and int(x._handle) != held for x in captures]
    arrays, rng = list(map(glue.value, captures)), np.random.default_rng(0)
    count = min(sum(x.size for x in compress(arrays, moves)), _MOST_DIRECTIONS)
    parts: list[Array | None] = []
    first = 0
    for x, can_move in zip(arrays, moves):
        if not can_move:
            parts.append(None)
            continue
        weights = rng.uniform(0.5, 1, x.size) * rng.choice([-1, 1], x.size)
        weights = weights * (abs(x[np.isfinite(x)]).max(initial=0) or 1)
        weights = (
            weights * np.exp(1j * rng.uniform(0, 6, x.size)) if x.dtype.kind == "c" else weights
        )
        is_in = (first + np.arange(x.size)) % count == np.arange(count)[:, None]
        parts.append((is_in * weights).astype(x.dtype).reshape(count, *x.shape))
        first += x.size
    return parts


def _fields_by_order(solved: Solved, directions: list[Array | None]) -> list[_Fields]:
    """The fields, their first derivatives along each direction, and maybe a second derivative."""
    equations, active = solved.equations, [part is not None for part in directions]

    def fields(captures: list[Var]) -> _Fields:
        unknowns = equations.solution(captures, solved.unknowns)
        _, slopes, defects, _ = equations.evaluate([*captures, unknowns])
        forcing = equations.evaluate([*captures, snapshot(solved.unknowns)]).slopes
        return _Fields(unknowns, slopes, defects, forcing)

    def pushed(linear: Linearised, tangents: list[Any]) -> list[Var]:
        return or_zeros(linear.push(tangents), linear.results)

    linear = Linearised(fields, solved.values, active)
    found = [_Fields(*(glue.value(y)[None] for y in linear.results))]
    if not any(active):
        return found
    batch = [None if part is None else snapshot(part) for part in directions]
    axes = [0 if is_active else None for is_active in active]
    first = map_over(functools.partial(pushed, linear), (batch,), (axes,))
    found.append(_Fields(*map(glue.value, first)))
    if reads.depth_of_differentiation() != 1:
        mixed = [None if part is None else snapshot(np.asarray(part.sum(0))) for part in directions]
        # If the functions have no second derivative, asking for one will say so.
        with contextlib.suppress(NotImplementedError, LostGradientError):
            slope = Linearised(
                lambda x: pushed(Linearised(fields, x, active), mixed), solved.values, active
            )
            found.append(_Fields(*(glue.value(y)[None] for y in pushed(slope, mixed))))
    return found


def _allowed_defects(
    problem: Problem, nodes: Array, fields: _Fields, tol: float, least: Array | None
) -> Array:
    """The largest defects allowed, by direction, component and interval. `least` is a floor for
    each direction of a derivative, or None for the value."""
    slopes = np.maximum(abs(fields.slopes[..., 1:]), abs(fields.slopes[..., :-1]))
    if least is None:
        return np.asarray(tol * (1 + slopes))  # SciPy's measure
    length = nodes[-1] - nodes[0]
    sizes = np.array([abs(problem.unpack(u)[0]).max(1, keepdims=True) for u in fields.unknowns])
    # A derivative that vanishes by cancellation is left with a small part of its largest terms.
    terms = (fields.unknowns / length, fields.slopes, fields.forcing)
    largest = np.max([abs(x).reshape(len(x), -1).max(1) for x in terms], 0)
    floor = (max(1e-4 * tol, 1e-11) * largest + least)[:, None, None]
    if problem.irregular is not None:  # the singular term magnifies rounding near its end
        floor = floor * length / (nodes[1:] - nodes[0])
    return np.asarray(tol * (slopes + sizes / length) + floor)


def _split(nodes: Array, pieces: Array) -> Array:
    """The nodes, with each interval cut into that many equal pieces."""
    places = np.append(0, np.cumsum(pieces))
    return np.interp(np.arange(places[-1] + 1), places, nodes)


def _first_nodes(nodes: Array) -> Array:
    """SciPy's nodes, without those that it has piled up at a jump, and with more between them."""
    length = nodes[-1] - nodes[0]
    cells = np.round((nodes - nodes[0]) / (length * _SHORTEST))
    kept = np.append(nodes[np.unique(cells, return_index=True)[1][:-1]], nodes[-1])
    kept = kept[np.append(True, np.diff(kept) > 0)]
    return _split(kept, np.ceil(np.diff(kept) * (FEWEST_INTERVALS / length)).astype(int))


def _with_features(
    problem: Problem, nodes: Array, y_at: Callable[[Array], Array], p: Array
) -> Array:
    """The nodes, and one more at each switch or peak of the function that lies between them."""

    def at_point(x: Var, y: Var) -> Var:
        return problem.slopes(x[None], y[:, None], snapshot(p), False)[:, 0]

    recorder, inner = Recorder(OP, at_point), nodes[1:] if problem.irregular is not None else nodes
    function = recorder.piecewise
    with contextlib.suppress(Exception):  # it need not be recordable as a function of x
        recorder(inner[0], y_at(inner[:1])[:, 0])
        if function.has_switches:
            curve = zip(inner.tolist(), y_at(inner).T.copy())
            found = switches_along(OP, recorder.side, curve, 1e-7, function.most_switches)
            nodes = _with_nodes(nodes, np.array([switch.before.t for switch in found]))
        for _ in range(MOST_ROUNDS):
            if not (peaks := hidden_peaks(function, nodes, y_at(nodes).T, recorder.values)).size:
                break
            nodes = _with_nodes(nodes, peaks)
    return nodes


def _with_nodes(nodes: Array, more: Array) -> Array:
    """Add nodes, except next to others, where they would leave an interval of almost no length."""
    least, more = 10 * _SHORTEST * (nodes[-1] - nodes[0]), np.sort(more)
    after = np.searchsorted(nodes, more).clip(1, len(nodes) - 1)
    gaps = np.minimum(more - nodes[after - 1], nodes[after] - more)
    return np.union1d(nodes, more[np.minimum(gaps, np.diff(more, prepend=-np.inf)) > least])


def _lowest_moving_jump(
    solved: Solved,
    directions: list[Array | None],
    fields: list[_Fields],
    allowed: list[Array],
    intervals: Array,
) -> int | None:
    """0 if the slopes jump within these very short intervals at a place that moves with the
    captures, and 1 if only their derivatives do. The next derivative would then lack a term.

    A jump that moves passes the interval's nodes, which shows in a second difference there.
    """
    (value, derivative, *_), lowest = fields, None

    def at_ends(slopes: Array) -> Array:
        return np.stack([slopes[..., intervals], slopes[..., intervals + 1]])

    for index, motion in enumerate(derivative.unknowns):
        curvature, stays_on_path = -2 * at_ends(value.slopes[0]), True
        for step in (_NUDGE, -_NUDGE):
            point = [
                x if part is None else x + step * part[index]
                for x, part in zip(solved.values, directions)
            ]
            point.append(snapshot(solved.unknowns + step * motion))
            stays_on_path &= solved.equations.takes_same_branches(point)
            curvature += at_ends(glue.value(solved.equations.evaluate(point).slopes))
        for order, row in ((0, 0), (1, index)):
            left, right = at_ends(fields[order].slopes[row])
            jump = abs(right - left)
            has_moved = abs(curvature).max(0) > jump * _NUDGE**order / 4
            is_jump = jump > allowed[order][row][:, intervals]
            if (is_jump & (has_moved | (not stays_on_path))).any():
                lowest = order if lowest is None else min(lowest, order)
    return lowest


def solve_for_derivatives(
    problem: Problem,
    nodes: Array,
    y_at: Callable[[Array], Array],
    p: Array,
    tol: float,
    refusal: Callable[..., Exception],
) -> Solved:
    """Solve again on finer meshes, from SciPy's nodes and solution. `refusal` makes an error from
    the arguments of a `NoGradientError`."""
    tol, most_nodes = float(np.clip(tol, *_TOLERANCES)), max(_MOST_NODES, 8 * len(nodes))
    shortest = _SHORTEST * max(nodes[-1] - nodes[0], 1e-4 * abs(nodes).max())
    nodes = _with_features(problem, _first_nodes(nodes), y_at, p)
    for round_number in range(_MOST_ROUNDS):
        if len(nodes) > most_nodes:
            break
        solved = solve(problem, nodes, np.append(y_at(nodes).T, p), tol / 100)
        directions = _directions(problem, solved.captures)
        fields = _fields_by_order(solved, directions)
        sizes = [abs(x).reshape(len(x), -1).max(1) for x in directions if x is not None]
        reach = np.minimum(np.max(sizes, 0), 1) if sizes else np.ones(1)
        floors = None, 1e-14 * reach, 1e-14 * reach.min(keepdims=True) ** 2
        allowed = [_allowed_defects(problem, nodes, x, tol, y) for x, y in zip(fields, floors)]
        ratios = [abs(x.defects).max(-1) / y for x, y in zip(fields, allowed)]
        # A derivative that is not finite shows in the result, and no mesh would mend it.
        excess = np.nan_to_num(np.concatenate(ratios), posinf=0).max((0, 1))
        room = np.diff(nodes) // shortest
        if not ((excess > 1) & (room > 1)).any():
            if (excess > 1).any() and sizes:
                # Next to a singular end, it is the term in S that is rough.
                is_clear = (problem.irregular is None) | (nodes[:-1] > nodes[0] + 1e3 * shortest)
                intervals = np.flatnonzero((room <= 8) & is_clear)
                order = _lowest_moving_jump(solved, directions, fields, allowed, intervals)
                _refuse(solved, order, refusal)
            return solved
        # Defects fall as the cube of the length. Those that last are at kinks, and fall slower.
        wanted = 1.3 * excess ** (1 / 3) if round_number < 2 else 2 * excess
        pieces = np.where(excess > 0.5, np.ceil(np.minimum(wanted, room).clip(1, 16)), 1)
        y, p = problem.unpack(solved.unknowns)
        samples = solved.equations.evaluate([*solved.values, snapshot(solved.unknowns)]).samples
        y_at = PPoly.construct_fast(quintics(nodes, y, glue.value(samples)), nodes, True, 1)
        nodes = _split(nodes, pieces.astype(int))
    cause = f"the derivative is not resolved by {most_nodes} nodes"
    raise NoGradientError(np.linalg.LinAlgError, cause, "use a larger tol, or a smoother fun")


def _refuse(solved: Solved, order: int | None, refusal: Callable[..., Exception]) -> None:
    """Refuse derivatives above `order`, the lowest order at which a jump's place varies."""
    fix = "make it smooth, or map each side of it to a fixed interval"
    if order == 0:
        raise NoGradientError(NoDerivativeError, "fun jumps at a place that moves", fix)
    if order == 1:
        cause = "fun has a kink that moves, and this is a second derivative"
        solved.equations.make_second_order_error = lambda _: refusal(NoDerivativeError, cause, fix)
