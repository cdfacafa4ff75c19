"""Under `jt.differentiable`, arithmetic raises what it raises on real numbers and arrays."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest
import scipy.integrate
from helpers import assert_close

import hatchgrad as jt

SPECIAL = [2.0, 0.0, -2.0, 0.5, -1.0, 1e200, 1e-200, math.inf, math.nan]


def outcome(function, *args):
    try:
        return np.array(function(*args))
    except (ArithmeticError, ValueError) as error:
        return type(error)


def assert_same_outcomes(function, cases):
    """Lazily, and by a plan that was recorded on the first case."""
    followed = jt.differentiable(function)
    for case in cases:
        compiled = jt.compile(followed)
        compiled(*cases[0])
        expected = outcome(function, *case)
        for got in (outcome(followed, *map(jt.array, case)), outcome(compiled, *case)):
            if isinstance(expected, type):
                assert got is expected, case
            else:
                assert got.dtype == expected.dtype, case
                np.testing.assert_allclose(got, expected, 1e-12, 1e-15, err_msg=str(case))


@pytest.mark.parametrize(
    "operate", [operator.truediv, operator.floordiv, operator.mod, divmod, pow, math.pow]
)
def test_operators_of_python_floats(operate):
    pairs = list(itertools.product(SPECIAL, repeat=2))
    assert_same_outcomes(lambda x, y: operate(float(x), float(y)), pairs)


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x: 1 / x, lambda x: 7 % x, lambda x: x**2, lambda x: x**3, lambda x: x**-1),
        *(lambda x: x**0.5, lambda x: 10**x, lambda x: (-2) ** x, lambda x: x * x),
        *(math.sqrt, math.log, math.exp, math.sin, lambda x: cmath.log(x).real),
    ],
)
def test_functions_of_one_python_float(function):
    assert_same_outcomes(lambda x: function(float(x)), [(x,) for x in SPECIAL])


def test_a_division_by_a_constant_zero():
    with pytest.raises(ZeroDivisionError):
        jt.grad(lambda x: float(x) / 0)(1.0)


def with_fallback(x):
    try:
        return 1 / (float(x) - 1)
    except ZeroDivisionError:
        return 5 * x


def with_numpys_fallback(x):
    try:
        with np.errstate(all="raise"):
            return 1 / (np.float64(x) - 1)
    except FloatingPointError:
        return 5 * x


@pytest.mark.parametrize("function", [with_fallback, with_numpys_fallback])
def test_the_gradient_is_that_of_the_handler(function):
    both = jt.value_and_grad(function)
    for run in (both, jt.compile(both)):
        for x, expected in [(3.0, (0.5, -0.25)), (1.0, (5, 5)), (2.0, (1, -1)), (1.0, (5, 5))]:
            assert_close(run(x), expected)
    batched = jt.vmap(both)
    assert_close(batched(np.ones(2)), [[5, 5], [5, 5]])
    assert_close(batched(np.array([3.0, 2.0])), [[0.5, 1], [-0.25, -1]])
    with pytest.raises(TypeError, match="do not all agree"):
        batched(np.array([3.0, 1.0]))


def test_a_fractional_power_of_a_negative_float_is_complex():
    both = jt.value_and_grad(lambda x: ((-float(x)) ** 0.5).imag)
    for run in (both, jt.compile(both)):
        assert_close([run(4.0), run(-4.0), run(9.0)], [(2, 0.25), (0, 0), (3, 1 / 6)])
    with pytest.raises(ValueError, match="negative float"):
        jt.vmap(both)(np.array([-4.0, 4.0]))


def in_place(x, y):
    x = x.copy()
    x /= y
    return x


@pytest.mark.parametrize("kind", ["all", "divide", "over", "under", "invalid"])
@pytest.mark.parametrize(
    "function",
    [
        *(operator.truediv, operator.mul, operator.matmul, in_place, lambda x, y: np.log(y)),
        *(lambda x, y: y**2, lambda x, y: np.exp(-y), lambda x, y: x[0] / y[0] - y[0]),
        *(lambda x, y: np.ones(2) / y, lambda x, y: np.sum(x * [1, 0] + y * [1e108, 1e108])),
        lambda x, y: np.divide(x, y, out=np.zeros(2), where=y != 0),
    ],
)
def test_numpys_values_heed_errstate(function, kind):
    def strict(x, y):
        with np.errstate(all="ignore"), np.errstate(**{kind: "raise"}):
            return function(x, y)

    pairs = [(2, 2), (2, 0), (0, 0), (2, -1), (1e200, 1e200), (np.inf, np.inf), (np.nan, 2)]
    assert_same_outcomes(strict, [(np.full(2, x, float), np.full(2, y, float)) for x, y in pairs])


def test_an_errstate_around_a_compiled_function_is_heeded_at_each_call():
    compiled = jt.compile(np.log)
    assert compiled(np.zeros(1)).item() == -np.inf
    with np.errstate(divide="raise"):
        assert compiled(np.ones(1)).item() == 0
        with pytest.raises(FloatingPointError, match="divide by zero"):
            compiled(np.zeros(1))
    assert compiled(np.zeros(1)).item() == -np.inf


def test_python_floats_do_not_heed_errstate():
    with np.errstate(all="raise"):
        assert jt.differentiable(lambda x: float(x) * 1e200)(jt.array(1e200)).item() == np.inf


def strict_log(x):
    with np.errstate(all="raise"):
        return np.log(x)


def scanned(function):
    return lambda xs: jt.scan(lambda carry, x: (carry, function(x)), 0.0, xs)[1]


@pytest.mark.parametrize("over", [jt.vmap, scanned, lambda f: jt.compile(jt.vmap(f))])
@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (math.sqrt, -1, ValueError),
        (math.exp, 1e3, OverflowError),
        (lambda x: 1 / float(x), 0, ZeroDivisionError),
        (lambda x: math.log(x) / float(x), -1, ValueError),
        (strict_log, 0, FloatingPointError),
    ],
)
def test_one_example_or_step_raises(function, bad, error, over):
    run, good = over(jt.differentiable(function)), np.array([1.0, np.nan, np.inf])
    np.testing.assert_allclose(run(good).data, list(map(function, good)))
    for examples in ([1.0, 2, bad], [bad, 1.0, 2]):
        with pytest.raises(error):
            run(np.array(examples))


def test_a_branch_that_is_not_taken_does_not_raise():
    def guarded(x):
        return jt.cond(x > 0, lambda: math.sqrt(x) + 1 / float(x) ** 0.5, lambda: 0.0)

    followed = jt.differentiable(guarded)
    assert_close([followed(jt.array(x)) for x in (-1.0, 0.0, 4.0)], [0, 0, 2.5])
    assert_close(jt.vmap(followed)(np.array([-1.0, 0.0, 4.0])), [0, 0, 2.5])


def test_an_error_that_an_ode_catches_is_a_branch():
    def end(k):
        def rate(t, y):
            try:
                return [k * math.sqrt(1 - t) ** 4]
            except ValueError:
                return [0 * k]

        return scipy.integrate.solve_ivp(rate, (0, 2), [0.0], rtol=1e-9, atol=1e-11).y[0, -1]

    assert_close(jt.grad(end)(2.0), 1 / 3, 1e-6)


@pytest.mark.parametrize("digits", [1, 2, 0, -1, 400])
def test_round_of_a_python_float_goes_by_its_exact_value(digits):
    points = np.array([0.15, 0.25, 0.35, 2.675, -1.005, 25.0, 1e308])
    both = jt.value_and_grad(lambda x: round(float(x), digits))
    expected = [round(x, digits) for x in points.tolist()]
    for run in (both, jt.compile(both)):
        assert [run(x)[0].item() for x in points] == expected
    assert [y.tolist() for y in jt.vmap(both)(points)] == [expected, [0] * len(points)]


def test_a_float_argument_is_a_python_float():
    def function(x):
        try:
            return 1 / (x - 1)
        except ZeroDivisionError:
            return 5 * x

    followed = jt.differentiable(function)
    for run in (jt.grad(followed), jt.compile(jt.grad(followed)), jt.grad(jt.compile(followed))):
        assert_close([run(3.0), run(1.0)], [-0.25, 5])
    assert jt.grad(followed)(np.float64(1)).item() == -np.inf
    assert jt.value_and_grad(lambda x: round(x, 1))(0.15)[0].item() == 0.1


def test_a_loop_in_a_branch_that_is_not_taken_does_not_raise():
    def guarded(x):
        return jt.cond(x != -1, lambda: jt.fori_loop(0, 2, lambda i, y: math.sqrt(y), x), lambda: x)

    followed = jt.differentiable(guarded)
    assert_close([followed(jt.array(x)) for x in (-1.0, 16.0)], [-1, 2])
    assert_close(jt.vmap(followed)(np.array([-1.0, 16.0])), [-1, 2])
    with pytest.raises(ValueError, match="sqrt"):
        jt.vmap(followed)(np.array([-1.0, -2.0]))
