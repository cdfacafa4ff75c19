"""The check raises no false alarm, and its extra runs leave no trace."""

import functools
import logging
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, run_script
from scipy import integrate

import hatchgrad as jt

X = np.array([0.5, 1.5, 2.5])


def with_shortcut(s):
    return s * s if s != 1 else 1.0


def chaos(r):
    x = 0.3
    for _ in range(200):
        x = r * x * (1 - x)
    return x


def digital_payoff(s):
    prices = s * np.exp(0.2 * np.random.default_rng(1).standard_normal(200_000))
    return np.where(prices > 1, 1.0, 0.0).mean() + s


def loose_solve(k):
    return integrate.solve_ivp(lambda t, y: -k * y, (0, 9), [1.0], rtol=0.1).y[0, -1]


def count_above(s):
    prices = np.exp(0.2 * np.random.default_rng(1).standard_normal(3000))
    return sum(1.0 for price in prices.tolist() if s * price > 1)


def loose_solve_and_branches(k):
    level = loose_solve(k)
    for step in range(40):
        level = level + k / 1e4 if np.sin(k * step) > 0 else level - k / 1e4
    return level


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: abs(x).sum(), np.zeros(3)),
        (lambda x: np.where(x > 0, x, 0).sum(), np.zeros(3)),
        (lambda x: x if x > 0 else 0 * x, 0.0),
        (lambda x: x.max() + (x[0] == 1) * 0, np.ones(3)),
        (lambda x: np.median(x) + (x[0] == 1) * 0, np.ones(3)),
        (lambda x: np.linalg.norm(x), np.zeros(3)),
        (lambda x: np.sqrt(x), 0.0),
        (lambda x: x[x != 0].mean(), np.array([0.0, 1.0, 2.0])),
        (lambda x: np.floor(x) + x, 2.0),
        (lambda x: np.tanh(1e7 * x) * 1e-7, 0.0),
        (lambda x: x + 1e-6 * np.sin(1e6 * x), 0.3),
        (lambda x: (x * x.detach()).sum(), X),
        (lambda x: (x * jt.no_grad()(np.sin)(x)).sum(), X),
        (lambda x: np.exp(x).sum() + 1e4, X.astype(np.float32)),
        (lambda x: np.exp(x.astype(np.float32)).sum().astype(float), X),
        (lambda x: np.linalg.cholesky(x).sum() + jt.linalg.cholesky(x).sum(), np.eye(2) + 1),
        (lambda x: np.log(x).sum(), np.array([1e-9, 1.0])),
        (chaos, 3.9),
        (digital_payoff, 1.0),
        (count_above, 1.0),
        (loose_solve, 1.3),
        (loose_solve_and_branches, 1.3),
    ],
)
def test_what_is_meant_or_uncertain_is_left_as_it_is(function, point):
    with jt.flag_scope(check_gradients=0):
        direct = jt.grad(function)(point).numpy()
    np.testing.assert_array_equal(jt.grad(function)(point), direct)


@pytest.mark.parametrize("transform", ["jt.grad(f)", "jt.compile(jt.grad(f))"])
def test_a_package_keeps_the_submodules_that_the_function_has_made_it_load(transform):
    script = f"""
        import numpy as np, scipy, hatchgrad as jt
        def f(p):
            return np.polynomial.polynomial.polyval(p, [1, 2]) * scipy.constants.kilo
        print({transform}(0.5).item(), np.polynomial.__name__, "constants" in vars(scipy))
    """
    assert run_script(script).split() == ["2000.0", "numpy.polynomial", "True"]


def test_a_rule_of_the_users_is_meant():
    @jt.primitive
    def straight_through(x):
        return x * x

    straight_through.defvjp(lambda ans, x: lambda g: g)
    assert jt.grad(lambda x: straight_through(x) * with_shortcut(x))(3.0) == 9 + 54
    assert_close(jt.grad(lambda x: straight_through(x) * with_shortcut(x))(1.0), 1 + 2, 1e-6)


def test_a_function_that_sets_itself_up_from_its_first_argument():
    state = {}

    def function(x):
        return (x / state.setdefault("scale", x.sum()) ** 2).sum()

    assert_close(jt.grad(function)(X), np.full(3, -(X.sum() ** -2)))


WAYS = [jt.grad, lambda f: jt.compile(jt.grad(f)), lambda f: lambda s: jt.vjp(f, s)[1](1.0)[0]]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("point", [1.0, 2.0])
def test_generators_end_as_after_one_call(way, point):
    def function(s, draw):
        return with_shortcut(s) * draw()

    def seeded():
        np.random.seed(1), random.seed(2), jt.set_seed(3)
        rng = np.random.default_rng(4)
        return lambda: np.random.rand() + random.random() + rng.random() + jt.rand(1)[0]

    expected = seeded()
    first, second = float(expected()), float(expected())
    draw = seeded()
    assert_close(way(lambda s: function(s, draw))(point), 2 * point * first, 1e-6)
    assert float(draw()) == second


@pytest.mark.parametrize("way", WAYS[::2])
@pytest.mark.parametrize("point", [1.0, 2.0])
def test_state_and_output_end_as_after_one_call(way, point, capsys, caplog):
    count, log, work, seen, total = 0, [], np.zeros(1), {}, jt.array([0.0])

    @functools.cache
    def constant(size):
        return size + 1

    def function(s):
        nonlocal count, total
        count += 1
        log.append(float(s))
        work[0] += 1
        total += 1
        seen[len(seen)] = True
        print("called")
        logging.getLogger("model").warning("called")
        warnings.warn("called", stacklevel=1)
        return with_shortcut(s) * constant(0.5)

    with pytest.warns(UserWarning, match="called") as caught:
        assert_close(way(function)(point), 3 * point, 1e-6)
    assert (count, log, work[0], len(seen), total[0]) == (1, [point], 1, 1, 1)
    assert (capsys.readouterr().out, len(caplog.records), len(caught)) == ("called\n", 1, 1)
    assert constant.cache_info()[:2] == (0, 1)


def test_a_compiled_call_at_a_special_point_prints_once(capsys):
    def function(s):
        print("called")
        return with_shortcut(s)

    assert_close(jt.compile(jt.grad(function))(1.0), 2, 1e-6)
    assert capsys.readouterr().out == "called\n"


def test_an_effect_that_cannot_be_undone_happens_once(tmp_path):
    path = tmp_path / "log"

    def function(s):
        with path.open("a") as file:
            file.write("called\n")
        return with_shortcut(s)

    assert jt.grad(function)(3.0) == 6
    assert path.read_text() == "called\n"
    with pytest.raises(jt.LostGradientError, match=r"tied comparison at .* uses a file"):
        jt.grad(function)(1.0)
    assert path.read_text() == "called\n" * 2


def test_iterators_and_tables_change_once():
    batches, table = iter([1.0, 2.0, 3.0]), pd.DataFrame({"a": [1.0]})

    def function(s):
        table[f"column {table.shape[1]}"] = 0.0
        return s

    assert jt.grad(lambda s: s * next(batches))(1.0) == 1
    assert jt.grad(function)(1.0) == 1
    assert (list(batches), table.shape) == ([2.0, 3.0], (1, 2))


def test_no_write_of_another_thread_is_undone():
    log, barrier = [], threading.Barrier(4)

    def function(s):
        log.append(1)
        return np.sin(s * np.ones(100_000)).sum()

    def work(_):
        barrier.wait(60)
        return jt.grad(function)(0.0).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [100_000] * 4
    assert len(log) == 4


def test_watching_a_comparison_changes_nothing_about_it():
    def function(x):
        infinite = x + np.inf
        answers.append(
            [x < 10**400, infinite >= np.float64("inf"), x * 1j == 2j, x != np.array(True)]
        )
        return x

    answers = []
    function(2.0), jt.grad(function)(2.0)
    assert answers[0] == answers[1] and list(map(type, answers[0])) == list(map(type, answers[1]))
