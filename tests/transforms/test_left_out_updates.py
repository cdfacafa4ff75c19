"""A compiled function never reads a list or counter that its replays have left out of date."""

import warnings

import pytest

import hatchgrad as jt


def with_a_list():
    log = []

    def f(x):
        log.append(1)
        return x * len(log) if x > 5 else x

    return f


def with_a_dict():
    counts = {"calls": 0}

    def f(x):
        counts["calls"] += 1
        return x * sum(counts.values()) if x > 5 else x

    return f


def with_a_helper():
    count = 0

    def so_far():
        return count

    def f(x):
        nonlocal count
        count += 1
        return x * so_far() if x > 5 else x

    return f


def with_separate_branches():
    log = []

    def f(x):
        if x > 5:
            return x * len(log)
        log.append(1)
        return x

    return f


MAKERS = [with_a_list, with_a_dict, with_a_helper, with_separate_branches]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("transform", [lambda f: f, jt.grad], ids=["value", "gradient"])
def test_reading_what_replays_left_out_raises_each_time(make, transform):
    compiled = jt.compile(transform(make()))
    for _ in range(3):
        assert compiled(1.0).item() == 1
    for _ in range(12):  # past the recordings that the budget allows
        with pytest.raises(RuntimeError, match=r"did not update at .*test_left_out_updates.py"):
            compiled(6.0)
    assert compiled(1.0).item() == 1


@pytest.mark.parametrize("make", MAKERS)
def test_a_read_before_any_replay_keeps_all_later_calls_right(make):
    compiled, plain = jt.compile(make()), make()
    with warnings.catch_warnings(action="ignore"):
        for x in (1.0, 6.0, 1.0, 1.0, 1.0, 6.0, 1.0, 7.0):
            assert compiled(x).item() == plain(x)


def test_a_plan_that_reads_a_list_does_not_outlive_a_replay_that_leaves_it_out():
    compiled = jt.compile(with_separate_branches())
    assert compiled(6.0).item() == 0
    compiled(1.0), compiled(1.0)
    jt.clean()
    with pytest.raises(RuntimeError, match="did not update"):
        compiled(6.0)


def test_a_call_that_is_not_recorded_is_watched_too():
    log = []

    def f(x):
        log.append(1)
        return x * len(log) if x < 0 else x * len(range(int(x)))

    compiled = jt.compile(f)
    compiled(1.0), compiled(1.0)
    for size in range(2, 14):  # paths that never come again use up the budget
        assert compiled(float(size)).item() == size**2
    with pytest.raises(RuntimeError, match="did not update"):
        compiled(-1.0)
