"""Ctrl-C at any instruction leaves no mode behind."""

import contextlib
import itertools
import sys

import numpy as np
import pytest
from helpers import assert_close, run_script, unary_op

import hatchgrad as jt
from hatchgrad._array import adoption
from hatchgrad._checks.examination import aside
from hatchgrad._checks.extra_runs import on_examples
from hatchgrad._graph import reads, watch
from hatchgrad._graph.engine import lib
from hatchgrad._program.forms import apart

X = np.array([0.5, 1.0])
sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


class Square(jt.Function):
    def execute(self, x):
        self.x = x
        return x * x

    def grad(self, g):
        return 2 * g * self.x


def in_scopes():
    with jt.no_grad(), jt.flag_scope(lazy_execution=0), jt.profile(), jt.op_hook(lambda *_: None):
        jt.enable_grad()(lambda: None)()


def in_scopes_of_generators():
    with reads.following(True), aside(), apart(), on_examples(), adoption.undoing_writes():
        pass


def under_check_finite():
    with jt.flag_scope(check_finite=1):
        jt.grad(np.negative)(1.0)


WORK = {
    "scopes": in_scopes,
    "scopes of generators": in_scopes_of_generators,
    "check_finite": under_check_finite,
    "compile": lambda: jt.compile(np.negative)(X),
    "Function": lambda: jt.grad(Square.apply)(1.0),
    "recording": lambda: jt.jvp(sin, (1.0,), (1.0,)),
}
# The files that enter scopes. An interrupt in a function that they call reaches them as an error.
FILES = (
    "flags",
    "reads",
    "watch",
    "profile",
    "program",
    "function",
    "recording",
    "derivatives",
    "adoption",
    "context",
    "contextlib",
)


def modes():
    return (
        *(lib.hg_mode(), lib.hg_thread_override().mask, lib.hg_recording()),
        *(dict(reads.recordings), dict(reads._differentiated)),
        *(dict(vars(state)) for state in (reads.context, watch._thread, watch._observers)),
        dict(adoption._running),
    )


def interrupt(work, position):
    """Whether the work had that many instructions."""
    counter, endings = itertools.count(), (__file__, *(f"/{name}.py" for name in FILES))

    def trace(frame, event, _):
        # Python itself drops what is raised as it closes a generator.
        if not frame.f_code.co_filename.endswith(endings) or frame.f_code.co_name == "<genexpr>":
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == position:
            raise KeyboardInterrupt
        return trace

    sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this before it starts
    outer = sys.gettrace()
    try:
        sys.settrace(trace)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(outer)
    return False


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_an_interrupt_at_each_instruction(work):
    work()
    before = modes()
    for position in itertools.count():
        was_interrupted = interrupt(work, position)
        assert modes() == before, position
        if not was_interrupted:
            break
    assert position > 50
    x = jt.array(X)
    assert_close(jt.grad(x * x, x), 2 * X)


def test_real_signals_in_a_loop_of_scopes():
    script = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for count in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    with jt.no_grad():
                        pass
            except KeyboardInterrupt:
                pass
            assert not jt.flags.no_grad
    """
    assert run_script(script) == ""


def test_scopes_may_be_kept_nested_stacked_and_entered_by_hand():
    scope = jt.no_grad()
    with scope, contextlib.ExitStack() as stack:
        stack.enter_context(scope)
        assert hasattr(scope, "__exit__") and jt.flags.no_grad
    assert not jt.flags.no_grad
    scope.__enter__()
    assert jt.flags.no_grad
    scope.__exit__(None, None, None)
    assert not jt.flags.no_grad
    with pytest.raises(RuntimeError, match="not been entered"):
        scope.__exit__(None, None, None)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_while_an_error_gets_its_note(raised, batched):
    class Awkward(Exception):
        def add_note(self, note):
            raise raised

    def fail(x):
        raise Awkward

    op = jt.vmap(unary_op(fail)) if batched else unary_op(fail)
    with pytest.raises(raised):
        op(jt.array(X)).sync()
