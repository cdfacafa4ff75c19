"""Random Vars. They are drawn when made, so the order of reads cannot matter."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._graph import reads
from .._graph.context import current_journal
from .._graph.engine import glue, lib
from .._graph.op import Batch, HostOp, Step
from .._graph.spec import Array, Dims, DType, Ints, as_dims, as_dtype, pack, real_dtype
from .._graph.var import Var
from .creation import shape_and_dtype


@functools.cache
def _generator() -> np.random.Generator:
    return np.random.default_rng()  # made on first use: importing numpy.random is slow


def set_seed(seed: int) -> None:
    """Seed the generator behind `rand`, `randn` and `random`."""
    if not isinstance(seed, (int, np.integer)):
        raise TypeError(f"set_seed: the seed must be an integer, not {seed!r}")
    if journal := current_journal():
        journal.generators.add(_generator())
        journal.block("it sets the seed", can_be_undone=True)
    _generator().bit_generator.state = np.random.PCG64(int(seed) % 2**128).state


class Draw(NamedTuple):
    """The shape, dtype and distribution of an array of random values."""

    dims: Dims
    dtype: DType
    is_normal: bool

    def fill(self, memory: Array, generator: np.random.Generator) -> None:
        draw: Any = generator.standard_normal if self.is_normal else generator.random
        if self.dtype == np.float16:
            # Rounding would reach 1, so uniform values are cut to float16's precision instead.
            values = draw(memory.shape)
            memory[...] = values if self.is_normal else np.floor(values * 2048) / 2048
        elif self.dtype.kind == "c":
            part = real_dtype(self.dtype)
            draw(dtype=part, out=memory.reshape(-1).view(part))
            memory *= 0.5**0.5 if self.is_normal else 1
        else:
            draw(dtype=self.dtype, out=memory)

    @property
    def generators(self) -> tuple[Any, ...]:
        return (_generator(),)

    def make(self) -> list[Any]:
        values = np.empty(self.dims, self.dtype)
        self.fill(values, _generator())
        return [values]

    def now(self) -> Var:
        var, memory = glue.leaf(pack(self.dims, self.dtype))
        var._is_array = True
        recording = reads.current_recording()
        if journal := current_journal():
            journal.generators.add(_generator())
        if recording is None or recording.op == "compile":  # its recording is a real call too
            self.fill(memory, _generator())
        else:
            memory[...] = 0.5  # only an example
        if recording is not None:  # an input of the program, drawn for each run
            lib.hg_set_flag(var._handle, lib.HG_TRACED, True)
            recording.draws.append(([glue.pin(var)], self))
        return var

    def for_step(self, seed: Var, step: Var) -> Var:
        """Random values for a loop's step, made from a seed and its number so that none is kept."""
        return _SeededDraw(self).build([seed, step], step._dims + self.dims, self.dtype)


SEED = Draw((2,), np.dtype(float), is_normal=False)


class _SeededDraw(HostOp):
    def __init__(self, draw: Draw) -> None:
        super().__init__("random")
        self.draw = draw

    def compute(self, out: Array, *inputs: Array) -> None:
        seed, steps = inputs
        for index, step in np.ndenumerate(steps):
            entropy = [*seed.view(np.uint64).tolist(), int(step)]
            self.draw.fill(out[(*index, ...)], np.random.default_rng(entropy))

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self.draw.for_step(*inputs)]


def _draw(op: str, dims: Dims, dtype: DType, is_normal: bool) -> Var:
    if dtype.kind not in "fc":
        raise TypeError(f"{op}: cannot draw {dtype} values; use a floating dtype and cast")
    return Draw(dims, dtype, is_normal).now()


def random(shape: Ints, dtype: DTypeLike = "float32", type: str = "uniform") -> Var:
    """Uniform values in `[0, 1)`, or standard normal ones with `type="normal"`."""
    if type not in ("uniform", "normal"):
        raise ValueError(f"random: there is no type {type!r}; use 'uniform' or 'normal'")
    return _draw("random", as_dims("random", shape), as_dtype("random", dtype), type == "normal")


def rand(*sizes: Ints | DTypeLike, dtype: DTypeLike | None = None) -> Var:
    """Uniform values in `[0, 1)`, float32 by default."""
    return _draw("rand", *shape_and_dtype("rand", sizes, dtype, "float32"), is_normal=False)


def randn(*sizes: Ints | DTypeLike, dtype: DTypeLike | None = None) -> Var:
    """Standard normal values, float32 by default."""
    return _draw("randn", *shape_and_dtype("randn", sizes, dtype, "float32"), is_normal=True)
