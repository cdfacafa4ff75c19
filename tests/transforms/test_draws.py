"""NumPy's and Python's random draws are fresh in every replay and step, and in their own order."""

import random

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, counted, numeric_gradient
from scipy import stats

import hatchgrad as jt

X = np.array([0.5, 1.0, 2.0])

DRAWS = {
    "scalar": lambda rng, x: x * rng.normal(),
    "several": lambda rng, x: x * rng.uniform(size=3) + rng.gamma(2.0) * rng.standard_t(4, 3),
    "of its input": lambda rng, x: rng.normal(x, x[0]) + rng.exponential(x),
    "indices": lambda rng, x: x[rng.permutation(3)] * x[rng.choice(3, 3)] * rng.poisson(3.0),
    "population": lambda rng, x: x * rng.choice([1.5, 2.5], 3, p=[0.3, 0.7]),
    "multivariate": lambda rng, x: x * rng.multivariate_normal(X, np.eye(3)),
    "in a loop": lambda rng, x: sum(x * rng.random() for _ in range(5)),
    "by scipy": lambda rng, x: x * stats.norm.rvs(1.0, 2.0, 3, random_state=rng),
    "written to": lambda rng, x: np.multiply(z := rng.normal(size=3), x, out=z),
}
GENERATORS = {"Generator": np.random.default_rng, "RandomState": np.random.RandomState}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("make", GENERATORS.values(), ids=GENERATORS)
def test_common_draws_are_inputs_of_the_plan(make, name):
    own, plain = make(0), make(0)
    compiled, runs = counted(lambda x: DRAWS[name](own, x))
    for k in range(1, 6):
        assert_close(compiled(k * X), DRAWS[name](plain, k * X))
        assert own.random() == plain.random()
    assert len(runs) == 1


def test_the_gradient_is_that_of_the_draw():
    def loss(x, rng):
        return np.mean(np.exp(rng.normal(x[0], x[1], 50)) * x[2])

    rng, compiled = np.random.default_rng(), jt.compile(jt.grad(loss))
    for seed in range(3):
        rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        expected = numeric_gradient(lambda x, seed=seed: loss(x, np.random.default_rng(seed)), X)
        assert_close(compiled(X, rng), expected, 1e-9)


@pytest.mark.parametrize(
    ("seed", "draw"),
    [
        (np.random.seed, lambda: np.random.randn(3) + np.random.randint(5) + stats.expon.rvs()),
        (np.random.seed, lambda: np.random.seed(0) or np.random.rand(3)),
        (random.seed, lambda: random.gauss(0, 1) + random.random() + random.randint(1, 6)),
        (lambda seed: None, lambda: np.random.default_rng(5).normal(size=3)),
        (lambda seed: None, lambda: random.Random(5).random()),
    ],
)
def test_global_generators_and_seeds_within_the_function(seed, draw):
    compiled, runs = counted(lambda x: x * draw())
    seed(0)
    results = [compiled(X) for _ in range(4)]
    seed(0)
    assert_close(results, [X * draw() for _ in range(4)])
    assert len(runs) == 1


@pytest.mark.parametrize("transform", [lambda f: f, jt.vmap])
def test_a_branch_on_a_draw_keeps_the_sequence(transform):
    def coin(rng, x):
        return x * rng.normal() if rng.random() < 0.5 else -x

    own, plain = np.random.default_rng(0), np.random.default_rng(0)
    compiled, runs = counted(transform(lambda x: coin(own, x)))
    assert_close([compiled(X) for _ in range(30)], [coin(plain, X) for _ in range(30)])
    assert len(runs) == 2


def _shuffled(rng):
    order = np.arange(3.0)
    rng.shuffle(order)
    return order


@pytest.mark.parametrize(
    "draw",
    [
        _shuffled,
        lambda rng: pd.Series([1.0, 2, 3, 4]).sample(3, random_state=rng).to_numpy(),
        lambda rng: rng.spawn(1)[0].normal(),
        lambda rng: np.random.Generator(rng.bit_generator).normal(),
        lambda rng: len(rng.choice(["a", "bb", "ccc"])),
        lambda rng: jt.cond(True, lambda: jt.array(rng.normal()), lambda: jt.array(0.0)).numpy(),
    ],
)
def test_other_draws_run_the_python(draw):
    own, plain = np.random.default_rng(0), np.random.default_rng(0)
    compiled = jt.compile(lambda x: x * draw(own))
    with pytest.warns(UserWarning, match=r"test_draws.py:\d+, .*Python runs"):
        results = [compiled(X) for _ in range(4)]
    assert_close(results, [X * draw(plain) for _ in range(4)])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_without_a_seed_is_fresh(make):
    compiled = jt.compile(lambda x: x * make().random())
    with pytest.warns(UserWarning, match="entropy"):
        assert len({compiled(1.0).item() for _ in range(4)}) == 4


# ---- In a loop's body ----


def walk(loop, rng, x):
    def step(y):
        return 0.9 * y + rng.normal(size=3) * x + rng.uniform(0, x[0])

    return loop(step, x).sum()


def python_loop(step, y):
    for _ in range(4):
        y = step(y)
    return y


LOOPS = {
    "scan": lambda step, y: jt.scan(lambda y, _: (step(y), None), y, length=4)[0],
    "reverse": lambda step, y: jt.scan(lambda y, _: (step(y), None), y, None, 4, True)[0],
    "checkpoints": lambda step, y: jt.scan(lambda y, _: (step(y), None), y, None, 4, False, 1)[0],
    "nested": lambda step, y: jt.fori_loop(
        0, 2, lambda i, y: jt.fori_loop(0, 2, lambda j, y: step(y), y), y
    ),
}


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("compiles", [False, True])
def test_each_step_draws_as_a_python_loop_would(name, compiles):
    own, plain = np.random.default_rng(0), np.random.default_rng(0)
    both = jt.value_and_grad(lambda x: walk(LOOPS[name], own, x))
    both, runs = counted(both) if compiles else (both, [1])
    for _ in range(3):
        state = plain.bit_generator.state

        def expected(x, state=state):
            plain.bit_generator.state = state
            return walk(python_loop, plain, x)

        value, gradient = both(X)
        assert_close(gradient, numeric_gradient(expected, X), 1e-9)
        assert_close(value, expected(X))
    assert len(runs) == 1


def test_a_generator_that_the_function_or_the_body_seeds():
    def outside(x):
        return walk(LOOPS["scan"], np.random.default_rng(3), x)

    def inside(x):
        return LOOPS["scan"](lambda y: y + np.random.default_rng(3).normal(), x)

    for wrap in (jt.differentiable, jt.compile):
        assert_close([wrap(outside)(X)] * 2, [walk(python_loop, np.random.default_rng(3), X)] * 2)
        assert_close(wrap(inside)(X), X + 4 * np.random.default_rng(3).normal())


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "loop",
    [
        lambda: jt.while_loop(lambda y: y < 9, lambda y: y + RNG.random(), 0.0),
        lambda: jt.while_loop(lambda y: y < 9 * RNG.random(), lambda y: y + 1, 0.0),
        lambda: LOOPS["scan"](lambda y: y + _shuffled(RNG), X),
        lambda: LOOPS["scan"](lambda y: y + pd.Series(X).sample().item(), X),
        lambda: LOOPS["scan"](lambda y: y + pd.Series(X).sample(random_state=RNG).item(), X),
        lambda: LOOPS["scan"](lambda y: jt.checkpoint(lambda: y + RNG.random())(), X),
    ],
)
def test_a_draw_that_cannot_be_fresh_at_each_step_raises(loop):
    with pytest.raises(jt.LostGradientError, match=r"test_draws.py:\d+ would be the same"):
        loop()
