"""What a transform or `primitive` returns: a function that can be pickled."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from .. import _pickling
from .context import context
from .dispatch import follow
from .engine import glue
from .sites import shorten_traceback
from .spec import overlap

F = TypeVar("F", bound=Callable[..., Any])
_NO_SCOPE = contextlib.nullcontext()


def require_callable(op: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{op}: {type(function).__name__} is not callable; pass a function")


def followed(op: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Check a transform's function, and wrap it so that it runs as followed code."""
    require_callable(op, function)
    return follow(function)


def with_short_traceback(function: F) -> F:
    """Decorate a public function that calls the user's, so that its errors omit our frames."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            shorten_traceback(error)
            raise

    return cast(F, call)


def noting_overlaps(args: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """A scope that tells the tracer which arguments overlap. A transform gives its function a copy
    of each array, so a write to one of them would miss the other, and the tracer refuses it."""
    owners = [id(x if x.base is None else x.base) for x in args if type(x) is np.ndarray]
    if len(set(owners)) == len(owners):
        return _NO_SCOPE
    arrays = [(i, x) for i, x in enumerate(args) if type(x) is np.ndarray]
    pairs = itertools.combinations(arrays, 2)
    overlaps = tuple((i, j) for (i, x), (j, y) in pairs if overlap(x, y))
    return glue.Scope(entries=((context, "overlaps", overlaps),)) if overlaps else _NO_SCOPE


class Wrapper:
    """Stands for `jt.<maker>(function, **options)`, and is pickled as that call."""

    __qualname__: str

    def __init__(self, maker: str, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._recipe = (maker, function, options)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _state(self) -> Any:
        return None

    def __reduce__(self) -> Any:
        """Pickle by name if, as a decorator's result, this has taken the function's name. Otherwise
        pickle the recipe, and also for cloudpickle, whose receiver may be unable to import
        `__main__`."""
        named: Any = sys.modules.get(self.__module__)
        for part in vars(self).get("__qualname__", "").split("."):
            named = getattr(named, part, None)
        by_cloudpickle = "cloudpickle" in str(sys._getframe(1).f_globals.get("__name__"))
        if named is self and not (by_cloudpickle and self.__module__ == "__main__"):
            return self.__qualname__
        return _pickling.wrapped_v1, self._recipe, self._state()


class Transformed(Wrapper):
    def __init__(self, call: Callable[..., Any], maker: str, function: Any, **options: Any) -> None:
        super().__init__(maker, function, **options)
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if len(args) < 2 or (scope := noting_overlaps(args)) is _NO_SCOPE:
                return self._call(args, kwargs)
            with scope:
                return self._call(args, kwargs)
        except Exception as error:
            shorten_traceback(error)
            raise

    def __repr__(self) -> str:
        return f"{self._recipe[0]}({self._recipe[1]!r})"
