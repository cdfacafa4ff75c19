"""The built-in ops with their rules. Importing a module enters its functions in `CALLS`."""

import numpy as np

from .._graph.dispatch import CALLS
from .._graph.engine import glue
from .._graph.op import rule_named
from . import (  # noqa: F401
    assignment,
    creation,
    einsum,
    fft,
    indexing,
    joining,
    pointwise,
    products,
    reductions,
    scans,
    shapes,
    sorting,
    special,
    ties,
    ufuncs,
)
from .elementwise import Ufunc

# The ufuncs that are a single op, which the glue builds by itself.
SINGLE_OPS = {
    ufunc: rule.on_vars.rule.address
    for ufunc, rule in CALLS.items()
    if isinstance(ufunc, np.ufunc) and isinstance(rule.on_vars, Ufunc) and ufunc.nin <= 2
}
glue.configure("ufunc_type", Ufunc)
glue.configure("ufunc_rules", {**SINGLE_OPS, np.matmul: rule_named("matmul").address})
