"""The contract of `Var`: laziness, reads, shapes, assignment and flags."""

import collections
import threading

import numpy as np
import pytest
from helpers import assert_close, unary_op

import hatchgrad as jt


def counting_op():
    calls = []
    return unary_op(lambda x: calls.append(1) or x + 1), calls


READS = [
    lambda y: y.data,
    jt.Var.numpy,
    jt.Var.item,
    jt.Var.tolist,
    jt.Var.sync,
    float,
    int,
    bool,
    complex,
    repr,
    str,
    np.asarray,
    np.from_dlpack,
    lambda y: jt.sync([y]),
    lambda y: jt.sync_all(),
    lambda y: f"{y:.2f}",
]


@pytest.mark.parametrize("read", READS)
def test_building_computes_nothing_and_a_read_computes_once(read):
    jt.clean()  # sync_all would also run what other tests left for the collector
    op, calls = counting_op()
    y = op(jt.array([1.0])) * 2
    assert (y.shape, y.dtype, calls) == ((1,), np.float64, [])
    read(y)
    read(y)
    assert calls == [1]


def test_a_read_computes_only_what_it_needs():
    op, calls = counting_op()
    x = jt.ones(2)
    unread = op(x)
    assert_close(x * 3, [3, 3])
    assert calls == [] and unread.shape == (2,)


def test_eager_mode_computes_each_op_as_it_is_built():
    op, calls = counting_op()
    with jt.flag_scope(lazy_execution=0):
        op(jt.ones(2))
        assert calls == [1] and jt.flags.lazy_execution == 0
    assert jt.flags.lazy_execution == 1
    jt.flags.lazy_execution = 0
    try:
        op(jt.ones(2))
    finally:
        jt.flags.lazy_execution = 1
    assert calls == [1, 1]


def test_array_takes_a_snapshot_and_data_outlives_the_var():
    source = np.arange(4.0)
    x = jt.array(source)
    y = x + source
    source[:] = -1
    view, copy = y.data, y.numpy()
    del x, y
    jt.sync([jt.zeros(4) + i for i in range(20)])
    copy[0] = 7
    assert_close(view, [0, 2, 4, 6])
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


@pytest.mark.parametrize(
    "source",
    [
        np.arange(24.0).reshape(4, 6)[::-2, 1::2],
        np.broadcast_to(np.arange(3), (2, 3)),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.frombuffer(b"\0" + np.arange(3.0).tobytes(), float, offset=1),
        np.arange(3, dtype=">f4"),
    ],
)
def test_any_memory_layout_is_a_source(source):
    assert_close(jt.array(source) * 2, source * 2)


def test_views_do_not_copy():
    x = jt.array(np.arange(24.0).reshape(2, 3, 4))
    views = (
        x.reshape(6, 4),
        x.T,
        x[1, ::-1, 1:3],
        jt.broadcast_to(x, (2, 2, 3, 4)),
        x[:, 1:].reshape(2, 8),
    )
    assert all(np.shares_memory(view.data, x.data) for view in views)


def test_default_dtypes_and_promotion():
    assert [
        v.dtype for v in (jt.array([1.5]), jt.zeros(2), jt.ones(2, 3), jt.eye(2), jt.empty(1))
    ] == [np.float64] * 5
    assert [v.dtype for v in (jt.random((2,)), jt.rand(2), jt.randn(2, 3))] == [np.float32] * 3
    x = jt.ones(3, dtype="float32")
    assert [(x * other).dtype for other in (2.5, 2, x.size, np.float64(2), 1j)] == [
        "f4",
        "f4",
        "f4",
        "f8",
        "c8",
    ]
    assert x.sum().shape == ()
    with pytest.raises(OverflowError, match="add"):
        jt.ones(2, "int8") + 1000


@pytest.mark.parametrize(
    "target", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_casts_match_numpy(target):
    for source in ("?", "i1", "u2", "i8", "f2", "f4", "f8"):
        values = np.array([0, 1, 2.75, 100.5]).astype(source)
        np.testing.assert_array_equal(
            jt.array(values).astype(target).data, values.astype(target), strict=True
        )


def test_float16_conversions_are_exact():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = every.astype(float)
        between = np.concatenate(
            [(wide[:-1] + wide[1:]) / 2, wide * (1 + 1e-9), [65519.9, 65520, 1e-10]]
        )
        expected = between.astype(np.float16)
    np.testing.assert_array_equal(jt.array(every).astype(float).data, wide)
    np.testing.assert_array_equal(jt.array(between).astype("float16").data, expected)


def test_constructors_match_numpy():
    assert_close(jt.eye(3, 5, -1), np.eye(3, 5, -1))
    assert_close(jt.eye((2, 3)), np.eye(2, 3))
    assert_close(jt.eye(2, k=7), np.zeros((2, 2)))
    assert_close(jt.arange(5), np.arange(5))
    assert_close(jt.arange(1, 2, 0.25), np.arange(1, 2, 0.25))
    assert_close(jt.zeros(shape=(2, 0)), np.zeros((2, 0)))
    assert_close(jt.Var([[1, 2]]), [[1, 2]])
    assert_close(jt.from_dlpack(np.arange(3)), np.arange(3))


def test_shape_is_a_tuple_whose_slices_take_append():
    shape = jt.zeros(2, 3, 4).shape
    head = shape[:-2]
    assert isinstance(shape, tuple) and shape == (2, 3, 4) and hash(shape) == hash((2, 3, 4))
    assert head == (2,) and hash(head) == hash((2,)) and not head != (2,)  # noqa: SIM202
    assert head + (5,) == (2, 5) == head + [5] and (5,) + head == (5, 2) == [5] + head  # noqa: RUF005
    head.append(1)
    assert jt.zeros(head).shape == np.zeros(head).shape == (2, 1) and shape == (2, 3, 4)


def test_random_values_depend_on_the_seed_and_the_order_of_creation():
    def draw(order):
        jt.set_seed(7)
        variables = [jt.rand(1000), jt.randn(1000, dtype="float64"), jt.random((3,), "float16")]
        return {i: variables[i].numpy() for i in order}

    forwards, backwards = draw([0, 1, 2]), draw([2, 1, 0])
    assert all(np.array_equal(forwards[i], backwards[i]) for i in range(3))
    assert 0 <= forwards[0].min() < 0.1 < 0.9 < forwards[0].max() < 1
    assert abs(forwards[1].mean()) < 0.15 and abs(forwards[1].std() - 1) < 0.1
    assert not np.array_equal(jt.rand(1000).data, forwards[0])


def test_assignment_points_the_handle_at_a_new_node():
    w = jt.array([1.0, 2.0, 3.0])
    x = (w * 2).name("x")
    alias, before = x, x + 0
    x[0] = w[2] ** 2
    x += w
    assert alias is x and x.name() == "x" and w.name() == ""
    assert_close(before, [2, 4, 6])
    assert_close(jt.grad(x, w), [1, 3, 9])
    assert_close(jt.grad(x.assign(w * 5), w), [5, 5, 5])


def test_update_drops_the_history_and_keeps_the_var_trainable():
    w, old = jt.array([1.0, 2.0]), jt.array([3.0, 4.0])
    with jt.no_grad():
        assert w.update(old * 2) is w
    assert_close(jt.grad(w * w, w), [12, 16])
    with pytest.warns(UserWarning, match="does not depend"):
        assert_close(jt.grad(w * w, old), [0, 0])


def test_a_var_that_is_not_being_differentiated_goes_into_an_array():
    w, total = np.array([1.0, 2.0]), np.zeros(2)
    alias = w
    w -= 0.25 * jt.grad(lambda w: (w * w).sum())(w)
    total[:] = jt.ones(2)
    np.add.at(total, [0, 0], jt.array([1.0, 2.0]))
    assert w is alias and type(w) is np.ndarray
    assert_close([w, total], [[0.5, 1], [4, 1]])
    x = jt.array([1.0, 2.0])
    total += x
    with pytest.raises(jt.LostGradientError, match="became a plain value"):
        jt.grad((total * x).sum(), x)


def test_scopes_are_per_thread_and_decorate():
    seen = []
    with jt.no_grad(), jt.flag_scope(lazy_execution=0):
        thread = threading.Thread(
            target=lambda: seen.append((jt.flags.no_grad, jt.flags.lazy_execution))
        )
        thread.start()
        thread.join()
        with jt.enable_grad():
            seen.append((jt.flags.no_grad, jt.flags.lazy_execution))
    seen.append(jt.no_grad()(lambda: (jt.flags.no_grad, jt.flags.lazy_execution))())
    assert seen == [(0, 1), (0, 0), (1, 1)] and jt.flags.no_grad == 0


def test_there_is_no_cuda():
    assert jt.has_cuda is False and jt.flags.use_cuda == 0
    jt.flags.use_cuda = 0
    with pytest.raises(RuntimeError, match="CPU only"):
        jt.flags.use_cuda = 1
    with pytest.raises(RuntimeError, match="CPU only"):
        jt.flag_scope(use_cuda=1)


def test_repr_reads_like_numpys():
    assert (
        repr(jt.array([[1, 2], [3, 4]], "float32"))
        == "Var([[1., 2.],\n     [3., 4.]], dtype=float32)"
    )


def test_dump_describes_the_live_nodes():
    x = jt.array(np.ones((2, 7))).name("weights")
    y = unary_op(np.exp, name="grow")(jt.sin(x))
    dump = jt.dump_all_graphs()
    assert "'weights': float64(2, 7) = value" in dump and "= sin %" in dump
    assert "(grow) %" in dump and "[pending, held]" in dump and y.shape == (2, 7)


def test_to_dot_draws_what_the_vars_depend_on():
    x = jt.array([1.0, 2.0]).name('a "b"')
    y, other = jt.sin(x).sync() * x, jt.cos(x)
    text = jt.to_dot([y])
    assert text.startswith("digraph {") and text.count("->") == 3 and "cos" not in text
    assert r'"multiply\nfloat64(2,)\npending", style=dashed' in text
    assert r"sin\nfloat64(2,)\ncomputed" in text and r"a \"b\"\nvalue" in text
    assert "cos" in jt.to_dot(other)


x23 = np.ones((2, 3))
BAD_INPUT = [
    (lambda x: x + jt.ones(4), ValueError, r"add: shapes \(2, 3\) and \(4,\)"),
    (lambda x: x @ x, ValueError, r"matmul: .*\(2, 3\) and \(2, 3\)"),
    (lambda x: x @ 2, ValueError, "matmul: "),
    (lambda x: x.reshape(4, -1), ValueError, r"reshape: cannot reshape \(2, 3\)"),
    (lambda x: x.reshape(2**62, 2**62), ValueError, "reshape: "),
    (lambda x: x.reshape([1] * 40 + [6]), ValueError, "limit of 32"),
    (lambda x: x.sum(2), np.exceptions.AxisError, "sum: axis 2"),
    (lambda x: x.sum((0, 0)), ValueError, "sum: .*twice"),
    (lambda x: np.sum(x, start=1), TypeError, "start"),
    (lambda x: jt.sin(x, casting="no"), TypeError, "sin: .*casting"),
    (lambda x: x[:0].max(), ValueError, "max: .*empty"),
    (lambda x: x & x, TypeError, "bitwise_and: not defined for float64"),
    (lambda x: x + "1", TypeError, "add: .*str"),
    (lambda x: np.add(x, None), TypeError, "add: .*None"),
    (lambda x: x.astype("U3"), TypeError, "astype: dtype"),
    (lambda x: x.transpose(0, 1), ValueError, r"x\.T .*np\.transpose"),
    (lambda x: x.repeat(2, 1), ValueError, "axis=1.*tile"),
    (lambda x: x[2], IndexError, "2 is out of bounds for axis 0"),
    (lambda x: x[:, [0, -4]], IndexError, "-4 is out of bounds for axis 1"),
    (lambda x: x[jt.array([5])].sync(), IndexError, "out of bounds"),
    (lambda x: x[0, 0, 0], IndexError, "too many"),
    (lambda x: x[1.5], IndexError, "cannot index"),
    (lambda x: x[np.ones(3, bool)], IndexError, "mask"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
    (lambda x: float(x), TypeError, "not one number"),
    (lambda x: bool(x), ValueError, "not one number"),
    (lambda x: np.concatenate([x, x.T]), ValueError, "concatenate: shapes"),
    (lambda x: np.stack([x, x.T]), ValueError, "stack: shapes"),
    (lambda x: np.einsum("ij,ij->k", x, x), ValueError, "einsum: "),
    (lambda x: np.pad(x, 1, "median"), ValueError, "pad: mode"),
    (lambda x: (jt.array([2]) ** jt.array([-1])).sync(), ValueError, "negative integer powers"),
    (lambda x: jt.zeros(2, -3), ValueError, "zeros: .*negative"),
    (lambda x: jt.zeros(2**40, 2**40), ValueError, "zeros: .*overflows"),
    (lambda x: jt.zeros(2**70), ValueError, "zeros: .*overflows"),
    (lambda x: jt.zeros(2**50), MemoryError, "zeros: .*bytes"),
    (lambda x: jt.rand(2**50), MemoryError, "bytes"),
    (lambda x: jt.zeros(2.5), TypeError, "zeros: .*integer"),
    (lambda x: jt.array([[1], [2, 3]]), ValueError, "array: "),
    (lambda x: jt.array([object()]), TypeError, "array: dtype"),
    (lambda x: jt.array(np.ma.masked_array([1.0], [True])), TypeError, "MaskedArray"),
    (lambda x: jt.sync([x, 3]), TypeError, "sync: int"),
    (lambda x: jt.flag_scope(lazy=1), AttributeError, "no flag 'lazy'"),
]


@pytest.mark.parametrize(("build", "kind", "message"), BAD_INPUT)
def test_bad_input_names_the_op_and_the_cause(build, kind, message):
    x = jt.array(x23)
    with pytest.raises(kind, match=message):
        build(x)
    assert_close(x, x23)


def test_a_named_tuple_indexes_as_a_tuple_does():
    table, cell = np.arange(9.0).reshape(3, 3), collections.namedtuple("Cell", "row column")(2, 1)
    assert jt.array(table)[cell].item() == table[cell]
