"""Compiled code without a rule: whole numbers, differences, and `jt.override`."""

import ctypes
import ctypes.util
import hashlib
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.spatial
import scipy.special
from helpers import assert_close, numeric_gradient

import hatchgrad as jt

X = np.array([0.7, 1.3, 2.1, 0.9, 1.71, 1.2])
PLAIN_AND_COMPILED = pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])

c_tanh = ctypes.CDLL(ctypes.util.find_library("m")).tanh
c_tanh.argtypes, c_tanh.restype = [ctypes.c_double], ctypes.c_double


@PLAIN_AND_COMPILED
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x[scipy.spatial.cKDTree(x[:, None]).query_ball_point([1.0], 0.45)] ** 2).sum(),
        lambda x: x.reshape(2, 3)[scipy.optimize.linear_sum_assignment(x.reshape(2, 3))].sum(),
        lambda x: scipy.special.struve(1, x).sum(),
        lambda x: (scipy.ndimage.median_filter(x, 3) ** 2).sum(),
    ],
)
def test_the_gradient_follows_its_results_from_point_to_point(f, wrap):
    gradient = wrap(jt.grad(f))
    for x in (X, X * 1.01, X[::-1] * 0.8, X):
        assert_close(gradient(x), numeric_gradient(f, x), 1e-6)


def test_differences_serve_both_modes_and_vmap():
    f = jt.by_differences(lambda x, k: {"y": np.array([c_tanh(t * k) for t in x])})
    slopes = 0.5 / np.cosh(X / 2) ** 2
    assert_close(jt.jvp(lambda x: f(x, k=0.5)["y"], [X], [X])[1], slopes * X, 1e-7)
    assert_close(
        jt.vmap(jt.grad(lambda x: f(x, 0.5)["y"].sum()))(X.reshape(2, 3)).ravel(), slopes, 1e-7
    )
    x = jt.array(X)
    assert_close(jt.grad(f(x, 0.5)["y"].sum(), x), slopes, 1e-7)
    assert_close(pickle.loads(pickle.dumps(jt.by_differences(math.sin)))(1.0), math.sin(1))
    with pytest.raises(TypeError, match="only first derivatives"):
        jt.hessian(lambda x: f(x, 0.5)["y"].sum())(X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_differences_keep_classes_and_labels():
    def scaled(series, array):
        return series["b"] * series[::-1], array * array.T

    def f(x):
        series, matrix = jt.by_differences(scaled)(
            pd.Series(x[:2], ["a", "b"]), x[None].view(np.matrix)
        )
        return series["a"] + (matrix * matrix.T)[0, 0]

    assert_close(jt.grad(f)(X), numeric_gradient(f, X), 1e-7)


def test_explain_lists_each_use_of_differences():
    def f(x):
        return c_tanh(x[0]) + scipy.special.struve(1, x[1])

    uses, line = jt.explain(jt.grad(f), X).differences, f.__code__.co_firstlineno + 1
    assert len(uses) == 2
    assert "tanh" in uses[0] and "struve" in uses[1] and uses[1].endswith(f":{line}")


@pytest.mark.parametrize(
    ("f", "x", "why"),
    [
        (jt.by_differences(abs), 0.0, "do not settle"),
        (jt.by_differences(lambda t: float(np.float32(t) ** 2)), 1.3, "do not settle"),
        (jt.by_differences(lambda t: t + np.random.default_rng().random()), 1.0, "another result"),
        (lambda x: scipy.ndimage.median_filter(x, 3).sum(), np.arange(600.0), "jt.by_differences"),
    ],
)
def test_differences_that_cannot_be_trusted_raise(f, x, why):
    with pytest.raises(jt.LostGradientError, match=rf"compiled_code.py:\d+ .*{why}.*jt\.override"):
        jt.grad(lambda x: f(x))(x)


class Library:
    def energy(self, x):
        return float(pickle.loads(pickle.dumps(x))) ** 2


@PLAIN_AND_COMPILED
def test_an_override_holds_for_followed_code_within_its_block(wrap):
    original = Library.energy
    square = jt.primitive(lambda x: np.array(original(None, x)))
    jt.defvjp(square, lambda y, x: lambda g: 2 * g * x)
    gradient = wrap(jt.grad(lambda t: 3 * Library().energy(t)))
    with jt.override(Library.energy, lambda self, x: square(x)):
        assert [gradient(2.0), gradient(3.0)] == [12, 18]
        assert Library.energy is original
    with pytest.raises(jt.LostGradientError, match=r"jt\.override"):
        gradient(2.0)


@PLAIN_AND_COMPILED
@pytest.mark.parametrize("function", [math.sin, np.sin, np.sum, scipy.special.erf, c_tanh])
def test_overrides_nest_and_may_call_the_function_itself(function, wrap):
    gradient, slope = wrap(jt.grad(lambda t: function(t))), numeric_gradient(function, 0.5)
    assert_close(gradient(0.5), slope, 1e-7)
    with jt.override(function, lambda t: 2 * function(t)):
        assert_close(gradient(0.5), 2 * slope, 1e-7)
        with jt.override(function, lambda t: t):
            assert gradient(0.5) == 1
        assert_close(gradient(0.5), 2 * slope, 1e-7)
    assert_close(gradient(0.5), slope, 1e-7)


def test_a_bound_method_cannot_be_overridden():
    with pytest.raises(TypeError, match="as it is in its class"):
        jt.override(Library().energy, abs)


@pytest.mark.filterwarnings("ignore:compile")
@PLAIN_AND_COMPILED
@pytest.mark.parametrize(
    "key",
    [
        lambda x: hashlib.md5(x).hexdigest(),
        lambda x: hashlib.sha1(b"x" + x.tobytes()).digest(),
        lambda x: (x.tobytes(), x.shape),
    ],
)
def test_a_cache_by_bytes_does_not_lose_the_gradient(key, wrap):
    cache = {}

    def f(x):
        if key(x) not in cache:
            cache[key(x)] = np.sin(x).sum()
        return cache[key(x)]

    f(X)
    gradient = wrap(jt.grad(f))
    for _ in range(3):
        assert_close(gradient(X), np.cos(X))


@pytest.mark.filterwarnings("ignore:compile")
@PLAIN_AND_COMPILED
@pytest.mark.parametrize("is_same", [np.allclose, np.array_equal])
def test_a_cache_of_the_last_point_does_not_lose_the_gradient(is_same, wrap, tmp_path):
    last = {"x": np.zeros(6)}

    def f(x):
        if not is_same(last["x"], x) and tmp_path.is_dir():
            last.update(x=x.copy(), y=np.sin(x).sum())
        return last["y"]

    gradient = wrap(jt.grad(f))
    for x in (X, X, 2 * X, 2 * X):
        assert_close(gradient(x), np.cos(x), 1e-6)
