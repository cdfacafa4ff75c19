from functools import partial

import numpy as np
import scipy.linalg
import scipy.stats
from helpers import leaves

import hatchgrad as jt

from .row import (
    INEXACT,
    REAL,
    hermitian,
    row,
    steady_eig,
    steady_eigh,
    steady_eigvals,
    steady_svd,
    symmetrised,
    uniform,
    with_singular_values,
)

SQUARE = [(3, 3), (2, 1, 4, 4), (1, 1), (0, 3, 3)]
RECTANGULAR = [*SQUARE, (5, 3), (2, 2, 4)]
linalg = jt.linalg


def over_stack(function):
    """SciPy's function of single matrices, applied to stacks and kept in their precision."""

    def reference(*arrays):
        stack = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
        arrays = [np.broadcast_to(x, stack + x.shape[-2:]) for x in arrays]
        models = leaves(function(*(np.eye(*x.shape[-2:], dtype=x.dtype) for x in arrays)))
        results = [
            np.empty(stack + y.shape, y.dtype if y.dtype.kind == "i" else arrays[0].dtype)
            for y in models
        ]
        for index in np.ndindex(stack):
            for result, member in zip(results, leaves(function(*(x[index] for x in arrays)))):
                result[index] = np.real_if_close(member, 1e4)  # older SciPy's sqrtm is complex
        return results

    return reference


def scipy_row(name, ours, theirs, *inputs, **options):
    row(name, ours, *inputs, reference=over_stack(theirs), **options)


def invariant_svd(a, **options):
    u, s, vh = np.linalg.svd(a, **options)
    k = s.shape[-1]
    rest_u, rest_v = u[..., k:], vh[..., k:, :]
    terms = u[..., :, None, :k] * vh.mT[..., None, :, :k]
    return s, terms, rest_u @ rest_u.conj().mT, rest_v.conj().mT @ rest_v


def invariant_complete_qr(a):
    q, r = np.linalg.qr(a, "complete")
    k = min(a.shape[-2:])
    return q[..., :k], r, q[..., k:] @ q[..., k:].conj().mT


def complex_eig(a):
    values, vectors = np.linalg.eig(a)
    dtype = np.result_type(a.dtype, 1j)
    return values.astype(dtype), vectors.astype(dtype), np.linalg.eigvals(a).astype(dtype)


for shape in SQUARE:
    regular, definite, n = with_singular_values(shape), hermitian(shape), shape[-1]
    for name in ("inv", "det", "slogdet", "trace"):
        row(name, getattr(np.linalg, name), regular)
    for upper in (False, True):
        row(
            "cholesky",
            lambda a, upper=upper: np.linalg.cholesky(symmetrised(a), upper=upper),
            definite,
        )
    for uplo in "LU":
        row(
            "eigh",
            lambda a, uplo=uplo: np.linalg.eigh(symmetrised(a), uplo),
            definite,
            steady=steady_eigh,
        )
    row("eigvalsh", lambda a: np.linalg.eigvalsh(symmetrised(a)), definite)
    row("eig", complex_eig, regular, steady=lambda y: (steady_eig(y[:2]), steady_eigvals(y[2])))
    row("matrix_power", lambda a: [np.linalg.matrix_power(a, k) for k in (0, 1, 5, -2)], regular)
    for b in ((n,), (n, 2), (3, *(1,) * (len(shape) - 2), n, 1)):
        row("solve", np.linalg.solve, regular, b)
    row(
        "cond",
        lambda a: [np.linalg.cond(a, p).real for p in (None, -2, 1, np.inf, "fro", "nuc")],
        regular,
    )
    row("hermitian", lambda a: np.linalg.pinv(symmetrised(a), hermitian=True), definite)
    row(
        "hermitian",
        lambda a: np.linalg.svd(symmetrised(a), compute_uv=False, hermitian=True),
        definite,
    )

    scipy_row("expm", linalg.expm, scipy.linalg.expm, shape)
    scipy_row("sqrtm", linalg.sqrtm, scipy.linalg.sqrtm, definite)
    scipy_row(
        "sqrtm",
        lambda a, n=n: linalg.sqrtm(a + 3 * np.eye(n, dtype=a.dtype)),
        lambda a, n=n: scipy.linalg.sqrtm(a + 3 * np.eye(n)),
        regular,
    )
    scipy_row(
        "logm",
        lambda a: linalg.logm(symmetrised(a)),
        lambda a: scipy.linalg.logm(symmetrised(a).astype(np.result_type(a, float))),
        definite,
    )
    scipy_row(
        "funmh",
        lambda a: linalg.funmh(symmetrised(a), np.sin),
        lambda a: scipy.linalg.sinm(symmetrised(a)),
        definite,
    )
    scipy_row(
        "sylvester",
        lambda a, b, q: linalg.solve_sylvester(a, b * 0.2, q),
        lambda a, b, q: scipy.linalg.solve_sylvester(a, b * 0.2, q),
        definite,
        with_singular_values((2, 2)),
        (n, 2),
    )
    scipy_row(
        "lyapunov",
        lambda a, q, n=n: linalg.solve_continuous_lyapunov(a - 3 * np.eye(n, dtype=a.dtype), q),
        lambda a, q, n=n: scipy.linalg.solve_continuous_lyapunov(a - 3 * np.eye(n), q),
        regular,
        (n, n),
    )
    scipy_row(
        "lyapunov",
        lambda a, q: linalg.solve_discrete_lyapunov(a * 0.3, q),
        lambda a, q: scipy.linalg.solve_discrete_lyapunov(a * 0.3, q),
        regular,
        (n, n),
    )
    for trans, lower, unit in (
        (0, False, False),
        ("T", True, False),
        ("C", False, True),
        (2, True, False),
    ):
        options = {"trans": trans, "lower": lower, "unit_diagonal": unit}
        scipy_row(
            "solve_triangular",
            partial(linalg.solve_triangular, **options),
            partial(scipy.linalg.solve_triangular, **options),
            definite,
            (n, 2),
        )
    for lower in (False, True):
        scipy_row(
            "cho_solve",
            *(
                lambda a, b, m=m, lower=lower: m.cho_solve(m.cho_factor(symmetrised(a), lower), b)
                for m in (linalg, scipy.linalg)
            ),
            definite,
            (n, 2),
        )
    for trans in (0, 1, 2):
        scipy_row(
            "lu_solve",
            *(
                lambda a, b, m=m, trans=trans: m.lu_solve(m.lu_factor(a), b, trans)
                for m in (linalg, scipy.linalg)
            ),
            regular,
            (n, 2),
        )
    scipy_row("lu_factor", linalg.lu_factor, scipy.linalg.lu_factor, regular)

for shape in RECTANGULAR:
    regular = with_singular_values(shape)
    row("qr", lambda a: (np.linalg.qr(a), np.linalg.qr(a, "r")), regular)
    row("qr", invariant_complete_qr, regular)
    row("svd", partial(np.linalg.svd, full_matrices=False), regular, steady=steady_svd)
    row("svd", invariant_svd, regular)
    row("svdvals", np.linalg.svdvals, regular)
    row("pinv", np.linalg.pinv, regular)
    row("pinv", partial(np.linalg.pinv, rtol=0.6), regular)
    row(
        "matrix_rank",
        lambda a: (
            np.linalg.matrix_rank(a),
            np.linalg.matrix_rank(a, 1.2),
            np.linalg.matrix_rank(a, rtol=0.6),
        ),
        regular,
        differentiable=False,
    )
    row(
        "matrix_norm",
        lambda a: [
            np.linalg.matrix_norm(a, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
        ],
        regular,
    )
    scipy_row("lu", linalg.lu, scipy.linalg.lu, regular, dtypes=REAL)
    scipy_row(
        "lu", partial(linalg.lu, permute_l=True), partial(scipy.linalg.lu, permute_l=True), regular
    )
    for side in ("right", "left"):
        scipy_row(
            "polar",
            partial(linalg.polar, side=side),
            partial(scipy.linalg.polar, side=side),
            regular,
        )

for shape in ((5, 3), (3, 3), (2, 4)):
    for b in (shape[:1], (shape[0], 2)):
        row("lstsq", np.linalg.lstsq, with_singular_values(shape), b)
row(
    "lstsq",
    lambda a, b: np.linalg.lstsq(a, b, 1e-3)[::2],
    with_singular_values((5, 3), [2, 1, 0]),
    (5,),
)
row(
    "norm",
    lambda x: [np.linalg.norm(x, p) for p in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)],
    (5,),
)
row(
    "norm",
    lambda x: [
        np.linalg.norm(x),
        np.linalg.norm(x, 3, 1, True),
        np.linalg.norm(x, "nuc", (2, 0)),
        np.linalg.norm(x, 1, (2, 0), True),
    ],
    (2, 3, 4),
)
row(
    "norm",
    lambda x: [np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.vector_norm(x, ord=3)],
    (0, 2),
)
row("vector_norm", partial(np.linalg.vector_norm, axis=(0, 2), ord=1.5, keepdims=True), (2, 3, 4))
row(
    "multi_dot",
    lambda *chain: np.linalg.multi_dot(chain),
    (4,),
    (4, 2),
    (2, 5),
    (5, 3),
    dtypes=(*INEXACT, "int64"),
)
row("multi_dot", lambda *chain: np.linalg.multi_dot(chain), (2, 4), (4, 5), (5,))
row(
    "integers",
    lambda a: [
        f(a + 9 * np.eye(3, dtype=int))
        for f in (np.linalg.inv, np.linalg.det, np.linalg.qr, np.linalg.norm)
    ],
    (3, 3),
    dtypes=("int64", "int8"),
    differentiable=False,
)
row(
    "solve",
    linalg.solve,
    with_singular_values((3, 3, 3)),
    (3, 3),
    reference=lambda a, b: np.linalg.solve(a, b[..., None])[..., 0],
)
row(
    "det",
    lambda a: (linalg.det(a), linalg.slogdet(a)),
    with_singular_values((3, 3)),
    reference=lambda a: [y[None] for y in (np.linalg.det(a), *np.linalg.slogdet(a))],
)
for name in ("logpdf", "pdf"):
    row(
        name,
        lambda x, mean, cov, name=name: getattr(jt.stats.multivariate_normal, name)(
            x, mean, symmetrised(cov)
        ),
        *((4, 1, 3), (3,), hermitian((2, 3, 3))),
        dtypes=REAL,
        reference=lambda x, mean, cov, name=name: np.stack(
            [
                getattr(scipy.stats.multivariate_normal, name)(x[:, 0], mean, c)
                for c in symmetrised(cov)
            ],
            -1,
        ).astype(x.dtype),
    )


def as_projectors(function):
    """Each eigenvector as its projector, which has no sign."""

    def projectors(*arrays):
        values, vectors = function(*map(symmetrised, arrays))
        return values, vectors[..., :, None, :] * vectors[..., None, :, :].conj()

    return projectors


def shifted_by(offset, shape):
    return lambda rng, dtype: (uniform(shape)(rng, dtype) / 5 + offset).astype(dtype)


def on_members(function, *arrays):
    """SciPy's function on each member of a stack of two, in the precision of the arrays."""
    members = zip(*(np.broadcast_to(x, (2, *x.shape[-2:])) for x in arrays))
    results = [np.stack(ys) for ys in zip(*(leaves(function(*xs)) for xs in members))]
    dtypes = {"f": arrays[0].real.dtype, "c": arrays[0].dtype}
    return [y.astype(dtypes[y.dtype.kind]) for y in results]


def stacked_row(name, ours, theirs, *inputs, **options):
    row(name, ours, *inputs, reference=partial(on_members, theirs), **options)


for subset in (None, (1, 2)):
    stacked_row(
        "generalised_eigh",
        as_projectors(lambda a, b, s=subset: linalg.eigh(a, b=b, subset_by_index=s)),
        as_projectors(partial(scipy.linalg.eigh, subset_by_index=subset)),
        hermitian((2, 4, 4)),
        hermitian((4, 4), [1, 1.05, 1.1, 1.15]),
    )
scipy_row(
    "logm",
    linalg.logm,
    lambda a: scipy.linalg.logm(a.astype(np.result_type(a, float))),
    shifted_by([[1, 2], [-2, 1]], (2, 2, 2)),
)

for widths, n in (((1, 2), 4), ((3, 0), 2)):
    stacked_row(
        "solve_banded",
        partial(linalg.solve_banded, widths),
        partial(scipy.linalg.solve_banded, widths),
        shifted_by(np.array([[1], [3], [1], [2]]), (2, 4, n)),
        (n, 2),
    )
for lower in (False, True):
    band = shifted_by(3 * np.eye(3)[0 if lower else 2, :, None], (2, 3, 4))
    for name, others in (("cholesky_banded", []), ("solveh_banded", [(4, 2)])):
        functions = (partial(getattr(home, name), lower=lower) for home in (linalg, scipy.linalg))
        stacked_row(name, *functions, band, *others)
    stacked_row(
        "cho_solve_banded",
        lambda cb, b, lower=lower: linalg.cho_solve_banded((cb, lower), b),
        lambda cb, b, lower=lower: scipy.linalg.cho_solve_banded((cb, lower), b),
        band,
        (2, 4, 1),
    )


def with_hermitian_weights(solver):
    return lambda a, b, q, r, e, s: solver(a, b, symmetrised(q), symmetrised(r), e, s / 10)


for name in ("solve_continuous_are", "solve_discrete_are"):
    stacked_row(
        name,
        *(with_hermitian_weights(getattr(home, name)) for home in (linalg, scipy.linalg)),
        *((2, 2, 2), with_singular_values((2, 2)), hermitian((2, 2)), hermitian((2, 2))),
        *(shifted_by(np.eye(2), (2, 2)), (2, 2)),
    )
stacked_row("block_diag", linalg.block_diag, scipy.linalg.block_diag, (2, 2, 3), (1, 2))
stacked_row(
    "toeplitz",
    lambda c, r: linalg.toeplitz(c[..., 0], r[..., 0]),
    lambda c, r: scipy.linalg.toeplitz(c[:, 0], r[:, 0]),
    (2, 3, 1),
    (4, 1),
)
