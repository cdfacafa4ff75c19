"""Every ufunc, dtype and layout, in every mode, against NumPy on contiguous copies."""

import numpy as np
import pytest
from helpers import assert_close, run_script

import hatchgrad as jt
from hatchgrad._graph.dispatch import CALLS, on_vars
from hatchgrad._graph.spec import DTYPES

UFUNCS = [
    f
    for f in CALLS
    if on_vars(f) and isinstance(f, np.ufunc) and f.signature is None and f.nout == 1
]
UFUNCS = [f for f in UFUNCS if getattr(np, f.__name__, None) is f]
# The engine's own, within the ulps that test_accuracy.py holds them to.
VECTORISED = (np.exp, np.log, np.tanh, np.sin, np.cos)


def loops_of(ufunc):
    """The input dtypes of each loop that the engine can borrow."""
    signatures = (tuple(map(np.dtype, types.replace("->", ""))) for types in ufunc.types)
    return list(dict.fromkeys(s[:-1] for s in signatures if all(dtype in DTYPES for dtype in s)))


def sample(dtype, size, seed):
    rng = np.random.default_rng(seed)
    if dtype.kind in "biu":
        return rng.integers(0, 2 if dtype.kind == "b" else 7, size).astype(dtype)
    values = rng.uniform(-2, 2, size) + (1j * rng.uniform(-2, 2, size) if dtype.kind == "c" else 0)
    special = rng.choice(size, size // 8)
    values[special] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan], len(special))
    return values.astype(dtype)


def narrow(rows, width, pitch):
    return lambda x: x[: rows * pitch].reshape(rows, pitch)[:, :width]


def stepped(count, step):
    return lambda x: x[::step][:count]


def transposed(rows, columns):
    return lambda x: x[: rows * columns].reshape(rows, columns).T


# Thresholds: 8 for a short axis, 32 and 256 for tiles, 4096 for fusion, 2**17 for threads.
SMALL = [
    *(narrow(3, 2, 8), narrow(257, 3, 4), narrow(70, 7, 16), narrow(33, 8, 9), narrow(40, 2, 32)),
    *(stepped(67, step) for step in (2, 3, 4, 8, 16, -1, -2)),
    *(transposed(3, 40), transposed(40, 3), transposed(33, 65)),
    lambda x: np.broadcast_to(x[:70, None], (70, 3)),
]
LARGE = [narrow(1365, 3, 8), narrow(2048, 2, 8), stepped(4097, -4), transposed(3, 1400)]
SIZE = 17_000


def assert_same(got, expected, ufunc):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if ufunc in VECTORISED and expected.dtype in (np.float32, np.float64):
        np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(expected.dtype).eps)
    elif ufunc is np.logaddexp and expected.dtype in (np.float32, np.float64):
        # The engine's own too. Near 0 its terms cancel, and both results keep their absolute error.
        eps = np.finfo(expected.dtype).eps
        np.testing.assert_allclose(got, expected, rtol=4 * eps, atol=eps)
    elif not np.array_equal(got, expected, equal_nan=True):
        # NumPy's own vector body and scalar tail may round differently.
        assert expected.dtype.kind in "fc"
        np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_loop_on_every_layout(ufunc):
    def results(*arrays):
        found = [ufunc(*map(layout, arrays)) for layout in SMALL + LARGE]
        # Beside a contiguous operand, and in the middle of a fused group.
        mixed = [ufunc(layout(arrays[0]).copy(), *map(layout, arrays[1:])) for layout in SMALL[:7]]
        fused = ufunc(*(layout(x).copy() for x in arrays for layout in LARGE[1:2])).copy()
        return [*found, *mixed, fused]

    for dtypes in loops_of(ufunc):
        arrays = [sample(dtype, SIZE, seed) for seed, dtype in enumerate(dtypes)]
        layouts = [*SMALL, *LARGE, *SMALL[:7], LARGE[1]]
        with np.errstate(all="ignore"):
            expected = [ufunc(*(layout(x).copy() for x in arrays)) for layout in layouts]
        for got in (results(*map(jt.array, arrays)), jt.compile(results)(*arrays)):
            for ours, theirs in zip(got, expected, strict=True):
                assert_same(ours.data, theirs, ufunc)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_in_place_through_every_layout(ufunc):
    for dtypes in loops_of(ufunc):
        arrays = [sample(dtype, SIZE, seed) for seed, dtype in enumerate(dtypes)]
        for layout in SMALL[:12:3] + LARGE[:2]:
            with np.errstate(all="ignore"):
                expected = ufunc(*(layout(x).copy() for x in arrays))
            if expected.dtype == dtypes[0]:
                first, *others = (layout(jt.array(x)) for x in arrays)
                assert_same(ufunc(first, *others, out=first).data, expected, ufunc)


@pytest.mark.parametrize("ufunc", [np.negative, np.isfinite, np.signbit, np.absolute, np.maximum])
@pytest.mark.parametrize("rows", [2**16 - 1, 2**16 + 1])
def test_layouts_on_both_sides_of_the_threads(ufunc, rows):
    for dtype in map(np.dtype, ("f4", "f8")):
        arrays = [sample(dtype, 8 * rows, seed) for seed in range(ufunc.nin)]
        for layout in (narrow(rows, 2, 8), transposed(2, rows), stepped(2 * rows, -4)):
            got = ufunc(*(layout(jt.array(x)) for x in arrays))
            assert_same(got.data, ufunc(*(layout(x).copy() for x in arrays)), ufunc)


@pytest.mark.parametrize("reduction", [np.sum, np.prod, np.max, np.min, np.any, np.all])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_on_every_layout(reduction, dtype):
    values = np.random.default_rng(0).choice([-1, 0, 1, 1, 1], SIZE).astype(dtype)
    for layout in SMALL + LARGE:
        for axis in (0, -1):
            got = reduction(layout(jt.array(values)), axis=axis)
            np.testing.assert_array_equal(got.data, reduction(layout(values).copy(), axis=axis))


def test_the_cases_that_numpys_strided_paths_get_wrong():
    assert_close(-jt.array(np.arange(24.0).reshape(3, 8))[:, :2], [[0, -1], [-8, -9], [-16, -17]])
    ones = jt.array(np.ones((3, 40))).T
    counts = [f(ones).sum() for f in (np.isfinite, np.isnan, np.isinf, np.signbit)]
    assert_close([*counts, np.isclose(ones, 1).sum()], [120, 0, 0, 0, 120])
    weights = np.arange(24.0).reshape(3, 8)
    gradient = jt.grad(lambda b: (np.concatenate([1 - b, np.ones((3, 6))], 1) * weights).sum())
    assert_close(gradient(np.ones((3, 2))), -weights[:, :2])


def test_pool_threads_take_the_callers_floating_point_environment():
    script = """
        import ctypes, ctypes.util
        libm = ctypes.CDLL(ctypes.util.find_library("m"))
        thirds = lambda: np.unique((jt.ones(4_000_000) / 3).data).tolist()
        UPWARD = 0x800 if __import__("platform").machine() == "x86_64" else 0x400000
        libm.fesetround(UPWARD)
        first = thirds()  # the pool starts here
        libm.fesetround(0)
        print(first == [np.nextafter(1 / 3, 1)], thirds() == [1 / 3])
    """
    assert run_script(script) == "True True\n"


def test_a_pool_that_starts_inside_jax_keeps_its_subnormals():
    pytest.importorskip("jax")
    script = """
        import jax
        total = jt.interop.to_jax(lambda x: np.sin(x * jt.ones(4_000_000)).sum())
        jax.jit(total)(jax.numpy.ones(1)).block_until_ready()
        print(np.unique(np.log(np.exp(jt.full(4_000_000, -720.0))).data.round(6)))
    """
    assert run_script(script) == "[-720.]\n"
