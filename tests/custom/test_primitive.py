import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.special
from helpers import assert_close, run_script

import hatchgrad as jt

X = np.array([0.3, -0.8, 1.1])


def make_logsumexp(**options):
    calls = []

    @jt.primitive(**options)
    def logsumexp(x, label, scale=1.0):
        """Its docstring."""
        calls.append(label)
        return scipy.special.logsumexp(x * scale)

    jt.defvjp(
        logsumexp, lambda ans, x, label, scale=1.0: lambda g: g * scale * np.exp(x * scale - ans)
    )
    return logsumexp, calls


def test_without_an_output_rule_it_runs_at_once_and_only_once():
    logsumexp, calls = make_logsumexp()
    x = jt.array(X)
    y = logsumexp(x, "passed", scale=2.0)
    assert calls == ["passed"] and y.shape == () and logsumexp.__doc__ == "Its docstring."
    assert_close(jt.grad(y, x), 2 * scipy.special.softmax(2 * X))
    assert y.item() == logsumexp(X, "plain", 2.0) and calls == ["passed", "plain"]


def test_with_an_output_rule_it_is_lazy():
    logsumexp, calls = make_logsumexp(output=lambda x, *_, **__: ((), x.dtype))
    y = logsumexp(jt.array(X), "late")
    assert calls == []
    assert_close(y, scipy.special.logsumexp(X))


def test_every_transform_follows_from_defvjp():
    logsumexp, _ = make_logsumexp()
    jt.testing.check_grads(lambda x: logsumexp(x, None, scale=0.5), (X,), order=3)
    batch = np.stack([X, 2 * X])
    assert_close(
        jt.vmap(jt.grad(logsumexp), (0, None))(batch, None), scipy.special.softmax(batch, 1)
    )


def test_sizes_may_depend_on_values_and_results_may_be_tuples():
    @jt.primitive
    def positive(x):
        return x[x > 0], np.flatnonzero(x > 0)

    positive.defvjp(lambda ans, x: lambda g: np.bincount(ans[1], g[0], len(x)))
    assert_close(jt.grad(lambda x: (positive(x)[0] ** 2).sum())(X), 2 * X * (X > 0))
    with pytest.raises(ValueError, match=r"positive.*shape"):
        jt.vmap(positive)(np.stack([X, -X]))[0].sync()


def test_defjvp_and_def_linear():
    convolve = jt.primitive(scipy.signal.convolve)
    jt.def_linear(convolve)
    jt.testing.check_grads(convolve, (X, X[:2]))
    cube = jt.primitive(lambda x: np.asarray(x) ** 3)
    jt.defjvp(cube, lambda g, ans, x: 3 * g * x**2)
    jt.testing.check_grads(cube, (X,))
    scale = jt.primitive(lambda k, x: k * np.asarray(x))
    scale.defjvp("same", argnums=[1])
    assert_close(jt.jvp(lambda x: scale(3, x), (X,), (X,))[1], 3 * X)


def test_a_missing_rule_raises_and_none_is_zero():
    product = jt.primitive(lambda x, y, z=1: x * y * z)
    with pytest.raises(NotImplementedError, match="no backward rule"):
        jt.grad(product)(2.0, 3.0)
    product.defvjp(None, lambda ans, x, y, z=1: lambda g: g * x * z)
    assert [g.item() for g in jt.grad(product, (0, 1))(2.0, 3.0)] == [0, 2]
    with pytest.raises(NotImplementedError, match="keyword"):
        jt.grad(lambda z: product(2.0, 3.0, z=z))(1.0).sync()
    with pytest.raises(ValueError, match="has a rule already"):
        jt.defvjp(np.sin, None)


def test_a_ufunc_without_a_rule_computes_and_raises_in_a_gradient():
    x = jt.array(X)
    y = scipy.special.struve(2, x)
    assert_close(y, scipy.special.struve(2, X))
    with pytest.raises(NotImplementedError, match="struve"):
        jt.grad(y, x)


def test_a_ufunc_can_be_given_a_rule():
    script = """
        from scipy.special import jv, jvp
        jt.defvjp(jv, None, lambda ans, v, x: lambda g: g * (jv(v - 1, x) - jv(v + 1, x)) / 2)
        orders, x = np.array([[0.0], [2.0]]), np.array([0.5, 1.5, 4.0])
        hessian = jt.hessian(lambda x: jv(orders, x).sum())(x)
        np.testing.assert_allclose(hessian, np.diag(jvp(orders, x, 2).sum(0)), 1e-12)
        jt.testing.check_grads(jt.vmap(lambda x: jv(1, x)), (x,), order=3)
    """
    assert run_script(script) == ""


def test_a_wrong_gradient_shape_names_the_argument():
    shifted = jt.primitive(lambda x, bias: x + bias)
    shifted.defvjp(None, lambda ans, x, bias: lambda g: g)
    with pytest.raises(ValueError, match=r"shape \(3,\) for .* shape \(\), argument 1 \(`bias`\)"):
        jt.grad(lambda bias: shifted(np.ones(3), bias).sum())(1.0).sync()


def counted_linear(function):
    calls = []

    @jt.primitive
    def linear(*args):
        calls.append(args)
        return function(*args)

    jt.def_linear(linear)
    return linear, calls


@pytest.mark.parametrize(
    ("function", "most_calls"),
    [(np.cumsum, 2), (lambda x: scipy.signal.lfilter([1.0], [1.0, -1.0], x), 203)],
    ids=["recorded", "compiled code"],
)
def test_a_linear_primitive_is_transposed(function, most_calls):
    running_sum, calls = counted_linear(function)
    x, weights = np.random.default_rng(0).normal(size=(2, 200))
    gradient = jt.grad(lambda x: running_sum(x) @ weights)(x)
    assert_close(gradient, np.cumsum(weights[::-1])[::-1], atol=1e-13)
    assert len(calls) <= most_calls


@pytest.mark.parametrize("function", [np.outer, scipy.signal.convolve])
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_a_bilinear_primitive_has_every_derivative(function, unit):
    product, _ = counted_linear(function)
    jt.testing.check_grads(product, (X * unit, X[:2] + unit))
    jt.testing.check_grads(jt.vmap(product, (0, None)), (np.stack([X, X**2]) * unit, X[:2]), 1)


def test_the_compiled_transpose_of_a_linear_primitive_sees_what_its_forward_sees():
    matrix = np.eye(3)
    product, _ = counted_linear(lambda x: matrix @ x)
    both = jt.compile(jt.value_and_grad(lambda x: product(x).sum()))
    for _ in range(3):
        matrix[0] += X
        value, gradient = both(X)
        assert_close(value, (matrix @ X).sum())
        assert_close(gradient, matrix.sum(0))


def by_elements(x):
    sums = np.zeros(3)
    for i in range(3):
        sums[i] = x[: i + 1].sum()
    return sums


@pytest.mark.parametrize(
    "function",
    [
        by_elements,
        lambda x: [x[0], x[0] + x[1], x.sum()],
        lambda x: jt.array(np.tri(3)) @ x,
        lambda x: jt.cumsum(jt.array(x), 0).numpy(),
        lambda x: jt.cumsum(jt.array(x), 0).data,
        lambda x: scipy.sparse.csr_array(np.tri(3)) @ x,
    ],
)
def test_no_way_out_of_the_recording_loses_a_linear_primitives_gradient(function):
    running_sum, _ = counted_linear(function)
    assert_close(jt.grad(lambda x: running_sum(x) @ X)(X), X @ np.tri(3))


def test_a_linear_primitive_is_transposed_in_a_loop():
    running_sum, _ = counted_linear(np.cumsum)
    gradient = jt.grad(lambda x: jt.fori_loop(0, 3, lambda _, c: running_sum(c), x).sum())(X)
    assert_close(gradient, np.linalg.matrix_power(np.tri(3), 3).sum(0))
