"""Derivatives of any order of the gamma and beta distribution functions by their shapes.

Such a derivative is the integral over a tail of that derivative of the density. In the variable
u = log(t), or logit(t), both densities are log-concave. So the tail that leads away from the mode
has a falling integrand, which one Gauss rule serves for all shapes. It gives the ratio to the
tail's mass, and SciPy gives the mass, so the result is as accurate far out as in the middle.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.convert import as_var
from ...._graph.engine import lib
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import Composed
from ...._ops.special import reading
from .derived import sp
from .gamma import polygamma
from .pointwise import DOUBLE, Pointwise, power_at_zero

Orders = tuple[int, ...]  # the position of a shape, once for each derivative by it

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(80)
_NEGLIGIBLE_DROP = 46  # a tail ends where the integrand's logarithm has fallen by this much
_LOG_LENGTHS: tuple[Any, Any] = (-25.0, 45.0)  # bounds on the logarithm of a tail's length
_BISECTIONS = 10
_ELEMENTS_AT_ONCE = 512  # so that the values at all nodes stay in the cache
_MOST_IN_A_PLAN = 4096  # elements


class Family(NamedTuple):
    """An exponential family: `exp(sum(shapes * statistics) - log_normaliser)` times some h(t)."""

    name: str
    density: Callable[..., Any]  # (*shapes, x)
    statistics: Callable[[Any], Sequence[Any]]  # of x
    log_normaliser: Callable[..., Any]  # (orders, *shapes): that derivative of it
    to_u: Callable[[Array], Array]
    in_u: Callable[..., tuple[Array, Sequence[Array]]]  # (*shapes, u): log weight and statistics
    tail: Callable[..., tuple[Array, Array]]  # (*shapes, x): whether it is the upper one, its mass


def _gamma_density(a: Any, x: Any) -> Any:
    logarithm = sp.xlogy(a - 1, np.where(x == 0, 1, x)) - x - sp.gammaln(a)
    return np.where(x == np.inf, 0, np.exp(logarithm) * power_at_zero(x, a - 1))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    powers = sp.xlogy(a - 1, np.where(x == 0, 1, x)) + sp.xlog1py(b - 1, np.where(x == 1, 0, -x))
    at_ends = power_at_zero(x, a - 1) * power_at_zero(1 - x, b - 1)
    return np.exp(powers - sp.betaln(a, b)) * at_ends


def _gamma_tail(a: Array, x: Array) -> tuple[Array, Array]:
    is_upper = x > a
    return is_upper, np.where(is_upper, sp.gammaincc(a, x), sp.gammainc(a, x))


def _beta_tail(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    is_upper = x > a / (a + b)
    return is_upper, np.where(is_upper, sp.betaincc(a, b, x), sp.betainc(a, b, x))


def _beta_in_u(a: Array, b: Array, u: Array) -> tuple[Array, Sequence[Array]]:
    shared = np.log1p(np.exp(-abs(u)))
    log_t, log_rest = np.minimum(u, 0) - shared, np.minimum(-u, 0) - shared
    return a * log_t + b * log_rest, (log_t, log_rest)


def _beta_log_normaliser(orders: Orders, *shapes: Any) -> Any:
    order = len(orders) - 1
    own = polygamma(order, shapes[orders[0]]) if len(set(orders)) == 1 else 0
    return own - polygamma(order, shapes[0] + shapes[1])


GAMMA = Family(
    "gammainc",
    density=_gamma_density,
    statistics=lambda x: [np.log(x)],
    log_normaliser=lambda orders, a: polygamma(len(orders) - 1, a),
    to_u=np.log,
    in_u=lambda a, u: (a * u - np.exp(u), [u]),
    tail=_gamma_tail,
)
BETA = Family(
    "betainc",
    density=_beta_density,
    statistics=lambda x: [np.log(x), np.log1p(-x)],
    log_normaliser=_beta_log_normaliser,
    to_u=sp.logit,
    in_u=_beta_in_u,
    tail=_beta_tail,
)


def _over_density(family: Family, orders: Orders, shapes: Any, statistics: Any) -> Any:
    """A derivative of the density f by shapes, over f: Leibniz's rule for `f' = f * log(f)'`."""
    if not orders:
        return 1
    first, others = orders[0], orders[1:]
    total = 0
    for on_log in itertools.product((False, True), repeat=len(others)):
        taken = tuple(itertools.compress(others, on_log))
        left = tuple(order for order, is_taken in zip(others, on_log) if not is_taken)
        linear_part = 0 if taken else statistics[first]  # which a second derivative removes
        of_log = linear_part - family.log_normaliser((first, *taken), *shapes)
        total = total + of_log * _over_density(family, left, shapes, statistics)
    return total


def _integrate(family: Family, orders: Orders, *columns: Any) -> Any:
    """The derivative of the lower tail by the shapes in `orders`, by quadrature. `columns` are the
    shapes and x, as arrays or Vars, with a last axis of size 1 for the nodes."""
    *shapes, x = columns
    is_upper, mass = family.tail(*columns)
    start, direction = family.to_u(x), np.where(is_upper, 1, -1)
    top, _ = family.in_u(*shapes, start)

    short, long = _LOG_LENGTHS
    for _ in range(_BISECTIONS):
        middle = (short + long) / 2
        drop = top - family.in_u(*shapes, start + direction * np.exp(middle))[0]
        is_short = drop < _NEGLIGIBLE_DROP
        short, long = np.where(is_short, middle, short), np.where(is_short, long, middle)

    # Nodes in log(1 + distance), as small shapes have detail near the start of a very long tail.
    stretched = np.log1p(np.exp(long)) * (_NODES + 1) / 2
    log_weights, statistics = family.in_u(*shapes, start + direction * np.expm1(stretched))
    weights = _WEIGHTS * np.exp(log_weights - top + stretched)
    ratios = _over_density(family, orders, shapes, statistics)
    mean = (weights * ratios).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
    return np.where(mass == 0, 0, -direction * mass * mean)


def by_shapes_on_arrays(family: Family, orders: Orders, *arrays: Array) -> Array:
    arrays = tuple(np.broadcast_arrays(*arrays))
    result = np.empty(arrays[0].shape)
    for first in range(0, result.size, _ELEMENTS_AT_ONCE):
        part = slice(first, first + _ELEMENTS_AT_ONCE)
        columns = [array.flat[part].astype(float)[:, None] for array in arrays]
        result.flat[part] = _integrate(family, orders, *columns)
    return result


@functools.cache
def _derivative_op(family: Family, orders: Orders, n_operands: int) -> Composed:
    name = f"{family.name} by shapes {orders}"

    def values(*operands: Var) -> Any:
        arrays = np.broadcast_arrays(*operands)
        # So that the plan needs no Python.
        if lib.hg_recording() and arrays[0].size <= _MOST_IN_A_PLAN:
            columns = [as_var(x, name, DOUBLE)[..., None] for x in arrays]
            return _integrate(family, orders, *columns)[..., 0]
        compute = functools.partial(by_shapes_on_arrays, family, orders)
        return Pointwise(f"values of {name}", compute, None)(*operands)

    def partial(index: int, *operands: Var) -> Any:
        *shapes, x = operands
        if index < len(shapes):
            return by_shapes(family, (*orders, index), *shapes, x)
        density = family.density(*shapes, x)
        ratio = _over_density(family, orders, shapes, family.statistics(x))
        return np.where(density == 0, 0, density * ratio)

    def by(index: int) -> Callable[..., Any]:
        return reading("xyz"[:n_operands], lambda *operands: partial(index, *operands))

    return Composed(name, values, *map(by, range(n_operands)))


def by_shapes(family: Family, orders: Orders, *operands: Any) -> Any:
    """The derivative of the lower tail by the shapes in `orders`, at `(*shapes, x)`."""
    inputs = [as_var(x, family.name) for x in operands]
    return _derivative_op(family, orders, len(inputs))(*inputs)
