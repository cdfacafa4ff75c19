"""Programs as scientists write them, with no thought of hatchgrad. Each comes with its inputs."""

import cmath
import copy
import functools
import heapq
import math
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from math import cos, sin

import numpy as np
import pandas as pd
from numpy import array, zeros
from scipy.special import erf, gammaln

RNG = np.random.default_rng(11)
PROGRAMS = {}


def run_on(*inputs):
    def enter(function):
        PROGRAMS[function.__name__] = function, inputs
        return function

    return enter


# ---- Lid-driven cavity ----


def pressure_source(b, rho, dt, u, v, dx, dy):
    dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dy)
    cross = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dy) * (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    b[1:-1, 1:-1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * cross - dvdy**2)


def relax_pressure(p, b, dx, dy):
    old = np.empty_like(p)
    for _ in range(4):
        old[:] = p
        across = (old[1:-1, 2:] + old[1:-1, :-2]) * dy**2 + (old[2:, 1:-1] + old[:-2, 1:-1]) * dx**2
        p[1:-1, 1:-1] = (across - dx**2 * dy**2 * b[1:-1, 1:-1]) / (2 * (dx**2 + dy**2))
        p[:, -1], p[0, :], p[:, 0] = p[:, -2], p[1, :], p[:, 1]
        p[-1, :] = 0


@run_on(*RNG.uniform(-0.1, 0.1, (3, 7, 6)), 0.1)
def cavity(u, v, p, nu, rho=1.0, dt=0.01, dx=0.3, dy=0.25):
    b = np.zeros(u.shape)
    for _ in range(3):
        un, vn = u.copy(), v.copy()
        pressure_source(b, rho, dt, u, v, dx, dy)
        relax_pressure(p, b, dx, dy)
        slopes = (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * dx), (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * dy)
        for new, old, slope in zip((u, v), (un, vn), slopes):
            inner, centre = new[1:-1, 1:-1], old[1:-1, 1:-1]
            inner -= dt * un[1:-1, 1:-1] * (centre - old[1:-1, :-2]) / dx
            inner -= dt * vn[1:-1, 1:-1] * (centre - old[:-2, 1:-1]) / dy + dt / rho * slope
            inner += (
                nu * dt * (np.diff(old, 2, 1)[1:-1] / dx**2 + np.diff(old, 2, 0)[:, 1:-1] / dy**2)
            )
            new[0, :] = new[-1, :] = new[:, 0] = new[:, -1] = 0
        u[-1, :] = 1
    return u, v, p


@run_on(RNG.standard_normal((5, 4)))
def gram_schmidt(a):
    m, n = a.shape
    q, r = np.zeros_like(a), np.zeros((n, n), dtype=a.dtype)
    for k in range(n):
        norm = 0.0
        for i in range(m):
            norm += a[i, k] * a[i, k]
        r[k][k] = math.sqrt(norm)
        for i in range(m):
            q[i][k] = a[i][k] / r[k, k]
        for j in range(k + 1, n):
            for i in range(m):
                r[k, j] += q[i, k] * a[i, j]
            for i in range(m):
                a[i, j] -= q[i, k] * r[k, j]
    return q, r


def accelerations(position, mass):
    dx, dy, dz = (position[:, k : k + 1].T - position[:, k : k + 1] for k in range(3))
    inverse_cube = dx**2 + dy**2 + dz**2
    inverse_cube[inverse_cube > 0] = inverse_cube[inverse_cube > 0] ** -1.5
    return np.hstack([(d * inverse_cube) @ mass for d in (dx, dy, dz)])


@run_on(*RNG.standard_normal((2, 5, 3)), RNG.uniform(1, 2, (5, 1)))
def n_body(position, velocity, mass, dt=0.01, steps=4):
    velocity -= np.mean(mass * velocity, axis=0) / np.mean(mass)
    acceleration, energy = accelerations(position, mass), np.ndarray(steps)
    for step in range(steps):
        velocity += acceleration * dt / 2
        position += velocity * dt
        outside = np.abs(position) > 1.5
        velocity[outside] *= -1
        acceleration = accelerations(position, mass)
        velocity += acceleration * dt / 2
        energy[step] = 0.5 * np.sum(mass * velocity**2)
    return position, energy


class Chain:
    def __init__(self, n, stiffness):
        self.state = np.zeros(2 * n)
        self.x, self.v = self.state[:n], self.state[n:]
        self.stiffness, self.history = stiffness, []

    @property
    def force(self):
        force = np.zeros(len(self.x))
        pull = self.stiffness * np.diff(self.x)
        force[:-1] += pull
        force[1:] -= pull
        return force

    def step(self, dt):
        self.v += dt * self.force
        self.x += dt * self.v
        self.history.append(self.state.copy())


class DampedChain(Chain):
    def __init__(self, n, stiffness, damping):
        super().__init__(n, stiffness)
        self.damping = damping

    @property
    def force(self):
        return super().force - self.damping * np.asarray(self.v)


@run_on(RNG.standard_normal(4), RNG.uniform(1, 2, 3), 0.3)
def simulation_with_views(start, stiffness, damping):
    chain = DampedChain(4, stiffness, damping)
    chain.state[:4] = start
    for _ in range(5):
        chain.step(0.1)
    trial = copy.deepcopy(chain)
    trial.state *= 2
    return np.array(chain.history), chain.state, trial.state, trial.x


def joint(theta, d, a, alpha):
    c, s = cos(theta), sin(theta)
    return array(
        [
            [c, -s * cos(alpha), s * sin(alpha), a * c],
            [s, c * cos(alpha), -c * sin(alpha), a * s],
            [0, sin(alpha), cos(alpha), d],
            [0, 0, 0, 1],
        ]
    )


@run_on(RNG.uniform(-1, 1, 3), RNG.uniform(0.5, 1, 3))
def robot_arm(angles, lengths):
    links = [joint(t, 0.1, a, math.pi / (k + 2)) for k, (t, a) in enumerate(zip(angles, lengths))]
    pose = functools.reduce(np.dot, links, np.eye(4))
    x, y, z = pose[:3, 3].tolist()
    return math.dist((x, y, z), (1, 0, 0.5)), math.degrees(math.atan2(y, x)), math.acos(pose[2, 2])


@run_on(RNG.standard_normal(6), RNG.standard_normal(5))
def time_warping(s, t):
    cost = np.full((len(s) + 1, len(t) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(s[i - 1] - t[j - 1]) + best
    return cost[-1, -1]


@run_on(RNG.standard_normal((5, 5)), RNG.standard_normal(5))
def elimination_with_pivots(a, b):
    n = len(b)
    m = np.column_stack((a, b)).astype(float)
    for k in range(n):
        pivot = k + np.argmax(abs(m[k:, k]))
        if pivot != k:
            m[[k, pivot]] = m[[pivot, k]]
        for row in m[k + 1 :]:
            row -= row[k] / m[k, k] * m[k]
    x = zeros(n)
    for k in reversed(range(n)):
        x[k] = (m[k, -1] - m[k, k + 1 : n].dot(x[k + 1 :])) / m[k, k]
    return x


@run_on(0.4, 2.1)
def kepler_orbit(eccentricity, mean_anomaly):
    anomaly, change = float(mean_anomaly), 1.0
    while abs(change) > 1e-14:
        change = anomaly - eccentricity * math.sin(anomaly) - mean_anomaly
        change /= 1 - eccentricity * math.cos(anomaly)
        anomaly -= change
    return math.cos(anomaly) - eccentricity, math.sqrt(1 - eccentricity**2) * math.sin(anomaly)


TIMES = np.r_[np.linspace(0, 3, 7), 3.0]
READINGS = np.sin(TIMES) + 0.1 * RNG.standard_normal(8)


@run_on(np.array([0.2, -0.3]))
def gaussian_process_with_jitter(theta):
    scale, length = np.exp(theta)
    k = scale * np.exp(-0.5 * np.subtract.outer(TIMES, TIMES) ** 2 / length**2)
    k[np.diag_indices_from(k)] -= 1e-3
    for jitter in (0, 1e-6, 1e-4, 1e-1):
        try:
            factor = np.linalg.cholesky(k + jitter * np.eye(len(k)))
            break
        except np.linalg.LinAlgError:
            continue
    white = np.linalg.solve(factor, READINGS)
    return 0.5 * white @ white + np.log(np.diag(factor)).sum()


@run_on(RNG.uniform(1.3, 2.2, 3), RNG.uniform(80, 150, 3))
def thin_film_reflectance(indices, thicknesses):
    spectrum = []
    for wavelength in (450, 550, 650):
        transfer = np.identity(2, dtype=complex)
        for n, d in zip(indices, thicknesses):
            n = complex(n, 0.01)
            phase = 2 * cmath.pi * n * d / wavelength
            layer = np.empty((2, 2), complex)
            layer[0, 0] = layer[1, 1] = cmath.cos(phase)
            layer[0, 1], layer[1, 0] = 1j * cmath.sin(phase) / n, 1j * n * cmath.sin(phase)
            transfer = transfer.dot(layer)
        b, c = transfer @ [1, 1.5]
        spectrum.append(abs((b - c) / (b + c)) ** 2)
    return np.asarray(spectrum)


@dataclass
class Vector:
    x: float = 0.0
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __iter__(self):
        yield float(self.x)
        yield float(self.y)


@dataclass
class Shell:
    velocity: Vector
    position: Vector = field(default_factory=Vector)

    def flight(self, drag, dt=0.1):
        while self.position.y >= 0:
            self.velocity += dt * (Vector(0, -9.81) + drag * abs(self.velocity) * -self.velocity)
            self.position += dt * self.velocity
            yield self.position


@run_on(6.0, 0.8, 0.05)
def projectile(speed, angle, drag):
    path = list(Shell(Vector(speed * math.cos(angle), speed * math.sin(angle))).flight(drag))
    return np.array([tuple(point) for point in path]), max(path, key=lambda point: point.y).x


TRIAL = pd.DataFrame(
    {
        "dose": RNG.uniform(0, 2, 12),
        "age": RNG.integers(20, 70, 12),
        "site": RNG.integers(0, 3, 12),
        "count": RNG.poisson(3, 12),
    },
    index=RNG.permutation(12) + 100,
)


@run_on(np.array([0.3, 0.01]), RNG.standard_normal(3) / 5)
def poisson_regression(slopes, effects):
    rate = np.exp(TRIAL[["dose", "age"]] @ slopes + effects[TRIAL["site"]])
    loglike = TRIAL["count"] * np.log(rate) - rate - gammaln(TRIAL["count"] + 1)
    residuals = (TRIAL["count"] - rate)[TRIAL.age > 30]
    return loglike.sum(), residuals.std(), (slopes[0] * TRIAL.dose).shift(1).mean()


Bar = namedtuple("Bar", "first second area")


@run_on(np.array([[0, 0], [2, 0], [1, 1.2], [3, 1.1]]), RNG.uniform(1, 2, 5))
def truss(nodes, areas):
    ends = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]
    stiffness = np.zeros((8, 8))
    for bar in (Bar(i, j, area) for (i, j), area in zip(ends, areas)):
        direction = nodes[bar.second] - nodes[bar.first]
        length = np.linalg.norm(direction)
        direction /= length
        block = bar.area / length * np.outer(direction, direction)
        dofs = [2 * bar.first, 2 * bar.first + 1, 2 * bar.second, 2 * bar.second + 1]
        stiffness[np.ix_(dofs, dofs)] += np.block([[block, -block], [-block, block]])
    free, load, displacement = np.setdiff1d(range(8), [0, 1, 3]), np.zeros(8), np.zeros(8)
    load[-1] = -1
    displacement[free] = np.linalg.solve(stiffness[free][:, free], load[free])
    return displacement.reshape(-1, 2)


@run_on(RNG.standard_normal(6), 0.7)
def tight_binding(onsite, hopping):
    h = np.diag(onsite)
    for i in range(5):
        h[i + 1, i] = -hopping  # the upper triangle is never filled
    energies, states = np.linalg.eigh(h)
    return energies[:3].sum(), states[:, 0]


@run_on(RNG.uniform(1, 3, 7))
def shortest_path(weights):
    roads = defaultdict(list)
    for (a, b), weight in zip(["ab", "ac", "bc", "bd", "cd", "ce", "de"], weights):
        roads[a].append((b, weight))
    queue, distance = [(0.0, "a")], {}
    while queue:
        so_far, town = heapq.heappop(queue)
        if town not in distance:
            distance[town] = so_far
            for other, weight in roads[town]:
                heapq.heappush(queue, (so_far + weight, other))
    return distance["e"], sum(distance.values())


def rk4(rhs, y0, times):
    y = np.empty((len(times), len(y0)))
    y[0] = y0
    for i, h in enumerate(np.diff(times)):
        k1 = rhs(y[i])
        k2 = rhs(y[i] + h / 2 * k1)
        k3 = rhs(y[i] + h / 2 * k2)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + rhs(y[i] + h * k3))
    return y


def sir(y, *, beta, gamma):
    s, i, _ = y
    return np.array([-beta * s * i, beta * s * i - gamma * i, gamma * i])


@run_on(1.5, 0.4)
def epidemic(beta, gamma):
    times = np.linspace(0, 6, 9)
    y = rk4(functools.partial(sir, beta=beta, gamma=gamma), [0.95, 0.05, 0], times)
    return np.interp([1.1, 4.2], times, y[:, 1]), y[:, 1].max(), np.trapezoid(y[:, 1], times)


@run_on(100.0, 0.03, 0.25)
def american_put(spot, rate, sigma, strike=105, steps=6):
    up = math.exp(sigma * math.sqrt(1 / steps))
    p = (math.exp(rate / steps) - 1 / up) / (up - 1 / up)

    @functools.cache
    def value(step, ups):
        payoff = max(strike - spot * up ** (2 * ups - step), 0)
        if step == steps:
            return payoff
        held = p * value(step + 1, ups + 1) + (1 - p) * value(step + 1, ups)
        return max(payoff, math.exp(-rate / steps) * held)

    d1 = (math.log(spot / strike) + rate + sigma**2 / 2) / sigma
    return value(0, 0), 0.5 * (1 + math.erf(d1 / 2**0.5)), erf(d1)


@run_on(RNG.uniform(0, 1, 9), RNG.uniform(-1, 1, 9))
def particle_in_cell(position, velocity, cells=8):
    density = np.zeros(cells)
    for x in position:
        left = int(x * cells)
        share = x * cells - left
        density[left] += 1 - share
        density[(left + 1) % cells] += share
    spectrum = np.fft.fft(density - density.mean())
    spectrum[1:] /= 2j * np.pi * np.fft.fftfreq(cells, 1 / cells)[1:]
    spectrum.imag[0] = 0
    force = np.fft.ifft(spectrum).real
    velocity += 0.1 * force[np.floor(position * cells).astype(int)]
    return np.mod(position + 0.1 * velocity, 1.0), velocity
