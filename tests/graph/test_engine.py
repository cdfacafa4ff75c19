"""Lifetimes, depth, threads, signals and exit. What could crash or hang runs in a subprocess."""

import numpy as np
import pytest
from helpers import assert_close, run_script, unary_op

import hatchgrad as jt

MEGABYTE = 1 << 20


def active_megabytes():
    return jt.memory_info()["active_bytes"] // MEGABYTE


@pytest.fixture
def big():
    jt.clean()
    assert active_megabytes() == 0
    return jt.array(np.ones(MEGABYTE // 8))


def test_only_what_a_rule_reads_is_kept(big):
    y = jt.exp(jt.sin(big * 2 + 1) * 3).sum().sync()  # sin reads its input, and exp its output
    assert active_megabytes() == 3
    assert_close(jt.grad(y, big)[0], np.exp(3 * np.sin(3)) * 6 * np.cos(3))
    big.stop_grad()
    assert active_megabytes() == 1


def test_history_goes_with_the_last_handle_upstream(big):
    ops, x = jt.liveness_info()["lived_ops"], big.detach()
    y = jt.sin(jt.sin(x)).sync()
    assert jt.liveness_info()["lived_ops"] == ops + 2
    del x
    assert jt.liveness_info()["lived_ops"] == ops and active_megabytes() == 2
    assert_close(y[0], np.sin(np.sin(1)))


def test_a_long_chain_under_no_grad_needs_a_few_buffers(big):
    with jt.no_grad():
        y = big
        for _ in range(200):
            y = jt.sin(y) + y
    y.sync()
    assert jt.memory_info()["peak_bytes"] <= 4.5 * MEGABYTE


@pytest.mark.parametrize(("size", "steps"), [(4, 100_000), (MEGABYTE // 8, 400)])
def test_an_unread_total_does_not_pin_everything(size, steps):
    jt.clean()
    total, most = jt.zeros(()), 0
    with jt.no_grad():
        for step in range(steps):
            total += jt.array(np.ones(size)).sum()
            most = max(most, jt.liveness_info()["lived_ops"]) if step % 97 == 0 else most
    assert most < 10_000 and jt.memory_info()["peak_bytes"] < 80 * MEGABYTE
    assert total.item() == size * steps


def test_work_that_runs_unasked_keeps_its_error_for_the_read():
    calls = []
    y = unary_op(lambda x: calls.append(1) or 1 / 0)(jt.ones(1))
    for _ in range(20_000):
        y = y + 1
    with pytest.raises(ZeroDivisionError):
        y.sync()
    assert len(calls) == 2


def test_deep_graphs_need_no_stack():
    script = """
        import threading
        def copy_twice(np, data):
            for out in data["outputs"]:
                out[...] = data["inputs"][0]
        def backward(np, data):
            data["outputs"][0][...] = data["dout"]
        def work():
            x = y = jt.array(1.0)
            for _ in range(1_000_000):
                y = y + 1
            for _ in range(100_000):
                y, _ = jt.numpy_code([(), ()], [y.dtype] * 2, [y], copy_twice, [backward])
            print(y.item(), jt.grad(y, x).item())
        threading.stack_size(512 * 1024)
        thread = threading.Thread(target=work)
        thread.start(); thread.join()
        print(jt.liveness_info()["lived_vars"])
    """
    assert run_script(script).split() == ["1000001.0", "1.0", "0"]


def test_threads_share_a_pending_var_and_train_apart():
    script = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        calls, pool = [], ThreadPoolExecutor(8)
        other = jt.ones(3) * 5
        def slow(np, data):
            calls.append(1)
            time.sleep(0.1)
            data["outputs"][0][...] = ThreadPoolExecutor(1).submit(other.numpy).result()
        shared = jt.numpy_code((3,), float, [], slow)
        def train(target):
            w = jt.zeros(3)
            for _ in range(300):
                loss = jt.linalg.solve(np.eye(3), (w - target * shared) ** 2)
                w.update(w - 0.25 * jt.grad(loss, w)).sync()
            return round(w.data[0], 9)
        print(*pool.map(train, range(6)), len(calls))
    """
    assert run_script(script).split() == ["0.0", "5.0", "10.0", "15.0", "20.0", "25.0", "1"]


@pytest.mark.parametrize(
    "slow", ["x", "jt.numpy_code(x.shape, x.dtype, [x], wait)"], ids=["native", "callback"]
)
def test_ctrl_c_interrupts_a_read_which_can_be_repeated(slow):
    script = f"""
        import signal, time
        interrupted = []
        def wait(np, data):
            time.sleep(0 if interrupted else 60)
            data["outputs"][0][...] = 0
        x = jt.array(np.zeros(1_000_000))  # on a broadcast zero, a group would compute once
        with jt.no_grad():
            y = {slow}
            for _ in range(100):
                y = jt.arcsinh(jt.sinh(y + 1))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            y.sync()
        except KeyboardInterrupt:
            interrupted.append("pending" in jt.dump_all_graphs())
        print(interrupted, round(y.data[-1], 6))
    """
    assert run_script(script) == "[True] 100.0\n"


def test_a_forked_child_goes_on():
    script = """
        import os, threading, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        parent, started = os.getpid(), threading.Event()
        def slow(np, data):
            started.set()
            time.sleep(1 if os.getpid() == parent else 0)
            data["outputs"][0][...] = 2
        a = jt.eye(200) * 2
        jt.sync([jt.linalg.inv(a), jt.exp(jt.ones(1_000_000)).sum()])
        busy = jt.numpy_code((), float, [], slow)
        threading.Thread(target=busy.sync).start()
        started.wait()
        if os.fork() == 0:
            slope = jt.grad(jt.linalg.slogdet(a)[1] * busy, a).data[0, 0]
            os._exit(0 if slope == 1 and jt.ones(1_000_000).sum().item() == 1e6 else 1)
        print(os.wait()[1])
    """
    assert run_script(script) == "0\n"


def test_a_new_thread_in_a_forked_child_is_not_taken_for_a_dead_one():
    script = """
        import os, threading, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        parent, started, seen = os.getpid(), threading.Event(), []
        def slow(np, data):
            started.set()
            time.sleep(1 if os.getpid() == parent else 0)
            data["outputs"][0][...] = 2
        busy = jt.numpy_code((), float, [], slow)
        threading.Thread(target=busy.sync).start()
        started.wait()
        if os.fork() == 0:
            heir = threading.Thread(target=lambda: seen.append(busy.item()))  # gets the same id
            heir.start()
            heir.join()
            os._exit(seen != [2])
        print(os.wait()[1])
    """
    assert run_script(script) == "0\n"


def test_a_callback_that_forks_still_owns_its_op_in_the_child():
    script = """
        import os
        def forking(np, data):
            if os.fork() == 0:
                try:
                    y.sync()
                except RuntimeError as error:
                    os._exit("own output" not in str(error))
            data["outputs"][0][...] = os.wait()[1]
        y = jt.numpy_code((), float, [], forking)
        print(y.item())
    """
    assert run_script(script) == "0.0\n"


def test_exit_is_quiet_with_live_vars_pending_work_and_daemon_threads():
    script = """
        import threading, time
        x = jt.ones(100)
        pending = jt.numpy_code((1,), float, [x], lambda np, data: pending)
        def spin():
            while True:
                jt.grad(jt.sin(x), x).sync()
        for _ in range(3):
            threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.2)
    """
    assert run_script(script) == ""


def test_ctrl_c_while_handles_are_freed_is_not_swallowed():
    script = """
        import signal, time
        variables = [jt.array(1.0) + 1 for _ in range(300_000)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            del variables
            for _ in range(6000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            variables = None
            print(jt.liveness_info()["lived_vars"], (jt.ones(()) + 1).item())
    """
    assert run_script(script) == "0 2.0\n"


def test_ctrl_c_interrupts_a_compiled_call_which_can_be_repeated():
    script = """
        import signal
        @jt.compile
        def slow(x):
            for _ in range(100):
                x = jt.arcsinh(jt.sinh(x + 1))
            return x
        x = np.zeros(1_000_000)
        slow(x)
        before = jt.memory_info()["active_bytes"]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            slow(x)
        except KeyboardInterrupt:
            print(jt.memory_info()["active_bytes"] - before, round(slow(x).data[-1], 6))
    """
    assert run_script(script) == "0 100.0\n"


@pytest.mark.parametrize("mode", ["lazy", "eager", "compiled"])
def test_a_hostile_callback_harms_nothing_in_any_mode(mode):
    script = f"""
        import threading, warnings
        warnings.filterwarnings("ignore", "Setting the")  # NumPy 2.5 frowns on retyping in place
        kept, fails, other = [], [False, True, False], jt.ones(3) * 5
        def forward(np, data):
            (x,), (out,) = data["inputs"], data["outputs"]
            reader = threading.Thread(target=lambda: np.add(x, other.data, out=out))
            reader.start(); reader.join()
            if fails.pop():
                raise KeyError
            kept.extend([x, out])
            out.dtype, x.shape = np.uint8, (3, 1)
            data.clear()
        def f(x):
            return jt.numpy_code(x.shape, x.dtype, [jt.array(x) * 2], forward) + 1
        with jt.flag_scope(lazy_execution="{mode}" != "eager"):
            call = jt.compile(f) if "{mode}" == "compiled" else f
            first = call(np.ones(3)).sync()
            kept[1][:] = 0
            try:
                call(np.ones(3)).sync()
            except KeyError:
                print(first.data, call(np.zeros(3)).data, kept[0].ravel())
    """
    assert run_script(script) == "[8. 8. 8.] [6. 6. 6.] [2. 2. 2.]\n"
