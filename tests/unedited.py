"""Checks a plain NumPy function under the bare transforms against running it on arrays."""

import copy

import numpy as np
from helpers import assert_close, leaves

import hatchgrad as jt


def on_arrays(function, args):
    return leaves(function(*copy.deepcopy(args)))


def _weights(shape, index):
    return np.cos(np.arange(1.0, 1 + np.prod(shape)) + index).reshape(shape)


def loss_of(results):
    """A different weight for every element of every floating result, NaN aside."""
    total = 0.0
    for index, y in enumerate(results):
        y = y if isinstance(y, jt.Var) else np.asarray(y)
        if y.dtype.kind in "fc":
            y = np.where(np.isfinite(y), y, 0) * _weights(y.shape, index)
            total = total + (y.real + 0.5 * y.imag).sum()
    return total


def slope_of(function, args, directions, step):
    def at(t):
        return loss_of(on_arrays(function, [x + t * d for x, d in zip(args, directions)]))

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def _assert_same(results, expected, rtol):
    assert len(results) == len(expected)
    for got, wanted in zip(results, expected):
        assert_close(got, wanted, rtol, atol=1e-14)
        assert np.result_type(getattr(got, "dtype", got)) == np.asarray(wanted).dtype


def check(function, *args, step=1e-5, rtol=1e-11, compiled=True):
    """Values, dtypes and gradients, lazy and compiled. A plan is replayed on other values."""
    rng = np.random.default_rng(0)

    def loss_and_results(*args):
        results = leaves(function(*args))
        return loss_of(results), results

    lazy = jt.grad(loss_and_results, argnums=tuple(range(len(args))), has_aux=True)
    plan, moved = jt.compile(lazy), [x * (1 + 0.02 * rng.random(np.shape(x))) for x in args]
    for run, given in [(lazy, args), (plan, args), (plan, moved)] if compiled else [(lazy, args)]:
        before = copy.deepcopy(given)
        gradients, results = run(*given)
        assert all(np.array_equal(x, old, equal_nan=True) for x, old in zip(given, before))
        _assert_same(results, on_arrays(function, given), rtol)
        for index, gradient in enumerate(gradients):
            directions = [np.zeros_like(x)[()] for x in given]
            directions[index] = rng.standard_normal(np.shape(given[index]))
            terms = gradient.data.real * directions[index]
            error = abs(terms.sum() - slope_of(function, given, directions, step))
            assert error <= 1e-6 * np.abs(terms).sum() + 1e-8, f"the gradient by argument {index}"
