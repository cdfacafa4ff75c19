"""Puts calls of hooks into a function's bytecode.

Every original instruction stays, with its position, so tracebacks, warnings, `super()` and
`locals()` see what they would have seen. A hook only exchanges one operand just before the
instruction runs: for a tracked value, for a proxy that follows the special methods of a class, or,
where Python will do the right thing anyway, for itself.
Bytecode, unlike source, is always there and always what really runs.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeAlias

from . import attribute_hooks, callees, item_hooks, operator_hooks

Steps: TypeAlias = list[tuple[Any, ...]]  # of an instruction's name and argument

_PYTHON = sys.version_info[:2]
_EXTRA_STACK = 6  # a hook, its NULL and its arguments, and a slice's parts

_ITERATING = {"GET_ITER", "LIST_EXTEND", "SET_UPDATE", "UNPACK_EX", "UNPACK_SEQUENCE"}
_UNARY = {"UNARY_INVERT", "UNARY_NEGATIVE", "UNARY_POSITIVE"}
_HANDING_OVER = {"CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE", "RETURN_VALUE", "YIELD_VALUE"}
_COMPARING = {"COMPARE_OP", "CONTAINS_OP", "IS_OP"}

# Bits and values of instructions' arguments.
_CALL_HAS_KEYWORDS = 1
_FORMAT_HAS_SPEC = 4
_INTERPOLATION_HAS_SPEC = 1
_INTERPOLATION_CONVERSION = 0b1100
_CONVERSIONS = {0b0000: None, 0b0100: "s", 0b1000: "r", 0b1100: "a"}
_IS_INTERPOLATION = 0b10000  # our own, see `_disguising_interpolations`
_SUBSCRIPT = 26  # as an operation of BINARY_OP

# By the id of a code object: what watches its life, and its rewritten form. That is None for one
# that has the hooks already, which would otherwise keep itself alive.
_known: dict[int, tuple[weakref.ref[CodeType], CodeType | None]] = {}


def _exchange(hook: Callable[..., Any], *depths: int, name: str | None = None) -> Steps:
    """Call the hook on the stack's entries at these depths, and put its result in the first one's
    place. The top is at depth 1."""
    load: Steps = [("PUSH_NULL",), ("LOAD_CONST", hook)]
    arguments: Steps = [("COPY", depth + 2 + i) for i, depth in enumerate(depths)]
    if name is not None:
        arguments.append(("LOAD_CONST", name))
    calls = ("PRECALL", "CALL") if _PYTHON == (3, 11) else ("CALL",)
    return [
        *(load[::-1] if _PYTHON >= (3, 13) else load),
        *arguments,
        *((call, len(arguments)) for call in calls),
        ("SWAP", depths[0] + 1),
        ("POP_TOP",),
    ]


def _tests_truth(name: str) -> bool:
    if _PYTHON >= (3, 13):
        return name == "TO_BOOL"
    return name == "UNARY_NOT" or "IF_TRUE" in name or "IF_FALSE" in name


def _before_call(instruction: Any, previous: Any) -> Steps:
    name, argument = instruction.name, instruction.arg
    if name == "CALL_FUNCTION_EX":
        at_args = 2 if _PYTHON >= (3, 14) else 1 + (argument & _CALL_HAS_KEYWORDS)
        at_function = at_args + (2 if _PYTHON >= (3, 13) else 1)
        return _exchange(item_hooks.iterable, at_args) + _exchange(callees.callee, at_function)
    if _PYTHON >= (3, 13):
        return _exchange(callees.callee, argument + (3 if name == "CALL_KW" else 2))
    # A decorator is called as a method of what it decorates, which begins on a later line.
    last_line = instruction.location and (instruction.location.end_lineno or instruction.lineno)
    is_decorator = not argument and 0 < (last_line or 0) < (getattr(previous, "lineno", 0) or 0)
    return _exchange(callees.callee, argument + (2 if is_decorator else 1))


def _before_binary(operation: str) -> Steps:
    if operation == "SUBSCR":
        return _exchange(item_hooks.container, 2, 1)
    is_percent = operation.endswith("REMAINDER")
    return _exchange(
        operator_hooks.left_of_percent if is_percent else operator_hooks.left_operand, 2, 1
    )


def _before(instruction: Any, previous: Any) -> Steps:
    """What to run before an instruction that stays as it is."""
    name, argument = instruction.name, instruction.arg
    if name in ("PRECALL" if _PYTHON == (3, 11) else "CALL", "CALL_KW", "CALL_FUNCTION_EX"):
        return _before_call(instruction, previous)
    if name == "BINARY_OP":
        return _before_binary(argument.name)
    if name == "BINARY_SUBSCR":
        return _before_binary("SUBSCR")
    if name == "STORE_SUBSCR":
        return _exchange(item_hooks.target, 2, 1, 3)
    if name == "STORE_ATTR":
        return _exchange(attribute_hooks.attribute_target, 1, 2, name=argument)
    if name == "COMPARE_OP":
        return _exchange(operator_hooks.left_operand, 2, 1)
    if name == "IS_OP":
        return _exchange(operator_hooks.left_of_is, 2, 1)
    if name == "GET_YIELD_FROM_ITER":
        return _exchange(item_hooks.delegate, 1)
    if name in _ITERATING:
        return _exchange(item_hooks.iterable, 1)
    if name in _UNARY or getattr(argument, "name", None) == "INTRINSIC_UNARY_POSITIVE":
        return _exchange(operator_hooks.only_operand, 1)
    if name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and argument & _FORMAT_HAS_SPEC):
        return _exchange(operator_hooks.current, 2)
    if name == "CONTAINS_OP":
        return _exchange(operator_hooks.right_of_in, 1)
    if name == "BEFORE_WITH":
        return _exchange(operator_hooks.context, 1)
    # Python 3.14 has no BEFORE_WITH, and calls the methods by CALL, but for `__exit__` on an error.
    if name == "WITH_EXCEPT_START" and _PYTHON >= (3, 14):
        return _exchange(callees.callee, 5)
    if name in _HANDING_OVER:
        is_delegating = getattr(previous, "name", None) == "SEND"  # Python finds the pair by place
        return [] if is_delegating else _exchange(operator_hooks.current, 1)
    if _tests_truth(name) and getattr(previous, "name", None) not in _COMPARING:
        keeps_operand = name.endswith("_OR_POP")
        return _exchange(operator_hooks.current if keeps_operand else operator_hooks.truth, 1)
    return []


def _loading_attribute(name: str, is_method: bool) -> Steps:
    """A method is loaded as any attribute is, so that a call finds it bound, in one entry."""
    steps = _exchange(attribute_hooks.owner, 1, name=name)
    steps.append(("LOAD_ATTR", name if _PYTHON == (3, 11) else (False, name)))
    if is_method:
        steps += [("PUSH_NULL",)] if _PYTHON >= (3, 13) else [("PUSH_NULL",), ("SWAP", 2)]
    return steps


def _in_place_of(instruction: Any) -> Steps:
    """Plainer instructions for the ones that take a shortcut past a hook."""
    name, argument = instruction.name, instruction.arg
    if name == "LOAD_METHOD":
        return _loading_attribute(argument, True)
    if name == "LOAD_ATTR":
        is_method, attribute = (False, argument) if _PYTHON == (3, 11) else argument
        return _loading_attribute(attribute, is_method)
    if name == "LOAD_SUPER_ATTR":
        is_method, _, attribute = argument
        parent = [("BUILD_TUPLE", 3), *_exchange(attribute_hooks.parent, 1)]
        return parent + _loading_attribute(attribute, is_method)
    if name == "BINARY_SLICE":
        read = ("BINARY_OP", _SUBSCRIPT) if _PYTHON >= (3, 14) else ("BINARY_SUBSCR",)
        return [("BUILD_SLICE", 2), *_before_binary("SUBSCR"), read]
    if name == "STORE_SLICE":
        return [("BUILD_SLICE", 2), *_exchange(item_hooks.target, 2, 1, 3), ("STORE_SUBSCR",)]
    if name == "BUILD_SLICE" and argument & _IS_INTERPOLATION:
        n_parts = 3 if argument & _INTERPOLATION_HAS_SPEC else 2
        conversion = _CONVERSIONS[argument & _INTERPOLATION_CONVERSION]
        parts = ("BUILD_TUPLE", n_parts)
        return [parts, *_exchange(operator_hooks.interpolation, 1, name=conversion)]
    if name == "LOAD_CONST" and isinstance(argument, CodeType):
        return [("LOAD_CONST", rewritten(argument))]
    return []


def _disguising_interpolations(code: CodeType) -> CodeType:
    """`bytecode` 0.19 can neither read nor write BUILD_INTERPOLATION, the field of a template
    string. So it is shown a BUILD_SLICE with an argument that no real one has."""
    if _PYTHON < (3, 14):
        return code
    raw = bytearray(code.co_code)
    for place in range(0, len(raw), 2):
        if raw[place] == dis.opmap["BUILD_INTERPOLATION"]:
            raw[place] = dis.opmap["BUILD_SLICE"]
            raw[place + 1] |= _IS_INTERPOLATION
    return code.replace(co_code=bytes(raw))


def _rewrite(code: CodeType) -> CodeType:
    import bytecode  # it takes 20 ms, which other users of the library need not pay

    readable = _disguising_interpolations(code)
    listing = bytecode.Bytecode.from_code(readable, conserve_exception_block_stackdepth=True)
    entries: list[Any] = []
    previous: Any = None  # instruction, or label if the next one can be jumped to
    for entry in listing:
        if not isinstance(entry, bytecode.Instr):
            entries.append(entry)
            previous = entry if isinstance(entry, bytecode.Label) else previous
            continue
        replacement = _in_place_of(entry)
        steps = replacement or _before(entry, previous)
        added = [bytecode.Instr(*step, location=entry.location) for step in steps]
        # The next call takes the names that KW_NAMES has set, so a hook must come before it.
        place = len(entries) - 1 if getattr(previous, "name", None) == "KW_NAMES" else len(entries)
        entries[place:place] = added
        if not replacement:
            entries.append(entry)
        previous = entry
    listing[:] = entries
    stacksize = code.co_stacksize + _EXTRA_STACK
    return listing.to_code(stacksize=stacksize, compute_exception_stack_depths=False)


def _remember(code: CodeType, result: CodeType | None) -> None:
    """Equal code objects can be from different files, so they are known by identity."""
    key, known = id(code), _known
    known[key] = weakref.ref(code, lambda _: known.pop(key, None)), result


def rewritten(code: CodeType) -> CodeType:
    """`code` with the hooks in it, and in the functions that it defines."""
    entry = _known.get(id(code))
    if entry is not None:
        _, known = entry
        return known or code
    result = _rewrite(code)
    _remember(code, result)
    _remember(result, None)
    return result
