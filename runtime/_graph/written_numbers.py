"""Notices when the text of a differentiated number is read back, which would lose its gradient.

That is how a model talks to another program: it formats its parameters, and parses the answer. Text
carries no mark, so the digits themselves are remembered, until they are printed or the derivative
ends.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
import time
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

# The digits of each number that has been formatted and not printed, and when it first was.
pending: dict[str, float] = {}
glue.configure("written_numbers", pending)


def _forget_all() -> None:
    if not reads.is_anything_differentiated():
        pending.clear()


reads.after_differentiating.append(_forget_all)


def note_written(text: str) -> None:
    """Note a text that was made of differentiated numbers."""
    for digits in _NUMBER.findall(text)[: _MOST_REMEMBERED - len(pending)]:
        pending.setdefault(digits, time.time())


def note_printed(values: Iterable[Any]) -> None:
    """Forget the numbers in these strings, which were only for people to read."""
    for value in values if pending else ():
        for digits in _NUMBER.findall(value) if isinstance(value, str) else ():
            pending.pop(digits, None)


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
            is_new = os.stat(path).st_mtime > min(pending.values()) - _TICK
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
    texts = (text for value in arguments for text in _texts_in(value))
    if pending and any(not pending.keys().isdisjoint(_NUMBER.findall(text)) for text in texts):
        raise refusal(name)
