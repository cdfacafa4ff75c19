"""Whole programs, each written once for every library. Each takes its sizes first."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from libraries import Library, Problem


def kalman_likelihood(steps: int, library: Library, rng: np.random.Generator) -> Problem:
    """Three states and two sensors. The parameters are the dynamics and the logs of two noises."""
    xp, linalg, constant = library.xp, library.xp.linalg, library.constant
    observations, sensor = (constant(rng.standard_normal(dims)) for dims in ((steps, 2), (2, 3)))
    start, eye_2, eye_3 = map(constant, (np.zeros(3), np.eye(2), np.eye(3)))

    def loss(parameters: Any) -> Any:
        dynamics = parameters[:9].reshape(3, 3)
        drift, noise = xp.exp(parameters[9]) * eye_3, xp.exp(parameters[10]) * eye_2

        def step(state: Any, y: Any) -> Any:
            mean, covariance, total = state
            mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + drift
            surprise, expected = y - sensor @ mean, sensor @ covariance @ sensor.T + noise
            gain = linalg.solve(expected, sensor @ covariance).T
            misfit = surprise @ linalg.solve(expected, surprise) + linalg.slogdet(expected)[1].sum()
            return mean + gain @ surprise, covariance - gain @ sensor @ covariance, total + misfit

        return library.loop(step, (start, eye_3, 0.0), observations)[2]

    dynamics = 0.8 * np.eye(3) + 0.05 * rng.standard_normal((3, 3))
    return np.append(dynamics, [-2.0, -0.5]), loss


def runge_kutta(steps: int, library: Library, rng: np.random.Generator) -> Problem:
    """Fits the rates of a food chain of three species to observations at every step."""
    xp, dt = library.xp, 0.01
    observations = library.constant(1 + 0.1 * rng.standard_normal((steps, 3)))
    start = library.constant(np.array([1.0, 0.8, 0.6]))

    def loss(rates: Any) -> Any:
        def slope(state: Any) -> Any:
            grass, hares, foxes = state[0], state[1], state[2]
            return xp.stack(
                [
                    grass * (rates[0] - grass) - rates[1] * grass * hares,
                    hares * (rates[1] * grass - rates[2]) - rates[3] * hares * foxes,
                    foxes * (rates[3] * hares - rates[4]),
                ]
            )

        def step(carry: Any, observed: Any) -> Any:
            state, total = carry
            k1 = slope(state)
            k2 = slope(state + dt / 2 * k1)
            k3 = slope(state + dt / 2 * k2)
            k4 = slope(state + dt * k3)
            state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return state, total + xp.sum((state - observed) ** 2)

        return library.loop(step, (start, 0.0), observations)[1]

    return np.array([2.0, 1.0, 0.4, 0.7, 0.5]), loss


def garch(steps: int, library: Library, rng: np.random.Generator) -> Problem:
    xp, returns = library.xp, library.constant(rng.standard_t(6, steps))

    def loss(parameters: Any) -> Any:
        mean, floor, reaction, memory = (parameters[i] for i in range(4))

        def step(carry: Any, observed: Any) -> Any:
            variance, total = carry
            shock = (observed - mean) ** 2
            total = total + 0.5 * (xp.log(variance) + shock / variance)
            return floor + reaction * shock + memory * variance, total

        return library.loop(step, (1.0, 0.0), returns)[1]

    return np.array([0.05, 0.1, 0.1, 0.85]), loss


def lstm(steps: int, width: int, library: Library, rng: np.random.Generator) -> Problem:
    """Two layers with diagonal weights predict the next of a sequence of bit vectors."""
    xp, bits = library.xp, rng.integers(0, 2, (steps + 1, width)).astype(float)
    pairs = library.constant(np.stack([bits[:-1], bits[1:]], axis=1))
    zeros = library.constant(np.zeros(width))

    def sigmoid(x: Any) -> Any:
        return 1 / (1 + xp.exp(-x))

    def layer(weights: Any, state: Any, x: Any) -> Any:
        hidden, cell = state
        forget, keep = (
            sigmoid(x * weights[0] + weights[4]),
            sigmoid(hidden * weights[1] + weights[5]),
        )
        show, change = (
            sigmoid(x * weights[2] + weights[6]),
            xp.tanh(hidden * weights[3] + weights[7]),
        )
        cell = cell * forget + keep * change
        return show * xp.tanh(cell), cell

    def loss(weights: Any) -> Any:
        def step(carry: Any, pair: Any) -> Any:
            first, second, total = carry
            first = layer(weights[:8], first, pair[0] * weights[16])
            second = layer(weights[8:16], second, first[0])
            scores = second[0] * weights[17] + weights[18]
            logs = scores - xp.log(xp.exp(scores).sum() + 2)
            return first, second, total - (pair[1] * logs).sum()

        return library.loop(step, ((zeros, zeros), (zeros, zeros), 0.0), pairs)[2] / steps

    return rng.uniform(0, 1, (19, width)), loss


def wave(steps: int, side: int, library: Library, rng: np.random.Generator) -> Problem:
    """The misfit along a line of receivers, by the field of speeds. The edges are fixed."""
    xp, axis = library.xp, np.linspace(-1, 1, side)
    pulse = library.constant(np.exp(-60 * (axis[:, None] ** 2 + axis**2)))
    recorded = library.constant(0.01 * rng.standard_normal((steps, side)))

    def loss(speed: Any) -> Any:
        courant = (0.4 * speed) ** 2

        def step(carry: Any, heard: Any) -> Any:
            before, u, total = carry
            inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            after = 2 * u - before + courant * xp.pad(inner, 1)
            return u, after, total + ((after[5] - heard) ** 2).sum()

        return library.loop(step, (pulse, pulse, 0.0), recorded)[2]

    return 1 + 0.1 * rng.random((side, side)), loss


def pulses(steps: int, levels: int, library: Library, rng: np.random.Generator) -> Problem:
    """Quantum control: the infidelity of a state after piecewise constant Hamiltonians."""
    xp, parts = library.xp, rng.standard_normal((2, 3, levels, levels))
    terms = parts[0] + 1j * parts[1]
    drift, *controls = map(library.constant, terms + terms.conj().swapaxes(1, 2))
    start = library.constant(np.eye(levels, dtype=complex)[0])

    def loss(amplitudes: Any) -> Any:
        first, second = amplitudes[:, 0, None, None], amplitudes[:, 1, None, None]
        turns = library.expm(-0.02j * (drift + first * controls[0] + second * controls[1]))
        state = library.loop(lambda state, turn: turn @ state, start, turns)
        return 1 - xp.abs(state[-1]) ** 2

    return rng.standard_normal((steps, 2)), loss


def gaussian_mixture(
    points: int, dimensions: int, components: int, library: Library, rng: np.random.Generator
) -> Problem:
    """A component has a weight, a mean, and the triangular factor of its precision."""
    xp, d = library.xp, dimensions
    x, below, eye = map(
        library.constant, (rng.standard_normal((points, d)), np.tri(d, k=-1), np.eye(d))
    )

    def log_sum_exp(a: Any) -> Any:
        top = a.max(axis=0)
        return top + xp.log(xp.exp(a - top).sum(axis=0))

    def loss(parameters: Any) -> Any:
        weights, means = parameters[:, 0], parameters[:, 1 : 1 + d]
        log_scales = parameters[:, 1 + d : 1 + 2 * d]
        lower = parameters[:, 1 + 2 * d :].reshape(components, d, d)
        factors = lower * below + xp.exp(log_scales)[:, :, None] * eye
        whitened = xp.einsum("kij,knj->kni", factors, x - means[:, None, :])
        logs = (weights + log_scales.sum(axis=1))[:, None] - 0.5 * (whitened**2).sum(axis=2)
        return log_sum_exp(logs).sum() - points * log_sum_exp(weights) - 0.5 * (factors**2).sum()

    return 0.1 * rng.standard_normal((components, 1 + 2 * d + d * d)), loss


def camera(observations: int, library: Library, rng: np.random.Generator) -> Problem:
    """One observation of bundle adjustment: 11 numbers for the camera, a point, and a weight."""
    xp = library.xp

    def project(given: Any) -> Any:
        turn, focus, centre = given[:3], given[6], given[7:9]
        ray, angle = given[11:14] - given[3:6], xp.sqrt((turn**2).sum())
        axis, cosine = turn / angle, xp.cos(angle)
        ray = (
            ray * cosine + xp.cross(axis, ray) * xp.sin(angle) + axis * (axis @ ray) * (1 - cosine)
        )
        flat = ray[:2] / ray[2]
        radius = (flat**2).sum()
        distortion = 1 + given[9] * radius + given[10] * radius**2
        return given[14] * (flat * distortion * focus + centre)

    given = 0.2 * rng.standard_normal((observations, 15))
    given[:, 13] += 5
    return given, project


def tetrahedra(elements: int, library: Library, rng: np.random.Generator) -> Problem:
    """The neo-Hookean energy of one element, by its four corners."""
    xp, rest = library.xp, np.vstack([np.zeros(3), np.eye(3)]) + 0.1 * rng.random((4, 3))
    to_rest = library.constant(np.linalg.inv((rest[1:] - rest[0]).T))

    def energy(corners: Any) -> Any:
        deformation = (corners[1:] - corners[0]).T @ to_rest
        log_volume = xp.log(xp.linalg.det(deformation))
        return 0.5 * ((deformation**2).sum() - 3) - log_volume + 2 * log_volume**2

    return rest + 0.05 * rng.standard_normal((elements, 4, 3)), energy


def pair_potential(pairs: int, library: Library, rng: np.random.Generator) -> Problem:
    """Lennard-Jones, over a list with 30 neighbours for each atom."""
    atoms = pairs // 30
    side, first = round(atoms ** (1 / 3)) + 1, np.repeat(np.arange(atoms), 30)
    i, j = map(library.constant, (first, (first + rng.integers(1, 500, len(first))) % atoms))

    def energy(positions: Any) -> Any:
        squares = ((positions[i] - positions[j]) ** 2).sum(axis=1)
        sixth = (1 / squares) ** 3
        return 4 * (sixth**2 - sixth).sum()

    lattice = np.indices((side,) * 3).reshape(3, -1).T[:atoms]
    return 1.1 * lattice + 0.05 * rng.standard_normal((atoms, 3)), energy


def student_t(
    observations: int, groups: int, library: Library, rng: np.random.Generator
) -> Problem:
    """The log density of a regression with an intercept for each group, and heavy tails."""
    xp, gammaln = library.xp, library.gammaln
    group = library.constant(rng.integers(0, groups, observations))
    x, y = (library.constant(rng.standard_normal(observations)) for _ in range(2))

    def density(parameters: Any) -> Any:
        mean, slope, offsets = parameters[0], parameters[1], parameters[5:]
        spread, scale, freedom = (xp.exp(parameters[i]) for i in (2, 3, 4))
        z = (y - (mean + spread * offsets)[group] - slope * x) / scale
        norm = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - xp.log(freedom * np.pi) / 2
        likelihood = norm - xp.log(scale) - (freedom + 1) / 2 * xp.log1p(z**2 / freedom)
        return likelihood.sum() - 0.5 * (parameters**2).sum()

    return 0.3 * rng.standard_normal(5 + groups), density


class Program(NamedTuple):
    make: Callable[[Library, np.random.Generator], Problem]
    derivative: str  # a method of Library
    target: float  # for our time over jax.jit's


GRADIENT = "value_and_grad"
PROGRAMS = {
    "Kalman likelihood, 5,000 steps": Program(partial(kalman_likelihood, 5000), GRADIENT, 0.15),
    "Kalman Hessian, 1,000 steps": Program(partial(kalman_likelihood, 1000), "hessian", 0.2),
    "RK4, 3,000 steps": Program(partial(runge_kutta, 3000), GRADIENT, 0.2),
    "GARCH, 20,000 steps": Program(partial(garch, 20_000), GRADIENT, 1.0),
    "LSTM of width 14, 2,000 steps": Program(partial(lstm, 2000, 14), GRADIENT, 0.4),
    "wave on 160x160, 800 steps": Program(partial(wave, 800, 160), GRADIENT, 0.5),
    "1,000 complex 4x4 expm": Program(partial(pulses, 1000, 4), GRADIENT, 0.3),
    "Gaussian mixture": Program(partial(gaussian_mixture, 1000, 20, 25), GRADIENT, 0.6),
    "50,000 camera Jacobians": Program(partial(camera, 50_000), "jacobians", 0.2),
    "30,000 element Hessians": Program(partial(tetrahedra, 30_000), "hessians", 0.3),
    "240,000 pairs": Program(partial(pair_potential, 240_000), GRADIENT, 0.6),
    "Student-t density": Program(partial(student_t, 800, 40), GRADIENT, 0.25),
}
