"""One table of ops. Each row is a function that runs on arrays and on Vars, and its inputs."""

import importlib
import os
import pkgutil

from .row import ROWS, Row

# While working on one module of rows, name it in OP_TABLE to leave out the others.
for module in os.environ.get("OP_TABLE", "").split() or [
    found.name for found in pkgutil.iter_modules(__path__)
]:
    importlib.import_module(f"{__name__}.{module}")

__all__ = ["ROWS", "Row"]
