import numpy as np
import pytest
import scipy.special
from helpers import assert_close, leaves

import hatchgrad as jt

A = np.array([[3.0, -1.0, 2.0], [0.5, 4.0, 4.0]])
CUBE = np.arange(24.0).reshape(2, 3, 4)
INDEX = np.array([[2, 2], [0, 1]])

SPELLINGS = [
    (lambda x: (jt.concat([x, x], 1), jt.cat([x, x], dim=1)), [np.hstack([A, A])] * 2),
    (
        lambda x: (x.unsqueeze(-1), jt.unsqueeze(x, 2), jt.squeeze(x[None, ..., None], dim=0)),
        [A[..., None]] * 3,
    ),
    (lambda x: (x.view(3, 2), jt.view(x, (3, -1)), jt.reshape(x, 3, 2)), [A.reshape(3, 2)] * 3),
    (
        lambda x: (x.permute(1, 0), jt.transpose(x, 0, 1), jt.transpose(x), x.transpose(1, 0)),
        [A.T] * 4,
    ),
    (
        lambda x: (jt.array(CUBE).transpose(1, 2), jt.flatten(CUBE, 1)),
        [CUBE.mT, CUBE.reshape(2, 12)],
    ),
    (lambda x: x[:1].expand(4, 2, -1), [np.broadcast_to(A[:1], (4, 2, 3))]),
    (lambda x: (x.numel(), x.size, x.size(), x.size(-1)), [6, 6, 2, 3, 3]),
    (lambda x: (x.clamp(0, 3), jt.clamp(x, max_v=1)), [A.clip(0, 3), A.clip(None, 1)]),
    (lambda x: x.gather(1, INDEX), [np.take_along_axis(A, INDEX, 1)]),
    (lambda x: jt.scatter_add(x, 1, INDEX, np.ones((2, 2))), [A + [[0, 0, 2], [1, 1, 0]]]),  # noqa: RUF005
    (
        lambda x: (jt.bmm(CUBE, CUBE.mT), x.sqr(), x.pow(2), x.abs(), x.exp()),
        [CUBE @ CUBE.mT, A**2, A**2, abs(A), np.exp(A)],
    ),
    (lambda x: jt.argmax(x, 1), [[0, 1], [3, 4]]),
    (lambda x: jt.argmin(x, dim=0, keepdim=True), [[[1, 0, 0]], [[0.5, -1, 2]]]),
    (lambda x: (jt.argmax(x, axis=1), x.argmax(dim=1), jt.argmax(x)), [[0, 1], [0, 1], 4, 4]),
    (
        lambda x: (jt.cumsum(x), jt.cumsum(x, 0), jt.cumprod(x), x.cumsum()),
        [A.cumsum(1), A.cumsum(0), A.cumprod(1), A.cumsum()],
    ),
    (
        lambda x: (jt.sort(x, descending=True), jt.argsort(x)[0]),
        [-np.sort(-A), [[0, 2, 1], [1, 2, 0]], A.argsort()],
    ),
    (
        lambda x: (jt.split(x, 2, 1), jt.split(x, [1, 2], dim=1)),
        [A[:, :2], A[:, 2:], A[:, :1], A[:, 1:]],
    ),
    (lambda x: jt.split(x, np.array([1, 2]), 1), [A[:, :1], A[:, 1:]]),
    (lambda x: (jt.repeat(x, 2, 1), jt.repeat(x, 2, axis=1)), [np.tile(A, (2, 1)), A.repeat(2, 1)]),
    (
        lambda x: (jt.flip(x), jt.roll(x, 1), jt.triu(x, diagonal=1)),
        [A[::-1], A[::-1], np.triu(A, 1)],
    ),
    (
        lambda x: (jt.meshgrid(x[0], x[:, 0]), jt.nonzero(x > 3)),
        [*np.meshgrid(A[0], A[:, 0], indexing="ij"), np.argwhere(A > 3)],
    ),
    (
        lambda x: (jt.std(x), x.std(), jt.var(x, 1, unbiased=True), jt.norm(x)),
        [A.std(ddof=1), A.std(), A.var(1, ddof=1), np.linalg.norm(A, axis=1)],
    ),
    (
        lambda x: (x.sum(dim=1, keepdim=True), jt.mean(x, dims=[0]), x.softmax(dim=1)),
        [A.sum(1, keepdims=True), A.mean(0), scipy.special.softmax(A, 1)],
    ),
    (
        lambda x: (jt.erf(x), jt.fft(x), jt.fft.rfft(x), jt.irfft(x)),
        [scipy.special.erf(A), np.fft.fft(A), np.fft.rfft(A), np.fft.irfft(A)],
    ),
]


@pytest.mark.parametrize(("function", "expected"), SPELLINGS)
def test_spelling(function, expected):
    for got, wanted in zip(leaves(function(jt.array(A))), expected, strict=True):
        assert_close(got, wanted)


def test_the_value_of_argmax_has_a_gradient():
    x = jt.array(A)
    assert_close(jt.grad(jt.argmax(x, 1)[1], x), [[1, 0, 0], [0, 1, 0]])


def test_dtypes_are_casts_too():
    x = jt.ones(2, dtype=jt.float32)
    assert x.dtype == jt.float32 == "float32" and jt.zeros((1,), jt.int8).dtype == np.int8
    casts = jt.float64(x), x.float64(), x.double(), x.astype(jt.float64), jt.float64([1, 1])
    assert all(y.dtype == np.float64 for y in casts)
    assert [x.int32().dtype, x.bool().dtype, x.float().dtype] == ["int32", "bool", "float32"]
