"""`scipy.signal`: convolutions and recursive filters. Much else is SciPy's Python around them."""

from . import convolutions, filters, short_time  # noqa: F401
