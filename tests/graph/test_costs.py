"""Memory stays in proportion to the job, by the engine's own count of bytes."""

import threading

import jobs
import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt

GRID_BYTES = jobs.MATRIX.nbytes
ROW_BYTES = jobs.START.nbytes
# name: a size, the bytes allowed for each unit of it, and those allowed besides
BUDGETS = {
    "fill elements": (5000, 128, 0),
    "logistic rows, gradient": (2000, 8 * ROW_BYTES, 0),
    "logistic rows, compiled": (2000, 8 * ROW_BYTES, 0),
    "scaled rows, gradient": (2000, 8 * ROW_BYTES, 0),
    "scalar Cholesky, gradient": (6000, 600, 0),
    "probe a grid": (1000, 128, 8 * GRID_BYTES),
    "linear stencil, gradient": (300, 1024, 8 * GRID_BYTES),
    "shared A in tanh(A @ b)": (2000, 4 * 1600, 3 * GRID_BYTES),
    "shared A in table[i]": (2000, 4 * 1600, 3 * GRID_BYTES),
    "shared A in solve(A, b)": (2000, 7 * 1600, 6 * GRID_BYTES),
    "live vjp of x + 1": (100, 128, 5 * GRID_BYTES),
    "jvp of x + 1": (100, 128, 4 * GRID_BYTES),
    "captured Vars": (4000, 128, 0),
    "reads inside grad": (4000, 256, 0),
}
# The count leaves out the graph's nodes, but has a tape's records, values and derivatives.
ON_THE_TAPE = {
    "logistic rows, gradient": 22 * ROW_BYTES,
    "scaled rows, gradient": 12 * ROW_BYTES,
    "scalar Cholesky, gradient": 1200,
    "reads inside grad": 64,
}
TAPE_CHUNK_BYTES = 1 << 16


def peak_of(work):
    jt.clean()
    before = jt.memory_info()["active_bytes"]
    jt.sync(work())
    return jt.memory_info()["peak_bytes"] - before


@pytest.mark.parametrize("use_tape", [0, 1])
@pytest.mark.parametrize("name", jobs.JOBS)
def test_bytes_are_linear_in_the_job(name, use_tape):
    job, (size, each, besides) = jobs.JOBS[name][0], BUDGETS[name]
    if use_tape and name in ON_THE_TAPE:
        each, besides = ON_THE_TAPE[name], 4 * TAPE_CHUNK_BYTES
    with jt.flag_scope(use_tape=use_tape):
        for n in (size // 10, size):
            assert peak_of(lambda n=n: job(n)) <= n * each + besides


@pytest.mark.parametrize("job", [jobs.fill_elements, jobs.probe_a_grid])
def test_values_are_numpys(job):
    assert_close(job(700), job(700, np.array))


ALONG = {
    "logistic rows": (lambda x: jobs.logistic_rows(x, 100), jobs.START),
    "scaled rows": (lambda x: jobs.scaled_rows(x, 100), jobs.START),
    "Cholesky": (jobs.scalar_cholesky, jobs.positive_matrix(900)),
    "stencil": (lambda u: jobs.linear_stencil(u, 20), jobs.MATRIX),
}


@pytest.mark.parametrize(("f", "x"), ALONG.values(), ids=ALONG)
@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_derivatives_are_those_of_finite_differences(f, x, mode):
    v = np.random.default_rng(0).uniform(0, 1, x.shape)
    expected = (f(x + 1e-5 * v) - f(x - 1e-5 * v)) / 2e-5
    assert_close((mode(jt.grad(f))(x) * v).sum(), expected, 1e-7)
    assert_close(mode(lambda x: jt.jvp(f, (x,), (v,))[1])(x), expected, 1e-7)


@pytest.mark.parametrize("f", jobs.SHARING.values(), ids=jobs.SHARING)
def test_a_shared_gradient_is_the_sum_over_examples(f):
    expected = sum(jt.grad(f)(jobs.MATRIX, b).data for b in jobs.examples(7))
    assert_close(jobs.shared_gradient(f, 7), expected)


def test_a_live_vjp_of_linear_steps_holds_one_buffer():
    x = jt.array(jobs.MATRIX)
    before = jt.memory_info()["active_bytes"]
    y, pull = jt.vjp(lambda x: jobs.count_up(x, 100), x)
    y.sync()
    assert jt.memory_info()["active_bytes"] - before < 2 * GRID_BYTES
    assert_close(pull(y)[0], jobs.MATRIX + 100)


@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_a_write_in_a_loop_keeps_only_what_it_touched(mode):
    def loss(start):
        def body(i, x):
            x[i] = x[i - 1] + 0.01 * x[i - 1] * (1 - x[i - 1])
            return x

        x = np.zeros((2000, jobs.WIDTH)) * start
        x[0] = start
        return jt.fori_loop(1, 2000, body, x).sum()

    gradient = mode(jt.grad(loss))
    assert peak_of(lambda: gradient(jobs.START)) < 8 * 2000 * ROW_BYTES
    assert_close(gradient(jobs.START), jt.grad(jobs.logistic_rows)(jobs.START, 2000))


def test_checkpoints_bound_what_a_gradient_keeps():
    def gradient(**options):
        def loss(u):
            return jt.scan(lambda u, _: (np.sin(u), None), u, length=300, **options)[0].sum()

        return jt.grad(loss)(jobs.MATRIX)

    assert peak_of(lambda: gradient(checkpoints=5)) < (2 * 5 + 8) * GRID_BYTES
    assert 300 * GRID_BYTES < peak_of(gradient) < 320 * GRID_BYTES


def test_a_checkpoint_keeps_its_inputs_alone():
    def block(u):
        for _ in range(20):
            u = np.sin(u)
        return u

    def loss(u):
        for _ in range(10):
            u = jt.checkpoint(block)(u)
        return u.sum()

    assert peak_of(lambda: jt.grad(loss)(jobs.MATRIX)) < (10 + 20 + 6) * GRID_BYTES


def test_a_large_cached_plan_leaves_later_ops_lazy():
    long, calls = jt.compile(lambda x: jobs.count_up(x, 20_000)), []
    assert long(np.zeros(())).item() == 20_000
    y = unary_op(lambda x: calls.append(1) or x)(jt.ones(2)) * 2
    assert not calls and y.data[0] == 2


def test_a_plan_with_callbacks_is_replayed_while_another_thread_differentiates():
    traces, inside, done = [], threading.Event(), threading.Event()
    f = jt.compile(lambda x: traces.append(1) or unary_op(np.sin)(x))

    def wait(x):
        inside.set()
        done.wait(60)
        return x

    thread = threading.Thread(target=jt.grad(wait), args=(1.0,))
    thread.start()
    inside.wait(60)
    try:
        results = [f(jobs.START) for _ in range(3)]
    finally:
        done.set()
        thread.join()
    assert len(traces) == 1
    assert_close(results, [np.sin(jobs.START)] * 3)
