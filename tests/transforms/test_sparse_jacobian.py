"""`jacobian` and `hessian` with `sparse=True`."""

import math
import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from helpers import assert_close, unary_op

import hatchgrad as jt

RNG = np.random.default_rng(2)
N = 90
X = RNG.uniform(0.5, 1.5, N)
PAIRS = RNG.integers(0, N, (2, 150))
BANDED = np.triu(np.tril(RNG.standard_normal((N, N)), 2), -1)
reverse_only = unary_op(np.sin, lambda np, dout, x, y: dout * np.cos(np.asarray(x)))


def broyden(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def grid(x):
    u = x.reshape(9, 10)
    return np.exp(u[1:-1, 1:-1]) - u[2:, 1:-1] * u[:-2, 1:-1] - u[1:-1, 2:] * u[1:-1, :-2]


FUNCTIONS = {
    "band": broyden,
    "grid": grid,
    "graph": lambda x: np.sin(x[PAIRS[0]]) * x[PAIRS[1]],
    "arrowhead": lambda x: np.append(x[1:] ** 2 * x[0], (x**3).sum()),
    "wide": lambda x: (x.reshape(3, 30) ** 2).sum(1),
    "constant matrix": lambda x: np.tanh(BANDED @ x),
    "convolution": lambda x: np.convolve(x * x, [1, -2, 1]),
    "dense": lambda x: x * np.sin(x).sum(),
    "constant": lambda x: np.ones(4),
}


def by_differences(f, x):
    steps = 1e-6 * np.eye(len(x))
    return np.array([np.ravel(f(x + step) - f(x - step)) / 2e-6 for step in steps]).T


@pytest.mark.parametrize("name", FUNCTIONS)
def test_entries_and_pattern(name):
    f = FUNCTIONS[name]
    jacobian = jt.jacobian(f, sparse=True)
    for x in (X, X[::-1] + 0.1):
        got, expected = jacobian(x), by_differences(f, x)
        assert type(got) is scipy.sparse.csr_array and got.nnz == np.count_nonzero(expected)
        assert_close(got.toarray(), expected, 1e-7)


def count_products(name, size):
    """At the first call and at the second, as the rule of an op sees them."""
    products = []
    identity = jt.primitive(lambda x: x + 0)
    identity.defvjp(lambda y, x: lambda g: products.append(1) or g)
    identity.defjvp(lambda g, y, x: products.append(1) or g)
    jacobian, counts = jt.jacobian(lambda x: FUNCTIONS[name](identity(x)), sparse=True), []
    for shift in (0, 0.1):
        products.clear()
        jacobian(np.linspace(0.5, 1.5, size) + shift)
        counts.append(len(products))
    return counts


@pytest.mark.parametrize("name", ["band", "arrowhead"])
def test_the_pattern_is_found_once_and_the_products_are_few(name):
    first, second = count_products(name, 2000)
    assert second <= 5 and first <= 90


def test_entries_that_were_zero_and_branches_that_were_not_taken():
    def f(x):
        out = np.zeros(N)
        for i in range(N):
            out[i] = x[i] * x[i - 1] + (1e-9 * math.sin(x[i - 7]) if x[0] > 1 else 0)
        return out

    jacobian, rows = jt.jacobian(f, sparse=True), np.arange(N)
    assert jacobian(np.zeros(N)).nnz == 0
    for x in (X / 2, X + 1, X / 2):
        expected = np.diag(np.roll(x, 1))
        expected[rows, rows - 1] = x
        expected[rows, rows - 7] = 1e-9 * np.cos(np.roll(x, 7)) * (x[0] > 1)
        np.testing.assert_allclose(jacobian(x).toarray(), expected, 1e-13)


def test_an_op_that_has_only_a_reverse_rule():
    got = jt.jacobian(lambda x: reverse_only(broyden(x)), sparse=True)(X)
    assert_close(got.toarray(), by_differences(lambda x: np.sin(broyden(x)), X), 1e-7)


def test_containers_aux_single_precision_and_pickles():
    def f(a, b):
        return {"p": a * b[0], "q": b[1] ** 2}, "aux"

    a, b = np.float32([1, 2]), [np.float32([3, 4]), np.float32(5)]
    got, aux = jt.jacobian(f, (0, 1), has_aux=True, sparse=True)(a, b)
    assert got.dtype == np.float32 and aux == "aux"
    assert got.toarray().tolist() == [[3, 0, 1, 0, 0], [0, 4, 0, 2, 0], [0, 0, 0, 0, 10]]
    assert pickle.loads(pickle.dumps(jt.jacobian(broyden, sparse=True)))(X).nnz == 3 * N - 2
    assert jt.jacobian(np.sin, sparse=True)(np.zeros(0)).shape == (0, 0)


def test_scipys_optimisers_take_them():
    fit = scipy.optimize.least_squares(broyden, -np.ones(N), jt.jacobian(broyden, sparse=True))
    assert abs(broyden(fit.x)).max() < 1e-7
    rosen = scipy.optimize.rosen
    hessian, start = jt.hessian(rosen, sparse=True), X[:12]
    assert_close(hessian(start).toarray(), scipy.optimize.rosen_hess(start))
    options = {"jac": scipy.optimize.rosen_der, "hess": hessian, "method": "trust-constr"}
    assert_close(
        scipy.optimize.minimize(scipy.optimize.rosen, start, **options).x, np.ones(12), 1e-6
    )


def test_bad_input():
    with pytest.raises(TypeError, match="real floating"):
        jt.jacobian(lambda x: x * 1j, sparse=True)(X)
    for transform in (jt.grad, jt.compile):
        with pytest.raises(TypeError, match="outermost"):
            transform(lambda x: jt.jacobian(broyden, sparse=True)(x).sum())(X)


@pytest.mark.parametrize(
    ("diagonal", "gain"),
    [
        (np.r_[1e15, np.ones(N - 1)], 1.0),
        (np.full(N, 1e15), 1.0),
        (np.r_[1e6, np.ones(N - 1)], 1e-10),
    ],
)
def test_a_small_entry_that_appears_beside_a_large_one(diagonal, gain):
    first = np.eye(N)[0]
    jacobian = jt.jacobian(lambda x: diagonal * x + gain * first * np.maximum(x[7], 0), sparse=True)
    expected = np.diag(diagonal)
    assert np.array_equal(jacobian(-X).toarray(), expected)
    expected[0, 7] = gain
    assert np.array_equal(jacobian(X).toarray(), expected)
