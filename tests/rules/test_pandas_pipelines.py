"""Random pipelines of pandas' operations, against pandas itself and its differences."""

import operator
import random

import numpy as np
import pandas as pd
import pytest
from unedited import loss_of, slope_of

import hatchgrad as jt

N_ROWS, VALUES = 12, ["a", "b"]
REDUCTIONS = ["sum", "mean", "max", "min", "median", "var", "std"]


def start(x, seed):
    """A frame with a moving column, a fixed one, groups, shuffled dates and some gaps."""
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp("2020") + pd.to_timedelta(rng.permutation(3 * N_ROWS)[:N_ROWS], "h")
    frame = pd.DataFrame({"g": rng.choice(list("pqr"), N_ROWS), "b": rng.random(N_ROWS)}, dates)
    frame["a"] = x * np.where(rng.random(N_ROWS) < 0.15, np.nan, 1)
    return frame


def of_column(r):
    """A function from a Series to one with the same labels."""
    n, how, q = r.randint(2, 4), r.choice(REDUCTIONS), r.uniform(0.2, 0.8)
    centred, adjusted = r.random() < 0.3, r.random() < 0.5
    running = r.choice(["cumsum", "cumprod", "cummax", "cummin"])
    return r.choice(
        [
            lambda s: s.rolling(n + 1, min_periods=2, center=centred).agg(how),
            lambda s: s.rolling(n, min_periods=1).quantile(q),
            lambda s: s.rolling(2).apply(lambda w: w[0] * w[1], raw=True),
            lambda s: s.expanding(2).agg(how),
            lambda s: s.ewm(alpha=q, adjust=adjusted, ignore_na=centred).mean(),
            lambda s: s.ewm(span=n, adjust=adjusted).var(),
            lambda s: getattr(s, running)(),
            lambda s: s.shift(n - 3, fill_value=q),
            lambda s: s.diff(n - 1),
            lambda s: s.ffill().bfill(),
            lambda s: s.interpolate(),
            lambda s: s.fillna(s.mean()),
            lambda s: s.clip(q, 2 * q),
            lambda s: s.where(s > q, s * s),
            lambda s: s.apply(lambda v: v * v if v > q else -v),
            lambda s: np.sin(s) + s.abs(),
            lambda s: s - s.agg(how),
            lambda s: s.round(1) + s,
            lambda s: s.iloc[::-1].iloc[1:] * q + s,
        ]
    )


def of_frame(r):
    """A function from a frame to one with the same columns."""
    source, target = r.choice("aab"), r.choice(VALUES)
    change, how, q = of_column(r), r.choice(REDUCTIONS), r.uniform(0.2, 0.8)
    combine, join = (
        r.choice([operator.add, operator.sub, operator.mul]),
        r.choice(["left", "inner"]),
    )
    running, n = (
        r.choice(["cumsum", "cumprod", "cummax", "shift", "diff", "ffill"]),
        r.randint(1, 3),
    )

    def assigned(f):
        f[target] = change(f[source])
        return f

    def written(f):
        f.loc[f.g == "p", target] = f[source] * q
        f.iloc[n, f.columns.get_loc(target)] = f[source].mean()
        return f

    def in_place(f):
        f[target] *= f[source]
        return f

    def merged(f):
        totals = f[f.g != "r"].groupby("g", as_index=False).agg(k=(source, how))
        f = f.reset_index(names="t").merge(totals, join, on="g").set_index("t")
        return f.assign(a=f.a + f.k.fillna(0)).drop(columns="k")

    def resampled(f):
        coarse = f[VALUES].sort_index().resample(f"{n + 1}h").agg(how)
        return coarse.assign(g=np.resize(list("pqr"), len(coarse)))

    def joined(f):
        later = f.iloc[:n].assign(a=f.b.iloc[:n])
        later.index = f.index.max() + pd.to_timedelta(np.arange(n) + 1, "h")
        return pd.concat([later, f])

    return r.choice(
        [
            *[assigned] * 5,
            *(written, in_place, merged, resampled, joined),
            lambda f: f.assign(**{target: combine(f.a, f.b.iloc[1:])}),
            lambda f: f.assign(**{target: f.groupby("g")[source].transform(how)}),
            lambda f: f.assign(**{target: getattr(f.groupby("g")[source], running)()}),
            lambda f: f.assign(**{target: f.groupby("g")[source].transform(lambda s: s * s.sum())}),
            lambda f: f.assign(**{target: f[VALUES].agg(how, axis=1)}),
            lambda f: f.assign(**{target: f.apply(lambda row: row.a * row.b + q, axis=1)}),
            lambda f: pd.concat([f.g, f[VALUES].mul(f[source], axis=0)], axis=1),
            lambda f: f.sort_values(source, kind="stable"),
            lambda f: f.sort_index(ascending=False),
            lambda f: f[~(f[source] < f[source].quantile(0.15))],
            lambda f: f.fillna({"a": q, "b": f.a.max()}),
        ]
    )


def pipeline(seed):
    r = random.Random(seed)
    steps, how = [of_frame(r) for _ in range(4)], r.choice(REDUCTIONS)
    finish = r.choice(
        [
            lambda f: f[VALUES],
            lambda f: f[VALUES].agg(how),
            lambda f: f.groupby("g")[VALUES].agg(how),
            lambda f: f.set_index("g", append=True).a.unstack(),
        ]
    )

    def run(x):
        frame = start(x, seed)
        for step in steps:
            frame = step(frame)
        table = finish(frame)
        return table.to_numpy(), [list(axis) for axis in table.axes]

    return run


@pytest.mark.parametrize("seed", range(40))
def test_a_random_pipeline_is_that_of_pandas(seed):
    run, rng = pipeline(seed), np.random.default_rng(seed)

    def loss(x):
        values, labels = run(x)
        return loss_of([values]), (values, repr(labels))

    gradient = jt.grad(loss, has_aux=True)
    for _ in range(2):
        x, direction = rng.uniform(0.3, 1.3, N_ROWS), rng.standard_normal(N_ROWS)
        found, (values, labels) = gradient(x)
        expected, expected_labels = run(x)
        assert labels == repr(expected_labels)
        np.testing.assert_allclose(values, expected, 1e-9, 1e-12)
        slope = slope_of(lambda x: run(x)[0], [x], [direction], 1e-6)
        terms = np.asarray(found) * direction
        assert abs(terms.sum() - slope) <= 1e-5 * np.abs(terms).sum() + 1e-7
