"""Past the memory budget, results are dropped and computed again, to the same bits."""

import numpy as np
import pytest
import random_programs
from helpers import assert_close, counters, leaves, run_script, unary_op
from leak_workload import assert_flat
from unedited import loss_of
from unedited_loops import reacting_plate

import hatchgrad as jt

START = np.random.default_rng(0).random((100, 100))
SMALL = 20 * START.nbytes


def with_peak(work, **flags):
    jt.clean()
    before = jt.memory_info()["active_bytes"]
    with jt.flag_scope(check_gradients=0, **flags):
        results = [y.numpy() for y in leaves(work())]
    return results, jt.memory_info()["peak_bytes"] - before


def assert_same_in_less(work, share):
    (expected, whole), (got, peak) = with_peak(work), with_peak(work, memory_budget=SMALL)
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 1e-11)
    assert peak <= share * whole


def react(u, rate, steps=900):
    for _ in range(steps):
        u = u + 0.1 * (np.roll(u, 1, 0) - u) + 0.01 * rate * np.tanh(u) * (1 - u)
    return (u * u).mean()


def written_in_place(u, rate):
    u = u * rate
    for _ in range(900):
        u[1:-1] += 0.01 * np.sin(u[2:] * u[:-2]) * rate
    return (u * u).mean()


def with_a_running_loss(u, rate):
    total = 0.0
    for step in range(900):
        u = u - 0.01 * rate * np.sin(u) * START
        total = total + (u[step % 100] ** 2).sum() + (u * u).mean()
    return total


def with_branches(u, rate):
    for _ in range(900):
        u = np.sin(u * rate) + u / 2 if u.mean() < 0.9 else np.tanh(u) * u
    return u.sum()


@pytest.mark.parametrize("f", [react, written_in_place, with_a_running_loss, with_branches])
def test_a_gradient_needs_a_fraction_of_the_memory(f):
    assert_same_in_less(lambda: jt.value_and_grad(f, (0, 1))(START, 0.7), 0.3)


def test_outside_a_transform_and_twice():
    def work():
        u, rate = jt.array(START), jt.array(0.7)
        loss = react(u, rate)
        return jt.grad(loss, rate).sync(), jt.grad(loss, u)

    assert_same_in_less(work, 0.3)


def test_second_derivatives_and_forward_mode():
    def f(rate):
        return react(START, rate, 100)

    assert_same_in_less(lambda: [jt.grad(jt.grad(f))(0.7), jt.jvp(jt.grad(f), [0.7], [1.0])], 1)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    def f(*inputs):
        return loss_of(random_programs.run(seed, inputs, n_moves=60)[:8])

    args = START[:90], START[0], START[10:] / 2
    expected, _ = with_peak(lambda: jt.value_and_grad(f, (0, 1, 2))(*args))
    got, _ = with_peak(lambda: jt.value_and_grad(f, (0, 1, 2))(*args), memory_budget=1)
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 1e-10)


def test_draws_and_callbacks_are_not_made_again():
    runs = []
    sin = unary_op(lambda x: runs.append(1) or np.sin(x), lambda np, g, x, y: g * np.cos(x))

    def f(rate):
        jt.set_global_seed(1)
        u, rng = START, np.random.default_rng(1)
        for step in range(600):
            u = np.tanh(u * rate + np.cos(u)) * u + 0.1
            if step % 20 == 0:
                u = sin(u) * rng.random(u.shape) * jt.random(u.shape, "float64")
        return u.sum()

    assert_same_in_less(lambda: jt.grad(f)(0.7), 0.5)
    assert len(runs) == 2 * 30


def test_memory_grows_as_the_root_of_the_steps():
    def peak(steps):
        return with_peak(lambda: jt.grad(react, 1)(START, 0.7, steps), memory_budget=SMALL)[1]

    assert peak(3200) < 5 * peak(200)


@pytest.mark.resident
def test_nothing_leaks():
    with jt.flag_scope(memory_budget=SMALL):
        gradient = jt.grad(react, 1)
        assert_flat(lambda: gradient(START, 0.7, 40).sync(), 100, warmup=20)


def test_an_abandoned_history_goes():
    jt.clean()
    before = counters()
    with jt.flag_scope(memory_budget=SMALL):
        loss, point = reacting_plate(50)
        loss(jt.array(point)).sync()
    assert counters() == before


@pytest.mark.parametrize("budget", [0, -1, "1 GB", float("nan"), True])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(ValueError, match="number of bytes"):
        jt.flags.memory_budget = budget


@pytest.mark.resident
@pytest.mark.parametrize(
    ("step", "use_tape"),
    [
        ("u = np.sin(u * p) * rng.random(u.shape)", 1),
        ("x = np.sin(x * p) * v", 1),
        ("x = np.sin(x * p) * v", 0),
    ],
)
def test_a_job_that_cannot_fit_raises_at_its_line(step, use_tape):
    """Its plain run would take hours, so the check must not wait for that."""
    script = f"""
        import resource, subprocess, sys
        program = '''if True:
            import numpy as np, hatchgrad as jt
            def f(p):
                u, v, x, rng = np.ones((300, 300)), np.ones(500), 1.0, np.random.default_rng(0)
                for _ in range(10**9):
                    {step}
            jt.grad(np.square)(3.0)
            jt._journal.extra_run.Rehearsal.MOST_SECONDS, jt.flags.use_tape = 0.1, {use_tape}
            try:
                jt.grad(f)(0.5)
            except MemoryError as error:
                print(jt.flags.memory_budget, error)
            print(jt.grad(np.square)(3.0).item())
        '''
        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (1600 * 10**6,) * 2)
        subprocess.run([sys.executable, "-c", program], check=True, preexec_fn=limit)
    """
    refusal, afterwards = run_script(script).splitlines()
    assert refusal.startswith("400000000 ") and "<string>:6" in refusal and "jt.scan" in refusal
    assert afterwards == "6.0"
