from functools import partial

import numpy as np
import scipy.special

import hatchgrad as jt

from .row import EVERY, INEXACT, NUMERIC, ORDERED, REAL, row, spaced, uniform

AXES = [{}, {"axis": 1}, {"axis": (0, -1), "keepdims": True}, {"axis": ()}]
CUBE = spaced((2, 3, 4), step=0.171)

for options in AXES:
    for name in ("sum", "prod", "mean", "var", "std"):
        row(name, partial(getattr(np, name), **options), CUBE, dtypes=(*INEXACT, "int8", "bool"))
    for name in ("max", "min", "amax", "amin"):
        row(name, partial(getattr(np, name), **options), CUBE, dtypes=(*ORDERED, "bool"))
    for name in ("any", "all", "count_nonzero"):
        row(
            name,
            partial(getattr(np, name), **options),
            (2, 3, 4),
            dtypes=EVERY,
            differentiable=False,
        )
for options in AXES[:3]:
    row(
        "logsumexp",
        partial(jt.logsumexp, **options),
        CUBE,
        dtypes=REAL,
        reference=partial(scipy.special.logsumexp, **options),
    )
for axis in (None, 0, (1, 2)):
    row(
        "softmax",
        partial(jt.softmax, axis=axis),
        CUBE,
        dtypes=REAL,
        reference=partial(scipy.special.softmax, axis=axis),
    )

for name in ("sum", "prod", "cumsum", "cumprod"):
    for shape, axis in (((), None), ((0, 3), 0), ((0, 3), 1), ((300,), 0)):
        row(name, partial(getattr(np, name), axis=axis), uniform(shape, 0.9, 1.1), dtypes=REAL)
row("sum", lambda x: (x.sum(dtype="complex128"), x.sum(0), x.mean(1)), (2, 3), dtypes=NUMERIC)
row("var", lambda x: (x.var(1, ddof=1), x.std(ddof=2), np.var(x, correction=1)), (3, 4))
row("spelling", lambda x: (np.sum(a=x), x.var(0, None, None, 1, True), np.tril(m=x)), (3, 3))
row("mean", lambda x: (x.mean(), x.var(), x.max(), x.min()), ())
row("average", lambda x, w: (np.average(x, 1, w), np.average(x)), (2, 3), uniform(3, 1, 2))
row(
    "reduce",
    lambda x: [f.reduce(x) for f in (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp)],
    CUBE,
    dtypes=REAL,
)
row(
    "reduce",
    lambda x: [f.reduce(x, 1) for f in (np.logical_or, np.logical_and)],
    CUBE,
    dtypes=EVERY,
    differentiable=False,
)
row("accumulate", lambda x: (np.add.accumulate(x), np.multiply.accumulate(x, 1)), (3, 4))

for axis in (None, 0, -1):
    row("cumsum", partial(np.cumsum, axis=axis), (2, 3), dtypes=EVERY)
    row("cumprod", partial(np.cumprod, axis=axis), (2, 5), dtypes=EVERY)
    row("sort", partial(np.sort, axis=axis), CUBE, dtypes=EVERY)
    row(
        "argsort",
        partial(np.argsort, axis=axis, kind="stable"),
        CUBE,
        dtypes=EVERY,
        differentiable=False,
    )
    for name in ("argmax", "argmin"):
        for keepdims in (False, True):
            function = partial(getattr(np, name), axis=axis, keepdims=keepdims)
            row(name, function, CUBE, dtypes=EVERY, differentiable=False)
row("sort", np.sort, (0, 3))
row("unique", lambda x: np.unique(x, True, True, True), spaced((2, 4)), dtypes=ORDERED, maps=False)
row("diff", lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0)), (3, 4), dtypes=EVERY)
row("diff", lambda x, y: np.diff(x, prepend=y, append=1.0), (2, 3), (2, 2))
row("cov", lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], ddof=2)), (3, 5))
row("cov", np.cov, (2, 5), (5,))
row("trace", lambda x: (np.trace(x), x.trace(1, 2, 0), np.trace(x, -5)), (3, 4, 2), dtypes=EVERY)
