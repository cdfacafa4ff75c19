"""`compile` stops recording what does not repeat, and keeps its plans within a size."""

import types

import numpy as np
import pytest
from helpers import assert_close, counted

import hatchgrad as jt
from hatchgrad._transforms import budget

SHOCKS = np.random.default_rng(0).standard_normal(500)


def knocked_out(spot):
    total = 0.0
    for shock in SHOCKS:
        if (price := spot * np.exp(0.2 * shock)) > 100:
            total += price - 100
    return total


def plans():
    return jt.memory_info()["plans"]


@pytest.fixture(autouse=True)
def no_other_plans():
    jt.clean()


def test_paths_that_never_repeat_are_soon_not_recorded_and_those_that_do_are_again():
    compiled, runs = counted(jt.value_and_grad(knocked_out))
    for spot in np.linspace(80, 120, 20).tolist():
        value, slope = compiled(spot)
        prices = spot * np.exp(0.2 * SHOCKS)
        assert_close([value, slope], [knocked_out(spot), prices[prices > 100].sum() / spot])
        assert plans() == 1
    for _ in range(10):
        compiled(100.0)
    count = len(runs)
    assert_close(compiled(100.0)[0], knocked_out(100.0))
    assert (len(runs), plans()) == (count, 2)


def test_a_number_that_changes_at_every_call_is_soon_not_recorded():
    def function(x):
        kinds.append("traced" if isinstance(x, jt.Var) else "plain")
        return x * state.t

    state, kinds, compiled = types.SimpleNamespace(), [], jt.compile(function)
    for state.t in range(200):
        assert_close(compiled(np.ones(2)), [state.t] * 2)
    assert len(kinds) == 200 and kinds.count("plain") >= 190 and plans() <= 1


def test_a_large_function_is_recorded_for_the_signatures_that_come_again():
    def function(x, k):
        for _ in range(2500):
            x = np.sin(x)
        return k * x

    compiled = jt.compile(function)
    for k in range(10):
        compiled(0.5, k)
    assert plans() == 2
    assert_close(compiled(0.5, 7), function(0.5, 7))
    assert plans() == 3


def test_the_plans_of_all_functions_share_a_size(monkeypatch):
    monkeypatch.setattr(budget, "MOST_PLAN_BYTES", 2_000_000)
    x, functions = np.ones(100_000), []
    for k in range(4):
        functions.append(counted(lambda x, k=k: x * np.arange(k, k + len(x), 1.0)))
        functions[-1][0](x), functions[0][0](x)
        assert 800_000 < jt.memory_info()["plan_bytes"] < 2_000_000
    assert [len(runs) for _, runs in functions] == [1, 1, 1, 1]
    assert_close(functions[1][0](x), np.arange(1.0, 1 + len(x)))
    assert (len(functions[1][1]), plans()) == (2, 2)


def test_clean_frees_the_plans():
    before = jt.memory_info()
    compiled, runs = counted(lambda x: x * np.ones(50_000))
    compiled(1.0)
    assert plans() == 1 and jt.memory_info()["active_bytes"] >= before["active_bytes"] + 400_000
    jt.clean()
    assert (plans(), jt.memory_info()["active_bytes"]) == (0, before["active_bytes"])
    assert_close(compiled(2.0), np.full(50_000, 2.0))
    assert len(runs) == 2


def test_large_data_that_meets_an_input_is_neither_copied_nor_compared():
    data = np.asfortranarray(np.random.default_rng(0).normal(size=(50_000, 3)))
    compiled, runs = counted(jt.grad(lambda x: np.sum(np.dot(data, x) ** 2)))
    for _ in range(3):
        data *= 2
        assert_close(compiled(np.ones(3)), 2 * data.T @ data.sum(1))
    assert len(runs) == 1 and jt.memory_info()["plan_bytes"] < data.nbytes / 10
