import collections
import itertools
import math
import pickle

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt

X = np.array([0.3, -0.8, 1.1])
A = np.arange(6.0).reshape(2, 3)


def forward_derivative(f):
    return lambda x: jt.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize(
    "cos",
    [np.cos, unary_op(np.cos, lambda np, g, x, y: -g * np.sin(x))],
    ids=["built-in", "callback"],
)
def test_derivatives_of_cos_through_the_fourth_in_every_mix(cos):
    for order in range(1, 5):
        for modes in itertools.product([jt.grad, forward_derivative], repeat=order):
            derivative = cos
            for mode in modes:
                derivative = mode(derivative)
            assert_close(derivative(0.7), math.cos(0.7 + order * math.pi / 2))


@pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product([jt.grad, forward_derivative], repeat=2))
)
def test_levels_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(2.0))(3.0).item() == 6


def test_containers_argnums_and_aux():
    Pair = collections.namedtuple("Pair", "w b")

    def loss(scale, params, other, *, shift):
        return scale * (
            params["pair"].w @ X + params["pair"].b + params["list"][0] * other
        ) + shift, {"note": "text"}

    params = {"pair": Pair(X, 2.0), "list": [jt.array(1.0)], "nothing": None}
    (value, aux), (by_params, by_other) = jt.value_and_grad(loss, (1, -1), has_aux=True)(
        3, params, 5.0, shift=1
    )
    assert (
        aux == {"note": "text"}
        and isinstance(by_params["pair"], Pair)
        and by_params["nothing"] is None
    )
    assert_close(
        [value, by_params["pair"].b, by_params["list"][0], by_other],
        [3 * (X @ X + 7) + 1, 3, 15, 3],
    )
    assert_close(by_params["pair"].w, 3 * X)
    assert jt.grad(loss, 0, has_aux=True)(3.0, params, 5.0, shift=1)[1] == aux


def test_vjp_and_jvp_over_containers():
    def f(x, scale):
        return {"scaled": x * scale, "count": (x > 0).sum(), "fixed": 2.0}, "aux"

    _, pullback, aux = jt.vjp(f, X, 2.0, has_aux=True)
    for factor in (1, 2):
        by_x, by_scale = pullback({"fixed": 1.0, "count": None, "scaled": X * factor})
        assert_close([*by_x, by_scale], factor * np.array([*(2 * X), X @ X]))
    _, tangent, _ = jt.jvp(f, (X, 2.0), (np.ones(3), 1), has_aux=True)
    assert_close([*tangent["scaled"], tangent["fixed"], tangent["count"]], [*(2 + X), 0, 0])
    assert aux == "aux"


def test_a_transform_works_under_no_grad_and_leaves_its_arguments_alone():
    def f(x):
        x *= x
        return x.sum()

    x = jt.array(X)
    with jt.no_grad():
        assert_close(jt.grad(f)(x), 2 * X)
    assert_close(x, X)
    assert_close(jt.grad(jt.grad(f)(x), x), [2, 2, 2])


def test_jacobian_has_the_outputs_axes_first_and_picks_the_cheaper_mode():
    def sizes_seen(f, x):
        shapes = []
        result = jt.jacobian(f)(x)
        with jt.op_hook(lambda name, inputs, outputs: shapes.append(outputs[0].size)):
            result.sync()
        return result, max(shapes)

    grid = np.linspace(0, 1, 500)
    tall, largest = sizes_seen(lambda x: np.sin(np.outer(grid, x)).sum(1), X)
    assert_close(tall, grid[:, None] * np.cos(np.outer(grid, X)))
    wide, largest_wide = sizes_seen(lambda x: np.stack([x.sum(), (x * x).sum()]), grid)
    assert_close(wide, [np.ones(500), 2 * grid])
    assert max(largest, largest_wide) < 500 * 500 / 10


def test_jacobian_and_hessian_over_containers():
    jacobian = jt.jacobian(lambda a, x: {"y": a @ x, "s": x.sum()}, (0, 1))(A, X)
    assert_close(jacobian["y"][0], np.einsum("ij,k->ijk", np.eye(2), X))
    assert_close(jacobian["y"][1], A)
    assert_close(jacobian["s"][0], np.zeros((2, 3)))
    hessian, aux = jt.hessian(lambda p: (p["a"] ** 2 * p["x"].sum(), p["a"] + 1), has_aux=True)(
        {"a": 3.0, "x": X}
    )
    assert_close(
        [hessian["a"]["a"], *hessian["a"]["x"], *hessian["x"]["a"], aux], [2 * X.sum(), *[6] * 6, 4]
    )
    assert_close(jt.jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))


def test_vmap_axes_and_nesting():
    assert_close(jt.vmap(np.dot, (1, None))(A.T, X), A @ X)
    assert_close(
        jt.vmap(jt.vmap(np.multiply, (None, 0)), (0, None), -1)(X, A[1]), np.outer(A[1], X)
    )
    varied, same, kept = jt.vmap(
        lambda p, *, y: (p["x"] * p["k"] + y, 7.0, X), ({"x": -1, "k": None},), (1, 0, None)
    )({"x": A, "k": 2}, y=X)
    assert_close(varied, 2 * A + X)
    assert_close([same, kept], [[7, 7, 7], X])
    assert_close(jt.vmap(jt.hessian(lambda x: (x**3).sum()))(A), [np.diag(6 * row) for row in A])
    assert jt.vmap(lambda x: jt.linalg.inv(x).sum())(np.zeros((0, 2, 2))).data.shape == (0,)


def test_vmap_keeps_stopped_gradients_stopped():
    def f(x):
        with jt.no_grad():
            fixed = x * 2
        return x * x.detach() + x * fixed + x * (x * 3).stop_grad()

    assert_close(jt.grad(lambda x: jt.vmap(f)(x).sum())(X), 6 * X)


@pytest.mark.parametrize("batched", [False, True])
def test_a_callback_is_looped_over_unless_batched_and_saved_follows(batched):
    shapes = []

    def forward(np, data):
        shapes.append(data["inputs"][0].shape)
        data["saved"]["slope"] = np.cos(data["inputs"][0])
        np.sin(data["inputs"][0], out=data["outputs"][0])

    def backward(np, data):
        assert data["saved"]["slope"].shape == data["dout"].shape
        data["outputs"][0][...] = data["dout"] * data["saved"]["slope"]

    def sin(x):
        return jt.numpy_code(x.shape, x.dtype, [x], forward, [backward], batched=batched)

    assert_close(jt.vmap(sin)(A), np.sin(A))
    assert shapes == ([(2, 3)] if batched else [(3,), (3,)])
    assert_close(jt.grad(lambda a: jt.vmap(sin)(a).sum())(A), np.cos(A))
    assert_close(jt.vmap(jt.vmap(jt.grad(sin)))(A), np.cos(A))
    assert_close(jt.vmap(jt.jacobian(sin))(A), [np.diag(row) for row in np.cos(A)])
    assert_close(jt.jacobian(jt.vmap(sin))(A).reshape(6, 6), np.diag(np.cos(A).ravel()))


@pytest.mark.parametrize(
    "escape",
    [
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x.numpy(),
        lambda x: x.data,
        lambda x: float(str(x[0])),
    ],
)
def test_an_implicit_conversion_inside_a_transform_raises(escape):
    for transformed in (
        jt.grad(lambda x: (x * escape(x * 2)).sum()),
        jt.vmap(lambda x: escape(x * X)),
    ):
        with pytest.raises(TypeError, match=r"test_transforms\.py"):
            transformed(X)
    assert np.size(escape(jt.array(X))) in (1, 3)  # outside, it just computes on the values


@pytest.mark.parametrize(
    "transform", [lambda f: f, jt.compile, lambda f: lambda x: jt.vmap(f)(np.array([x]))[0]]
)
def test_item_and_tolist_keep_the_gradient(transform):
    assert transform(jt.grad(lambda x: x.item() * x))(3.0).item() == 6
    assert_close(transform(jt.grad(lambda x: math.prod(x.tolist())))(X), X.prod() / X)


def test_reads_that_lose_no_gradient_are_allowed_in_grad():
    constant = jt.array(X)

    def f(x):
        position = np.searchsorted(np.sort(x), 0.0) + int(np.allclose(x, X))
        scale = np.asarray(constant)[0] + np.ma.median(x.detach()) + x.detach().numpy()[0]
        return x[position] * scale if x.sum() > 0 else 0

    assert_close(jt.grad(f)(X), [0, 0, 0.9])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: jt.grad(np.sin)(X), TypeError, r"grad: .*shape \(3,\)"),
        (lambda: jt.grad(np.sin)(1), TypeError, "int64"),
        (lambda: jt.grad(np.sin, 1)(1.0), TypeError, "argnums=1"),
        (lambda: jt.grad(np.sin, has_aux=True)(1.0), TypeError, "has_aux"),
        (lambda: jt.jvp(np.sin, X, X), TypeError, "tuples"),
        (lambda: jt.jvp(np.sin, (X,), (A,)), ValueError, "tangent has shape"),
        (lambda: jt.jvp(np.sin, (X,), (X, X)), ValueError, "structure"),
        (lambda: jt.vjp(np.sin, X)[1](1j * X), TypeError, "complex128"),
        (lambda: jt.jacobian(np.sin)(1j * X), TypeError, "no single Jacobian"),
        (lambda: jt.vmap(np.add)(X, A), ValueError, r"sizes \[2, 3\]"),
        (lambda: jt.vmap(np.sin, None)(X), ValueError, "at least one"),
        (lambda: jt.vmap(np.sin, 0, None)(X), ValueError, "out_axes"),
        (lambda: jt.vmap(lambda x: x if x > 0 else -x)(X), TypeError, "do not all agree"),
        (lambda: jt.vmap(lambda x: x[x > 0])(A), TypeError, "do not all agree"),
        (lambda: jt.vmap(3), TypeError, "not callable"),
    ],
)
def test_bad_use(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
