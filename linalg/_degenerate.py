"""Where vectors are not determined by the matrix: ties, complements and complex phases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._callbacks.recording import recordable
from .._core.sites import warn
from .._core.spec import Array
from .._core.var import Var
from ._op import Cotangents, MatrixOp, adjoint, require


class DegenerateSpectrumWarning(RuntimeWarning):
    """A derivative of eigenvectors or singular vectors was taken where their values tie."""


DegenerateSpectrumWarning.__module__ = "hatchgrad.linalg"

_SMALLEST_ANCHOR = 1e-3


def _inspector(
    name: str, inspect: Callable[..., None], inspect_derived: Callable[..., None]
) -> Callable[..., Any]:
    """A function `(derivative, context, op)` that rules call to have a derivative looked at. It
    returns the derivative. Recorded, it becomes an op, so that the check happens on the values.
    What that op's own derivatives pass through it goes to `inspect_derived`."""

    def forward(outputs: list[Array], x: Array, context: Array, op: str, derived: bool) -> None:
        outputs[0][...] = either(x, context, op, derived)

    def rule(given: Cotangents, op: str, derived: bool) -> Sequence[Any]:
        return [either(given.douts[0], given.inputs[1], op, derived=True)]

    def build(x: Var, context: Var, op: str, derived: bool = False) -> Var:
        types = [(x._dims[-2:], x.dtype)]
        return matrix_op([x, context.detach()], types, op=op, derived=derived)[0]

    @recordable(build)
    def either(x: Any, context: Any, op: str, derived: bool = False) -> Any:
        (inspect_derived if derived else inspect)(x, context, op)
        return x

    matrix_op = MatrixOp(name, forward, rule)
    return either


# ---- Ties ----


def gaps_between(values: Any, widened: bool = False) -> tuple[Any, Any]:
    """`values[j] - values[i]`, with inf on the diagonal and within ties, and which values tie.

    Rounding splits a tie by a few ulps of the largest value, and a quotient by a gap of relative
    size `d` carries an error of `eps / d`. The tolerances lie between the two.
    """
    tolerance = 1e-8 if np.finfo(values.dtype).bits == 64 and not widened else 1e-5
    gaps = values[..., None, :] - values[..., :, None]
    is_tie = abs(gaps) <= tolerance * abs(values).max(axis=-1)[..., None, None]
    return np.where(is_tie, np.inf, gaps), is_tie.sum(axis=-1) > 1


def _warn_of_tie(op: str) -> None:
    warn(
        f"{op}: a derivative goes through vectors whose values tie. It is right only if the result "
        "depends on the tied vectors through their span alone; for a function of the matrix, use "
        "funmh, polar, sqrtm or expm, which are exact there",
        DegenerateSpectrumWarning,
    )


def _inspect_cotangent(vectors: Array, tied: Array, op: str) -> None:
    if tied.any() and np.any(vectors, where=tied[..., None, :]):
        _warn_of_tie(op)


def _inspect_tangent(vectors: Array, tied: Array, op: str) -> None:
    """Forward mode cannot know which vectors will be used."""
    if tied.any():
        _warn_of_tie(op)


noting_ties = _inspector("note_ties", _inspect_cotangent, _inspect_tangent)

# ---- Complements ----


def _inspect_complement(cotangent: Array, basis: Array, op: str) -> None:
    turning = adjoint(basis) @ cotangent
    size = abs(cotangent).max(axis=(-2, -1))
    asymmetry = abs(turning - adjoint(turning)).max(axis=(-2, -1))
    require(
        op,
        ~(asymmetry > size * np.finfo(basis.dtype).eps ** (1 / 3)),
        "leaves the basis of its extra vectors open, and the loss depends on that basis",
        "use them through their projector, or use the reduced form",
    )


_requiring_invariance = _inspector("check_complement", _inspect_complement, lambda *_: None)


def fold_complement(op: str, basis: Any, cotangent: Any, k: int) -> tuple[Any, Any]:
    """The first `k` columns, and their cotangent with that of the others added.

    The others move only to stay orthogonal to these: `d rest = -first d first^H rest`.
    """
    if basis.shape[-1] == k or cotangent is None:
        return basis[..., :k], cotangent
    first, rest = basis[..., :k], basis[..., k:]
    to_rest = _requiring_invariance(cotangent[..., k:], rest, op)
    return first, cotangent[..., :k] - rest @ (adjoint(to_rest) @ first)


# ---- Phases ----


def _anchors(vectors: Any, prefer_first: bool) -> tuple[Any, Any]:
    """Where each column has its anchor, and a row of those entries."""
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
    """A factor turns back by as much as its anchor turns."""
    is_anchor, entry = _anchors(given.inputs[0], prefer_first)
    turn = (given.outputs[0].conj() * given.douts[0]).imag
    return [np.where(is_anchor, -1j * turn / entry.conj(), 0)]


_PHASES = MatrixOp("phases", _fill_phases, _phases_rule)


def phase_correction(vectors: Var, prefer_first: bool) -> Var:
    """For each column, the factor of size 1 that makes its anchor entry real.

    The anchor is the largest entry, or the first if that is preferred and not too small. The rules
    of the factorisations ignore phases; multiplying by this fixes them, for values and derivatives
    alike. Of the two factors that do it, this is the one nearer 1, so LAPACK's signs stay.
    """
    row = (1, vectors._dims[-1]), vectors.dtype
    return _PHASES([vectors], [row], prefer_first=prefer_first)[0]
