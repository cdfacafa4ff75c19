"""The check: derivatives at shortcuts, cache hits, tied eigenvalues and zero times infinity."""

import math

import numpy as np
import pytest
from helpers import assert_close, fresh, numeric_gradient
from scipy import stats

import hatchgrad as jt
from hatchgrad._checks import records
from hatchgrad._checks.examination import Examination

SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


def small_angle(a):
    return 0 * a if abs(a) < 1e-12 else math.sin(a)


def scaled(s):
    x = 2.5
    if s != 1:
        x = x * s
    return x


def root_by_eigh(t):
    w, v = np.linalg.eigh(4 * np.eye(2) + t * SWAP)
    return (v * np.sqrt(w) @ v.T)[0, 1]


def by_two_inequalities(s):
    return s**3 if s > 1 else s * s * s if s < 1 else 1.0


def boxcox_slope():
    """Of the log-likelihood, from the series of (x**l - 1) / l at l = 0."""
    logs = np.log([1, 2, 9])
    return logs.sum() - 1.5 * np.cov(logs, logs**2, bias=True)[0, 1] / logs.var()


# The function, its special point, and its derivative there.
BRANCHING = {
    "small angle": (small_angle, 0.0, 1.0),
    "unit scale": (scaled, 1.0, 2.5),
    "two inequalities": (by_two_inequalities, 1.0, 3.0),
    "copysign": (lambda a: math.copysign(math.sinh(abs(a)), a), 0.0, 1.0),
    "truth": (lambda a: np.expm1(2 * a) if a else 0.0, 0.0, 2.0),
    "isclose": (lambda s: 0.0 if math.isclose(s, 1) else math.log(s), 1.0, 1.0),
    "yeojohnson": (lambda k: stats.yeojohnson([math.e - 1], k)[0], 0.0, 0.5),
    "boxcox_llf": (lambda k: stats.boxcox_llf(k, [1, 2, 9]), 0.0, boxcox_slope()),
    "roots": (lambda c: np.roots([1, 2, c]).real.max(), 0.0, -0.5),
}
WITHOUT_BRANCHES = {
    "eigh": (root_by_eigh, 0.0, 0.25),
    "cbrt": (lambda x: np.cbrt(x) ** 3, 0.0, 1.0),
    "one side": (lambda x: np.cos(np.sqrt(x)), 0.0, -0.5),
    "mask": (lambda x: np.where(x == 0, 1, np.expm1(x) / np.where(x == 0, 1, x)), 0.0, 0.5),
    "threshold": (lambda x: np.where(abs(x) < 1e-9, 0, np.sin(3 * x)), 0.0, 3.0),
    "two masks": (lambda x: np.where(x > 2, x**2, np.where(x < 2, x * x, 4)), 2.0, 4.0),
    "sign": (lambda x: np.sign(x - 3) * np.sin(abs(x - 3)), 3.0, 1.0),
}
CASES = BRANCHING | WITHOUT_BRANCHES
WAYS = {
    "grad": jt.grad,
    "jvp": lambda f: lambda x: jt.jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: jt.vjp(f, x)[1](1.0)[0],
    "jacobian": jt.jacobian,
    "sparse": lambda f: lambda x: jt.jacobian(f, sparse=True)(x).toarray()[0, 0],
    "compile": lambda f: jt.compile(jt.grad(f)),
    "of compiled": lambda f: jt.grad(jt.compile(f)),
    "scipy": lambda f: lambda x: jt.interop.to_scipy(lambda v: f(v[0]))([x])[1][0],
}


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_the_derivative_is_the_limit(case, way, is_first):
    function, point, expected = CASES[case]
    derivative = WAYS[way](fresh(function))
    for other in () if is_first else (point + 0.3, point + 0.4):
        assert_close(derivative(other), numeric_gradient(function, np.array(other)), 1e-6)
    for _ in range(2):
        assert_close(derivative(point), expected, 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_value_is_that_of_the_path(case):
    function, point, _ = CASES[case]
    assert_close(jt.value_and_grad(fresh(function))(point)[0], function(point), 1e-14, atol=1e-15)


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize("case", WITHOUT_BRANCHES)
def test_one_example_of_a_batch_is_special(case, position, around):
    function, point, expected = WITHOUT_BRANCHES[case]
    points = point + np.array([0.2, 0.3, 0.4])
    slopes = [numeric_gradient(function, np.array(x)) for x in points]
    batched = around(jt.vmap(jt.grad(fresh(function))))
    assert_close(batched(points), slopes, 1e-6)
    points[position], slopes[position] = point, expected
    assert_close(batched(points), slopes, 1e-6)


@pytest.mark.parametrize("offset", [0, 100])
def test_a_limit_where_the_second_derivative_jumps(offset):
    def symmetric_log(x):
        return offset + np.sign(x - 3) * np.log1p(abs(x - 3))

    assert_close(jt.grad(symmetric_log)(3.0), 1, 1e-4)


def hencky_strain(deformation):
    """At the identity, the cotangent of the tied vectors is exactly zero."""
    w, v = np.linalg.eigh(deformation.T @ deformation)
    return (v * np.log(w) @ v.T)[0, 1] / 2


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
def test_a_zero_cotangent_on_tied_vectors(around):
    gradient = around(jt.grad(fresh(hencky_strain)))
    gradient(np.diag([1.0, 2]))
    assert_close(gradient(np.eye(2)), SWAP / 2, 1e-6)
    assert_close(jt.vmap(gradient)(np.tile(np.eye(2), (300, 1, 1)))[-1], SWAP / 2, 1e-6)
    x = jt.array(np.eye(2))
    with pytest.raises(jt.LostGradientError, match="zero times infinity"):
        jt.grad(hencky_strain(x), x)


def test_a_tie_of_some_elements_does_not_hide_a_tie_of_all():
    def slope_at_the_middle(x):
        return np.gradient([0.0, 1, 4], x)[1]

    gradient = jt.grad(slope_at_the_middle)
    for _ in range(4):
        gradient(np.array([0, 1, 3.0]))
    even = np.arange(3.0)
    assert_close(gradient(even), numeric_gradient(slope_at_the_middle, even), 1e-6)


def test_a_kink_or_a_large_slope_beside_it_does_not_hide_a_shortcut():
    assert_close(jt.grad(lambda p: 5 * abs(p[0]) + small_angle(p[1]))(np.zeros(2)), [0, 1], 1e-6)
    gradient = jt.grad(lambda p: p[0] ** 2 + small_angle(p[1]) / 100)(np.array([100.0, 0]))
    assert_close(gradient[1], 0.01, 1e-6)


def test_a_step_of_a_loop_is_special():
    slope = jt.grad(lambda x: np.cbrt(x) ** 3)
    assert_close(jt.scan(lambda c, x: (c, slope(x)), 0.0, np.array([1.0, 0.0]))[1], [1, 1], 1e-6)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_cache_of_the_last_value(is_first):
    last = [None, None]

    def square(x):
        if x != last[0]:
            last[:] = x, x * x
        return last[1]

    gradient = jt.grad(fresh(square))
    if not is_first:
        assert_close(gradient(2.0), 4)
    square(3.0)
    assert_close(gradient(3.0), 6, 1e-6)
    assert last == [3.0, 9.0]


HESSIANS = {
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
    "abs": (lambda x: (abs(x) ** 2).sum(), 2 * np.eye(2)),
    "sinc": (lambda x: sum(1.0 if a == 0 else np.sin(a) / a for a in x), -np.eye(2) / 3),
    "shortcut": (lambda x: (np.exp(x[0]) if x[0] else 1.0) * np.exp(x[1]), np.ones((2, 2))),
}


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("case", HESSIANS)
def test_hessians(case, is_first, around):
    function, expected = HESSIANS[case]
    hessian = around(jt.hessian(fresh(function)))
    if not is_first:
        hessian(np.array([0.3, 0.4]))
    assert_close(hessian(np.zeros(2)), expected, 1e-6, atol=1e-6)


def test_a_derivative_that_agrees_with_its_limit_is_kept_to_the_bit():
    def function(p):
        return small_angle(p[0]) + np.exp(p[1])

    gradient = jt.grad(function)(np.array([0.0, 0.7]))
    assert_close(gradient[0], 1, 1e-6)
    assert gradient[1] == np.exp(jt.array(0.7))


@pytest.mark.parametrize("is_first", [True, False])
def test_a_nan_gradient_of_a_smooth_function_raises(is_first):
    gradient = jt.grad(fresh(lambda r: r + math.sqrt(r - r) if r > 1 else r))
    if not is_first:
        assert gradient(0.5) == 1
    with pytest.raises(jt.LostGradientError, match=r"is nan, but .* infinite at .*py:\d+"):
        gradient(2.0)


def test_a_value_that_differs_from_the_plain_one_raises():
    with pytest.raises(jt.LostGradientError, match=r"gives 6 while .* but 4 in a plain run"):
        jt.grad(lambda x: (3 if isinstance(x, jt.Var) else 2) * x)(2.0)


def test_single_tied_vectors_have_no_limit():
    with pytest.raises(jt.LostGradientError, match="tie, and the derivatives nearby have no limit"):
        jt.grad(lambda a: np.linalg.eigh(a)[1][0, 0] ** 2)(np.eye(2))


@pytest.mark.parametrize("case", CASES)
def test_a_graph_gives_the_right_gradient_or_raises(case):
    function, point, expected = CASES[case]
    x = jt.array(point)
    y = jt.differentiable(fresh(function))(x)
    if case in ("eigh", "cbrt", "one side"):
        with pytest.raises(jt.LostGradientError, match=r"use jt\.grad\(f\)"):
            jt.grad(y, x).numpy()
    else:
        assert_close(jt.grad(y, x), expected, 1e-6)


@pytest.mark.parametrize("case", ["unit scale", "truth"])
@pytest.mark.parametrize("is_element", [False, True])
def test_a_test_for_one_value_outside_any_transform_raises(case, is_element):
    function, point, _ = CASES[case]
    x = jt.array([point, 5.0] if is_element else point)
    y = function(x[0] if is_element else x) + x.sum()
    with pytest.raises(jt.LostGradientError, match=r"points\.py:\d+ \(a test for the value"):
        jt.grad(y, x)


def test_assertions_and_other_values_leave_a_graph_alone():
    x = jt.array(2.0)
    assert x == 2
    distance = abs(x - x)
    y = scaled(x) + (1 if distance == 0 else 1 / distance)
    assert_close(jt.grad(y, x), 2.5)


def test_a_graph_keeps_the_zeros_that_a_mask_makes():
    x = jt.array([0.0, 4.0])
    for y in (np.where(x > 0, np.sqrt(x), 0), np.sqrt(x) * [0, 1], np.sqrt(x)[1]):
        assert_close(jt.grad(y.sum(), x), [0, 0.25])


def test_a_pullback_does_not_run_a_function_that_has_changed():
    def function(x):
        return factor * np.cbrt(x) ** 3

    factor = 1.0
    jt.vjp(function, 1.0)
    pullback = jt.vjp(function, 0.0)[1]
    factor = 2.0
    with pytest.raises(jt.LostGradientError, match="zero times infinity"):
        pullback(1.0)


def test_the_flag_turns_the_extra_runs_off():
    with jt.flag_scope(check_gradients=0):
        assert jt.grad(fresh(small_angle))(0.0) == 0


def test_explain_says_what_was_checked_and_where_a_limit_was_taken():
    report = jt.explain(small_angle, 0.0)
    assert report.checks == ["is compared with differences of plain runs"]
    assert report.limits == [
        f"a tied comparison at {__file__}:{small_angle.__code__.co_firstlineno + 1}"
    ]
    assert jt.explain(small_angle, 0.5).limits == []
    assert f"zero times infinity at {__file__}" in str(jt.explain(jt.grad(CASES["cbrt"][0]), 0.0))


# ---- Random programs ----

STEPS = [
    "np.sin({a}) + {b}",
    "{a} * {b}",
    "np.exp({a} / 4) - {b}",
    "{a} / (2 + {b} ** 2)",
    "{a} - {b}",
]
# Each is the same function as the first of its pair.
PLANTS = [
    ("np.sin({p})", "0.0 if abs({p}) < 1e-12 else np.sin({p})"),
    ("{a} * (1 + {p})", "{a} * (1 + {p}) if 1 + {p} != 1 else {a}"),
    ("np.expm1({p})", "np.where({p} == 0, 0, np.expm1({p}))"),
    ("np.cos({a})", "cached({a})"),
    ("{p} + {a}", "np.cbrt({p}) ** 3 + {a}"),
    ("np.exp({a} / 4) * np.sinh({p})", "by_eigh({a} / 4, {p})"),
]
HELPERS = """
last = [None, None]
def cached(a):
    if a != last[0]:
        last[:] = a, np.cos(a)
    return last[1]
def by_eigh(a, p):
    w, v = np.linalg.eigh(a * np.eye(2) + p * SWAP)
    return (v * np.exp(w) @ v.T)[0, 1]
"""


def random_programs(rng):
    names, plain, planted = ["x[0]", "x[1]", "x[2]", "x[3]"], [], []
    for index in range(8):
        a, b = rng.choice(names, 2)
        pair = PLANTS[rng.integers(len(PLANTS))] if rng.random() < 0.4 else [rng.choice(STEPS)] * 2
        fields = {"a": a, "b": b, "p": rng.choice(names[:2])}
        for lines, text in zip((plain, planted), pair):
            lines.append(f"    v{index} = {text.format(**fields)}")
        names.append(f"v{index}")
    for lines in (plain, planted):
        scope = {"np": np, "SWAP": SWAP}
        exec("\n".join([HELPERS, "def f(x):", *lines, f"    return {' + '.join(names)}"]), scope)
        yield scope["f"]


@pytest.mark.filterwarnings("ignore:compile. at")  # that a cache keeps it from replaying
def test_planted_special_points_change_no_derivative():
    rng, n_right, count = np.random.default_rng(24), 0, 100
    for index in range(count):
        plain, planted = random_programs(rng)
        point = np.array([0, 0, *rng.uniform(0.2, 1, 2)])
        gradient = (jt.compile if index % 4 == 3 else lambda f: f)(jt.grad(planted))
        if index % 2:
            gradient(point + 0.1)
        planted(point)  # which fills the cache
        try:
            found = gradient(point)
        except jt.LostGradientError:
            continue
        assert_close(found, numeric_gradient(plain, point), 1e-6, atol=1e-6)
        n_right += 1
    assert n_right >= 0.95 * count


def test_zero_times_infinity_is_noticed_in_half_precision():
    gradient = jt.grad(lambda x: np.sum(np.cbrt(x) ** 3))(np.array([0, 1], np.float16))
    assert_close(gradient, np.ones(2, np.float16), 1e-2)


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
@pytest.mark.parametrize(
    "special",
    [small_angle, lambda a: np.where(a * np.ones(2) == 0, 0, np.sin(a)).mean()],
    ids=["branch", "mask"],
)
def test_a_special_case_that_was_harmless_starts_to_matter(special, around):
    special = fresh(special)
    gradient = around(jt.grad(lambda p: special(p[0]) * p[1] + p[2] ** 2))
    for other in (1, 2, 3, 4, 5, 5, 5, 5, 5):
        assert_close(gradient(np.array([0.0, 0.0, other])), [0, 0, 2 * other])
    assert_close(gradient(np.array([0.0, 3.0, 5.0])), [3, 0, 10], 1e-6)


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
def test_a_tie_that_holds_nearby_stops_being_checked(around, monkeypatch):
    def total_distance(x):
        squares = (x[:, None] - x) ** 2
        return np.sqrt(np.where(squares == 0, 1, squares)).sum()

    gradient, judged, judge = around(jt.grad(fresh(total_distance))), [], Examination.judge
    monkeypatch.setattr(Examination, "judge", lambda *args: judged.append(1) or judge(*args))
    monkeypatch.setattr(records, "_REST", 1e9)
    for shift in range(2, 14):
        assert_close(gradient(np.array([0.0, 1.0, 3.0]) + shift), [-4, 0, 4])
    assert len(judged) <= 2


def test_a_limit_is_not_taken_within_the_tolerance_of_the_special_case():
    def density(skew):
        return stats.pearson3.logpdf(0.5, skew)

    # By Edgeworth's series, the slope is a sixth of the third Hermite polynomial.
    assert_close(jt.grad(density)(0.0), (0.5**3 - 3 * 0.5) / 6, 1e-3)


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
@pytest.mark.parametrize("order", [2, 120])
@pytest.mark.parametrize("entries", [(0.3, 0.3), (0.5, 0.7, 0.3)])
def test_a_matrix_with_one_triangle_filled_may_be_diagonal(entries, order, around):
    def factor(r):
        a = 4 * np.eye(order)
        a[1, 0] = r - 0.3
        return jt.linalg.cholesky(a)[1, 0]

    gradient = around(jt.grad(fresh(factor)))
    for entry in entries:
        assert_close(gradient(entry), 0.5, 1e-6)


def test_the_hermitian_gradient_stays_for_a_flat_argument():
    gradient = jt.grad(lambda flat: jt.linalg.cholesky(flat.reshape(2, 2))[1, 0])
    assert_close(gradient(np.array([4.0, 0, 0, 2])), [0, 0.25, 0.25, 0])


# ---- Alarms that were harmless at other points ----

PAIRS = np.array([[0, 1.0, 0], [0, 0, 0], [0, 0, 0]])


def coinciding(x):
    gaps = x[:, None] - x
    return (np.where(gaps == 0, 0, np.sin(gaps)) * PAIRS).sum()


def coinciding_in_a_loop(x):
    total = sum(x[0] / k for k in range(1, 40)) * 0  # which starts the tape
    for i, j in np.ndindex(3, 3):
        total += (0 if x[i] - x[j] == 0 else math.sin(x[i] - x[j])) * PAIRS[i, j]
    return total


def beside_masked_roots(p):
    return np.cbrt(p[0]) ** 3 + np.where(p[1:] > 0, np.sqrt(abs(p[1:]) * np.sign(p[1:])), 0).sum()


def in_a_loop(x):
    return jt.scan(lambda c, a: (c + np.where(abs(a) > 0, np.sin(a), 0), None), 0.0, x)[0]


def stable_sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + small), small / (1 + small)).sum()


SIGNS = [[2.0, *np.where(np.arange(5) < count, -2, 2)] for count in range(1, 6)]
MANY = np.linspace(-1.1, 2, 500)
# The function, points at which its alarm is harmless or silent, a special point, and the derivative
# there by the first element.
LATER = {
    "a zero factor": (lambda p: np.cbrt(p[0]) ** 3 * p[1], [[0, 0]], [0, 3], 3),
    "another pole": (beside_masked_roots, [[2, -2]], [0, 3], 1),
    "counts that vary": (beside_masked_roots, SIGNS, [0, -2, -2, 2, 2, 2], 1),
    "one more tie": (coinciding, [[2, 3, 5]], [3, 3, 5], 1),
    "one more branch": (coinciding_in_a_loop, [[2, 3, 5]], [3, 3, 5], 1),
    "a gate": (lambda p: 0.0 if p[0] * p[1] == 0 else np.sin(p[0] * p[1]), [[2, 0]], [0, 3], 3),
    "two inequalities": (lambda p: by_two_inequalities(p[0]) * p[1], [[1, 0]], [1, 2], 6),
    "a threshold of both signs": (stable_sigmoid, [MANY], [0, *MANY[1:]], 0.25),
    "a touch": (lambda x: np.where(np.cos(x) < 1, np.sin(x), 0).sum(), [[3, 2]], [0, 2], 1),
    "a loop's body": (in_a_loop, [[3, 2]], [0, 2], 1),
}


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
@pytest.mark.parametrize("case", LATER)
def test_a_special_point_is_found_while_its_alarm_rests(case, around, monkeypatch):
    function, harmless, point, expected = LATER[case]
    monkeypatch.setattr(records, "_REST", 1e9)
    gradient = around(jt.grad(fresh(function)))
    for other in harmless * 3:
        gradient(np.array(other, float))
    assert_close(gradient(np.array(point, float))[0], expected, 1e-6)


def test_a_factor_of_a_batch_or_from_outside_is_switched_on(monkeypatch):
    monkeypatch.setattr(records, "_REST", 1e9)
    batched = jt.vmap(jt.grad(lambda p: np.where(p[0] == 0, 0, np.sin(p[0])) * p[1]))
    for factor in (0.0, 0.0, 0.0, 0.0, 3.0):
        assert_close(batched(np.array([[2, 2], [0, factor]]))[1, 0], factor, 1e-6)
        assert_close(jt.grad(lambda x: factor * np.cbrt(x) ** 3)(0.0), factor, 1e-6)  # noqa: B023


def test_ties_whose_count_keeps_changing_stop_being_checked(monkeypatch):
    def contact_energy(depths):
        return np.where(depths > 0, depths**1.5, 0).sum()

    gradient, judged, judge = jt.grad(contact_energy), [], Examination.judge
    monkeypatch.setattr(Examination, "judge", lambda *args: judged.append(1) or judge(*args))
    monkeypatch.setattr(records, "_REST", 1e9)
    with jt.flag_scope(auto_compile=0):
        for depths in np.random.default_rng(0).standard_normal((30, 200)):
            assert_close(gradient(depths), 1.5 * np.sqrt(depths.clip(0)))
    assert len(judged) <= 3
