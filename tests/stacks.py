"""What the tests of the C kernels for stacks share: samples, references, and switches."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import threadpoolctl
from helpers import assert_close, leaves

import hatchgrad as jt
from hatchgrad import linalg
from hatchgrad.linalg import _op

LONG = 256
DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
ORDERS = [1, 2, 3, 4, 5, 8, 11, 16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
each_real_dtype = pytest.mark.parametrize("dtype", DTYPES[:2])
# NumPy 2.0 has other loops for svd and qr, which the kernels do not borrow.
MAY_CALL_BACK = (
    set() if hasattr(np.linalg._umath_linalg, "svd_s") else {"svd_forward", "qr_forward"}
)


@contextlib.contextmanager
def callbacks_seen():
    """Lists the NumPy callbacks that run for the ops built inside."""
    seen = []

    def spy(role):
        original = getattr(_op.MatrixOp, role)

        def callback(self, options, data):
            if isinstance(data["inputs"][0], np.ndarray):  # or else it is only being recorded
                seen.append(self.kernel + role)
            return original(self, options, data)

        return mock.patch.object(_op.MatrixOp, role, callback)

    with spy("_forward"), spy("_vjp"):
        yield seen


@contextlib.contextmanager
def kernels_only(but=()):
    with callbacks_seen() as seen:
        yield
    assert set(but) <= set(seen) <= set(but) | MAY_CALL_BACK, seen


def callbacks_only(forward=True, but=None):
    """Turns off the gradient kernels, and by default the forward ones."""
    native_kernels = _op.native_kernels

    def fewer(kernel, *args):
        return native_kernels(kernel, *args)[0] if kernel == but or not forward else None, None

    return mock.patch.object(_op, "native_kernels", fewer)


_BLAS = threadpoolctl.ThreadpoolController()


def one_blas_thread():
    """LAPACK's rounding depends on its threads, and in a stack each member has one."""
    return _BLAS.limit(limits=1, user_api="blas")


def normal(shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    real = rng.standard_normal(shape)
    is_complex = np.dtype(dtype).kind == "c"
    return np.asarray(real + 1j * rng.standard_normal(shape) if is_complex else real, dtype)


def adjoint(a):
    return a.conj().mT


def in_double(dtype):
    return np.result_type(dtype, float)


def with_spectrum(values, stack, shape=None, dtype=np.float64, symmetric=False):
    """Random matrices with these singular values or eigenvalues."""
    k = len(values)
    rows, columns = shape or (k, k)
    u, v = (
        np.linalg.qr(normal((*stack, length, k), in_double(dtype), seed))[0]
        for length, seed in ((rows, 1), (columns, 3))
    )
    u = u * np.sign(normal((*stack, 1, k), seed=2))
    return (u * values @ adjoint(u if symmetric else v)).astype(dtype)


def sample(name, stack, shape, dtype):
    """Well conditioned and far from ties, yet in need of pivoting."""
    values = np.linspace(2, 1, min(shape))[::-1]
    return with_spectrum(values, stack, shape, dtype, symmetric=name in ("cholesky", "eigh"))


def values_of(f, *arrays):
    return [y.numpy() for y in leaves(f(*map(jt.array, arrays)))]


def gradients_of(f, *arrays, used=None, wanted=None):
    def loss(*inputs):
        outputs = enumerate(leaves(f(*inputs)))
        return sum(
            (y * normal(y.shape, y.dtype, 10 + i)).real.sum()
            for i, y in outputs
            if used is None or i in used
        )

    wanted = tuple(range(len(arrays))) if wanted is None else wanted
    return [g.numpy() for g in jt.grad(loss, argnums=wanted)(*map(jt.array, arrays))]


def assert_all_close(got, expected, ulps=400):
    assert len(got) == len(expected)
    for x, y in zip(got, expected):
        assert x.dtype == y.dtype
        assert np.isfinite(y).all()
        assert_close(x, y, ulps * np.finfo(x.dtype).eps)


def assert_same_bits(got, expected):
    assert [x.tobytes() for x in got] == [x.tobytes() for x in expected]


def anchor_signs(rows):
    """The sign of the first entry that is within 1e-4 of the largest in size."""
    sizes = abs(rows)
    first = (sizes >= 0.9999 * sizes.max(-1, keepdims=True)).argmax(-1, keepdims=True)
    return np.sign(np.take_along_axis(rows, first, -1))


def phases_for(columns):
    """The factors nearest to 1 that give the real entries of docs/linalg.md."""
    anchors = abs(columns).argmax(-2, keepdims=True) * (abs(columns[..., :1, :]) < 1e-3)
    entries = np.take_along_axis(columns, anchors, -2)
    return entries.conj() / abs(entries) * np.copysign(1, entries.real)


def expected_eigh(a):
    w, v = np.linalg.eigh(a)
    return w, v * (anchor_signs(v.mT).mT if a.dtype.kind == "f" else phases_for(v))


def expected_svd(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    if a.dtype.kind == "c":
        phases = phases_for(u if a.shape[-2] < a.shape[-1] else adjoint(vh))
        return u * phases, s, vh * adjoint(phases)
    if max(a.shape[-2:]) > 16:
        return u * anchor_signs(vh).mT, s, vh * anchor_signs(vh)
    # LAPACK's svd stops hundreds of ulps short of the true vectors. As the samples are well
    # conditioned, the eigenvectors of their Gram matrices are closer.
    top = s[..., :1, None]
    vh = np.linalg.eigh((a / top).mT @ (a / top))[1].mT[..., ::-1, :][..., : s.shape[-1], :]
    vh = vh * anchor_signs(vh)
    return a @ vh.mT / s[..., None, :], s, vh


OPS = {
    "inv": (linalg.inv, np.linalg.inv),
    "solve": (lambda a: np.linalg.solve(a, adjoint(a)),) * 2,
    "det": (np.linalg.det, np.linalg.det),
    "slogdet": (np.linalg.slogdet, np.linalg.slogdet),
    "cholesky": (linalg.cholesky, np.linalg.cholesky),
    "qr": (linalg.qr, np.linalg.qr),
    "eigh": (linalg.eigh, expected_eigh),
    "svd": (linalg.svd, expected_svd),
}
each_op = pytest.mark.parametrize("name", OPS)


def check_op(name, a, view=lambda x: x, used=None):
    """Kernels give NumPy's values and the callbacks' gradients."""
    op, reference = OPS[name]

    def f(x):
        return op(view(x))

    # A forward that runs in its callback would have the threads of BLAS, and round otherwise.
    with one_blas_thread() if MAY_CALL_BACK else contextlib.nullcontext():
        with kernels_only():
            values, gradients = values_of(f, a), gradients_of(f, a, used=used)
        with one_blas_thread():
            assert_all_close(values, [np.asarray(y) for y in leaves(reference(view(a)))])
        with callbacks_only(forward=False):
            assert_all_close(gradients, gradients_of(f, a, used=used))
