from functools import partial

import numpy as np

from .row import INEXACT, REAL, row

WITH_INTEGERS = (*INEXACT, "int64", "int8")

for shapes in (
    *(((2, 3), (3, 4)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 4, 3), (3, 2))),
    *(((2, 0), (0, 3)), ((0, 2, 3), (3, 1))),
):
    row("matmul", np.matmul, *shapes, dtypes=(*WITH_INTEGERS, "bool", "float16"))
    row("dot", np.dot, *shapes, dtypes=WITH_INTEGERS)
row(
    "matmul",
    lambda a, b: (a @ b, np.ones((1, 2)) @ a, np.linalg.matmul(a, b)),
    (2, 1, 2, 3),
    (4, 3, 2),
)
row("dot", lambda a, b: (a.dot(b), np.dot(a, 2.0), np.inner(a, b[0, 0, 0])), (2, 2, 3), (4, 3, 2))
row("inner", np.inner, (2, 3), (4, 2, 3), dtypes=WITH_INTEGERS)
row("outer", np.outer, (2, 2), (3,), dtypes=WITH_INTEGERS)
row("outer", np.linalg.outer, (2,), (3,))
row("vdot", np.vdot, (2, 3), (6,))
row("vecdot", lambda a, b: (np.vecdot(a, b), np.linalg.vecdot(a, a, axis=0)), (2, 3), (3,))
if hasattr(np, "matvec"):
    row("matvec", lambda a, v: (np.matvec(a, v), np.vecmat(v, a)), (2, 3, 3), (3,))
for axes in (0, 1, ([0, 2], [1, 0]), (1, 2)):
    row("tensordot", partial(np.tensordot, axes=axes), (2, 3, 4), (4, 2, 3), dtypes=WITH_INTEGERS)
row("tensordot", np.linalg.tensordot, (2, 3, 4), (3, 4))
for shapes in (((2, 3), (2, 2)), ((2,), (2, 1, 3)), ((), (2,)), ((0, 2), (2, 2))):
    row("kron", np.kron, *shapes, dtypes=WITH_INTEGERS)
row(
    "cross",
    lambda a, b: (np.cross(a, b), np.linalg.cross(a, b)),
    (4, 3),
    (3,),
    dtypes=WITH_INTEGERS,
)
row("cross", partial(np.cross, axis=0), (3, 2), (3, 2))

for subscripts, *shapes in (
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ij,jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("ii", (3, 3)),
    ("...ii->...i", (2, 3, 3)),
    ("iij,jkk->ik", (2, 2, 3), (3, 2, 2)),
    ("...ij,...jk->...ik", (2, 1, 2, 3), (4, 3, 2)),
    ("i...,i...", (3, 2), (3, 1, 2)),
    ("ij,ij->i", (2, 3), (1, 3)),
    ("ij,jk->ik", (2, 1), (3, 4)),
    ("i,j->", (2,), (3,)),
    (",i->i", (), (3,)),
    ("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 2), (2,)),
    ("bi,bij,bj->b", (2, 3), (2, 3, 4), (2, 4)),
    ("ab,bc,cd,de,ef,fa", *[(2, 2)] * 6),
    ("ij,jk->ik", (2, 0), (0, 3)),
):
    row("einsum", partial(np.einsum, subscripts), *shapes, dtypes=(*WITH_INTEGERS, "bool"))
row(
    "einsum",
    lambda a, b: (np.einsum(a, [0, 1], b, [1, 2], [2, 0]), np.einsum(a, [..., 1], optimize=True)),
    (2, 3),
    (3, 4),
)

for name in ("fft", "ifft", "rfft", "irfft"):
    dtypes = (*(REAL if name == "rfft" else INEXACT), "int64")
    for options in (
        {},
        {"n": 7, "norm": "ortho"},
        {"n": 2, "axis": 0, "norm": "forward"},
        {"n": 1},
    ):
        row(name, partial(getattr(np.fft, name), **options), (3, 4), dtypes=dtypes)
    row(name, getattr(np.fft, name), (0, 5), dtypes=dtypes)
    row(f"{name}2", getattr(np.fft, f"{name}2"), (2, 3, 4), dtypes=dtypes)
    row(f"{name}n", getattr(np.fft, f"{name}n"), (2, 3, 3), dtypes=dtypes)
    sized = partial(getattr(np.fft, f"{name}n"), s=(5, 3), axes=(2, 0), norm="ortho")
    row(f"{name}n", sized, (2, 3, 4), dtypes=dtypes)
row("fftshift", lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x, 0)), (3, 4))
