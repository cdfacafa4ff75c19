"""Checks for the regression tests of your own ops. Each raises AssertionError when it fails."""

from ._gradients import check_grads
from ._leaks import assert_no_leaks
from ._reference import check_function

__all__ = ["assert_no_leaks", "check_function", "check_grads"]
