"""Results of a LAPACK routine that depend on its operands, but have no derivative rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...._graph.op import Derivatives
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._ops.lookups import Lookup
from ...._ops.views import broadcast
from ...._program.barrier import barrier
from ...._program.custom import CustomRule, Given


class ByProducts(CustomRule):
    """Raises if a derivative reaches its results, like `barrier`, but lets zero cotangents pass. A
    tape gives zeros to a recorded call's unused results, such as the factors from `gtsv`."""

    label = name = "by-products"

    def __init__(self, make_error: Callable[[], Exception]) -> None:
        self.make_error = make_error

    def _zero_unless_used(self, cotangents: Array) -> int:
        if np.count_nonzero(cotangents):
            raise self.make_error()
        return 0

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        arrived: list[Var] = [g for g in cotangents if g is not None]
        joined = concatenate([g.detach().ravel() for g in arrived])
        zero = Lookup("unused", self._zero_unless_used)([joined], (), np.dtype(np.float32))
        # That the cotangents are zero at this point says nothing of higher derivatives.
        (zero,) = barrier(lambda _: self.make_error(), arrived, [zero])
        return [broadcast(zero, x._dims) if on else None for x, on in zip(given.arguments, active)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        raise self.make_error()
