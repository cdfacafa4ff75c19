"""Sparse eigenproblems, exponentials and `LinearOperator`s in followed code.

Expected derivatives are formulas, or differences of LAPACK's results for the dense matrix.
"""

import tracemalloc
import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from helpers import assert_close

import hatchgrad as jt
from hatchgrad._graph.reads import LostGradientError
from hatchgrad.sparse import _taylor

N = 12
P = np.array([0.7, 1.3])
DIRECTION = np.array([0.6, -0.8])
RNG = np.random.default_rng(0)
C, Q, S = RNG.standard_normal(N), RNG.uniform(0.5, 1.5, N), RNG.uniform(0.5, 1.5, N - 1)
START = RNG.standard_normal((N, 2))


def stiffness(p):
    diagonal = np.arange(2, N + 2) + Q * p[1] ** 2
    return sp.diags([-S * p[0], diagonal, -S * p[0]], [-1, 0, 1], format="csc")


def mass(p):
    return sp.diags([0.1 * p[1] * S, 1 + 0.2 * Q * p[0], 0.1 * p[1] * S], [-1, 0, 1], format="csc")


def lumped(p):
    return sp.diags(Q * p[0] * (np.arange(N) % 4 > 0), format="csc")


def magnetic(p):
    return stiffness(p) + sp.diags([1j * p[1] * Q[2:], -1j * p[1] * Q[2:]], [-2, 2])


def drifting(p):
    return stiffness(p) + sp.diags([p[1] * C[2:], 3 * Q[1:]], [2, -1])


def as_closure(matrix):
    return spla.LinearOperator(matrix.shape, lambda v: matrix @ v, dtype=matrix.dtype)


class Stencil(spla.LinearOperator):
    """`stiffness`, without a matrix."""

    def __init__(self, p):
        super().__init__(float, (N, N))
        self.diagonal, self.beside = np.arange(2, N + 2) + Q * p[1] ** 2, S * p[0]

    def _matvec(self, x):
        x = x.ravel()
        y = self.diagonal * x
        y[1:] -= self.beside * x[:-1]
        y[:-1] -= self.beside * x[1:]
        return y


def differences(function, x, step):
    def central(h):
        return np.stack([function(x + h * e) - function(x - h * e) for e in np.eye(len(x))]) / (
            2 * h
        )

    return (4 * central(step) - central(2 * step)) / 3


def assert_derivatives(program, reference, x=P, tolerance=1e-6):
    """The value, both modes and the Hessian. Returns the gradient and the Hessian expected."""
    expected, step = reference(x), 1e-3
    samples = [
        [reference(x + i * step * np.array(e)) - expected for i in (-2, -1, 1, 2)]
        for e in ((1, 0), (0, 1), (1, 1))
    ]
    gradient = np.dot(samples[:2], [1, -8, 8, -1]) / (12 * step)
    a, b, both = np.dot(samples, [-1, 16, 16, -1]) / (12 * step**2)
    hessian = np.array([[a, (both - a - b) / 2], [(both - a - b) / 2, b]])
    value, found = jt.value_and_grad(program)(x)
    assert_close(value, expected, tolerance)
    assert_close(found, gradient, tolerance)
    assert_close(jt.jvp(program, (x,), (DIRECTION,))[1], gradient @ DIRECTION, tolerance)
    assert_close(jt.hessian(program)(x), hessian, 10 * tolerance)
    return gradient, hessian


def loss(values, vectors):
    """It depends neither on the order of the pairs, nor on signs or phases."""
    return np.sum(np.sin(values.real) + values.imag**2 + abs(C @ vectors) ** 2 * values.real)


def dense_pairs(a, m=None, chosen=slice(2)):
    values, vectors = scipy.linalg.eigh(a.toarray(), None if m is None else m.toarray())
    return values[chosen], vectors[:, chosen]


def dense_eig(a, key, k, m=None):
    m = np.eye(N) if m is None else m.toarray()
    values, vectors = scipy.linalg.eig(a.toarray(), m)
    chosen = np.argsort(key(values))[:k]
    return values[chosen], (vectors / np.sqrt((vectors.conj() * (m @ vectors)).sum(0)))[:, chosen]


def dense_buckling(p, m=mass):
    inverses, vectors = dense_pairs(m(p), stiffness(p), slice(-2, None))
    return 1 / inverses, vectors


def dense_lumped(p):
    values, vectors = dense_buckling(p, lumped)
    return values, vectors * np.sqrt(values)


def with_own_inverse(p):
    inverse = spla.LinearOperator((N, N), spla.splu(stiffness(p) - p[0] * mass(p)).solve)
    return spla.eigsh(stiffness(p), 2, mass(p), sigma=p[0], OPinv=inverse)


def by_blocks(p):
    a = stiffness(p)
    options = {"tol": 1e-11, "maxiter": 200, "largest": False}
    jacobi = sp.diags(1 / a.diagonal())
    return spla.lobpcg(lambda x: a @ x, START.copy(), mass(p), jacobi, **options)


def standard(p):
    return dense_pairs(stiffness(p))


def generalised(p):
    return dense_pairs(stiffness(p), mass(p))


PAIRS = {
    "smallest": (lambda p: spla.eigsh(stiffness(p), 2, which="SA"), standard),
    "dense": (lambda p: spla.eigsh(stiffness(p).toarray(), 2, sigma=0), standard),
    "subclass": (lambda p: spla.eigsh(Stencil(p), 2, which="SM"), standard),
    "generalised": (lambda p: spla.eigsh(stiffness(p), 2, mass(p), which="SA"), generalised),
    "OPinv": (with_own_inverse, generalised),
    "lobpcg": (by_blocks, generalised),
    "interior": (
        lambda p: spla.eigsh(stiffness(p), 2, sigma=standard(P)[0].mean(), which="LA"),
        lambda p: dense_pairs(stiffness(p), chosen=slice(1, 3)),
    ),
    "buckling": (
        lambda p: spla.eigsh(stiffness(p), 2, mass(p), sigma=1.0, mode="buckling"),
        dense_buckling,
    ),
    "massless": (lambda p: spla.eigsh(stiffness(p), 2, lumped(p), sigma=0, ncv=8), dense_lumped),
    "complex": (
        lambda p: spla.eigsh(magnetic(p), 2, mass(p), sigma=0),
        lambda p: dense_pairs(magnetic(p), mass(p)),
    ),
    "eigs": (
        lambda p: spla.eigs(as_closure(drifting(p)), 1, which="LR"),
        lambda p: dense_eig(drifting(p), lambda w: -w.real, 1),
    ),
    "eigs, generalised": (
        lambda p: spla.eigs(drifting(p) + 1j * mass(p) ** 2, 2, mass(p), sigma=1j),
        lambda p: dense_eig(drifting(p) + 1j * mass(p) ** 2, lambda w: abs(w - 1j), 2, mass(p)),
    ),
}


@pytest.mark.parametrize("case", PAIRS)
def test_pairs_have_the_derivatives_of_the_dense_problem(case):
    pairs, dense = PAIRS[case]
    assert_derivatives(lambda p: loss(*pairs(p)), lambda p: loss(*dense(p)))


def low_rank(u, s, vh):
    return (C[: len(u)] @ (u * s**2) @ vh @ Q[: vh.shape[1]]).real


@pytest.mark.parametrize(
    ("matrix", "wrap"),
    [
        (lambda p: drifting(p)[:9], spla.aslinearoperator),
        (lambda p: magnetic(p)[:, :9], sp.coo_array),
    ],
)
def test_svds(matrix, wrap):
    def dense(p):
        u, s, vh = scipy.linalg.svd(matrix(p).toarray())
        return low_rank(u[:, :2], s[:2], vh[:2])

    assert_derivatives(lambda p: low_rank(*spla.svds(wrap(matrix(p)), 2)), dense)


# ---- A string ----


def string(tensions):
    inner = tensions[1:-1]
    return sp.diags([-inner, tensions[1:] + tensions[:-1], -inner], [-1, 0, 1], format="csc")


def test_the_lowest_modes_of_a_string_without_a_dense_matrix():
    n, orders = 20_000, np.arange(1, 4)
    angles = orders * np.pi / (n + 1)

    def frequencies(tensions, density):
        masses = density * sp.identity(n, format="csc")
        return np.sqrt(spla.eigsh(string(tensions), 3, masses, sigma=0)[0]) @ [1.0, 10.0, 100.0]

    tracemalloc.start()
    value, (by_tensions, by_density) = jt.value_and_grad(frequencies, (0, 1))(
        np.full(n + 1, 4.0), 1.0
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = 4 * np.sin(angles / 2) * [1, 10, 100]
    assert np.isclose(value.item(), expected.sum(), rtol=1e-7)
    assert np.isclose(by_density.item(), -expected.sum() / 2, rtol=1e-7)
    # A segment's share of a mode's energy is the square of its slope.
    shares = 2 / (n + 1) * np.cos(np.outer(np.arange(n + 1) + 0.5, angles)) ** 2
    np.testing.assert_allclose(by_tensions.numpy(), shares @ expected / 8, rtol=1e-5, atol=1e-13)
    assert peak < 3000 * n


def test_a_bead_on_a_string_follows_perturbation_theory():
    n, place = 200, 60
    angles = np.arange(1, n + 1) * np.pi / (n + 1)
    values = 4 * np.sin(angles / 2) ** 2
    modes = np.sqrt(2 / (n + 1)) * np.sin(np.outer(np.arange(1, n + 1), angles))

    def lowest(spring):
        matrix = string(np.ones(n + 1)) + sp.diags(spring * (np.arange(n) == place))
        w, v = spla.eigsh(matrix, 1, sigma=0)
        return w[0], v[:, 0]

    mixing = modes[place, 1:] * modes[place, 0] / (values[0] - values[1:])
    (_, shape), (slope, change) = jt.jvp(lowest, (0.0,), (1.0,))
    assert_close(shape, modes[:, 0], 1e-9)
    assert_close(slope, modes[place, 0] ** 2, 1e-9)
    assert_close(change, modes[:, 1:] @ mixing, 1e-8)
    curvature = 2 * modes[place, 0] * modes[place, 1:] @ mixing
    assert_close(jt.hessian(lambda x: lowest(x)[0])(0.0), curvature, 1e-8)


# ---- Order, signs and transforms ----


@pytest.mark.parametrize(
    "call",
    [
        *(
            lambda p, which=which: spla.eigsh(
                stiffness(p) - 8 * sp.identity(N), 4, which=which, return_eigenvectors=False
            )
            for which in ("LM", "SM", "LA", "SA", "BE")
        ),
        lambda p: spla.eigsh(magnetic(p), 3, which="SA", v0=Q, return_eigenvectors=False),
        lambda p: spla.eigs(drifting(p), 3, v0=Q, return_eigenvectors=False).real,
        lambda p: spla.svds(drifting(p), 3, return_singular_vectors=False),
        lambda p: spla.eigsh(stiffness(p), 2, v0=Q)[1][-1],
    ],
)
def test_order_and_signs_are_scipys(call):
    value, slope = jt.jvp(call, (P,), (DIRECTION,))
    assert_close(value, call(P), 1e-10)
    assert_close(slope, DIRECTION @ differences(call, P, 1e-5), 1e-6)


@pytest.mark.parametrize("matrix", [stiffness, magnetic])
def test_without_a_start_the_vectors_are_a_smooth_function(matrix):
    def element(p):
        return (C @ spla.eigsh(matrix(p), 2, which="SA")[1] @ [1, 1j + 1]).real

    expected = differences(lambda p: jt.value_and_grad(element)(p)[0].item(), P, 1e-3)
    assert_close(jt.grad(element)(P), expected, 1e-7)


def test_compile_vmap_and_reverse_over_reverse():
    def program(p):
        return loss(*spla.eigsh(stiffness(p), 2, mass(p), sigma=0))

    gradient, hessian = assert_derivatives(program, lambda p: loss(*generalised(p)))
    compiled = jt.compile(jt.grad(program))
    compiled(2 * P)
    assert_close(compiled(P), gradient, 1e-6)
    assert_close(jt.vmap(jt.grad(program))(np.stack([2 * P, P]))[1], gradient, 1e-6)
    assert_close(jt.grad(lambda p: jt.grad(program)(p) @ DIRECTION)(P), hessian @ DIRECTION, 1e-5)


def test_a_dense_matrix_gets_a_symmetric_gradient():
    a = stiffness(P).toarray()
    found = jt.grad(lambda a: loss(*spla.eigsh(a, 2, which="SA")))(a).numpy()
    assert_close(
        found, jt.grad(lambda a: loss(*jt.linalg.eigh(a, subset_by_index=(0, 1))))(a), 1e-9
    )


# ---- Ties ----

LINE, BUMPS = string(np.ones(6)), RNG.standard_normal(25)
SQUARE = np.ones(2)


def membrane(p):
    """If `p` is `SQUARE`, the second and third modes tie. Any other change parts them."""
    across, along = sp.kron(LINE, sp.identity(5)), sp.kron(sp.identity(5), LINE)
    return (p[0] * across + p[1] * along + sp.diags((p[0] - p[1]) * BUMPS)).tocsc()


@pytest.mark.parametrize(
    ("k", "use"),
    [
        (2, lambda w, v: (BUMPS @ v[:, 0]) ** 2),  # beside a tie that k splits
        (3, lambda w, v: np.sum((BUMPS @ v) ** 2)),
        (3, lambda w, v: np.sum(w**2)),
        (3, lambda w, v: (BUMPS @ v) ** 2 @ w),
    ],
)
def test_a_result_that_is_smooth_at_a_tie_has_its_derivatives(k, use):
    assert_derivatives(
        lambda p: use(*spla.eigsh(membrane(p), k, sigma=0)),
        lambda p: use(*dense_pairs(membrane(p), chosen=slice(k))),
        SQUARE,
        1e-5,
    )


@pytest.mark.parametrize("k", [2, 3])
def test_a_value_whose_tie_stays_has_second_derivatives(k):
    def second(p):
        tension, thickness = p  # which scales the stiffness and the mass alike
        masses = thickness * sp.identity(25, format="csc")
        return spla.eigsh(membrane(SQUARE) * tension**2 * thickness, k, masses, sigma=0)[0][1]

    expected = 2 * (4 * np.sin(np.pi / 12) ** 2 + 4 * np.sin(np.pi / 6) ** 2)
    assert_close(jt.hessian(second)(P), np.diag([expected, 0]), 1e-9)
    assert_close(jt.hessian(lambda x: second((0.9, x)))(1.3), 0.0, atol=1e-9)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    ("k", "error", "message"),
    [
        (2, np.linalg.LinAlgError, "ties with a value that was not computed"),
        (3, LostGradientError, "single vectors within the tie"),
    ],
)
def test_one_vector_of_a_tie_raises(mode, k, error, message):
    def program(p):
        return (BUMPS @ spla.eigsh(membrane(p), k, sigma=0)[1][:, 1]) ** 2

    with pytest.raises(error, match=message):
        (
            jt.grad(program)(SQUARE) if mode == "reverse" else jt.jvp(program, (SQUARE,), (P,))[1]
        ).numpy()


@pytest.mark.parametrize("k", [2, 3])
def test_a_near_tie_is_resolved(k):
    gap = 2.0**-24

    def element(coupling):
        levels = sp.diags(np.r_[1, 2, 2 + gap, 3:12]) + coupling * sp.diags([S, S], [1, -1])
        return (C @ spla.eigsh(levels, k, sigma=0)[1][:, 1]) ** 2

    expected = 2 * C[1] * (C[0] * S[0] - C[2] * S[1] / gap)
    assert np.isclose(jt.grad(element)(0.0).item(), expected, rtol=1e-6)


# ---- What has no derivative ----


@pytest.mark.filterwarnings("ignore:Exited")
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda p: spla.lobpcg(stiffness(p), START.copy(), maxiter=1)[0], "did not converge"),
        (lambda p: spla.svds(drifting(p), 2, solver="lobpcg", maxiter=1)[1], "did not converge"),
        (lambda p: spla.eigsh(drifting(p), 2)[0], "is not Hermitian"),
        (
            lambda p: spla.eigsh(stiffness(p), 2, sigma=0, OPinv=sp.diags(Q))[0],
            "does not solve the eigenproblem",
        ),
    ],
)
def test_a_pair_that_is_none_has_no_derivative(values, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        jt.grad(lambda p: values(p).sum())(P).numpy()
    with pytest.raises(np.linalg.LinAlgError, match=message):
        jt.jvp(values, (P,), (P,))[1].numpy()


def test_the_history_of_lobpcg_has_values_but_no_derivative():
    def last(p):
        return spla.lobpcg(stiffness(p), START.copy(), maxiter=99, retLambdaHistory=True)[2][
            -1
        ].sum()

    assert_close(jt.differentiable(last)(jt.array(P)), last(P), 1e-12)
    with pytest.raises(LostGradientError, match="histories have no derivative"):
        jt.grad(last)(P)


def test_scipys_errors_come_from_the_call():
    with pytest.raises(ValueError, match="which must be one of"):
        jt.grad(lambda p: spla.eigsh(stiffness(p), 2, which="LR")[0].sum())(P)
    with pytest.raises(ValueError, match="k must be greater than 0"):
        jt.grad(lambda p: spla.eigsh(stiffness(p), 0)[0].sum())(P)


# ---- Exponentials ----


def dense_expm(matrix):
    return scipy.linalg.expm(matrix.toarray())


def blocks(p):
    return sp.block_diag(
        [-drifting(p)[:3, :3], sp.diags(p), -mass(p)[:4, :4], mass(p)[:3, :3]], "csc"
    )


EXPONENTIALS = {
    "many steps": (
        lambda p: spla.expm_multiply(-3j * magnetic(p), C * p[0]),
        lambda p: dense_expm(-3j * magnetic(p)) @ C * p[0],
    ),
    "times": (
        lambda p: spla.expm_multiply(-drifting(p) / 9, START, p[0], 2 * p[1], 3, endpoint=False)[2],
        lambda p: dense_expm(-drifting(p) / 9 * (p[0] + 4 * p[1]) / 3) @ START,
    ),
    "operator": (
        lambda p: spla.expm_multiply(as_closure(-drifting(p) / 9), C),
        lambda p: dense_expm(-drifting(p) / 9) @ C,
    ),
    "dense zero": (
        lambda p: spla.expm_multiply((drifting(p) - drifting(P)).toarray(), C),
        lambda p: dense_expm(drifting(p) - drifting(P)) @ C,
    ),
    "sparse B": (
        lambda p: spla.expm_multiply(-mass(p), sp.csc_array(np.eye(N, 2))).toarray(),
        lambda p: dense_expm(-mass(p))[:, :2],
    ),
    "expm": (lambda p: spla.expm(blocks(p)) @ C, lambda p: dense_expm(blocks(p)) @ C),
}


@pytest.mark.parametrize("case", EXPONENTIALS)
def test_exponentials(case):
    ours, dense = EXPONENTIALS[case]
    assert_derivatives(
        lambda p: np.sum(abs(Q @ ours(p)) ** 2), lambda p: np.sum(abs(Q @ dense(p)) ** 2)
    )


def test_a_mode_of_heat_decays_at_its_rate_with_few_states_kept(monkeypatch):
    monkeypatch.setattr(_taylor, "_MOST_KEPT_BYTES", 1000)
    n, time = 50, 40.0
    mode = np.sqrt(2 / (n + 1)) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    rate = time * 4 * np.sin(np.pi / (2 * n + 2)) ** 2

    def amplitude(conductivity):
        return mode @ spla.expm_multiply(-time * conductivity * string(np.ones(n + 1)), mode)

    slope = jt.grad(amplitude)
    assert_close(slope(1.0), -rate * np.exp(-rate), 1e-12)
    assert_close(jt.grad(jt.grad(slope))(1.0), -(rate**3) * np.exp(-rate), 1e-10)


# ---- Operators in the Krylov solvers ----


def dense_solve(matrix, b=C):
    return np.linalg.solve(matrix.toarray(), b)


def implicit_steps(p):
    """Each `matvec` closes over the loop's variable, which has moved on before any gradient."""
    u, matrix = C, drifting(P)
    for dt in (0.1, 0.5):
        step = spla.LinearOperator((N, N), lambda v: v + dt * (matrix @ v), dtype=float)  # noqa: B023
        u = spla.gmres(step, u * p[0] + p[1], rtol=1e-13)[0]
    return u


def dense_steps(p):
    u = C
    for dt in (0.1, 0.5):
        u = dense_solve(sp.identity(N) + dt * drifting(P), u * p[0] + p[1])
    return u


def through_bytes(matrix):
    """An operator that only compiled code could apply."""

    def matvec(v):
        return np.frombuffer(zlib.decompress(zlib.compress((matrix @ v).tobytes())))

    return spla.LinearOperator((N, N), matvec, dtype=float)


def algebra(p):
    product = spla.aslinearoperator(drifting(p)).T @ spla.aslinearoperator(mass(p).toarray())
    return product + p[0] * Stencil(p)


SOLVES = {
    "cg": (
        lambda p: spla.cg(Stencil(p), C * p[0], rtol=1e-13)[0],
        lambda p: dense_solve(stiffness(p), C * p[0]),
    ),
    "minres": (
        lambda p: spla.minres(as_closure(stiffness(p)), C, shift=p[0], rtol=1e-14)[0],
        lambda p: dense_solve(stiffness(p) - p[0] * sp.identity(N)),
    ),
    "gmres": (
        lambda p: spla.gmres(algebra(p), C, rtol=1e-13)[0],
        lambda p: dense_solve(drifting(p).T @ mass(p) + p[0] * stiffness(p)),
    ),
    "bicgstab": (
        lambda p: spla.bicgstab(as_closure(drifting(p)), C + 1j * p[0], rtol=1e-13)[0],
        lambda p: dense_solve(drifting(p), C + 1j * p[0]),
    ),
    "loop": (implicit_steps, dense_steps),
    "compiled": (
        lambda p: spla.cg(through_bytes(stiffness(P)), C * p[0] + p[1], rtol=1e-13)[0],
        lambda p: dense_solve(stiffness(P), C * p[0] + p[1]),
    ),
}


@pytest.mark.parametrize("case", SOLVES)
def test_an_operator_is_the_matrix_of_a_krylov_solver(case):
    ours, dense = SOLVES[case]
    assert_derivatives(lambda p: abs(Q @ ours(p)) ** 2, lambda p: abs(Q @ dense(p)) ** 2)


def test_a_compiled_operator_needs_its_adjoint_and_must_not_change():
    def unsymmetric(b):
        return spla.gmres(through_bytes(drifting(P)), b)[0].sum()

    def changed(b):
        matrix = stiffness(P)
        x = spla.cg(through_bytes(matrix), b)[0]
        matrix.data *= 2
        return x.sum()

    with pytest.raises(LostGradientError, match="give it rmatvec="):
        jt.grad(unsymmetric)(C).numpy()
    with pytest.raises(LostGradientError, match="has changed since this call"):
        jt.grad(changed)(C).numpy()
