"""The types of the arguments that many ops share, other than their data."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Literal, SupportsIndex, TypeAlias

from .._core.var import VarLike

Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]  # a shape, or some axes
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
KeyItem: TypeAlias = VarLike | slice | EllipsisType | None
Key: TypeAlias = KeyItem | tuple[KeyItem, ...]  # as in `x[key]`
