"""The signs of real vectors and the phases of complex ones, which the matrix leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var
from ._op import Cotangents, MatrixOp

# Symmetric problems have vectors whose largest entries are equal in size and opposite in sign. This
# margin keeps rounding from choosing between them. It must equal HG_NEARLY_LARGEST in
# native/batched_linalg/block.h.
_NEARLY_LARGEST = 0.9999
_SMALLEST_ANCHOR = 1e-3


def sign_correction(vectors: Array) -> Array:
    """For each real column, the factor that makes the first of its largest entries positive."""
    sizes = abs(vectors)
    is_largest = sizes >= _NEARLY_LARGEST * sizes.max(axis=-2, keepdims=True)
    anchors = np.take_along_axis(vectors, is_largest.argmax(-2, keepdims=True), -2)
    return np.asarray(np.sign(anchors))


def _anchors(vectors: Any, prefer_first: bool) -> tuple[Any, Any]:
    """A mask of each column's anchor, the entry to be made real, and a row of those entries."""
    sizes = abs(vectors)
    row = sizes.argmax(-2, keepdims=True)
    if prefer_first:  # row 0, unless that entry is too small
        row = row * (sizes[..., :1, :] < _SMALLEST_ANCHOR)
    is_anchor = np.arange(vectors.shape[-2])[:, None] == row
    return is_anchor, np.where(is_anchor, vectors, 0).sum(-2, keepdims=True)


def _fill_phases(outputs: list[Array], vectors: Array, prefer_first: bool) -> None:
    _, entry = _anchors(vectors, prefer_first)
    size = np.copysign(abs(entry), entry.real)
    # Part by part, which gives exactly 1 for a real entry. A complex division may not.
    outputs[0].real, outputs[0].imag = entry.real / size, -entry.imag / size


def _phases_rule(given: Cotangents, prefer_first: bool) -> Sequence[Any]:
    """The vjp. When an anchor's phase changes, its factor's changes by the opposite amount."""
    is_anchor, entry = _anchors(given.inputs[0], prefer_first)
    turn = (given.outputs[0].conj() * given.douts[0]).imag
    return [np.where(is_anchor, -1j * turn / entry.conj(), 0)]


_PHASES = MatrixOp("phases", _fill_phases, _phases_rule)


def phase_correction(vectors: Var, prefer_first: bool) -> Var:
    """For each column, the factor of size 1 that makes its anchor entry real.

    The anchor is the largest entry, or the first if that is preferred and not too small. The rules
    of the factorisations ignore phases; multiplying by this factor fixes them, for values and
    derivatives alike. Two factors make the anchor real, and this is the one nearer 1, so LAPACK's
    signs stay.
    """
    row = (1, vectors._dims[-1]), vectors.dtype
    return _PHASES([vectors], [row], prefer_first=prefer_first)[0]
