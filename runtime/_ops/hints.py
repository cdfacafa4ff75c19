"""The types of the arguments that many ops share, other than their data."""

from types import EllipsisType
from typing import Literal, TypeAlias

from .._graph.var import VarLike

Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
KeyItem: TypeAlias = VarLike | slice | EllipsisType | None
Key: TypeAlias = KeyItem | tuple[KeyItem, ...]  # as in `x[key]`
