"""`jt.testing`, `check_finite` and `op_hook`."""

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt
from hatchgrad.testing import assert_no_leaks, check_function, check_grads

RNG = np.random.default_rng(0)
A, V = RNG.uniform(1, 2, (3, 3)) + 2 * np.eye(3), RNG.uniform(1, 2, 3)


def custom(name, forward, *rules):
    """An op from `forward(*inputs)` and, per input, `rule(dout, out_index, *inputs, *outputs)`."""

    def op(*inputs):
        examples = forward(
            *(
                np.ones(x.shape, x.dtype) + np.eye(*x.shape[-1:] * 2, dtype=x.dtype)[0]
                if x.ndim < 2
                else np.eye(*x.shape, dtype=x.dtype)
                for x in inputs
            )
        )

        def forward_code(np, data):
            data["outputs"][:] = forward(*data["inputs"])

        def backward_of(rule):
            def backward_code(np, data):
                gradient = rule(
                    data["dout"], data["out_index"], *data["inputs"], *data["f_outputs"]
                )
                if gradient is not None:
                    data["outputs"][0][...] = gradient

            return backward_code

        shapes, dtypes = [y.shape for y in examples], [y.dtype for y in examples]
        return jt.numpy_code(
            shapes, dtypes, inputs, forward_code, list(map(backward_of, rules)), name=name
        )

    return op


def solve(to_b):
    def to_a(g, j, a, b, x):
        return -np.outer(np.linalg.solve(a.T, g), x)

    return custom("my_solve", lambda a, b: [np.linalg.solve(a, b)], to_a, to_b)


def with_transpose(back):
    return custom(
        "pair", lambda a: [a * 2, a.T * a.T], lambda g, j, a, *_: 2 * a * back(g) if j else 2 * g
    )


def variance(centred):
    return custom(
        "variance", lambda x: [np.asarray(x.var())], lambda g, j, x, y: g * 2 * centred(x) / x.size
    )


def divide(to_divisor):
    return custom(
        "divide",
        lambda a, d: [a / d],
        lambda g, j, a, d, y: g / d,
        lambda g, j, a, d, y: to_divisor(g, a, d).sum(0),
    )


def square(slope):
    return custom("square", lambda z: [z * z], lambda g, j, z, y: slope(g, z))


PLANTED = {
    "zero for b": (
        solve,
        lambda g, j, a, b, x: np.linalg.solve(a.T, g),
        lambda g, j, a, b, x: 0 * g,
        (A, V),
        "my_solve.*input 1, out_index 0",
    ),
    "missing transpose": (
        with_transpose,
        np.transpose,
        lambda g: g,
        (A,),
        "pair.*input 0, out_index 1",
    ),
    "variance": (
        variance,
        lambda x: x - np.mean(x),
        lambda x: x - x / np.sum(x),
        (V,),
        "variance.*input 0",
    ),
    "divisor": (
        divide,
        lambda g, a, d: -g * a / d**2,
        lambda g, a, d: g * a / d,
        (A, V),
        "divide.*input 1",
    ),
    "missing conjugate": (
        square,
        lambda g, z: 2 * g * np.conj(z),
        lambda g, z: 2 * g * z,
        (V * (1 + 1j),),
        "square.*input 0",
    ),
    "never written": (square, lambda g, z: 2 * g * z, lambda g, z: None, (V,), "square.*input 0"),
}


@pytest.mark.parametrize("single", [False, True], ids=["double", "single"])
@pytest.mark.parametrize("modes", [("fwd", "rev"), ("rev",)])
@pytest.mark.parametrize(
    ("make", "right", "wrong", "args", "blamed"), PLANTED.values(), ids=PLANTED
)
def test_a_planted_error_is_caught_and_pointed_at(make, right, wrong, args, blamed, modes, single):
    def surrounded(rule):
        innocent = unary_op(np.sin, lambda np, g, x, y: g * np.conj(np.cos(x)), name="innocent")
        return lambda *xs: [
            innocent(y * 0.1) for y in make(rule)(*(x + 0.1 * innocent(x) for x in xs))
        ]

    args = [x.astype("c8" if x.dtype.kind == "c" else "f4") if single else x for x in args]
    check_grads(surrounded(right), args, modes=modes)
    with pytest.raises(AssertionError, match=rf"at fault is {blamed}.*worst element \(") as caught:
        check_grads(surrounded(wrong), args, modes=modes)
    assert "innocent" not in str(caught.value)


def test_the_worst_element_is_the_wrong_one():
    slip = unary_op(
        np.sin, lambda np, g, x, y: g * np.cos(x) * (1 + 0.001 * (np.arange(9) == 5).reshape(3, 3))
    )
    with pytest.raises(AssertionError, match=r"argument 1.*worst element \(1, 2\)"):
        check_grads(lambda n, x: slip(x) * n, (2, A))


def test_an_error_of_second_order_only_is_caught():
    # Right for a gradient, but the value that it rounds is a constant to the next one.
    op = unary_op(np.sin, lambda np, g, x, y: g * np.round(np.cos(x), 14))
    check_grads(op, (V,), order=1)
    with pytest.raises(AssertionError, match="over"):
        check_grads(op, (V,), order=2)


def test_a_wrong_function_or_jvp_is_blamed_and_a_detach_is_suggested():
    wrong = type(
        "Wrong", (jt.Function,), {"execute": lambda self, x: x * 3, "grad": lambda self, g: g}
    )
    with pytest.raises(AssertionError, match="at fault is Wrong"):
        check_grads(wrong.apply, (V,))
    bad_jvp = unary_op(np.negative, lambda np, g, x, y: -g, jvp=lambda np, data: None, name="lazy")
    with pytest.raises(AssertionError, match=r"(?s)fwd derivative.*at fault is lazy"):
        check_grads(bad_jvp, (V,))
    with pytest.raises(AssertionError, match="detach"):
        check_grads(lambda x: x * x.detach(), (V,))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_steps_and_tolerances_follow_the_scale(scale):
    check_grads(lambda x: np.log(x).sum() * scale, (V * scale,))
    with pytest.raises(AssertionError):
        check_grads(unary_op(np.square, lambda np, g, x, y: 2.01 * g * x), (V * scale,), order=1)


def test_check_function():
    def right(dout, x, y):
        return dout * y, (dout * x).sum(0)

    shapes = [(2, 3), (3,)]
    check_function(jt.multiply, np.multiply, right, shapes)
    check_function(jt.log, np.log, lambda dout, x: dout / x, (4,), (1, 2), "float32")
    check_function(jt.arctan2, lambda y, x: np.arctan2(y, x), in_range=(1, 2))
    with pytest.raises(AssertionError, match="result 0 differs"):
        check_function(jt.add, np.multiply, right, shapes)
    with pytest.raises(AssertionError, match=r"reference backward does not match.*input 1"):
        check_function(jt.multiply, np.multiply, lambda g, x, y: (g * y, g.sum(0)), shapes)
    broken = unary_op(np.exp, lambda np, g, x, y: g * x)
    with pytest.raises(AssertionError, match="gradient 0 differs"):
        check_function(broken, np.exp, lambda dout, x: dout * np.exp(x))
    with pytest.raises(AssertionError, match="at fault"):
        check_function(broken, np.exp)


def test_assert_no_leaks():
    hoard = []
    assert_no_leaks(lambda: jt.grad(np.sum)(V).sync(), iterations=200)
    with pytest.raises(AssertionError, match="hold_vars grew"):
        assert_no_leaks(lambda: hoard.append(jt.ones(1)), iterations=20)
    with pytest.raises(AssertionError, match="RSS grew"):
        assert_no_leaks(lambda: hoard.append(b"x" * (100 << 20)), iterations=2, warmup=0)


def line_of(function):
    return f"{__file__}:{function.__code__.co_firstlineno + 1}"


def test_check_finite_names_the_first_op_and_its_line():
    def logarithm(x):
        return np.log(x - 5)

    def root(x):
        return np.sqrt(x * 0)

    x = jt.array(V)
    with jt.flag_scope(check_finite=1):
        assert_close(jt.array([np.inf]) + 1, [np.inf])  # not made here
        forward, backward, mapped = np.exp(logarithm(x)), jt.grad(root(x), x), jt.vmap(logarithm)(x)
        callback = unary_op(lambda x: x * np.nan, name="spoiler")(x)
    for var, message in (
        (forward, f"log, built at {line_of(logarithm)}"),
        (mapped, f"log, built at {line_of(logarithm)}"),
        (backward, f"derivative of sqrt, built at {line_of(root)}"),
        (callback, "spoiler, built at"),
    ):
        for _ in range(2):
            with pytest.raises(FloatingPointError) as caught:
                var.sync()
            assert message in str(caught.value)
    assert np.isnan(logarithm(x).data).all()


def test_op_hook_shows_each_op_as_it_runs():
    seen, x = [], jt.array(V)
    y = unary_op(np.exp, name="grow")(jt.sin(x) * x)
    with jt.op_hook(
        lambda name, inputs, outputs: seen.append((name, inputs, jt.array(outputs[0]) + 0))
    ):
        y.sync()
    (y + 1).sync()
    assert [name for name, _, _ in seen] == ["sin", "multiply", "grow"]
    assert_close([*seen[1][1], seen[1][2]], [np.sin(V), V, np.sin(V) * V])


def offset_sine(sign, offset):
    op = unary_op(np.sin, lambda np, g, x, y: sign * g * np.cos(x), name="sine")
    return lambda x: op(x) + offset


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f4", 100), ("f4", 1e4), ("f4", 1e8), ("f8", 1e7), ("f8", 1e8)]
)
@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_a_large_constant_does_not_hide_a_wrong_rule(dtype, offset, mode):
    x = V.astype(dtype)
    check_grads(offset_sine(1, offset), (x,), order=1, modes=mode)
    for sign in (-1, 0, 1.3):
        with pytest.raises(AssertionError, match="does not match differences"):
            check_grads(offset_sine(sign, offset), (x,), order=1, modes=mode)


@pytest.mark.parametrize("offset", [1e13, 1e16, 1e30])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_says_when_no_step_can_tell(offset, sign):
    with pytest.raises(AssertionError, match="cannot tell" if sign > 0 else "check_grads"):
        check_grads(offset_sine(sign, offset), (V,), order=1)
    with pytest.raises(AssertionError, match="cannot tell"):
        check_function(lambda x: np.sin(x) + 1e30, lambda x: np.sin(x) + 1e30, np.multiply)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.floor(x) * 30, V),
        (lambda x: np.maximum(x, 3), V),
        (lambda x: jt.softmax(x).sum(), V),
        (lambda x: np.cos(x).sum(), 0 * V),
        (lambda x: ((x - 1) ** 2 + (x - 1) ** 3).sum() + 1, V**0),
        (lambda x: x.sum(), np.linspace(1, 2, 10**6)),
    ],
)
def test_a_derivative_that_is_zero_or_small_beside_the_value_passes(function, x, dtype):
    check_grads(function, (x.astype(dtype),), order=1)


def test_the_value_is_compared_with_that_on_plain_arrays():
    with pytest.raises(AssertionError, match=r"not the value .* plain arrays.*NumPy gives"):
        check_grads(lambda x: x * (3 if isinstance(x, jt.Var) else 2), (V,))
    x = V.copy()
    check_grads(lambda x: x.__imul__(2), (x,))
    assert_close(x, V)
