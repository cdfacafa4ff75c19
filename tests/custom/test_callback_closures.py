"""What a callback takes from outside is as it was when its op was built, or it raises."""

import functools
import math
import threading
import types

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt

X = np.array([0.5, 1.0, 2.0])
FACTOR = 1.0


def scaled(x):
    return FACTOR * x


def in_a_closure(x):
    for k in (1.0, 2.0, 3.0):
        x = unary_op(lambda x: k * x, lambda np, g, x, y: k * g)(x)  # noqa: B023
    return x.sum()


def in_the_rule_alone(x):
    for k in (1.0, 2.0, 3.0):
        x = unary_op(lambda x, k=k: k * x, lambda np, g, x, y: k * g)(x)  # noqa: B023
    return x.sum()


def in_a_global_of_a_helper(x):
    global FACTOR
    for FACTOR in (1.0, 2.0, 3.0):  # noqa: B007
        x = unary_op(lambda x: scaled(x), lambda np, g, x, y: scaled(g))(x)
    return x.sum()


def in_a_primitive(x):
    for k in (1.0, 2.0, 3.0):
        op = jt.primitive(lambda x: k * x)  # noqa: B023
        op.defvjp(lambda ans, x: lambda g: k * g)  # noqa: B023
        x = op(x)
    return x.sum()


def in_a_function(x):
    class Scale(jt.Function):
        def execute(self, x):
            return k * x

        def grad(self, dout):
            return k * dout

    for k in (1.0, 2.0, 3.0):  # noqa: B007
        x = Scale.apply(x)
    return x.sum()


TRANSFORMS = {
    "plain": jt.grad,
    "followed": lambda f: jt.grad(f),
    "compiled": lambda f: jt.compile(jt.grad(f)),
    "mapped": lambda f: jt.vmap(jt.grad(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "f", [in_a_closure, in_the_rule_alone, in_a_global_of_a_helper, in_a_primitive, in_a_function]
)
def test_a_rebound_variable_raises(f, transform):
    with pytest.raises(RuntimeError, match=r"`(k|FACTOR)` was rebound"):
        TRANSFORMS[transform](f)(X).sync()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_what_the_error_advises_works(transform):
    def f(x):
        for k in (1.0, 2.0, 3.0):
            x = unary_op(lambda x, k=k: k * x, lambda np, g, x, y, k=k: k * g)(x)
        return x.sum()

    assert_close(TRANSFORMS[transform](f)(X), [6, 6, 6.0])


def test_rebinding_that_no_callback_could_notice_is_harmless():
    x = start = jt.array(X)
    for _ in range(3):
        two, weights = float("2"), np.ones(3)

        def double(values):
            return two * weights * values  # noqa: B023

        def forward(np, data):
            data["outputs"][0][...] = double(data["inputs"][0]).reshape(x.shape)  # noqa: B023

        def backward(np, data):
            data["outputs"][0][: len(x)] = double(data["dout"])  # noqa: B023

        x = jt.numpy_code(x.shape, x.dtype, [x], forward, [backward])
    assert_close([x, jt.grad(x, start)], [8 * X, [8, 8, 8]])


def test_callbacks_may_count_their_calls():
    calls = 0

    def count(value):
        nonlocal calls
        calls += 1
        return value

    op = unary_op(lambda x: count(x * x), lambda np, g, x, y: count(2 * x * g) + 0 * calls)
    value, gradient = jt.value_and_grad(lambda x: op(op(x)).sum())(X)
    calls = 10
    assert_close(gradient, 4 * X**3)
    assert value.item() == (X**4).sum() and calls == 14
    assert_close(jt.hessian(lambda x: op(x).sum())(X), 2 * np.eye(3))


def test_a_compiled_function_follows_a_variable_between_its_calls():
    k = 2.0
    step = jt.compile(jt.grad(unary_op(lambda x: k * x, lambda np, g, x, y: k * g)))
    assert step(1.0).item() == 2
    k = 5.0
    assert step(1.0).item() == 5


# ---- Vars that come from outside ----


def times(value):
    return unary_op(lambda x: value() * x, lambda np, g, x, y: value() * g)


def through_a_primitive(k):
    op = jt.primitive(lambda x: k.numpy() * x)
    op.defvjp(lambda ans, x: lambda g: g)
    return op


def through_a_function(k):
    class Scale(jt.Function):
        def execute(self, x):
            return jt.array(k.numpy() * x.numpy())

        def grad(self, dout):
            return dout * k.numpy()

    return Scale.apply


def through_an_object(k):
    model = types.SimpleNamespace(rates={"k": [k]})
    return times(lambda: model.rates["k"][0].numpy())


CAPTURES = {
    "closure": lambda k: times(lambda: k.numpy()),
    "default": lambda k: times(lambda k=k: k.numpy()),
    "partial": lambda k: times(functools.partial(lambda var: var.numpy(), k)),
    "object": through_an_object,
    "primitive": through_a_primitive,
    "Function": through_a_function,
}


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_differentiated_var_in_a_closure_raises(capture):
    make = CAPTURES[capture]
    for f in (lambda k: make(k)(k), lambda k: make(2 * k)(jt.array(1.0))):
        k = jt.array(6.0)
        for derivative in (
            functools.partial(jt.grad(f), 6.0),
            functools.partial(jt.grad(f), 6.0),
            functools.partial(jt.grad, f(k), k),
        ):
            with pytest.raises(jt.LostGradientError, match=r"closures\.py:\d+|helpers\.py:\d+"):
                derivative()
        with pytest.raises(TypeError, match=r"be lost|cannot be recorded"):
            jt.jvp(f, (6.0,), (1.0,))


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_constant_var_in_a_closure_is_read(capture):
    op = CAPTURES[capture](jt.array(1.0))
    assert_close(jt.value_and_grad(op)(3.0), [3.0, 1.0])


def test_an_array_that_followed_code_has_filled_counts_as_a_var():
    def f(x):
        buffer = np.zeros(3)
        buffer[:] = x
        return times(lambda: buffer)(x).sum()

    with pytest.raises(jt.LostGradientError, match="closure"):
        jt.grad(f)(X)


# ---- Values that the forward callback leaves outside ----


def leaving_exp_in(holder):
    shared, stack, buffer, last = {}, [], np.zeros(3), None
    model = types.SimpleNamespace()

    def exp(x):
        nonlocal last
        last = model.y = shared["y"] = np.exp(x)
        stack.append(last)
        return np.exp(x, out=buffer)

    rules = {
        "dict": lambda np, g, x, y: g * shared["y"],
        "list": lambda np, g, x, y: g * stack[len(stack) - 1],
        "object": lambda np, g, x, y: g * model.y,
        "nonlocal": lambda np, g, x, y: g * last,
        "buffer": lambda np, g, x, y: g * buffer,
    }
    return unary_op(exp, rules[holder])


@pytest.mark.parametrize("holder", ["dict", "list", "object", "nonlocal", "buffer"])
def test_a_rule_that_reads_what_the_forward_left_has_only_first_derivatives(holder):
    op = leaving_exp_in(holder)

    def slope(x):
        return jt.jvp(op, (x,), (np.ones(3),))[1]

    def total(x):
        return op(x).sum()

    for higher in (jt.hessian(total), jt.compile(jt.hessian(total)), jt.jacobian(slope)) * 2:
        with pytest.raises(TypeError, match="forward callback left"):
            higher(X)
        assert_close(slope(X), np.exp(X))


def test_a_rule_may_read_constants_that_the_forward_reads():
    settings = {"matrix": np.arange(9.0).reshape(3, 3), "calls": 0}

    def forward(x):
        settings["calls"] += 1
        return (settings["matrix"] @ x) ** 2

    op = unary_op(
        forward, lambda np, g, x, y: 2 * (g * (settings["matrix"] @ x)) @ settings["matrix"]
    )
    hessian = jt.hessian(lambda x: op(x).sum())
    for f in (hessian, jt.compile(hessian)):
        assert_close(f(X), 2 * settings["matrix"].T @ settings["matrix"])


# ---- Callbacks that a checkpoint runs again ----


def noisy(rng):
    def forward(np, data):
        data["saved"]["noise"] = rng.uniform(1, 2, data["inputs"][0].shape)
        data["outputs"][0][...] = data["inputs"][0] * data["saved"]["noise"]

    def backward(np, data):
        data["outputs"][0][...] = data["dout"] * data["saved"]["noise"]

    return lambda x: jt.numpy_code(x.shape, x.dtype, [x], forward, [backward])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("how", ["checkpoint", "scan"])
def test_a_random_callback_under_a_checkpoint_raises(how, compiled):
    op = noisy(np.random.default_rng(0))

    def f(x):
        if how == "checkpoint":
            return jt.checkpoint(op)(x).sum()
        return jt.scan(lambda x, _: (op(x), None), x, length=6, checkpoints=2)[0].sum()

    both = jt.compile(jt.value_and_grad(f)) if compiled else jt.value_and_grad(f)
    with pytest.raises(RuntimeError, match="gave another result"):
        jt.sync(both(X))


def readers():
    """Pairs of a function that reads 2 from an outside object, and one that changes that object."""
    array, items, entries = np.array([2.0]), [2.0], {"k": 2.0}
    record = types.SimpleNamespace(k=2.0)
    return {
        "array": (lambda: array[0], lambda: array.fill(5)),
        "list": (lambda: items[0], lambda: items.insert(0, 5.0)),
        "dict": (lambda: entries["k"], lambda: entries.update(k=5.0)),
        "attribute": (lambda: record.k, lambda: setattr(record, "k", 5.0)),
    }


USES_OF_AN_OP = {
    "value": lambda op: (op(jt.array(X)), 2 * X),
    "vmap": lambda op: (jt.vmap(op)(X), 2 * X),
    "loop": lambda op: (jt.fori_loop(0, 9, lambda i, c: op(c), X), 2**9 * X),
    "checkpoint": lambda op: (jt.checkpoint(op)(X), 2 * X),
    "gradient": lambda op: (jt.grad(op(x := jt.array(X)).sum(), x), [2, 2, 2]),
    "gradient of a loop": lambda op: (
        jt.grad(jt.fori_loop(0, 9, lambda i, c: op(c), x := jt.array(X)).sum(), x),
        [2**9] * 3,
    ),
}


@pytest.mark.parametrize("use", USES_OF_AN_OP)
@pytest.mark.parametrize("state", readers())
def test_a_later_change_in_place_does_not_reach_a_callback(state, use):
    read, change = readers()[state]
    op = unary_op(lambda x: read() * x, lambda np, g, x, y: read() * g)
    result, expected = USES_OF_AN_OP[use](op)
    change()
    assert_close(result, expected)


@pytest.mark.parametrize("later", [3, -1, True, None, "two"])
def test_a_setting_that_changes_before_a_lazy_callback_runs_raises(later):
    settings = {"factor": -2}
    y = unary_op(lambda x: x * (settings["factor"] == -2))(jt.array(X))
    settings["factor"] = later
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sync()
    settings["factor"] = -2
    assert_close(y, X)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kind", ["numpy_code", "primitive"])
@pytest.mark.parametrize("state", readers())
def test_state_that_changes_between_an_op_and_its_gradient_raises(state, kind, transform):
    def f(x):
        read, change = readers()[state]
        op = jt.primitive(lambda x: read() * x)
        op.defvjp(lambda ans, x: lambda g: read() * g)
        if kind == "numpy_code":
            op = unary_op(lambda x: read() * x, lambda np, g, x, y: read() * g)
        y = op(x)
        change()
        return y.sum()

    with pytest.raises(RuntimeError, match="changed in place"):
        TRANSFORMS[transform](f)(X).sync()


@pytest.mark.parametrize("around", [lambda f: f, jt.compile])
def test_state_may_change_between_calls(around):
    model = types.SimpleNamespace(order=2)
    op = unary_op(lambda x: model.order * x, lambda np, g, x, y: model.order * g)
    gradient = around(jt.grad(op))
    for model.order in (2, 3, 4):
        assert gradient(1.0) == model.order


def test_callbacks_may_fill_a_cache_that_they_share():
    cache = {"size": 0}

    def table():
        return cache.setdefault("table", np.full(3, 2.0))

    op = unary_op(lambda x: table() * x, lambda np, g, x, y: table() * g)
    assert_close(jt.grad(lambda x: op(op(x)).sum())(X), [4, 4, 4])


def test_a_chained_comparison_reads_its_first_operand():
    limits = types.SimpleNamespace(low=0.0)
    y = unary_op(lambda x: x * (limits.low < 1 < len(x)))(jt.array(X))
    limits.low = 2.0
    assert_close(y, X)


def test_a_callback_that_only_counts_or_logs_stays_lazy():
    log, counts, record = [], {"calls": 0}, types.SimpleNamespace(calls=0)

    def forward(np, data):
        log.append(1)
        counts["calls"] += 1
        record.calls += 1 if counts["calls"] < math.pi else 0
        data["outputs"][0][...] = data["inputs"][0]

    y = jt.numpy_code(X.shape, X.dtype, [jt.array(X)], forward)
    assert (log, counts["calls"], record.calls) == ([], 0, 0)
    y.sync()
    assert (log, counts["calls"], record.calls) == ([1], 1, 1)


def test_an_error_of_a_callback_that_runs_at_once_waits_for_the_read():
    divisors = [0.0]
    y = unary_op(lambda x: x * (1 / divisors[0]))(jt.array(X))
    with pytest.raises(ZeroDivisionError):
        y.sync()


def test_a_callback_may_wait_for_an_event_that_comes_after_its_op():
    ready, factor = threading.Event(), np.array(2.0)
    y = unary_op(lambda x: factor * x * ready.wait(5))(jt.array(X))
    ready.set()
    assert_close(y, 2 * X)
