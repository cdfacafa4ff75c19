"""Notes the calls that followed code makes.

Python that is followed needs only its variables noted, as its hooks see the rest. Any other code
may read all that it is given, unless a table here says that it reads less.
"""

from __future__ import annotations

import builtins
import collections
import contextvars
import functools
import itertools
import math
import operator
import pprint
import sys
import threading
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from .._graph.dispatch import NO_RULE, rule_of
from .._graph.engine import glue
from .._graph.foreign import is_of_pandas
from .._graph.generators import is_generator
from .._graph.refusals import CannotRunAgain
from .._graph.sameness import contents_of
from .._graph.var import Var
from .._graph.words import words
from .._graph.wrapper import Wrapper
from .._tracer import errors, scope
from .._tracer.operands import NUMBERS
from .._tracer.registry import RESOLVERS
from .._tracer.shortcuts import is_distribution
from .._tracer.spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from . import contents, extra_run, functions, notes, purity
from .notes import BOUND_IN_C, CACHE, Note
from .operands import use_items
from .positions import position

if TYPE_CHECKING:
    from .journal import Journal

_CALL_NOTED: Any = glue.call_noted
_UNBOUND_IN_C = (types.MethodDescriptorType, types.WrapperDescriptorType)
_OPERATORS = (*BINARY_OPERATORS, *(f"i{name}" for name in BINARY_OPERATORS), *COMPARISONS)

# Functions that read only the classes of their arguments, or whose rules call the hooks.
_READ_NOTHING = {
    *(abs, bool, breakpoint, callable, divmod, getattr, globals, hasattr),
    *(isinstance, issubclass, locals, object.__new__, pow, setattr, slice, super, type),
    *(sys._getframe, operator.getitem, operator.setitem, warnings.warn, partial, weakref.ref),
    *(getattr(operator, f"__{name}__", divmod) for name in (*_OPERATORS, *UNARY_OPERATORS)),
}
# Functions that only iterate over their arguments, and hand the items on.
_ITERATE = {
    *(dict, enumerate, filter, frozenset, iter, list, map, max, min, reversed, set, sorted, sum),
    *(tuple, zip, collections.OrderedDict, collections.deque, functools.reduce, tuple.__new__),
    *(itertools.chain, itertools.combinations, itertools.islice, itertools.pairwise),
    *(itertools.product, itertools.zip_longest),
}
# Functions that also read each item. An extra run can treat them as those in _ITERATE.
_REDUCING = (all, any, dict.fromkeys, math.fsum, math.prod)
_THOROUGH = (operator.attrgetter, operator.methodcaller)
_QUERIES = ("getEffectiveLevel", "get_option", "isEnabledFor")
_ARGUMENTS_MAY_SPOIL = {
    **dict.fromkeys(("datetime64", "Timestamp", "to_datetime"), notes.date),
    **dict.fromkeys(("catch_warnings", "filterwarnings", "simplefilter"), notes.warning_filter),
    **dict.fromkeys(("eval", "query"), notes.expression),
}
_STARTING_THREADS = (threading.Thread.start, ThreadPoolExecutor.submit, ThreadPoolExecutor.map)
# These methods of containers do not look into their arguments.
_BLIND = words("append appendleft clear copy get insert items keys pop popleft setdefault values")
# These methods of strings keep what they are given in the text that they return.
_BUILDING_TEXT = words(
    "center format join ljust lower lstrip replace rjust rstrip strip upper zfill"
)


class Sees(IntEnum):
    """Which calls a note is shown. native/python/journal.c has the same numbers."""

    CHANGING = 0  # those with an argument that is or holds something that can change
    ALL = 1
    ITEMS = 2  # the same, but an extra run leaves out those whose arguments' items it knows


def _is_output(function: Any, subject: Any) -> bool:
    is_to_stream = subject is not None and (subject is sys.stdout or subject is sys.stderr)
    is_logging = str(getattr(function, "__module__", None)).partition(".")[0] == "logging"
    is_printing = function is builtins.print or function is pprint.pprint
    return is_printing or is_to_stream or (is_logging and not _is_query(function))


def _builds_text(function: Any, subject: Any) -> bool:
    is_method = issubclass(type(subject), str) and function.__name__ in _BUILDING_TEXT
    return is_method or function is str or function is format


def _is_query(function: Any) -> bool:
    """Whether it only asks a library for a setting."""
    return getattr(function, "__name__", "") in _QUERIES and not _is_users(function)


def _is_users(function: Any) -> TypeGuard[types.FunctionType]:
    return type(function) is types.FunctionType and scope.kind_of_function(function) == "user"


def _new_class(journal: Journal, /, *args: Any, **kwargs: Any) -> Any:
    kind = builtins.__build_class__(*args, **kwargs)
    journal.own_classes[id(kind)] = kind
    return kind


def _hands_on(function: Any) -> bool:
    """Whether the tracer only passes the call on to another callable, which is noted then."""
    kind = type(function)
    if issubclass(kind, type):
        has_python = any(scope.has_followed(function, name) for name in ("__init__", "__new__"))
        return scope.has_followed(kind, "__call__") or (has_python and purity.is_of_user(function))
    if issubclass(kind, Wrapper):
        return function._recipe[0] in ("differentiable", "compile")
    if kind is types.MethodType:
        return isinstance(function.__func__, (Wrapper, partial, CACHE))
    is_python = type(scope.class_attribute(kind, "__call__")) is types.FunctionType
    is_wrapper = issubclass(kind, (partial, staticmethod))
    return is_wrapper or (is_python and scope.kind_of_class(kind) != "ours")


def _note_for_python(journal: Journal, function: Any, subject: Any, answer: Any) -> Note:
    if function in _STARTING_THREADS:
        journal.block("it hands work to another thread")
    kind, is_inner = scope.kind_of_function(function), "<locals>" in function.__code__.co_qualname
    if is_inner and kind != "ours" and journal.is_outside(function):
        journal.read_whole([contents_of(cell) for cell in function.__closure__ or ()])
    is_showing = kind == "onlooker" and not function.__module__.startswith("numpy.testing")
    if journal.must_leave_no_trace and is_showing and function.__name__ != "pformat":
        journal.block(f"`{function.__name__}` shows something")
    if function.__name__ in ("rvs", "sample"):
        journal.site_of_hidden_draw = position()
    journal.read_whole(subject)
    journal.needs_vars |= kind == "ours" and type(subject) is not Var
    return partial(notes.whole, answer) if kind in ("ours", "library") else notes.real


def _note_for_compiled(journal: Journal, function: Any, subject: Any, answer: Any) -> Note:
    kind = type(function)
    is_outside = journal.is_outside(function if subject is None else subject)
    if kind is CACHE or (issubclass(kind, weakref.ref) and is_outside):
        return partial(notes.asked_again, function)
    if type(subject) is contextvars.ContextVar and function.__name__ == "get":
        is_own = journal.own_variables[subject] > 0
        return notes.real if is_own else partial(notes.asked_again, function)
    if type(subject) is contextvars.ContextVar:
        journal.own_variables[subject] += 1 if function.__name__ == "set" else -1
    if is_outside and (name := getattr(function, "__name__", "")) in purity.CHANGING_METHODS:
        journal.block(f"`{name}` uses the state of an object that was made before the call")
    if errors.module_of(function) == "decimal":
        contents.pin_decimal_context(journal)
    is_python = purity.is_mutable_class(function) if issubclass(kind, type) else False
    if kind is types.MethodType:  # a decorator's object, whose frames will be seen
        is_python = scope.has_followed(type(function.__func__), "__call__")
    is_ours = scope.kind_of_class(function if issubclass(kind, type) else kind) == "ours"
    journal.needs_vars |= is_ours
    if not (is_python or is_ours) and (cause := purity.impurity_of(function)):
        if cause.endswith(purity.UNKNOWN) and not journal.is_extra:
            return partial(notes.unknown, cause, subject)
        journal.block(cause, purity.has_no_effect(cause))
    is_method = kind in _UNBOUND_IN_C or (kind in BOUND_IN_C and subject is not None)
    if is_method and not is_generator(subject):
        return partial(notes.method_in_c, function, answer)
    if not is_generator(subject):  # whose draws the tracer makes inputs
        journal.read_whole(function if subject is None and kind not in BOUND_IN_C else subject)
    if kind in _THOROUGH:
        return notes.thorough
    if kind is np.ufunc or function is np.dot:
        return partial(notes.whole, answer, is_one_op=True)
    is_of_numpy = errors.module_of(function).startswith(("numpy", "scipy"))
    return partial(notes.whole, answer) if is_of_numpy or is_ours else notes.real


def _note_for_extra_run(journal: Journal, function: Any, inner: Any, subject: Any) -> None:
    is_custom = extra_run.is_custom_op(function, inner)
    journal.is_meant |= is_custom or extra_run.cuts_gradients(inner)
    journal.has_solver |= extra_run.is_solver(inner)
    if is_custom and extra_run.is_rehearsal():
        raise CannotRunAgain("it has a custom op")  # for now, as there is nothing to compare
    if is_generator(subject) or errors.module_of(inner).startswith("numpy.random"):
        journal.site_of_hidden_draw = position()
    extra_run.require_no_synchronising(journal, subject)


def _note_for_trial(journal: Journal, function: Any, inner: Any, subject: Any) -> None:
    if not journal.is_muted:
        if _is_output(inner, subject) or function is warnings.warn:
            journal.block("it shows something")
        if extra_run.is_custom_op(function, inner):
            journal.block("a custom op's callbacks would run once more")
    extra_run.require_no_synchronising(journal, subject)


def noted(journal: Journal, answer: Any, function: Any) -> Any:
    """Return what to call so that the journal sees a call of `function`. `answer` is what the
    tracer would call in its place."""
    if type(answer) is partial and answer.func is _CALL_NOTED:  # the tracer has asked again
        return answer
    known = journal.notes.get(id(function))
    if known is not None and known[1] is answer:
        return known[2]
    result = _noted(journal, answer, function)
    if type(function) in (np.ufunc, type) or _is_function_of_a_module(function):
        journal.notes[id(function)] = function, answer, result
    return result


def _is_function_of_a_module(function: Any) -> bool:
    is_builtin = type(function) is types.BuiltinFunctionType
    return is_builtin and type(function.__self__) is types.ModuleType


def _needs_no_note(journal: Journal, function: Any, subject: Any) -> bool:
    """Whether an extra run can skip the note of a call. It needs to know only which outside objects
    a call returns."""
    if function is len:
        return True
    if type(subject) not in (list, dict, collections.deque) or function.__name__ not in _BLIND:
        return False
    if journal.is_outside(subject) and function.__name__ in ("items", "keys", "values"):
        contents.read_items(journal, subject)
        return True
    return not journal.is_outside(subject)


def _has_state(journal: Journal, subject: Any) -> bool:
    """Whether each call of a method of `subject` needs a note. A generator needs none in an extra
    run, which saves its state."""
    if not journal.is_extra or subject is None:
        return subject is not None
    if type(subject) is np.ndarray:
        return subject.dtype.hasobject or journal.arrays.memory_of(subject) is not None
    is_settled = (
        type(subject) in (Var, *NUMBERS) or is_generator(subject) or is_distribution(subject)
    )
    return not is_settled


def _noted(journal: Journal, answer: Any, function: Any) -> Any:
    kind: Any = type(function)
    subject = None
    inner = function.__func__ if kind is types.MethodType else function
    inner = inner.__wrapped__ if type(inner) is glue.Shortcut else inner
    if kind is types.MethodType or kind in BOUND_IN_C:
        subject = None if type(function.__self__) is types.ModuleType else function.__self__
    if journal.is_extra and not _is_users(inner) and callable(function):
        _note_for_extra_run(journal, function, inner, subject)
    if journal.is_trial and callable(function):
        _note_for_trial(journal, function, inner, subject)
    if _is_output(inner, subject):
        name = getattr(inner, "__name__", "")
        return partial(glue.call_noted, partial(notes.output, answer, name), Sees.ALL, answer)
    if _is_users(inner):
        functions.enter(journal, inner)
        return answer
    is_key = kind.__hash__ is object.__hash__ or kind is types.BuiltinFunctionType
    is_numbas = kind.__module__.startswith("numba.") and kind in RESOLVERS  # whose rule takes notes
    if is_numbas or not callable(function) or (is_key and function in _READ_NOTHING):
        return answer
    if journal.marks_text and _builds_text(function, subject):
        return answer
    if function is builtins.__build_class__:
        return partial(_new_class, journal)
    if is_key and function in notes.BY_FUNCTION:
        return partial(glue.call_noted, notes.BY_FUNCTION[function], Sees.CHANGING, answer)
    if is_key and (function in _ITERATE or (journal.is_extra and function in _REDUCING)):
        return partial(glue.call_noted, partial(notes.items, answer), Sees.ITEMS, answer)
    if journal.is_extra and _needs_no_note(journal, function, subject):
        return answer
    if kind is not np.ufunc and kind not in BOUND_IN_C and _hands_on(function):
        if isinstance(function, partial):
            use_items(journal, function.keywords)
        return answer
    if _is_query(inner):
        note: Note = partial(notes.asked_again, function)
    elif type(inner) is types.FunctionType:
        note = _note_for_python(journal, inner, subject, answer)
    else:
        note = _note_for_compiled(journal, function, subject, answer)
    has_state = _has_state(journal, subject)
    if subject is not None and not has_state:
        note = notes.real  # which the glue may keep, as it does not hold the subject
    if journal.rules is not None and (kind is np.ufunc or rule_of(inner) is not NO_RULE):
        name = errors.name_of(function)
        is_solver = name.startswith(("scipy.integrate", "scipy.optimize"))
        note = partial(notes.counting_rule, name, is_solver, note)
    if is_of_pandas(type(subject)) and journal.is_outside(subject):
        note = partial(notes.of_a_table, subject, getattr(inner, "__name__", ""), note)
    may_spoil = _ARGUMENTS_MAY_SPOIL.get(getattr(inner, "__name__", ""))
    is_asked_again = _is_query(inner) or issubclass(kind, (CACHE, weakref.ref))
    sees_all = journal.rules is not None or has_state or is_asked_again or bool(may_spoil)
    sees_all = sees_all or getattr(note, "func", None) is notes.unknown
    if may_spoil:
        note = partial(may_spoil, note)
    if may_spoil is notes.expression:
        note = partial(note, is_method=subject is not None)  # type: ignore[call-arg]
    return partial(glue.call_noted, note, Sees.ALL if sees_all else Sees.CHANGING, answer)
