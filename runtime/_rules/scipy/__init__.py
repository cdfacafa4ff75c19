"""Rules for SciPy's functions in followed code, in one module for each of SciPy's.

A module is imported when a program first calls into its namesake, and enters its rules in
`CALLS` (_graph/dispatch.py). What has no rule is run through SciPy's own Python.
"""
