"""Bad loops raise a clear error, and the engine goes on."""

import numpy as np
import pytest
from helpers import assert_close, counters, run_script, unary_op

import hatchgrad as jt

X = np.ones(3)
STATE = {"mean": X, "rest": (X, X)}


def changing(**changes):
    return lambda: jt.scan(lambda state, _: ({**state, **changes}, None), STATE, length=2)


BAD = {
    "structure": (changing(rest=X), TypeError, r"scan: carry\['rest'\] has the structure"),
    "shape": (changing(rest=(X, X[:2])), TypeError, r"carry\['rest'\]\[1\] is float64\W+2"),
    "dtype": (changing(mean=X.astype("f4")), TypeError, r"carry\['mean'\] is float32"),
    "while": (lambda: jt.while_loop(np.any, np.sum, X), TypeError, "while_loop: carry is"),
    "fori": (lambda: jt.fori_loop(0, 2, lambda i, c: c[:1], X), TypeError, "fori_loop: carry is"),
    "lengths": (lambda: jt.scan(print, 0, (X, X[:2])), ValueError, r"xs\[1\] has 2 steps"),
    "length": (lambda: jt.scan(print, 0, X, 4), ValueError, "xs has 3 steps, but length has 4"),
    "no length": (lambda: jt.scan(print, 0), ValueError, "give xs or length"),
    "no pair": (lambda: jt.scan(np.add, 0, X), TypeError, r"return \(carry, None\)"),
    "checkpoints": (lambda: jt.scan(print, 0, X, checkpoints=0), ValueError, "at least 1"),
    "bounds": (lambda: jt.fori_loop(0, 2.5, print, X), TypeError, "give two integers"),
    "test": (lambda: jt.while_loop(np.isnan, np.sin, X), TypeError, "not one truth value"),
    "branches": (lambda: jt.cond(True, np.sin, np.sum, X), TypeError, "cond: result is"),
    "if": (lambda: jt.fori_loop(0, 2, lambda i, c: c if i else -c, X), TypeError, "jt.cond"),
    "index": (
        lambda: jt.fori_loop(0, 5, lambda i, c: c + jt.array(X)[i], 0).sync(),
        IndexError,
        "step 3",
    ),
    "window": (
        lambda: jt.fori_loop(0, 3, lambda i, c: c + jt.array(X)[i : i + 2].sum(), 0).sync(),
        IndexError,
        "step 2",
    ),
}


@pytest.mark.parametrize(("call", "kind", "message"), BAD.values(), ids=BAD)
def test_bad_input(call, kind, message):
    jt.clean()
    before = counters()
    with pytest.raises(kind, match=message):
        call()
    jt.clean()
    assert counters() == before


@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_the_error_of_a_callback_names_the_step_and_can_be_retried(mode):
    failures = [1]
    fragile = unary_op(lambda x: failures.pop() / 0 if failures and x == 7 else x + 1)
    count = mode(lambda x: jt.fori_loop(0, 10, lambda i, c: fragile(c), x))
    with pytest.raises(ZeroDivisionError, match="in step 7 of fori_loop"):
        count(np.zeros(())).sync()
    assert_close(count(np.zeros(())), 10)


def test_an_interrupt_stops_an_endless_loop():
    script = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def endless(x):
            return jt.while_loop(lambda c: c > 0, np.exp, x)
        for f in (endless, jt.compile(endless), jt.grad(endless)):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                f(1.0).sync()
            except KeyboardInterrupt:
                print("stopped")
        print(endless(-1.0).item(), jt.memory_info()["active_bytes"])
    """
    assert run_script(script).split() == ["stopped"] * 3 + ["-1.0", "0"]


@pytest.mark.resident
def test_a_history_that_outgrows_memory():
    script = """
        import resource, psutil
        x = np.ones(100_000)
        np.sin(jt.array(x)).sync()
        limit = psutil.Process().memory_info().vms + (400 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for loop in (
            lambda x: jt.while_loop(lambda c: c[0] > 0, lambda c: c * c, x),
            lambda x: jt.fori_loop(0, 10**9, lambda i, c: c * c, x),
        ):
            try:
                jt.grad(lambda x: loop(x).sum())(x).sync()
            except MemoryError as error:
                print("checkpoints" in str(error))
        print(jt.memory_info()["active_bytes"], jt.array(x).sum().item())
    """
    assert run_script(script).split() == ["True", "True", "0", "100000.0"]


def test_indexing_a_list_by_the_counter_says_to_make_it_a_var():
    data, rows = [0.0, 1.0, 2.0], [[0.0], [1.0], [2.0]]
    with pytest.raises(TypeError, match=r"make that a Var with jt\.array"):
        jt.fori_loop(0, 3, lambda i, total: total + rows[i][0], 0.0)
    for array in (jt.array(data), np.array(data), data):  # a list of floats counts as an array
        assert jt.fori_loop(0, 3, lambda i, total, a=array: total + a[i], 0.0).item() == 3
