"""The loops of native/simd/, called directly, on the instruction set that is in use."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest

from hatchgrad._graph.engine import ffi, lib
from hatchgrad._graph.spec import DTYPE_CODES

DTYPES = [np.dtype("float32"), np.dtype("float64")]


def vector_loop(name, dtype):
    """A function of the input arrays and the output, which all have one axis; or None."""
    loop = lib.hg_kernel_new(name.encode(), 1, 0, 1, [DTYPE_CODES[dtype]] * 2).vector_loop

    def call(*arrays):
        pointers = [ffi.cast("char *", x.ctypes.data) for x in arrays]
        loop(pointers, [len(arrays[-1])], [x.strides[0] for x in arrays], ffi.NULL)
        return arrays[-1]

    return call if loop else None


@pytest.fixture(scope="module")
def at_the_edge():
    """Copies an array to where the next byte cannot be read or written. It has four such places."""
    memory = np.frombuffer(mmap.mmap(-1, 8 * mmap.PAGESIZE), np.uint8).reshape(4, 2, -1)
    for _, guard in memory:
        address = ctypes.c_void_p(guard.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0

    def place(slot, x):
        copy = memory[slot, 0, -x.nbytes :].view(x.dtype)
        copy[:] = x
        return copy

    return place


def assert_same_bits(got, expected):
    """But for which NaN it is."""
    got, expected = (np.where(x != x, np.nan, x) for x in (got, expected))
    assert got.tobytes() == expected.tobytes(), (got, expected)


def check_every_layout(loop, inputs, reference, at_the_edge):
    """Each input is contiguous or repeats, at each length; in place; and with other steps."""
    for n in (*range(1, 10), 15, 16, 31, 47):
        for repeats in itertools.product([False, True], repeat=len(inputs)):
            placed = [
                np.broadcast_to(at_the_edge(slot, x[n : n + 1 if repeat else 2 * n]), n)
                for slot, (x, repeat) in enumerate(zip(inputs, repeats))
            ]
            expected = reference(*placed)
            assert_same_bits(loop(*placed, at_the_edge(3, np.ones_like(expected))), expected)
            if not repeats[-1] and expected.dtype == placed[-1].dtype:
                assert_same_bits(loop(*placed, placed[-1]), expected)
    expected = reference(*inputs)
    assert_same_bits(loop(*inputs, np.empty_like(expected)), expected)
    assert_same_bits(loop(*(x[::-3] for x in inputs), np.ones_like(expected)[::3]), expected[::-3])


def chain(x, y):
    return np.where(x == 0, 0, x * y)


NUMPYS = """add subtract multiply divide negative square sqrt reciprocal absolute maximum minimum
    sign equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    isinf isfinite isnan copysign fabs"""
EXACT = {
    **{name: (getattr(np, name), getattr(np, name).nin) for name in NUMPYS.split()},
    "chain": (chain, 2),
    "chain_both": (lambda x, y: np.where(y == 0, 0, chain(x, y)), 2),
    "multiply_add": (lambda x, y, z: x * y + z, 3),
    "chain_add": (lambda x, y, z: chain(x, y) + z, 3),
    "where": (np.where, 3),
}


def mixed_values(dtype, n_inputs):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    shape = (n_inputs, 2000)
    values = np.where(rng.random(shape) < 0.4, rng.choice(special, shape), rng.normal(0, 3, shape))
    return list(values.astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_cheap_ops_have_numpys_bits(name, dtype, at_the_edge):
    reference, n_inputs = EXACT[name]
    inputs, loop = mixed_values(dtype, n_inputs), vector_loop(name, dtype)
    if name == "where":
        inputs[0] = inputs[0] > 0
    if lib.hg_instruction_set() == lib.HG_PORTABLE and name in ("maximum", "minimum"):
        assert loop is None  # NumPy's own serves
        return
    with np.errstate(all="ignore"):
        check_every_layout(loop, inputs, reference, at_the_edge)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_divisor_for_many_elements(dtype):
    (x,), info = mixed_values(dtype, 1), np.finfo(dtype)
    powers = [2, -0.25, info.tiny, info.smallest_subnormal, 2.0 ** (info.maxexp - 1)]
    for divisor in np.array([*powers, 3, 0, -0.0, np.inf, np.nan], dtype):
        got = vector_loop("divide", dtype)(x, np.broadcast_to(divisor, x.shape), x.copy())
        with np.errstate(all="ignore"):
            assert_same_bits(got, x / divisor)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_remainders_have_numpys_bits(dtype, at_the_edge):
    loop, (x, y) = vector_loop("remainder", dtype), mixed_values(dtype, 2)
    if lib.hg_instruction_set() == lib.HG_PORTABLE:
        assert loop is None  # NumPy's own serves
        return
    counts = np.round(2 ** np.linspace(0, 60, len(y))).astype(dtype)
    with np.errstate(all="ignore"):
        check_every_layout(loop, [x, y], np.remainder, at_the_edge)
        for multiple in counts * y, counts * y / 2, -y, y / 2:
            for near in multiple, np.nextafter(multiple, 0), np.nextafter(multiple, 2 * multiple):
                assert_same_bits(loop(near, y, np.empty_like(y)), near % y)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["add", "subtract", "negative", "conjugate"])
def test_complex_sums_have_numpys_bits(name, dtype, at_the_edge):
    loop, ufunc = vector_loop(name, np.dtype(dtype)), getattr(np, name)
    if lib.hg_instruction_set() == lib.HG_PORTABLE:
        assert loop is None
        return
    inputs = [x.view(dtype) for x in mixed_values(np.finfo(dtype).dtype, ufunc.nin)]
    with np.errstate(all="ignore"):
        check_every_layout(loop, inputs, ufunc, at_the_edge)


def test_powers_of_integers_are_numpys():
    exponents = np.array([3, 0, 1, 63, 2, 64, 65, 17, 2**62 + 1])
    loop = vector_loop("power", exponents.dtype)
    for base in 0, 1, -1, 2, -3, 10, 2**63 - 1, -(2**63):
        for bases in np.broadcast_to(base, 9), np.full(9, base):
            assert (loop(bases, exponents, np.empty_like(exponents)) == bases**exponents).all()


def test_remainders_of_indices_are_numpys():
    values = np.array([0, 1, -1, 2, -2, 7, -7, 8, 2**63 - 1, -(2**63)])
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        assert (vector_loop("remainder", x.dtype)(x, y, np.empty_like(x)) == x % y).all()
