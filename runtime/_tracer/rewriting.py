"""Puts calls of hooks into a function's bytecode.

No frame is added and each position stays, so tracebacks, warnings, `super()` and `locals()` see
what they would have seen. Most hooks only exchange one operand just before an instruction runs: for
a Var, for a proxy that follows the special methods of a class, or, where Python will do the right
thing anyway, for itself. Those of instructions.py take the instruction's place, which is faster.
Bytecode, unlike source, is always there and always what really runs.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeAlias

from .._graph.engine import glue
from .._graph.refusals import LostGradientError
from .._graph.sites import CODE_AS_WRITTEN
from . import attribute_hooks, instructions, item_hooks, operator_hooks, silent_hooks
from .registry import FOLLOWED_CODE, callee
from .stack_starts import StackStarts
from .variables import Variables, only_counts, variables_in

Steps: TypeAlias = list[tuple[Any, ...]]  # of an instruction's name and argument

_PYTHON = sys.version_info[:2]
_EXTRA_STACK = 6  # a hook, its NULL and its arguments, and a slice's parts

_ITERATING = {"GET_ITER", "LIST_EXTEND", "SET_UPDATE", "UNPACK_EX", "UNPACK_SEQUENCE"}
_UNARY = {"UNARY_INVERT", "UNARY_POSITIVE"}
_TAKING_APART = {"DICT_MERGE", "DICT_UPDATE", "MATCH_MAPPING", "MATCH_SEQUENCE"}
_FORMATTING = {"CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE"}
_HANDING_OVER = {"RETURN_VALUE", "YIELD_VALUE"}
# A value that one of these instructions leaves needs no `current` hook before it is returned or
# yielded. It is no view of an adopted array, or, for SEND, nothing may come before the yield.
_NOT_STALE = {"BUILD_LIST", "BUILD_TUPLE", "CALL", "CALL_KW", "COMPARE_OP", "LOAD_CONST", "SEND"}
_COMPARING = {"COMPARE_OP", "CONTAINS_OP", "IS_OP"}

# The instructions of the Pythons that we test, each of which has been looked at for a hook.
_TESTED = ((3, 11), (3, 12), (3, 13), (3, 14))
_KNOWN = re.compile(
    """(ASYNC_GEN_WRAP|BEFORE_(ASYNC_)?WITH|BINARY_(OP|SLICE|SUBSCR)|CLEANUP_THROW|COPY(_FREE_VARS)?
    |BUILD_(CONST_KEY_MAP|LIST|MAP|SET|SLICE|STRING|TEMPLATE|TUPLE)|CHECK_(EG|EXC)_MATCH
    |CALL(_FUNCTION_EX|_INTRINSIC_[12]|_KW)?|(COMPARE|CONTAINS|IS)_OP|CONVERT_VALUE|FOR_ITER
    |(DELETE|STORE)_(ATTR|DEREF|FAST|GLOBAL|NAME|SUBSCR)|STORE_(SLICE|FAST_(LOAD|STORE)_FAST)
    |DICT_(MERGE|UPDATE)|END_(ASYNC_FOR|FOR|SEND)|FORMAT_(SIMPLE|VALUE|WITH_SPEC)|KW_NAMES
    |GET_(AITER|ANEXT|AWAITABLE|ITER|LEN|YIELD_FROM_ITER)|IMPORT_(FROM|NAME|STAR)|NOP|NOT_TAKEN
    |JUMP_(BACKWARD(_NO_INTERRUPT)?|FORWARD|IF_(FALSE|TRUE)_OR_POP)|LIST_(APPEND|EXTEND|TO_TUPLE)
    |LOAD_(ASSERTION_ERROR|(SUPER_)?ATTR|BUILD_CLASS|(CLASS)?DEREF|CLOSURE|COMMON_CONSTANT|CONST
    |FAST(_AND_CLEAR|_BORROW|_CHECK)?(_LOAD_FAST(_BORROW)?)?|FROM_DICT_OR_(DEREF|GLOBALS)|GLOBAL
    |LOCALS|METHOD|NAME|SMALL_INT|SPECIAL)|MAKE_(CELL|FUNCTION)|MAP_ADD|POP_(EXCEPT|ITER|TOP)
    |MATCH_(CLASS|KEYS|MAPPING|SEQUENCE)|POP_JUMP_(BACKWARD_|FORWARD_)?IF_(FALSE|TRUE|(NOT_)?NONE)
    |PRECALL|PREP_RERAISE_STAR|PRINT_EXPR|PUSH_(EXC_INFO|NULL)|RAISE_VARARGS|RERAISE|RESUME|SEND
    |RETURN_(CONST|GENERATOR|VALUE)|SETUP_ANNOTATIONS|SET_(ADD|FUNCTION_ATTRIBUTE|UPDATE)|SWAP
    |TO_BOOL|UNARY_(INVERT|NEGATIVE|NOT|POSITIVE)|UNPACK_(EX|SEQUENCE)|WITH_EXCEPT_START|YIELD_VALUE)
    """,
    re.VERBOSE,
)
# Bits and values of instructions' arguments.
_CALL_HAS_KEYWORDS = 1
_FORMAT_HAS_SPEC = 4
_INTERPOLATION_HAS_SPEC = 1
_INTERPOLATION_CONVERSION = 0b1100
_CONVERSIONS = {0b0000: None, 0b0100: "s", 0b1000: "r", 0b1100: "a"}
_IS_INTERPOLATION = 0b10000  # our own, see `_disguising_interpolations`
_SUBSCRIPT = 26  # as an operation of BINARY_OP

# By the id of a code object: a weak reference that removes the entry, and the rewritten code. The
# latter is None for code that has the hooks already, which would otherwise keep itself alive.
_known: dict[int, tuple[weakref.ref[CodeType], CodeType | None]] = {}
_variables: dict[int, Variables] = {}  # by the id of a code object, with hooks or without


def _calling(n_arguments: int) -> Steps:
    """The instructions that call a hook. On the stack the hook lies under its arguments, where a
    method would lie under `self` and the others."""
    return [(call, n_arguments - 1) for call in ("PRECALL", "CALL")[_PYTHON > (3, 11) :]]


def _apply(hook: Callable[..., Any], count: int, *constants: Any) -> Steps:
    """Replace the top entries of the stack by the hook's result for them and these constants."""
    to_bottom: Steps = [("SWAP", depth) for depth in range(count + 1, 1, -1)]
    loads: Steps = [("LOAD_CONST", constant) for constant in constants]
    return [("LOAD_CONST", hook), *to_bottom, *loads, *_calling(count + len(constants))]


def _exchange(hook: Callable[..., Any], *depths: int, name: str | None = None) -> Steps:
    """Call the hook on the stack's entries at these depths, and put its result in the first one's
    place. The top is at depth 1."""
    names = () if name is None else (name,)
    if depths == (1,):
        return _apply(hook, 1, *names)
    arguments: Steps = [("COPY", depth + 1 + i) for i, depth in enumerate(depths)]
    arguments += [("LOAD_CONST", name) for name in names]
    calling = _calling(len(arguments))
    return [("LOAD_CONST", hook), *arguments, *calling, ("SWAP", depths[0] + 1), ("POP_TOP",)]


def _tests_truth(name: str) -> bool:
    if _PYTHON >= (3, 13):
        return name == "TO_BOOL"
    return name == "UNARY_NOT" or "IF_TRUE" in name or "IF_FALSE" in name


def _before_call(instruction: Any, previous: Any) -> Steps:
    name, argument = instruction.name, instruction.arg
    if name == "CALL_FUNCTION_EX":
        at_args = 2 if _PYTHON >= (3, 14) else 1 + (argument & _CALL_HAS_KEYWORDS)
        at_function = at_args + (2 if _PYTHON >= (3, 13) else 1)
        return _exchange(item_hooks.iterable, at_args) + _exchange(callee, at_function)
    if _PYTHON >= (3, 13):
        return _exchange(callee, argument + (3 if name == "CALL_KW" else 2))
    # A decorator is called as a method of what it decorates, which begins on a later line.
    last_line = instruction.location and (instruction.location.end_lineno or instruction.lineno)
    is_decorator = not argument and 0 < (last_line or 0) < (getattr(previous, "lineno", 0) or 0)
    return _exchange(callee, argument + (2 if is_decorator else 1))


def _before(instruction: Any, previous: Any) -> Steps:
    """What to run before an instruction that stays as it is."""
    name, argument = instruction.name, instruction.arg
    if name in ("PRECALL" if _PYTHON == (3, 11) else "CALL", "CALL_KW", "CALL_FUNCTION_EX"):
        return _before_call(instruction, previous)
    if name == "STORE_ATTR":
        return _exchange(attribute_hooks.attribute_target, 1, 2, name=argument)
    if name == "DELETE_SUBSCR":
        return _exchange(silent_hooks.deleted_item, 2, 1)
    if name == "DELETE_ATTR":
        return _exchange(silent_hooks.deleted_attribute, 1, name=argument)
    if name == "IMPORT_FROM":
        return _exchange(silent_hooks.imported_from, 1, name=argument)
    if name in _TAKING_APART:
        return _exchange(silent_hooks.taken_apart, 1)
    if name == "MATCH_CLASS":
        return _exchange(attribute_hooks.matched_class, 2, 3)
    if name == "IS_OP":
        return _exchange(operator_hooks.left_of_is, 2, 1)
    if name == "GET_YIELD_FROM_ITER":
        return _exchange(item_hooks.delegate, 1)
    if name in _ITERATING:
        return _exchange(item_hooks.iterable, 1)
    if name in _UNARY or getattr(argument, "name", None) == "INTRINSIC_UNARY_POSITIVE":
        return _exchange(operator_hooks.only_operand, 1)
    if name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and argument & _FORMAT_HAS_SPEC):
        return _exchange(operator_hooks.formatted, 2)
    if name in _FORMATTING:
        return _exchange(operator_hooks.formatted, 1)
    if name == "CONTAINS_OP":
        return _exchange(operator_hooks.right_of_in, 1, 2)
    if name == "BEFORE_WITH":
        return _exchange(operator_hooks.context, 1)
    # Python 3.14 has no BEFORE_WITH, and calls the methods by CALL, but for `__exit__` on an error.
    if name == "WITH_EXCEPT_START" and _PYTHON >= (3, 14):
        return _exchange(callee, 5)
    if name in _HANDING_OVER:
        return (
            []
            if getattr(previous, "name", None) in _NOT_STALE
            else _exchange(operator_hooks.current, 1)
        )
    if _tests_truth(name) and getattr(previous, "name", None) not in _COMPARING:
        keeps_operand = name.endswith("_OR_POP")
        return _exchange(operator_hooks.tested if keeps_operand else operator_hooks.truth, 1)
    return []


def _loading_attribute(name: str, is_method: bool, counts: bool = False) -> Steps:
    """A method is loaded as any attribute is, so that a call finds it bound, in one entry."""
    if is_method and name == "size":
        steps = _exchange(attribute_hooks.owner_of_size, 1)
    else:
        hook = attribute_hooks.counted_owner if counts else attribute_hooks.owner
        steps = _exchange(hook, 1, name=name)
    steps.append(("LOAD_ATTR", name if _PYTHON == (3, 11) else (False, name)))
    if is_method:
        steps += [("PUSH_NULL",)] if _PYTHON >= (3, 13) else [("PUSH_NULL",), ("SWAP", 2)]
    return steps


def _in_place_of(instruction: Any, counts: bool) -> Steps:
    """The instructions that replace this one, or [] if it stays. They call a hook that does its
    work, or are plainer instructions where it would bypass a hook."""
    name, argument = instruction.name, instruction.arg
    if name == "LOAD_METHOD":
        return _loading_attribute(argument, True)
    if name == "LOAD_ATTR":
        is_method, attribute = (False, argument) if _PYTHON == (3, 11) else argument
        return _loading_attribute(attribute, is_method, counts)
    if name == "LOAD_SUPER_ATTR":
        is_method, _, attribute = argument
        parent = [("BUILD_TUPLE", 3), *_exchange(attribute_hooks.parent, 1)]
        return parent + _loading_attribute(attribute, is_method)
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and argument == _SUBSCRIPT):
        return _apply(instructions.counted_subscript if counts else instructions.subscript, 2)
    if name == "BINARY_SLICE":
        return [("BUILD_SLICE", 2), *_apply(instructions.subscript, 2)]
    if name in ("STORE_SUBSCR", "STORE_SLICE"):
        key: Steps = [("BUILD_SLICE", 2)] * (name == "STORE_SLICE")
        return [*key, *_apply(instructions.store_subscript, 3), ("POP_TOP",)]
    if name == "BINARY_OP":
        return _apply(instructions.binary_operator(int(argument)), 2)
    if name == "UNARY_NEGATIVE":
        return _apply(instructions.negation, 1)
    if name == "COMPARE_OP":  # from Python 3.13 on, it may also convert its result to a bool
        relation, _, to_bool = argument.name.lower().partition("_")
        hook = instructions.comparison(operator_hooks.RELATIONS.index(relation))
        return _apply(hook, 2) + [("TO_BOOL",)] * bool(to_bool)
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


def _cannot_follow(code: CodeType, what: str) -> Exception:
    """Without all its hooks, code could lose a gradient silently."""
    return LostGradientError(
        f"{code.co_qualname}, at {code.co_filename}:{code.co_firstlineno}, cannot be followed, as "
        f"this release does not know {what}; upgrade hatchgrad, or use Python 3.11 to 3.14"
    )


def _listing(code: CodeType) -> tuple[Any, list[Any]]:
    """The code as the package `bytecode` has it, and the instructions in that."""
    if _PYTHON not in _TESTED:
        raise _cannot_follow(code, "Python {}.{}".format(*_PYTHON))
    import bytecode  # it takes 20 ms, which other users of the library need not pay

    readable = _disguising_interpolations(code)
    listing = bytecode.Bytecode.from_code(readable, conserve_exception_block_stackdepth=True)
    return listing, [entry for entry in listing if isinstance(entry, bytecode.Instr)]


def _swaps_of_hook(steps: Steps) -> int:
    """How many SWAPs move the hook under its arguments, for steps that begin as those of `_apply`
    do. Otherwise 0."""
    is_applying = len(steps) > 1 and (steps[0][0], steps[1][0]) == ("LOAD_CONST", "SWAP")
    return steps[1][1] - 1 if is_applying else 0


def _with_hooks(code: CodeType, listing: Any, original: list[Any]) -> CodeType:
    import bytecode

    counting = {id(x) for at, x in enumerate(original) if only_counts(original, at)}
    entries: list[Any] = []
    previous: Any = None  # instruction, or label if the next one can be jumped to
    starts = StackStarts()
    for entry in listing:
        if not isinstance(entry, bytecode.Instr):
            starts.note(None, len(entries))
            entries.append(entry)
            previous = entry if isinstance(entry, bytecode.Label) else previous
            continue
        if not _KNOWN.fullmatch(entry.name):
            raise _cannot_follow(code, f"the instruction {entry.name}")
        replacement = _in_place_of(entry, id(entry) in counting)
        steps = replacement or _before(entry, previous)
        added = [bytecode.Instr(*step, location=entry.location) for step in steps]
        n_swaps = _swaps_of_hook(replacement)
        if (start := starts.claim(n_swaps)) is not None:
            added[0].location = entries[start].location
            entries.insert(start, added[0])
            del added[: 1 + n_swaps]
        starts.note(entry, len(entries))
        # The next call takes the names that KW_NAMES has set, so a hook must come before it.
        place = len(entries) - 1 if getattr(previous, "name", None) == "KW_NAMES" else len(entries)
        entries[place:place] = added
        if not replacement:
            entries.append(entry)
        previous = entry
    # `bytecode` packs columns from 128 to 255 into single bytes, which CPython takes for further
    # entries of the line table. Under a profile function it then writes past the end of an array.
    for entry in entries:
        at = getattr(entry, "location", None)
        if at and at.lineno == at.end_lineno and 128 <= (at.end_col_offset or 0) < 256:
            entry.location = type(at)(at.lineno, at.lineno, None, None)
    listing[:] = entries
    stacksize = code.co_stacksize + _EXTRA_STACK + starts.most_claimed
    result: CodeType = listing.to_code(stacksize=stacksize, compute_exception_stack_depths=False)
    return result


def _forget(
    key: int, _: object, tables: Any = (_known, _variables, FOLLOWED_CODE, CODE_AS_WRITTEN)
) -> None:
    for table in tables:
        table.pop(key, None)


def _remember(code: CodeType, result: CodeType | None) -> None:
    """Enter code in `_known` by its id, since equal code objects can be from different files."""
    _known[id(code)] = weakref.ref(code, functools.partial(_forget, id(code))), result


def rewritten(code: CodeType) -> CodeType:
    """`code` with the hooks in it, and in the functions that it defines."""
    entry = _known.get(id(code))
    if entry is not None:
        _, known = entry
        return known or code
    return glue.call_at_full_speed(_rewrite, code)


def _rewrite(code: CodeType) -> CodeType:
    listing, original = _listing(code)
    result = _with_hooks(code, listing, original)
    _variables[id(code)] = _variables[id(result)] = variables_in(original, variables_of)
    _remember(code, result)
    _remember(result, None)
    CODE_AS_WRITTEN[id(result)] = code.replace()  # `code` itself must be free to go
    return result


def known_rewriting(code: CodeType) -> CodeType:
    """The code with hooks, if it has been rewritten; or else the code itself."""
    return _known.get(id(code), (None, None))[1] or code


def has_hooks(code: CodeType) -> bool:
    return _known.get(id(code), (None, code))[1] is None


def variables_of(code: CodeType) -> Variables:
    """The outside variables that a code object uses, whether it has hooks or not."""
    if id(code) not in _variables:
        _variables[id(code)] = variables_in(_listing(code)[1], variables_of)
        weakref.finalize(code, _forget, id(code), None).atexit = False
    return _variables[id(code)]
