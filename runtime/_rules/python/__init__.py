"""The rules for Python's built-in functions and standard library."""
