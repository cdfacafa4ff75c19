"""`Number`: the Var that stands for a Python number in a recording."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .var import Var


def _staying_weak(name: str) -> Callable[..., Any]:
    plain = getattr(Var, name)

    def operator(self: Number, *others: Any) -> Any:
        result = plain(self, *others)
        are_numbers = all(type(other) in (bool, int, float, complex, Number) for other in others)
        return Number.of(result) if are_numbers else result

    return operator


class Number(Var):
    """As a Python number does, it takes the precision of the array beside it, and arithmetic among
    numbers gives a number again."""

    __slots__ = ()

    @classmethod
    def of(cls, fresh: Var) -> Number:
        number = cls.__new__(cls)
        number._handle = fresh._handle
        return number

    __add__, __radd__ = _staying_weak("__add__"), _staying_weak("__radd__")
    __sub__, __rsub__ = _staying_weak("__sub__"), _staying_weak("__rsub__")
    __mul__, __rmul__ = _staying_weak("__mul__"), _staying_weak("__rmul__")
    __truediv__, __rtruediv__ = _staying_weak("__truediv__"), _staying_weak("__rtruediv__")
    __floordiv__, __rfloordiv__ = _staying_weak("__floordiv__"), _staying_weak("__rfloordiv__")
    __mod__, __rmod__ = _staying_weak("__mod__"), _staying_weak("__rmod__")
    __pow__, __rpow__ = _staying_weak("__pow__"), _staying_weak("__rpow__")
    __neg__, __pos__, __abs__ = map(_staying_weak, ("__neg__", "__pos__", "__abs__"))


def promotion_type(operand: Any) -> Any:
    """What decides the dtype of a result: a Var's dtype, or the type of a Python number."""
    if type(operand) is Number:
        return {"i": int, "f": float, "c": complex}[operand.dtype.kind]
    return operand.dtype if isinstance(operand, Var) else type(operand)
