"""The built-in ops with their rules. Importing a module enters its functions in the table."""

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
    ufuncs,
)
