"""`convolve` and `correlate`."""

from __future__ import annotations

from .._graph.convert import as_var, promote
from .._graph.var import Var, VarLike
from .joining import pad
from .shapes import atleast_1d
from .sliding import Slide
from .ufuncs import conj

_MODES = {"valid": 0, "same": 1, "full": 2}  # NumPy also takes these numbers


def _convolved(a: Var, v: Var, mode: str | int, leans_right: bool = False) -> Var:
    signal, kernel = (v, a) if v._dims[-1] > a._dims[-1] else (a, v)
    reach = kernel._dims[-1] - 1
    if mode in ("full", _MODES["full"]):
        margins = reach, reach
    elif mode in ("same", _MODES["same"]):
        margins = reach - reach // 2, reach // 2
    else:
        margins = 0, 0
    return Slide()(pad(signal, margins[::-1] if leans_right else margins), kernel[::-1])


def _vectors(op: str, a: VarLike, v: VarLike, mode: str | int) -> list[Var]:
    vectors = [atleast_1d(x) for x in promote(op, as_var(a, op), as_var(v, op))]
    if any(x.ndim != 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"{op}: the shapes are {shapes}; give two vectors that are not empty")
    if mode not in (*_MODES, *_MODES.values()):
        raise ValueError(f"{op}: there is no mode {mode!r}; use 'full', 'same' or 'valid'")
    return vectors


def convolve(a: VarLike, v: VarLike, mode: str | int = "full") -> Var:
    a, v = _vectors("convolve", a, v, mode)
    return _convolved(a, v, mode)


def correlate(a: VarLike, v: VarLike, mode: str | int = "valid") -> Var:
    a, v = _vectors("correlate", a, v, mode)
    return _convolved(a, conj(v)[::-1], mode, leans_right=len(v) > len(a))
