"""Linear algebra at singular matrices, ties and extreme scales: rotated, stacked and complex."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, derivatives_in_both_modes, numeric_gradient, weighted

import hatchgrad as jt
from hatchgrad.linalg import _schur

linalg = jt.linalg
kinds = pytest.mark.parametrize("dtype", [float, complex])
TALL = [[2.0, 0], [0, 1], [0, 0]]


def symmetrised(a):
    return (a + a.conj().mT) / 2


def random(shape, dtype=float, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return parts[0] + 1j * parts[1] if dtype is complex else parts[0]


def with_spectrum(values, dtype, shape=None):
    """A stack of two rotated copies of diag(values): Hermitian, or of the given shape."""
    rows, columns = shape or (len(values),) * 2
    u = np.linalg.qr(random((2, rows, len(values)), dtype, 1)).Q
    v = np.linalg.qr(random((2, columns, len(values)), dtype, 2)).Q if shape else u
    a = u * values @ v.conj().mT
    return a if shape else symmetrised(a)


def projector(v):
    return v[..., :, None] * v.conj()[..., None, :]


def top_projector(a):
    return projector(np.linalg.eigh(symmetrised(a))[1][..., -1])


def rotation(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def leading_term(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return s[..., :1, None] * u[..., :1] @ vh[..., :1, :]


TABLE = {
    "det, one zero": (np.linalg.det, np.diag([0.0, 2, 3, 4]), np.diag([24, 0, 0, 0])),
    "det, rank one": (np.linalg.det, [[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "det, overflowing": (np.linalg.det, 1e90 * np.eye(4), 1e270 * np.eye(4)),
    "det, underflowing": (np.linalg.det, 1e-90 * np.eye(4), 1e-270 * np.eye(4)),
    "unused singular member": (
        lambda a: np.linalg.slogdet(a)[1][0],
        [2 * np.eye(2), np.ones((2, 2))],
        [np.eye(2) / 2, np.zeros((2, 2))],
    ),
    "top eigenvector": (top_projector, np.diag([1.0, 1, 2]), [[0, 0, 5], [0, 0, 7], [5, 7, 0]]),
    "rotation": (rotation, np.eye(2), [[0, -0.5], [0.5, 0]]),
    "leading term": (leading_term, np.diag([2.0, 0, 0]), [[1, 2, 3], [4, 0, 0], [7, 0, 0]]),
    "full svd": (lambda a: projector(np.linalg.svd(a).U[:, -1]), TALL, [[0, 0], [0, 0], [-5, -14]]),
    "complete qr": (
        lambda a: projector(np.linalg.qr(a, "complete").Q[:, -1]),
        TALL,
        [[0, 0], [0, 0], [-5, -14]],
    ),
    "truncated pinv": (
        lambda a: linalg.pinv(a, rtol=0.75),
        np.diag([2.0, 1]),
        [[-1 / 4, 4 / 3], [7 / 6, 0]],
    ),
}


@pytest.mark.parametrize(("function", "a", "expected"), TABLE.values(), ids=TABLE)
def test_known_gradient_in_both_modes(function, a, expected):
    for gradient in derivatives_in_both_modes(lambda a: weighted(function(a)), np.array(a)):
        assert_close(gradient, expected, 1e-12)


def assert_gradient_matches_differences(function, a, reference=None, rtol=1e-7):
    expected = numeric_gradient(lambda a: weighted((reference or function)(a)), a)
    assert_close(jt.grad(lambda a: weighted(function(a)))(a), expected, rtol, 1e-9)


@kinds
@pytest.mark.parametrize("values", [[2, 3, 0], [2, 0, 0], [0, 0, 0], [1, 1, 1e-14]])
def test_det_to_second_order_at_any_rank(values, dtype):
    a = with_spectrum(values, dtype, (3, 3))
    assert_gradient_matches_differences(np.linalg.det, a)
    jt.testing.check_grads(np.linalg.det, (a + 0,), order=2, atol=1e-8)


def test_hessian_of_det_at_rank_two():
    expected = np.zeros((4,) * 4)
    expected[2, 2, 3, 3] = expected[3, 3, 2, 2] = 6
    expected[2, 3, 3, 2] = expected[3, 2, 2, 3] = -6
    assert_close(jt.hessian(np.linalg.det)(np.diag([2.0, 3, 0, 0])), expected)


@kinds
def test_third_order_of_det(dtype):
    jt.testing.check_grads(np.linalg.det, (random((3, 3), dtype),), order=3)


def test_forward_over_forward_slogdet():
    def slope(t):
        return jt.jvp(lambda t: linalg.slogdet(jt.diag(jt.array([t, 1.0])))[1], (t,), (1.0,))[1]

    assert_close(jt.jvp(slope, (2.0,), (1.0,))[1], [-0.25])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: linalg.slogdet(a)[1],
        lambda a: linalg.qr(a)[0],
        linalg.cond,
        linalg.sqrtm,
        lambda a: linalg.lu(a)[1],
    ],
)
def test_an_unused_singular_member_gets_zero(function):
    good = np.array([[2.0, 0.5], [0.3, 1.0]])
    gradient = jt.grad(lambda a: weighted(function(a)[0]))(np.stack([good, np.zeros((2, 2))]))
    assert_close(
        gradient,
        [numeric_gradient(lambda a: weighted(function(a[None])[0]), good), np.zeros((2, 2))],
        1e-8,
    )


@kinds
def test_a_tie_that_no_cotangent_meets_is_exact_and_quiet(dtype):
    assert_gradient_matches_differences(top_projector, with_spectrum([1, 1, 2], dtype))
    for shape in ((3, 3), (5, 3), (3, 4)):
        assert_gradient_matches_differences(leading_term, with_spectrum([2, 0, 0], dtype, shape))
    assert_gradient_matches_differences(
        lambda a: np.linalg.eigvalsh(symmetrised(a)).sum(-1), with_spectrum([1, 1, 1], dtype)
    )


@kinds
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
def test_a_tie_that_a_cotangent_meets_is_right_for_subspaces(shape, dtype):
    assert_gradient_matches_differences(rotation, with_spectrum([2, 1, 1], dtype, shape))

    def tied_projector(a):
        return projector(np.linalg.eigh(symmetrised(a))[1].mT[..., :2, :]).sum(-3)

    a = with_spectrum([1, 1, 2], dtype)
    assert_gradient_matches_differences(tied_projector, a)
    assert abs(jt.jvp(tied_projector, (a,), (a,))[1]).max() < 1e-14  # a scale moves no vector


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: linalg.eig(a)[1], np.eye(2)),
        (linalg.eigvals, np.array([[1.0, 1], [0, 1]])),
        (lambda a: linalg.svd(a)[0], np.array([[1.0, 0], [0, 0], [0, 0]])),
    ],
    ids=["repeated", "defective", "zero singular value"],
)
def test_other_degenerate_spectra_raise(function, a):
    with pytest.raises(jt.LostGradientError, match="values tie"):
        jt.grad(lambda a: weighted(function(a)))(a).sync()


@kinds
@pytest.mark.parametrize("scale", [1e170, 1e-170])
def test_extreme_scales(scale, dtype):
    def gradient(function, a):
        return jt.grad(lambda a: weighted(function(a)))(a).data

    for shape in ((3, 3), (4, 2), (2, 4)):
        a = random(shape, dtype)
        for function in (
            rotation,
            lambda a: linalg.polar(a)[0],
            lambda a: linalg.qr(a)[0],
            linalg.cond,
        ):
            assert_close(gradient(function, a * scale) * scale, gradient(function, a), 1e-10)
    a = random((3, 3), dtype)
    for function in (
        top_projector,
        lambda a: linalg.slogdet(a)[1],
        lambda a: projector(linalg.eig(a)[1].mT).sum(0),
    ):
        assert_close(gradient(function, a * scale) * scale, gradient(function, a), 1e-9)


@kinds
@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 5)])
@pytest.mark.parametrize("values", [[3, 2, 0.5, 0.2], [2, 2, 0.5, 0.5], [2, 2, 0, 0], [2, 2, 2, 2]])
def test_pinv_and_lstsq_at_a_fixed_rank_to_second_order(values, shape, dtype):
    a, b = with_spectrum(values, dtype, shape), random(shape[:1], dtype)
    assert_gradient_matches_differences(lambda a: np.linalg.pinv(a, rtol=0.4), a)
    assert_gradient_matches_differences(lambda a: np.linalg.lstsq(a, b, 0.4)[0], a[0])
    jt.testing.check_grads(lambda a: linalg.pinv(a, rtol=0.4), (a,), order=2)


@pytest.mark.parametrize("factor", [1e16, 1e-16])
def test_expm_scales_with_its_cotangent(factor):
    a = random((4, 4))
    expected = scipy.linalg.expm_frechet(a.T, np.arange(1.0, 17).reshape(4, 4), compute_expm=False)
    assert_close(jt.grad(lambda a: weighted(linalg.expm(a)) * factor)(a), expected * factor)
    hessians = [
        jt.hessian(lambda a, k=k: weighted(linalg.expm(a)) * k)(a[:2, :2]) for k in (factor, 1)
    ]
    assert_close(hessians[0], hessians[1] * factor)


def by_eigh(f):
    def reference(a):
        w, v = np.linalg.eigh(a)
        return v * f(w)[..., None, :] @ v.conj().mT

    return reference


@kinds
@pytest.mark.parametrize(
    "values", [[1, 1, 1], [1, 1, 3], [2, 2 + 1e-11, 2 + 1e-6], [1, 1 + 1e-3, 1.1]]
)
@pytest.mark.parametrize(
    ("function", "f"),
    [
        (linalg.expm, np.exp),
        (linalg.sqrtm, np.sqrt),
        (linalg.logm, np.log),
        (lambda a: linalg.polar(a)[1], np.abs),
        (lambda a: linalg.funmh(a, lambda w: np.tanh(w) / w), lambda w: np.tanh(w) / w),
        (lambda a: linalg.funmh(a, lambda w: np.exp(1j * w)), lambda w: np.exp(1j * w)),
    ],
)
def test_matrix_functions_are_exact_at_ties(function, f, values, dtype):
    a = with_spectrum(values, dtype)
    assert_gradient_matches_differences(
        lambda a: function(symmetrised(a)), a, lambda a: by_eigh(f)(symmetrised(a)), 1e-9
    )
    jt.testing.check_grads(lambda a: function(symmetrised(a)), (a,), order=2, rtol=1e-7)


def test_funmh_needs_no_scale_for_close_eigenvalues():
    w = np.array([1e-10, 2e-10, 1.0])
    with np.errstate(invalid="ignore"):
        expected = np.where(
            np.eye(3), 1 / w, np.subtract.outer(np.log(w), np.log(w)) / np.subtract.outer(w, w)
        )
    np.testing.assert_allclose(jt.grad(lambda a: linalg.logm(a).sum())(np.diag(w)), expected, 1e-3)
    at_zero = jt.grad(lambda a: linalg.funmh(a, lambda w: np.exp(w) - 1).sum())(
        np.diag([0, 1e-17, 1])
    )
    assert_close(at_zero[:2, :2], np.ones((2, 2)))


def test_funmh_differentiates_what_its_function_captures():
    def heat(a, t):
        return linalg.funmh(symmetrised(a), lambda w: np.exp(-t * w))

    a = with_spectrum([1, 1, 2], float)[0]
    jt.testing.check_grads(heat, (a, 0.7), order=2)
    jt.testing.check_grads(lambda a: heat(a, 0.7), (a,), order=3, modes=["rev"])
    jt.testing.check_grads(jt.vmap(heat, (None, 0)), (a, np.array([0.5, 2])), order=1)
    assert_close(
        jt.vmap(heat, (None, 0))(a, np.array([0.5, 2])),
        [scipy.linalg.expm(-t * a) for t in (0.5, 2)],
    )


def test_polar_of_a_real_matrix_with_one_zero_singular_value():
    gradient = jt.grad(lambda a: weighted(linalg.polar(a)[0][:, 0]))(np.diag([2.0, 0]))
    assert_close(gradient[:, 0], [0, 1])


def test_a_loss_that_depends_on_the_basis_of_the_complement_raises():
    for extra in (lambda a: np.linalg.qr(a, "complete").Q, lambda a: np.linalg.svd(a).U):
        with pytest.raises(np.linalg.LinAlgError, match="depends on that basis"):
            jt.grad(lambda a, extra=extra: weighted(extra(a)))(random((5, 2))).sync()


def test_complex_vectors_have_their_stated_phase():
    a = random((4, 4), complex)
    assert_close(linalg.eigh(a)[1][0].imag, np.zeros(4), atol=1e-15)
    assert_close(linalg.svd(a)[2][:, 0].imag, np.zeros(4), atol=1e-15)
    u, s, vh = linalg.svd(random((2, 9), complex))
    assert_close(u[0].imag, np.zeros(2), atol=1e-15)
    assert_close(u * s @ vh, random((2, 9), complex))
    diagonal = np.diag([1.0, 2, 3]) + 0j  # first entries are zero, so the largest are made real
    assert_gradient_matches_differences(
        lambda a: (lambda v: v * np.sign(v.real.diagonal()))(linalg.eigh(symmetrised(a))[1]),
        diagonal,
        rtol=1e-6,
    )


def test_solve_with_a_stack_and_one_vector():
    a, b = random((3, 3, 3)) + 3 * np.eye(3), random((3,))
    assert_gradient_matches_differences(
        lambda a: linalg.solve(a, b), a, lambda a: np.linalg.solve(a, b)
    )
    assert_gradient_matches_differences(
        lambda b: linalg.solve(a, b), b, lambda b: np.linalg.solve(a, b)
    )


NEED_FINITE_INPUT = [
    linalg.svd,
    linalg.svdvals,
    linalg.pinv,
    linalg.eig,
    linalg.eigh,
    linalg.polar,
    linalg.expm,
    linalg.sqrtm,
    linalg.logm,
    linalg.cond,
    linalg.matrix_rank,
    linalg.cholesky,
    lambda a: linalg.lstsq(a, np.ones(3)),
    lambda a: linalg.norm(a, 2, (-2, -1)),
    lambda a: linalg.solve_sylvester(a, a, a),
]


@pytest.mark.parametrize(
    ("function", "bad"), list(itertools.product(NEED_FINITE_INPUT, [np.inf, np.nan]))
)
def test_non_finite_input_raises_and_names_the_member(function, bad):
    a = np.stack([np.eye(3), np.ones((3, 3))])
    a[1, 0, 0] = bad
    with pytest.raises(np.linalg.LinAlgError, match="matrix 1 of the stack"):
        jt.sync(function(a))


BY_SCHUR_FORM = {
    "sqrtm": linalg.sqrtm,
    "logm": linalg.logm,
    "solve_sylvester": lambda a: linalg.solve_sylvester(a, a, a),
}


@pytest.mark.parametrize("name", BY_SCHUR_FORM)
def test_a_hermitian_schur_form_that_did_not_converge_raises(name):
    def unconverged(matrix):
        return np.ones(2), np.eye(2), 1

    a = np.array([[[1, 1], [0, 2]], [[1, 2], [2, 1]]], complex)  # the second is Hermitian
    with (
        mock.patch.object(_schur, "routine", lambda *_: unconverged),
        pytest.raises(np.linalg.LinAlgError, match=f"{name}: matrix 1 .* LAPACK did not find"),
    ):
        BY_SCHUR_FORM[name](a).sync()


@pytest.mark.parametrize("name", BY_SCHUR_FORM)
def test_a_general_schur_form_that_did_not_converge_raises(name):
    with (
        mock.patch.object(scipy.linalg, "schur", side_effect=np.linalg.LinAlgError),
        pytest.raises(np.linalg.LinAlgError, match=f"{name}: the matrix .* LAPACK did not find"),
    ):
        BY_SCHUR_FORM[name](np.array([[1.0, 1], [0, 2]])).sync()


@kinds
@pytest.mark.parametrize(
    ("function", "entries", "index", "expected"),
    [
        (linalg.sqrtm, [[1e-40, 1], [0, 1]], (0, 0), 0.5e20),
        (linalg.logm, [[1e-40, 1], [0, 1]], (0, 0), 1e40),
        (linalg.sqrtm, [[1, 1e17], [0, 1]], (0, 1), 0.5),
        (linalg.logm, [[1, 1e17], [0, 1]], (0, 1), 1),
    ],
)
def test_an_eigenvalue_far_below_the_largest_entry(function, entries, index, expected, dtype):
    """LAPACK's Sylvester solver perturbs these."""
    a, direction = np.array(entries, dtype), np.zeros((2, 2), dtype)
    direction[index] = 1
    gradient = jt.grad(lambda a: function(a)[index].real)(a)
    slope = jt.jvp(function, (a,), (direction,))[1]
    np.testing.assert_allclose([gradient[index].item(), slope[index].item()], expected, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("of_adjoints", [False, True])
def test_a_sylvester_equation_that_lapack_perturbs_is_still_solved(of_adjoints, dtype):
    """The real forms have blocks of both sizes that are tiny beside the rest."""
    form = np.triu(random((5, 5), complex if dtype is np.complex128 else float)) + 4 * np.eye(5)
    tiny, block = np.finfo(dtype).eps / 100, np.array([[1, 2], [-1, 1]])
    form[:2, :2], form[2, 2], form[3:, 3:] = tiny * block, tiny, block
    form = (np.triu(form) if dtype is np.complex128 else form).astype(dtype)
    c = random((5, 5), seed=1).astype(dtype)
    x, regular = _schur.solve_sylvester(form, form, c, of_adjoints)
    a = form.conj().T if of_adjoints else form
    rounding = 20 * np.finfo(dtype).eps * (abs(a) @ abs(x) + abs(x) @ abs(a))
    assert not regular
    assert (abs(a @ x + x @ a - c) <= rounding).all()


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_the_root_of_a_singular_matrix_has_no_finite_gradient_where_that_matters():
    a = np.array([[0.0, 0, 0], [0, 4, 1], [0, 0, 1]])
    assert not np.isfinite(jt.grad(lambda a: linalg.sqrtm(a)[0, 0])(a)[0, 0].item())
    assert_close(jt.grad(lambda a: linalg.sqrtm(a)[1, 1])(a)[1, 1], 0.25, 1e-14)


def test_the_logarithm_of_a_matrix_whose_norm_overflows():
    expected = [[np.log(1e308), 1], [0, np.log(1e308)]]
    assert_close(linalg.logm(np.array([[1e308, 1e308], [0, 1e308]])), expected, 1e-12)
