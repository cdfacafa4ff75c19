"""NumPy's Python takes shortcuts at special values, which are right for the value but not for the
derivative. Optimisers start at just such values: zeros, and even grids."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import polyutils

from ..._graph.convert import as_var
from ..._graph.dispatch import when_active
from ..._graph.sites import library_callers
from ..._tracer import calls, operands
from ..._tracer.operands import track


def _needs_true_degree() -> bool:
    return any(name.endswith(("div", "roots", "companion")) for name in library_callers())


@when_active(polyutils.trimseq)
def _trimseq(seq: Any) -> Any:
    """A highest coefficient that happens to be zero still has a derivative."""
    return NotImplemented if _needs_true_degree() else seq


@when_active(np.trim_zeros)
def _trim_zeros(filt: Any, *args: Any, **kwargs: Any) -> Any:
    return filt if "poly1d.__init__" in library_callers() else NotImplemented


def _never_even(coordinates: Any) -> Any:
    """With the last one moved by rounding, if they are evenly spaced."""
    if not operands.any_active([coordinates]):
        return coordinates
    var = as_var(operands.lower(coordinates))
    if var.ndim != 1 or len(var) < 3 or var.dtype.kind != "f":
        return coordinates
    steps = var[1:] - var[:-1]
    nudge = 2 * np.spacing(abs(var.detach()).max()) * (steps == steps[0]).all()
    return track(var + nudge * (np.arange(len(var)) == len(var) - 1))


@when_active(np.gradient)
def _gradient(f: Any, *varargs: Any, **options: Any) -> Any:
    """NumPy would take the first step for them all."""
    return calls.run_through(np.gradient, (f, *map(_never_even, varargs)), options)
