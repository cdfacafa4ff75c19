"""Ops that users define: `numpy_code`, `primitive` and `Function`."""
