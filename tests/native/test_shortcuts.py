"""The glue's shortcuts for operators, subscripts and hooks do what NumPy does."""

import inspect
import itertools
import operator
import pickle

import kernels
import numpy as np
import pytest
from helpers import assert_close, counters, numeric_gradient, weighted

import hatchgrad as jt

OPERATORS = [
    *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b),
    *(lambda a, b: a**b, lambda a, b: -a * abs(b), lambda a, b: np.sin(a) + b),
    *(lambda a, b: np.maximum(a.real, b.real), lambda a, b: np.dot(a, b)),
    *(lambda a, b: a.real // b.real, lambda a, b: a.real % b.real),
]


def operands_from(x):
    number = float(x[1].real)
    tracked = [x[0], x[1:], x[2, ...], number, complex(x[0]), x[1:].real.astype(np.float32)]
    real = [np.array([0.5, 3]), np.array([2, 0.25], np.float32), np.array([1, 2]), np.array(1.5)]
    return [*tracked, *real, 2, 0.75, 1.5 + 1j, np.float64(1.5), np.float32(1.25), np.int64(3)]


def type_of(value):
    """Python's complex takes np.float64 for a float, which a tracked one does not copy."""
    kind = complex if isinstance(value, complex) else value.__class__
    return kind, np.asarray(value).dtype, np.shape(value)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_operators_give_numpys_types_and_values(dtype):
    def results(x):
        pairs = list(itertools.product(operands_from(x), repeat=2))
        values = [operate(a, b) for operate in OPERATORS for a, b in pairs]
        return values, [str(type_of(value)) for value in values]

    x = np.array([0.625, 1.25, 2.5], dtype)  # NumPy 2.0 fails to promote for the powers 0.5 and 2
    for _ in range(2):  # the first call of an op finds its kernel for the shortcuts
        (got, types), (expected, expected_types) = (
            jt.differentiable(results)(x + jt.zeros((), dtype)),
            results(x),
        )
        assert types == expected_types
        for own, other in zip(got, expected):
            np.testing.assert_allclose(
                jt.array(own).data,
                other,
                4 * np.finfo(np.result_type(other)).eps
                if np.result_type(other).kind in "fc"
                else 0,
            )


VIEWS = [
    *(lambda a: a, lambda a: a.T, lambda a: a[::-1, 1::2], lambda a: a.reshape(3, 8)[1:, ::-3]),
    *(lambda a: a.ravel()[2:20].reshape(6, 3), lambda a: a[None, 1:3, :][0], lambda a: a[1:, :3].T),
    lambda a: np.lib.stride_tricks.as_strided(a, (2, 3), (56, 8)),
]
OWNERS = {
    "tracked": lambda x: x * 1.0,
    "adopted": lambda x: operator.setitem(a := np.zeros((4, 6)), ..., x) or a,
    "in Fortran's order": lambda x: np.asfortranarray(x),
}


@pytest.mark.parametrize("own", OWNERS.values(), ids=OWNERS)
@pytest.mark.parametrize("view", VIEWS)
def test_reads_and_writes_through_views_reach_the_base(own, view):
    def f(x):
        a = own(x)
        if view is VIEWS[-1]:
            a = np.ascontiguousarray(a)
        v = view(a)
        v[0, -1] = v[1, np.int64(0)] * a[2, 3]
        v[-1, 1] = 0.5
        v[1] *= v[0, 1]
        v[:, 0] = v[::-1, 1] * a[0, 0]
        v[0, 1:] -= v[0, :-1]
        a[1, 1] += np.dot(v[0], v[1]) + (v @ v[0])[1] + (np.ones(len(v)) @ v)[0]
        v[1, :2] = np.array([0.25, 0.75])
        v[:2, 2] = a[3, 5]
        a[2] = a[0] * x[0] + x[1] * a[1]
        return weighted(a)

    x = np.random.default_rng(0).uniform(0.5, 1, (4, 6))
    value, gradient = jt.value_and_grad(f)(x)
    assert_close(value, f(x.copy()))
    assert_close(gradient, numeric_gradient(lambda x: f(x.copy()), x), 1e-8)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda a: a[2, 0], IndexError),
        (lambda a: a[0, -4], IndexError),
        (lambda a: a[0][2**70], (IndexError, OverflowError)),
        (lambda a: a[0, 0, 0], IndexError),
        (lambda a: a[0, ::0], ValueError),
        (lambda a: a[0] @ a[:, 0], ValueError),
        (lambda a: a[0] + a[:, 0], ValueError),
        (lambda a: operator.setitem(a, (0, 3), 1.0), IndexError),
        (lambda a: operator.setitem(a, 0, a[:, 0]), ValueError),
        (lambda a: operator.iadd(a[0], a), ValueError),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, jt.differentiable], ids=["Var", "tracked"])
def test_mistakes_raise_and_leak_nothing(wrap, mistake, error):
    x = jt.ones((2, 3), float)
    (x[0] @ x[0] + x[0]).sync()
    jt.clean()
    before = counters()
    with pytest.raises(error):
        wrap(mistake)(x)
    assert counters() == before and (x.data == 1).all()


def test_a_read_only_view_refuses_an_element():
    def f(x):
        view = x[1:]
        view.flags.writeable = False
        view[0] = x[0]

    with pytest.raises(ValueError, match="read-only"):
        jt.differentiable(f)(jt.ones(3))


def test_writing_an_element_keeps_what_belongs_to_the_var():
    named, captured = jt.zeros(2).name("w"), jt.zeros(2)
    shifted = jt.compile(lambda x: x + captured)
    shifted(np.zeros(2, np.float32))
    for value in (1.0, 2.0):
        named[0] = captured[1] = value
        assert_close(shifted(np.zeros(2, np.float32)), [0, value])
    assert named.name() == "w" and named.tolist() == [2, 0]


def test_a_number_that_overflows_warns_as_in_numpy():
    x = jt.ones(2, dtype=np.float16)
    x * 2.0
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert np.isinf((x * 1e6).data).all()


def test_numpy_code_still_looks_like_a_function():
    assert pickle.loads(pickle.dumps(jt.numpy_code)) is jt.numpy_code
    assert "vjp" in inspect.signature(jt.numpy_code).parameters
    assert jt.numpy_code.__doc__.startswith("Build a differentiable op")


@pytest.mark.parametrize(
    "kernel",
    [k for kind in kernels.KINDS.values() for k in kind.values()],
    ids=lambda k: k[0].__name__,
)
def test_the_benchmarks_kernels_on_small_inputs(kernel):
    small = [x[(slice(4),) * x.ndim] for x in kernel.arguments]

    def loss(arguments):
        return weighted(kernel.function(*[x.copy() for x in arguments]))

    value, gradients = jt.value_and_grad(loss)(small)
    assert_close(value, loss(small))
    assert_close(gradients[0], numeric_gradient(lambda x: loss([x, *small[1:]]), small[0]), 1e-7)
