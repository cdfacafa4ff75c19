"""Random expressions and index forms against NumPy."""

import numpy as np
from helpers import assert_close
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import hatchgrad as jt

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)

UNARY = [
    np.sin,
    np.cos,
    np.tanh,
    np.negative,
    lambda x: np.exp(-x * x),
    lambda x: np.log(x * x + 1),
    lambda x: x * 0.5 + 1,
    lambda x: x.sum(),
    lambda x: x - x.sum(-1, keepdims=True) * 0.25,
    np.flip,
    lambda x: np.cumsum(x).reshape(x.shape) * 0.2,
    lambda x: x.T.ravel().reshape(x.shape),
    lambda x: x[None],
]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.logaddexp,
    lambda x, y: x / (2 + y * y),
    lambda x, y: np.where(x > 100, x, y),
]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 3), st.integers(0, 9)),
    min_size=1,
    max_size=12,
)


def run_program(program, values):
    values = list(values)
    for function, back, other in program:
        x, y = values[-1 - back % len(values)], values[other % len(values)]
        values.append(function(x) if function in UNARY else function(x, y))
    return values[-1] + values[-2]


@seeded
@given(
    PROGRAMS,
    arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4),
    st.booleans(),
)
def test_random_expressions(program, shapes, is_lazy):
    rng = np.random.default_rng(0)
    inputs, directions = (
        [np.asarray(rng.uniform(-1, 1, shape)) for shape in shapes.input_shapes] for _ in "xd"
    )
    up, down = (
        run_program(program, [x + h * d for x, d in zip(inputs, directions)]) for h in (1e-6, -1e-6)
    )
    with jt.flag_scope(lazy_execution=is_lazy):
        value, tangent = jt.jvp(lambda *xs: run_program(program, xs), inputs, directions)
        gradients = jt.grad(lambda xs: run_program(program, xs).sum())(inputs)
    assert_close(value, run_program(program, inputs), 1e-12, 1e-13)
    assert_close(tangent, (up - down) / 2e-6, 1e-6, 1e-6)
    assert_close(
        sum(np.vdot(g.data, d) for g, d in zip(gradients, directions)),
        tangent.data.sum(),
        1e-10,
        1e-10,
    )


@seeded
@given(st.data(), st.sampled_from([*BINARY[:3], np.divide, np.less, np.maximum]))
def test_random_promotions(data, ufunc):
    dtypes = st.sampled_from(["i1", "u1", "i4", "u8", "i8", "f2", "f4", "f8", "c8"])
    x = np.array([1, 2, 3], data.draw(dtypes))
    y = data.draw(
        st.sampled_from([2, 2.5, 1j, True])
        | dtypes.map(lambda d: np.array([3, 2, 1], d))
        | dtypes.map(lambda d: np.dtype(d).type(2))
    )
    np.testing.assert_array_equal(ufunc(jt.array(x), y).data, ufunc(x, y), strict=True)


@st.composite
def shapes_and_keys(draw):
    shape, key, axis = draw(SHAPES), [], 0
    picked = draw(st.sampled_from([(), (2,), (3, 2), (0,)]))
    while axis < len(shape) and draw(st.integers(0, 6)):
        size, kind = shape[axis], draw(st.sampled_from("isssnaame"))
        if kind == "i" and size:
            key.append(draw(st.integers(-size, size - 1)))
        elif kind == "a" and size:
            key.append(
                draw(
                    arrays.arrays(
                        np.intp,
                        picked[draw(st.integers(0, 1)) :],
                        elements=st.integers(-size, size - 1),
                    )
                )
            )
        elif kind == "m":
            key.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += key[-1].ndim - 1
        elif kind == "n":
            key.append(None)
            axis -= 1
        elif kind == "e" and not any(item is ... for item in key):
            key.append(...)
            axis = draw(st.integers(axis, len(shape))) - 1
        else:
            key.append(draw(st.slices(size)))
        axis += 1
    return shape, tuple(key)


@settings(seeded, max_examples=1500)
@given(shapes_and_keys(), st.booleans())
def test_random_index_forms(case, as_vars):
    shape, key = case
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    own_key = tuple(
        jt.array(item) if as_vars and isinstance(item, np.ndarray) else item for item in key
    )
    try:
        expected = x[key]
    except IndexError:
        with np.testing.assert_raises(IndexError):
            jt.array(x)[own_key].sync()
        return
    weights = np.arange(1.0, 1 + expected.size).reshape(expected.shape)
    var, scattered, stored = jt.array(x), np.zeros(shape), x.copy()
    np.add.at(scattered.reshape(-1), (x - 1).astype(int)[key], weights)
    assert_close(var[own_key], expected)
    assert_close(jt.grad(var[own_key] * weights, var), scattered)

    stored[key] = -weights
    value, target = jt.array(-weights), var.copy()
    target[own_key] = value
    assert_close(target, stored)
    by_var, by_value = jt.grad(target, [var, value])
    assert_close(by_var, stored > 0)
    assert_close(by_value, np.isin(-weights, stored))
