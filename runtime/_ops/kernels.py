"""Finds the inner loops that the engine runs: NumPy's, SciPy's, and the few of its own."""

from __future__ import annotations

import functools
import inspect
import os
import struct
import sys
from types import ModuleType
from typing import Any

import numpy as np

from .._graph.engine import checked, ffi, glue, lib, own
from .._graph.op import kernel_address, rule_named
from .._graph.spec import DTYPE_CODES, DType
from .._graph.var import Var

_CAST = rule_named("cast").native
_HOMES_OF_UFUNCS = ("scipy.special", "scipy.special._ufuncs", "scipy.stats._boost")

os.register_at_fork(before=glue.pause_ufunc_kernel, after_in_parent=glue.resume_ufunc_kernel)


def _new_kernel(name: str, loop: int, data: int, dtypes: tuple[DType, ...]) -> Any:
    codes = [DTYPE_CODES[dtype] for dtype in dtypes]
    return checked(lib.hg_kernel_new(name.encode(), loop, data, len(dtypes) - 1, codes))


def ufunc_named(module: ModuleType | None, name: str) -> Any:
    """A module's ufunc, or None. It is unwrapped, as SciPy wraps its own if SCIPY_ARRAY_API=1."""
    function: Any = getattr(module, name, None)
    return inspect.unwrap(function)


def is_scipys(ufunc: np.ufunc) -> bool:
    homes = map(sys.modules.get, _HOMES_OF_UFUNCS)
    return any(ufunc_named(home, ufunc.__name__) is ufunc for home in homes)


def _loop_index(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> int:
    """The place in `ufunc.types` of the loop for these input and output dtypes, or -1."""
    listed = [tuple(map(np.dtype, signature.replace("->", ""))) for signature in ufunc.types]
    return listed.index(dtypes) if dtypes in listed else -1


def _own_special_kernel(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Any:
    """The engine's own kernel for a function of `scipy.special`, or None."""
    name = ufunc.__name__
    if not is_scipys(ufunc) or len(set(dtypes)) > 1:
        return None
    loop = lib.hg_own_loop(name.encode(), DTYPE_CODES[dtypes[0]])
    return _new_kernel(name, loop, 0, dtypes) if loop else None


@functools.cache
def numpy_kernel(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Any:
    """The ufunc's loop for these input and output dtypes, or None if it may raise.

    The loops of other libraries may raise, and so may integer powers. Such loops cannot be fused or
    run in our threads.
    """
    if getattr(np, ufunc.__name__, None) is not ufunc:
        return _own_special_kernel(ufunc, dtypes)
    if ufunc is np.power and dtypes[0].kind == "i":
        return None
    loop, data = glue.ufunc_loop(ufunc, _loop_index(ufunc, dtypes))
    return _new_kernel(ufunc.__name__, loop, data, dtypes) if loop else None


@functools.cache
def declining_kernel(ufunc: np.ufunc, dtypes: tuple[DType, ...], position: int) -> bytes | None:
    """For a ufunc without a `numpy_kernel`: the packed address and params of a native kernel that
    gives its result at `position` and leaves only the errors to Python, or None."""
    if is_scipys(ufunc):
        params = glue.ufunc_kernel(ufunc, _loop_index(ufunc, dtypes), position)
        return struct.pack(f"{len(params)}q", *params) if params else None
    if ufunc is not np.power or dtypes[0].kind != "i":
        return None
    unsigned = _loop_index(ufunc, (np.dtype(f"u{dtypes[0].itemsize}"),) * 3)
    kernel = _new_kernel("power", *glue.ufunc_loop(ufunc, unsigned), dtypes)
    address = int(ffi.cast("uintptr_t", kernel))
    return struct.pack("2q", kernel_address("hg_integer_power"), address)


@functools.cache
def own_kernel(name: str, dtypes: tuple[DType, ...]) -> Any:
    """One of the engine's own loops, chosen by its last input's dtype."""
    loop = lib.hg_own_loop(name.encode(), DTYPE_CODES[dtypes[-2]])
    if not loop:
        raise TypeError(f"{name}: dtype {dtypes[-2]} is not supported; cast to a floating type")
    return _new_kernel(name, loop, 0, dtypes)


def cast(x: Var, dtype: DType) -> Var:
    """A contiguous copy in `dtype`. A complex value cast to a real dtype gives its real part."""
    return own(lib.hg_cast, _CAST, x._handle, DTYPE_CODES[dtype])
