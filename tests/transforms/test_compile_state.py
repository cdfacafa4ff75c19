"""A compiled function gives what the plain one gives, after the state around it has changed."""

import dataclasses
import functools
import sys
import types

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt

X = np.array([0.5, -1.0, 2.0])
GAIN = 2.0
settings = types.ModuleType("settings")


class Model:
    offset = 0.0

    def __init__(self):
        self.k, self.step, self.recordings = 2.0, 0, 0
        self.inner = types.SimpleNamespace(weights=[X, {"bias": 1.0}])

    @property
    def scale(self):
        return self.k * GAIN

    def __call__(self, x):
        self.recordings += 1
        weights, extra = self.inner.weights
        return self.scale * x * weights + extra["bias"] + self.offset + settings.shift

    @jt.compile
    def method(self, x):
        return self(x)


CHANGES = {
    "attribute": lambda m, patch: patch.setattr(m, "k", 5.0),
    "attribute to a Var": lambda m, patch: patch.setattr(m, "k", jt.array(5.0)),
    "nested attribute": lambda m, patch: patch.setattr(m.inner, "weights", [-X, {"bias": 0.0}]),
    "list item": lambda m, patch: m.inner.weights.__setitem__(0, 3 * X),
    "dict item": lambda m, patch: m.inner.weights[1].update(bias=7.0),
    "class attribute": lambda m, patch: patch.setattr(Model, "offset", 4.0),
    "hidden class attribute": lambda m, patch: patch.setattr(m, "offset", 4.0),
    "global of a property": lambda m, patch: patch.setitem(globals(), "GAIN", 3.0),
    "module attribute": lambda m, patch: patch.setattr(settings, "shift", 1.0),
}
ROUTES = {
    "argument": lambda m: functools.partial(jt.compile(lambda m, x: m(x)), m),
    "self": lambda m: m.method,
    "object": jt.compile,
    "bound method": lambda m: jt.compile(m.__call__),
    "closure": lambda m: jt.compile(lambda x: m(x)),
    "partial": lambda m: jt.compile(functools.partial(Model.__call__, m)),
    "transform": lambda m: jt.compile(jt.compile(jt.no_grad()(m))),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_next_call_follows_a_change(route, change, monkeypatch):
    settings.shift, model = 0.0, Model()
    compiled = route(model)
    before = compiled(X).numpy()
    for _ in range(3):
        model.step += 1  # which the function does not name
        model.k = float("2")  # an equal number
        assert_close(compiled(X), before)
    assert model.recordings == 1
    change(model, monkeypatch)
    results = [compiled(X), compiled(X)]
    assert model.recordings == 2
    assert_close(results, [model(X)] * 2)
    assert not np.allclose(results[0], before)


def test_closures_helpers_slots_and_reflection():
    class Slotted:
        __slots__ = ("a", "b")

    def helper(x):
        return x * rate + getattr(state, name)

    rate, name, state = 1.0, "a", Slotted()
    state.a, state.b = 0.0, 10.0
    compiled = jt.compile(jt.value_and_grad(lambda x: helper(x).sum()))
    assert_close(compiled(X)[0], 1.5)
    rate = jt.array(2.0)
    assert_close(compiled(X)[1], [2, 2, 2])
    state.a = 1.0
    assert_close(compiled(X)[0], 6)
    name = "b"
    assert_close(compiled(X)[0], 33)


def test_equal_arguments_that_are_not_one_object():
    @dataclasses.dataclass(unsafe_hash=True)
    class Layer:
        name: str
        k: float = dataclasses.field(compare=False)

    recordings = []
    compiled = jt.compile(lambda layer, x: recordings.append(1) or layer.k * x)
    assert_close([compiled(Layer("a", k), X) for k in (2.0, 2.0, 3.0)], [2 * X, 2 * X, 3 * X])
    assert len(recordings) == 2


def test_counters_do_not_make_it_record_again():
    recordings, runs, log = 0, {"count": 0}, []
    double = unary_op(lambda x: runs.update(count=runs["count"] + 1) or log.append(1) or 2 * x)

    def body(x):
        nonlocal recordings
        recordings += 1
        return double(x)

    first, second = jt.compile(body), jt.compile(lambda x: body(x) + 1)
    for _ in range(4):
        assert_close([first(X), second(X)], [2 * X, 2 * X + 1])
        assert_close(first(X[:1]), 2 * X[:1])
        log.clear()
    assert (recordings, runs["count"]) == (3, 12)


def test_what_the_function_rebinds_itself_is_still_followed():
    model = types.SimpleNamespace(k=5.0)

    def clamped(x):
        model.k = min(model.k, 1.0)
        return model.k * x

    compiled = jt.compile(clamped)
    assert_close(compiled(X), X)
    model.k = 0.5
    assert_close(compiled(X), X / 2)


# ---- Arguments that are written to ----


def doubled(x, y):
    x *= 2
    x[0] = y[1]
    return x + y


@pytest.mark.parametrize("same", [False, True])
def test_a_written_var_changes_as_in_the_plain_call(same):
    outcomes = []
    for function in (doubled, jt.compile(doubled)):
        w = jt.array(X)
        x = w * 1
        y = x if same else jt.array(-X)
        results = [function(x, y), function(x, y)]
        outcomes.append([*results, x, y, jt.grad(x * results[0], w)])
    assert_close(outcomes[1], outcomes[0])


def test_a_written_array_is_a_private_copy():
    x = X.copy()
    assert_close(jt.compile(doubled)(x, X), doubled(X.copy(), X))
    assert_close(x, X)


def test_a_compiled_update_drops_the_history_and_views_see_a_write():
    step, w = jt.compile(lambda w: w.update(w / 2)), jt.array(X)
    counts = []
    for _ in range(4):
        step(w)
        counts.append(w.sync() is w and jt.liveness_info()["lived_ops"])
    assert_close(w, X / 16)
    assert counts[0] == counts[-1]
    head = w[:1]
    jt.compile(doubled)(w, X)
    assert_close(head, X[1:2])


# ---- Python floats ----

SINGLE = X.astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda k: SINGLE * k,
        lambda k: jt.array(SINGLE) / (1 - k**2),
        lambda k: np.where(k < SINGLE, -k, SINGLE),
        lambda k: np.maximum(SINGLE * (k * 1j), abs(k)),
        lambda k: SINGLE * np.sqrt(k),
        lambda k: SINGLE * (k * np.float64(2)),
        lambda k: np.isclose(np.float32(0.1), k, 0, 0),
        lambda k: np.dot(SINGLE, k),
        lambda k: np.arange(3) * k,
    ],
)
def test_a_float_argument_takes_the_precision_beside_it(function):
    recordings = []
    compiled = jt.compile(lambda k: recordings.append(1) or function(k))
    for k in (0.1, 0.7):
        got, expected = compiled(k), jt.array(function(k))
        assert got.dtype == expected.dtype
        assert_close(got, expected, 1e-6)
    assert len(recordings) == 1


@pytest.mark.parametrize("dtype", [np.longlong, np.ulonglong, ">f8"])
def test_arguments_of_another_c_type(dtype):
    assert_close(jt.compile(lambda x: x + x)(np.arange(3, dtype=dtype)), [0, 2, 4])


def test_a_wrapper_may_hold_a_ufunc_or_nothing():
    class Model:
        def __init__(self, func):
            self.func = func

        def __call__(self, x):
            return np.cos(x) if self.func is None else self.func(x)

    for function in (jt.grad(np.sin), Model(np.cos), Model(None)):
        assert jt.compile(function)(0.5).item() == pytest.approx(np.cos(0.5))


def _optional(owner, x):
    return x * getattr(owner.inner, "gain", 1.0) + hasattr(owner, "is_shifted")


@pytest.mark.parametrize("place", [lambda x: x, type], ids=["instance", "class"])
def test_attributes_that_come_and_go(place):
    owner = type("Outer", (), {})()
    owner.inner = type("Inner", (), {})()
    compiled = jt.compile(lambda x: _optional(owner, x))
    for change, expected in [
        (lambda: None, X),
        (lambda: setattr(place(owner.inner), "gain", 2.0), 2 * X),
        (lambda: setattr(place(owner.inner), "gain", 3.0), 3 * X),
        (lambda: setattr(place(owner), "is_shifted", None), 3 * X + 1),
        (lambda: delattr(place(owner.inner), "gain"), X + 1),
    ]:
        change()
        assert_close(compiled(X), expected)


PACKAGE = """
GAIN = 2.0
class Model:
    rate = 1.0
    def __call__(self, x):
        return getattr(self, self.kind)(x) + getattr(self, "spelled")(x)
    def linear(self, x):
        return self.rate * x
    def spelled(self, x):
        return GAIN * x
"""


def test_state_in_an_installed_package(monkeypatch):
    package = types.ModuleType("installed")
    package.__file__ = "site-packages/installed.py"
    monkeypatch.setitem(sys.modules, "installed", package)
    exec(PACKAGE, vars(package))
    model = package.Model()
    model.kind = "linear"
    compiled = jt.compile(model)
    for owner, name, value in [
        (package.Model, "rate", 3.0),
        (package, "GAIN", 5.0),
        (model, "rate", 4.0),
        (package.Model, "linear", lambda self, x: -x),
        (model, "kind", "spelled"),
    ]:
        before = compiled(X).numpy()
        setattr(owner, name, value)
        assert_close(compiled(X), model(X))
        assert not np.allclose(before, model(X))
