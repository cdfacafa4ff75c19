"""Series and frames hold values that depend on an input. See also test_pandas_pipelines.py."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, numeric_gradient
from unedited import check

import hatchgrad as jt

X = np.array([0.7, 1.3, 2.1, 0.9, 1.71, 1.2])
S = pd.Series([1, 2, np.nan, 4, 5, 6], index=list("abcdef"))
FRAME = pd.DataFrame({"g": list("xyxyxz"), "v": np.arange(6.0), "n": np.arange(6)})


def frame(x):
    return FRAME.assign(p=x, q=x**2)


def hourly(x):
    return pd.Series(x, pd.date_range("2020", periods=6, freq="h"))


def aliased(x):
    y = S.copy()
    z = y
    y *= x
    return z


PROGRAMS = [
    aliased,
    lambda x: pd.DataFrame({"a": x}).a.sum(),
    lambda x: x[np.argmax(S * x)] + np.round(S * x).sum() + (1 in S * x) + ("a" in x * S) * x[0],
    lambda x: frame(x).groupby("g")[["p", "q"]].agg(["sum", "max", "std", "first", "prod"]),
    lambda x: frame(x).groupby("g")[["p", "q"]].apply(lambda part: (part.p * part.q).sum()),
    lambda x: hourly(x).rolling("2h").median() + hourly(x).rolling(3).corr(hourly(x**2)),
    lambda x: (S * x).ewm(alpha=x[0] / 3).mean() + (S * x).ewm(com=2).std(),
    lambda x: hourly(x).resample("30min").interpolate(),
    lambda x: (S * x).apply(math.sin) + S.map(lambda v: v * x[0]),
    lambda x: frame(x).merge(pd.DataFrame({"g": ["x", "y"], "k": x[:2]}), how="left").k,
    lambda x: pd.concat([S * x, S[:3]], axis=1),
    lambda x: frame(x).pivot_table(index="g", values="q"),
    lambda x: frame(x)[["p", "q", "v"]].corr(),
    lambda x: (S * x).describe(),
    lambda x: pd.DataFrame({"a": x, "b": x}).std(axis=1) + x,
    lambda x: pd.DataFrame([{"a": x[0], "b": x[1]}] * 2),
    lambda x: sum(row.p for row in frame(x).itertuples()),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_means_what_it_means_to_pandas(program):
    check(lambda x: np.asarray(program(x)), X)


@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
def test_the_gradient_by_a_table_has_its_labels(wrap):
    series = pd.Series([1.0, 2, 3], list("abc"), name="k")
    gradient = wrap(jt.grad(lambda s: s["a"] * s.b))
    pd.testing.assert_series_equal(gradient(series), pd.Series([2.0, 1, 0], list("abc"), name="k"))
    assert gradient(series[::-1]).to_dict() == {"a": 2, "b": 1, "c": 0}
    table = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}, index=[7, 5])
    found = wrap(jt.grad(lambda t: (t.a * t.b).sum()))(table)
    pd.testing.assert_frame_equal(found, pd.DataFrame({"a": table.b, "b": table.a}))


def test_the_other_transforms_take_tables():
    def f(s):
        return s["a"] * s.b**2

    series, hessian = pd.Series([3.0, 2], list("ab")), [[0.0, 4], [4, 6]]
    assert_close(jt.hessian(f)(series), hessian)
    assert_close(jt.hessian(f, sparse=True)(series).toarray(), hessian)
    assert_close(jt.jacobian(lambda s: s**2)(series), np.diag([6.0, 4]))
    assert jt.jvp(f, [series], [pd.Series({"b": 1.0, "a": 0.0})])[1] == 12
    assert jt.vjp(f, series)[1](1.0)[0].to_dict() == {"a": 4, "b": 12}


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
@pytest.mark.parametrize(
    "write",
    [
        lambda table, x: table.__setitem__("p", table.v * x),
        lambda table, x: table.__setitem__("v", table.v * x),
        lambda table, x: table.loc.__setitem__((1, "v"), x[0]),
        lambda table, x: setattr(table, "v", table.v + x),
    ],
)
def test_a_frame_from_before_the_call_is_left_as_a_plain_run_leaves_it(write, wrap):
    def f(x, table):
        write(table, x)
        return (table**2).sum().sum()

    ours, theirs = FRAME[["v"]].copy(), FRAME[["v"]].copy()
    gradient = wrap(jt.grad(lambda x: f(x, ours)))
    for x in (X, X * 2, X):
        assert_close(gradient(x), numeric_gradient(lambda x: f(x, theirs.copy()), x), 1e-8)
        f(x, theirs)
        pd.testing.assert_frame_equal(ours, theirs)


def test_what_is_not_supported_raises():
    with pytest.raises(jt.LostGradientError, match="eval"):
        jt.grad(lambda x: frame(x).eval("p * q").sum())(X)
