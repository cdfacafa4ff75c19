"""Twenty programs from different fields, each written once for NumPy and for JAX.

Their loops are `scan`s. Each gives an argument and a loss, whose value and gradient are timed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from libraries import Library, Problem

Maker = Callable[[Library, np.random.Generator], Problem]


def maxwell(library: Library, rng: np.random.Generator) -> Problem:
    """Yee's scheme in a periodic box, by the permittivity of each cell."""
    xp, n = library.numpy, 32
    start = [library.constant(x) for x in rng.standard_normal((6, n, n, n))]

    def curl(vector: Any, shift: int) -> list[Any]:
        x, y, z = vector

        def across(field: Any, axis: int) -> Any:
            return xp.roll(field, shift, axis) - field

        return [
            across(z, 1) - across(y, 2),
            across(x, 2) - across(z, 0),
            across(y, 0) - across(x, 1),
        ]

    def loss(permittivity: Any) -> Any:
        def step(fields: Any, _: Any) -> Any:
            electric, magnetic = fields[:3], fields[3:]
            magnetic = [h - 0.4 * c for h, c in zip(magnetic, curl(electric, -1))]
            change = curl(magnetic, 1)
            return [e - 0.4 / permittivity * c for e, c in zip(electric, change)] + magnetic

        return (library.repeat(step, start, 100)[2] ** 2).sum()

    return 1 + rng.random((n, n, n)), loss


def vorticity(library: Library, rng: np.random.Generator) -> Problem:
    """Pseudo-spectral flow in two dimensions, by the initial vorticity."""
    xp, n = library.numpy, 64
    kx, ky = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
    squares = kx**2 + ky**2
    damping = np.exp(-1e-4 * squares) * (squares < (n / 3) ** 2)
    inverse = 1 / np.maximum(squares, 1)
    kx, ky, damping, inverse = map(library.constant, (kx, ky, damping, inverse))

    def loss(initial: Any) -> Any:
        def step(w: Any, _: Any) -> Any:
            u, v = xp.fft.irfft2(1j * ky * inverse * w), xp.fft.irfft2(-1j * kx * inverse * w)
            advection = u * xp.fft.irfft2(1j * kx * w) + v * xp.fft.irfft2(1j * ky * w)
            return damping * (w - 0.01 * xp.fft.rfft2(advection))

        return (xp.fft.irfft2(library.repeat(step, xp.fft.rfft2(initial), 100)) ** 4).sum()

    return rng.standard_normal((n, n)), loss


def kuramoto_sivashinsky(library: Library, rng: np.random.Generator) -> Problem:
    xp, n, dt = library.numpy, 128, 0.02
    k = library.constant(np.fft.rfftfreq(n, 1 / n) / 16)

    def loss(initial: Any) -> Any:
        growth = xp.exp(dt * (k**2 - k**4))

        def step(modes: Any, _: Any) -> Any:
            return growth * (modes - 0.5j * dt * k * xp.fft.rfft(xp.fft.irfft(modes) ** 2))

        return (xp.fft.irfft(library.repeat(step, xp.fft.rfft(initial), 1000)) ** 2).sum()

    return 0.3 * rng.standard_normal(n), loss


def battery(library: Library, rng: np.random.Generator) -> Problem:
    """An equivalent circuit, whose open-circuit voltage is a table that is fitted."""
    xp, knots = library.numpy, library.constant(np.linspace(0, 1, 21))
    logged = np.column_stack([rng.uniform(-1, 1.5, 10_000), rng.normal(3.7, 0.05, 10_000)])
    rows = library.constant(logged)

    def loss(parameters: Any) -> Any:
        resistance, rate, table = parameters[0], parameters[1], parameters[2:]

        def step(carry: Any, row: Any) -> Any:
            charge, polarisation, total = carry
            voltage = xp.interp(charge, knots, table) - resistance * row[0] - polarisation
            polarisation = polarisation + rate * (0.02 * row[0] - polarisation)
            return charge - 3e-4 * row[0], polarisation, total + (voltage - row[1]) ** 2

        return library.loop(step, (0.93, 0.0, 0.0), rows)[2]

    return np.r_[0.05, 0.1, np.linspace(3, 4.2, 21)], loss


def savings(library: Library, rng: np.random.Generator) -> Problem:
    """The endogenous grid method for consumption over a life."""
    xp, assets = library.numpy, library.constant(np.linspace(0.01, 20, 2000))

    def loss(parameters: Any) -> Any:
        patience, aversion, interest = parameters[0], parameters[1], parameters[2]

        def step(consumption: Any, _: Any) -> Any:
            later = xp.interp(interest * assets + 1, assets, consumption)
            now = (patience * interest * later**-aversion) ** (-1 / aversion)
            return xp.interp(assets, assets + now, now)

        return library.repeat(step, assets, 200).mean()

    return np.array([0.95, 2.0, 1.02]), loss


def hidden_markov(library: Library, rng: np.random.Generator) -> Problem:
    xp, n = library.numpy, 200
    observed = library.constant(rng.standard_normal(1000))
    means, start = library.constant(np.linspace(-2, 2, n)), library.constant(np.full(n, 1 / n))

    def loss(logits: Any) -> Any:
        transition = xp.exp(logits) / xp.exp(logits).sum(axis=1, keepdims=True)

        def step(carry: Any, y: Any) -> Any:
            belief = (carry[0] @ transition) * xp.exp(-0.5 * (y - means) ** 2)
            return belief / belief.sum(), carry[1] - xp.log(belief.sum())

        return library.loop(step, (start, 0.0), observed)[1]

    return rng.standard_normal((n, n)), loss


def gray_scott(library: Library, rng: np.random.Generator) -> Problem:
    xp, n = library.numpy, 100
    start = [library.constant(x) for x in (1 - 0.3 * rng.random((n, n)), 0.3 * rng.random((n, n)))]

    def laplacian(u: Any) -> Any:
        padded = xp.pad(u, 1, mode="wrap")
        return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u

    def loss(rates: Any) -> Any:
        def step(fields: Any, _: Any) -> Any:
            u, v = fields
            reaction = u * v * v
            return [
                u + 0.16 * laplacian(u) - reaction + rates[0] * (1 - u),
                v + 0.08 * laplacian(v) + reaction - (rates[0] + rates[1]) * v,
            ]

        return library.repeat(step, start, 300)[1].var()

    return np.array([0.035, 0.06]), loss


def dam_break(library: Library, rng: np.random.Generator) -> Problem:
    """Shallow water by finite volumes with ghost cells, by the height of the bed."""
    xp, n = library.numpy, 500
    start = [
        library.constant(np.where(np.arange(n) < n / 2, 2.0, 1.0)),
        library.constant(np.zeros(n)),
    ]

    def loss(bed: Any) -> Any:
        slope = xp.gradient(bed)

        def step(state: Any, _: Any) -> Any:
            h = xp.concatenate([state[0][:1], state[0], state[0][-1:]])
            q = xp.concatenate([-state[1][:1], state[1], -state[1][-1:]])
            speed = xp.sqrt(q**2 / h**2 + 9.81 * h)
            fastest = 0.5 * (speed[1:] + speed[:-1])

            def faces(flux: Any, conserved: Any) -> Any:
                return 0.5 * (flux[1:] + flux[:-1] - fastest * xp.diff(conserved))

            momentum = xp.diff(faces(q**2 / h + 4.905 * h**2, q)) + 9.81 * state[0] * slope
            return [state[0] - 0.1 * xp.diff(faces(q, h)), state[1] - 0.1 * momentum]

        return (library.repeat(step, start, 1000)[1] ** 2).sum()

    return 0.01 * rng.random(n), loss


def lattice_boltzmann(library: Library, rng: np.random.Generator) -> Problem:
    """Flow through a porous design, with nine velocities."""
    xp, shape = library.numpy, (64, 48)
    velocities = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    shares = np.array([(4 / 9, 1 / 9, 1 / 36)[abs(i) + abs(j)] for i, j in velocities])
    cx, cy = (library.constant(c[:, None, None]) for c in np.array(velocities, float).T)
    weights = library.constant(shares[:, None, None])
    start = library.constant(shares[:, None, None] * np.ones(shape))

    def loss(porosity: Any) -> Any:
        def step(f: Any, _: Any) -> Any:
            density = f.sum(axis=0)
            u = porosity * ((cx * f).sum(axis=0) / density + 1e-3)
            v = porosity * (cy * f).sum(axis=0) / density
            along = 3 * (cx * u + cy * v)
            f = f + 1.2 * (weights * density * (1 + along + along**2 / 2 - 1.5 * (u**2 + v**2)) - f)
            return xp.stack([xp.roll(f[k], c, (0, 1)) for k, c in enumerate(velocities)])

        return (cx * library.repeat(step, start, 100)).sum()

    return rng.uniform(0.9, 1, shape), loss


def star_cluster(library: Library, rng: np.random.Generator) -> Problem:
    xp, n = library.numpy, 64
    masses, positions = map(library.constant, (rng.random(n) / n, rng.standard_normal((n, 3))))

    def loss(velocities: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            x, v = state
            apart = x[None] - x[:, None]
            pull = masses * ((apart**2).sum(axis=2) + 0.01) ** -1.5
            v = v + 0.01 * (pull[..., None] * apart).sum(axis=1)
            return x + 0.01 * v, v

        return xp.sum(library.repeat(step, (positions, velocities), 200)[0] ** 2)

    return 0.3 * rng.standard_normal((n, 3)), loss


def neuron(library: Library, rng: np.random.Generator) -> Problem:
    """Hodgkin and Huxley's membrane, by its three conductances."""
    xp, dt = library.numpy, 0.01
    currents = library.constant(8 + rng.standard_normal(10_000))

    def loss(conductances: Any) -> Any:
        def step(carry: Any, current: Any) -> Any:
            v, m, h, n, total = carry
            opening = 0.1 * (v + 40) / (1 - xp.exp(-(v + 40) / 10))
            m = m + dt * (opening * (1 - m) - 4 * xp.exp(-(v + 65) / 18) * m)
            closing = 1 / (1 + xp.exp(-(v + 35) / 10))
            h = h + dt * (0.07 * xp.exp(-(v + 65) / 20) * (1 - h) - closing * h)
            opening = 0.01 * (v + 55) / (1 - xp.exp(-(v + 55) / 10))
            n = n + dt * (opening * (1 - n) - 0.125 * xp.exp(-(v + 65) / 80) * n)
            ionic = conductances[0] * m**3 * h * (v - 50) + conductances[1] * n**4 * (v + 77)
            v = v + dt * (current - ionic - conductances[2] * (v + 54.4))
            return v, m, h, n, total + v

        return library.loop(step, (-65.0, 0.05, 0.6, 0.32, 0.0), currents)[4]

    return np.array([120.0, 36.0, 0.3]), loss


def heston(library: Library, rng: np.random.Generator) -> Problem:
    """An Asian option under stochastic volatility, by Monte Carlo."""
    xp, dt, paths = library.numpy, 0.004, 4000
    shocks = library.constant(np.sqrt(dt) * rng.standard_normal((250, 2, paths)))

    def loss(parameters: Any) -> Any:
        initial, reversion, level, wobble, correlation = (parameters[i] for i in range(5))

        def step(carry: Any, shock: Any) -> Any:
            price, variance, total = carry
            volatility = xp.sqrt(xp.maximum(variance, 1e-8))
            mixed = correlation * shock[0] + xp.sqrt(1 - correlation**2) * shock[1]
            price = price * xp.exp(volatility * shock[0] - 0.5 * dt * volatility**2)
            variance = variance + reversion * (level - variance) * dt + wobble * volatility * mixed
            return price, variance, total + price

        ones = xp.ones(paths)
        total = library.loop(step, (ones, initial * ones, 0 * ones), shocks)[2]
        return xp.maximum(total / 250 - 1, 0).mean()

    return np.array([0.04, 2.0, 0.05, 0.2, -0.6]), loss


def gated_network(library: Library, rng: np.random.Generator) -> Problem:
    """A recurrent network with dense gates, in single precision."""
    xp, width = library.numpy, 64
    rows = library.constant(rng.standard_normal((300, 8, width), np.float32))
    start = library.constant(np.zeros((8, width), np.float32))

    def loss(weights: Any) -> Any:
        def step(hidden: Any, x: Any) -> Any:
            update = 1 / (1 + xp.exp(-(x @ weights[0] + hidden @ weights[1])))
            reset = 1 / (1 + xp.exp(-(x @ weights[2] + hidden @ weights[3])))
            proposal = xp.tanh(x @ weights[4] + (reset * hidden) @ weights[5])
            return hidden + update * (proposal - hidden)

        return (library.loop(step, start, rows) ** 2).sum()

    return 0.1 * rng.standard_normal((6, width, width), np.float32), loss


def network(library: Library, rng: np.random.Generator) -> Problem:
    """Three layers in single precision. What is timed is a product with the Hessian."""
    xp, width = library.numpy, 128
    x, y = map(library.constant, rng.standard_normal((2, 256, width), np.float32))

    def loss(weights: Any) -> Any:
        hidden = xp.tanh(xp.tanh(x @ weights[0]) @ weights[1])
        return ((hidden @ weights[2] - y) ** 2).mean()

    return 0.1 * rng.standard_normal((3, width, width), np.float32), loss


def renewal(library: Library, rng: np.random.Generator) -> Problem:
    """An epidemic's renewal equation, with a delay in reporting."""
    xp, days = library.numpy, 700
    interval, delay = (np.hanning(n + 2)[1:-1] / np.hanning(n + 2).sum() for n in (20, 14))
    interval, delay = library.constant(interval), library.constant(delay)
    cases = library.constant(rng.poisson(100, days).astype(float))

    def loss(log_rates: Any) -> Any:
        def step(recent: Any, rate: Any) -> Any:
            new = rate * (recent @ interval)
            return xp.concatenate([new[None], recent[:-1]]), new

        infections = library.scan(step, xp.full(20, 100.0), xp.exp(log_rates))[1]
        expected = xp.convolve(infections, delay)[:days]
        roughness = (xp.diff(log_rates) ** 2).sum()
        return (expected - cases * xp.log(expected)).sum() + 50 * roughness

    return 0.05 * rng.standard_normal(days), loss


def ratings(library: Library, rng: np.random.Generator) -> Problem:
    """Elo's ratings over a season, by the rate of learning and the home advantage."""
    xp, teams = library.numpy, 50
    home = rng.integers(0, teams, 10_000)
    away = (home + rng.integers(1, teams, len(home))) % teams
    games = tuple(map(library.constant, (home, away, rng.integers(0, 2, len(home)) * 1.0)))

    def loss(parameters: Any) -> Any:
        def step(carry: Any, game: Any) -> Any:
            (skills, total), (home, away, won) = carry, game
            chance = 1 / (1 + xp.exp(skills[away] - skills[home] - parameters[1]))
            change = parameters[0] * (won - chance)
            skills = library.added(library.added(skills, home, change), away, -change)
            return skills, total - won * xp.log(chance) - (1 - won) * xp.log1p(-chance)

        return library.loop(step, (xp.zeros(teams), 0.0), games)[1]

    return np.array([0.05, 0.2]), loss


def thermostat(library: Library, rng: np.random.Generator) -> Problem:
    """A house with a heat pump, which a `cond` switches."""
    xp, outside = library.numpy, library.constant(5 + 3 * rng.standard_normal(20_000))

    def loss(parameters: Any) -> Any:
        def step(carry: Any, air: Any) -> Any:
            room, wall, bill = carry
            heat = library.cond(
                room < 20,
                lambda: parameters[0] * xp.tanh(20 - room),
                lambda: parameters[1] * (20 - room),
            )
            exchange = parameters[2] * (wall - room)
            return room + heat + exchange, wall + 0.01 * (air - wall) - exchange, bill + heat**2

        return library.loop(step, (19.0, 15.0, 0.0), outside)[2]

    return np.array([1.5, 0.05, 0.03]), loss


def plasma(library: Library, rng: np.random.Generator) -> Problem:
    """Particles in cells, in one dimension, by their initial velocities."""
    xp, cells, n = library.numpy, 128, 10_000
    positions = library.constant(rng.uniform(0, cells, n))

    def loss(velocities: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            x, v = state
            left = xp.floor(x).astype(int) % cells
            right, share = (left + 1) % cells, x - xp.floor(x)
            charge = library.added(library.added(xp.zeros(cells), left, 1 - share), right, share)
            field = xp.cumsum(charge * cells / n - 1)
            field = field - field.mean()
            v = v + 0.05 * ((1 - share) * field[left] + share * field[right])
            return (x + 0.05 * v) % cells, v

        return (library.repeat(step, (positions, velocities), 50)[1] ** 2).mean()

    return rng.standard_normal(n), loss


def transport(library: Library, rng: np.random.Generator) -> Problem:
    """Sinkhorn's iteration in the log domain, by the places of one cloud of points."""
    xp, n = library.numpy, 200
    targets = library.constant(rng.standard_normal((n, 2)))

    def log_sum_exp(a: Any, axis: int) -> Any:
        top = a.max(axis=axis, keepdims=True)
        return top + xp.log(xp.exp(a - top).sum(axis=axis, keepdims=True))

    def loss(points: Any) -> Any:
        cost = ((points[:, None] - targets) ** 2).sum(axis=2) / 0.1

        def step(g: Any, _: Any) -> Any:
            return -log_sum_exp(-log_sum_exp(g - cost, 1) - cost, 0)

        g = library.repeat(step, xp.zeros((1, n)), 50)
        return (xp.exp(g - cost - log_sum_exp(g - cost, 1)) * cost).sum()

    return rng.standard_normal((n, 2)), loss


def oscillators(library: Library, rng: np.random.Generator) -> Problem:
    """Kuramoto's model of a power grid, by the strength of each line."""
    xp, nodes, lines = library.numpy, 300, 1200
    start, end = (library.constant(rng.integers(0, nodes, lines)) for _ in range(2))
    power = library.constant(rng.standard_normal(nodes))

    def loss(strengths: Any) -> Any:
        def step(state: Any, _: Any) -> Any:
            phase, speed = state
            flow = strengths * xp.sin(phase[start] - phase[end])
            net = library.added(library.added(power, start, -flow), end, flow)
            speed = speed + 0.02 * (net - 0.5 * speed)
            return phase + 0.02 * speed, speed

        return (library.repeat(step, (xp.zeros(nodes), xp.zeros(nodes)), 500)[1] ** 2).sum()

    return rng.uniform(0.5, 1.5, lines), loss


PROGRAMS: dict[str, Maker] = {
    "Maxwell on 32x32x32, 100 steps": maxwell,
    "spectral flow on 64x64, 100 steps": vorticity,
    "Kuramoto-Sivashinsky on 128 points, 1,000 steps": kuramoto_sivashinsky,
    "battery with a table, 10,000 steps": battery,
    "savings on 2,000 points, 200 steps": savings,
    "hidden Markov model of 200 states, 1,000 steps": hidden_markov,
    "Gray-Scott on 100x100, 300 steps": gray_scott,
    "dam break in 500 cells, 1,000 steps": dam_break,
    "lattice Boltzmann on 64x48, 100 steps": lattice_boltzmann,
    "64 stars, 200 steps": star_cluster,
    "Hodgkin-Huxley, 10,000 steps": neuron,
    "Heston on 4,000 paths, 250 steps": heston,
    "gated network of width 64, 300 steps": gated_network,
    "Hessian-vector product of a network": network,
    "renewal equation, 700 days": renewal,
    "Elo ratings, 10,000 games": ratings,
    "thermostat, 20,000 steps": thermostat,
    "plasma of 10,000 particles, 50 steps": plasma,
    "Sinkhorn on 200 points, 50 steps": transport,
    "power grid of 1,200 lines, 500 steps": oscillators,
}
# Methods of Library. The other programs take value_and_grad.
DERIVATIVES: dict[Maker, str] = {network: "hessian_product"}
