"""The hooks that take the place of an operator, a comparison or a subscript, and do its work.

Their C, in native/python/instructions.c, first tries the tape. Otherwise it lets a hook of
operator_hooks.py or item_hooks.py exchange an operand, and then does what Python would.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .._graph.engine import glue
from .._graph.op import rule_named
from . import item_hooks, operator_hooks
from .spellings import BINARY_OPERATORS, COMPARISONS

# The operators in the order of CPython's NB_ numbers. The in-place ones follow in the same order.
OPERATORS = (
    *("add", "and", "floordiv", "lshift", "matmul", "mul", "mod", "or", "pow", "rshift", "sub"),
    *("truediv", "xor"),
)
_ELEMENTWISE = ("add", "sub", "mul", "truediv", "pow")


@functools.cache
def binary_operator(number: int) -> glue.Shortcut:
    name = OPERATORS[number % len(OPERATORS)]
    rule = rule_named(BINARY_OPERATORS[name].__name__).address if name in _ELEMENTWISE else None
    hook = glue.Shortcut("binary operator", operator_hooks.left_of(name), rule)
    hook.operation, is_in_place = number, number >= len(OPERATORS)
    in_place, usual, reflected = (sys.intern(f"__{prefix}{name}__") for prefix in ("i", "", "r"))
    hook.methods = name, in_place if is_in_place else None, usual, reflected
    if is_in_place:
        hook.plain = binary_operator(number - len(OPERATORS))
    return hook


@functools.cache
def comparison(number: int) -> glue.Shortcut:
    hook = glue.Shortcut("comparison", operator_hooks.left_of_comparison)
    hook.operation = number
    return hook


negation = glue.Shortcut("negation", operator_hooks.only_operand, rule_named("negative").address)
subscript = glue.Shortcut("subscript", item_hooks.container)
counted_subscript = glue.Shortcut("subscript", item_hooks.counted_container)
store_subscript = glue.Shortcut("store subscript", item_hooks.target)


def followed_operator(name: str) -> Callable[[Any, Any], Any]:
    """The operator of this name, such as "add" or "iadd", as a function with hooks. A comparison
    does not take its instruction's shortcut, which tells ties apart by the calling line and would
    take that for the user's."""
    plain_name = name if name in BINARY_OPERATORS else name.removeprefix("i")
    if name in COMPARISONS or plain_name not in OPERATORS:
        return operator_hooks.followed_operator(name)
    hook = binary_operator(OPERATORS.index(plain_name) + len(OPERATORS) * (name != plain_name))
    return lambda left, right: hook(left, right)  # which checks the number of arguments
