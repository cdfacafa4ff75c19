"""The guarded function that `compile`, the solvers and the integrators share."""

import numpy as np
import pytest
from scipy import optimize

import hatchgrad as jt
from hatchgrad._program.guarded import GuardedFunction


def test_paths_are_recorded_on_a_miss_and_the_latest_is_tried_first():
    tried = []

    def attempt(parity, n):
        tried.append(parity)
        return n // 2 if n % 2 == parity else None

    halve = GuardedFunction()
    assert halve.run(attempt, 4) is None
    results = [halve.run(attempt, n, lambda n: (n % 2, n // 2)) for n in (0, 3, 5, 8, 0)]
    assert results == [0, 1, 2, 4, 0]
    assert tried == [0, 1, 1, 0, 0]
    assert halve.paths == [0, 1]


def test_a_path_without_a_result_is_counted_but_not_kept():
    function = GuardedFunction()
    assert function.run(lambda path, x: x, 1, lambda x: ("path", None)) is None
    assert (function.paths, function.n_recorded) == ([], 1)


def test_an_error_stands_only_if_no_other_path_holds():
    function = GuardedFunction({}, {"a": 1, "b": None})
    with pytest.raises(KeyError):
        function.run(dict.__getitem__, "b")
    assert function.run(dict.__getitem__, "a") == 1


@pytest.mark.parametrize("bracket", [(-9.0, 9.0), (9.0, -9.0)])
def test_a_replayed_solver_with_a_path_that_raises_on_the_inputs_of_another(bracket):
    def root(p):
        def f(x):
            if x > 0:
                return np.linalg.cholesky(np.reshape(x, (1, 1)))[0, 0] - p
            return x - p

        return optimize.brentq(f, *bracket)

    # The root is p below zero, and p ** 2 above it.
    slopes = jt.vmap(jt.grad(root))
    np.testing.assert_allclose(slopes(np.array([-1.0, -2.0])), [1, 1])
    np.testing.assert_allclose(slopes(np.array([1.5, 2.0])), [3, 4])
