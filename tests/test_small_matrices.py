"""The C kernels for stacks of small matrices, against NumPy, SciPy and the NumPy callbacks."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, leaves, numeric_gradient

import hatchgrad as jt
from hatchgrad import linalg
from hatchgrad._core.engine import lib
from hatchgrad.linalg import _op
from hatchgrad.linalg._systems import constant_lu

LONG = 256
DTYPES = [np.float32, np.float64]
ORDERS = [1, 2, 3, 4, 5, 8, 11, 16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


@contextlib.contextmanager
def callbacks_seen():
    """Lists the NumPy callbacks that run for the ops built inside."""
    seen = []

    def spy(role):
        original = getattr(_op.MatrixOp, role)

        def callback(self, *args):
            seen.append(self.kernel + role)
            return original(self, *args)

        return mock.patch.object(_op.MatrixOp, role, callback)

    with spy("_forward"), spy("_vjp"):
        yield seen


@contextlib.contextmanager
def kernels_only(but=()):
    with callbacks_seen() as seen:
        yield
    assert set(seen) == set(but)


def callbacks_only(forward=True):
    """Turns off the gradient kernels, and by default the forward ones."""
    shortcuts = _op.shortcuts
    return mock.patch.object(
        _op, "shortcuts", lambda *args: (None if forward else shortcuts(*args)[0], None)
    )


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def with_spectrum(values, stack, shape=None, dtype=np.float64, symmetric=False):
    """Random matrices with these singular values or eigenvalues."""
    k = len(values)
    rows, columns = shape or (k, k)
    u = np.linalg.qr(normal((*stack, rows, k), seed=1))[0] * np.sign(normal((*stack, 1, k), seed=2))
    v = u if symmetric else np.linalg.qr(normal((*stack, columns, k), seed=3))[0]
    return (u * values @ v.mT).astype(dtype)


def sample(name, stack, shape, dtype):
    """Well conditioned and far from ties, yet in need of pivoting."""
    values = np.linspace(1, 2, min(shape))
    return with_spectrum(values, stack, shape, dtype, symmetric=name in ("cholesky", "eigh"))


def values_of(f, *arrays):
    return [y.numpy() for y in leaves(f(*map(jt.array, arrays)))]


def gradients_of(f, *arrays, used=None, wanted=None):
    def loss(*inputs):
        outputs = enumerate(leaves(f(*inputs)))
        return sum(
            (y * normal(y.shape, y.dtype, 10 + i)).sum()
            for i, y in outputs
            if used is None or i in used
        )

    wanted = tuple(range(len(arrays))) if wanted is None else wanted
    return [g.numpy() for g in jt.grad(loss, argnums=wanted)(*map(jt.array, arrays))]


def assert_all_close(got, expected, ulps=400):
    assert len(got) == len(expected)
    for x, y in zip(got, expected):
        assert x.dtype == y.dtype
        assert np.isfinite(y).all()
        assert_close(x, y, ulps * np.finfo(x.dtype).eps)


def assert_same_bits(got, expected):
    assert [x.tobytes() for x in got] == [x.tobytes() for x in expected]


def anchor_signs(rows):
    return np.sign(np.take_along_axis(rows, abs(rows).argmax(-1, keepdims=True), -1))


def is_long(a):
    return np.prod(a.shape[:-2]) >= LONG


def expected_eigh(a):
    w, v = np.linalg.eigh(a)
    return w, v * anchor_signs(v.mT).mT if is_long(a) else v


def expected_svd(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    if not is_long(a):
        return u, s, vh
    # LAPACK's svd stops hundreds of ulps short of the true vectors. As the samples are well
    # conditioned, the eigenvectors of their Gram matrices are closer.
    top = s[..., :1, None]
    vh = np.linalg.eigh((a / top).mT @ (a / top))[1].mT[..., ::-1, :][..., : s.shape[-1], :]
    vh = vh * anchor_signs(vh)
    return a @ vh.mT / s[..., None, :], s, vh


OPS = {
    "inv": (linalg.inv, np.linalg.inv),
    "solve": (lambda a: np.linalg.solve(a, a.mT), lambda a: np.linalg.solve(a, a.mT)),
    "det": (np.linalg.det, np.linalg.det),
    "slogdet": (np.linalg.slogdet, np.linalg.slogdet),
    "cholesky": (linalg.cholesky, np.linalg.cholesky),
    "qr": (linalg.qr, np.linalg.qr),
    "eigh": (linalg.eigh, expected_eigh),
    "svd": (linalg.svd, expected_svd),
}
each_op = pytest.mark.parametrize("name", OPS)


def check_op(name, a, view=lambda x: x, used=None):
    """Kernels give NumPy's values and the callbacks' gradients."""
    op, reference = OPS[name]

    def f(x):
        return op(view(x))

    left_to_numpy = name in ("eigh", "svd") and not is_long(view(a))
    with kernels_only(but=[name + "_forward"] if left_to_numpy else []):
        values, gradients = values_of(f, a), gradients_of(f, a, used=used)
    assert_all_close(values, [np.asarray(y) for y in leaves(reference(view(a)))])
    with callbacks_only(forward=False):
        assert_all_close(gradients, gradients_of(f, a, used=used))


# ---- Shapes and layouts ----


@each_op
@each_dtype
@pytest.mark.parametrize("n", ORDERS)
def test_orders(name, dtype, n):
    for stack in [(), (LONG + 1,)]:
        check_op(name, sample(name, stack, (n, n), dtype))


@each_op
@each_dtype
def test_stack_lengths(name, dtype):
    lengths = [(length,) for length in (1, 2, 3, 4, 5, 7, 8, 9, 17, LONG - 1, LONG)]
    for stack in [*lengths, (1, 1), (2, 1, 3), (16, 16)]:
        check_op(name, sample(name, stack, (3, 3), dtype))


@pytest.mark.parametrize("name", ["qr", "svd"])
@each_dtype
@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (2, 3), (3, 2), (5, 9), (16, 7), (3, 16)])
def test_rectangles(name, dtype, shape):
    for stack in [(3,), (LONG,)]:
        check_op(name, sample(name, stack, shape, dtype))


@pytest.mark.parametrize(
    ("name", "shape", "used"),
    [
        *(("qr", shape, [i]) for shape in [(3, 3), (5, 3), (3, 5)] for i in range(2)),
        *(("eigh", (5, 5), [i]) for i in range(2)),
        *(("svd", shape, [i]) for shape in [(3, 3), (5, 3), (3, 5)] for i in range(3)),
        ("svd", (4, 4), [0, 2]),
        ("slogdet", (3, 3), [1]),
    ],
)
def test_unused_outputs(name, shape, used):
    check_op(name, sample(name, (LONG,), shape, np.float64), used=used)


VIEWS = {
    "transposed": lambda a: a.mT,
    "reversed": lambda a: a[::-1, :, ::-1, ::-1],
    "stack axes swapped": lambda a: np.swapaxes(a, 0, 1),
    "sliced": lambda a: a[::2, :3],
    "long runs": lambda a: a[:, :19],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], (30, 10, 3, 3)),
    "broadcast outside": lambda a: np.broadcast_to(a[:2, 0], (3, 50, 2, 3, 3)),
}


@each_op
@each_dtype
@pytest.mark.parametrize("view", VIEWS)
def test_strides(name, dtype, view):
    check_op(name, sample(name, (30, 21), (3, 3), dtype), VIEWS[view])


@each_op
def test_vmap_makes_a_long_stack(name):
    op, reference = OPS[name]
    a = sample(name, (LONG,), (3, 3), np.float64)
    with kernels_only():
        got = values_of(jt.vmap(lambda x: tuple(leaves(op(x)))), a)
    assert_all_close(got, leaves(reference(a)))


@each_op
@pytest.mark.parametrize(
    "a",
    [
        np.zeros((0, 3, 3)),
        sample("eigh", (2,), (17, 17), np.float64),
        sample("eigh", (2,), (3, 3), np.complex128),
    ],
    ids=["empty", "large", "complex"],
)
def test_the_rest_is_left_to_the_callbacks(name, a):
    got = values_of(OPS[name][0], a)
    with callbacks_only():
        assert_same_bits(got, values_of(OPS[name][0], a))


def test_complete_forms():
    tall, square = normal((LONG, 4, 2)), normal((LONG, 3, 3))
    assert_all_close(values_of(np.linalg.svd, tall), np.linalg.svd(tall))
    got = values_of(lambda a: linalg.qr(a, "complete"), tall)
    assert_all_close(got, np.linalg.qr(tall, "complete"))
    with kernels_only():
        assert_same_bits(values_of(np.linalg.svd, square), values_of(linalg.svd, square))


@each_op
def test_gradients_match_differences(name):
    a = sample(name, (), (3, 3), np.float64)

    def loss(x):
        x = (x + x.mT) / 2 if name in ("cholesky", "eigh") else x
        outputs = leaves(OPS[name][0](np.broadcast_to(x, (LONG, 3, 3))))
        return sum((y[-1] * normal(y.shape[1:])).sum() for y in outputs)

    with kernels_only():
        assert_close(jt.grad(loss)(a), numeric_gradient(lambda x: loss(jt.array(x)), a), 1e-9)


# ---- Systems ----


@each_dtype
@pytest.mark.parametrize("n", ORDERS)
def test_lu_is_packed_as_by_lapack(dtype, n):
    a = sample("lu", (9,), (n, n), dtype)
    with kernels_only():
        lu, pivots = values_of(constant_lu, a)
    expected = [np.stack(parts) for parts in zip(*map(scipy.linalg.lu_factor, a))]
    assert_all_close([lu], expected[:1])
    np.testing.assert_array_equal(pivots, expected[1], strict=True)


def check_system(f, a, b, expected):
    for wanted in [(0,), (1,), (0, 1)]:
        with kernels_only():
            values, gradients = values_of(f, a, b), gradients_of(f, a, b, wanted=wanted)
        assert_all_close(values, [expected])
        with callbacks_only():
            assert_all_close(gradients, gradients_of(f, a, b, wanted=wanted))


@each_dtype
@pytest.mark.parametrize("n", [1, 3, 6])
@pytest.mark.parametrize("width", [1, 2, 7, 40])
def test_right_hand_sides_of_any_width(dtype, n, width):
    a, b = sample("solve", (5, 1), (n, n), dtype), normal((2, n, width), dtype)
    check_system(np.linalg.solve, a, b, np.linalg.solve(a, b))


@each_dtype
@pytest.mark.parametrize("n", [1, 3, 6])
@pytest.mark.parametrize("trans", "NT")
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_triangular_systems_read_one_triangle(dtype, n, trans, lower, unit):
    a, b = normal((9, n, n), dtype) / 4 + 2 * np.eye(n, dtype=dtype), normal((9, n, 4), dtype)
    unread = np.tri(n, n, unit - 1, dtype=bool)
    a[:, unread.T if lower else unread] = np.nan
    options = {"trans": trans, "lower": lower, "unit_diagonal": unit}
    expected = [
        scipy.linalg.solve_triangular(*pair, check_finite=False, **options) for pair in zip(a, b)
    ]
    check_system(lambda a, b: linalg.solve_triangular(a, b, **options), a, b, np.stack(expected))


@each_op
def test_second_derivatives(name):
    a = sample(name, (5,), (3, 3), np.float64)
    slope = jt.grad(lambda x: sum((y**3).sum() for y in leaves(OPS[name][0](x))))
    got = gradients_of(slope, a)
    with callbacks_only():
        assert_all_close(got, gradients_of(slope, a), 4000)


@each_op
def test_batches_of_cotangents(name):
    a = sample(name, (2,), (3, 3), np.float64)

    def jacobian(x):
        y, pull_back = jt.vjp(lambda x: leaves(OPS[name][0](x))[-1], x)
        return jt.vmap(pull_back)(np.eye(y.size).reshape(-1, *y.shape))

    with kernels_only(but=[name + "_forward"] if name in ("eigh", "svd") else []):
        got = values_of(jacobian, a)
    with callbacks_only():
        assert_all_close(got, values_of(jacobian, a))


# ---- Hard members ----


def assert_small(residual, size, ulps=40):
    """Member by member."""
    bound = ulps * np.finfo(residual.dtype).eps * np.asarray(size, float)
    assert (abs(residual).max(axis=(-2, -1)) <= bound).all()


def largest(a):
    return abs(a).max(axis=(-2, -1))


def assert_orthonormal(columns):
    assert_small(columns.mT @ columns - np.eye(columns.shape[-1], dtype=columns.dtype), 1)


def hard_members(shape, dtype, symmetric=False):
    """Ill-conditioned, tied, rank-deficient, graded and sparse, each also very large and small."""
    k, info, rng = min(shape), np.finfo(dtype), np.random.default_rng(0)
    spectra = [np.geomspace(1, info.eps, k), np.ones(k), 1 + info.eps * np.arange(k)]
    spectra += [np.arange(k) % 2, np.arange(k) == 0, np.zeros(k), (-1) ** np.arange(k)]
    parts = [with_spectrum(values, (12,), shape, symmetric=symmetric) for values in spectra]
    grades = (10.0 ** rng.uniform(np.log10(info.tiny) / 2, 0, (40, size)) for size in shape)
    parts.append(normal((40, *shape)) * next(grades)[:, :, None] * next(grades)[:, None, :])
    parts += [rng.integers(-1, 2, (40, *shape)) * (rng.random((40, *shape)) < p) for p in (0.2, 1)]
    parts += [np.ones((1, *shape)), np.eye(*shape)[None]]
    a = np.concatenate(parts)
    a = np.tril(a) + np.tril(a, -1).mT if symmetric else a
    a /= np.where(largest(a) > 0, largest(a), 1)[:, None, None]
    factors = (1, 1e170, 1e-170, 1e305) if dtype == np.float64 else (1, 1e25, 1e-25, 1e36)
    return np.concatenate([a * factor for factor in factors]).astype(dtype)


@each_dtype
@pytest.mark.parametrize("n", ORDERS)
def test_eigh_is_backward_stable(dtype, n):
    a = hard_members((n, n), dtype, symmetric=True)
    with kernels_only():
        w, v = values_of(linalg.eigh, a)
    assert_orthonormal(v)
    assert_small(v * w[:, None] @ v.mT - a, abs(w).max(axis=-1))
    assert (np.diff(w) >= 0).all()
    assert (anchor_signs(v.mT) == 1).all()


HARD_SHAPES = [*((n, n) for n in ORDERS), (5, 3), (3, 5), (16, 2), (9, 16)]


@each_dtype
@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_svd_is_backward_stable(dtype, shape):
    a = hard_members(shape, dtype)
    with kernels_only():
        u, s, vh = values_of(linalg.svd, a)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_small(u * s[:, None] @ vh - a, s[:, 0])
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert (anchor_signs(vh) == 1).all()


@each_dtype
@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_qr_is_backward_stable(dtype, shape):
    a = hard_members(shape, dtype) + 0  # the sign that a head of -0 gives is left to LAPACK
    with kernels_only():
        q, r = values_of(linalg.qr, a)
    assert_orthonormal(q)
    assert_small(q @ r - a, largest(r))
    assert not np.tril(r, -1).any()


@each_dtype
@pytest.mark.parametrize("n", ORDERS[1:])
def test_ill_conditioned_systems_are_backward_stable(dtype, n):
    values = np.geomspace(1, 100 * np.finfo(dtype).eps, n)
    a, b = with_spectrum(values, (LONG,), dtype=dtype), normal((LONG, n, 2), dtype)
    definite = with_spectrum(values, (LONG,), dtype=dtype, symmetric=True)
    with kernels_only():
        (x,), (inverse,) = values_of(linalg.solve, a, b), values_of(linalg.inv, a)
        (factor,) = values_of(linalg.cholesky, definite)
    assert_small(a @ x - b, largest(x))
    assert_small(a @ inverse - np.eye(n, dtype=dtype), largest(inverse))
    assert_small(factor @ factor.mT - definite, 1)


@pytest.mark.parametrize("name", ["solve", "slogdet", "cholesky", "qr", "eigh", "svd"])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [(np.float64, 1e170), (np.float64, 1e-170), (np.float32, 1e25), (np.float32, 1e-25)],
)
def test_scaled_members(name, dtype, factor):
    check_op(name, sample(name, (LONG,), (3, 3), dtype) * dtype(factor))


def test_partial_products_of_a_determinant_may_leave_the_range():
    diagonals = [[1e200, 1e200, -1e-150, 1e-150], [1e-200, 1e-200, 1e150, 1e150], [1, 2, 3, 4]]
    with kernels_only():
        (got,) = values_of(linalg.det, np.array(diagonals)[:, None] * np.eye(4))
    np.testing.assert_allclose(got, [-1e100, 1e-100, 24], rtol=1e-15)


def test_tiny_singular_values_keep_their_vectors():
    a = np.tile(np.diag([1e-250, 1, -1e-200]), (LONG, 1, 1))
    with kernels_only():
        u, s, vh = values_of(linalg.svd, a)
    np.testing.assert_array_equal(u * s[:, None] @ vh, a)


@pytest.mark.parametrize("copies", [1, LONG])
def test_qr_has_lapacks_signs_at_zeros(copies):
    a = normal((4, 4))
    cleared = a.copy()
    cleared[1:, 0] = 0
    swaps = np.eye(4)[[2, 0, 3, 1]]
    for member in (np.triu(a), np.tril(a), cleared, np.eye(4), -np.eye(4), 0 * a, swaps, -swaps):
        stack = np.tile(member, (copies, 1, 1))
        assert_all_close(values_of(linalg.qr, stack), np.linalg.qr(stack))


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "qr"])
def test_lapack_decides_what_hangs_on_rounding_in_short_stacks(name):
    def outcome(a):
        """The error, or else the signs of the first output."""
        try:
            first = values_of(OPS[name][0], a)[0]
        except np.linalg.LinAlgError as error:
            return str(error)
        return first.shape if name == "inv" else np.sign(first).tolist()

    for a in with_spectrum([1, 0, 0], (20,), symmetric=True):
        got = outcome(a)
        with callbacks_only():
            assert got == outcome(a)


@pytest.mark.parametrize("length", [6, LONG])
@pytest.mark.parametrize(
    ("name", "member", "fault"),
    [
        ("inv", [[1, 2], [2, 4]], "is singular"),
        ("solve", [[0, 0], [0, 0]], "is singular"),
        ("cholesky", [[1, 2], [2, 1]], "is not positive definite"),
        ("cholesky", [[1, 0], [np.nan, 1]], "is not positive definite"),
        ("cholesky", [[1, 0], [0, np.inf]], "is not positive definite"),
        ("eigh", [[1, 0], [np.inf, 1]], "has a NaN or inf"),
        ("eigh", [[np.nan, 0], [0, 1]], "has a NaN or inf"),
        ("svd", [[1, np.nan], [0, 1]], "has a NaN or inf"),
        ("svd", [[1, 0], [0, -np.inf]], "has a NaN or inf"),
    ],
)
def test_errors_name_the_member(length, name, member, fault):
    a = sample(name, (length,), (2, 2), np.float64)
    a[5] = member
    with pytest.raises(np.linalg.LinAlgError, match=f"{name}: matrix 5 of the stack {fault}"):
        values_of(OPS[name][0], a)


@pytest.mark.parametrize("name", ["inv", "solve", "det", "slogdet", "qr"])
@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_non_finite_members_spread_as_in_the_callbacks(name, entry):
    a = sample(name, (LONG,), (3, 3), np.float64)
    a[5, 1, 1] = entry
    got = values_of(OPS[name][0], a)
    with callbacks_only():
        for x, y in zip(got, values_of(OPS[name][0], a)):
            assert_close(x, y)


def test_determinants_of_singular_members():
    a = sample("det", (LONG,), (2, 2), np.float64)
    a[5] = [[1, 2], [2, 4]]
    with kernels_only():
        (det,), (sign, logarithm) = values_of(linalg.det, a), values_of(linalg.slogdet, a)
    assert (det[5], sign[5], logarithm[5]) == (0, 0, -np.inf)
    assert_close(jt.grad(lambda x: linalg.det(x).sum())(a)[5], [[4.0, -2], [-2, 1]])
    assert not jt.grad(lambda x: linalg.slogdet(x)[1][:5].sum())(a).numpy()[5].any()


@pytest.mark.parametrize("uplo", "LU")
def test_one_triangle_is_read(uplo):
    a = sample("eigh", (LONG,), (3, 3), np.float64)
    half = np.where(np.tri(3, dtype=bool), a, np.nan)
    half = half if uplo == "L" else half.mT
    with kernels_only():
        assert_all_close(values_of(lambda x: linalg.eigh(x, uplo), half), expected_eigh(a))
        got = values_of(lambda x: linalg.cholesky(x, upper=uplo == "U"), half)
    assert_all_close(got, [np.linalg.cholesky(a, upper=uplo == "U")])


@each_dtype
@pytest.mark.parametrize(
    ("f", "values", "shape", "free"),
    [
        (lambda a: linalg.eigh(a)[1], [1, 1, 2], (3, 3), 2),
        (lambda a: linalg.svd(a)[0], [2, 1, 1], (3, 3), 0),
        (lambda a: linalg.svd(a)[2].mT, [2, 0, 0], (3, 3), 0),
        (lambda a: linalg.svd(a)[0], [2, 1, 0], (4, 3), 1),
        (lambda a: linalg.svd(a)[2].mT, [2, 1, 0], (3, 4), 1),
    ],
)
def test_only_a_cotangent_that_meets_a_tie_is_declined(dtype, f, values, shape, free):
    a = with_spectrum([3, 2, 1], (LONG,), shape, dtype, symmetric=shape[0] == shape[1])
    a[5] = np.eye(*shape) * np.resize(values, shape[1])
    with kernels_only():
        got = gradients_of(lambda x: f(x)[..., free], a)
    with callbacks_only(forward=False):
        assert_all_close(got, gradients_of(lambda x: f(x)[..., free], a))
    with pytest.warns(linalg.DegenerateSpectrumWarning):
        gradients_of(f, a)


# ---- Products ----

PRODUCT = _op.MatrixOp("matmul", lambda outputs, a, b: np.matmul(a, b, out=outputs[0]))


def product(a, b):
    return PRODUCT([a, b], [((a.shape[-2], b.shape[-1]), a.dtype)])


@each_dtype
def test_products_of_all_sizes(dtype):
    for n, k, m in np.ndindex(8, 8, 8):
        a, b = normal((5, n + 1, k + 1), dtype), normal((5, k + 1, m + 1), dtype, 1)
        with kernels_only():
            assert_all_close(values_of(product, a, b), [a @ b], 10)


@each_dtype
@pytest.mark.parametrize("view", [*VIEWS.values(), lambda a: a[0, 0]])
def test_products_broadcast_with_any_strides(dtype, view):
    a = normal((30, 21, 3, 3), dtype)
    for right in (view, lambda x: x[1, 2].mT, lambda x: view(x)[..., :2]):
        with kernels_only():
            got = values_of(lambda x, right=right: product(view(x), right(x)), a)
        assert_all_close(got, [view(a) @ right(a)], 10)


@pytest.mark.parametrize("sizes", [(9, 2, 2), (2, 9, 2), (2, 2, 9), (2, 0, 2)])
def test_other_products_are_declined(sizes):
    a, b = normal(sizes[:2]), normal(sizes[1:])
    with kernels_only(but=["matmul_forward"]):
        assert_all_close(values_of(product, a, b), [a @ b])


# ---- Reproducibility ----


def values_and_slope(name, a):
    """With a loss that treats all members alike."""
    op = OPS[name][0]
    slope = jt.grad(lambda x: sum((y * normal(y.shape[1:], y.dtype)).sum() for y in leaves(op(x))))
    with kernels_only():
        return values_of(lambda x: (op(x), slope(x)), a)


@each_op
@each_dtype
def test_bits_depend_on_neither_threads_nor_position(name, dtype):
    a, before = sample(name, (6001,), (5, 5), dtype), lib.hg_thread_count()
    a[::7] = np.diag([3, 1, 2, 5, 4])  # these need no pivots or rotations; their neighbours do
    order = np.random.default_rng(0).permutation(len(a))
    try:
        lib.hg_set_thread_count(1)
        alone = values_and_slope(name, a)
        lib.hg_set_thread_count(3)
        assert_same_bits(values_and_slope(name, a), alone)
        assert_same_bits(values_and_slope(name, a[order]), [y[order] for y in alone])
    finally:
        lib.hg_set_thread_count(before)


@pytest.mark.parametrize("name", ["eigh", "svd"])
@each_dtype
def test_hard_members_do_not_feel_their_neighbours(name, dtype):
    a = hard_members((5, 5), dtype, symmetric=name == "eigh")
    order = np.random.default_rng(0).permutation(len(a))
    expected = [y[order] for y in values_of(OPS[name][0], a)]
    assert_same_bits(values_of(OPS[name][0], a[order]), expected)
