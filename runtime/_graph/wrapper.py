"""What a transform or `primitive` returns: a function that can be pickled."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .. import _pickling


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
        """As a decorator's result it has taken the function's name, and is pickled by that name.
        cloudpickle serves processes that cannot import `__main__`, and gets the value instead."""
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
        return self._call(args, kwargs)

    def __repr__(self) -> str:
        return f"{self._recipe[0]}({self._recipe[1]!r})"
