"""Rules for SciPy's functions under `differentiable`, in one module for each of SciPy's.

A module is imported when a program first calls into its namesake, and enters its rules in
`_tracer.rules`. What has no rule is run through SciPy's own Python.
"""
