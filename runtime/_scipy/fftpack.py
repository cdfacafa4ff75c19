"""`scipy.fftpack`: the same transforms as in `scipy.fft`, with older conventions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.fftpack

from .._unedited import operands
from .._unedited.rules import when_active
from .fft import TRIGONOMETRIC, arguments_of, transform
from .fft.transforms import OTHER_NORM


def _rule(function: Any, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    op, given = f"scipy.fftpack.{function.__name__}", arguments_of(function, args, kwargs)
    if "shape" in given:
        given["s"] = shape = given["shape"]
        ndim = np.ndim(operands.blank(given["x"]))
        if shape is not None and given["axes"] is None and np.size(shape) != ndim:
            raise ValueError(f"{op}: shape={shape} does not fit {ndim} axes; give a size for each")
    if kind in ("idct", "idst"):  # which are not scaled by default
        norm = given["norm"] or "backward"
        given["norm"] = OTHER_NORM.get(norm, norm)
    return transform(op, kind, given)


for _kind in ("fft", "ifft", *TRIGONOMETRIC):
    for _suffix in ("", "n") if _kind in TRIGONOMETRIC else ("", "2", "n"):
        _function = getattr(scipy.fftpack, _kind + _suffix)
        when_active(_function)(functools.partial(_rule, _function, _kind))
