"""Hides Qhull's temporary file from the journal.

Some builds of SciPy keep Qhull's messages in such a file. The journal would take that for a side
effect of the user's code, which could then be neither compiled nor checked.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from scipy.spatial import Delaunay

from ...._graph.context import unjournaled
from ...._graph.dispatch import instead_of
from ...._tracer.calls import call_library


def calling_qhull(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with unjournaled():
        return function(*args, **kwargs)


instead_of(Delaunay)(partial(calling_qhull, call_library, Delaunay))
