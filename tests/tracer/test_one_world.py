"""Code that the standard library or another thread calls back, stored results, and errors."""

import bisect
import dataclasses
import functools
import heapq
import io
import itertools
import json
import math
import operator
import pdb
import re
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from helpers import assert_close
from unedited import check

import hatchgrad as jt
from hatchgrad._tracer import rewriting

X = np.array([0.7, 0.2, 0.5])


class Body:
    def __init__(self, position):
        self.a = np.zeros(2)
        self.a[0] = position

    def __lt__(self, other):
        return math.exp(self.a[0]) < math.exp(other.a[0])


def by_heap(x):
    heap = []
    for value in x:
        heapq.heappush(heap, (0, Body(value)))
    return heapq.heappop(heap)[1].a


def by_insort(x):
    bodies = []
    for value in x:
        bisect.insort(bodies, Body(value))
    return bodies[0].a


def written(x):
    a = np.zeros(3)
    a[:] = x
    return a


class Indexed:
    def __init__(self, x):
        a = np.zeros(4)
        self.tail = a[1:]
        a[1:] = x

    def __getitem__(self, i):
        return math.sin(self.tail[i])


def total_into(results, indexed):
    results.append(indexed[1] + indexed.tail.sum())


def in_a_thread(x):
    results = []
    thread = threading.Thread(target=total_into, args=(results, Indexed(x)))
    thread.start()
    thread.join()
    return results[0]


def in_a_pool(x):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(Indexed(x).__getitem__, range(3)))


class Squares:
    def __init__(self, x):
        self.a = written(x)

    def total(self):
        self.a[1:] += 1
        return (self.a**2).sum() + np.sin(self.a)[1] + np.dot(X, self.a) + sum(self.a.T)


def matched(x):
    match float(x[0]), x:
        case float(first), np.ndarray():
            return first * x
    return x


@pytest.mark.parametrize(
    "program",
    [
        *(by_heap, by_insort, matched),
        lambda x: sorted(map(Body, x))[0].a,
        lambda x: min(map(Body, x)).a + heapq.nsmallest(2, map(Body, x))[1].a,
        lambda x: sum(v * v for v in Indexed(x)),
        lambda x: math.prod(itertools.chain.from_iterable([written(x), Indexed(x).tail])),
        lambda x: np.linalg.cholesky(np.eye(2) + x[0] * np.array([[0, 0], [1, 0]]))[1, 0],
        lambda x: (x.size(0) + (x > 0.3).sum().float64() if isinstance(x, jt.Var) else 5) * x,
        lambda x: sum(x[i] for i in np.ndindex(x.shape[:1])),
    ],
)
def test_it_gives_what_python_gives(program):
    check(program, X)


@pytest.mark.parametrize("program", [in_a_thread, in_a_pool])
def test_other_threads_are_followed(program):
    check(program, X, compiled=False)


def test_code_without_hooks_computes_on_the_values_of_a_written_array():
    def program(x):
        return operator.methodcaller("total")(Squares(x))  # which is compiled code

    check(program, X)


def test_a_table_on_the_memory_of_a_written_array_sees_the_write():
    def program(x):
        a = np.zeros(3)
        series = pd.Series(a, copy=False)
        a[:] = x
        return series

    for use in (lambda s: s.sum(), lambda s: s.iloc[0], np.mean, sum, lambda s: (2 * s)[0]):
        check(lambda x, use=use: use(program(x)), X)


@pytest.mark.parametrize(
    "transform",
    [
        jt.grad,
        jt.compile,
        jt.vmap,
        lambda f: jt.compile(jt.grad(f, 1)),
        lambda f: functools.partial(jt.vjp, f),
    ],
)
def test_a_write_into_one_of_two_arguments_that_overlap_raises(transform):
    def program(a, b):
        a *= 2
        return (a * b).sum()

    data = np.arange(8.0).reshape(4, 2)
    transformed = transform(program)
    transformed(data[:2], data[2:])
    transform(lambda a, b: (a * b).sum())(data[:2], data[1:3])
    with pytest.raises(jt.LostGradientError, match="arguments 0 and 1 overlap"):
        transformed(data[:2], data[1:3])
    assert_close(data.ravel(), np.arange(8))


class Monitor:
    def __init__(self):
        self.history, self.best = [], {}

    def loss(self, x):
        value = (x * x).sum()
        self.last = value.item()
        self.best["loss"] = float(value)
        self.history.append({"loss": float(value), "x": x.tolist(), "pair": (1, value.item())})
        return value, float(value)


@pytest.mark.parametrize("transform", [jt.grad, jt.hessian])
def test_stored_numbers_are_real_ones_afterwards(transform):
    monitor = Monitor()
    for scale in (1.0, 2.0):
        _, aux = transform(monitor.loss, has_aux=True)(np.array([scale]))
    entries = [{"loss": k * k, "x": [k], "pair": [1, k * k]} for k in (1.0, 2.0)]
    expected = {"history": entries, "best": {"loss": 4.0}, "last": 4.0}
    assert json.loads(json.dumps([vars(monitor), aux])) == [expected, 4.0]


@dataclasses.dataclass
class Log:
    points: list
    weights: np.ndarray
    calls: int = 0


def test_what_a_function_adds_to_an_argument_stays_there():
    def program(x, log, table):
        log.calls += 1
        log.points.append(written(x))
        table[log.calls] = float(x[0])
        return x @ log.weights

    log, table = Log([], X), {"data": X}
    for scale in (1, 2, 3):
        assert_close(jt.grad(program)(scale * X, log, table), X)
    assert log.calls == 3 and log.weights is X and table.pop("data") is X
    assert {type(point) for point in log.points} == {np.ndarray}
    assert_close(log.points, np.outer([1, 2, 3], X))
    assert json.loads(json.dumps(table)) == {str(k): k * X[0] for k in (1, 2, 3)}


def test_a_result_goes_to_any_library():
    gradient = jt.grad(lambda x: (x**2).sum() / 2)(X)
    assert_close(pd.Series(gradient).to_numpy(), X)
    assert_close(scipy.optimize.nnls(np.eye(3), gradient)[0], X)
    assert_close(scipy.stats.rankdata(gradient), [3, 1, 2])


def test_pdb_prints_values():
    shown = io.StringIO()

    def program(x):
        a, y = written(x), 2 * x
        commands = io.StringIO("p a\np y\np a.sum() + y[0]\ncontinue\n")
        pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False).set_trace()
        return a @ y

    assert_close(jt.grad(program)(X), 4 * X)
    assert all(text in shown.getvalue() for text in (repr(X), repr(2 * X), "2.8"))


def failing(x):
    return np.sum(x) + x.reshape(2, 2)


@pytest.mark.parametrize(
    "run",
    [
        lambda: jt.compile(jt.hessian(lambda x: failing(x)))(X),
        lambda: jt.scan(lambda x, _: (jt.vjp(failing, x)[0], None), X, length=2),
        lambda: jt.root(failing, X),
    ],
)
def test_a_traceback_has_few_of_our_frames_unless_a_flag_asks_for_all(run):
    def frames():
        with pytest.raises(ValueError, match="reshape") as caught:
            run()
        names = [f.f_globals["__name__"] for f, _ in traceback.walk_tb(caught.value.__traceback__)]
        return sum(name.startswith("hatchgrad") for name in names), names.count(__name__)

    n_ours, n_users = frames()
    with jt.flag_scope(full_traceback=1):
        n_all, n_same = frames()
    assert n_ours <= 3 and n_all > 10 and n_users == n_same >= 3


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("_TESTED", (), "Python 3"), ("_KNOWN", re.compile("RESUME"), "the instruction LOAD_")],
)
def test_code_that_cannot_get_its_hooks_is_refused(name, value, message, monkeypatch):
    fresh = eval("lambda x: x.sum()")
    monkeypatch.setattr(rewriting, name, value)
    with pytest.raises(jt.LostGradientError, match=f"does not know {message}"):
        jt.grad(fresh)(X)


def test_an_imitation_is_not_taken_for_an_adopted_array():
    def f(x):
        written = np.zeros(2)
        written[0] = x[0]
        matrix = scipy.sparse.diags(x).todense()
        return np.multiply(matrix, matrix).sum() + written.sum()

    np.testing.assert_allclose(jt.grad(f)(np.array([1.0, 2.0])), [3, 4])


def test_a_bound_setter_of_object_skips_that_of_the_class():
    class Checked:
        def __init__(self, value):
            object.__setattr__.__get__(self)("value", value)

        def __setattr__(self, name, value):
            raise AttributeError(name)

    assert jt.grad(lambda x: Checked(x).value ** 2)(3.0).item() == 6


def test_a_function_that_a_scope_decorates_is_followed():
    assert_close(jt.grad(jt.enable_grad()(lambda x: math.sin(x)))(0.5), math.cos(0.5))
