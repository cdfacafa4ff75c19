"""A compiled call returns what the plain call would, whatever has changed around it."""

import collections
import contextvars
import ctypes
import dataclasses
import decimal
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import sys
import threading
import time
import types
import warnings
import weakref

import networkx
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, counted, numeric_gradient
from scipy import interpolate, sparse, stats

import hatchgrad as jt

X = np.array([0.5, -1.0, 2.0])
GAIN = 2.0


def assert_follows(function, *changes, most_runs=None):
    """After each change, both the value and the gradient are the new ones, and replays resume."""
    value, runs = counted(function)
    gradient = jt.compile(jt.grad(lambda x: np.sum(function(x))))
    before = None
    for change in (lambda: None, *changes):
        change()
        results = [(value(X), gradient(X)) for _ in range(3)]
        count, expected = len(runs), function(X)
        assert before is None or not np.allclose(expected, before)
        slope = numeric_gradient(lambda x: np.sum(function(x)), X)
        for got, got_slope in (*results, (value(X), gradient(X))):
            assert_close(got, expected)
            assert_close(got_slope, slope, 1e-8, atol=1e-9)
        assert len(runs) == count
        before = np.array(expected)
    assert most_runs is None or len(runs) <= most_runs


def assignment(target, key, value):
    return lambda: operator.setitem(target, key, value)


# ---- Arrays, frames and sparse matrices ----

USES_OF_ARRAYS = {
    "operand": lambda w, x: w * x,
    "right operand": lambda w, x: x / w,
    "only its mean": lambda w, x: w.mean() * x,
    "function": lambda w, x: np.linalg.norm(w) * x,
    "keyword": lambda w, x: np.average(x, weights=w),
    "element": lambda w, x: math.sqrt(w[1]) * x,
    "view": lambda w, x: w[::-1][:2].T.sum() * x,
    "iteration": lambda w, x: sum(a * b for a, b in zip(w, x)),
    "unpacking": lambda w, x: max(*w) * x,
    "list": lambda w, x: np.concatenate([w, x]).std(),
    "negation": lambda w, x: -w + x,
    "stored": lambda w, x: (lambda out: operator.setitem(out, ..., w) or out * x)(np.zeros(3)),
    "branch": lambda w, x: x if w[1] > 3 else x * w[1],
    "index": lambda w, x: x[np.argmax(w)] * w[1],
    "text": lambda w, x: x * float(f"{w}".strip("[]").split()[1]),
    "buffer": lambda w, x: x * memoryview(w)[1],
    "pandas": lambda w, x: x * pd.Series(w).rolling(2).mean().iloc[-1],
    "spline": lambda w, x: interpolate.CubicSpline([-2, 0, 3], w)(x),
    "loop": lambda w, x: jt.scan(lambda c, row: (c * row + w[1], None), x, w)[0],
    "inner transform": lambda w, x: jt.grad(lambda y, v: (y * y * v).sum())(x, w),
    "returned": lambda w, x: w,
}


@pytest.mark.filterwarnings("ignore:compile.*the text of a value")
@pytest.mark.parametrize("name", USES_OF_ARRAYS)
def test_a_write_into_a_captured_array(name):
    w = np.array([1.0, 2.0, 3.0])
    function = functools.partial(USES_OF_ARRAYS[name], w)
    assert_follows(function, assignment(w, 1, 5.0), assignment(w, 1, 2.5))


@pytest.mark.parametrize("rebinds", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_an_array_that_keeps_changing_becomes_an_input(rebinds, order):
    state, rng = types.SimpleNamespace(data=np.ones((4, 3), order=order)), np.random.default_rng(0)

    def loss(x):
        centred = state.data - state.data.mean(axis=0)
        return np.sum((centred @ x) ** 2) / len(state.data) + state.data.ravel("K")[1] * x[0]

    compiled, runs = counted(jt.value_and_grad(loss))
    for _ in range(30):
        new = np.asarray(rng.normal(size=(4, 3)), order=order)
        if rebinds:
            state.data = new
        else:
            state.data[...] = new
        value, gradient = compiled(X)
        assert_close(value, loss(X))
        assert_close(gradient, numeric_gradient(loss, X), 1e-8)
    assert len(runs) == 2
    state.data = np.arange(15.0).reshape(5, 3)
    assert_close(compiled(X)[0], loss(X))


def test_an_array_with_two_names_is_not_replaced_through_one():
    state = types.SimpleNamespace()
    compiled = jt.compile(lambda x: state.a * x + state.b)
    for k in range(1, 5):
        state.a = state.b = X * k
        assert_close(compiled(X), k * X * X + k * X)
    state.a = -X
    assert_close(compiled(X), -X * X + 4 * X)


def test_only_the_part_that_was_read_of_a_large_array_is_guarded():
    table = np.ones((100_000, 3))
    compiled, runs = counted(lambda x: table[7] * x + table.shape[0] + len(table))
    compiled(X)
    table[8] = 5
    assert_close(compiled(X), X + 200_000)
    assert len(runs) == 1 and jt.memory_info()["plan_bytes"] > 0
    table[7, 1] = 3
    assert_close(compiled(X), X * [1, 3, 1] + 200_000)
    jt.clean()
    picking = jt.compile(lambda x: table[[1, 7, 9], 1] * x)
    assert_close(picking(X), X * [1, 3, 1])
    assert jt.memory_info()["plan_bytes"] < table.nbytes / 10
    table[9] = 2
    assert_close(picking(X), X * [1, 3, 2])


def test_the_layout_of_an_array_is_guarded():
    w = np.zeros(6)
    compiled = jt.compile(lambda x: x * len(w))
    assert_close(compiled(X), 6 * X)
    w.resize((2, 3), refcheck=False)
    assert_close(compiled(X), 2 * X)


@pytest.mark.parametrize("dtype", [">f8", object, "U3", [("a", "f8")], "M8[s]"])
def test_arrays_of_other_dtypes(dtype):
    w = np.array([1, 2, 3, 4]).astype(dtype)[::2]
    new = np.array([7]).astype(dtype)[0]
    assert_follows(
        lambda x: x * len(set(map(str, w))), assignment(w, 0, w[1]), assignment(w, 0, new)
    )


def test_a_masked_array():
    w = np.ma.array([1.0, 2.0, 6.0], mask=[0, 0, 0])
    assert_follows(lambda x: x * w.mean(), assignment(w, 2, np.ma.masked), assignment(w, 0, 9))


USES_OF_FRAMES = {
    "column": lambda frame, x: (frame["r"] * x).sum(),
    "attribute": lambda frame, x: frame.r.mean() * x,
    "values": lambda frame, x: frame[["r", "s"]].to_numpy().T @ x,
    "loc": lambda frame, x: frame.loc[1, "r"] * x,
    "group": lambda frame, x: frame.groupby("kind").r.sum()["b"] * x,
    "rows": lambda frame, x: sum(row.r * x for row in frame.itertuples()),
}


@pytest.mark.parametrize("name", USES_OF_FRAMES)
def test_a_captured_frame(name):
    frame = pd.DataFrame({"r": [0.1, 0.2, 0.3], "s": 1.0, "kind": list("abb")})

    def add():
        frame["r"] += 0.02

    changes = add, assignment(frame.loc, (1, "r"), 7.0), assignment(frame.iloc, (1, 0), 2.0)
    assert_follows(functools.partial(USES_OF_FRAMES[name], frame), *changes)


def test_the_labels_and_extension_arrays_of_a_frame():
    frame = pd.DataFrame({"n": pd.array([1, 2, None]), "kind": pd.Categorical(list("abb"))})

    def relabel():
        frame.index = [2, 1, 0]

    assert_follows(
        lambda x: x * (frame.n[frame.kind == "b"].sum() + frame.n.fillna(9)[0]),
        *(assignment(frame.loc, (0, "kind"), "b"), assignment(frame.loc, (1, "n"), None), relabel),
    )


def test_a_frame_or_a_sparse_matrix_is_an_argument():
    def loss(x, frame, matrix):
        return np.sum((matrix @ x - frame["y"].to_numpy()) ** 2)

    compiled, runs = counted(jt.value_and_grad(loss))
    cases = [(pd.DataFrame({"y": X * k}), sparse.eye_array(3, format="csr") * k) for k in (1, 3)]
    for _ in range(3):
        for frame, matrix in cases:
            assert_close(compiled(X**2, frame, matrix)[0], loss(X**2, frame, matrix))
    assert len(runs) == 2
    frame["y"] += 1
    assert_close(
        compiled(X, frame, matrix)[1], numeric_gradient(lambda x: loss(x, *cases[1]), X), 1e-9
    )


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia", "lil", "dok"])
def test_a_captured_sparse_matrix(kind):
    matrix = sparse.csr_array(np.triu(np.ones((3, 3)))).asformat(kind)
    changes = [functools.partial(matrix.setdiag, 4.0), functools.partial(operator.imul, matrix, 2)]
    assert_follows(lambda x: matrix @ x + matrix.sum(), *changes[: 1 if kind == "lil" else 2])


def test_objects_of_scipy():
    spline, normal = interpolate.CubicSpline([-2, 0, 3], [1.0, 0, 2]), stats.norm(1.0, 2.0)

    def widen():
        normal.args = (1.0, 3.0)

    assert_follows(lambda x: spline(x) + normal.pdf(x), assignment(spline.c, (0, 0), 1.0), widen)


# ---- Other state ----


def helper(x, k=2.0, *, shift=0.0):
    return x * k + shift


def global_gain(v):
    return GAIN * v


class Weighted:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return x * self.weight

    def __len__(self):
        return int(self.weight * GAIN)

    def __index__(self):
        return int(GAIN) % 3

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return self.weight == other.weight

    def __array__(self, dtype=None, copy=None):
        return np.full(3, self.weight * GAIN)


class Negated(Weighted):
    def __call__(self, x):
        return -x * self.weight


def new_gain(patch):
    patch.setitem(globals(), "GAIN", 4.0)


def imported_module(patch):
    patch.setitem(sys.modules, "settings_of_a_test", module := types.ModuleType("settings"))
    module.k = module.shift = 2.0

    def function(x):
        import settings_of_a_test
        from settings_of_a_test import shift

        return settings_of_a_test.k * x + shift

    def replace():
        sys.modules["settings_of_a_test"] = types.SimpleNamespace(k=7.0, shift=0.0)

    return function, lambda: setattr(module, "k", 3.0), lambda: setattr(module, "shift", 1), replace


def code_and_defaults(patch):
    return (
        lambda x: helper(x),
        lambda: patch.setattr(helper, "__defaults__", (3.0,)),
        lambda: patch.setitem(helper.__kwdefaults__, "shift", 1.0),
        lambda: patch.setattr(helper, "__code__", (lambda x, k, *, shift: x - k).__code__),
    )


def call_and_class(patch):
    model = Weighted(2.0)
    return (
        lambda x: model(x),
        lambda: patch.setattr(Weighted, "__call__", lambda self, x: x + self.weight),
        lambda: setattr(model, "__class__", Negated),
    )


def environment(patch):
    def function(x):
        return x * float(os.environ.get("A_GAIN", "1")) + float(os.getenv("A_SHIFT", "0"))

    return function, lambda: patch.setenv("A_GAIN", "2"), lambda: patch.setenv("A_SHIFT", "2")


def context_variable(patch):
    gain = contextvars.ContextVar("gain", default=2.0)
    return lambda x: x * gain.get(), lambda: gain.set(3.0)


def thread_local(patch):
    local = threading.local()
    return lambda x: x * getattr(local, "gain", 2.0), lambda: setattr(local, "gain", 3.0)


def mappings(patch):
    user, inner = collections.UserDict(a=1.0), {"b": 1.0}
    chained, proxy = collections.ChainMap({}, inner), types.MappingProxyType(inner)
    ordered = collections.OrderedDict(first=1.0, second=2.0)

    def function(x):
        first = next(iter(ordered.values()))
        return helper(x, user["a"] + len(user), shift=chained["b"] + proxy.get("c", 0)) * first

    return (
        *(function, assignment(user, "a", 2.0), assignment(user, "z", 0.0)),
        *(assignment(inner, "b", 5.0), assignment(inner, "c", 5.0)),
        lambda: ordered.move_to_end("first"),
    )


def containers(patch):
    options, terms, chosen, queue = {"k": 2.0}, [[1.0], [2.0]], {0}, collections.deque([1.0])

    def function(x):
        return helper(x, **options) * np.sum(terms) + (1 in chosen) + queue[-1] + bool(terms[0][1:])

    return (
        *(function, assignment(options, "shift", 1.0), assignment(terms[1], 0, 5.0)),
        *(lambda: chosen.add(1), lambda: queue.append(4.0), lambda: terms.append([1.0])),
    )


def keys_of_a_dict(patch):
    key = Weighted(2.0)
    table = {key: 3.0}
    return (
        lambda x: sum(each.weight * x * k for each, k in table.items()) + (Weighted(5.0) in table),
        lambda: setattr(key, "weight", 5.0),
    )


def vectorised(patch):
    gain = np.vectorize(global_gain)
    return lambda x: gain(x) + gain([1.0, 2.0]).sum(), lambda: new_gain(patch)


def dispatched(patch):
    gain = functools.singledispatch(global_gain)
    return lambda x: gain(1.0) * x, lambda: new_gain(patch), lambda: gain.register(float, abs)


def evaluated(patch):
    names = {"k": 2.0}
    return (
        lambda x: eval("GAIN * x") * eval("k", {}, names),
        *(lambda: new_gain(patch), assignment(names, "k", 3.0)),
    )


def called_by_compiled_code(patch):
    model = Weighted(2.0)
    return (
        lambda x: x * len(model) + [1, 2, 4][model] + np.asarray(model),
        *(lambda: setattr(model, "weight", 3.0), lambda: new_gain(patch)),
    )


def cached(patch):
    gain = functools.cache(global_gain)
    return lambda x: gain(1.0) * x, lambda: (new_gain(patch), gain.cache_clear())


def cached_attribute(patch):
    class Model:
        k = 2.0
        square = functools.cached_property(lambda self: self.k**2)

    model = Model()
    return lambda x: x * model.square, lambda: vars(model).update(k=3.0) or delattr(model, "square")


def weakly_held(patch):
    held = [Weighted(2.0)]
    reference = weakref.ref(held[0])
    return lambda x: x * reference().weight, lambda: setattr(held[0], "weight", 3.0)


def weak_containers(patch):
    model = Weighted(2.0)
    held = weakref.WeakValueDictionary(k=model)
    return lambda x: x * held["k"].weight, lambda: setattr(model, "weight", 3.0)


def pairs(patch):
    items = [["a", 5.0]]
    return lambda x: x * dict(items)["a"] + sum(items[0][1:]), assignment(items[0], 1, 8.0)


def settings(patch):
    logger, gain = logging.Logger("a test"), contextvars.ContextVar("gain", default=2.0)
    patch.setattr(decimal.getcontext(), "prec", 9)

    def function(x):
        gain.reset(gain.set(9.0))
        return x * gain.get() * (1 + logger.getEffectiveLevel()) + float(decimal.Decimal(1) / 3)

    return (
        *(function, lambda: gain.set(3.0), lambda: logger.setLevel(10)),
        lambda: setattr(decimal.getcontext(), "prec", 1),
    )


def inherited_by_a_local_class(patch):
    def function(x):
        @dataclasses.dataclass
        class Local(Box):
            k: float = 1.0

        return x * Local().shared

    return function, lambda: patch.setattr(Box, "shared", 3.0)


def records(patch):
    table = np.rec.fromarrays([[1.0, 2.0]], names="a")
    return lambda x: x * table.a.sum() + len(table.dtype.fields), assignment(table["a"], 0, 5.0)


def taken_by_a_getter(patch):
    model = Weighted(Weighted(2.0))
    get = operator.attrgetter("weight.weight")
    return lambda x: x * get(model), lambda: setattr(model.weight, "weight", 3.0)


def matched(patch):
    model = Weighted({"k": 2.0})

    def function(x):
        match model:
            case Weighted(weight={"k": k}):
                return k * x
        return -x

    return function, assignment(model.weight, "k", 3.0), model.weight.clear


def used_by_a_function_op(patch):
    class Scale(jt.Function):
        def execute(self, x):
            return x * GAIN

        def grad(self, dout):
            return dout * GAIN

    return lambda x: Scale.apply(jt.array(x) * 1), lambda: new_gain(patch)


@pytest.mark.parametrize(
    "case",
    [
        *(imported_module, code_and_defaults, call_and_class, environment, context_variable),
        *(thread_local, mappings, containers, keys_of_a_dict, vectorised, dispatched, evaluated),
        *(called_by_compiled_code, cached, cached_attribute, weakly_held, taken_by_a_getter),
        *(matched, used_by_a_function_op, weak_containers, pairs, settings, records),
        inherited_by_a_local_class,
    ],
)
def test_a_change_of_other_state(case, monkeypatch):
    assert_follows(*case(monkeypatch))


@pytest.mark.parametrize("frozen", [False, True])
def test_equal_arguments_may_differ_in_a_field(frozen):
    @dataclasses.dataclass(unsafe_hash=not frozen, frozen=frozen)
    class Layer:
        name: str
        k: object = dataclasses.field(compare=False)

    compiled, runs = counted(lambda layer, x: layer.k * x)
    gains = [2.0, 2.0, 3.0, X, X.copy(), -X]
    assert_close([compiled(Layer("a", k), X) for k in gains], [k * X for k in gains])
    assert len(runs) == 4


def test_an_object_that_is_a_key_of_an_argument():
    key, compiled = Weighted(2.0), jt.compile(lambda given: sum(k(x) for k, x in given.items()))
    assert_close(compiled({key: X}), 2 * X)
    key.weight = 3.0
    assert_close(compiled({key: X}), 3 * X)


def test_a_model_in_a_package_that_fills_a_cache_is_replayed():
    graph = networkx.path_graph(4)
    assert_follows(
        lambda x: x * networkx.number_of_nodes(graph) + graph.degree[0],
        *(lambda: graph.add_node(9), lambda: graph.add_edge(0, 2)),
    )


# ---- State that feeds back, and effects ----


def calls_with_one_warning(function, points, match):
    compiled = jt.compile(function)
    with pytest.warns(UserWarning, match=match) as caught:
        results = [compiled(x) for x in points]
    assert len(caught) == 1 and caught[0].filename == __file__
    return results


def test_a_count_that_is_used():
    def function(x):
        s.t += 1
        return x / s.t

    s, line = types.SimpleNamespace(t=0), function.__code__.co_firstlineno + 1
    results = calls_with_one_warning(function, [1.0] * 60, rf"exact.py:{line}, it uses `t`")
    assert_close(results, 1 / np.arange(1, 61))


def test_a_result_that_is_carried_from_call_to_call():
    def function(x):
        s.u = x if s.u is None else s.u + x
        return s.u

    s = types.SimpleNamespace(u=None)
    results = calls_with_one_warning(function, [X, 2 * X, 3 * X], "keeps a result in `u`")
    assert_close([*results, s.u], [X, 3 * X, 6 * X, 6 * X])


def test_a_stored_result_keeps_its_history():
    def function(x):
        s.square = x * x
        return x.sum()

    s, x = types.SimpleNamespace(), jt.array(X)
    calls_with_one_warning(function, [x], "keeps a result")
    assert_close(jt.grad(s.square, x), 2 * X)


@pytest.mark.parametrize("transform", [lambda f: f, jt.grad])
def test_an_array_that_was_filled_and_kept_has_its_values(transform):
    def function(x):
        s.path = np.zeros(3)
        s.path[1:] = x[:2]
        return s.path.sum()

    s = types.SimpleNamespace()
    compiled = jt.compile(transform(function))
    with pytest.warns(UserWarning, match="keeps a result in `path`"):
        for x in (X, 2 * X, 3 * X):
            compiled(x)
            assert type(s.path) is np.ndarray and list(s.path) == [0, *x[:2]]


def _push(s):
    s.items.append(1.0)
    return len(s.items)


def _advance(s):
    s.array += 1
    return s.array[0]


def _toggle(s):
    s.flag = not s.flag
    return s.flag + 1


def _through_another_slot(s):
    s.copy = s.t + 1
    s.t += 1
    return s.copy


def _in_a_total(s):
    s.counts["a"] += 1
    return sum(s.counts.values())


def _by_a_method(s):
    return s.counts.pop("a") + s.counts.setdefault("a", len(s.counts) + s.items.pop())


def _on_a_later_path(s, x):
    s.t += 1
    return s.t if x[0] > 2 else 1


def _spawning(s):
    return np.random.default_rng(s.seeds.spawn(1)[0]).random()


FEEDBACK = [_spawning, _push, _advance, _toggle, _through_another_slot, _in_a_total, _by_a_method]


@pytest.mark.parametrize("step", [*FEEDBACK, lambda s: next(s.ticks)])
def test_other_state_that_feeds_back(step):
    def state():
        items, ticks = list(range(9)), itertools.count(1)
        return types.SimpleNamespace(
            items=items,
            array=np.zeros(2),
            flag=False,
            t=0,
            counts={"a": 0},
            ticks=ticks,
            seeds=np.random.SeedSequence(0),
        )

    own, plain = state(), state()
    results = calls_with_one_warning(lambda x: x * step(own), [X] * 6, "Python runs at each call")
    assert_close(results, [X * step(plain) for _ in range(6)])


def test_a_count_that_only_a_later_path_uses():
    s = types.SimpleNamespace(t=0)
    results = calls_with_one_warning(lambda x: x * _on_a_later_path(s, x), [X, X, 5 * X], "`t`")
    assert_close(results, [X, X, 15 * X])


def _around_a_setting(s, op, x):
    s.k, old = 3.0, s.k
    y = op(x)
    s.k = old
    return y


def _refilling(s, op, x):
    s.buffer[:] = 1
    y = op(x)
    s.buffer[:] = 2
    return y + op(x)


@pytest.mark.filterwarnings("ignore:compile.*a primitive uses state")
@pytest.mark.parametrize(
    "use",
    [
        *(_around_a_setting, _refilling, lambda s, op, x: op(x), lambda s, op, x: op(op(x))),
        *(lambda s, op, x: op(x) * s.calls, lambda s, op, x: op(x) - s.rng.random()),
    ],
)
def test_a_primitive_with_state(use):
    def make():
        def body(x):
            s.calls += 1
            return x * s.k * s.calls + s.buffer + s.rng.random()

        s = types.SimpleNamespace(k=2.0, calls=0, buffer=np.zeros(3), rng=np.random.default_rng(0))
        return functools.partial(use, s, jt.primitive(body))

    compiled, plain = jt.compile(make()), make()
    assert_close([compiled(X) for _ in range(4)], [plain(X) for _ in range(4)])


def _parsing_its_output(x):
    print(x, file=(text := io.StringIO()))
    return x * float(text.getvalue())


def _catching_a_warning(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(np.float64(x) - 2)
        except RuntimeWarning:
            return -99.0


def _querying(x, frame=pd.DataFrame({"a": [1, 2, 3]})):  # noqa: B008
    least = int(GAIN)
    return x * len(frame.query("a >= @least")) + least


@pytest.mark.parametrize("function", [_parsing_its_output, _catching_a_warning, _querying])
def test_other_things_that_only_python_can_do(function):
    points = [2.0, 3.0, 1.0]
    assert_close(calls_with_one_warning(function, points, "Python runs"), [*map(function, points)])


def test_a_variable_that_a_helper_reads_before_it_is_assigned():
    def function(x):
        nonlocal gain
        result, gain = scaled(x), 5.0
        return result

    gain, scaled, compiled = 1.0, lambda x: gain * x, jt.compile(function)
    assert_close([compiled(X) for _ in range(3)], [X, 5 * X, 5 * X])


def test_a_container_among_the_arguments_changes_as_in_the_plain_call():
    def function(x, state):
        state["t"] += 1
        return x / state["t"]

    state = {"t": 0}
    results = calls_with_one_warning(lambda given: function(*given), [(X, state)] * 3, "container")
    assert_close(results, [X, X / 2, X / 3])
    assert state == {"t": 3}


def test_a_clock_a_file_and_unknown_compiled_code(tmp_path):
    path, library = tmp_path / "gain.txt", ctypes.CDLL(None)
    before = time.time()
    first, second = calls_with_one_warning(lambda x: x * time.time(), [1.0] * 2, "uses the clock")
    assert before <= first.item() < second.item() <= time.time()
    for read in (lambda: float(path.read_text()), lambda: np.loadtxt(path)):
        written = (path.write_text(str(k)) and X for k in (2.0, 3.0, 4.0))
        results = calls_with_one_warning(lambda x, read=read: x * read(), written, "file|system")
        assert_close(results, [2 * X, 3 * X, 4 * X])
    library.srand(1)
    expected = [float(library.rand()) for _ in range(3)]
    library.srand(1)
    results = calls_with_one_warning(lambda x: x * library.rand(), [1.0] * 3, "compiled code")
    assert_close(results, expected)


def test_a_file_that_is_read_once_is_no_obstacle(tmp_path):
    cache, path = {}, tmp_path / "gain.txt"
    path.write_text("3")

    def function(x):
        if "gain" not in cache:
            cache["gain"] = np.loadtxt(path)
        return x * cache["gain"]

    compiled, runs = counted(function)
    assert_close([compiled(X) for _ in range(5)], [3 * X] * 5)
    assert len(runs) == 2


def test_printing_counters_and_logs_are_skipped(capsys):
    s, calls, total = types.SimpleNamespace(n=0, m=0, history=[]), {"a": 0}, 0

    def function(x):
        nonlocal total
        loss = float((x * x).sum())
        s.n += 1
        s.m = s.m + 1
        calls["a"] += len(x)
        total += 1
        s.history.append(loss)
        print("loss: " + f"{loss:.2f}", x)
        warnings.warn("only a message", RuntimeWarning, stacklevel=1)
        return loss

    compiled = jt.compile(function)
    with pytest.warns(RuntimeWarning) as caught:
        assert_close([compiled(k * X) for k in (1, 2, 3)], [5.25, 21, 47.25])
    assert (s.n, s.m, calls["a"], total, len(caught)) == (1, 1, 3, 1, 1)
    assert s.history == [5.25] and type(s.history[0]) is float
    assert capsys.readouterr().out.startswith("loss: 5.25")


def test_a_setting_that_it_writes_is_written_again():
    s = types.SimpleNamespace(mode="eval")
    compiled, runs = counted(lambda x: setattr(s, "mode", "train") or x)
    compiled(X), compiled(X)
    s.mode = "eval"
    compiled(X)
    assert (s.mode, len(runs)) == ("train", 2)


def test_a_buffer_that_was_made_outside():
    def function(x):
        s.calls += 1
        buffer[:] = x
        return buffer.sum() * s.calls

    s, buffer = types.SimpleNamespace(calls=0), np.zeros(3)
    results = calls_with_one_warning(function, [X, 2 * X], "an array that outlives it")
    assert_close(results, [1.5, 6])


# ---- Python's own numbers ----


def _matching(x):
    match float(x) > 1:
        case True:
            return x * x
    return -x


@pytest.mark.filterwarnings("ignore:compile.*the text of a value")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x if (float(x) > 1) is True else -x,
        lambda x: x * x if True is (float(x) > 1) else -x,
        lambda x: -x if (np.float64(x) > 1) is not np.True_ else x * x,
        _matching,
        lambda x: x * x if f"{x:.0f}" == "3" else -x,
        lambda x: x * x if ("x=%d" % x).endswith("3") else -x,  # noqa: UP031
        lambda x: {"3.0": x * x}.get(str(x), -x),
        lambda x: x * x if "3" in f"at {round(x)}" else -x,
    ],
)
def test_identity_and_text_follow_the_value(function):
    for points in ([0.25, 3.0, 0.25], [3.0, 0.25, 3.0]):
        compiled = jt.compile(function)
        assert [compiled(x).item() for x in points] == list(map(function, points))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * n**n / 1e25,
        lambda x, n: x * math.prod([n] * 20),
        lambda x, n: x * (1 << 4 * n),
        lambda x, n: x * (n * 10**30 % 7 + n ** (10 - n)),
        lambda x, n: x * (int(x * 1e18) % 1000 + 1),
    ],
)
def test_whole_numbers_do_not_overflow(function):
    for points in ([3.5, 20.5, 4.5], [20.5, 3.5]):
        compiled = jt.compile(lambda x: function(x, int(x)))
        for x in points:
            assert_close(compiled(x), function(x, int(x)))


# ---- Random programs on random state ----


class Box:
    shared = 1.0

    def __init__(self, **parts):
        vars(self).update(parts)

    @property
    def doubled(self):
        return 2 * self.k


def random_state():
    return {
        **{"np": np, "math": math, "k": 1.5, "n": 2, "w": np.arange(1.0, 4), "log": []},
        "box": type("Own", (Box,), {})(k=0.5, t=0, w=np.ones((2, 3)), inner=Box(k=2.0)),
        "table": {"a": 1.0, "b": 2.0, "count": 0},
        "items": [1.0, np.array([1.0, 0.5, 2.0]), 3.0],
        "frame": pd.DataFrame({"r": [1.0, 2.0, 3.0], "s": 0.5}),
        "matrix": sparse.csr_array(np.eye(3)),
        "big": np.full((2000, 3), 0.01),
        "rng": np.random.default_rng(1),
    }


TERMS = """k; n; w; w.mean(); w[n]; w[::-1]; len(w); box.k; box.doubled; box.shared; box.inner.k
box.t; box.w[1]; box.w.sum(0); table["a"]; table.get("c", 0.5); sum(table.values()); len(table)
items[0]; items[1]; items[-1]; len(items); np.sum(items[1:2]); frame["r"].to_numpy(); frame.s.sum()
matrix @ w; matrix @ y; rng.normal(); rng.uniform(k, 9, 3); rng.integers(5); rng.normal(y, 1)
len(log); math.cos(w[0]); max(v for v in w); getattr(box, "extra", 1.0); big @ y @ big
big.T @ (big @ y); big[n]; big[rng.integers(9)]""".replace("\n", "; ").split("; ")
STATEMENTS = [
    *["y = np.sin(y) + {term}", "y = y * 0.5 - {term} * {term}", "y = y + np.tanh(y * {term})"] * 3,
    *(
        "if np.sum({term}) > 1.2: y = -y",
        "if y[0] > 0: y = y + {term}",
        "for _ in range(n): y = y / 2",
    ),
    *("box.t += 1", "table['count'] += 1", "log.append(1)", "box.k = 0.75", "box.kept = y"),
    *(
        "items[0] = np.sum({term})",
        "w[0] += 0.25",
        "table['a'] = table['b']",
        "box.w[0] = 2",
        "big[0] = 0.02",
    ),
]
CHANGES = (
    """k = v; n = int(v) % 3; w *= v; w[1] = v; w = w + v; box.k = v; type(box).shared = v
box.shared = v; box.inner.k = v; box.inner = type(box.inner)(k=v); box.w[1, 1] = v; pass; pass
box.w = box.w * v; table["a"] = v; table["c"] = v; table.pop("c", 0); items[0] = v; items[1][2] = v
items.append(v); frame["r"] += v; frame.loc[1, "s"] = v; matrix.data[0] = v; matrix = matrix * v
rng.random(); rng = np.random.default_rng(int(v)); box.extra = v; big[:3] = v / 9; big = big * v
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def random_source(pick):
    lines = [pick.choice(STATEMENTS) for _ in range(pick.randint(2, 5))]
    while any("{term}" in line for line in lines):
        lines = [line.replace("{term}", f"({pick.choice(TERMS)})", 1) for line in lines]
    return "\n    ".join(["def program(y):", *lines, "return np.sum(y * y)"])


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_random_programs_agree_with_the_plain_ones_as_their_state_changes(first_seed):
    n_calls = n_replays = 0
    for seed in range(first_seed, first_seed + 50):
        pick, own, plain = random.Random(seed), random_state(), random_state()
        source, transform = random_source(pick), pick.choice([lambda f: f, jt.value_and_grad])
        for state in (own, plain):
            exec(source, state)
        (compiled, runs), history = counted(transform(own["program"])), []
        changes = pick.sample(CHANGES, 4)
        for _ in range(16):
            if pick.random() < 0.4:
                history.append(f"v = {pick.uniform(0.5, 3)}; {pick.choice(changes)}")
                exec(history[-1], own), exec(history[-1], plain)
            x = X * pick.choice([1, 1, -1, 0.7])
            got, expected = compiled(x), transform(plain["program"])(x)
            for a, b in zip(*((y if type(y) is tuple else [y]) for y in (got, expected))):
                assert np.allclose(a, b, 1e-10, 1e-12), (seed, source, history)
        n_calls, n_replays = n_calls + 16, n_replays + 16 - len(runs)
    assert n_replays > n_calls / 3
