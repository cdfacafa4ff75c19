"""`jt.grad(y, x)` on Vars."""

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt

X = np.array([0.5, 1.0, 2.0])


def test_grad_may_be_taken_at_any_time_and_again():
    x = jt.array(X)
    hidden = jt.sin(x)
    y = hidden * x
    for _ in range(2):
        by_x, by_hidden, by_itself = jt.grad(y, [x, hidden, y])
        assert_close(by_x, np.cos(X) * X + np.sin(X))
        assert_close(by_hidden, X)
        assert_close(by_itself, np.ones(3))
        y.sync()
    assert_close(jt.grad(by_x, x), 2 * np.cos(X) - X * np.sin(X))


def test_a_gradient_has_its_targets_shape_and_dtype():
    small, real = jt.array([[1.0], [2.0]], "float32"), jt.array(X)
    by_small, by_real = jt.grad((small * real * (1 + 2j)).imag, [small, real])
    assert (by_small.dtype, by_real.dtype) == (np.float32, np.float64)
    assert_close(by_small, [[7], [7]])
    assert_close(by_real, [6, 6, 6])


def test_the_complex_convention():
    z = jt.array([1 + 2j])
    assert_close(jt.grad(3 * z.real + 5 * z.imag, z), [3 + 5j])
    assert_close(jt.grad(abs(z) ** 2, z), [2 + 4j])


def test_gradients_are_separate_vars():
    a, b = jt.array(X), jt.array(X)
    by_a, by_b = jt.grad(a + b, [a, b])
    by_a += 1
    assert_close(by_b, np.ones(3))


def test_an_unreached_target_gets_zeros_and_a_warning():
    x, other = jt.array(X), jt.array([[1.0]], "float32").name("other")
    with pytest.warns(UserWarning, match="target 'other'") as caught:
        gradient = jt.grad(x * 2, other)
    assert caught[0].filename == __file__ and gradient.dtype == np.float32
    assert_close(gradient, [[0]])
    assert_close(jt.grad(jt.floor(x), x), np.zeros(3))  # reached, and so without a warning


def test_stop_grad_detach_and_no_grad():
    x = jt.array(X)
    hidden = x * x
    y = hidden * x
    assert hidden.stop_grad() is hidden and hidden.is_stop_grad()
    assert_close(jt.grad(y, x), X**2)
    assert_close(jt.grad(x.detach() * x, x), X)
    with jt.no_grad():
        constant = x * 3
    assert_close(jt.grad(constant * x, x), 3 * X)
    assert_close(jt.grad(hidden.start_grad() * 2, hidden), [2, 2, 2])


def test_retain_graph_false_frees_the_history_and_later_use_raises():
    x = jt.array(X)
    y = jt.sin(jt.sin(jt.sin(x)))
    earlier = y + x
    gradient = jt.grad(y, x, retain_graph=False)
    ops = jt.liveness_info()["lived_ops"]
    jt.sync([y, gradient])
    assert ops - jt.liveness_info()["lived_ops"] >= 9
    assert_close(gradient, np.cos(np.sin(np.sin(X))) * np.cos(np.sin(X)) * np.cos(X))
    for loss in (y, earlier, y * x, gradient):
        with pytest.raises(RuntimeError, match="retain_graph"):
            jt.grad(loss, x)
    assert_close(jt.grad(x * 2, x), [2, 2, 2])
    assert_close(jt.grad(y * 2, y), [2, 2, 2])


def test_many_slices_are_added_up_in_one_op():
    x, names = jt.array(np.arange(200.0)), []
    gradient = jt.grad(sum(x[i] * i for i in range(200)) + x.sum(), x)
    with jt.op_hook(lambda name, inputs, outputs: names.append(name)):
        assert_close(gradient, np.arange(200) + 1)
    assert names.count("add_slices") == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jt.grad(x, jt.array([1])), "target 0 is int64"),
        (lambda x: jt.grad(x, [x, X]), "target 1 is ndarray"),
        (lambda x: jt.grad(x > 0, x), "is bool"),
        (lambda x: jt.grad(x * 1j, x), "complex"),
        (lambda x: jt.grad(3.0, x), "neither a Var nor callable"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(TypeError, match=message):
        call(jt.array(X))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 1, 1, 1, 2, 1)])
def test_freeing_one_history_does_not_spoil_an_unrelated_one(order):
    variables, results = [jt.array(X) for _ in range(3)], {}
    for index in order:
        results[index] = variables[index] * 2
        jt.grad(results[index], variables[index], retain_graph=False)
    a, b, _ = variables
    loss = results[0] + results[2] + b * b
    assert_close(jt.grad(loss, b), 2 * X)
    with pytest.raises(RuntimeError, match="retain_graph"):
        jt.grad(loss, a)
