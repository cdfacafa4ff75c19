"""`jt.sparse`, and SciPy's matrices beside plain Vars. Expected values come from dense NumPy."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from helpers import assert_close

import hatchgrad as jt
from hatchgrad import sparse

ROWS, COLUMNS = np.array([0, 2, 1, 2, 0, 2]), np.array([1, 0, 1, 2, 1, 1])
VALUES = np.array([1.0, -2.0, 3.0, 0.0, 0.5, 1.5])
DENSE = np.array([[4.0, 1, 0], [0, 5, -1], [2, 0, 6]])
VECTOR = np.array([1.0, -2.0, 0.5])


def scattered(values, kind=sparse.csr_array):
    return kind((values, (ROWS, COLUMNS)), shape=(3, 3))


def dense_of(values):
    places = np.eye(9)[3 * ROWS + COLUMNS]
    return (values @ places).reshape(3, 3)


def densely(result):
    return result.toarray() if hasattr(result, "nnz") else result


def assert_same_function(function, reference, x):
    assert_close(densely(function(jt.array(x))), reference(x), 1e-12, 1e-14)
    jacobian = jt.jacobian(lambda v: densely(function(v)))(x)
    assert_close(jacobian, jt.jacobian(reference)(x).data, 1e-12, 1e-14)


def grid_laplacian(*sizes):
    total = sp.csr_array((1, 1))
    for n in sizes:
        total = sp.kronsum(total, sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)))
    return sp.csr_array(total)


@pytest.fixture
def factorisations(monkeypatch):
    calls, splu = [], spla.splu
    monkeypatch.setattr(spla, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k))
    return calls


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    "expression",
    [
        lambda a: (a + a.T - 2 * a) / 3,
        lambda a: a @ a.T @ VECTOR,
        lambda a: DENSE @ (a * a) + a,
        lambda a: abs(-a) ** 2 * VECTOR,
        lambda a: a[1:, [2, 0]] * a[0, 1],
        lambda a: a.sum(0) * a.mean(1) + a.sum() + a.diagonal() * a.trace(),
        lambda a: a.reshape(1, 9).dot(np.arange(9.0)),
    ],
)
def test_arithmetic_is_that_of_the_dense_matrix(kind, expression):
    assert_same_function(
        lambda v: expression(scattered(v, kind)), lambda v: expression(dense_of(v)), VALUES + 0.1
    )


def test_an_entry_that_is_zero_keeps_its_gradient():
    assert_same_function(lambda x: sparse.csr_array(x) @ VECTOR, lambda x: x @ VECTOR, DENSE)
    assert_same_function(lambda v: sparse.diags_array(v).tocsr(), np.diag, np.zeros(3))


def test_data_can_be_assigned_to_and_is_not_shared():
    values = jt.array(VECTOR)
    a = sparse.diags_array(values, format="csr")
    transposed = a.T
    a.data[0] = 7.0
    a.data *= 2
    assert_close(a.diagonal(), np.array([14.0, -4, 1]))
    assert_close(transposed.diagonal(), VECTOR)
    assert_close(values, VECTOR)
    with pytest.raises(ValueError, match="data: the pattern stores"):
        a.data = np.ones(4)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array, sp.csc_matrix, sp.dia_matrix])
def test_a_scipy_matrix_multiplies_a_var_on_either_side(kind):
    a = kind(DENSE)
    for x in (VECTOR, DENSE):
        assert_same_function(lambda v: a @ v + a.tocsr().dot(v), lambda v: 2 * DENSE @ v, x)
        assert_same_function(lambda v: v @ a, lambda v: v @ DENSE, x)
    star = np.matmul if isinstance(a, sp.spmatrix) else np.multiply
    assert_same_function(lambda v: a * v, lambda v: star(DENSE, v), VECTOR)
    assert_same_function(lambda v: v * a, lambda v: star(v, DENSE), VECTOR)
    assert_same_function(
        lambda s: (a + s * a + a * s - a / s) * VECTOR,
        lambda s: star(DENSE * (1 + 2 * s - 1 / s), VECTOR),
        np.array(3.0),
    )


def test_a_later_change_to_a_scipy_matrix_does_not_reach_a_pending_product():
    a = sp.csr_array(DENSE)
    product = a @ jt.array(VECTOR)
    a.data[:], a.indices[:] = 0, 0
    assert_close(product, DENSE @ VECTOR)


@pytest.mark.parametrize("kind", [sparse.csr_array, sp.csr_array])
def test_a_compiled_function_sees_new_entries(kind):
    a = scattered(VALUES, kind)
    apply = jt.compile(lambda x: a @ x)
    assert_close(apply(VECTOR), dense_of(VALUES) @ VECTOR)
    a.data = a.data * 2
    assert_close(apply(VECTOR), 2 * dense_of(VALUES) @ VECTOR)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_pickles_and_copies(duplicate):
    twin = duplicate(scattered(jt.array(VALUES), sparse.csc_array))
    assert type(twin) is sparse.csc_array
    assert_close(twin.to_scipy().toarray(), dense_of(VALUES))


def test_importing_does_not_import_scipy():
    code = "import sys, hatchgrad.sparse; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


# ---- Solvers ----


def shifted(values):
    half = scattered(values)
    return half + half.T + 9 * sp.eye_array(3)


def dense_shifted(values):
    return dense_of(values) + dense_of(values).T + 9 * np.eye(3)


def solved_densely(values):
    return np.linalg.solve(dense_shifted(values), VECTOR).sum()


PAIRS = {
    "spsolve": (lambda v: sparse.spsolve(shifted(v), VECTOR).sum(), solved_densely),
    "splu": (lambda v: sparse.splu(shifted(v)).solve(VECTOR, "T").sum(), solved_densely),
    "logdet": (
        lambda v: sparse.logdet(shifted(v)),
        lambda v: np.linalg.slogdet(dense_shifted(v))[1],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_one_factorisation_serves_three_orders(name, factorisations):
    function, reference = PAIRS[name]
    x = jt.array(VALUES + len(name))
    ours, theirs = function(x), reference(x)
    for _ in range(3):
        ours, theirs = (jt.grad((y * y).sum(), x) for y in (ours, theirs))
        assert_close(ours, theirs.data, 1e-9, 1e-18)
    assert len(factorisations) == 1


@pytest.mark.parametrize("name", PAIRS)
def test_solvers_under_every_transform(name):
    function, reference = PAIRS[name]
    jt.testing.check_grads(function, [VALUES], order=2)
    batch = np.stack([VALUES, VALUES / 2, -VALUES])
    expected = jt.vmap(jt.grad(reference))(batch).data
    assert_close(jt.vmap(jt.grad(function))(batch), expected, 1e-11)
    compiled = jt.compile(jt.grad(function))
    assert_close(np.stack([compiled(x) for x in batch]), expected, 1e-11)
    looped = jt.grad(lambda xs: jt.scan(lambda total, x: (total + function(x), None), 0.0, xs)[0])
    assert_close(looped(batch), expected, 1e-11)


def test_steps_with_one_matrix_share_its_factors(factorisations):
    def run(u):
        for _ in range(4):
            u = sparse.spsolve(sp.csr_array(DENSE), u)
        return u.sum()

    assert_close(jt.grad(run)(VECTOR), np.linalg.matrix_power(DENSE, -4).sum(0), 1e-12)
    assert len(factorisations) == 1


def test_the_derivative_of_cg_ignores_the_guess_and_the_absolute_tolerance():
    def solve(values):
        a, exact = shifted(values), np.linalg.solve(dense_shifted(VALUES), VECTOR)
        jacobi = sparse.diags_array(1 / a.diagonal())
        return 1e-20 * sparse.cg(a, VECTOR, exact, rtol=1e-12, atol=1e-3, M=jacobi)[0].sum()

    assert_close(1e20 * jt.grad(solve)(VALUES), jt.grad(solved_densely)(VALUES).data, 1e-10)


def test_unconverged_cg_raises():
    with pytest.raises(np.linalg.LinAlgError, match="cg: the solve did not converge"):
        jt.grad(lambda b: sparse.cg(grid_laplacian(20), b, maxiter=2)[0].sum())(np.ones(20)).sync()


def without_boundary(n):
    weights = np.random.default_rng(0).uniform(1, 2, n - 1)
    difference = sp.diags_array([-1.0, 1], offsets=[0, 1], shape=(n - 1, n))
    return difference.T @ sp.diags_array(weights) @ difference


@pytest.mark.parametrize("matrix", [sp.csr_array(np.ones((30, 30))), without_boundary(30)])
def test_a_singular_matrix_raises_even_if_rounding_hides_it(matrix):
    with pytest.raises(np.linalg.LinAlgError, match="spsolve: the matrix is singular"):
        jt.grad(lambda b: sparse.spsolve(matrix, b).sum())(np.arange(30.0)).sync()
    with pytest.raises(np.linalg.LinAlgError, match="logdet: the matrix is"):
        sparse.logdet(matrix).sync()


def test_badly_scaled_rows_are_not_taken_for_singular():
    scales = np.array([1e30, 1, 1e-20])
    x = sparse.spsolve(sp.csr_array(scales[:, None] * DENSE), scales * VECTOR)
    assert_close(x, np.linalg.solve(DENSE, VECTOR), 1e-12)


@pytest.mark.parametrize("sizes", [(300,), (23, 31), (7, 8, 9)])
def test_logdet_of_a_grid_laplacian_follows_from_its_eigenvalues(sizes):
    laplacian = grid_laplacian(*sizes)
    along_axes = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in sizes)
    eigenvalues = sum(np.ix_(*along_axes))

    def logdet(p):
        return sparse.logdet(p[0] * laplacian + p[1] * sp.eye_array(eigenvalues.size))

    value, gradient = jt.value_and_grad(logdet)(np.array([1.5, 0.01]))
    shifted = 1.5 * eigenvalues + 0.01
    assert value.item() == pytest.approx(np.log(shifted).sum(), 1e-12)
    assert_close(gradient, np.array([(eigenvalues / shifted).sum(), (1 / shifted).sum()]), 1e-11)
    curvature = jt.grad(lambda p: jt.grad(logdet)(p)[1])(np.array([1.5, 0.01]))[1]
    assert curvature.item() == pytest.approx(-(shifted**-2).sum(), 1e-10)


@pytest.mark.parametrize("density", [0.0, 0.002, 0.02])
def test_the_gradient_of_logdet_is_the_inverse_also_at_stored_zeros(density):
    rng, n = np.random.default_rng(1), 400
    rows, columns = np.nonzero(np.triu(rng.random((n, n)) < density, 1))
    half = rng.uniform(-1, 1, len(rows)) * (rng.random(len(rows)) < 0.5)
    places = np.r_[rows, columns, :n], np.r_[columns, rows, :n]
    values = np.r_[half, half, np.full(n, 9.0)]
    gradient = jt.grad(lambda v: sparse.logdet(sparse.coo_array((v, places))))(values)
    assert_close(
        gradient, np.linalg.inv(sp.coo_array((values, places)).toarray())[places], 1e-10, 1e-16
    )


def test_the_gradient_of_logdet_with_fronts_large_enough_for_threads():
    n = 920
    places = tuple(np.indices((n, n)).reshape(2, -1))
    full = np.eye(n) + 1 / n
    gradient = jt.grad(lambda v: sparse.logdet(sparse.coo_array((v, places))))(full.ravel())
    assert_close(gradient, (np.eye(n) - 0.5 / n).ravel(), 1e-10)  # by Sherman and Morrison


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: sparse.logdet(a), np.linalg.LinAlgError, "logdet: the matrix is not symmetric"),
        (lambda a: sparse.logdet(-a @ a.T), np.linalg.LinAlgError, "not positive definite"),
        (lambda a: sparse.logdet(a * 1j), TypeError, "logdet: the matrix is complex"),
        (lambda a: sparse.spsolve(a[:2], VECTOR), ValueError, "spsolve: shape .* is not square"),
        (lambda a: sparse.spsolve(a, VALUES), ValueError, "spsolve: the right-hand side has"),
        (lambda a: sparse.spsolve(a, a), NotImplementedError, "spsolve: a sparse right-hand"),
        (lambda a: a @ VALUES, ValueError, "matmul: cannot multiply shapes"),
        (lambda a: a + a[:2], ValueError, "add: sparse shapes"),
        (lambda a: a + 1, NotImplementedError, "add: a scalar would fill"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(sparse.csr_array(DENSE)).sync()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
def test_narrow_integers_are_subtracted_without_wrapping_around(dtype):
    narrow = np.array([[1, 0, 128], [0, 3, 0], [2, 0, 1]]).astype(dtype)
    ours, expected = sparse.csr_array(DENSE), DENSE - narrow
    assert_close(ours - narrow, expected)
    assert_close((ours - sp.csr_array(narrow)).toarray(), expected)
    assert_close(jt.array(DENSE) - sp.csr_array(narrow), expected)
