"""Ops that users define: `numpy_code`, and what is built on it or beside it."""
