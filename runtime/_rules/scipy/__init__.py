"""Rules for SciPy's functions in followed code, in one module for each of SciPy's.

A module is imported at the first call into its namesake in SciPy, and enters its rules in
`CALLS` (_graph/dispatch.py). What has no rule is run through SciPy's own Python.
"""
