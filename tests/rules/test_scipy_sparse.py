"""Programs that use scipy.sparse in followed code."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from helpers import assert_close, numeric_gradient
from unedited import check

import hatchgrad as jt
from hatchgrad import sparse
from hatchgrad._graph.reads import LostGradientError

N = 5
X = np.array([1.0, 1.7, 0.6, 1.2, 2.1])
SECOND_DIFFERENCE = sp.diags([-1.0, 2, -1], [-1, 0, 1], shape=(N, N), format="csc")
FACTORS = spla.splu(SECOND_DIFFERENCE)


def crank_nicolson(x):
    step = 0.1 * x[0] * SECOND_DIFFERENCE
    solve = spla.factorized((sp.identity(N) + step).tocsc())
    u = x.copy()
    for _ in range(3):
        u = solve((sp.identity(N) - step) * u)
        u[0] = 0
    return u


def element_by_element(x, kind=sp.lil_matrix):
    stiffness = kind((N + 1, N + 1))
    for e in range(N):
        stiffness[np.ix_([e, e + 1], [e, e + 1])] += x[e] * np.array([[1, -1], [-1, 1]])
    stiffness[0, :] = 0
    stiffness[0, 0] = 1
    return spla.spsolve(stiffness.tocsr(), np.ones(N + 1))


def with_a_dictionary_of_keys(x):
    a = sp.dok_array((N, N))
    for i in np.arange(N):
        a[i, i] = 3 + x[i]
        a[i, i - 1] -= x[i] * x[i - 1]
    return spla.spsolve(a.tocsc(), x), a[1, 0], a @ x


def triplets_in_lists(x):
    rows, columns, values = [], [], []
    for i in range(N):
        rows += [i, i, i]
        columns += [i, (i + 1) % N, i]
        values += [x[i], -0.5, 2]
    a = sp.coo_matrix((values, (rows, columns))).tocsr()
    free = np.arange(N) != 2
    return spla.spsolve(a[free][:, free], x[free] - a[free, 2].toarray().ravel())


def boundary_rows_through_lil(x):
    a = (sp.diags(x) @ SECOND_DIFFERENCE).tolil()
    a[-1, :] = 0
    a[-1, -2:] = [-x[0], 3]
    a.setdiag(a.diagonal() + 1)
    return spla.spsolve(sp.csc_matrix(a), x)


def graph_laplacian(x):
    weights = sp.csr_matrix(abs(SECOND_DIFFERENCE))
    weights.data = np.exp(-weights.data * x[weights.indices])
    degrees = np.asarray(weights.sum(axis=1)).ravel()
    walk = weights.multiply(1 / weights.sum(axis=1))
    laplacian = sp.diags(degrees) - weights
    return laplacian.dot(x), walk.T * x, weights.sum(0).A1, np.array(weights.todense()), walk.sum()


def writes_into_data(x):
    a = SECOND_DIFFERENCE.copy()
    a.data[:N] *= x
    same = a
    a *= x[1]
    a /= 2
    a[1, 1] += x[2]
    a.setdiag(x[:-1], 1)
    a += sp.eye(N)
    return a @ x, same.toarray(), same.data


def shared_memory(x):
    entries = np.tile(x, 3)[: SECOND_DIFFERENCE.nnz]
    a = sp.csr_array((entries, SECOND_DIFFERENCE.indices, SECOND_DIFFERENCE.indptr))
    others = a.T, a.tocsr(), sp.csr_matrix(a), a.copy(), sp.csr_array(a, copy=True), a.tocsc()
    entries[:N] = x**2
    a *= x[0]
    return [other @ x for other in others], entries


def listed_in_place(x):
    a, b = sp.dok_matrix((N, N)), sp.lil_array((N, N))
    a[0, 1] = b[2, 3] = x[0]
    b[1] = x
    a += a.T
    a[2, 2] = x[2]
    a *= x[1]
    b -= a
    b[2:3, :] /= 2
    return a.toarray(), b.toarray()


def dense_matrices(x):
    a = sp.diags(x) + SECOND_DIFFERENCE
    dense, sums = a.todense(), a.sum(axis=1)
    results = np.linalg.inv(dense) * sums, x * np.exp(dense), np.sqrt(sums).flatten(), dense[:, 1]
    return [np.asarray(y) for y in results], np.linalg.solve(dense, x), np.ravel(sums * x)


def dense_masks(x):
    dense = (sp.diags(x) + SECOND_DIFFERENCE).todense()
    masks = dense == -1, dense != 0, np.greater(dense, 3.3), (dense < 0) | ~(dense < 3.3)
    assert np.isfinite(dense).all() and np.any(masks[0])
    products = [np.asarray(mask * np.outer(x, X)) for mask in masks]
    return products, np.where(masks[2], x, 0), np.asarray(+dense * dense.max(1))


def dense_in_place(x):
    dense = (sp.diags(x) + SECOND_DIFFERENCE).todense()
    same, array, column = dense, dense.A, dense[:, 1]
    dense += x
    dense *= np.diag(x)
    array[0, 1] = x[2]
    column /= x[3]
    dense *= sp.diags(x)
    dense -= sp.diags(x)  # which gives a new matrix
    return np.asarray(same), array, column.A1, np.asarray(dense * SECOND_DIFFERENCE)


def saddle_point(x):
    constraint = sp.csr_array(x[None, :])
    system = sp.bmat([[SECOND_DIFFERENCE**2, constraint.T], [constraint, None]], format="csc")
    return spla.splu(system).solve(np.r_[x, 1.0])


def helmholtz(x):
    operator = sp.kron(SECOND_DIFFERENCE, sp.eye(2)) - (1 + 0.3j) * sp.diags(np.repeat(x, 2))
    return abs(spla.spsolve(operator.tocsc(), np.ones(2 * N))) ** 2


def preconditioned(x):
    a = SECOND_DIFFERENCE + sp.diags(x)
    u, info = spla.cg(a, x, x0=x, rtol=1e-13, M=sp.diags(1 / a.diagonal()))
    assert info == 0
    return u


def constant_operators(x):
    a = sp.csr_array(SECOND_DIFFERENCE)
    return FACTORS.solve(x), x @ a, (a * x).toarray(), spla.spsolve(a, np.c_[x, x**2]), a[1:] @ x


def elementwise_methods(x):
    a = sp.csr_array(sp.diags(x) @ abs(SECOND_DIFFERENCE))
    a.eliminate_zeros()
    b = a.sqrt() + a.power(2) + a.astype(complex).conj().real + a.multiply(a.T)
    return b.toarray(), b.mean(axis=0), b[[0, 1], [1, 1]], sum([a, b]).trace(), np.sum(a)


def with_our_own_arrays(x):
    a = sparse.diags_array(x, format="csr") + SECOND_DIFFERENCE
    a.data[0] += x[1]
    y = a @ np.ones(N)
    view = y[1:]
    view *= x[0]
    return y, sparse.logdet(sp.diags(x) + SECOND_DIFFERENCE)


@pytest.mark.filterwarnings("ignore:the matrix subclass")  # from NumPy, in the plain run
@pytest.mark.parametrize(
    "program",
    [
        crank_nicolson,
        element_by_element,
        with_a_dictionary_of_keys,
        triplets_in_lists,
        boundary_rows_through_lil,
        graph_laplacian,
        writes_into_data,
        shared_memory,
        listed_in_place,
        dense_matrices,
        dense_masks,
        dense_in_place,
        saddle_point,
        helmholtz,
        preconditioned,
        constant_operators,
        elementwise_methods,
    ],
)
def test_programs_give_scipys_values_and_their_differences(program):
    check(program, X)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_converters_share_and_keep_a_dense_matrix_as_numpy_does():
    def program(x):
        m = sp.diags(x).todense()
        np.asarray(m)[0, 1] = x[2]
        np.array(m)[1, 0] = x[3]
        return np.asarray(np.asanyarray(m) * np.array(m, subok=True)) + np.asarray(m) ** 2

    assert_close(jt.differentiable(program)(jt.array(X)), program(X), 1e-14, 0)
    jt.testing.check_grads(program, (X,), order=1)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_traced_dense_matrix_of_integers_multiplies_as_a_matrix():
    def program(x):
        counts = sp.diags(7.3 * x).astype(int).todense()
        return np.asarray(counts * np.outer(x, X))

    followed, expected = program, program(X)
    assert_close(jt.compile(followed)(X), expected, 1e-14, 0)
    assert_close(jt.vmap(followed)(X[None])[0], expected, 1e-14, 0)


def test_our_own_arrays_follow_numpys_memory_too():
    def densely(x):
        a = np.diag(x) + SECOND_DIFFERENCE.toarray()
        scales = np.r_[1, np.ones(N - 1) * x[0]]
        return (a.sum(1) + np.eye(N)[0] * x[1]) * scales, np.linalg.slogdet(a)[1]

    ours, theirs = (jt.jacobian(f)(X) for f in (with_our_own_arrays, densely))
    for got, expected in zip(ours, theirs):
        assert_close(got, expected.data, 1e-12, 1e-14)


def test_classes_and_formats_are_scipys():
    def kinds(x):
        a, b = sp.diags(x), sp.csc_array(np.diag(x))
        results = (
            a,
            a.T,
            a.tocoo() + b,
            a.tocsr() @ b,
            b + b,
            b.T,
            b * x,
            2 * b,
            a.tolil()[1:],
            sp.hstack([b, b]),
        )
        return [(type(r), r.shape, r.dtype, sp.issparse(r)) for r in results]

    assert jt.differentiable(kinds)(jt.array(X)) == kinds(X)


def test_a_returned_matrix_keeps_its_gradient_in_jt_sparse():
    def assemble(x):
        return sp.diags(x**2).tocsr()

    assert_close(jt.grad(lambda x: sparse.csr_array(assemble(x)).sum())(X), 2 * X)


def test_a_large_block_is_assigned_without_going_through_its_zeros():
    def total(x):
        a = sp.lil_matrix((200, 200))
        a[:100, :100] = sp.diags(np.tile(x, 20))
        assert a.nnz == 100
        return a[:150, :150].sum()

    assert_close(jt.grad(total)(X), np.full(N, 20.0))


def test_factors_from_outside_work_as_the_first_call_into_scipy():
    code = """
import numpy as np, scipy.sparse as sp, scipy.sparse.linalg as spla, hatchgrad as jt
lu = spla.splu(2 * sp.identity(2, format="csc"))
assert (jt.grad(lambda b: lu.solve(b).sum())(np.ones(2)).data == 0.5).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:compile", "ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
@pytest.mark.parametrize("offset", [0, 2])
def test_a_matrix_from_before_the_call_is_left_as_a_plain_run_leaves_it(offset, wrap):
    def f(x, matrix):
        matrix.setdiag(matrix.diagonal(offset) + x[offset:], offset)
        return (matrix @ x) @ X

    ours, theirs = (sp.csr_array(SECOND_DIFFERENCE, copy=True) for _ in range(2))
    gradient = wrap(jt.grad(lambda x: f(x, ours)))
    for x in (X, 2 * X, X):
        assert_close(gradient(x), numeric_gradient(lambda x: f(x, theirs.copy()), x), 1e-8)
        f(x, theirs)
        assert type(ours.data) is np.ndarray
        assert_close(ours.toarray(), theirs.toarray())


GLOBAL_LISTS = sp.lil_array(SECOND_DIFFERENCE)


def writes_into_a_global(x):
    GLOBAL_LISTS.setdiag(x)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda x: spla.spsolve(sp.diags(x - x[0]), x), np.linalg.LinAlgError, "is singular"),
        (lambda x: spla.cg(SECOND_DIFFERENCE, x, maxiter=1), np.linalg.LinAlgError, "not converge"),
        (lambda x: spla.lsqr(SECOND_DIFFERENCE, x), NotImplementedError, "lsqr: its iteration"),
        (lambda x: spla.splu(sp.diags(x)).U, AttributeError, "use jt.sparse.logdet"),
        (lambda x: sp.diags(x).astype("f", casting="safe"), TypeError, "astype: casting='safe'"),
        (writes_into_a_global, TypeError, "made outside the call"),
    ],
)
def test_what_has_no_right_gradient_raises(program, error, message):
    with pytest.raises(error, match=message):
        jt.differentiable(program)(jt.array(X))


def jacobi(a):
    diagonal = a.diagonal()
    return spla.LinearOperator(a.shape, lambda v: v / diagonal)


class Jacobi(spla.LinearOperator):
    def __init__(self, a):
        super().__init__(a.dtype, a.shape)
        self.inverse = 1 / a.diagonal()

    def _matvec(self, v):
        return self.inverse * v.ravel()


KRYLOV_OPTIONS = {
    "atol": lambda a: {"rtol": 0, "atol": 1e-10},
    "Mb": lambda a: {"x0": "Mb", "M": sp.diags(1 / a.diagonal())},
    "closure": lambda a: {"M": jacobi(a), "x0": "Mb"},
    "subclass": lambda a: {"M": Jacobi(a)},
    "matrix operator": lambda a: {"M": spla.aslinearoperator(sp.diags(1 / a.diagonal()))},
    "splu": lambda a: {"M": spla.LinearOperator(a.shape, spla.splu(a).solve)},
    "spilu": lambda a: {"M": spla.LinearOperator(a.shape, spla.spilu(a, drop_tol=0).solve)},
    "constant": lambda a: {"M": spla.LinearOperator(a.shape, FACTORS.solve)},
}


@pytest.mark.parametrize(
    ("method", "case"),
    [
        (method, case)
        for method in ("cg", "gmres", "bicgstab", "minres")
        for case in KRYLOV_OPTIONS
        if (method, case) != ("minres", "atol")  # which it does not take
    ],
)
def test_krylov_options_leave_the_derivatives_of_a_direct_solve(method, case):
    def iterated(x):
        a = (SECOND_DIFFERENCE + sp.diags(x)).tocsc()
        u, info = getattr(spla, method)(a, x**2, **{"rtol": 1e-12, **KRYLOV_OPTIONS[case](a)})
        return u @ u + info

    def direct(x):
        u = np.linalg.solve(SECOND_DIFFERENCE.toarray() + np.diag(x), x**2)
        return u @ u

    ours, theirs = iterated, direct
    assert_close(jt.hessian(ours)(X), jt.hessian(theirs)(X).data, 1e-7, 1e-8)
    plan, batch = jt.compile(jt.grad(ours)), np.stack([X, X[::-1]])
    expected = jt.vmap(jt.grad(theirs))(batch).data
    assert_close(np.stack([plan(x).data for x in batch]), expected, 1e-7)
    assert_close(jt.vmap(jt.grad(ours))(batch), expected, 1e-7)


@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e4])
def test_an_absolute_tolerance_serves_a_right_hand_side_of_any_size(size):
    def total(b):
        return spla.gmres(SECOND_DIFFERENCE, b, rtol=0, atol=1e-10)[0] @ X

    expected = np.linalg.solve(SECOND_DIFFERENCE.toarray(), X)
    assert_close(jt.grad(total)(size * X), expected, 1e-8)


def test_an_input_that_only_the_preconditioner_reads_has_no_effect():
    def total(x):
        m = spla.LinearOperator((N, N), lambda v: v / x)
        return spla.cg(SECOND_DIFFERENCE, X, M=m, rtol=1e-12)[0].sum() + x.sum()

    assert_close(jt.grad(total)(X), np.ones(N))


def test_incomplete_factors_have_no_derivative_by_the_matrix():
    with pytest.raises(LostGradientError, match="no derivative rule by the matrix"):
        jt.grad(lambda x: spla.spilu(sp.diags(x).tocsc()).solve(X).sum())(X).numpy()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: sp.csr_array((x, ([0, 0, 1, 2, 2], [0, 1, 1, 0, 2]))),
        lambda x: sp.csc_matrix((x, ([0, 0, 1, 2, 2], [0, 1, 1, 0, 2]))),
        lambda x: sp.csr_array((x[:4] * 1, [1, 0, 1, 2], [0, 2, 3, 4])),  # unsorted
        lambda x: sp.csr_array(np.triu(np.ones((3, 3)))),  # a constant, until it is written to
    ],
)
@pytest.mark.parametrize(
    "write",
    [
        lambda a, v: a.__setitem__((0, 1), v),
        lambda a, v: a.__setitem__((2, 1), v),  # a new entry, which gives `a` new memory
        lambda a, v: a.__setitem__(([0, 1], [1, 0]), v),  # one of each
        lambda a, v: a.setdiag(v),
    ],
)
def test_a_write_shows_in_the_matrices_that_share_memory(make, write):
    def program(x):
        a = make(x)
        others = a.T, a.tocoo(copy=False), a.tocoo(), type(a)(a), a.copy()
        write(a, x[0] * x[1])
        a[1, 1] = x[2] ** 2
        return [m.toarray() * x[0] for m in (a, *others)]

    check(program, X)


def writes_beside_a_transpose(x):
    a = sp.csr_array(np.diag(x))
    t = a.T
    a[0, 1] = x[0]
    return t.sum()


SHOWING_STORED_ZEROS = [
    writes_beside_a_transpose,
    lambda x: sp.csr_array(np.diag(x)).data.mean(),
    lambda x: sp.csr_array(np.diag(x)).nnz,
    lambda x: sp.coo_matrix(np.diag(x)).T.getnnz(),
    lambda x: sp.csc_array(np.diag(x)).sqrt().size,
    lambda x: len(sp.diags(x - 1).tocsr().indices),
    lambda x: (sp.diags(x).tocsr() - sp.eye(N)).tocoo().row.sum(),
    lambda x: len(sp.dok_array(np.diag(x)).keys()),
    lambda x: len(sp.dok_array(np.diag(x))),
    lambda x: getattr(sp.lil_array(np.diag(x)), "nnz", 0),
    lambda x: sp.csr_array(np.diag(x)).power(-1).sum(),
]


@pytest.mark.parametrize("program", SHOWING_STORED_ZEROS)
def test_what_would_show_a_zero_that_scipy_drops_raises(program):
    with pytest.raises(LostGradientError, match="depends on which entries are stored"):
        jt.grad(lambda x: x[0] * program(x))(X)


def test_storage_shows_where_it_is_scipys():
    def program(x):
        explicit = sp.coo_array((x * [1, 0, 1, 1, 1], (range(N), range(N)))).tocsr()
        total = sp.csr_array(sp.diags(x) + SECOND_DIFFERENCE)
        total.data[0] = 0
        counts = explicit.nnz + (2 * explicit.T).nnz + total.nnz + len(total.indices)
        return explicit.data.mean() * counts, total.data.mean(), sp.diags(x - x[0]).data

    check(program, X)
