"""Models with Python loops, as scientists write them. None knows about hatchgrad.

Each function takes a scale for its number of steps, and returns a loss and a starting point.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, signal, spatial, special

Model = tuple[Callable[[Any], Any], Any]

# ---- Scalars ----


def water_balance(scale: float = 1) -> Model:
    rng, n = np.random.default_rng(0), int(100_000 * scale)
    rain = rng.exponential(6, n) * (rng.random(n) < 0.4)
    demand, observed = 2 + np.sin(np.arange(n) / 58), rng.gamma(2, 0.5, n)

    def loss(p: Any) -> Any:
        capacity, shape, fast, slow = p
        soil, ground, flows = 50.0, 10.0, np.zeros(n)
        for t in range(n):
            recharge = rain[t] * (soil / capacity) ** shape
            soil += rain[t] - recharge
            soil -= min(soil, demand[t] * soil / capacity)
            if soil > capacity:
                recharge += soil - capacity
                soil = capacity
            ground += (1 - fast) * recharge
            flows[t] = fast * recharge + slow * ground
            ground -= slow * ground
        return np.mean((flows - observed) ** 2)

    return loss, np.array([120.0, 2.1, 0.3, 0.05])


def newton_in_cells(scale: float = 1) -> Model:
    radiation = np.random.default_rng(1).uniform(100, 600, int(15_000 * scale)).tolist()

    def loss(p: Any) -> Any:
        conductance, wetness, total = float(p[0]), float(p[1]), 0.0
        for heat in radiation:
            warming = 0.0
            for _ in range(30):
                vapour = 60 * wetness * math.exp(0.06 * warming)
                step = (conductance * warming + vapour - heat) / (conductance + 0.06 * vapour)
                warming -= step
                if abs(step) < 1e-9:
                    break
            total += (warming - 8) ** 2
        return total / len(radiation)

    return loss, np.array([20.0, 1.2])


def implied_volatilities(scale: float = 1) -> Model:
    rng, n = np.random.default_rng(2), int(2200 * scale)
    quotes = list(zip(rng.uniform(90, 110, n).tolist(), rng.uniform(0.5, 2, n).tolist()))

    def normal(x: Any) -> Any:
        return 0.5 * (1 + math.erf(x / math.sqrt(2)))

    def call_price(strike: Any, years: Any, rate: Any, volatility: Any) -> Any:
        spread = volatility * math.sqrt(years)
        d = (math.log(100 / strike) + rate * years) / spread + spread / 2
        return 100 * normal(d) - strike * math.exp(-rate * years) * normal(d - spread)

    def implied(strike: Any, years: Any, rate: Any, price: Any) -> Any:
        return optimize.brentq(lambda v: call_price(strike, years, rate, v) - price, 0.01, 3.0)

    def loss(p: Any) -> Any:
        rate, premium = p
        total = 0.0
        for strike, years in quotes:
            price = max(100 - strike, 0) + premium * math.sqrt(years)
            total += (implied(strike, years, rate, price) - 0.25) ** 2
        return total

    return loss, np.array([0.02, 9.0])


def pendulum(scale: float = 1) -> Model:
    def loss(p: Any) -> Any:
        stiffness, damping, angle = p
        speed, dt = 0.0, 1e-4
        for _ in range(int(100_000 * scale)):
            speed -= dt * (stiffness * math.sin(angle) + damping * speed)
            angle += dt * speed
        return angle**2 + speed**2

    return loss, np.array([9.8, 0.02, 1.0])


def volatility_model(scale: float = 1) -> Model:
    returns = np.random.default_rng(3).standard_normal(int(50_000 * scale))

    def loss(p: Any) -> Any:
        variance = np.empty(len(returns))
        variance[0] = 1.0
        for t in range(1, len(returns)):
            variance[t] = p[0] + p[1] * returns[t - 1] ** 2 + p[2] * variance[t - 1]
        return 0.5 * np.sum(np.log(variance) + returns**2 / variance)

    return loss, np.array([0.1, 0.1, 0.8])


def epidemic(scale: float = 1) -> Model:
    def rates(state: Any, contact: Any, recovery: Any) -> Any:
        susceptible, infected = state
        infections = contact * susceptible * infected
        return -infections + 0.002 * (1 - susceptible), infections - recovery * infected

    def loss(p: Any) -> Any:
        parameters = {"contact": p[0], "recovery": p[1]}
        state, history = (0.99, 0.01), []
        for day in range(int(30_000 * scale)):
            contact = parameters["contact"] * (1 + 0.1 * np.cos(day / 580))
            change = rates(state, contact, parameters["recovery"])
            state = tuple(x + 0.1 * dx for x, dx in zip(state, change))
            history.append(state[1])
        return np.sum((np.array(history) - 0.02) ** 2)

    return loss, np.array([0.4, 0.1])


def soft_alignment(scale: float = 1) -> Model:
    rng = np.random.default_rng(4)
    target = rng.standard_normal(int(200 * scale))

    def loss(series: Any) -> Any:
        cost = np.full((len(series) + 1, len(target) + 1), 1e3)
        cost[0, 0] = 0
        for i in range(1, len(series) + 1):
            for j in range(1, len(target) + 1):
                best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
                cost[i, j] = (series[i - 1] - target[j - 1]) ** 2 + best
        return cost[-1, -1]

    return loss, rng.standard_normal(200)


# ---- Short arrays ----


@dataclass
class Disc:
    position: Any
    velocity: Any

    def push(self, force: Any, dt: float) -> None:
        self.velocity += dt * force


def bouncing_discs(scale: float = 1) -> Model:
    rng = np.random.default_rng(5)
    places = [np.array([1.1 * i, 0.6 + rng.random()]) for i in range(6)]

    def loss(p: Any) -> Any:
        stiffness, drag, dt = p[0], p[1], 2e-3
        discs = [Disc(x.copy(), np.array([p[2] * (2.5 - i), 0.0])) for i, x in enumerate(places)]
        for _ in range(int(500 * scale)):
            for i, a in enumerate(discs):
                for b in discs[i + 1 :]:
                    gap = a.position - b.position
                    distance = np.linalg.norm(gap)
                    if distance < 1:
                        force = stiffness * (1 - distance) * gap / distance
                        a.push(force, dt)
                        b.push(-force, dt)
            for a in discs:
                floor = stiffness * max(0.5 - a.position[1], 0.0)
                a.push(np.array([0.0, floor - 9.8]) - drag * a.velocity, dt)
                a.position = a.position + dt * a.velocity
        return sum(np.dot(a.position, a.position) for a in discs)

    return loss, np.array([300.0, 0.2, 0.5])


def kalman_filter(scale: float = 1) -> Model:
    seen = np.cumsum(np.random.default_rng(6).standard_normal((int(10_000 * scale), 2)), axis=0)
    motion, sensor = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)

    def loss(p: Any) -> Any:
        drift, noise = np.diag(np.exp(p[:4])), np.diag(np.exp(p[4:]))
        x, covariance, total = np.zeros(4), np.eye(4), 0.0
        for z in seen:
            x = motion @ x
            covariance = motion @ covariance @ motion.T + drift
            surprise = z - sensor @ x
            spread = sensor @ covariance @ sensor.T + noise
            gain = covariance @ sensor.T @ np.linalg.inv(spread)
            x = x + gain @ surprise
            covariance = (np.eye(4) - gain @ sensor) @ covariance
            total += surprise @ np.linalg.solve(spread, surprise) + np.log(np.linalg.det(spread))
        return 0.5 * total

    return loss, np.array([-0.5, -0.4, -3.0, -2.8, -1.0, -0.9])


def reacting_rod(scale: float = 1) -> Model:
    start = np.exp(-(np.linspace(-4, 4, 200) ** 2))

    def loss(p: Any) -> Any:
        u = start.copy()
        for _ in range(int(8000 * scale)):
            curvature = u[2:] - 2 * u[1:-1] + u[:-2]
            u[1:-1] += p[0] * curvature + 1e-3 * p[1] * u[1:-1] * (1 - u[1:-1])
            u[0], u[-1] = u[1], u[-2]
        return np.sum((u - 0.5) ** 2)

    return loss, np.array([0.2, 0.3])


def hidden_markov(scale: float = 1) -> Model:
    seen = np.random.default_rng(7).standard_normal(int(10_000 * scale))

    def loss(p: Any) -> Any:
        moves = special.softmax(p[:25].reshape(5, 5), axis=1)
        belief, total = np.full(5, 0.2), 0.0
        for y in seen:
            belief = (belief @ moves) * np.exp(-0.5 * (y - p[25:]) ** 2)
            evidence = belief.sum()
            belief /= evidence
            total -= np.log(evidence)
        return total

    return loss, np.random.default_rng(7).standard_normal(30)


def runge_kutta(scale: float = 1) -> Model:
    def slope(y: Any, p: Any) -> Any:
        prey, hunters = y
        return np.array([p[0] * prey - p[1] * prey * hunters, p[2] * prey * hunters - hunters])

    def loss(p: Any) -> Any:
        n, h = int(4000 * scale), 0.005
        path = np.zeros((n + 1, 2))
        path[0] = 1.0, 0.5
        for i in range(n):
            y = path[i]
            k1 = slope(y, p)
            k2 = slope(y + h / 2 * k1, p)
            k3 = slope(y + h / 2 * k2, p)
            k4 = slope(y + h * k3, p)
            path[i + 1] = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return np.mean((path - 1) ** 2)

    return loss, np.array([1.1, 0.9, 0.8])


def traffic(scale: float = 1) -> Model:
    start = 0.4 + 0.3 * np.sin(np.linspace(0, 2 * np.pi, 100, endpoint=False))

    def loss(p: Any) -> Any:
        density, delay = start, 0.0
        for _ in range(int(3000 * scale)):
            flow = p[0] * density * (1 - density / p[1])
            supply = np.where(density > p[1] / 2, flow, p[0] * p[1] / 4)
            flux = np.minimum(np.clip(p[0] * density, 0, p[0] * p[1] / 4), np.roll(supply, -1))
            density = density - 0.2 * (flux - np.roll(flux, 1))
            delay += np.mean(density**2)
        return delay

    return loss, np.array([1.0, 1.1])


def small_signals(scale: float = 1) -> Model:
    rng = np.random.default_rng(8)
    frames, anchors = rng.standard_normal((int(1500 * scale), 16)), rng.random((3, 2))

    def loss(p: Any) -> Any:
        total = 0.0
        for frame in frames:
            smooth = signal.lfilter(p[:2], [1.0, p[2]], frame)
            power = np.abs(np.fft.rfft(smooth)) ** 2
            points = power[:8].reshape(4, 2) / 100
            total += spatial.distance.cdist(points, anchors).sum()
        return total

    return loss, np.array([0.5, 0.3, -0.4])


PROGRAMS = (
    *(water_balance, newton_in_cells, implied_volatilities, pendulum, volatility_model, epidemic),
    *(soft_alignment, bouncing_discs, kalman_filter, reacting_rod, hidden_markov, runge_kutta),
    *(traffic, small_signals),
)

# ---- Large arrays ----


def reacting_plate(steps: int) -> Model:
    start = np.random.default_rng(9).random((220, 220))

    def loss(p: Any) -> Any:
        u = start
        for _ in range(steps):
            around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
            u = u + p[0] * (around - 4 * u) + 1e-3 * p[1] * np.tanh(u) * (1 - u)
        return np.mean(u**2)

    return loss, np.array([0.1, 0.3])
