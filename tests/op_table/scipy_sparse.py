"""Rows for scipy.sparse and scipy.sparse.linalg."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla

from .row import unedited_row, uniform

ROWS, COLUMNS = np.array([0, 2, 1, 2, 0, 2]), np.array([1, 0, 1, 2, 1, 1])  # (0, 1) comes twice
INDICES, INDPTR = np.array([2, 0, 1, 0, 2, 1]), np.array([0, 2, 3, 6])  # not sorted
CONSTANT = sp.csr_array(np.array([[4.0, 1, 0], [0, 5, -1], [2, 0, 6]]))
DOUBLE = ("float64", "complex128")


def scattered(values, kind=sp.csr_array):
    return kind((values, (ROWS, COLUMNS)), shape=(3, 3))


def regular(values):
    return (scattered(values) / 4 + CONSTANT).tocsc()


def definite(values):
    half = scattered(values) / 4
    return half + half.T + 5 * sp.eye_array(3)


def builds(name, function, *inputs):
    unedited_row(f"sparse.{name}", lambda *args: function(*args).toarray(), *inputs)


def assembled(kind, values):
    matrix = kind((3, 3))
    matrix[0, 0] = 2.0
    for i in range(2):
        matrix[i, i] += values[i]
        matrix[i + 1, i] = values[i] * values[2]
    matrix[0, 1:] = values[:2]
    return matrix.tocsr()


for flavour in ("array", "matrix"):
    coo, csr, csc, dia, lil, dok = (
        getattr(sp, f"{format}_{flavour}") for format in ("coo", "csr", "csc", "dia", "lil", "dok")
    )
    builds(coo.__name__, lambda v, kind=coo: scattered(v, kind), (6,))
    builds(csr.__name__, lambda v, kind=csr: kind((v, INDICES, INDPTR)) * scattered(v, kind), (6,))
    builds(csc.__name__, lambda x, kind=csc: kind(x).T[[2, 0]][:, 1:], (2, 3))
    builds(dia.__name__, lambda x, kind=dia: kind((x, [0, -1]), shape=(3, 3)), (2, 3))
    builds(lil.__name__, lambda v, kind=lil: assembled(kind, v), (3,))
    builds(dok.__name__, lambda v, kind=dok: assembled(kind, v), (3,))

builds("bsr_array", lambda x: sp.bsr_array(x, blocksize=(1, 2)).T, (2, 2))
builds("diags", lambda v: sp.diags([v[1:], v, 1.0], [-1, 0, 2]), (3,))
builds("diags_array", lambda v: sp.diags_array(v, offsets=1), (2,))
builds("spdiags", lambda x: sp.spdiags(x, [1, -1], 3, 3), (2, 3))
builds("eye", lambda s: s * sp.eye(3, k=1), ())
builds("eye_array", lambda s: sp.eye_array(3) / s, uniform((), 1, 2))
builds("identity", lambda s: sp.identity(3) * s, ())
builds("kron", lambda v: sp.kron(sp.diags(v[:2]), scattered(v)), (6,))
builds("kronsum", lambda v: sp.kronsum(sp.diags(v), CONSTANT), (2,))
builds("bmat", lambda v: sp.bmat([[sp.diags(v), None], [CONSTANT, sp.diags(v)]]), (3,))
builds("block_array", lambda v: sp.block_array([[None, CONSTANT], [sp.diags(v), None]]), (3,))
builds("hstack", lambda v: sp.hstack([scattered(v), CONSTANT]), (6,))
builds("vstack", lambda v: sp.vstack([CONSTANT, sp.diags(v)], format="csc"), (3,))
builds("block_diag", lambda x: sp.block_diag([CONSTANT, x]), (1, 2))
builds("tril", lambda v: sp.tril(scattered(v), -1), (6,))
builds("triu", lambda v: sp.triu(scattered(v)), (6,))

unedited_row("sparse.csr_array", lambda v, x: x.T @ scattered(v) @ x, (6,), (3, 2), dtypes=DOUBLE)
unedited_row(
    "sparse.linalg.spsolve",
    lambda v, b: spla.spsolve(regular(v), b),
    (6,),
    (3,),
    dtypes=DOUBLE,
)
unedited_row(
    "sparse.linalg.splu",
    lambda v, b: spla.splu(regular(v)).solve(b, "T"),
    (6,),
    (3, 2),
    dtypes=DOUBLE,
)
unedited_row("sparse.linalg.factorized", lambda b: spla.factorized(CONSTANT.tocsc())(b), (3,))


def iterates(solver, matrix):
    name = f"sparse.linalg.{solver.__name__}"
    unedited_row(name, lambda v, b: solver(matrix(v), b, rtol=1e-13)[0], (6,), (3,))


iterates(spla.cg, definite)
iterates(spla.minres, definite)
iterates(spla.gmres, regular)
iterates(spla.bicgstab, regular)

unedited_row(
    "sparse.linalg.LinearOperator",
    lambda v, b: spla.cg(spla.LinearOperator((3, 3), definite(v).dot), b, rtol=1e-13)[0],
    (6,),
    (3,),
)
unedited_row("sparse.linalg.expm", lambda v: spla.expm(scattered(v).tocsc()).toarray(), (6,))
unedited_row(
    "sparse.linalg.expm_multiply",
    lambda v, b: spla.expm_multiply(scattered(v), b),
    (6,),
    (3,),
    dtypes=DOUBLE,
)
unedited_row(
    "sparse.linalg.expm_multiply",
    lambda v, t: spla.expm_multiply(scattered(v), np.eye(3, 2), t[0], t[0] + t[1], 3),
    (6,),
    uniform((2,), 0.2, 0.6),
)


def chain(v, below=None):
    """A matrix whose eigenvalues are near 1 to 5, and symmetric unless `below` is given."""
    beside = v[:4] / 8
    diagonals = [beside if below is None else below, np.arange(1, 6) + v[1:] / 8, beside]
    return sp.diags(diagonals, [-1, 0, 1], format="csc")


def without_signs(values, vectors):
    return values, vectors * vectors[0]


def largest_of_eigs(v):
    values, vectors = spla.eigs(chain(v, np.full(4, 0.1)), 1)
    return values.real, abs(vectors) ** 2


def truncated(v):
    u, s, vh = spla.svds(chain(v, np.ones(4))[:, :4], 2)
    return s, u * s @ vh


def by_lobpcg(v):
    matrix = sp.block_diag([chain(v), 7 * sp.identity(2)])
    start = np.cos(np.arange(7.0))[:, None]
    return without_signs(*spla.lobpcg(matrix, start, tol=1e-12, maxiter=200, largest=False))


unedited_row(
    "sparse.linalg.eigsh",
    lambda v, m: without_signs(*spla.eigsh(chain(v), 2, sp.diags(m).tocsc(), sigma=0)),
    (6,),
    uniform((5,), 1, 1.2),
)
unedited_row("sparse.linalg.eigs", largest_of_eigs, (6,))
unedited_row("sparse.linalg.svds", truncated, (6,))
unedited_row("sparse.linalg.lobpcg", by_lobpcg, (6,))
