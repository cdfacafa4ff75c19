"""`scipy.ndimage`: the linear filters and spline interpolation."""

from . import filters, interpolation  # noqa: F401
