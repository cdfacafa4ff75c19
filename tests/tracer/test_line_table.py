"""The line table of rewritten code."""

import sys

import hatchgrad as jt


def test_a_long_line_leaves_the_table_as_long_as_the_code():
    """CPython trusts the table when it fills an array with an entry for each instruction."""
    namespace = {"sys": sys, "codes": (codes := [])}
    source = f"def f(a):\n    codes.append(sys._getframe().f_code)\n    return{' ' * 130}a * a"
    exec(source, namespace)
    assert jt.grad(namespace["f"])(3.0).item() == 6
    assert any(code is not namespace["f"].__code__ for code in codes)
    for code in codes:
        assert list(code.co_lines())[-1][1:] == (len(code.co_code), 3)
