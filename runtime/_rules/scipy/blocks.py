"""Evaluates a function at many points a block at a time, so that memory stays bounded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.var import Var
from ..._ops.indexing import take
from ..._transforms.loops import scan

_NUMBERS_IN_A_BLOCK = 1 << 18
_MOST_WITHOUT_A_LOOP = 1 << 20  # below this, recording a loop costs more than it saves


def by_blocks(function: Callable[..., Any], numbers_per_row: int, *arrays: Var) -> Any:
    """`function(*arrays)`, where each row of the result depends on that row of the arrays alone.

    `numbers_per_row` is the size of what the function computes on the way. Derivatives of any order
    compute that again, block by block.
    """
    count = len(arrays[0])
    if count <= 1 or count * numbers_per_row <= _MOST_WITHOUT_A_LOOP:
        return function(*arrays)
    n_blocks = min(math.ceil(count * numbers_per_row / _NUMBERS_IN_A_BLOCK), count)
    length = math.ceil(count / n_blocks)
    n_blocks = math.ceil(count / length)
    rows = np.minimum(np.arange(n_blocks * length), count - 1)  # the last row fills the last block
    blocks = [take(x, rows.reshape(n_blocks, length), 0) for x in arrays]
    _, results = scan(lambda _, block: (None, function(*block)), None, blocks)
    return results.reshape(len(rows), *results.shape[2:])[:count]


def squared_distances(a: Any, b: Any) -> Any:
    """From each row of `a` to each row of `b`. Leading axes broadcast.

    One column at a time, the sum fuses with the elementwise ops that follow it.
    """
    columns = np.moveaxis(b, -1, 0).copy()
    squares = [
        np.square(a[..., k, None] - column[..., None, :]) for k, column in enumerate(columns)
    ]
    return sum(squares[1:], squares[0])
