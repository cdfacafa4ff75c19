"""What a matrix leaves open about its vectors: signs, rotations within ties, and extra vectors."""

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, derivatives_in_both_modes, numeric_gradient, weighted
from stacks import LONG, adjoint, anchor_signs, callbacks_only, normal, values_of, with_spectrum

import hatchgrad as jt
from hatchgrad import linalg

# ---- Signs ----


def symmetric(shape, dtype=np.float64):
    a = normal(shape, dtype)
    return a + a.mT


NUMPYS = {
    "eigh": np.linalg.eigh,
    "upper eigh": lambda a: np.linalg.eigh(a, "U"),
    "svd": np.linalg.svd,
    "thin svd": lambda a: np.linalg.svd(a[..., :2], full_matrices=False),
    "hermitian svd": lambda a: np.linalg.svd(a, hermitian=True),
    "qr": np.linalg.qr,
    "qr of rank one": lambda a: np.linalg.qr(a[..., :1] * a[..., :1, :]),
    "wide qr of rank one": lambda a: np.linalg.qr(a[..., :3, :1] * a[..., :1, :]),
    "tall qr of rank one": lambda a: np.linalg.qr(a[..., :1] * a[..., :1, :3]),
}


@pytest.mark.parametrize("function", NUMPYS.values(), ids=NUMPYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1, LONG + 3])
def test_numpys_names_have_numpys_signs_at_any_length(function, dtype, length):
    a = symmetric((length, 4, 4), dtype)
    for transform in (lambda f: f, jt.vmap, jt.compile, jt.differentiable):
        for got, expected in zip(values_of(transform(function), a), function(a), strict=True):
            assert_close(got, expected, 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [scipy.linalg.eigh, scipy.linalg.svd, scipy.linalg.qr])
def test_scipys_names_have_scipys_signs_in_a_long_batch(function):
    a = symmetric((LONG, 3, 3))
    got = values_of(jt.vmap(function), a)
    for ours, theirs in zip(got, zip(*map(function, a)), strict=True):
        assert_close(ours, np.stack(theirs), 1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"type": 3, "driver": "gv"}, {"lower": False, "driver": "gvx"}]
)
def test_a_generalised_problem_has_scipys_vectors_where_rounding_picks_them(options):
    b = with_spectrum(np.linspace(1, 2, 6), (), symmetric=True)
    a = np.linalg.inv(b) if "type" in options else b  # so that all values tie

    def vectors(a):
        return scipy.linalg.eigh(a, b, **options)[1]

    assert_close(jt.differentiable(vectors)(jt.array(a)), vectors(a), 1e-12)


OURS = {
    "eigh": lambda a: linalg.eigh(a)[1].mT,
    "subset": lambda a: linalg.eigh(a, subset_by_index=(0, 1))[1].mT,
    "generalised": lambda a: linalg.eigh(a, b=4 * np.eye(a.shape[-1]))[1].mT,
    "svd": lambda a: linalg.svd(a)[2],
    "full svd": lambda a: linalg.svd(a[..., :2, :], full_matrices=True)[2][..., :2, :],
}


@pytest.mark.parametrize("rows_of", OURS.values(), ids=OURS)
@pytest.mark.parametrize("n", [3, 17])
def test_our_names_have_one_sign_rule(rows_of, n):
    a = symmetric((LONG, n, n))
    (rows,) = values_of(rows_of, a)
    assert (anchor_signs(rows) == 1).all()
    assert_close(rows_of(a[:20]), rows[:20], 1e-10)
    assert_close(rows_of(a[7]), rows[7], 1e-10)
    with callbacks_only():
        assert_close(rows_of(a), rows, 1e-10)


@pytest.mark.parametrize("n", [2, 5, 20])
def test_rounding_does_not_choose_between_entries_of_equal_size(n):
    """The modes of a chain are sines, so each has its largest size at least twice."""
    chain = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    modes = np.sin(np.outer(*[np.arange(1, n + 1)] * 2) * np.pi / (n + 1)) * (2 / (n + 1)) ** 0.5
    vectors = linalg.eigh(chain + 1e-9 * symmetric((30, n, n)))[1]
    assert_close(vectors, np.broadcast_to(modes * anchor_signs(modes).T, vectors.shape), 1e-6)


def test_the_basis_within_a_tie_does_not_depend_on_the_length():
    a = with_spectrum([1, 1, 2], (LONG,), symmetric=True)
    assert_close(linalg.eigh(a[5])[1], linalg.eigh(a)[1][5])
    assert_close(linalg.svd(a[5])[0], linalg.svd(a)[0][5])


# ---- Ties ----

SMALL_VECTOR = {
    "eigh": lambda a: np.linalg.eigh(a)[1][:, 0],
    "our eigh": lambda a: linalg.eigh(a, "U")[1][:, 0],
    "subset": lambda a: linalg.eigh(a, subset_by_index=(0, 0))[1][:, 0],
    "scipy": jt.differentiable(lambda a: scipy.linalg.eigh(a)[1][:, 0]),
    "left singular": lambda a: np.linalg.svd(a)[0][:, -1],
    "right singular": lambda a: linalg.svd(a)[2][-1],
    "eig": lambda a: (lambda w, v: v[:, np.argmin(abs(w))].real)(*linalg.eig(a)),
}
SWAP = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])


def closed_form_slopes(t):
    """In [[1, t], [t, 2]], the lower vector's first entry has the square 1/2 + 1 / (2 sqrt(q))."""
    q = 1 + 4 * t**2
    return -2 * t / q**1.5, -2 / q**1.5 + 24 * t**2 / q**2.5


@pytest.mark.parametrize("vector", SMALL_VECTOR.values(), ids=SMALL_VECTOR)
@pytest.mark.parametrize(
    ("dtype", "large"), [("f8", 1e9), ("f8", 1e14), ("f8", 1e20), ("f4", 1e6), ("f4", 1e9)]
)
def test_a_far_larger_block_makes_no_tie(vector, dtype, large):
    def f(t):
        return vector(np.diag([1, 2, large]).astype(dtype) + t * SWAP.astype(dtype))[0] ** 2

    t, tolerance = np.array(0.3, dtype), 300 * np.finfo(dtype).eps
    first, second = closed_form_slopes(0.3)
    for slope in (*derivatives_in_both_modes(f, t), jt.compile(jt.grad(f))(t)):
        assert_close(slope, first, tolerance)
    assert_close(jt.hessian(f)(t), second, tolerance)
    assert_close(jt.vmap(jt.grad(f))(np.full(LONG, t)), np.full(LONG, first), tolerance)


@pytest.mark.parametrize("vector", SMALL_VECTOR.values(), ids=SMALL_VECTOR)
@pytest.mark.parametrize("diagonal", [[1, 2, 1e9], [1e9 + 1, 1e9 + 2, 1e9 + 9]])
def test_values_that_rounding_keeps_apart_do_not_tie(vector, diagonal):
    q = np.linalg.qr(normal((3, 3)))[0]

    def f(t):
        a = q @ (np.diag(diagonal) + t * SWAP) @ q.T
        return (q[:, 0] @ vector((a + a.T) / 2)) ** 2

    for slope in derivatives_in_both_modes(f, np.array(0.3)):
        assert_close(slope, closed_form_slopes(0.3)[0], 1e-5)


@pytest.mark.parametrize(("dtype", "large"), [("f8", 1e14), ("f8", 1e20), ("f4", 1e9)])
def test_matrix_functions_of_a_block_ignore_a_far_larger_one(dtype, large):
    def inverse(t):
        a = np.diag([1, 2, large]).astype(dtype) + t * SWAP.astype(dtype)
        return linalg.funmh(a, lambda w: 1 / w)[0, 1]  # -t / (2 - t^2)

    def rotation(t):
        a = np.diag([1, 2, large]).astype(dtype) + t * np.triu(SWAP).astype(dtype)
        return linalg.polar(a)[0][0, 1]  # t / sqrt(9 + t^2)

    t, tolerance = np.array(0.3, dtype), 300 * np.finfo(dtype).eps
    for f, expected in ((inverse, -2.09 / 1.91**2), (rotation, 9 / 9.09**1.5)):
        for slope in derivatives_in_both_modes(f, t):
            assert_close(slope, expected, tolerance)
    assert_close(jt.hessian(inverse)(t), -0.6 * 6.09 / 1.91**3, tolerance)


def lower_projector(a):
    v = np.linalg.eigh((a + a.T) / 2)[1][:, :2]
    return weighted(v @ v.T)


@pytest.mark.parametrize(
    "a",
    [
        with_spectrum([1, 1, 1e9], (), symmetric=True),
        with_spectrum([1, 1 + 1e-12, 2], (), symmetric=True),
        np.diag([0, 0, 1]) + 1e-17 * symmetric((3, 3)),
        scipy.linalg.block_diag(with_spectrum([1, 1, 2], (), symmetric=True), 1e15),
    ],
    ids=["beside a large value", "nearly", "zeros with rounding", "in a small block"],
)
def test_a_tie_is_still_seen_and_is_exact_for_its_span(a):
    w, v = np.linalg.eigh(a)
    weights = np.arange(1.0, a.size + 1).reshape(a.shape)
    coupling = v[:, :2].T @ (weights + weights.T) @ v[:, 2:] / (w[:2, None] - w[2:])
    half = v[:, :2] @ coupling @ v[:, 2:].T
    assert_close(jt.grad(lower_projector)(a), (half + half.T) / 2, 1e-11)
    x = jt.array(a)
    with pytest.raises(jt.LostGradientError, match="values tie"):
        jt.grad(lower_projector(x), x).sync()


# ---- Extra vectors ----

EXTRA = {
    "qr": lambda a: np.linalg.qr(a, "complete").Q[..., 2:],
    "tall svd": lambda a: np.linalg.svd(a).U[..., 2:],
    "wide svd": lambda a: linalg.svd(a.mT, full_matrices=True).Vh[..., 2:, :].mT,
    "scipy's qr": jt.differentiable(lambda a: scipy.linalg.qr(a)[0][..., 2:]),
    "scipy's svd": jt.differentiable(lambda a: scipy.linalg.svd(a)[0][..., 2:]),
}
each_extra = pytest.mark.parametrize("extra", EXTRA.values(), ids=EXTRA)


def slope_of(f):
    return lambda a: jt.jvp(f, (a,), (normal(a.shape, a.dtype, 1),))[1]


WAYS = {
    "plain": slope_of,
    "compiled": lambda f: jt.compile(slope_of(f)),
    "of a compiled function": lambda f: slope_of(jt.compile(f)),
    "mapped": lambda f: lambda a: jt.vmap(slope_of(f))(np.stack([a, a]))[1],
    "of a mapped function": lambda f: slope_of(lambda a: jt.vmap(f)(np.stack([a, a]))[1]),
    "in a loop": lambda f: slope_of(lambda a: jt.scan(lambda c, x: (c, f(x)), 0.0, a[None])[1][0]),
}


@each_extra
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_forward_mode_refuses_a_basis_and_follows_its_span(extra, way):
    def projector(a):
        basis = extra(a)
        return weighted(basis @ basis.mT)

    def by_pinv(a):
        return weighted(np.eye(5) - a @ np.linalg.pinv(a))

    a = normal((5, 2))
    with pytest.raises(np.linalg.LinAlgError, match="depends on that basis"):
        way(lambda a: extra(a)[0, 0])(a).sync()
    expected = np.vdot(numeric_gradient(by_pinv, a), normal(a.shape, seed=1))
    assert_close(way(projector)(a), expected, 1e-7)


@each_extra
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_span_of_extra_vectors_has_every_mix_of_modes(extra, dtype):
    a = normal((4, 2), dtype)
    jt.testing.check_grads(lambda a: (lambda x: x @ adjoint(x))(extra(a)), (a,), order=2)


@each_extra
def test_one_extra_vector_is_determined_if_real_and_has_an_open_phase_if_complex(extra):
    jt.testing.check_grads(extra, (normal((3, 2)),), order=2)
    with pytest.raises(np.linalg.LinAlgError, match="depends on that basis"):
        slope_of(extra)(normal((3, 2), complex)).sync()


def test_forward_mode_may_leave_the_extra_vectors_unused():
    a = normal((6, 3))
    thin = slope_of(lambda a: np.linalg.svd(a, full_matrices=False).U)(a)
    assert_close(slope_of(lambda a: np.linalg.svd(a).U[:, :3])(a), thin)
