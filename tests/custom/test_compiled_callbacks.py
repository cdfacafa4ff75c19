"""Callbacks that know only pointers, as C routines do, and the checkers on such ops."""

import ctypes

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt
from hatchgrad.testing import assert_no_leaks, check_grads


def by_pointer(array):
    """What C would find at the array's address."""
    copy = np.empty(array.shape, array.dtype)
    ctypes.memmove(copy.ctypes.data, array.ctypes.data, copy.nbytes)
    return copy


def put(out, values):
    values = np.array(values, out.dtype, order="C")
    ctypes.memmove(out.ctypes.data, values.ctypes.data, values.nbytes)


def forward(np, data):
    a, b = map(by_pointer, data["inputs"])
    put(data["outputs"][0], np.exp(a) * b)


def to_a(np, data):
    put(data["outputs"][0], by_pointer(data["dout"]) * by_pointer(data["f_outputs"][0]))


def to_b(np, data):
    put(data["outputs"][0], by_pointer(data["dout"]) * np.exp(by_pointer(data["inputs"][0])))


def vjp(np, data):
    partials = by_pointer(data["f_outputs"][0]), np.exp(by_pointer(data["inputs"][0]))
    for out, partial in zip(data["outputs"], partials):
        if out is not None:
            put(out, by_pointer(data["douts"][0]) * partial)


def jvp(np, data):
    partials = by_pointer(data["f_outputs"][0]), np.exp(by_pointer(data["inputs"][0]))
    terms = (by_pointer(t) * p for t, p in zip(data["tangents"], partials) if t is not None)
    put(data["outputs"][0], sum(terms))


def with_options(**options):
    return lambda a, b: jt.numpy_code(a.shape, a.dtype, [a, b], forward, **options)


def as_primitive(**options):
    op = jt.primitive(lambda a, b: np.exp(by_pointer(a)) * by_pointer(b), **options)
    op.defvjp(
        lambda ans, a, b: lambda g: by_pointer(g) * by_pointer(ans),
        lambda ans, a, b: lambda g: by_pointer(g) * np.exp(by_pointer(a)),
    )
    return op


OPS = {
    "backward": with_options(backward=[to_a, to_b]),
    "vjp": with_options(vjp=vjp),
    "both modes": with_options(vjp=vjp, jvp=jvp),
    "batched": with_options(vjp=vjp, jvp=jvp, batched=True),
    "numeric": with_options(backward="numeric"),
    "primitive": as_primitive(),
    "lazy primitive": as_primitive(output=lambda a, b: (a.shape, a.dtype), batched=True),
}
# Each takes a (3, 3) view of a (6, 6) array.
VIEWS = [
    lambda x: x[:3, :3] * 1,
    lambda x: x[:3, 3:],
    lambda x: x[::2, ::2].T,
    lambda x: x[:2:-1, ::-2],
    lambda x: np.broadcast_to(x[1, :3], (3, 3)),
    lambda x: np.broadcast_to(x[:3, 1:2], (3, 3)),
    lambda x: np.broadcast_to(x[2, 2], (3, 3)),
    lambda x: np.diagonal(x.reshape(2, 3, 2, 3), 0, 0, 2)[..., 1],
]
LOSSES = [
    lambda y: y.sum(),
    lambda y: (y.sum(0) ** 2).sum(),
    lambda y: (y.T * np.arange(9.0).reshape(3, 3)).sum(),
    lambda y: (np.concatenate([y, y[::-1]], 1) ** 2).sum(),
    lambda y: y.mean(1)[0] + np.trace(y),
]


def in_a_loop(f):
    return lambda x: jt.scan(lambda total, row: (total + f(row), None), 0.0, np.stack([x, x.T]))[0]


MODES = {
    "lazy": jt.value_and_grad,
    "eager": lambda f: jt.flag_scope(lazy_execution=0)(jt.value_and_grad(f)),
    "compiled": lambda f: jt.compile(jt.value_and_grad(f)),
    "looped": lambda f: jt.value_and_grad(in_a_loop(f)),
    "mapped": lambda f: lambda x: jt.vmap(jt.value_and_grad(f), 2)(np.stack([x, -x], 2)),
    "gradient of mapped": lambda f: jt.compile(
        jt.value_and_grad(lambda x: jt.vmap(f)(np.stack([x, x.T])).sum())
    ),
    "jacobian of mapped": lambda f: (
        lambda x: [
            jt.jacobian(lambda x: jt.vmap(lambda s: f(s * x))(np.array([1.0, 0.5])))(x[:, :])
        ]
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", OPS)
def test_a_callback_that_knows_only_pointers_gets_numpys_result(kind, mode):
    rng = np.random.default_rng(sum(map(ord, kind + mode)))
    for _ in range(12):
        first, second, loss = *rng.choice(VIEWS, 2), rng.choice(LOSSES)
        x = rng.uniform(-1, 1, (12, 6))[::2].T

        def through(op, first=first, second=second, loss=loss):
            return lambda y: loss(op(first(y), second(y)))

        reference = through(lambda a, b: np.exp(a) * b)
        got, expected = MODES[mode](through(OPS[kind]))(x), MODES[mode](reference)(x)
        for ours, theirs in zip(got, expected, strict=True):
            assert_close(ours, theirs, rtol=1e-7 if kind == "numeric" else 1e-12)
        assert_close(through(OPS[kind])(jt.array(x)), reference(x), atol=1e-14)
        if kind in ("both modes", "batched"):
            slopes = [jt.jvp(f, (x,), (1 + x,))[1] for f in (through(OPS[kind]), reference)]
            assert_close(*slopes, atol=1e-13)


def test_pullbacks_that_are_mapped_over_a_mapped_op():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 4, 3))
    _, pullback = jt.vjp(jt.vmap(OPS["batched"]), a, b)
    seeds = np.random.default_rng(1).uniform(-1, 1, (5, 4, 3))
    assert_close(jt.vmap(pullback)(seeds), [seeds * np.exp(a) * b, seeds * np.exp(a)])


def test_plain_arrays_of_any_layout_reach_a_primitive_and_a_plan_as_clean_ones():
    clean = np.arange(6.0).reshape(2, 3) / 6
    unaligned = np.frombuffer(b"\0" + clean.tobytes(), offset=1).reshape(2, 3)
    for held in (np.asfortranarray(clean), clean.astype(">f8"), unaligned):
        assert_close(OPS["primitive"](held, held), np.exp(clean) * clean)
        assert_close(jt.compile(OPS["vjp"])(held, held), np.exp(clean) * clean)


def test_a_function_reads_contiguous_data():
    class Identity(jt.Function):
        def execute(self, x):
            return jt.array(by_pointer(x.data))

        def grad(self, dout):
            return by_pointer(dout.data)

    x = np.arange(6.0).reshape(2, 3)
    assert_close(Identity.apply(jt.array(x).T), x.T)
    assert_close(jt.grad(lambda x: Identity.apply(x).sum())(x), np.ones((2, 3)))


@pytest.mark.parametrize("options", [{}, {"batched": True}], ids=["built in C", "built in Python"])
def test_an_op_can_opt_out_of_the_copies(options):
    seen = []

    def backward(np, dout, x, y):
        seen.append((dout.strides, x.flags.c_contiguous))
        return dout

    op = unary_op(lambda x: x, backward, contiguous=False, **options)
    jt.grad(lambda x: op(x[::2]).sum())(np.ones(6)).sync()
    assert seen == [((0,), False)]


# ---- The checkers ----

POINT = np.array([[0.3, -0.2, 0.5], [0.1, 0.7, -0.4]])


@pytest.mark.parametrize("kind", ["backward", "vjp", "primitive"])
def test_check_grads_checks_what_compiled_code_offers(kind, capsys):
    report = check_grads(OPS[kind], (POINT, POINT + 1))
    assert "checked rev (order 1); left out fwd (order 1), fwd-over-rev (order 2)" in report
    assert capsys.readouterr().out.strip() == report
    for asked in ({"order": 2}, {"modes": ["fwd"]}):
        with pytest.raises(TypeError, match="cannot be recorded"):
            check_grads(OPS[kind], (POINT, POINT + 1), **asked)


def test_check_grads_is_quiet_if_it_leaves_nothing_out(capsys):
    assert "left out" not in check_grads(np.sin, (POINT,)) + capsys.readouterr().out


def test_check_grads_finds_a_wrong_rule_in_compiled_code():
    with pytest.raises(AssertionError, match="rev derivative by argument 1 does not match"):
        check_grads(with_options(backward=[to_a, to_a]), (POINT, POINT + 1))


def test_check_grads_finds_an_op_that_opts_out_and_ignores_strides():
    with pytest.raises(AssertionError, match=r"strided(.|\n)*contiguous=False"):
        check_grads(with_options(vjp=vjp, contiguous=False), (POINT, POINT + 1))


@pytest.mark.parametrize("holder", ["dict", "buffer"])
def test_check_grads_finds_state_that_applications_share(holder):
    shared, buffer = {}, np.zeros_like(POINT)

    def exp(x):
        shared["y"] = np.exp(x)
        return np.exp(x, out=buffer)

    rule = (lambda np, g, x, y: g * shared["y"]) if holder == "dict" else None
    op = unary_op(exp, rule or (lambda np, g, x, y: g * buffer))
    for f in (op, lambda x: op(x) + op(2 * x)):
        with pytest.raises(AssertionError, match=r'data\["saved"\]'):
            check_grads(f, (POINT,), order=1)


@pytest.mark.resident
@pytest.mark.parametrize("leak", ["malloc 800", "malloc 200", "bytes", "none"])
def test_assert_no_leaks_sees_a_small_steady_leak(leak):
    libc, kept = ctypes.CDLL(None), []
    libc.malloc.restype = ctypes.c_void_p

    def leaky(x):
        if leak.startswith("malloc"):
            libc.malloc(int(leak.split()[1]))
        kept.append(bytes(300) if leak == "bytes" else None)
        return x

    op, x = unary_op(leaky), jt.array(POINT)
    if leak == "none":
        return assert_no_leaks(lambda: op(x).sync())
    with pytest.raises(AssertionError, match=r"grew steadily, by [238]\d\d bytes a call"):
        assert_no_leaks(lambda: op(x).sync())
