"""Searches, selections, running extremes and convolutions."""

from functools import partial

import numpy as np

from .row import INTEGER, REAL, row, spaced, uniform


def knots(shape):
    return lambda rng, dtype: np.linspace(-1.93, 1.71, *np.atleast_1d(shape), dtype=dtype)


def bounded(shape):
    return uniform(shape, -2.2, 2.2)


row("interp", np.interp, bounded(7), knots(7), (7,), dtypes=("float64",))
row("interp_scalar", np.interp, uniform((), -1, 1), knots(7), (7,), dtypes=("float64",))
row("searchsorted", lambda t, x: x * np.searchsorted(t, x), knots(7), bounded(7), dtypes=REAL)
row("digitize", lambda x: x * np.digitize(x, np.array([-1, 0, 0.5, 2])), bounded(7), dtypes=REAL)
row("median", np.median, spaced(6), dtypes=REAL)
row("median", partial(np.median, axis=1), spaced((2, 5)), dtypes=REAL)
row("quantile", lambda x: np.quantile(x, 0.3), spaced(6), dtypes=REAL)
row("partition", lambda x: np.partition(x, 2)[2], spaced(6), dtypes=REAL)
row("argpartition", lambda x: x[np.argpartition(x, 2)[2]], spaced(6), dtypes=REAL)
row("cummax", np.maximum.accumulate, spaced(6), dtypes=REAL)
row("cummin", np.minimum.accumulate, spaced((6, 2)), dtypes=REAL)
row("logcumsumexp", np.logaddexp.accumulate, (6,), dtypes=REAL)
for mode in ("same", "full", "valid"):
    row("convolve", partial(np.convolve, mode=mode), (7,), (5,))
    row("correlate", partial(np.correlate, mode=mode), (7,), (4,))
row("integer_power", lambda n: (n**3, 2**n), uniform(6, 1), dtypes=INTEGER, differentiable=False)
