"""Libraries that only some functions need, and private names that only some rules need."""

from __future__ import annotations

import importlib
from typing import Any

from .refusals import NoDerivativeError
from .sites import user_site


def require(op: str, module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'{op}: {module} is missing; run: pip install "{package}"') from error


def missing_private_name(library: str, name: str) -> NoDerivativeError:
    """The error of a rule that depends on a name which the installed release does not have."""
    return NoDerivativeError(
        f"at {user_site()}, a derivative rule needs the private name `{name}`, which this "
        f"release of {library} lacks; upgrade hatchgrad, or install an older {library}"
    )
