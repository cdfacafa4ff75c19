"""`scipy.linalg`. Where one triangle is read, the other holds different numbers."""

import numpy as np
import scipy.linalg as sl

from .row import (
    hermitian,
    steady_columns,
    steady_eig,
    steady_eigh,
    steady_eigvals,
    steady_svd,
    symmetrised,
    unedited_row,
    uniform,
    with_singular_values,
)

REAL, BOTH = ("float64",), ("float64", "complex128")
REGULAR, TALL, WIDE = (with_singular_values(shape) for shape in ((3, 3), (4, 2), (2, 3)))


def row(name, function, *inputs, dtypes=REAL, **options):
    unedited_row(f"linalg.{name}", function, *inputs, dtypes=dtypes, **options)


def near(centre, spread=0.2):
    return lambda rng, dtype: centre + spread / 2 * uniform(np.shape(centre))(rng, dtype)


def with_integer_in_use(results, index):
    """Pivots and ranks come back as plain arrays, so they are compared through a product."""
    return (*results[:index], results[0].sum() * results[index], *results[index + 1 :])


DEFINITE, METRIC = near(np.diag([2.0, 3, 5]) + 0.5), near(np.eye(3) + 0.2, 0.1)
UPPER_BAND, LOWER_BAND = (near(np.outer(rows, np.ones(4))) for rows in ([1, 1, 4], [4, 1]))
CONSTANT = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 5]])

row("solve", sl.solve, REGULAR, (3,))
row("solve", lambda a, b: sl.solve(a, b, transposed=True, overwrite_b=False), REGULAR, (3, 2))
row("solve", lambda a, b: sl.solve(a, b, assume_a="pos"), DEFINITE, (3,), dtypes=BOTH)
row("solve", lambda a: sl.solve(a, [1, 2, 3], lower=True, assume_a="sym"), DEFINITE, dtypes=BOTH)
row("solve_triangular", lambda a, b: sl.solve_triangular(a, b, "T", True), DEFINITE, (3,))
row("inv", sl.inv, REGULAR)
row("det", sl.det, REGULAR, dtypes=("float64", "float32"))
row("norm", lambda a: (sl.norm(a), sl.norm(a[0]), sl.norm(a, 1, axis=0)), (2, 3))
row("cholesky", lambda a: (sl.cholesky(a), sl.cholesky(a, True)), DEFINITE, dtypes=BOTH)
row("cho_factor", lambda a: sl.cho_factor(a)[0], DEFINITE)
row("cho_solve", lambda a, b: sl.cho_solve(sl.cho_factor(a, lower=True), b), DEFINITE, (3,))
row("cho_solve", lambda b: sl.cho_solve(sl.cho_factor(CONSTANT), b), (3, 2))
row("lu", lambda a: (*sl.lu(a), *sl.lu(a, True)), TALL)
row("lu_factor", lambda a: with_integer_in_use(sl.lu_factor(a), 1), REGULAR)
row("lu_solve", lambda a, b: sl.lu_solve(sl.lu_factor(a), b, trans=1), REGULAR, (3,))
row("lu_solve", lambda b: sl.lu_solve(sl.lu_factor(CONSTANT[::-1]), b), (3,))
row("qr", lambda a: (*sl.qr(a, mode="economic"), *sl.qr(a, mode="r")), TALL)
row("qr", lambda a: with_integer_in_use(sl.qr(a, pivoting=True), 2), WIDE)
row("svd", lambda a: sl.svd(a, full_matrices=False), TALL, dtypes=BOTH, steady=steady_svd)
row("svd", lambda a: sl.svd(a, lapack_driver="gesvd"), REGULAR, steady=steady_svd)
row("svdvals", sl.svdvals, WIDE)
row("lstsq", lambda a, b: with_integer_in_use(sl.lstsq(a, b), 2), TALL, (4,))
row("pinv", lambda a: with_integer_in_use(sl.pinv(a, atol=1.2, return_rank=True), 1), REGULAR)
row("pinvh", sl.pinvh, DEFINITE)
row("polar", sl.polar, TALL)
row("orth", sl.orth, TALL, maps=False, steady=steady_columns)
row("null_space", lambda a: sl.null_space(a) ** 2, WIDE, maps=False)

row("eigh", sl.eigh, DEFINITE, dtypes=BOTH, steady=steady_eigh)
row(
    "eigh",
    lambda a, b: sl.eigh(a, b, lower=False),
    DEFINITE,
    METRIC,
    dtypes=BOTH,
    steady=steady_eigh,
)
row(
    "eigh",
    lambda a, b: sl.eigh(a, b, subset_by_index=[0, 1], type=3),
    DEFINITE,
    METRIC,
    steady=steady_eigh,
)
row(
    "eigh",
    lambda a: sl.eigh(a, subset_by_value=[1.5, 4]),
    hermitian((3, 3)),
    maps=False,
    steady=steady_eigh,
)
row("eigvalsh", lambda a, b: sl.eigvalsh(a, b, type=2), DEFINITE, METRIC)
row("eigh_tridiagonal", sl.eigh_tridiagonal, near([1, 3, 6]), near([1, 1]), steady=steady_eigh)
row(
    "eigvalsh_tridiagonal",
    lambda d, e: sl.eigvalsh_tridiagonal(d, e, "i", (0, 1)),
    near([1, 2, 3]),
    near([1, 1]),
)
# Whether the vectors of a real matrix are real depends on its values.
row("eig", sl.eig, DEFINITE, maps=False, steady=steady_eig)
row("eig", lambda a: sl.eig(a + 0.1j, left=True), DEFINITE, steady=steady_eig)
row("eig", sl.eig, DEFINITE, METRIC, maps=False, steady=steady_eig)
row("eigvals", sl.eigvals, REGULAR, steady=steady_eigvals)

row("expm", sl.expm, (2, 2))
row("logm", sl.logm, near([[2, 1], [-1, 2]]))
row("logm", sl.logm, near([[-2, 1], [0.5, 1]]), maps=False)
row("sqrtm", sl.sqrtm, DEFINITE)
row("sqrtm", sl.sqrtm, near([[-2, 1], [0.5, 1]]), maps=False)
row("fractional_matrix_power", lambda a: sl.fractional_matrix_power(a, 0.3), near(np.diag([1, 2])))
for name in ("cosm", "sinm", "tanm", "coshm", "sinhm", "tanhm"):
    row(name, getattr(sl, name), uniform((2, 2), -0.5, 0.5))

row("solve_sylvester", sl.solve_sylvester, DEFINITE, near(np.eye(2)), (3, 2))
row("solve_continuous_lyapunov", sl.solve_continuous_lyapunov, DEFINITE, (3, 3))
row("solve_discrete_lyapunov", sl.solve_discrete_lyapunov, near(np.eye(2) / 2), (2, 2))
for solver in (sl.solve_continuous_are, sl.solve_discrete_are):
    row(
        solver.__name__,
        lambda a, b, q, r, f=solver: f(a, b, symmetrised(q), r),
        near([[1, 1], [0, 1]]),
        near([[0], [1]]),
        near(np.eye(2)),
        near(1),
    )

row("solve_banded", lambda ab, b: sl.solve_banded((0, 2), ab, b), UPPER_BAND, (4,))
row("solveh_banded", sl.solveh_banded, UPPER_BAND, (4,))
row("cholesky_banded", sl.cholesky_banded, UPPER_BAND)
row("cho_solve_banded", lambda cb, b: sl.cho_solve_banded((cb, True), b), LOWER_BAND, (4, 2))

row("block_diag", lambda a, v: sl.block_diag(a, [[1, 2]], v, v[0]), (2, 2), (3,))
row("toeplitz", lambda c, r: (sl.toeplitz(c), sl.toeplitz(c, r)), (3,), (2,), dtypes=BOTH)
row("circulant", sl.circulant, (3,))
row("hankel", lambda c, r: (sl.hankel(c), sl.hankel(c, r)), (3,), (2,))
row("solve_toeplitz", lambda c, b: sl.solve_toeplitz((c, c / 2), b), near([4, 1, 0]), (3,))
for test in (sl.issymmetric, sl.ishermitian):
    row(test.__name__, lambda a, f=test: a * f(a + a.T) - 2 * a * f(a), (2, 2))
row("orthogonal_procrustes", sl.orthogonal_procrustes, TALL, TALL)
row("khatri_rao", sl.khatri_rao, (2, 2), (3, 2))


def wrapped(name, *inputs, used=None, before=(), dtypes=REAL, steady=None, **settings):
    """A routine of BLAS or LAPACK, with the results that are `used`: by default all but `info`."""
    module, stem = name.split(".")
    find = sl.get_blas_funcs if module == "blas" else sl.get_lapack_funcs

    def call(*arrays):
        results = find(stem, arrays)(*before, *(x.copy() for x in arrays), **settings)
        if module == "blas":
            return results
        return results[:-1] if used is None else [results[index] for index in used]

    row(name, call, *inputs, dtypes=dtypes, steady=steady)


PIVOTS = np.array([2, 1, 2], np.int32)
DOMINANT, FACTOR = near([5.0, 6, 7]), near(np.diag([2.0, 3, 5]) + 0.5)

wrapped("lapack.gtsv", (2,), DOMINANT, (2,), (3, 2), used=[3], dtypes=BOTH)
wrapped("lapack.gesv", REGULAR, (3,), used=[0, 2])
wrapped("lapack.getrf", TALL, used=[0])
row("lapack.getrs", lambda lu, b: sl.lapack.dgetrs(lu, PIVOTS, b, trans=1)[0], FACTOR, (3,))
wrapped("lapack.getri", FACTOR, piv=PIVOTS)
wrapped("lapack.posv", DEFINITE, (3,))
wrapped("lapack.potrf", DEFINITE, lower=1)
wrapped("lapack.potrs", FACTOR, (3,), lower=1)
wrapped("lapack.potri", FACTOR)
wrapped("lapack.ptsv", DOMINANT, (2,), (3,))
wrapped("lapack.gbsv", near(np.outer([0, 4, 1], np.ones(3))), (3,), used=[2], before=(1, 0))
wrapped("lapack.pbsv", UPPER_BAND, (4,), used=[1])
wrapped("lapack.pbtrf", LOWER_BAND, lower=1)
wrapped("lapack.pbtrs", LOWER_BAND, (4,), lower=1)
wrapped("lapack.trtrs", FACTOR, (3,), trans=1)
wrapped("lapack.trtri", FACTOR, unitdiag=1)
wrapped("lapack.syev", DEFINITE, steady=steady_eigh)
wrapped("lapack.syevd", DEFINITE, used=[0], compute_v=0, lower=1)
wrapped("lapack.gesdd", TALL, full_matrices=0, steady=steady_svd)
wrapped("lapack.gesvd", WIDE, used=[1], compute_uv=0)
wrapped("lapack.gels", TALL, (4,), used=[1])
row("lapack.heev", lambda a: sl.lapack.zheev(a + 0.1j * a.T)[:2], DEFINITE, steady=steady_eigh)
row("lapack.heevd", lambda a: sl.lapack.zheevd(a + 0.1j * a.T, 0)[0], DEFINITE)

wrapped("blas.dot", (2,), (4,), incy=-2)
wrapped("blas.axpy", (2,), (4,), a=0.7, offy=1)
wrapped("blas.scal", (3,), before=[0.7])
wrapped("blas.nrm2", (3,))
wrapped("blas.asum", (3,))
wrapped("blas.gemv", (2, 3), (2,), before=[0.7], trans=1)
wrapped("blas.symv", (2, 2), (2,), before=[0.7])
wrapped("blas.ger", (2,), (3,), before=[0.7])
wrapped("blas.trmv", (2, 2), (2,), diag=1)
wrapped("blas.trsv", FACTOR, (3,), lower=1)
row("blas.gemm", lambda s, a, c: sl.blas.dgemm(s, a, a, -s, c, trans_b=1), (), (2, 3), (2, 2))
wrapped("blas.symm", (2, 2), (3, 2), before=[0.7], side=1)
wrapped("blas.syrk", (2, 3), before=[0.7])
wrapped("blas.trmm", (2, 2), (2, 3), before=[0.7], trans_a=1)
wrapped("blas.trsm", FACTOR, (2, 3), before=[0.7], side=1)
for name in ("dotu", "dotc"):
    routine = getattr(sl.blas, f"z{name}")
    row(f"blas.{name}", lambda x, f=routine: f(x + 1j, x * 2j), (2,))
for name, shape in (("geru", 2), ("gerc", 2), ("hemv", (2, 2)), ("hemm", (2, 2))):
    routine = getattr(sl.blas, f"z{name}")
    row(f"blas.{name}", lambda a, f=routine: f(0.5j, a * (1 + 2j), [1j, 2]), shape)
