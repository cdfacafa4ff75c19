"""Rules for `attrgetter`, `itemgetter` and `methodcaller`, which are compiled and have no hooks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._tracer.registry import RESOLVERS, callee


def _attribute(subject: Any, path: str) -> Any:
    return functools.reduce(callee(getattr), path.split("."), subject)


def _item(subject: Any, key: Any) -> Any:
    return callee(operator.getitem)(subject, key)


def _get(one: Callable[[Any, Any], Any], getter: Any, subject: Any) -> Any:
    found = tuple(one(subject, key) for key in getter.__reduce__()[1])
    return found if len(found) > 1 else found[0]


def _call_method(caller: Any, subject: Any) -> Any:
    maker, args = caller.__reduce__()  # with keywords, the maker is a partial that has the name
    name, *args = getattr(maker, "args", ()) + args
    return callee(callee(getattr)(subject, name))(*args, **getattr(maker, "keywords", {}))


RESOLVERS[operator.attrgetter] = lambda getter: partial(_get, _attribute, getter)
RESOLVERS[operator.itemgetter] = lambda getter: partial(_get, _item, getter)
RESOLVERS[operator.methodcaller] = lambda caller: partial(_call_method, caller)
