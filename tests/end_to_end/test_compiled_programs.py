"""Programs as their authors would write them: compiled, against differences of the plain code."""

import math

import numpy as np
import pytest
from scipy.special import erf, logsumexp

import hatchgrad as jt

RNG = np.random.default_rng(0)
RAIN = RNG.exponential(3, 200) * (RNG.random(200) < 0.4)
SYMBOLS = RNG.integers(0, 5, 150)
BONDS = np.array([(i, i + 1) for i in range(39)] + [(i, i + 2) for i in range(38)])


def catchment(parameters):
    """A bucket model of runoff, with snow."""
    capacity, shape, recession, melt = np.exp(parameters)
    snow, soil, flow = 5.0, 0.3 * capacity, np.zeros(len(RAIN))
    for day, rain in enumerate(RAIN):
        thaw = snow * -np.expm1(-melt * (1 + math.sin(day / 58)) / 20)
        snow += 0.1 * rain - thaw
        wet = np.tanh(soil / capacity) ** shape
        soil += (0.9 * rain + thaw) * (1 - wet) - 0.02 * soil
        flow[day] = flow[day - 1] * np.exp(-recession) + wet * (rain + thaw)
    return np.sum(np.log1p(flow) ** 2)


def hidden_markov(logits):
    moves = logits[:, :4] - logsumexp(logits[:, :4], axis=1, keepdims=True)
    emits = logits[:, 4:] - logsumexp(logits[:, 4:], axis=1, keepdims=True)
    alpha = emits[:, SYMBOLS[0]] - np.log(4)
    for symbol in SYMBOLS[1:]:
        alpha = logsumexp(alpha[:, None] + moves, axis=0) + emits[:, symbol]
    return logsumexp(alpha)


def gray_scott(feed):
    def laplacian(z):
        return sum(np.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    u, v = np.ones_like(feed), np.zeros_like(feed)
    v[20:30, 30:45] = 0.25
    for _ in range(25):
        reaction = u * v**2
        u += 0.16 * laplacian(u) - reaction + 0.01 * feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (0.01 * feed + 0.06) * v
    return np.mean(v[::2] ** 2) + np.std(u)


def polymer(steps):
    """Springs, torsions and smeared charges."""
    x = np.cumsum(steps, axis=0)
    lengths = np.linalg.norm(x[BONDS[:, 0]] - x[BONDS[:, 1]], axis=1)
    normals = np.cross(steps[:-1], steps[1:])
    sines = np.einsum("ij,ij->i", np.cross(normals[:-1], normals[1:]), steps[1:-1])
    torsions = np.arctan2(sines, (normals[:-1] * normals[1:]).sum(axis=1))
    r = np.sqrt(((x[:, None] - x) ** 2).sum(-1)[np.triu_indices(len(x), 1)])
    return ((lengths - 1.5) ** 2).sum() + np.cos(3 * torsions).sum() + (erf(r) / r).sum()


PROGRAMS = {
    catchment: np.log([40.0, 2.0, 0.3, 1.0]),
    hidden_markov: RNG.standard_normal((4, 9)),
    gray_scott: 3 + RNG.random((50, 70)),
    polymer: RNG.standard_normal((40, 3)),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_value_gradient_and_curvature(program):
    x = PROGRAMS[program]
    direction, h = np.random.default_rng(1).standard_normal(x.shape), 1e-6
    both = jt.compile(jt.value_and_grad(program))
    value, gradient = both(x)
    np.testing.assert_allclose(value.item(), program(x), 1e-12)
    slope = (program(x + h * direction) - program(x - h * direction)) / (2 * h)
    np.testing.assert_allclose(np.vdot(gradient.data, direction), slope, 1e-5)

    along = jt.compile(lambda x: jt.jvp(jt.grad(program), (x,), (direction,))[1])
    change = (both(x + h * direction)[1].data - both(x - h * direction)[1].data) / (2 * h)
    np.testing.assert_allclose(along(x).data, change, atol=1e-5 * abs(change).max())
