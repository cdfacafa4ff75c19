"""The first-order contract of `numpy_code`, both as Jittor calls it and with a keyword, since the
two take different routes."""

import functools
import traceback

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, numeric_gradient

import hatchgrad as jt

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(params=[{}, {"name": "mine"}], ids=["plain", "named"])
def numpy_code(request):
    return functools.partial(jt.numpy_code, **request.param)


def double(np, data):
    np.multiply(data["inputs"][0], 2, out=data["outputs"][0])


def double_backward(np, data):
    np.copyto(data["outputs"][0], data["dout"] * 2)


def test_callbacks_get_views_of_engine_memory(numpy_code):
    x, seen = jt.array(X), {}

    def forward(numpy, data):
        seen.update(numpy=numpy, forward=dict(data))
        data["saved"]["note"] = "kept"
        double(numpy, data)

    def backward(numpy, data):
        seen.update(backward=dict(data), start=data["outputs"][0].copy())
        double_backward(numpy, data)
        return "ignored"

    y = numpy_code(x.shape, x.dtype, [x], forward, [backward])
    assert_close(jt.grad(y * X, x), 2 * X)
    data = seen["backward"]
    assert seen["numpy"] is np and set(seen["forward"]) == {"inputs", "outputs", "saved"}
    assert set(data) == {"inputs", "outputs", "f_outputs", "dout", "out_index", "saved"}
    assert data["saved"] == {"note": "kept"} and data["out_index"] == 0 and not seen["start"].any()
    assert np.shares_memory(data["inputs"][0], x.data) and np.shares_memory(
        data["f_outputs"][0], y.data
    )
    read_only = [*seen["forward"]["inputs"], *data["inputs"], *data["f_outputs"], data["dout"]]
    assert all(type(array) is np.ndarray and not array.flags.writeable for array in read_only)


def test_backward_runs_once_per_wanted_input_and_reached_output(numpy_code):
    a, b, n, calls = jt.array(X), jt.array(X), jt.array([1, 2, 3]), []

    def forward(np, data):
        calls.append("forward")
        for index, out in enumerate(data["outputs"]):
            out[...] = data["inputs"][0] * (index + 1) + data["inputs"][1]

    def backward(which):
        def callback(np, data):
            calls.append((which, data["out_index"]))
            data["outputs"][0][...] = data["dout"] * (data["out_index"] + 1 if which == "a" else 1)

        return callback

    ys = numpy_code([(3,)] * 3, [a.dtype] * 3, [a, b, n], forward, list(map(backward, "abn")))
    assert_close(jt.grad(ys[0] + ys[2], a), [4, 4, 4])
    jt.sync(ys)
    assert calls == ["forward", ("a", 0), ("a", 2)]


def test_lists_give_a_list_and_there_is_no_limit_on_counts(numpy_code):
    def forward(np, data):
        for index, out in enumerate(data["outputs"]):
            out[...] = index + sum(data["inputs"])

    (only,) = numpy_code([()], ["float32"], [], forward)
    assert (only.item(), only.dtype) == (0, np.float32)
    xs = [jt.array(1.0) for _ in range(300)]
    ys = numpy_code([()] * 100, [float] * 100, xs, forward, [double_backward] * 299 + [None])
    assert ys[99].item() == 399
    assert [g.item() for g in jt.grad(ys[5] + ys[7], xs[-2:])] == [4, 0]


def test_unwritten_outputs(numpy_code):
    def forward(np, data):
        data["outputs"][0][0] = 5

    def slip(np, data):
        b = data["inputs"][0] + data["inputs"][0]  # noqa: F841

    for dtype in ("float16", "float32", "float64", "complex64", "complex128"):
        jt.ones(3, dtype).sync()  # leaves old values in the pool
        partial, whole = numpy_code([(3,), (3,)], [np.dtype(dtype), np.dtype(int)], [], forward)
        assert partial.data[0] == 5 and np.isnan(partial.data[1:]).all() and not whole.data.any()
        with pytest.raises(RuntimeError, match=r"test_numpy_code\.py.*output 0 unwritten"):
            numpy_code((3,), np.dtype(dtype), [partial], slip).sync()
        assert np.isnan(numpy_code((2,), dtype, [partial[1:]], double).data).all()
    assert numpy_code((0,), float, [X], slip).data.shape == (0,)


def test_an_output_may_be_replaced_by_an_array_of_its_shape(numpy_code):
    def replacing(value):
        return numpy_code(
            (3,), np.dtype(float), [], lambda np, data: data["outputs"].__setitem__(0, value)
        )

    assert_close(replacing(np.arange(3)), [0, 1, 2])
    with pytest.raises(ValueError, match=r"shape \(1,\) .* shape \(3,\)"):
        replacing(np.ones(1)).sync()
    with pytest.raises(TypeError, match="complex"):
        replacing(X * 1j).sync()


def test_kept_views_stay_valid_and_cannot_change_the_var(numpy_code):
    kept = []

    def forward(np, data):
        double(np, data)
        kept.extend([data["inputs"][0], data["outputs"][0][::-1]])

    x = jt.array(X) + 0
    y = numpy_code(x.shape, x.dtype, [x], forward).sync()
    kept[1][0] = -1
    assert_close(y, 2 * X)
    del x, y
    jt.sync([jt.zeros(3) + i for i in range(20)])
    assert_close(kept, [X, [-1, 4, 2]])


@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")  # NumPy 2.5 frowns on this
def test_a_callback_that_mangles_its_data_harms_nothing(numpy_code):
    def forward(np, data):
        double(np, data)
        data["outputs"][0].dtype = np.uint8
        data["inputs"][0].shape = (1, 3)
        data["inputs"].clear()
        data.clear()

    x = jt.array(X)
    y = numpy_code(x.shape, x.dtype, [x], forward, [double_backward])
    assert_close([y, x, jt.grad(y, x)], [2 * X, X, [2, 2, 2]])


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_an_exception_arrives_as_itself_and_the_read_can_be_repeated(numpy_code, failing):
    class Mine(Exception):
        pass

    error, remaining = Mine("no"), [2]

    def flaky(callback):
        def raise_here(np, data):
            if remaining[0]:
                remaining[0] -= 1
                raise error
            callback(np, data)

        return raise_here

    x = jt.array(X)
    forward, backward = (
        (flaky(double), double_backward)
        if failing == "forward"
        else (double, flaky(double_backward))
    )
    line = traceback.extract_stack()[-1].lineno + 1
    y = numpy_code(x.shape, x.dtype, [x], forward, [backward])
    gradient = jt.grad(y, x)
    for _ in range(2):
        with pytest.raises(Mine) as caught:
            gradient.sync()
        assert caught.value is error and caught.traceback[-1].name == "raise_here"
        assert len(error.__notes__) == 1 and error.__notes__[0].endswith(f"{__file__}:{line}")
        assert_close(x + 1, X + 1)
    assert_close(gradient, [2, 2, 2])


def test_a_callback_may_use_other_vars_but_not_its_own_output(numpy_code):
    def forward(np, data):
        inner = jt.array(data["inputs"][0])
        data["outputs"][0][...] = jt.grad(inner**2, inner).data + other[0].data

    x = jt.array(X) * 1
    other = [x]
    with jt.no_grad():
        assert_close(numpy_code(x.shape, x.dtype, [x], forward), 3 * X)
    y = numpy_code(x.shape, x.dtype, [x], forward)
    other[0] = y + 1
    with pytest.raises(RuntimeError, match="own output"):
        y.sync()


def test_an_op_without_a_rule_raises_only_when_a_gradient_reaches_it(numpy_code):
    x, w = jt.array(X), jt.array(X)
    y = numpy_code(x.shape, x.dtype, [x], double) * w
    assert_close(jt.grad(y, w), 2 * X)
    with pytest.raises(NotImplementedError, match=r"(mine|double).*no backward rule"):
        jt.grad(y, x)


def test_vjp_runs_once_and_can_reuse_what_was_saved():
    a, b, calls = np.array([[3.0, 1.0], [0.5, 2.0]]), np.array([1.0, -1.0]), []

    def forward(np, data):
        data["saved"]["lu"] = scipy.linalg.lu_factor(data["inputs"][0])
        data["outputs"][0][...] = scipy.linalg.lu_solve(data["saved"]["lu"], data["inputs"][1])
        data["outputs"][1][...] = 0

    def vjp(np, data):
        calls.append([x is None for x in (*data["douts"], *data["outputs"])])
        weight = scipy.linalg.lu_solve(data["saved"]["lu"], data["douts"][0], trans=1)
        data["outputs"][0][...] = -np.outer(weight, data["f_outputs"][0])

    def loss(a):
        return jt.numpy_code([(2,), ()], [float, float], [a, b], forward, vjp=vjp)[0].sum()

    assert_close(jt.grad(loss)(a), numeric_gradient(lambda a: np.linalg.solve(a, b).sum(), a), 1e-9)
    assert calls == [[False, True, False, True]]


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"backward": []}, ValueError, "0 callbacks for 1 inputs"),
        ({"backward": [3]}, TypeError, "not callable"),
        ({"backward": double_backward}, TypeError, "pass a list"),
        ({"backward": "magic"}, ValueError, "auto"),
        ({"backward": [None], "vjp": double}, ValueError, "give one"),
        ({"forward": None}, TypeError, "forward is None"),
        ({"jvp": 1}, TypeError, "jvp is 1"),
        ({"shape": (-1,)}, ValueError, "negative"),
        ({"shape": (2**40, 2**40)}, ValueError, "overflows"),
        ({"shape": (1,) * 33}, ValueError, "limit of 32"),
        ({"shape": [(3,), (3,)]}, TypeError, "a shape must be"),
        ({"shape": [(3,)], "dtype": [float, float]}, ValueError, "do not match 2 dtypes"),
        ({"shape": [], "dtype": []}, ValueError, "at least one output"),
        ({"dtype": object}, TypeError, "not supported"),
        ({"dtype": None}, TypeError, "dtype is None"),
        ({"inputs": jt.Var}, TypeError, "pass a list"),
        ({"inputs": ["x"]}, TypeError, "cannot make a Var"),
    ],
)
def test_bad_arguments_raise_when_the_op_is_built(change, kind, message):
    arguments = {
        "shape": (3,),
        "dtype": np.dtype(float),
        "inputs": [jt.array(X)],
        "forward": double,
    }
    with pytest.raises(kind, match=f"numpy_code.*{message}"):
        jt.numpy_code(**{**arguments, **change})
