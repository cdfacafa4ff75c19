"""Notices when the text of a differentiated number is read back, which would lose its gradient.

That is how a model talks to another program: it formats its parameters, and parses the answer. Text
carries no mark, so the digits themselves are counted until the derivative ends. A copy that is
printed is taken off the count, or else a constant with the same digits would raise.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import reads
from .engine import glue
from .refusals import LostGradientError
from .sites import user_site

_NUMBER = re.compile(r"(?<![\w.])\.?\d[\d.]*(?:[eE][-+]?\d+)?")
_MOST_REMEMBERED = 10_000
_MOST_LOOKED_AT = 1000  # items of one list or dict
_LARGEST_FILE = 1 << 24  # bytes that are searched
_TICK = 0.02  # seconds, by which a file's time may lag behind the clock

# By the digits of a number: how many copies have been formatted or stored, and not printed.
pending: Counter[str] = Counter()
glue.configure("written_numbers", pending)
_printed: dict[int, str] = {}  # by id: the very strings whose copies were taken off
_since = 0.0  # the time from which some digits have been pending


def _forget_all() -> None:
    if not reads.is_anything_differentiated():
        pending.clear()
        _printed.clear()


reads.after_differentiating.append(_forget_all)


def note_written(text: str) -> None:
    """Note a text that was made of differentiated numbers."""
    global _since
    _since = _since if pending else time.time()
    pending.update(_NUMBER.findall(text)[: _MOST_REMEMBERED - len(pending)])


def _pending_in(value: Any) -> list[str]:
    is_text = pending and isinstance(value, str)
    return [digits for digits in _NUMBER.findall(value) if digits in pending] if is_text else []


def note_printed(values: Iterable[Any]) -> None:
    """Take the numbers in these strings off the count, as they were for people to read."""
    for value in values:
        if id(value) not in _printed and (found := _pending_in(value)):
            if len(_printed) == _MOST_REMEMBERED:
                del _printed[next(iter(_printed))]
            _printed[id(value)] = value
            for digits in found:
                pending[digits] -= 1
                if pending[digits] <= 0:
                    del pending[digits]


def note_stored(values: Iterable[Any]) -> None:
    """Count the copies that these strings leave in a file, whether or not they are printed too."""
    for value in values:
        if id(value) in _printed:
            note_written(value)
        else:
            pending.update(_pending_in(value))


def _texts_in(value: Any) -> Iterator[str]:
    """The strings in an argument, and the contents of any file that it names and that has just been
    written."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        for item in itertools.islice(items, _MOST_LOOKED_AT):
            yield from [item] if isinstance(item, str) else ()
    elif isinstance(value, io.StringIO):
        yield value.getvalue()
    elif isinstance(value, bytes):
        yield value.decode("latin-1")
    elif isinstance(value, (str, Path, io.IOBase)):
        yield from [value] if isinstance(value, str) else ()
        path = getattr(value, "name", "") if isinstance(value, io.IOBase) else value
        with contextlib.suppress(OSError, ValueError, TypeError):
            is_new = os.stat(path).st_mtime > _since - _TICK
            if is_new and Path(path).is_file():
                with open(path, encoding="latin-1") as file:
                    yield file.read(_LARGEST_FILE)


def refusal(name: str, deed: str = "is given") -> LostGradientError:
    return LostGradientError(
        f"{name}: at {user_site()} this {deed} the text of a number which depends on an input, so "
        "its gradient would be lost; keep the number and use round() on it, put jt.by_differences "
        "around a step that runs another program, or format a mere label from .detach()"
    )


def require_none_in(name: str, arguments: Iterable[Any]) -> None:
    """Raise if the function of this name is about to get the text of a differentiated number."""
    for value in arguments:
        if id(value) in _printed or (pending and any(map(_pending_in, _texts_in(value)))):
            raise refusal(name)
