"""The C kernels for stacks of small matrices, against NumPy, SciPy and the NumPy callbacks."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, leaves, numeric_gradient
from stacks import (
    LONG,
    OPS,
    ORDERS,
    assert_all_close,
    assert_same_bits,
    callbacks_only,
    check_op,
    each_dtype,
    each_op,
    each_real_dtype,
    expected_eigh,
    gradients_of,
    kernels_only,
    normal,
    one_blas_thread,
    sample,
    values_of,
    with_spectrum,
)

import hatchgrad as jt
from hatchgrad import linalg
from hatchgrad._graph.engine import lib
from hatchgrad.linalg import _lapack, _op
from hatchgrad.linalg._systems import constant_lu

# ---- Shapes and layouts ----


@each_op
@each_dtype
@pytest.mark.parametrize("n", ORDERS)
def test_orders(name, dtype, n):
    for stack in [(), (LONG + 1,)]:
        check_op(name, sample(name, stack, (n, n), dtype))


@each_op
@each_dtype
@pytest.mark.parametrize(("length", "n"), [(2, 9), (3, 17), (5, 19), (9, 24), (4, 64), (4, 97)])
def test_larger_orders(name, dtype, length, n):
    check_op(name, sample(name, (length,), (n, n), dtype))


@pytest.mark.parametrize("name", ["eigh", "svd"])
@each_dtype
@pytest.mark.parametrize(("length", "n"), [(1, 1), (LONG - 1, 3), (LONG, 3), (LONG, 17), (3, 40)])
def test_numpys_spectra_have_numpys_bits(name, dtype, length, n):
    a = with_spectrum(np.arange(n) // 2, (length,), dtype=dtype, symmetric=True)  # full of ties
    function = getattr(np.linalg, name)
    # Three matrices do not go to the pool, so nothing else would hold BLAS to one thread.
    with kernels_only(), one_blas_thread() if length == 3 else contextlib.nullcontext():
        got = values_of(function, a)
    with callbacks_only(but="phases"), one_blas_thread():
        assert_same_bits(got, values_of(function, a))
        if a.dtype.kind == "f":
            assert_same_bits(got, function(a))


@each_op
@each_dtype
def test_stack_lengths(name, dtype):
    lengths = [(length,) for length in (1, 2, 3, 4, 5, 7, 8, 9, 17, LONG - 1, LONG)]
    for stack in [*lengths, (1, 1), (2, 1, 3), (16, 16)]:
        check_op(name, sample(name, stack, (3, 3), dtype))


@pytest.mark.parametrize("name", ["qr", "svd"])
@each_dtype
@pytest.mark.parametrize(
    "shape",
    [
        (1, 4),
        (4, 1),
        (2, 3),
        (3, 2),
        (5, 9),
        (16, 7),
        (3, 16),
        (20, 13),
        (7, 23),
        (60, 5),
        (1, 55),
        (55, 1),
        (9, 52),
    ],
)
def test_rectangles(name, dtype, shape):
    for stack in [(3,), (LONG if max(shape) <= 16 else 5,)]:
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
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_unused_outputs(name, shape, used, dtype):
    check_op(name, sample(name, (LONG,), shape, dtype), used=used)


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
def test_an_empty_stack_is_left_to_the_callbacks(name):
    a = np.zeros((0, 3, 3))
    got = values_of(OPS[name][0], a)
    with callbacks_only():
        assert_same_bits(got, values_of(OPS[name][0], a))


def test_complete_forms():
    tall, square = normal((LONG, 4, 2)), normal((LONG, 3, 3))
    assert_all_close(values_of(np.linalg.svd, tall), np.linalg.svd(tall))
    got = values_of(lambda a: linalg.qr(a, "complete"), tall)
    assert_all_close(got, np.linalg.qr(tall, "complete"))
    with kernels_only():
        full = values_of(lambda a: linalg.svd(a, full_matrices=True), square)
        assert_same_bits(full, values_of(linalg.svd, square))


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
@pytest.mark.parametrize("n", [*ORDERS, 23, 50])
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
@pytest.mark.parametrize("n", [1, 3, 6, 20, 50])
@pytest.mark.parametrize("width", [1, 2, 7, 40])
def test_right_hand_sides_of_any_width(dtype, n, width):
    a, b = sample("solve", (5, 1), (n, n), dtype), normal((2, n, width), dtype)
    check_system(np.linalg.solve, a, b, np.linalg.solve(a, b))


@each_dtype
@pytest.mark.parametrize("n", [1, 3, 7, 50])
@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_triangular_systems_read_one_triangle(dtype, n, trans, lower, unit):
    a, b = (
        normal((9, n, n), dtype) / max(n, 4) + 2 * np.eye(n, dtype=dtype),
        normal((9, n, 4), dtype),
    )
    unread = np.tri(n, n, unit - 1, dtype=bool)
    a[:, unread.T if lower else unread] = np.nan
    options = {"trans": trans, "lower": lower, "unit_diagonal": unit}
    expected = [
        scipy.linalg.solve_triangular(*pair, check_finite=False, **options) for pair in zip(a, b)
    ]
    check_system(lambda a, b: linalg.solve_triangular(a, b, **options), a, b, np.stack(expected))


@each_op
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_second_derivatives(name, dtype, n):
    a = sample(name, (5,), (n, n), dtype)
    slope = jt.grad(lambda x: sum((y**3).real.sum() for y in leaves(OPS[name][0](x))))

    def both_modes():
        along = values_of(lambda x: jt.jvp(slope, (x,), (normal(a.shape, dtype),))[1], a)
        return along + gradients_of(slope, a)

    with kernels_only():
        got = both_modes()
    with callbacks_only():
        assert_all_close(got, both_modes(), 4000)


@each_op
def test_batches_of_cotangents(name):
    a = sample(name, (2,), (3, 3), np.float64)

    def jacobian(x):
        y, pull_back = jt.vjp(lambda x: leaves(OPS[name][0](x))[-1], x)
        return jt.vmap(pull_back)(np.eye(y.size).reshape(-1, *y.shape))

    with kernels_only():
        got = values_of(jacobian, a)
    with callbacks_only():
        assert_all_close(got, values_of(jacobian, a))


# ---- Hard members ----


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
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_qr_has_lapacks_signs_at_zeros(copies, dtype):
    a = normal((4, 4), dtype)
    cleared = a.copy()
    cleared[1:, 0] = 0
    swaps = np.eye(4, dtype=dtype)[[2, 0, 3, 1]]
    for member in (np.triu(a), np.tril(a), cleared, np.eye(4), -np.eye(4), 0 * a, swaps, -swaps):
        stack = np.tile(member, (copies, 1, 1))
        assert_all_close(values_of(linalg.qr, stack), np.linalg.qr(stack))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_one_open_sign_leaves_the_rest_of_a_stack_to_the_kernels(dtype):
    a = sample("qr", (3, 100), (17, 17), dtype)
    a[1, 5] = np.eye(17)
    a[1, 5, :3, :3] = [[3, 0.3, 1], [4, 0.4 + 1e-7, 2], [0, 1, 3]]  # the second head cancels
    with mock.patch.object(_lapack, "factor_qr", wraps=_lapack.factor_qr) as factor_qr:
        assert_all_close(values_of(linalg.qr, a), np.linalg.qr(a))
    assert [len(call.args[0]) for call in factor_qr.call_args_list] == [128]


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


@pytest.mark.parametrize(("length", "n"), [(6, 2), (LONG, 2), (6, 20), (6, 50)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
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
def test_errors_name_the_member(length, n, dtype, name, member, fault):
    a = sample(name, (length,), (n, n), dtype)
    a[5] = scipy.linalg.block_diag(member, np.eye(n - 2))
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


@each_real_dtype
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
    with pytest.raises(jt.LostGradientError, match="values tie"):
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
    slope = jt.grad(
        lambda x: sum((y * normal(y.shape[1:], y.dtype)).real.sum() for y in leaves(op(x)))
    )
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
