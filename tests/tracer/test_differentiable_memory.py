"""Under `jt.differentiable`: what shares memory, what can be written to, and what is freed."""

import array
import gc
import mmap
import pickle
import weakref

import numpy as np
import pytest
from helpers import assert_close, run_script
from scipy.spatial.transform import Rotation
from unedited import check

import hatchgrad as jt

A = np.random.default_rng(0).random((3, 3)) + 1
CUBE = np.random.default_rng(1).random((5, 2, 6)) + 1


@pytest.mark.parametrize(
    "view",
    [
        *(lambda a: np.diff(a, 0), lambda a: np.diff(a, n=0, axis=0), lambda a: np.float64(a)),
        *(lambda a: np.linalg.matrix_power(a, 1), lambda a: np.fft.fftn(a, axes=())),
        lambda a: np.meshgrid(a[0], a[1], copy=False, sparse=True)[1],
        *(lambda a: np.einsum("ji", a), lambda a: np.einsum(a, [0, 0], [0])),
        *(lambda a: np.einsum("ij->ji", a, optimize=True), lambda a: np.ix_(a[0], a[1])[1]),
        lambda a: np.modf(a * 2, a)[0],
        # and these are copies
        *(lambda a: np.diff(a), lambda a: np.meshgrid(a[0])[0], lambda a: np.einsum("ij->i", a)),
        lambda a: np.linalg.matrix_power(a, 2),
    ],
)
def test_a_write_goes_through_where_numpy_returns_its_argument(view):
    def program(a):
        result = view(a)
        result[0] *= a[2, 2]
        return a, result

    check(program, A)


def test_a_conversion_to_float64_widens():
    widen = jt.differentiable(lambda a: (np.asarray(a, float), np.float64(a)))
    assert [y.dtype for y in widen(jt.array(A, "float32"))] == [np.float64] * 2


@pytest.mark.parametrize(
    "function",
    [
        *(lambda a: np.cumsum(a, 0), lambda a: a.cumprod(2), np.sort, np.diff, lambda a: a.sum(1)),
        *(lambda a: np.where(a > 1.5, a, 0), lambda a: np.concatenate([a, a]), np.fft.fft),
        *(lambda a: np.roll(a, 1, 0), lambda a: np.partition(a, 4, 0), np.add.accumulate),
        *(lambda a: np.exp(a, dtype=float), lambda a: np.exp(a, order="C")),
    ],
)
def test_results_have_numpys_order_in_memory(function):
    check(lambda a: function(a.transpose(2, 0, 1)).ravel("K"), CUBE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix(),
        lambda: Rotation.from_rotvec(A).as_quat(),
        lambda: np.frombuffer(bytearray(A.tobytes())),
        lambda: np.frombuffer(array.array("d", [1, 2, 3]), offset=8),
        lambda: pickle.loads(pickle.dumps({"a": A}, 5))["a"],
        lambda: pickle.loads(pickle.dumps(np.ones((20, 20), order="F"), 4)),
    ],
)
def test_arrays_that_compiled_code_made_in_the_call_can_be_written_to(make):
    def program(s):
        made = make()
        made *= s[0]
        made[1] += s[1] ** 2
        return made

    check(program, A[0])
    assert_close(jt.vmap(program)(A), [program(s) for s in A])


def test_two_arrays_on_one_buffer_share_their_contents():
    def program(s):
        buffer = bytearray(24)
        before = np.frombuffer(buffer)
        np.frombuffer(buffer)[:] = s
        return before * np.frombuffer(buffer, offset=8)[0]

    check(program, A[0])


@pytest.mark.parametrize("transform", [jt.grad, lambda f: jt.compile(jt.grad(f))])
def test_shared_memory_is_refused_and_keeps_its_contents(transform):
    buffer = mmap.mmap(-1, 16)
    np.frombuffer(buffer)[:] = [1, 2]

    def program(s):
        np.frombuffer(buffer)[0] = s
        return s

    with pytest.raises(TypeError, match="memory is shared"):
        transform(program)(3.0)
    assert np.frombuffer(buffer).tolist() == [1, 2]


@pytest.mark.parametrize("wrap", [jt.differentiable, lambda f: f])
def test_what_a_function_defines_is_freed(wrap):
    watched = []

    def program(x):
        table = np.ones(3)
        watched.append(weakref.ref(table))

        class Model:
            def __array__(self, dtype=None, copy=None):
                return table

            def __radd__(self, other):
                return other + table

        return np.sum(np.multiply(x, Model()) + np.dot(x, Model()) + (x + Model()))

    assert_close(jt.grad(wrap(program))(A[0]), [5] * 3)
    gc.collect()
    assert watched[0]() is None


def test_deep_recursion_through_the_hooks_does_not_crash():
    script = """
        import sys, threading
        import hatchgrad as jt
        sys.setrecursionlimit(10**6)
        class Node:
            def __init__(self, x, n):
                self.value = Node(x, n - 1).value if n else x
        class Chain:
            def __init__(self, x):
                self.x = x
            def __getitem__(self, n):
                return self[n - 1] if n else self.x
            def __add__(self, n):
                return self + (n - 1) if n else self.x
        def run():
            for f in (lambda x, n: Node(x, n).value, lambda x, n: Chain(x)[n],
                      lambda x, n: Chain(x) + n):
                try:
                    jt.grad(jt.differentiable(f))(2.0, -1)
                except RecursionError:
                    print(jt.grad(jt.differentiable(f))(2.0, 100).item())
        run()
        threading.stack_size(1 << 20)
        threading.Thread(target=run).start()
    """
    assert run_script(script).split() == ["1.0"] * 6
