"""A call of a compiled function that runs its Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.order import copy_laid_out_like, laid_out_like
from .._graph import reads, tree
from .._graph.convert import as_var
from .._graph.engine import glue
from .._program.program import ResultStructure
from .signature import Arguments, is_input_array, is_static_dataclass


def call_plainly(function: Callable[..., Any], args: Any, kwargs: Any, on_vars: bool) -> Any:
    """Call the function on private copies of the arrays, or with `on_vars` on Vars of them."""

    def private(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_input_array(leaf):
            return leaf
        return laid_out_like(as_var(leaf), leaf) if on_vars else copy_laid_out_like(leaf, leaf)

    given = tree.map_leaves(private, (args, kwargs), is_static_dataclass)
    copies = tree.paired((args, kwargs), given)
    try:
        return function(*given[0], **given[1])
    finally:
        tree.write_back(copies)


def run_python(function: Callable[..., Any], call: Arguments, on_vars: bool) -> Any:
    """Call the function, and give its result the form that a replay's has: computed Vars."""
    args, kwargs = call.arguments
    is_ours = hasattr(function, "_recipe") and not on_vars  # a transform makes its own copies
    result = function(*args, **kwargs) if is_ours else call_plainly(function, args, kwargs, on_vars)
    structure = ResultStructure("compile", result)
    roots = structure.take_roots()
    glue.evaluate([root for root in roots if not reads.is_traced(root)])
    return structure.fill(roots)
