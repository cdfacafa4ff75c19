import threading
import weakref

import numpy as np
import pytest
from helpers import assert_close, counted, unary_op
from leak_workload import assert_flat

import hatchgrad as jt

X = np.array([0.3, -0.8, 1.1])
sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


def test_one_recording_per_signature():
    f, traces = counted(lambda x, n, rate=1.0: {"y": x**n * rate, "label": "text"})
    for args, kwargs, count in (
        ((X, 2), {"rate": 0.5}, 1),
        ((jt.array(2 * X), 2), {"rate": 3.0}, 1),
        ((X[::-1].astype(">f8"), 2), {"rate": 3.0}, 1),
        ((X, 3), {"rate": 3.0}, 2),
        ((X[:2], 3), {"rate": 3.0}, 3),
        ((X.astype("f4"), 3), {"rate": 3.0}, 4),
    ):
        result, expected = f(*args, **kwargs), np.asarray(args[0]) ** args[1] * kwargs["rate"]
        assert_close(result["y"], expected, 1e-6)
        assert (result["y"].dtype, result["label"], len(traces)) == (expected.dtype, "text", count)


def test_static_argnums_and_unhashable_arguments():
    f = jt.compile(lambda x, limit: x if limit > 0 else -x, static_argnums=1)
    assert_close([f(X, 1.0), f(X, -1.0)], [X, -X])
    chosen, scaled = {1}, jt.compile(lambda x, chosen: x * sum(chosen))
    assert_close(scaled(X, chosen), X)
    chosen.add(2)
    assert_close([scaled(X, chosen), scaled(X, {5})], [3 * X, 5 * X])


def test_results_are_never_overwritten_nor_tied_to_the_arguments():
    f, source = jt.compile(lambda x: (x, x[::-1], x + 1, jt.ones(2))), X.copy()
    first = f(source)
    source[:] = 7
    second = f(source)
    assert_close(first[:3], [X, X[::-1], X + 1])
    assert_close([second[2][:2], second[3] + 1, first[3]], [[8, 8], [2, 2], [1, 1]])


def test_random_draws_are_fresh_and_those_of_the_plain_function():
    def noisy(x):
        return x * jt.randn(3) + jt.rand(1)

    runs = []
    for f in (noisy, jt.compile(noisy)):
        jt.set_seed(3)
        x = jt.array(X)
        runs.append([f(x).data, f(X).data, jt.grad(f(x), x).data])
    assert_close(runs[1], runs[0], 1e-7)
    assert not np.allclose(runs[1][0], runs[1][1])


def test_a_captured_var_is_read_anew_and_gets_its_gradient():
    w = jt.array(X)
    f, traces = counted(lambda x: (x * np.exp(w)).sum())
    other = jt.compile(lambda: w * 2)
    for step in range(3):
        assert_close(f(X), X @ np.exp(X + step))
        assert_close(jt.grad(f(X), w), X * np.exp(X + step))
        assert_close(other(), 2 * (X + step))
        w.update(w + 1)
    assert len(traces) == 1
    w.assign(np.zeros((2, 3)))
    assert_close(f(X), 2 * X.sum())


@pytest.mark.parametrize(
    "body",
    [
        lambda x, w: x * float(x[0]),
        lambda x, w: x if x[0] > 0 else -x,
        lambda x, w: x[x > 0],
        lambda x, w: x * w.item(),
    ],
)
def test_reading_a_traced_value_holds_for_other_values(body):
    w = jt.array(2.0)
    compiled = jt.compile(lambda x: body(x, w))
    for x in (X, -X, 2 * X):
        assert_close(compiled(x), body(x, w.numpy()))
        w.update(w + 1)


def test_assigning_to_a_captured_var_raises():
    w = jt.array(X)
    with pytest.raises(TypeError, match="writes into an array that it captured"):
        jt.compile(lambda x: w.update(w + x))(X)
    assert_close(w, X)


def test_dead_callbacks_never_run_and_the_others_run_at_each_call():
    calls = []
    spy = unary_op(lambda x: calls.append(x.size) or x * len(calls))
    f = jt.compile(lambda x: (spy(x[:2]), x * spy(jt.ones(1)))[1])
    assert_close([f(X), f(X), jt.vmap(f)(X[None])[0]], [X, 2 * X, 3 * X])
    assert calls == [1, 1, 1]


def test_constants_are_folded():
    f = jt.compile(lambda x: (x, jt.linalg.inv(jt.eye(2) * 2)))
    first, second = f(X)[1], f(X)[1]
    assert_close(first, np.eye(2) / 2)
    assert np.shares_memory(first.data, second.data)


def test_repeated_work_is_done_once():
    first, second = jt.compile(lambda x: (np.exp(x * 2), np.exp(x * 2)))(X)
    assert np.shares_memory(first.data, second.data)


def test_callbacks_keep_their_contract():
    kept, fail = [], []

    def forward(np, data):
        kept.extend([data["inputs"][0], data["outputs"][0]])
        if fail:
            raise fail.pop()
        if data["inputs"][0][0] < 100:
            data["outputs"][0][...] = data["inputs"][0] * 2

    f = jt.compile(lambda x: jt.numpy_code(x.shape, x.dtype, [x + 1], forward))
    y = f(X)
    kept[1][:] = 0
    fail.append(KeyError("mine"))
    with pytest.raises(KeyError, match="mine") as caught:
        f(X)
    with pytest.raises(RuntimeError, match="unwritten"):
        f(X + 500)
    assert __file__ in caught.value.__notes__[0]
    assert_close([y, f(-X), kept[0]], [2 * X + 2, 2 - 2 * X, X + 1])


@pytest.mark.parametrize("inner", [np.sin, sin], ids=["native", "callback"])
def test_it_wraps_and_nests_with_every_transform(inner):
    def f(x):
        return (inner(x) * x[::-1]).sum()

    compiled, batch = jt.compile(f), np.stack([X, 2 * X])
    for transform, point in (
        (jt.grad, X),
        (jt.hessian, X),
        (jt.vmap, batch),
        (jt.compile, X),
        (lambda f: jt.vmap(jt.grad(f)), batch),
        (lambda f: lambda x: jt.jvp(f, (x,), (X,))[1], X),
    ):
        expected = transform(f)(point)
        for version in (
            transform(compiled),
            jt.compile(transform(f)),
            jt.compile(transform(compiled)),
        ):
            assert_close([version(point), version(point)], [expected] * 2)
    jt.testing.check_grads(compiled, (X,), order=2)
    x = jt.array(X)
    assert_close(jt.grad(jt.grad(compiled(x), x), x), jt.hessian(f)(X).sum(0))


def test_threads_share_a_function_and_not_what_it_saves():
    barrier, results = threading.Barrier(4), {}

    def forward(np, data):
        data["saved"]["x"] = data["outputs"][0][...] = data["inputs"][0] * 1
        barrier.wait(60)

    def backward(np, data):
        data["outputs"][0][...] = data["saved"]["x"]

    f = jt.compile(
        jt.grad(lambda x: jt.numpy_code(x.shape, x.dtype, [x], forward, [backward]).sum())
    )
    for _ in range(2):
        threads = [
            threading.Thread(target=lambda i=i: results.update({i: f(X + i)})) for i in range(4)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert_close([results.pop(i) for i in range(4)], [X + i for i in range(4)])


@pytest.mark.resident
def test_the_cache_is_bounded_and_nothing_leaks():
    f = jt.compile(jt.value_and_grad(lambda x: sin(x).sum()))
    counts = []
    for size in range(1, 201):
        f(np.ones(size))
        counts.append(jt.liveness_info()["lived_ops"])
    assert counts[-1] == counts[99]
    x = jt.array(X)
    assert_flat(lambda: (f(X), f(x)), 20_000)

    def body(x):
        return x * 2

    witness, compiled = weakref.ref(body), jt.compile(body)
    compiled(X)
    del body, compiled
    assert witness() is None


def test_checks_and_hooks_see_inside():
    f = jt.compile(lambda x: np.log(x).sum())
    assert np.isnan(f(X).item())
    with jt.flag_scope(check_finite=1), pytest.raises(FloatingPointError, match="log"):
        f(X).sync()


def test_profile_lists_ops_and_callbacks_by_name():
    x = jt.array(X)
    with jt.profile() as report:
        unary_op(np.exp, name="grow")(jt.sin(jt.sin(x))).sync()
    assert {name: totals[1:] for name, totals in report.ops.items()} == {
        "sin": (2, 48),
        "grow": (1, 24),
    }
    assert all(totals.seconds > 0 for totals in report.ops.values())
    assert str(report).split()[:5] == ["op", "time", "(ms)", "calls", "bytes"] and "grow" in str(
        report
    )


def test_profile_gives_lines_and_memory():
    def loss(x):
        waves = np.sin(x)
        return np.exp(waves).sum()

    first, x = loss.__code__.co_firstlineno, np.zeros(1 << 17)
    with jt.profile() as report:
        jt.grad(loss)(x).sync()
    waves, rest = (report.lines[f"{__file__}:{first + i}"] for i in (1, 2))
    assert waves.calls == 3  # sin, and for its derivative cos and a product
    assert waves.bytes == 3 * x.nbytes and rest.seconds > 0
    assert 3 * x.nbytes <= report.peak_bytes <= 7 * x.nbytes
    assert f"{__file__}:{first + 1}" in str(report) and "peak memory" in str(report)


def test_profile_runs_a_compiled_function_as_a_plan():
    traces = []

    def loss(x):
        traces.append(x.shape)
        total = jt.scan(lambda c, row: (np.sin(c + row), None), 0.0, x[:50])[0]
        return total + np.exp(np.cos(x)).sum()

    first, x = loss.__code__.co_firstlineno, np.zeros(1 << 18)
    compiled = jt.compile(loss)
    expected = compiled(x).item()
    with jt.profile() as report:
        assert [compiled(x).item() for _ in range(3)] == [expected] * 3
    compiled(x)
    assert len(traces) == 2  # once more, for the lines
    assert (report.ops["exp"].calls, report.ops["sin"].calls) == (3, 150)
    assert report.lines[f"{__file__}:{first + 3}"].seconds > 0
    assert report.lines[f"{__file__}:{first + 2}"].calls >= 300
    assert report.peak_bytes < x.nbytes / 4  # as it is fused


def test_a_profile_checks_nothing_and_leaves_a_hook_its_ops():
    x, names = jt.array(-X), []
    with jt.profile():
        y = np.sqrt(-abs(x)).sum()
        with jt.op_hook(lambda name, *_: names.append(name)):
            jt.compile(lambda x: np.cos(np.sin(x)))(x).sync()
    assert np.isnan(jt.grad(y, x).data).any() and names[-2:] == ["sin", "cos"]


@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
def test_the_sign_of_a_static_zero_is_part_of_the_signature(kind):
    signed = jt.compile(lambda x, sign: np.copysign(x, sign), static_argnums=1)
    assert [signed(np.ones(()), kind(zero)).item() for zero in (0.0, -0.0)] == [1, -1]


@pytest.mark.parametrize("in_loop", [False, True])
def test_stores_at_captured_indices_that_come_to_repeat(in_loop):
    def stored(x):
        y = jt.zeros(4, "float64")
        y[indices] = x
        return y.sum()

    def looped(x):
        return jt.scan(lambda total, row: (total + stored(row), None), 0.0, x[None])[0]

    indices, gradient = jt.array([0, 1, 3]), jt.grad(looped if in_loop else stored)
    compiled = jt.compile(gradient)
    for places, expected in [([0, 1, 3], [1, 1, 1]), ([3, 1, -1], [0, 1, 1])]:
        indices.update(np.array(places))
        assert_close([compiled(np.ones(3)), gradient(np.ones(3))], [expected] * 2)
