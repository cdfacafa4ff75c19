"""Digests and bytes of arrays, which users' code uses as the keys of caches.

A hit would hand out what was computed from another array of the same numbers, without its
gradient. So each value that depends on an input gets a key that no other has.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._graph import dispatch, reads
from ..._graph.dispatch import implements, instead_of
from ..._graph.engine import lib
from ..._graph.methods import HoldsVar
from ..._graph.refusals import LostGradientError
from ..._graph.sites import user_site
from ..._tracer import operands


class _Key(HoldsVar):
    """The bytes of an active array. They can be compared, joined and hashed, but not read."""

    __slots__ = ("text",)

    def __init__(self, text: bytes) -> None:
        self.text = text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Key and other.text == self.text

    def __add__(self, other: Any) -> _Key:
        return _Key(self.text + (other.text if type(other) is _Key else other))

    def __radd__(self, other: bytes) -> _Key:
        return _Key(other + self.text)

    def _as_var(self, *_: Any) -> Any:
        raise LostGradientError(
            f"ndarray.tobytes: at {user_site()}, the bytes of an array that depends on an input "
            "are read, so its gradient would be lost; pass the array itself, or .detach() it"
        )

    _blank = _shown = __getitem__ = __len__ = __bytes__ = __buffer__ = _as_var


@implements(dispatch.bytes_of)
def _bytes_of(holder: Any, order: Any = "C") -> Any:
    var = holder._as_var()
    if var._handle.spec.is_inexact and reads.is_transformed(var):
        return _Key(b"the value %d" % lib.hg_serial_of(var._handle))
    return holder._plain("ndarray.tobytes").tobytes(order)


def _to_hash(holder: Any) -> Any:
    key = holder if type(holder) is _Key else _bytes_of(holder)
    return key.text if type(key) is _Key else key


def _hashing(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*operands.map_active(_to_hash, args), **kwargs)


_constructors = [getattr(hashlib, name) for name in hashlib.algorithms_guaranteed]
_kinds = {type(hashlib.new(name)) for name in ("sha256", "blake2b", "blake2s")}
for _function in (
    zlib.adler32,
    zlib.crc32,
    hashlib.new,
    *_constructors,
    *(vars(kind)["update"] for kind in _kinds),
):
    instead_of(_function)(partial(_hashing, _function))
