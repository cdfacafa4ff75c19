"""`scipy.ndimage`: the linear filters and spline interpolation."""

from . import filters, interpolation

__all__ = ["filters", "interpolation"]
