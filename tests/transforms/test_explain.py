"""`jt.explain` names the lines that matter for replays, gradients and time."""

import ctypes.util
import pickle
import time
import types

import cffi
import numpy as np
import pytest
from scipy import optimize

import hatchgrad as jt

X = np.array([1.5, 0.2])
RNG = np.random.default_rng(0)


def line(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def digital(x):
    prices = x[0] * np.exp(x[1] * RNG.normal(size=1000))
    if x[0] > 1:
        prices = 2 * prices
    payoff = np.where(prices > 1.2, 1.0, 0.0).mean()
    rate = optimize.brentq(lambda r: r**3 - x[0], 0, 5) / float(x[1])
    return payoff + jt.scan(lambda c, _: (c + np.floor(c * x[1]), None), rate, length=3)[0]


@pytest.mark.parametrize("wrap", [lambda f: f, jt.grad, lambda f: jt.compile(jt.hessian(f))])
def test_branches_jumps_and_rules(wrap):
    state = RNG.bit_generator.state
    report = jt.explain(wrap(digital), X)
    assert report.can_be_replayed and RNG.bit_generator.state == state
    assert report.branches == [line(digital, 2)]
    assert report.jumps == {line(digital, 4): ["greater"], line(digital, 6): ["floor"]}
    assert report.rules["scipy.optimize.brentq"] == {line(digital, 5): 1}
    assert report.rules["numpy.exp"] == {line(digital, 1): 1}
    for text in (str(report), report._repr_html_()):
        assert "It can be replayed." in text and line(digital, 4) in text
    assert report._repr_html_().count("<table>") == 4


def test_it_names_the_line_that_prevents_a_replay_and_leaves_no_trace():
    def function(x):
        state.calls += 1
        state.history.append(x)
        return x.sum() / state.calls

    state = types.SimpleNamespace(calls=0, history=[])
    report = jt.explain(function, X)
    assert not report.can_be_replayed and line(function, 1) in report.obstacle
    assert vars(state) == {"calls": 0, "history": []}


def test_it_says_why_there_is_no_gradient():
    def function(x):
        return pickle.loads(pickle.dumps(x)).sum()

    assert line(function, 1) in jt.explain(function, X).refusal


def test_time_and_memory_go_to_their_lines():
    def function(x):
        time.sleep(0.05)
        for _ in range(300):
            x = np.sin(x)
        return np.exp(x[0] * np.ones(100_000)).sum()

    report = jt.explain(function, X)
    waiting, looping, large = (line(function, offset) for offset in (1, 3, 4))
    assert report.profile.python[waiting].seconds >= 0.05
    assert report.profile.python[looping].nodes >= 300
    assert report.profile.lines[large].bytes >= 1_600_000 <= report.profile.peak_bytes * 2
    assert "tracing (ms)" in str(report)


def test_calls_through_ctypes_and_cffi_are_listed_by_name():
    path, ffi = ctypes.util.find_library("m"), cffi.FFI()
    ffi.cdef("double j0(double);")
    by_ctypes, by_cffi = ctypes.CDLL(path), ffi.dlopen(path)
    by_ctypes.j0.argtypes, by_ctypes.j0.restype = [ctypes.c_double], ctypes.c_double
    report = jt.explain(lambda x: by_cffi.j0(x) + by_ctypes.j0(x), 0.5)
    names = [use.partition(" at ")[0] for use in report.differences]
    assert names == ["cffi function double(*)(double)", "ctypes.j0"]
    assert "`cffi function double(*)(double)` is compiled code" in report.checks[0]


def test_a_generator_without_a_seed_is_named_with_the_fix():
    report = jt.explain(lambda x: x * np.random.default_rng().normal(), 0.5)
    assert "`default_rng()` without a seed" in report.obstacle and "outside" in report.obstacle
