"""`scipy.optimize.elementwise` in followed code."""

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt

elementwise = pytest.importorskip("scipy.optimize.elementwise")


def test_keplers_equation_for_many_orbits():
    def anomaly(e, mean):
        return elementwise.find_root(lambda x, m: x - e * np.sin(x) - m, (0, 7), args=(mean,)).x

    e, mean = 0.6, np.linspace(0.1, 6, 20_000).reshape(2, -1)
    x = anomaly(e, mean)
    slope = 1 / (1 - e * np.cos(x))
    by_e, by_mean = jt.grad(lambda *args: anomaly(*args).sum(), (0, 1))(e, mean)
    assert_close(by_e, (np.sin(x) * slope).sum(), 1e-11)
    assert_close(by_mean, slope, 1e-13)
    first = jt.grad(lambda mean: anomaly(e, mean).sum())
    second = jt.jvp(first, (mean,), (np.ones_like(mean),))[1]
    assert_close(second, -e * np.sin(x) * slope**3, 1e-12, atol=1e-13)


def cube_roots(a):
    def f(x, a):
        return x**3 - a

    found = elementwise.bracket_root(f, 0.0, args=(a,))
    return elementwise.find_root(f, found.bracket, args=(a,)).x


def minima(a):
    def f(x, a):
        return np.exp(x) - a * x

    found = elementwise.bracket_minimum(f, a / 10, args=(a,))
    result = elementwise.find_minimum(f, found.bracket, args=(a,))
    return result.x + result.f_x


@pytest.mark.parametrize(
    ("solve", "slope"),
    [(cube_roots, lambda a: np.cbrt(a) / a / 3), (minima, lambda a: 1 / a - np.log(a))],
)
def test_from_a_bracket(solve, slope):
    points = np.array([[0.5, 8.0, 30.0], [90.0, 2.0, 0.1]])
    run = jt.grad(lambda a: solve(a).sum())
    compiled = jt.compile(run)
    for a in points:
        assert_close(run(a), slope(a), 1e-6)
        assert_close(compiled(a), slope(a), 1e-6)
        assert_close(jt.jvp(solve, (a,), (np.ones(3),))[1], slope(a), 1e-6)
    assert_close(jt.vmap(run)(points), slope(points), 1e-6)
    assert_close(jt.grad(solve)(2.0), slope(2.0), 1e-6)


def test_the_ends_of_a_bracket():
    def ends(a, start):
        found = elementwise.bracket_root(lambda x: a * x - 5, start)
        return found.bracket[1], found.f_bracket[1]

    assert_close(jt.grad(lambda a: sum(ends(a, 0.0)))(2.0), ends(2.0, 0.0)[0])
    with pytest.raises(NotImplementedError, match="by-product"):
        jt.grad(lambda a: ends(2.0, a)[0])(0.5)


def test_elements_that_fail_may_be_left_out():
    def solve(a, scale):
        return elementwise.find_root(lambda x, a: scale * x * x - a, (0, 3), args=(a,))

    def total(a, scale):
        result = solve(a, scale)
        return np.where(result.success, result.x, 0).sum()

    a = np.array([-1.0, 4.0, np.nan])
    by_a, by_scale = jt.grad(total, (0, 1))(a, 1.0)
    assert_close(by_a, [0, 0.25, 0], 1e-13)
    assert_close(by_scale, -1, 1e-13)
    assert_close(jt.jvp(total, (a, 1.0), (np.ones(3), 1.0))[1], -0.75, 1e-13)
    with pytest.raises(RuntimeError, match="`success` is false for 2"):
        jt.grad(lambda a: solve(a, 1.0).x.sum())(a).numpy()


def test_a_flat_minimum_has_a_slope_of_its_value_alone():
    def solve(a):
        return elementwise.find_minimum(lambda x: (x - a) ** 4 + a * a, (-3, 1, 9))

    assert_close(jt.grad(lambda a: solve(a).f_x)(2.0), 4, 1e-9)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        jt.grad(lambda a: solve(a).x)(2.0).item()


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: elementwise.find_root(lambda x: x - a + np.sign(x - 2.1), (0, 9)).x,
        lambda a: elementwise.find_minimum(lambda x: (x - 2) ** 2 + abs(x - a), (1, 2, 3)).x,
        lambda a: elementwise.find_minimum(lambda x: x * x / 9 + abs(x - a), (0, 1, 9)).f_x,
    ],
)
def test_no_gradient_on_a_jump_or_kink(solve):
    with pytest.raises(RuntimeError, match=r"stopped on a (kink or )?jump"):
        jt.grad(solve)(2.0).item()


def test_single_precision():
    def roots(a):
        return elementwise.find_root(lambda x, a: x * x - a, np.float32([0, 3]), args=(a,)).x.sum()

    slope = jt.grad(roots)(np.float32([4, 1]))
    assert slope.dtype == np.float32
    assert_close(slope, [0.25, 0.5], 1e-6)
