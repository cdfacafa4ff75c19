import numpy as np

import hatchgrad as jt

from .row import EVERY, INEXACT, NUMERIC, ORDERED, REAL, fixed, row, spaced


def moves(name, function, *inputs, **options):
    row(name, function, *inputs, dtypes=EVERY, **options)


for shape in ((2, 3, 4), (0, 3, 4)):
    moves(
        "reshape",
        lambda x: (x.reshape(-1, 4), np.reshape(x.T, (3, -1)), x.reshape((-1, 6), order="F")),
        shape,
    )
    moves("ravel", lambda x: (x.ravel(), np.ravel(x, "F"), x.T.flatten()), shape)
    moves(
        "transpose", lambda x: (x.T, x.mT, x.transpose(1, 2, 0), np.transpose(x, (-1, 0, 1))), shape
    )
    moves(
        "swapaxes",
        lambda x: (x.swapaxes(0, -1), np.matrix_transpose(x), np.linalg.matrix_transpose(x)),
        shape,
    )
    moves("moveaxis", lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, [0, 2], [1, 0])), shape)
    moves(
        "rollaxis",
        lambda x: (np.rollaxis(x, 2), np.rollaxis(x, 0, 3), np.rollaxis(x, 1, -1)),
        shape,
    )
    moves("flip", lambda x: (np.flip(x), np.flip(x, (0, 2)), np.flipud(x), np.fliplr(x)), shape)
    moves("roll", lambda x: (np.roll(x, 5), np.roll(x, (1, -2), (0, 2)), np.roll(x, 7, 1)), shape)
    moves("rot90", lambda x: [np.rot90(x, k, (2, 1)) for k in range(-1, 4)], shape)
    moves("tile", lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 1, 2)), np.tile(x, 0)), shape)
    moves(
        "repeat",
        lambda x: (np.repeat(x, 2), x.repeat(3, axis=0), np.repeat(x, [1, 0, 2], 1)),
        shape,
    )
    moves("triangle", lambda x: (np.tril(x), np.triu(x), np.tril(x, -1), np.triu(x, 2)), shape)
    moves(
        "diagonal",
        lambda x: (np.diagonal(x), x.diagonal(-1, 2, 1), np.linalg.diagonal(x, offset=9)),
        shape,
    )
    moves(
        "split",
        lambda x: (np.split(x, 2, -1), np.split(x, [1, 7], 1), np.array_split(x, 3, 2)),
        shape,
    )
    moves(
        "like",
        lambda x: (np.zeros_like(x), np.ones_like(x, float), np.full_like(x, 1, shape=2)),
        shape,
    )
    moves("pad", lambda x: np.pad(x, ((1, 0), (0, 2), (1, 1)), constant_values=(1, 0)), shape)
for shape in ((), (3,), (1, 3, 1)):
    moves("squeeze", lambda x: (np.squeeze(x), np.expand_dims(x, (0, -1)).squeeze(0)), shape)
    moves("atleast", lambda x: (np.atleast_1d(x), np.atleast_2d(x, x), np.atleast_3d(x)), shape)
    moves("broadcast_to", lambda x: np.broadcast_to(x, (2, 2, 3, 3)), shape)
    moves("copy", lambda x: (x.copy(), np.copy(x), x.reshape(-1)), shape)
for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
    moves("pad", lambda x, mode=mode: (np.pad(x, 1, mode), np.pad(x, (4, 0), mode)), (2, 3))
row("pad", lambda x, c: np.pad(x, 2, constant_values=c), (3,), ())
moves("broadcast_arrays", np.broadcast_arrays, (2, 1), (3,))
moves("diag", lambda v, m: (np.diag(v), np.diag(v, -2), np.diag(m), np.diag(m, 1)), (3,), (2, 4))
moves(
    "meshgrid",
    lambda x, y: (np.meshgrid(x, y, x), np.meshgrid(x, y, indexing="ij", sparse=True)),
    (2,),
    (3,),
)
moves(
    "concatenate",
    lambda x, y: (np.concatenate([x, y, x]), np.concatenate([x, y], None)),
    (2, 3),
    (0, 3),
)
moves("concatenate", lambda x: np.concatenate([x, np.ones((2, 1)), x], -1), (2, 3))
moves("stack", lambda x, y: [np.stack([x, y, x], axis) for axis in (0, 1, -1)], (2, 3), (2, 3))
moves("stack", lambda x, y: np.stack([x, y]), (), ())
for shape in ((3,), (2, 3)):
    moves(
        "hstack",
        lambda x, y: [f([x, y]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)],
        shape,
        shape,
    )
    moves("append", lambda x, y: (np.append(x, y), np.append(x, y, 0)), shape, shape)
moves("block", lambda a, b: np.block([[a, b], [b.T, np.ones((1, 1))]]), (2, 2), (2, 1))
row(
    "linspace",
    lambda a, b: (np.linspace(a, b, 4), np.linspace(a, 2, 3, False, True, axis=-1)),
    (2,),
    (),
    dtypes=(*INEXACT, "int64"),
)
row("linspace", lambda a, b: (np.linspace(a, b, 1), np.linspace(a, b, 0)), (), ())
row(
    "full", lambda v: jt.full((2, 3), v), (3,), dtypes=EVERY, reference=lambda v: np.full((2, 3), v)
)
row("full_like", np.full_like, (2, 3), ())
row(
    "array",
    lambda x, y: jt.array([[x, 2 * y], [x * y, x]]),
    (),
    (),
    reference=lambda x, y: np.array([[x, 2 * y], [x * y, x]]),
)

INDEX = fixed([2, 0, 2, -1])
KEYS = [
    *(
        1,
        -1,
        (),
        ...,
        None,
        np.s_[1:],
        np.s_[::-2],
        np.s_[:, 5:],
        np.s_[..., None, 1],
        np.s_[1, 2, 3],
    ),
    *([0, 0, 2], np.s_[:, [1, 1]], np.s_[[0, 2], :, [1, 1]], np.s_[:, [[0], [1]], [3, 3, 0]], []),
    *(np.s_[0, :, [1, 2]], np.s_[::-1, 1, [2, 2]], np.s_[[1], None, [0]], np.array(1), True, False),
    *(np.array([True, False, True]), np.s_[:, np.eye(3, 4, dtype=bool)], np.s_[True, 0, :, [1, 1]]),
]


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added(x, key, value):
    x = x.copy()
    np.add.at(x, key, value)
    return x


for key in KEYS:
    picked = np.empty((3, 3, 4))[key].shape
    moves("getitem", lambda x, key=key: x[key], (3, 3, 4))
    moves("setitem", lambda x, v, key=key: assigned(x, key, v), (3, 3, 4), picked)
    row("setitem", lambda x, v, key=key: assigned(x, key, v), (3, 3, 4), ())
    row("add_at", lambda x, v, key=key: added(x, key, v), (3, 3, 4), picked)
moves("getitem", lambda x, i: (x[i], x[:, i], x[i, i]), (3, 3), INDEX)
row(
    "setitem",
    lambda x, i, v: (assigned(x, i, v), added(x, i, v)),
    (3, 2),
    INDEX,
    (4, 2),
    dtypes=NUMERIC,
)
row(
    "mask",
    lambda x: (x[x > 0], assigned(x, x < 0, -x[x < 0])),
    spaced((3, 4)),
    dtypes=REAL,
    maps=False,
)
row("mask", lambda x: assigned(x, x < 0, 0), spaced((3, 4)), dtypes=ORDERED)
row(
    "nonzero",
    lambda x: (np.nonzero(x > 0), np.where(x)),
    (3, 4),
    dtypes=EVERY[:2],
    differentiable=False,
    maps=False,
)
moves(
    "take",
    lambda x, i: (
        np.take(x, i),
        x.take(i, 1),
        np.take(x, [7, -5], 0, mode="wrap"),
        np.take(x, 9, 0, mode="clip"),
    ),
    (3, 3),
    INDEX,
)
moves("take_along_axis", lambda x, i: np.take_along_axis(x, i[None], 1), (2, 3), INDEX)


def written_in_place(x, y):
    x = x.copy()
    x += y
    x[1:] *= y
    np.multiply(x, x, out=x, where=np.array([True, False, True]))
    np.fill_diagonal(x, y[0])
    np.copyto(x, y, where=np.eye(3, k=1, dtype=bool))
    return x


row("in_place", written_in_place, (3, 3), (3,))
