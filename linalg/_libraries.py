"""Lends the LAPACK of NumPy and SciPy to the C kernels, which call them without Python.

If a routine is missing, the kernels that need it decline, and the NumPy callbacks do the work.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from types import ModuleType

import numpy as np

from .._graph.context import unjournaled
from .._graph.engine import glue, lib

_DOUBLE_DTYPES = {"d": lib.HG_FLOAT64, "D": lib.HG_COMPLEX128}  # by NumPy's type codes
# By LAPACK's prefixes.
_DTYPES = {"s": lib.HG_FLOAT32, "d": lib.HG_FLOAT64, "c": lib.HG_COMPLEX64, "z": lib.HG_COMPLEX128}
_ROUTINES = {
    "ssyevr dsyevr cheevr zheevr": lib.HG_EVR,
    "sgesdd dgesdd cgesdd zgesdd": lib.HG_GESDD,
    "sgesvd dgesvd cgesvd zgesvd": lib.HG_GESVD,
    "sstedc dstedc": lib.HG_STEDC,
    "sbdsdc dbdsdc": lib.HG_BDSDC,  # the last, which shows that all have been lent
}
_LOOPS = {
    ("eigh_lo", "(m,m)->(m),(m,m)"): lib.HG_EIGH_LOWER,
    ("eigh_up", "(m,m)->(m),(m,m)"): lib.HG_EIGH_UPPER,
    ("svd_s", "(m,n)->(m,p),(p),(p,n)"): lib.HG_SVD_THIN,
    ("svd_f", "(m,n)->(m,m),(p),(n,n)"): lib.HG_SVD_FULL,
    ("svd", "(m,n)->(p)"): lib.HG_SVD_VALUES,
}
_QR_LOOPS = {
    ("qr_r_raw", "(m,n)->(p)"): lib.HG_QR_REFLECTORS,
    ("qr_reduced", "(m,n),(k)->(m,k)"): lib.HG_QR_BASIS,
}
_USES_PTHREADS = 1  # from openblas_get_parallel

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _lend_threads(blas: int, module: ModuleType) -> bool:
    """Lend the control of a BLAS's threads, and return whether it is OpenBLAS on pthreads.
    No other is known to be safe and quick when several of our threads call it."""
    with unjournaled():  # loading the library is no part of a user's function
        library = ctypes.CDLL(module.__file__)  # its symbols include those of what it links to
    for prefix, suffix in itertools.product(("scipy_openblas", "openblas"), ("", "64_")):
        get_parallel, get_threads, set_threads = (
            getattr(library, f"{prefix}_{name}{suffix}", None)
            for name in ("get_parallel", "get_num_threads", "set_num_threads")
        )
        if get_parallel and get_threads and set_threads and get_parallel() == _USES_PTHREADS:
            addresses = (ctypes.cast(f, ctypes.c_void_p).value for f in (get_threads, set_threads))
            lib.hg_lend_blas_threads(blas, *addresses)
            return True
    return False


@functools.cache
def lend_numpys_loops() -> None:
    module = sys.modules.get("numpy.linalg._umath_linalg")
    if module is None:
        return
    is_thread_safe = _lend_threads(lib.HG_NUMPYS_BLAS, module)
    # The loops for qr are called from our worker threads, so they need a thread-safe BLAS.
    for (name, signature), routine in (_LOOPS | _QR_LOOPS if is_thread_safe else _LOOPS).items():
        gufunc = getattr(module, name, None)
        if not isinstance(gufunc, np.ufunc) or gufunc.signature != signature:
            continue
        for index, types in enumerate(gufunc.types):
            if (dtype := _DOUBLE_DTYPES.get(types[0])) is not None:
                lib.hg_lend_routine(routine, dtype, glue.ufunc_loop(gufunc, index)[0])


@functools.cache
def lend_scipys_lapack() -> None:
    """Lend SciPy's LAPACK. It is called on first use, as the import takes 0.3 s."""
    from scipy.linalg import cython_lapack

    _lend_threads(lib.HG_SCIPYS_BLAS, cython_lapack)
    capsules = vars(cython_lapack).get("__pyx_capi__")
    if not (capsules and _capsule_name(capsules["dgetrf"]).startswith(b"void (int *")):
        return  # it was built for 64-bit integers
    for names, routine in _ROUTINES.items():
        for name in names.split():
            address = _capsule_pointer(capsules[name], _capsule_name(capsules[name]))
            lib.hg_lend_routine(routine, _DTYPES[name[0]], address)
