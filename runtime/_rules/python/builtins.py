"""Python's compiled functions that convert numbers, apply operators, or look at objects."""

from __future__ import annotations

import builtins
import functools
import io
import itertools
import operator
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._graph import written_numbers
from ..._graph.dispatch import instead_of, rule_of
from ..._graph.op import rule_named
from ..._graph.var import Var, python_number, whole_number
from ..._ops import lookups
from ..._ops.pointwise import astype
from ..._tracer import attribute_hooks, operands, operator_hooks, rewriting
from ..._tracer.instructions import followed_operator, store_subscript, subscript
from ..._tracer.operands import holds_var, lift, model_class
from ..._tracer.registry import served_as, special_method
from ..._tracer.scope import MISSING
from ..._tracer.spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from ..._tracer.subclasses import as_plain

Function = Callable[..., Any]

# These builtins run unwrapped, since they look at the caller's frame or are called too often.
_function: Any
for _function in (
    *(breakpoint, dir, globals, locals, super, vars, sys._getframe, warnings.warn),
    *(callable, id, issubclass, range, slice),
):
    instead_of(_function)(_function)


# ---- Numbers ----


def _only_element(value: Any) -> Var:
    var: Var = value._as_var()
    if not var._dims:
        return var
    float(np.zeros(var._dims))  # which raises or warns, as this version of NumPy does
    return var.reshape(())


def _converter(kind: type, from_var: Callable[[Var], Any]) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or type(args[0]) in operands.NUMBERS:
            return kind(*args, **kwargs)
        value = lift(args[0])
        if holds_var(value):
            return from_var(_only_element(value))
        if isinstance(value, (str, bytes)):
            written_numbers.require_none_in(kind.__name__, [value])
        method = special_method(value, f"__{kind.__name__}__")
        if method is None:
            return convert(plain) if (plain := as_plain(value)) is not value else kind(value)
        number = lift(method())
        return from_var(number._as_var()) if holds_var(number) else number

    return convert


def _as_number(dtype: type) -> Callable[[Var], Any]:
    wanted = np.dtype(dtype)
    return lambda var: (var if var.dtype == wanted else astype(var, wanted))._as_number()


as_float = served_as("float", float)(_converter(float, _as_number(float)))
served_as("function of numbers", int, operation=True)(_converter(int, whole_number))
_as_complex = _converter(complex, _as_number(complex))


@instead_of(complex)
def as_complex(real: Any = 0, imag: Any = MISSING) -> Any:
    if imag is MISSING:
        return _as_complex(real)
    if not operands.any_active((real, imag)):
        return complex(real, imag)
    return _as_complex(real) + 1j * _as_complex(imag)


def _from_number(convert: Function, kind: Any, value: Any, /) -> Any:
    is_active = kind in (float, complex) and operands.any_active([value])
    return convert(value) if is_active else kind.from_number(value)


if sys.version_info >= (3, 14):
    instead_of(vars(float)["from_number"])(functools.partial(_from_number, as_float))
    instead_of(vars(complex)["from_number"])(functools.partial(_from_number, as_complex))


@instead_of(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if type(number) is Var and number._is_number:
        round(number._blank(), ndigits)  # which raises for a complex number, or a fractional count
        if ndigits is not None:
            return python_number(lookups.round_as_python(number, operator.index(ndigits)))
    method = special_method(number, "__round__")
    if method is None:
        return round(lift(number), ndigits)
    return method() if ndigits is None else method(ndigits)


instead_of(bool)(lambda value=False: bool(operator_hooks.truth(value)))


# ---- Operators as functions ----


for _name in (*BINARY_OPERATORS, *(f"i{name}" for name in BINARY_OPERATORS), *COMPARISONS):
    if hasattr(operator, f"__{_name}__"):
        _function = getattr(operator, f"__{_name}__")
        instead_of(_function)(followed_operator(_name))
for _function in (getattr(operator, name) for name in UNARY_OPERATORS):
    instead_of(_function)(
        lambda value, function=_function: function(operator_hooks.only_operand(value))
    )
served_as("abs", abs, rule_named("absolute").address)(rule_of(operator.abs).always)
instead_of(divmod)(followed_operator("divmod"))
_power = followed_operator("pow")


@instead_of(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return _power(base, exp) if mod is None else pow(*operands.plain("pow", (base, exp, mod)))


def _number_method(side: str, followed: Function, method: Any, subject: Any, /, *args: Any) -> Any:
    """Call a method such as `float.__mul__(a, b)`, which takes only Python's numbers."""
    if not operands.any_active((subject, *args)):
        return method(subject, *args)
    if not all(operands.is_instance(x, (int, float, method.__objclass__)) for x in args):
        return NotImplemented
    subject = subject if type(subject) is Var else method.__objclass__.__pos__(subject)
    return followed(*args, subject) if side else followed(subject, *args)


for _kind, _name, _side in itertools.product(
    (float, complex), BINARY_OPERATORS | COMPARISONS, ("", "r")
):
    if _method := vars(_kind).get(f"__{_side}{_name}__"):
        instead_of(_method)(
            functools.partial(_number_method, _side, followed_operator(_name), _method)
        )


@instead_of(operator.getitem)
def _getitem(subject: Any, key: Any) -> Any:
    return subscript(subject, key)


@instead_of(operator.setitem)
def _setitem(subject: Any, key: Any, value: Any) -> None:
    store_subscript(value, subject, key)


# ---- Attributes and types ----


@instead_of(getattr)
def _getattr(subject: Any, name: str, *default: Any) -> Any:
    """`getattr`. With a default, a Var has only the attributes of the array or number that it
    stands for. Otherwise, code that probes for `.detach` or `.numpy` would take it for a tensor."""
    kind = type(subject)
    is_numeric = kind is Var or kind in operands.ARRAYS or kind in operands.NUMBERS
    if default and is_numeric and not hasattr(model_class(subject), name):
        return default[0]
    return getattr(attribute_hooks.owner(subject, name), name, *default)


@instead_of(hasattr)
def _hasattr(subject: Any, name: str) -> bool:
    if holds_var(subject) and hasattr(model_class(subject), name):
        return True
    return _getattr(subject, name, MISSING) is not MISSING


instead_of(isinstance)(operands.is_instance)


@served_as("len", len)
def _len(subject: Any, /) -> int:
    kind = type(subject)
    if (
        kind is not Var
        and kind not in operands.COLLECTIONS
        and (check := rule_of(kind).on_attribute)
    ):
        check(subject, "__len__")
    method = None if kind in operands.COLLECTIONS else special_method(subject, "__len__")
    return len(subject) if method is None else len(range(method()))


@instead_of(setattr)
def _setattr(subject: Any, name: str, value: Any) -> None:
    setattr(attribute_hooks.attribute_target(subject, value, name), name, value)


@instead_of(object.__setattr__)
def _plain_setattr(subject: Any, name: str, value: Any, /) -> None:
    """`object.__setattr__`, usually reached through `super()`. It calls any property's setter."""
    attribute_hooks.set_plainly(subject, name, value)


@instead_of(object.__getattribute__)
def _plain_getattribute(subject: Any, name: str, /) -> Any:
    return attribute_hooks.get_plainly(subject, name)


@instead_of(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        return model_class(args[0])
    name, bases, namespace = args
    module = sys._getframe(1).f_globals.get("__name__")
    return type(name, bases, {"__module__": module, **namespace}, **kwargs)


def _running_code(run: Function) -> Function:
    def call(source: Any, /, *scopes: Any, **named: Any) -> Any:
        if not isinstance(source, types.CodeType):
            written_numbers.require_none_in(run.__name__, [source])
            text = source.lstrip(" \t") if run is eval and isinstance(source, str) else source
            source = compile(text, "<string>", run.__name__, dont_inherit=True)
        caller = sys._getframe(1)
        own_globals, own_locals = (*scopes, None, None)[:2]
        own_globals, own_locals = named.pop("globals", own_globals), named.pop("locals", own_locals)
        if own_globals is None:
            own_globals = caller.f_globals
            own_locals = caller.f_locals if own_locals is None else own_locals
        return run(rewriting.rewritten(source), own_globals, own_locals, **named)

    return call


instead_of(eval)(_running_code(eval))
instead_of(exec)(_running_code(exec))


@instead_of(print)
def _print(*values: Any, **options: Any) -> None:
    shown = operands.shown(values)
    if options.get("file") in (None, sys.stdout, sys.stderr):
        written_numbers.note_printed(values)
    elif operands.any_differentiated(values):
        shown = tuple(map(str, shown))
        written_numbers.note_written(" ".join(shown))
    else:
        written_numbers.note_stored(values)
    builtins.print(*shown, **options)


@instead_of(Path.write_text)
def _write_text(path: Path, data: Any, *args: Any, **kwargs: Any) -> int:
    written_numbers.note_stored([data])
    return path.write_text(data, *args, **kwargs)


def _write(method: Function, stream: Any, text: Any, /) -> Any:
    if stream is sys.stdout or stream is sys.stderr:
        written_numbers.note_printed([text])
    else:
        written_numbers.note_stored([text])
        if written_numbers.pending and not (stream.seekable() or stream.isatty()):  # as a pipe
            written_numbers.require_none_in("write", [text])
    return method(stream, text)


for _stream in (io.BufferedWriter, io.FileIO, io.TextIOWrapper):
    instead_of(vars(_stream)["write"])(functools.partial(_write, vars(_stream)["write"]))
