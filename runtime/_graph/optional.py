"""Libraries that only some functions need."""

from __future__ import annotations

import importlib
from typing import Any


def require(op: str, module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'{op}: {module} is missing; run: pip install "{package}"') from error
