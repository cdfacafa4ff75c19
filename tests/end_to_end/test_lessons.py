"""The tutorial and the how-to pages run as written, and print what they show."""

import pytest
from lessons import LESSONS, agrees, check


@pytest.mark.parametrize("page", LESSONS, ids=lambda page: page.name)
def test_a_lesson_prints_what_it_shows(page, tmp_path):
    check(page, tmp_path)


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("slope -0.25\n", "slope -0.26\n", True),
        ("slope -0.25\n", "slope -0.27\n", False),
        ("slope -0.25\n", "slope 0.25\n", False),
        ("at a.py:3\n", "at a.py:4\n", False),
        ("a long\nmessage\n", "a long message\n", True),
        ("first\n", "first\nsecond\n", False),
        ("time (ms)\nexp 1.250\n", "time (ms)\nsum 40.000\nexp 31.000\n", True),
        ("time (ms)\nexp 1.250\n", "time (ms)\nsum 1.250\n", False),
    ],
)
def test_outputs_may_differ_only_in_last_digits_and_timings(shown, printed, is_same):
    assert agrees([shown], printed) == is_same
