"""Random Vars. They are drawn when made, so the order of reads cannot matter."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._core import reads
from .._core.engine import glue, lib
from .._core.spec import Dims, DType, as_dims, as_dtype, pack, real_dtype
from .._core.var import Var
from .creation import shape_and_dtype


@functools.cache
def _generator() -> np.random.Generator:
    return np.random.default_rng()  # made on first use: importing numpy.random is slow


def set_seed(seed: int) -> None:
    """Fix the values of all random Vars made from now on."""
    if not isinstance(seed, (int, np.integer)):
        raise TypeError(f"set_seed: the seed must be an integer, not {seed!r}")
    _generator().bit_generator.state = np.random.PCG64(int(seed) % 2**128).state


def _draw(op: str, dims: Dims, dtype: DType, normal: bool) -> Var:
    if dtype.kind not in "fc":
        raise TypeError(f"{op}: cannot draw {dtype} values; use a floating dtype and cast")
    var, memory = glue.leaf(pack(dims, dtype))
    var._handle.is_array = True
    draws = reads.compiling.get(lib.hg_recording()) if reads.compiling else None
    if draws is not None:  # an input of the plan, drawn at each call; this is only an example
        memory[...] = 0.5
        lib.hg_flag_leaf(var._handle, lib.HG_TRACED)
        draws.append((glue.pin(var), functools.partial(_draw, op, dims, dtype, normal)))
        return var
    draw: Any = _generator().standard_normal if normal else _generator().random
    if dtype == np.float16:
        # Rounding would reach 1, so uniform values are cut to float16's precision instead.
        memory[...] = draw(dims) if normal else np.floor(draw(dims) * 2048) / 2048
    elif dtype.kind == "c":
        draw(dtype=real_dtype(dtype), out=memory.reshape(-1).view(real_dtype(dtype)))
        memory *= 0.5**0.5 if normal else 1
    else:
        draw(dtype=dtype, out=memory)
    return var


def random(shape: Any, dtype: Any = "float32", type: str = "uniform") -> Var:
    """Uniform values in `[0, 1)`, or standard normal ones with `type="normal"`."""
    if type not in ("uniform", "normal"):
        raise ValueError(f"random: there is no type {type!r}; use 'uniform' or 'normal'")
    return _draw("random", as_dims("random", shape), as_dtype("random", dtype), type == "normal")


def rand(*sizes: Any, dtype: Any = None) -> Var:
    """Uniform values in `[0, 1)`, float32 by default."""
    return _draw("rand", *shape_and_dtype("rand", sizes, dtype, "float32"), normal=False)


def randn(*sizes: Any, dtype: Any = None) -> Var:
    """Standard normal values, float32 by default."""
    return _draw("randn", *shape_and_dtype("randn", sizes, dtype, "float32"), normal=True)
