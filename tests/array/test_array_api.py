"""`Var.__array_namespace__()` follows the standard, as array-api-strict has it."""

import inspect
import os

import array_api_strict as strict
import numpy as np
import pytest
import scipy
from helpers import assert_close, leaves, run_script
from numpy.lib import NumpyVersion as Version

import hatchgrad as jt

xp = jt.array(0.0).__array_namespace__()
RNG = np.random.default_rng(4)
VALUES = {
    "x": RNG.uniform(0.1, 0.9, (3, 4)),
    "y": RNG.uniform(1.1, 1.9, (3, 4)),
    "v": np.array([0.5, -1.5, 0.5, 2.0], np.float32),
    "z": RNG.random(4) + 1j * RNG.random(4),
    "p": np.eye(3) * 2 + 0.3,
    "m": RNG.random((3, 3)) + 2 * np.eye(3),
    "i": np.array([2, 0, 1, 2]),
    "b": np.array([True, False, True, True]),
}
WITH_ARGUMENTS = {
    "x": """abs acos all any argmax argmin asin asinh atan atanh ceil conj cos cosh count_nonzero
        diff exp expm1 flip floor isfinite isinf isnan log log10 log1p log2 matrix_transpose max min
        mean negative ones_like positive prod real reciprocal round sign signbit sin sinh sqrt
        square std sum tan tanh tril triu trunc unstack var zeros_like from_dlpack fft.fftshift
        fft.ifftshift fft.rfft fft.rfftn fft.ihfft linalg.matrix_norm linalg.matrix_rank
        linalg.matrix_transpose
        linalg.pinv linalg.qr linalg.svd linalg.svdvals linalg.vector_norm linalg.diagonal""",
    "y": "acosh",
    "z": "imag abs sign fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft",
    "v": "argsort sort unique_all unique_inverse cumulative_sum cumulative_prod nonzero sum mean",
    "p": "linalg.cholesky linalg.eigvalsh",
    "m": "linalg.det linalg.inv linalg.slogdet linalg.trace",
    "i": "bitwise_invert sum abs",
    "b": "logical_not",
    "x, y": """add atan2 copysign divide equal floor_divide greater greater_equal hypot less
        less_equal logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract
        vecdot linalg.vecdot tensordot linalg.tensordot""",
    "v, 2.0": "add pow maximum",
    "i, i": "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor take",
    "b, ~b": "logical_and logical_or logical_xor",
    "m, x": "matmul linalg.matmul linalg.solve",
    "v, v": "linalg.outer meshgrid",
    "m, p": "linalg.cross broadcast_arrays",
    "(2, 3), dtype=xp.float32": "zeros ones",
    "5": "arange eye fft.fftfreq fft.rfftfreq",
}
OTHERS = """
xp.asarray([[1, 2]], dtype=xp.float32), xp.asarray(x, copy=True), xp.asarray(1.5, device=x.device)
xp.astype(x, xp.float32), xp.astype(i, xp.bool, copy=False), x.to_device(x.device)
xp.argsort(v, descending=True), xp.sort(x, axis=0, descending=True)
xp.broadcast_to(v, (2, 4)), xp.expand_dims(x, axis=1), xp.squeeze(x[:1, :], axis=0)
xp.clip(x, 0.3, y - 0.9), xp.clip(v, max=0.0), xp.where(b, v, 1.0)
xp.concat([x, y], axis=None), xp.stack((x, y), axis=-1), xp.tile(v, (2, 1)), xp.roll(x, 1, axis=0)
xp.cumulative_sum(x, axis=1, include_initial=True), xp.cumulative_prod(i, include_initial=True)
xp.empty((2, 3))[:0, :], xp.empty_like(v)[:0], xp.full((2,), 3), xp.full_like(x, 2.0)
xp.linspace(0, 1, 4, endpoint=False), xp.moveaxis(x, 0, 1), xp.permute_dims(x, (1, 0))
xp.repeat(v, i), xp.reshape(x, (2, -1), copy=True), xp.searchsorted(xp.sort(v), v, side="right")
xp.take_along_axis(x, xp.argsort(x, axis=0), axis=0), x[x > 0.5], x.mT, x[1, ...]
xp.sort(xp.unique_values(v)), xp.sort(xp.unique_counts(v).counts)
xp.std(x, axis=0, correction=1), xp.var(x, axis=(0, 1), keepdims=True), xp.sum(v, dtype=xp.float64)
xp.linalg.eigh(m + m.mT), xp.linalg.matrix_power(m, -2), xp.linalg.cholesky(p, upper=True)
"""
CALLS = [
    *(f"xp.{name}({args})" for args, names in WITH_ARGUMENTS.items() for name in names.split()),
    *OTHERS.strip().splitlines(),
]
ASKING = {"can_cast", "finfo", "iinfo", "isdtype", "result_type"}


@pytest.fixture(autouse=True)
def our_version_of_the_standard():
    with strict.ArrayAPIStrictFlags(api_version=xp.__array_api_version__):
        yield


@pytest.mark.parametrize("call", CALLS)
def test_values_shapes_and_dtypes(call):
    ours, theirs = (
        leaves(eval(call, {"xp": space, **{k: space.asarray(v) for k, v in VALUES.items()}}))
        for space in (xp, strict)
    )
    assert len(ours) == len(theirs)
    for got, expected in zip(ours, map(np.asarray, theirs)):
        assert type(got) is jt.Var and got.dtype == expected.dtype
        assert_close(got, expected, 1e-6 if got.dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("prefix", ["", "linalg.", "fft."])
def test_every_function_of_the_standard_is_called(prefix):
    space = getattr(strict, prefix[:-1]) if prefix else strict
    names = {name for name in space.__all__ if inspect.isfunction(getattr(space, name))}
    of_the_checker = {name for name in names if "array_api" in name or name.startswith("__")}
    of_later_versions = {"broadcast_shapes", "isin", "eig", "eigvals"}
    uncalled = {name for name in names if f"xp.{prefix}{name}(" not in " ".join(CALLS)}
    assert uncalled <= of_the_checker | of_later_versions | ASKING


def test_questions_about_dtypes_and_devices():
    x, info = xp.ones(2, dtype=xp.float32), xp.__array_namespace_info__()
    assert xp.finfo(x).eps == 2**-23 and xp.iinfo(xp.int8).max == 127
    assert xp.can_cast(x, xp.float64) and xp.isdtype(x.dtype, "real floating")
    assert xp.result_type(x, xp.complex64, 1.0) == xp.complex64
    theirs = strict.__array_namespace_info__()
    assert info.dtypes(kind="numeric").keys() == theirs.dtypes(kind="numeric").keys()
    assert info.default_dtypes().keys() == theirs.default_dtypes().keys()
    assert info.capabilities().keys() == theirs.capabilities().keys()
    assert x.device in info.devices()
    for fault in (lambda: xp.ones(2, device="gpu"), lambda: x.to_device("gpu")):
        with pytest.raises(ValueError, match="no device 'gpu'"):
            fault()
    with pytest.raises(ValueError, match="version"):
        x.__array_namespace__(api_version="2019.12")


@pytest.mark.skipif(Version(scipy.__version__) < "1.15.0", reason="it did not use the standard yet")
def test_scipy_differentiates_through_it():
    run_script(
        """
        import scipy.integrate, scipy.optimize, scipy.special, scipy.stats
        from helpers import assert_close, numeric_gradient
        x = np.array([0.3, 1.2, -0.4, 0.9, 2.0])
        for f in (
            scipy.optimize.rosen,
            scipy.special.logsumexp,
            lambda x: scipy.special.logsumexp(x, b=x * x),
            scipy.stats.skew,
            lambda x: scipy.integrate.trapezoid(x**3, x),
            lambda x: scipy.special.erf(x).sum(),
            lambda x: scipy.stats.zscore(x)[0],
        ):
            for g in (f, jt.differentiable(f)):
                value, gradient = jt.value_and_grad(g)(x)
                assert_close(value, f(x))
                assert_close(gradient, numeric_gradient(f, x), 1e-9)
        """,
        env={**os.environ, "SCIPY_ARRAY_API": "1"},
    )
