"""Values, errors and gradients that must not depend on size, precision or what is left unused."""

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, derivatives_in_both_modes, numeric_gradient, weighted
from stacks import callbacks_seen

import hatchgrad as jt

# ---- One triangle ----


def test_the_gradient_is_that_of_the_triangle_that_was_read():
    top = jt.grad(lambda t: np.linalg.eigvalsh(jt.array([[1, 0], [t, 2]]))[1])
    corner = jt.grad(lambda t: np.linalg.cholesky(jt.array([[4, 0], [t, 4]]))[1, 0])
    assert_close([top(1.0), corner(1.0)], [2 / 5**0.5, 0.5])


ONE_TRIANGLE = {
    "cholesky": np.linalg.cholesky,
    "upper cholesky": lambda a: np.linalg.cholesky(a, upper=True),
    "eigvalsh": np.linalg.eigvalsh,
    "upper eigh": lambda a: abs(np.linalg.eigh(a, "U")[1]) ** 4,
    "pinv": lambda a: np.linalg.pinv(a, hermitian=True),
    "svd": lambda a: np.linalg.svd(a, compute_uv=False, hermitian=True),
}


def lopsided(n, dtype=float):
    rng = np.random.default_rng(n)
    noise = rng.uniform(-1, 1, (n, n)) + (
        1j * rng.uniform(-1, 1, (n, n)) if dtype is complex else 0
    )
    return noise * (1 - np.eye(n)) + np.diag(np.arange(n) * 2.0 + n)


@pytest.mark.parametrize("function", ONE_TRIANGLE.values(), ids=ONE_TRIANGLE)
@pytest.mark.parametrize(("n", "dtype"), [(3, float), (5, float), (3, complex), (17, float)])
def test_lopsided_input_in_every_mode(function, n, dtype):
    a = lopsided(n, dtype)
    gradient = jt.grad(lambda a: weighted(function(a)))
    expected = numeric_gradient(lambda a: weighted(function(a)), a)
    assert_close([gradient(a), jt.compile(gradient)(a)], [expected] * 2, 1e-7)
    jt.testing.check_grads(function, (a,), order=2 if n < 9 else 1)


@pytest.mark.parametrize("function", ONE_TRIANGLE.values(), ids=ONE_TRIANGLE)
@pytest.mark.parametrize("length", [3, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_member_of_a_stack_is_judged_on_its_own(function, length, dtype):
    a = lopsided(3).astype(dtype)
    rounded = a + a.T
    rounded[0, 1] = np.nextafter(rounded[0, 1], 9)
    stack = np.resize([a, rounded, a + a.T], (length, 3, 3))
    variable = jt.array(stack)  # on plain Vars, as a transform would give the triangle's gradient
    results = function(variable)
    gradients = jt.grad(sum(map(weighted, results)), variable).data
    expected = numeric_gradient(lambda a: weighted(function(a)), a.astype(float))
    assert_close(gradients[-3], expected, 1e-4)
    assert_close(gradients[-2:], gradients[-2:].mT, 1e-5)


def test_a_small_entry_beside_a_huge_one_is_not_rounding():
    a = np.array([[1e12, 0], [1, 1]])
    assert_close(jt.grad(lambda a: np.linalg.cholesky(a)[1, 0])(a)[1, 0], 1e-6)


# ---- Singular members ----

# Its pivots are powers of two, so elimination is exact, and ends in a zero on any processor.
SINGULAR = np.array([[4.0, 6, 5], [8, 4, 2], [2, 3, 2.5]])


def outcome(function, a):
    try:
        return jt.array(function(a)).data[0].tolist()
    except np.linalg.LinAlgError:
        return "raises"


def test_a_singular_matrix_raises_in_a_stack_of_any_length():
    for length in (1, 255, 256, 3000):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            jt.linalg.inv(np.tile(SINGULAR, (length, 1, 1))).sync()


def test_lapack_decides_whether_a_pivot_of_mere_rounding_is_zero():
    a = np.array([[8.0, 3, 7], [1, 9, 4], [9, 12, 11]])  # singular, but elimination rounds
    has_zero_pivot = scipy.linalg.lapack.dgetrf(a)[2] > 0
    for length in (1, 255, 256, 3000):
        assert (outcome(jt.linalg.inv, np.tile(a, (length, 1, 1))) == "raises") == has_zero_pivot


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nearly_singular_matrices_have_one_verdict(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        thin = rng.integers(-9, 10, (3, 2)).astype(dtype)
        for function in (
            lambda a: jt.linalg.slogdet(a)[0],
            lambda a: jt.linalg.solve(a, np.ones(3, dtype))[:, 0] * 0,
            lambda a: jt.linalg.cholesky(a)[:, 0, 1],
        ):
            short, long = (np.tile(thin @ thin.T, (length, 1, 1)) for length in (2, 256))
            assert outcome(function, short) == outcome(function, long)


def test_one_doubtful_member_does_not_send_a_long_stack_through_lapack(monkeypatch):
    sizes, factor = [], jt.linalg._lapack.factor_lu
    monkeypatch.setattr(
        jt.linalg._lapack, "factor_lu", lambda a, *rest: sizes.append(len(a)) or factor(a, *rest)
    )
    stack = np.random.default_rng(0).standard_normal((5000, 3, 3))
    stack[4321] = SINGULAR
    with callbacks_seen():
        assert_close(jt.linalg.det(stack), np.linalg.det(stack))
    assert sum(sizes) <= 128


# ---- NumPy's precision ----

HILBERT = scipy.linalg.hilbert(7).astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.solve(a, np.ones(7, "f4")),
        *(np.linalg.inv, np.linalg.det, np.linalg.pinv, np.linalg.cond, np.linalg.matrix_rank),
        *(np.linalg.eigvalsh, np.linalg.svdvals, np.linalg.cholesky),
        lambda a: np.linalg.slogdet(a)[1],
        lambda a: np.linalg.qr(a)[1],
        lambda a: np.linalg.matrix_power(a, -1),
    ],
)
@pytest.mark.parametrize("stack", [(), (256,)])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_numpys_names_factorise_single_precision_in_double(function, stack, dtype):
    a = np.broadcast_to(HILBERT, (*stack, 7, 7)).astype(dtype)
    got, expected = function(jt.array(a)), function(a)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got.data, expected, rtol=1e-5)


@pytest.mark.parametrize("stack", [(), (256,)])
def test_ties_are_still_judged_by_the_precision_of_the_input(stack):
    q = np.linalg.qr(lopsided(3))[0]
    a = np.broadcast_to(q * [1, 1, 2] @ q.T, (*stack, 3, 3)).astype("f4")
    for vectors in (lambda a: np.linalg.eigh(a)[1][..., 0], lambda a: np.linalg.svd(a)[0][..., 2]):
        with pytest.raises(jt.LostGradientError, match="values tie"):
            jt.grad(lambda a, f=vectors: f(a).sum())(a).sync()


@pytest.mark.parametrize("rcond", [1, 2.5, 0, -1, 0.5, None])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_lstsq_takes_its_cutoff_as_numpy_does(rcond, dtype):
    a, b = HILBERT[:, :5].astype(dtype), np.arange(7, dtype=dtype)
    got, expected = np.linalg.lstsq(jt.array(a), b, rcond), np.linalg.lstsq(a, b, rcond)
    assert got[2].item() == expected[2]
    assert_close(got[0], expected[0], 1e-6)


# ---- Values and dtypes ----

BYTES, WEIGHTS = np.array([200, 100], "u1"), np.array([2, 2], "u1")
CUBE = np.arange(24.0).reshape(2, 3, 4)
EDGES = np.array([complex(np.inf, 1), complex(1, -np.inf), 3e-320 + 4e-320j, 1e308 + 1e308j, 0])
AS_IN_NUMPY = [
    (lambda x: np.average(x, weights=WEIGHTS), BYTES),
    (lambda x: np.average(x, weights=WEIGHTS), BYTES.astype("f4")),
    (lambda x: np.average(x, weights=x), BYTES > 0),
    (lambda x: np.average(x, (2, 0), CUBE[:, 0].T + 1), CUBE),
    (lambda x: np.isclose(x, 0.1, 0, 0), np.array([0.1], "f4")),
    (lambda x: np.isclose(0.1, x, 0, 0), np.array([0.1], "f2")),
    (lambda x: np.linalg.norm(x, 0), np.array([np.nan, 1])),
    (lambda x: np.linalg.vector_norm(x, ord=0), np.array([[np.inf, 0], [np.nan, 1j]])),
    (np.sign, EDGES),
    (lambda x: np.full((2,), 1.5, like=x), CUBE),
    (lambda x: np.zeros((2,), "f4", "F", like=x) + np.arange(2, dtype="f4", like=x), CUBE),
    (lambda x: np.array([1, 2], ndmin=2, like=x), CUBE),
    (lambda x: np.zeros_like(x, order="C") + np.ones_like(x, None, "F", subok=False), CUBE),
    (lambda x: x.astype("f4", order="C", casting="same_kind", subok=True), CUBE),
    (lambda x: np.vstack([x, x], dtype="i1", casting="unsafe"), CUBE),
    (lambda x: round(x.sum() / 7, 1), CUBE),
    *((f, np.array(2.0)) for f in (np.argsort, lambda x: np.take(x, [0, 0], 0))),
    *((f, np.array(2.0)) for f in (lambda x: np.take(x, 0), lambda x: np.squeeze(x, -1))),
    (lambda x: np.einsum("...ii->...i", x), np.ones((0, 3, 3))),
    (lambda x: np.einsum("...ii->...i", x), np.ones((3, 0, 0))),
    (lambda x: np.einsum("...ii,...->...i", x, x[:, 0, 0]), np.ones((0, 3, 3))),
    *(
        (lambda x, m=mode: np.pad(x, [(1, 2), (0, 7), (9, 3)], m, reflect_type="odd"), x)
        for mode in ("reflect", "symmetric")
        for x in (CUBE**2, CUBE[:1].astype("u1"))
    ),
]


@pytest.mark.parametrize(("function", "x"), AS_IN_NUMPY)
def test_values_and_dtypes_are_numpys(function, x):
    got, expected = function(jt.array(x)), np.asarray(function(x))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got.data, expected, rtol=1e-15)


def test_round_and_row_stack():
    x = jt.array([2.5, 3.5])
    assert [round(element) for element in x] == [2, 4] and type(round(x[0])) is int
    assert_close(jt.vmap(round)(x), [2, 4])
    if hasattr(np, "row_stack"):
        with pytest.warns(DeprecationWarning):
            assert_close(np.row_stack([x, x]), [[2.5, 3.5]] * 2)


# ---- Gradients ----


@pytest.mark.parametrize("z", [1 + 720j, 1 - 720j, np.complex64(1 + 100j)])
def test_the_slope_of_the_tangent_far_from_the_real_axis(z):
    assert jt.grad(lambda z: np.tan(z).real)(z).item() == 0
    assert jt.jvp(np.tan, (z,), (1.0,))[1].item() == 0


def test_the_size_of_an_infinite_complex_number_has_a_direction():
    assert_close(jt.grad(lambda z: abs(z).sum())(EDGES[:3]), [1, -1j, 0.6 + 0.8j], 1e-3)


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x[np.zeros(10**6, int)],
        lambda x: np.repeat(x, [10**6, 0]),
        lambda x: np.cumsum(np.pad(x[:1], (0, 10**6 - 1))),
    ],
)
def test_many_terms_of_a_gradient_add_up_without_drift(spread, dtype):
    gradient = jt.grad(lambda x: (spread(x) * 0.1).sum().real)(np.ones(2, dtype))
    assert gradient.dtype == dtype
    assert_close(gradient, [1e5, 0], 1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "product",
    [
        np.matmul,
        lambda x, w: w @ x.T,
        lambda x, w: np.einsum("ij,j->i", x, w),
        lambda x, w: np.tensordot(x[None], w, 1)[0],
        lambda x, w: np.vecdot(x, w),
    ],
)
def test_an_unused_row_cannot_spoil_a_products_gradient(product, bad):
    x = np.array([[1, 2], [bad, 1]])

    def loss(w):
        return (product(x, w)[[True, False]] ** 2).sum()

    assert_close(derivatives_in_both_modes(loss, np.ones(2)), [[6, 12]] * 2)
    assert_close(jt.compile(jt.hessian(loss))(np.ones(2)), [[2, 4], [4, 8]])
    assert not np.isfinite(jt.grad(lambda w: product(x, w).sum())(np.ones(2)).data[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_missing_rows_in_large_stacked_products(dtype):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2, 3, (2, 100, 20)).astype(dtype), np.ones((2, 20, 12), dtype)
    is_known = np.arange(100) % 7 > 0
    x[:, ~is_known, 3] = np.nan
    gradient = jt.grad(lambda w: (x @ w)[:, is_known].sum().real)(w)
    assert_close(gradient, np.broadcast_to(x[:, is_known].sum(1)[..., None], w.shape))


def test_an_unused_right_hand_side_cannot_spoil_a_solves_gradient():
    a, b = lopsided(3), np.array([[1, np.nan], [2, 1], [3, 1]])
    for solve in (np.linalg.solve, jt.linalg.solve_triangular):
        expected = jt.grad(lambda a, f=solve: f(a, b[:, :1]).sum())(a)
        assert_close(jt.grad(lambda a, f=solve: f(a, b)[:, 0].sum())(a), expected)
