"""Higher orders and forward mode from callbacks that know nothing of recording."""

import math

import numpy
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from helpers import assert_close, numeric_gradient, unary_op, weighted

import hatchgrad as jt

X = numpy.array([0.3, -0.8, 1.1])
MATRIX = numpy.array([[2.0, 0.3, -0.4], [0.1, 1.5, 0.2], [0.5, -0.3, 1.8]])


def transposed(x):
    return numpy.swapaxes(x, -1, -2)


def inv(x):
    def forward_code(np, data):
        np.copyto(data["outputs"][0], np.linalg.inv(data["inputs"][0]))

    def backward_code(np, data):
        (y,), (out,) = data["f_outputs"], data["outputs"]
        np.einsum("...ji,...jk,...lk->...il", y, data["dout"], y, out=out)
        out *= -1

    return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_code])


def cholesky(x):
    def forward_code(np, data):
        data["outputs"][0][:] = np.linalg.cholesky(data["inputs"][0])

    def backward_code(np, data):
        (lower,), (out,) = data["f_outputs"], data["outputs"]
        phi = np.tril(np.matmul(transposed(lower), data["dout"]))
        np.einsum("...ii->...i", phi)[...] /= 2
        half = np.linalg.solve(transposed(lower), phi)
        whole = np.linalg.solve(transposed(lower), transposed(half))
        np.add(whole, transposed(whole), out=out)
        out[...] = out / 2

    x = x @ x.mT
    return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_code])


def qr(x):
    def forward_code(np, data):
        for out, factor in zip(data["outputs"], np.linalg.qr(data["inputs"][0])):
            np.copyto(out, factor)

    def backward_code(np, data):
        (q, r), dout, n = data["f_outputs"], data["dout"], data["dout"].shape[-1]
        shape = np.concatenate((np.ones(q.ndim - 2, dtype=int), (n, n)))
        eye, right = np.reshape(np.eye(n), shape), np.zeros(q.shape)
        m = r @ transposed(dout) if data["out_index"] else -transposed(dout) @ q
        mirrored = np.tril(m) + transposed(np.tril(m)) - m * eye
        if data["out_index"] == 0:
            right += dout
        right += q @ mirrored
        np.copyto(transposed(data["outputs"][0]), np.linalg.solve(r, transposed(right)))

    q, r = jt.numpy_code([x.shape] * 2, [x.dtype] * 2, [x], forward_code, [backward_code])
    return q * 2 + r


def cumsum(x):
    def forward_code(np, data):
        np.cumsum(data["inputs"][0], axis=-1, out=data["outputs"][0])

    def backward_code(np, data):
        (out,), dout = data["outputs"], data["dout"]
        out[..., -1] = dout[..., -1]
        for i in range(out.shape[-1] - 2, -1, -1):
            out[..., i] = out[..., i + 1] + dout[..., i]

    return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_code])


@pytest.mark.parametrize("op", [inv, cholesky, qr, cumsum])
@pytest.mark.parametrize("a", [MATRIX, numpy.stack([MATRIX, MATRIX.T + 1])], ids=["one", "stack"])
def test_jittor_style_callbacks_give_hessians_and_jvps(op, a):
    def loss(x):
        return weighted(jt.sin(op(jt.array(x))))

    direction = numpy.cos(numpy.arange(a.size)).reshape(a.shape)
    differences = numeric_gradient(lambda x: (jt.grad(loss)(x) * direction).sum(), a)
    assert_close(numpy.tensordot(jt.hessian(loss)(a), direction, a.ndim), differences, 1e-8)
    assert_close(
        jt.jvp(loss, (a,), (direction,))[1], numpy.vdot(numeric_gradient(loss, a), direction), 1e-8
    )
    jt.testing.check_grads(op, (a,), order=2)


def test_a_first_order_gradient_is_not_recorded():
    seen = []
    op = unary_op(numpy.sin, lambda np, g, x, y: seen.append((np, type(g))) or g * np.cos(x))
    assert_close(jt.grad(lambda x: op(x).sum())(X), numpy.cos(X))
    assert seen == [(numpy, numpy.ndarray)]


def through_views(np, g, x, y):
    result = np.zeros((2, 3))
    row = result[1]
    result.T[::-1, 1][::-1] = g * x
    result.reshape(-1)[3:] *= 3
    left, _ = np.split(result, [2], axis=1)
    left[1] += 0
    return row * x


def with_masks(np, g, x, y):
    result = np.zeros_like(g)
    result[x > 0] = (g * x**2)[x > 0] * 3
    result[~(x > 0)] += 3 * g[x <= 0] * x[x <= 0] ** 2
    return result if x[0] > 0 else -result


def with_scalars(np, g, x, y):
    first = total = x[0] * x[0]
    total += 1
    return 3 * g * np.array([first, x[1] ** 2, np.square(x[2])]) * np.float64(1) + 0 * total * g


def with_where_keyword(np, g, x, y):
    ratio = np.divide(y, x, out=np.ones(3), where=x != 0)
    scratch = np.empty(3)
    scratch[:] = 0
    np.add.at(scratch, [0, 1, 2] * 3, np.tile(ratio, 3))
    return g * scratch


@pytest.mark.parametrize("backward", [through_views, with_masks, with_scalars, with_where_keyword])
def test_numpys_mutation_and_aliasing_are_recorded_faithfully(backward):
    cube = unary_op(lambda x: x**3, backward)
    assert_close(jt.grad(lambda x: cube(x).sum())(X), 3 * X**2)
    assert_close(jt.hessian(lambda x: cube(x).sum())(X), numpy.diag(6 * X))
    assert_close(jt.jvp(cube, (X,), (X,))[1], 3 * X**3)


def test_what_depends_on_no_standin_is_an_ordinary_value():
    def backward(np, g, x, y):
        matrix = scipy.linalg.inv(np.eye(3) * 0.5)
        return g * x * float(np.ones(2).sum()) @ matrix / numpy.asarray(np.full(3, 2.0)).tolist()[0]

    assert_close(
        jt.hessian(lambda x: unary_op(numpy.square, backward)(x).sum())(X), 2 * numpy.eye(3)
    )


def forward_code(np, data):
    data["outputs"][0][...] = data["saved"]["y"] = np.exp(data["inputs"][0])


def backward_of(rule):
    def backward_code(np, data):
        data["outputs"][0][...] = rule(data, data["dout"], data["f_outputs"][0])

    return backward_code


FOLLOWED = {
    "scipy": lambda data, g, y: scipy.linalg.solve(numpy.eye(3), g * y),
    "module-level asarray": lambda data, g, y: g * numpy.asarray(y),
    "float": lambda data, g, y: g * [float(value) for value in y],
    "item": lambda data, g, y: g * y.tolist(),
    "function without a rule": lambda data, g, y: g * numpy.interp(y, [0, 9], [0, 9]),
    "scipy.stats": lambda data, g, y: g * y * scipy.stats.norm.pdf(0 * y) * (2 * math.pi) ** 0.5,
    "math": lambda data, g, y: g * numpy.array([math.exp(math.log(value)) for value in y]),
    "a real array": lambda data, g, y: numpy.multiply(g, y, out=numpy.empty(len(y))),
}


@pytest.mark.parametrize("rule", FOLLOWED.values(), ids=FOLLOWED)
def test_a_rule_is_followed_as_any_code_is(rule):
    def op(x):
        return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_of(rule)])

    def total(x):
        return op(x).sum()

    assert_close(jt.hessian(total)(X), numpy.diag(numpy.exp(X)))
    assert_close(jt.compile(jt.hessian(total))(X), numpy.diag(numpy.exp(X)))
    assert_close(jt.jvp(op, (X,), (X,))[1], X * numpy.exp(X))
    assert_close(jt.grad(lambda x: jt.hessian(total)(x).sum())(X), numpy.exp(X))


WAYS_OUT = {
    "compiled code": lambda data, g, y: g * numpy.frombuffer(y.tobytes()),
    "saved": lambda data, g, y: g * data["saved"]["y"],
    "saved.get": lambda data, g, y: g * data["saved"].get("y"),
    "branch on dout": lambda data, g, y: g * y if numpy.any(g) else 0,
    "size from dout": lambda data, g, y: g * y + g[g > 1e9].sum(),
    "read through jt": lambda data, g, y: g * jt.array(y).data,
}


@pytest.mark.parametrize("rule", WAYS_OUT.values(), ids=WAYS_OUT)
def test_leaving_the_graph_raises_and_another_rule_mends_it(rule):
    def op(x, **rules):
        return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_of(rule)], **rules)

    def jvp_code(np, data):
        data["outputs"][0][...] = data["tangents"][0] * data["saved"]["y"]

    class Wrapped(jt.Function):
        def execute(self, x):
            self.y = op(x)
            return self.y

        def grad(self, g):
            return g * self.y

    assert_close(jt.grad(lambda x: op(x).sum())(X), numpy.exp(X))
    assert_close(
        jt.jacobian(lambda x: op(x[[0, 0, 0]]))(X[:1]), numpy.exp(X[0]) * numpy.ones((3, 1))
    )
    for derivative in (
        lambda: jt.hessian(lambda x: op(x).sum())(X),
        lambda: jt.jvp(op, (X,), (X,)),
    ):
        with pytest.raises(TypeError, match=r"jvp=.*Function") as caught:
            derivative()
        assert __file__ in str(caught.value) + "".join(caught.value.__notes__)
    assert_close(jt.jvp(lambda x: op(x, jvp=jvp_code), (X,), (X,))[1], X * numpy.exp(X))
    assert_close(jt.hessian(lambda x: Wrapped.apply(x).sum())(X), numpy.diag(numpy.exp(X)))


@pytest.mark.parametrize(
    "rule",
    [
        lambda np, g, x, y: np.clip(g, -1, 1),
        lambda np, g, x, y: np.where(g > 0, g, 0),
        lambda np, g, x, y: g * g,
    ],
)
def test_forward_mode_refuses_a_backward_that_is_not_linear(rule):
    with pytest.raises(TypeError, match="dout"):
        jt.jvp(unary_op(numpy.positive, rule), (X,), (X,))


def two_results(np, data):
    (x, y, n), (first, second) = data["inputs"], data["outputs"]
    first[...] = np.sin(x) * y**n
    second[...] = np.sum(x * np.conj(x)) * y


@pytest.mark.parametrize("backward", ["auto", "numeric"])
@pytest.mark.parametrize("x", [X, X * (1 + 0.5j)], ids=["real", "complex"])
def test_rules_derived_from_the_forward(backward, x):
    def op(x, y):
        return jt.numpy_code(
            [x.shape, ()], [x.dtype] * 2, [x, y, numpy.array(2)], two_results, backward
        )

    jt.testing.check_grads(op, (x, 0.7), order=2)
    jt.testing.check_grads(jt.vmap(op, (0, None)), (numpy.stack([x, -2 * x]), 0.7), order=1)


def test_numeric_rules_work_through_scipy():
    bessel = unary_op(lambda x: scipy.special.jv(1, numpy.asarray(x)), "numeric")
    assert_close(jt.grad(lambda x: bessel(x).sum())(X), scipy.special.jvp(1, X), 1e-9)
    assert_close(
        jt.hessian(lambda x: bessel(x).sum())(X), numpy.diag(scipy.special.jvp(1, X, 2)), 1e-6
    )


def test_a_jvp_alone_gives_reverse_mode_too():
    def jvp_code(np, data):
        assert data["tangents"][1] is None
        data["outputs"][0][...] = data["tangents"][0][::-1] * data["f_outputs"][0]

    def op(x):
        return jt.numpy_code(
            x.shape,
            x.dtype,
            [x[::-1], X],
            lambda np, data: np.exp(data["inputs"][0][::-1], out=data["outputs"][0]),
            jvp=jvp_code,
        )

    jt.testing.check_grads(op, (X,), order=2)
