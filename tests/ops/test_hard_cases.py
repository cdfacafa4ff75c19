"""Elementwise ops and reductions at points where derivatives are easy to get wrong."""

import numpy as np
import pytest
import scipy.special
from helpers import assert_close, derivatives_in_both_modes, numeric_gradient

import hatchgrad as jt

norm, inf = np.linalg.norm, np.inf
CASES = {
    "unselected branch": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4], [0, 0.25]),
    "unselected by maximum": (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "unselected by max": (lambda x: np.sqrt(x).max(), [0, 4], [0, 0.25]),
    "unused element": (lambda x: (x / np.array([1, 0]))[0], [1, 1], [1, 0]),
    "unused logarithm": (lambda x: np.log(x)[1], [0, 2], [0, 0.5]),
    "infinite logaddexp": (lambda x: np.logaddexp(np.logaddexp(x - inf, x - inf), x), 0.5, 1),
    "expm1 tail": (np.expm1, -40, np.exp(-40)),
    "tanh tail": (np.tanh, 30, 4 * np.exp(-60)),
    "sigmoid tail": (jt.sigmoid, 50, np.exp(-50)),
    "expit tail": (scipy.special.expit, 50, np.exp(-50)),
    "log_ndtr tail": (scipy.special.log_ndtr, -1e8, 1e8),
    "huge arcsinh": (np.arcsinh, 1e200, 1e-200),
    "huge arccosh": (np.arccosh, 1e200, 1e-200),
    "huge quotient": (lambda x: 1e200 / x, 1e200, -1e-200),
    "huge norm": (norm, [3e200, 4e200], [0.6, 0.8]),
    "tiny norm": (norm, [3e-200, 4e-200], [0.6, 0.8]),
    "huge 3-norm": (lambda x: norm(x, 3), [1e200, 1e200], [2 ** (-2 / 3)] * 2),
    "huge hypot": (lambda x: np.hypot(*x), [3e200, 4e200], [0.6, 0.8]),
    "huge std": (np.std, [1e200, 3e200], [-0.5, 0.5]),
    "huge arctan2": (lambda x: np.arctan2(x[0], x[1]), [3e200, 4e200], [1.6e-201, -1.2e-201]),
    "powers at zero": (lambda x: x ** np.array([0, 1, 2]), 0, 1),
    "exponent at zero base": (lambda y: 0.0**y, 2, 0),
    "squared norm at zero": (lambda x: norm(x) ** 2, [0, 0], [0, 0]),
    "3-norm at zero": (lambda x: norm(x, 3), [0, 0], [0, 0]),
    "variance by std": (lambda x: np.std(x) ** 2, [1, 1], [0, 0]),
    "abs of complex zero": (lambda x: abs(x[0] + 1j * x[1]), [0, 0], [0, 0]),
    "prod with a zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "prod with two zeros": (np.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod with a zero": (np.cumprod, [2, 0, 3], [1, 8, 0]),
    "tied maxima": (np.max, [3, 1, 3], [0.5, 0, 0.5]),
    "tied maximum": (lambda x: np.maximum(*x), [3, 3], [0.5, 0.5]),
    "masked logsumexp": (jt.logsumexp, [-inf, 0, 0], [0, 0.5, 0.5]),
    "sinc by hand": (lambda x: np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x)), 0, 0),
}


@pytest.mark.parametrize(("function", "point", "expected"), CASES.values(), ids=CASES)
def test_gradient_in_both_modes(function, point, expected):
    for gradient in derivatives_in_both_modes(lambda x: function(x).sum(), np.array(point, float)):
        np.testing.assert_allclose(gradient, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda x: x ** np.array([0, 1, 2]), 0.0, 2),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1.0, 4.0], [[0, 0], [0, -1 / 32]]),
        (np.prod, [0.0, 0.0, 3.0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (np.sinc, 0.0, -(np.pi**2) / 3),
        (np.tanh, 1000.0, 0),
        (jt.sigmoid, 0.0, 0),
    ],
)
def test_second_derivative_in_both_modes(function, point, expected):
    point, gradient = np.array(point), jt.grad(lambda x: function(x).sum())
    assert_close(jt.hessian(lambda x: function(x).sum())(point), expected)
    assert_close(jt.jvp(gradient, (point,), (np.ones_like(point),))[1], np.sum(expected, -1))


def test_the_zero_rule_hides_no_derivative():
    assert jt.grad(lambda x: np.cbrt(x) ** 3)(0.0).item() == pytest.approx(1)
    assert jt.grad(np.sqrt)(0.0).item() == inf  # a derivative that is used still shows


def test_float32_logsumexp_of_large_values():
    assert_close(jt.grad(jt.logsumexp)(np.array([1e8, 1e8], np.float32)), [0.5, 0.5])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((10**6, 2), 0),
        ((2, 10**6), 1),
        ((10**5, 20), 0),
        ((1000, 3, 1000), (0, 2)),
        ((3 * 10**6,), 0),
    ],
)
def test_float32_sums_are_pairwise_along_every_axis(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    exact = x.sum(axis, dtype=float)
    assert_close(jt.array(x).sum(axis), exact, 1e-5)
    assert_close(jt.array(x.T).T.sum(axis), exact, 1e-5)
    offset = jt.zeros(np.sum(x, axis, keepdims=True).shape, "float32")
    assert_close(jt.grad((offset + x) * x, offset).reshape(exact.shape), exact, 1e-5)


def stft_magnitude(signal):
    frames = np.stack([signal[start : start + 16] for start in range(0, 33, 8)])
    return np.abs(np.fft.rfft(frames * np.hanning(16))).sum()


def test_stft_magnitude():
    assert not jt.grad(stft_magnitude)(np.zeros(48)).data.any()
    tone = np.sin(0.9 * np.arange(48))
    assert_close(jt.grad(stft_magnitude)(tone), numeric_gradient(stft_magnitude, tone, 1e-6), 1e-6)


def test_a_stack_of_rotations_by_angle():
    points, angles = np.array([[1.0, 2.0], [0.5, -1.0], [3.0, 0.0]]), np.array([0.0, 0.7, -2.0])

    def heights(angle):
        c, s = np.cos(angle), np.sin(angle)
        rotations = np.stack([np.stack([c, -s], -1), np.stack([s, c], -1)], -2)
        return np.einsum("nij,nj->ni", rotations, points)[:, 1].sum()

    assert_close(
        jt.grad(heights)(angles), points[:, 0] * np.cos(angles) - points[:, 1] * np.sin(angles)
    )


def test_the_fraction_of_a_whole_number_has_slope_one():
    x = np.array([-2.0, 2.0, -0.0, 0.0, -2.5])
    assert jt.grad(lambda x: np.modf(x)[0].sum())(x).tolist() == [1] * 5
    x = np.append(x, [np.inf, -np.inf])
    assert np.modf(jt.array(x))[0].numpy().tobytes() == np.modf(x)[0].tobytes()
