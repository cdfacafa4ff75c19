"""`convolve` and `correlate`."""

from __future__ import annotations

from typing import Any

from .._graph.convert import as_var, promote
from .._graph.var import Var, VarLike
from .joining import pad
from .shapes import atleast_1d, flip
from .sliding import slide
from .ufuncs import conj

# NumPy takes a number in place of each name.
_MODES = {0: "valid", 1: "same", 2: "full", "valid": "valid", "same": "same", "full": "full"}


def covers(a: Var, b: Var) -> bool:
    """Whether `a` is at least as long as `b` along every axis."""
    return all(n >= k for n, k in zip(a._dims, b._dims))


def convolved(
    a: Var, b: Var, mode: str, leans_left: bool = True, pad_mode: str = "constant", fill: Any = 0
) -> Var:
    """The convolution. In mode 'same', an even kernel reaches further left if `leans_left`."""
    if mode == "valid":
        return slide(a, flip(b)) if covers(a, b) else slide(b, flip(a))
    if mode == "full":
        widths = [(k - 1, k - 1) for k in b._dims]
    elif leans_left:
        widths = [(k // 2, (k - 1) // 2) for k in b._dims]
    else:
        widths = [((k - 1) // 2, k // 2) for k in b._dims]
    if pad_mode == "constant" and type(fill) is int and not fill:
        return slide(a, flip(b), widths)
    return slide(pad(a, widths, pad_mode, constant_values=fill), flip(b))


def _by_shorter(a: Var, v: Var, mode: str | int, leans_left: bool = True) -> Var:
    """Convolve two vectors with the shorter one as the kernel, as NumPy does."""
    signal, kernel = (a, v) if covers(a, v) else (v, a)
    return convolved(signal, kernel, _MODES[mode], leans_left)


def _vectors(op: str, a: VarLike, v: VarLike, mode: str | int) -> list[Var]:
    vectors = [atleast_1d(x) for x in promote(op, as_var(a, op), as_var(v, op))]
    if any(x.ndim != 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"{op}: the shapes are {shapes}; give two vectors that are not empty")
    if mode not in tuple(_MODES):
        raise ValueError(f"{op}: there is no mode {mode!r}; use 'full', 'same' or 'valid'")
    return vectors


def convolve(a: VarLike, v: VarLike, mode: str | int = "full") -> Var:
    a, v = _vectors("convolve", a, v, mode)
    return _by_shorter(a, v, mode)


def correlate(a: VarLike, v: VarLike, mode: str | int = "valid") -> Var:
    a, v = _vectors("correlate", a, v, mode)
    return _by_shorter(a, conj(v)[::-1], mode, leans_left=len(v) <= len(a))
