"""The check: compares a derivative with the function itself, and mends it at special points.

check.py has the steps for one call. docs/checks.md says what users can rely on.
"""
