"""NumPy's memory for Vars: views, writes, and real arrays that Vars are written into."""

from . import flat, order, subscripts, writes  # noqa: F401
