"""Any view of a tracked array reads and writes the elements that NumPy's does."""

import random

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt


def random_view(x, pick):
    """Each step is written so that it runs on both kinds of array."""
    for _ in range(pick.randint(1, 4)):
        step, factors = pick.randrange(6), [n for n in range(1, x.size + 1) if x.size % n == 0]
        if step == 0 and x.ndim:
            x = x.transpose(pick.sample(range(x.ndim), x.ndim))
        elif step == 1 and x.size:
            x = x.reshape(pick.choice(factors), -1, order=pick.choice("CF"))
        elif step == 2:
            x = x.ravel(pick.choice("CFK"))[pick.randrange(3) :]
        elif step == 3 and x.dtype == complex:
            is_dense = x.ndim and x.flags.c_contiguous
            x = pick.choice([x.real, x.imag, x.view(float) if is_dense else x])
        else:
            cuts = (slice(pick.choice([None, 1]), None, pick.choice([1, 2, -1])) for _ in x.shape)
            x = x[(*cuts, ...)]
    return x


def scramble(x, seed):
    pick = random.Random(seed)
    memory = np.zeros((4, 3, 6), pick.choice([float, complex]), pick.choice("CF"))
    memory = memory if pick.random() < 0.7 else np.empty_like(memory.transpose(1, 0, 2))
    memory[...] = x.reshape(memory.shape)
    views = [random_view(memory, pick) for _ in range(3)]
    for view in views * 2:
        view *= x[0] + np.arange(view.size).reshape(view.shape) / 50
        if view.size:
            view[(0,) * view.ndim] += x[1]
    return memory, *views


@pytest.mark.parametrize("seeds", range(0, 300, 75))
def test_random_chains_of_views(seeds):
    x = np.linspace(0.5, 1.5, 72)
    for seed in range(seeds, seeds + 75):
        for got, expected in zip(jt.differentiable(scramble)(jt.array(x), seed), scramble(x, seed)):
            assert_close(got, expected)
