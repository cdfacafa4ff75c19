"""Under `jt.differentiable` no gradient is lost, and outside it the errors point there."""

import json
import math
import pickle
import struct
import traceback

import numpy as np
import pytest
import scipy.ndimage
from helpers import assert_close, numeric_gradient

import hatchgrad as jt

X = np.array([0.3, 1.2, 0.8])


def filled(x):
    buffer = np.zeros(3)
    buffer[:] = x
    return buffer


def filtered(x):
    return scipy.ndimage.generic_filter(np.ones(1), lambda window: filled(x)[0] * window.sum(), 2)


def total(result):
    return result.sum() if isinstance(result, np.ndarray) else 0


WITHOUT_RULE = {
    "generic_filter": filtered,
    "Generator.vonmises": lambda x: np.random.default_rng(0).vonmises(0.0, x[0]),
    "ndarray.view": lambda x: filled(x).view(np.int64),
    "pickle": lambda x: pickle.dumps(filled(x)),
    "hash": lambda x: {x[0]: 1},
}
ROUTES = {
    "grad": lambda f: jt.grad(f)(X),
    "compiled grad": lambda f: jt.compile(jt.grad(f))(X),
    "grad of compiled": lambda f: jt.grad(jt.compile(f))(X),
    "grad of vmap": lambda f: jt.grad(lambda x: jt.vmap(f)(x[None]).sum())(X),
    "grad of a Var": lambda f: (lambda x: jt.grad(f(x), x))(jt.array(X)),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", WITHOUT_RULE)
def test_compiled_code_without_a_rule_is_named(name, route):
    f = jt.differentiable(lambda x: x[0] + total(WITHOUT_RULE[name](x)))
    text = rf"{name}.*test_differentiable_errors.py:\d+ .*jt\.primitive or jt\.numpy_code"
    with pytest.raises(TypeError, match=text):
        ROUTES[route](f)


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "write",
    [
        lambda outside, x: outside.__setitem__(0, x[0]),
        lambda outside, x: np.add(outside, x, out=outside),
        lambda outside, x: outside[1:].fill(x[0]),
        lambda outside, x: np.add.at(outside, [0], x[0]),
    ],
)
def test_an_array_from_outside_is_left_with_plain_values(write, route):
    outside, expected = np.zeros(3), np.zeros(3)
    f = jt.differentiable(lambda x: [write(outside, x), outside @ X][1])
    if route == "grad of vmap":  # whose examples have no one value to leave
        with pytest.raises(TypeError, match=r"errors.py:\d+ .*outlives the call"):
            ROUTES[route](f)
    else:
        slopes = numeric_gradient(lambda x: [write(y := np.zeros(3), x), y @ X][1], X)
        assert_close(ROUTES[route](f), slopes, 1e-9)
        write(expected, X)
    assert type(outside) is np.ndarray and outside.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "escape", [lambda t: struct.pack("d", t), json.dumps, lambda t: t.as_integer_ratio()]
)
def test_the_standard_library_gets_no_number(escape):
    with pytest.raises((TypeError, struct.error)):
        jt.grad(lambda x: [escape(float(x[0])), x[0]][1])(X)


def test_what_depends_on_no_input_reaches_compiled_code():
    def f(x, data):
        weights = np.zeros(3)
        scipy.ndimage.median_filter(data * 2, 2, output=weights)
        smooth = data * 1
        scipy.ndimage.median_filter(x.detach(), 2, output=smooth)
        return x @ (weights + smooth + memoryview(np.ones(3))[0])

    expected = 3 * scipy.ndimage.median_filter(X, 2) + 1
    for data in (X, jt.array(X)):
        assert_close(jt.grad(f)(X, data), expected)


def test_a_loop_body_cannot_write_into_what_it_captured():
    def f(x, make):
        total = make(x)
        return jt.fori_loop(0, 3, lambda i, c: [total.__setitem__(i, c), c][1], x[0])

    for make in (lambda x: x * 2, filled, lambda x: np.zeros(3)):
        with pytest.raises(TypeError, match=r"captured|outlives the call"):
            jt.differentiable(f)(jt.array(X), make)


@pytest.mark.parametrize(
    "fault",
    [
        *(lambda x: x[3], lambda x: x[1.0], lambda x: x + x[:2], lambda x: x.reshape(2)),
        *(lambda x: len(x[0]), lambda x: bool(x), lambda x: range(x[0]), lambda x: x.nothing),
        *(lambda x: math.sqrt(-x[0]), lambda x: np.linalg.inv(np.outer(x, [1, 0, 0]))),
        lambda x: np.broadcast_to(x, (2, 3)).__setitem__(0, 1),
        lambda x: np.array([x, x[:2]]),
        lambda x: np.arange(3).__iadd__(x),
        lambda x: np.interp(x, x, x[:2]),
        lambda x: np.convolve(x, x, "most"),
        lambda x: np.partition(x, 5),
    ],
)
def test_numpys_errors_are_raised_at_the_users_line(fault):
    with pytest.raises(Exception) as expected:
        fault(X)
    kind = next(k for k in expected.type.__mro__ if k.__module__ == "builtins")
    with pytest.raises(kind) as caught:
        jt.grad(fault)(X)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.name == "<lambda>"]
    assert (frames[0].filename, frames[0].lineno) == (__file__, fault.__code__.co_firstlineno)


def test_a_warning_points_at_the_users_line():
    def f(x):
        return x[0] + (np.ones(1) / 0 > 0)[0]

    with pytest.warns(RuntimeWarning) as caught:
        jt.grad(f)(X)
    assert caught[0].lineno == f.__code__.co_firstlineno + 1


def test_on_plain_vars_the_error_names_it():
    x = jt.array(X)
    loss = x.sum() * math.exp(x[0])
    with pytest.raises(jt.LostGradientError, match=r"jt\.differentiable"):
        jt.grad(loss, x)
