import numpy as np
import pytest
import scipy.special
from helpers import assert_close, unary_op

import hatchgrad as jt

X, Y = np.array([0.5, 1.0, 2.0]), np.array([3.0, -1.0, 0.25])


class ProductAndRatio(jt.Function):
    def execute(self, x, label, y):
        self.x, self.kept = x, {"y": [y]}
        return x * y, label, x / y

    def grad(self, to_product, to_label, to_ratio):
        assert to_label is None
        x, (y,) = self.x, self.kept["y"]
        if to_ratio is None:
            return to_product * y, None, to_product * x
        to_product = 0 if to_product is None else to_product
        return to_product * y + to_ratio / y, None, to_product * x - to_ratio * x / y**2


class Exp(jt.Function):
    """Keeps its own result, which comes from an op without a rule."""

    def execute(self, x):
        self.y = jt.numpy_code(x.shape, x.dtype, [x], self.forward_code)
        return self.y

    def forward_code(self, np, data):
        np.exp(data["inputs"][0], out=data["outputs"][0])

    def grad(self, dout):
        return dout * self.y


def with_rule(rule, execute=lambda self, x, *rest, **named: x * 1):
    return type("Custom", (jt.Function,), {"execute": execute, "grad": rule})()


def test_other_values_pass_through_and_unreached_outputs_are_none():
    x, y = jt.array(X), jt.array(Y)
    product, label, ratio = ProductAndRatio.apply(x, "label", y)
    assert label == "label"
    assert_close(jt.grad(product, [x, y]), [Y, X])
    assert_close(jt.grad(product + ratio, [x, y]), [Y + 1 / Y, X - X / Y**2])


def test_the_rule_replaces_the_gradient_of_execute():
    x = jt.array(X)
    assert_close(jt.grad(with_rule(lambda self, g: g - 3)(x), x), [-2, -2, -2])
    assert_close(jt.grad(with_rule(lambda self, g: None)(x) + x, x), [1, 1, 1])


def test_state_belongs_to_the_call():
    function, x, y = Exp(), jt.array(X), jt.array(Y)
    first, second = function(x), function(y)
    assert_close(jt.grad(first + second, [x, y]), np.exp([X, Y]))


def test_an_update_after_the_call_does_not_change_its_gradient():
    x, y = jt.array(X), jt.array(Y)
    product = ProductAndRatio.apply(x, None, y)[0]
    y.update(y * 100)
    assert_close(jt.grad(product, x), Y)


def test_callbacks_may_share_state_through_self():
    class Scaled(jt.Function):
        factor = None

        def execute(self, x):
            self.result = jt.numpy_code(x.shape, x.dtype, [x], self.forward_code)
            return self.result

        def forward_code(self, np, data):
            self.factor = 3
            data["outputs"][0][...] = data["inputs"][0] * self.factor

        def grad(self, g):
            return jt.numpy_code(g.shape, g.dtype, [g, self.result], self.backward_code)

        def backward_code(self, np, data):
            data["outputs"][0][...] = data["inputs"][0] * self.factor

    assert_close(jt.grad(lambda x: Scaled.apply(x).sum())(X), [3, 3, 3])


@pytest.mark.parametrize(
    ("rule", "kind", "message"),
    [
        (lambda self, g: g, ValueError, "1 values for 2 arguments"),
        (lambda self, g: (g, g), ValueError, "None for each non-Var"),
        (
            lambda self, g: (g.sum(), None),
            ValueError,
            r"shape \(\) for an argument of shape \(3,\)",
        ),
        (jt.Function.grad, NotImplementedError, "no gradient rule"),
    ],
)
def test_a_wrong_rule_raises(rule, kind, message):
    x = jt.array(X)
    with pytest.raises(kind, match=f"Custom.*{message}"):
        jt.grad(with_rule(rule)(x, 2), x)


def test_a_var_that_grad_has_no_slot_for_is_not_silently_constant():
    x, w = jt.array(X), jt.array(Y)
    y = with_rule(lambda self, g: g, lambda self, x, scale: x * scale)(x, scale=w)
    assert_close(jt.grad(y, x), [1, 1, 1])
    with pytest.raises(NotImplementedError, match="by keyword"):
        jt.grad(y + w, w)


def test_functions_take_part_in_every_transform():
    jt.testing.check_grads(Exp.apply, (X,), order=3)
    jt.testing.check_grads(lambda x, y: ProductAndRatio.apply(x, None, y), (X, Y))
    table = jt.vmap(
        jt.vmap(lambda x, y: ProductAndRatio.apply(Exp.apply(x), None, y)[0], (None, 0)), (0, None)
    )
    assert_close(table(X, Y), np.outer(np.exp(X), Y))
    jt.testing.check_grads(table, (X, Y))
    assert_close(jt.vmap(jt.grad(Exp.apply))(X), np.exp(X))
    assert_close(jt.hessian(lambda x: Exp.apply(x).sum())(X), np.diag(np.exp(X)))


def test_execute_may_leave_the_graph_if_grad_does_not():
    class Erf(jt.Function):
        def execute(self, x):
            self.x = x
            return jt.array(scipy.special.erf(np.asarray(x)))

        def grad(self, g):
            return g * 2 / np.pi**0.5 * np.exp(-(self.x**2))

    jt.testing.check_grads(Erf.apply, (X,))


def test_a_rule_on_plain_values_has_no_second_derivative():
    def execute(self, x):
        self.x, self.slope = x, np.cos(x.data)
        return unary_op(np.sin)(x)

    from_state = with_rule(lambda self, g: g * self.slope, execute)
    from_read = with_rule(lambda self, g: g.numpy() * np.cos(self.x.data), execute)
    for function in (from_state, from_read):
        assert_close(jt.grad(lambda x, f=function: f(x).sum())(X), np.cos(X))
        with pytest.raises(TypeError, match=r"test_function\.py"):
            jt.grad(lambda x, f=function: jt.grad(lambda x: f(x).sum())(x).sum())(X)
    assert_close(jt.jvp(from_state, (X,), (Y,))[1], np.cos(X) * Y)
    with pytest.raises(TypeError, match="plain values"):
        jt.jvp(from_read, (X,), (Y,))


def test_a_wrong_gradient_shape_names_the_argument():
    function = with_rule(lambda self, g: (None, g, g), lambda self, n, x, bias: x + bias)
    with pytest.raises(ValueError, match=r"shape \(3,\) for .* shape \(\), argument 2 \(`bias`\)"):
        jt.grad(lambda bias: function(1, jt.array(X), bias).sum())(1.0)
