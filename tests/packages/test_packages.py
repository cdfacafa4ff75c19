"""Bare `jt.grad` through published packages. `make packages` installs them and runs this."""

import numba
import numpy as np
import pytest
import scipy.optimize
from helpers import assert_close, numeric_gradient
from numba import float64, typed
from packages import USES

import hatchgrad as jt

# The packages warn of their own deprecations, and `compile` of those that keep state.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", USES)
def test_the_gradient_agrees_with_differences(name):
    function, start = USES[name]()
    points = [start, start * 1.01]
    expected = [(x, function(x), numeric_gradient(lambda y: function(y[()]), x)) for x in points]
    for gradient in (jt.value_and_grad(function), jt.compile(jt.value_and_grad(function))):
        # The last point comes twice, which is a hit for a package that keeps its latest result.
        for x, value, slopes in [*expected, expected[-1]]:
            found = gradient(x)
            assert_close(found[0], value, 1e-9)
            assert_close(found[1], slopes, 1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
def test_minimize_finds_where_ethanol_boils(wrap):
    misfit, start = USES["thermo_boiling"]()
    root = scipy.optimize.minimize_scalar(lambda t: misfit([t]), (330, 360)).x
    found = scipy.optimize.minimize(misfit, start, jac=wrap(jt.grad(misfit)), tol=1e-10)
    assert abs(root - 351.5) < 0.3
    assert_close(found.x, [root], 1e-6)


def test_a_loop_of_numbas_is_replayed_without_its_python():
    function, start = USES["numba_loop"]()
    assert jt.explain(jt.grad(function), start).can_be_replayed


def test_jitted_code_may_name_numbas_own_types():
    @numba.njit
    def f(x):
        squares, out = typed.List(), np.zeros(2, dtype=float64)
        for value in x:
            squares.append(value * value)
        out[0] = sum(squares)
        return out.sum()

    x = np.array([1.0, 2.0])
    assert_close(jt.value_and_grad(f)(x)[0], f(x))
    assert_close(jt.grad(f)(x), 2 * x)


def test_a_compiled_object_never_reads_an_array_that_has_been_written_to():
    from statsmodels.tsa.arima.model import ARIMA

    model = ARIMA(np.random.default_rng(0).normal(size=30), order=(1, 0, 0), trend="n")
    start = np.array([0.5, 1.1])
    value = model.loglike(start)
    with pytest.raises(jt.LostGradientError, match="may read the array that was written"):
        jt.grad(model.loglike)(start)
    found = jt.value_and_grad(jt.by_differences(model.loglike))(start)
    assert_close(found[0], value)
    assert_close(found[1], numeric_gradient(model.loglike, start), 1e-6)
