"""A matrix that multiplies many vectors gets its gradient as one product."""

import numpy as np
import pytest
from helpers import assert_close, counters

import hatchgrad as jt

N, STEPS = 260, 6
MODES = {"lazy": lambda f: f, "compiled": jt.compile}


def random(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape)) / shape[-1] ** 0.5
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def iterate(a):
    """Uses the matrix on both sides, transposed, by a slice, by a pick and elementwise."""
    x, block = random((a.shape[1],), seed=1), random((a.shape[1], 3), seed=2)
    turned = a.T
    for step in range(STEPS):
        x = np.tanh(turned @ (a @ x) + (x @ a.T) @ a + a[step] + a[[1, 1]].sum(0))
        block = a.T.T.T @ (a @ block) / 4
    return (abs(x) ** 2).sum() + (abs(block) ** 2).sum() + abs((turned * turned).sum())


def slope(function, a, direction, step=1e-6):
    return (function(a + step * direction) - function(a - step * direction)) / (2 * step)


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(N, N), (N + 40, N), (50, 70)], ids=str)
def test_the_gradient_matches_differences(shape, dtype, mode):
    a, direction = random(shape, dtype) / 4, random(shape, dtype, 3)
    gradient = mode(jt.grad(iterate))(a).numpy()
    assert np.vdot(gradient, direction).real == pytest.approx(slope(iterate, a, direction), 1e-6)


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_second_order_and_batches(mode):
    a, direction, gradient = random((N, N)) / 4, random((N, N), seed=3), jt.grad(iterate)
    expected = slope(lambda x: gradient(x).numpy(), a, direction)
    forward = mode(lambda x: jt.jvp(gradient, (x,), (direction,))[1])
    reverse = mode(jt.grad(lambda x: (gradient(x) * direction).sum()))
    assert_close([forward(a), reverse(a)], [expected] * 2, 1e-5, 1e-8)
    batch = mode(jt.vmap(gradient))(np.stack([a, direction / 4]))
    assert_close(batch[1], gradient(direction / 4), 1e-9, 1e-12)


def test_a_transpose_that_is_a_target_keeps_its_own_gradient():
    a, x, y = jt.array(random((N, N))), random((N,), seed=1), random((N,), seed=2)
    turned = a.T
    by_a, by_turned = jt.grad(y @ (turned @ x) + x @ (a @ x), [a, turned])
    assert_close(by_turned, np.outer(y, x))
    assert_close(by_a, np.outer(x, y + x))


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_zero_derivative_wins_and_a_zero_value_does_not(turn):
    def loss(a):
        a = a.T if turn is np.transpose else a
        return (a @ np.where(first, np.nan, 1))[0] + np.inf * (a @ ~first)[1]

    first, expected = np.arange(N) == 0, np.zeros((N, N))
    expected[0], expected[1], expected[:2, 0] = 1, np.inf, np.nan
    np.testing.assert_array_equal(jt.grad(loss)(np.ones((N, N))).numpy(), turn(expected))


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_the_work_on_the_whole_matrix_does_not_grow_with_the_steps(mode):
    def loss(a):
        x = np.ones(N)
        for _ in range(40):
            x = np.tanh(a.T @ (a @ x))
        return x.sum()

    jt.clean()
    before, a = counters(), random((N, N))
    with jt.profile() as report:
        mode(jt.grad(loss))(a).sync()
    computing = (row for op, row in report.ops.items() if op not in ("view", "setitem"))
    assert sum(row.bytes for row in computing) < 10 * a.nbytes
    del report
    jt.clean()
    assert counters() == before
