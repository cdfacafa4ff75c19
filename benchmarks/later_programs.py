"""Ten more programs in the manner of field_programs.py, written after those had been tuned."""

from __future__ import annotations

from typing import Any

import numpy as np
from field_programs import Maker
from libraries import Library, Problem


def glacier(library: Library, rng: np.random.Generator) -> Problem:
    """The shallow-ice equation on a staggered grid, by the height of the bed."""
    xp, (x, y) = library.numpy, np.meshgrid(np.linspace(-1, 1, 90), np.linspace(-1, 1, 70))
    start = library.constant(np.maximum(0.7 - x**2 - y**2, 0.01))

    def corners(a: Any) -> Any:
        return 0.25 * (a[1:, 1:] + a[1:, :-1] + a[:-1, 1:] + a[:-1, :-1])

    def loss(bed: Any) -> Any:
        def step(ice: Any, _: Any) -> Any:
            down, across = xp.diff(bed + ice, axis=0), xp.diff(bed + ice, axis=1)
            steepness = (down[:, 1:] + down[:, :-1]) ** 2 + (across[1:] + across[:-1]) ** 2
            flow = 40 * corners(ice) ** 5 * steepness
            change = xp.diff((flow[:, 1:] + flow[:, :-1]) * down[:, 1:-1], axis=0)
            change = change + xp.diff((flow[1:] + flow[:-1]) * across[1:-1], axis=1)
            return xp.maximum(ice + xp.pad(change, 1) + 1e-4 * (bed + ice - 0.3), 1e-3)

        return (library.repeat(step, start, 200) ** 2).sum()

    return 0.002 * rng.random(x.shape), loss


def fibre(library: Library, rng: np.random.Generator) -> Problem:
    """A pulse in a nonlinear fibre, by split steps. The parameters shape its spectrum."""
    xp, n = library.numpy, 1500
    pulse = library.constant(np.fft.fft(1 / np.cosh(np.linspace(-20, 20, n))))
    dispersion = library.constant(np.exp(0.005j * (2 * np.pi * np.fft.fftfreq(n, 40 / n)) ** 2))

    def loss(phases: Any) -> Any:
        def step(field: Any, _: Any) -> Any:
            field = field * xp.exp(0.01j * xp.abs(field) ** 2)
            return xp.fft.ifft(dispersion * xp.fft.fft(field))

        field = library.repeat(step, xp.fft.ifft(pulse * xp.exp(1j * phases)), 150)
        return (xp.abs(field) ** 4).sum()

    return 0.1 * rng.standard_normal(n), loss


def catchments(library: Library, rng: np.random.Generator) -> Problem:
    """Snow, soil and groundwater in 60 catchments, each with parameters of its own."""
    xp, days, n = library.numpy, 3000, 60
    weather = rng.exponential(3, (days, n)), rng.normal(6, 8, (days, n)), rng.random((days, n))
    rows = tuple(map(library.constant, weather))

    def loss(parameters: Any) -> Any:
        melting, capacity, shape, recession = (parameters[i] for i in range(4))

        def step(stores: Any, day: Any) -> Any:
            (snow, soil, ground), (rain, air, _) = stores, day
            melt = xp.minimum(snow, melting * xp.maximum(air, 0))
            water = xp.where(air > 0, rain, 0) + melt
            recharge = water * (soil / capacity) ** shape
            soil = soil + water - recharge - 2 * soil / capacity
            snow = snow + xp.where(air > 0, 0, rain) - melt
            return (snow, soil, ground + recharge - recession * ground), recession * ground

        flows = library.scan(step, (xp.ones(n), 50 * xp.ones(n), xp.ones(n)), rows)[1]
        return ((flows - rows[2]) ** 2).mean()

    return np.array([[3.0], [200], [2], [0.05]]) * rng.uniform(0.8, 1.2, (4, n)), loss


def cloth(library: Library, rng: np.random.Generator) -> Problem:
    """Masses and springs, by the length of each spring at rest."""
    xp, nodes = library.numpy, np.arange(400).reshape(20, 20)
    first = library.constant(np.r_[nodes[1:].ravel(), nodes[:, 1:].ravel()])
    second = library.constant(np.r_[nodes[:-1].ravel(), nodes[:, :-1].ravel()])
    start = library.constant(np.c_[np.indices((20, 20)).reshape(2, -1).T, 0.1 * rng.random(400)])

    def loss(lengths: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            x, v = state
            along = x[first] - x[second]
            length = xp.linalg.norm(along, axis=1)
            pull = (20 * (length - lengths) / length)[:, None] * along
            force = library.added(library.added(-0.1 * v, first, -pull), second, pull)
            v = library.assigned(v + 0.02 * (force - xp.array([0, 0, 1.0])), slice(20), 0)
            return x + 0.02 * v, v

        return library.repeat(step, (start, xp.zeros((400, 3))), 300)[0][:, 2].sum()

    return rng.uniform(0.95, 1.05, 760), loss


def regulator(library: Library, rng: np.random.Generator) -> Problem:
    """Riccati's recursion for 20 states and 4 controls, by the plant's input matrix."""
    xp, plant = library.numpy, library.constant(np.eye(20) + 0.03 * rng.standard_normal((20, 20)))

    def loss(inputs: Any) -> Any:
        def step(cost: Any, _: Any) -> Any:
            gain = xp.linalg.solve(xp.eye(4) + inputs.T @ cost @ inputs, inputs.T @ cost @ plant)
            closed = plant - inputs @ gain
            return xp.eye(20) + gain.T @ gain + closed.T @ cost @ closed

        return xp.trace(library.repeat(step, xp.eye(20), 300))

    return rng.standard_normal((20, 4)), loss


def deblurring(library: Library, rng: np.random.Generator) -> Problem:
    """Richardson and Lucy's iteration on a spectrum, by the instrument's line shape."""
    xp, counts = library.numpy, library.constant(rng.poisson(50, 3000) + 1.0)

    def loss(logs: Any) -> Any:
        line = xp.exp(logs) / xp.exp(logs).sum()

        def step(guess: Any, _: Any) -> Any:
            return guess * xp.correlate(counts / xp.convolve(guess, line, "same"), line, "same")

        return xp.sqrt(library.repeat(step, counts, 60)).sum()

    return 0.1 * rng.standard_normal(31) - np.linspace(-2, 2, 31) ** 2, loss


def orbit(library: Library, rng: np.random.Generator) -> Problem:
    """A satellite round an oblate planet, by its thrust at each step."""
    xp, dt = library.numpy, 0.01

    def gravity(r: Any) -> Any:
        distance = xp.linalg.norm(r)
        bulge = 1.6e-3 / distance**2 * (xp.array([1.0, 1, 3]) - 5 * (r[2] / distance) ** 2)
        return -r / distance**3 * (1 + bulge)

    def loss(thrusts: Any) -> Any:
        def step(state: Any, thrust: Any) -> Any:
            r, v = state
            v = v + dt / 2 * (gravity(r) + thrust)
            r = r + dt * v
            return r, v + dt / 2 * (gravity(r) + thrust)

        r, v = library.loop(step, (xp.array([1.1, 0, 0]), xp.array([0, 0.7, 0.65])), thrusts)
        return (xp.cross(r, v) ** 2).sum() + (thrusts**2).sum()

    return 1e-3 * rng.standard_normal((5000, 3)), loss


def selection(library: Library, rng: np.random.Generator) -> Problem:
    """The frequencies of 256 genotypes under selection and mutation, by their fitness."""
    xp, loci = library.numpy, 8

    def loss(fitness: Any) -> Any:
        def step(shares: Any, _: Any) -> Any:
            cube = (shares * xp.exp(fitness)).reshape((2,) * loci)
            for locus in range(loci):
                cube = 0.99 * cube + 0.01 * xp.flip(cube, locus)
            shares = cube.ravel() / cube.sum()
            return shares, -(shares * xp.log(shares)).sum()

        return library.scan(step, xp.full(2**loci, 2.0**-loci), xp.arange(400))[1].sum()

    return 0.05 * rng.standard_normal(2**loci), loss


def portfolio(library: Library, rng: np.random.Generator) -> Problem:
    """The expected shortfall of a rule for rebalancing 12 assets, over 500 scenarios."""
    xp, returns = library.numpy, library.constant(0.03 * rng.standard_normal((120, 500, 12)))

    def loss(rule: Any) -> Any:
        def step(carry: Any, change: Any) -> Any:
            wealth, trend = carry
            scores = xp.exp(trend @ rule)
            weights = scores / scores.sum(axis=1, keepdims=True)
            return wealth * (1 + (weights * change).sum(axis=1)), 0.8 * trend + change

        wealth = library.loop(step, (xp.ones(500), xp.zeros((500, 12))), returns)[0]
        return -xp.sort(wealth)[:25].mean()

    return rng.standard_normal((12, 12)), loss


def completion(library: Library, rng: np.random.Generator) -> Problem:
    """Multiplicative updates of a nonnegative factorisation, by the weights of the data."""
    data = library.constant(rng.random((150, 100)))
    start = library.constant(rng.random((150, 8))), library.constant(rng.random((8, 100)))

    def loss(weights: Any) -> Any:
        def step(factors: Any, _: Any) -> Any:
            left, right = factors
            left = left * ((weights * data) @ right.T) / ((weights * (left @ right)) @ right.T)
            return left, right * (left.T @ (weights * data)) / (left.T @ (weights * (left @ right)))

        left, right = library.repeat(step, start, 60)
        return ((left @ right - data) ** 2).sum()

    return rng.uniform(0.5, 1, (150, 100)), loss


PROGRAMS: dict[str, Maker] = {
    "glacier on 70x90, 200 steps": glacier,
    "pulse of 1,500 points in a fibre, 150 steps": fibre,
    "60 catchments, 3,000 days": catchments,
    "cloth of 760 springs, 300 steps": cloth,
    "regulator of 20 states, 300 steps": regulator,
    "deblurring 3,000 channels, 60 steps": deblurring,
    "orbit with thrust, 5,000 steps": orbit,
    "selection among 256 genotypes, 400 steps": selection,
    "portfolio in 500 scenarios, 120 steps": portfolio,
    "factorisation of 150x100, 60 steps": completion,
}
