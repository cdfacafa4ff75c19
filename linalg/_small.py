"""Gives matrix ops their C kernels, which are in native/batched_linalg/.

When the op runs, its kernel declines any input that it does not cover, or that needs an error or a
warning. The op's NumPy callback then does the work. routes.c says which kernel takes which sizes.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._graph.engine import lib
from .._graph.flags import setting
from .._graph.spec import Array
from .._graph.var import Var

NativeKernel = tuple[int, ...] | None  # the address of a C kernel, then its params

_FORWARD, _GRADIENT = lib.hg_small_native_kernel(False), lib.hg_small_native_kernel(True)
# The largest orders that the SIMD kernels take, by dtype kind.
_MOST_IN_LANES = {"f": lib.HG_MOST_IN_LANES, "c": lib.HG_MOST_COMPLEX_IN_LANES}
_OPTION_BITS = {
    "adjoint": lib.HG_ADJOINT,
    "lower": lib.HG_LOWER,
    "unit": lib.HG_UNIT,
    "widened": lib.HG_WIDENED,
    "full": lib.HG_FULL,
    "prefer_first": lib.HG_PREFER_FIRST,
    "any_signs": lib.HG_ANY_SIGNS,
    "values_only": lib.HG_VALUES_ONLY,
}
# The drivers of scipy.linalg that the kernels can call.
_DRIVER_BITS = {
    "evr": lib.HG_BY_SCIPY,
    "gesdd": lib.HG_BY_SCIPY,
    "gesvd": lib.HG_BY_SCIPY | lib.HG_BY_GESVD,
}


class _ThreadState(threading.local):
    needs_lapacks_signs = False


_thread = _ThreadState()


def with_lapacks_signs() -> AbstractContextManager[None]:
    """A scope in which `eigh` and `svd` give their vectors LAPACK's signs, as NumPy and SciPy do.
    Outside it, real vectors get the signs of `jt.linalg`."""
    return setting(_thread, "needs_lapacks_signs", True)


def needs_lapacks_signs() -> bool:
    return _thread.needs_lapacks_signs


@functools.cache
def _number_of(kernel: str) -> int:
    return int(lib.hg_small_op_named(kernel.encode()))


def fits_lanes(a: Array) -> bool:
    return bool(max(a.shape[-2:]) <= _MOST_IN_LANES[a.dtype.kind])


def native_kernels(
    kernel: str, inputs: Sequence[Var], options: dict[str, Any]
) -> tuple[NativeKernel, NativeKernel]:
    """The C kernels of an op's forward and of its vjp. Each is None if there is none."""
    number, kind = _number_of(kernel), inputs[0].dtype.kind
    if number < 0 or kind not in _MOST_IN_LANES:
        return None, None
    bits = lib.HG_LAPACKS_SIGNS if _thread.needs_lapacks_signs else 0
    for name, value in options.items():
        if value:
            bits |= _OPTION_BITS.get(name, 0)
    driver = options.get("driver")
    bits |= _DRIVER_BITS.get(driver or "", 0)
    if kernel in ("eigh", "svd", "qr"):
        from . import _libraries  # on first use, for the sake of `import hatchgrad`

        _libraries.lend_numpys_loops()
        is_large = min(inputs[0]._dims[-2:]) >= lib.HG_LEAST_REDUCED
        if driver in _DRIVER_BITS or (kernel != "qr" and kind == "f" and is_large):
            _libraries.lend_scipys_lapack()
    forward = None if driver and driver not in _DRIVER_BITS else (_FORWARD, number, bits)
    return forward, (_GRADIENT, number, bits)
