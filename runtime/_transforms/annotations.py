"""The type aliases that the transforms' overloads use.

A transform turns each array and number, wherever it is nested, into a Var. Types cannot say that
in general, so the overloads name the cases where they can, and give `Any` for the rest. That is
not `Callable[..., Any]`, which strict mypy would refuse to call when the function is a lambda.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Plain: TypeAlias = "Array | np.number[Any] | float | complex"
# What becomes one Var. Unlike `VarLike` it is never a list, which a transform takes for a pytree.
Leaf: TypeAlias = "Var | Plain"
VarNest: TypeAlias = "Var | Sequence[VarNest] | Mapping[Any, VarNest] | Dataclass | None"

P = ParamSpec("P")
Aux = TypeVar("Aux")
Result = TypeVar("Result")
AnyArray = TypeVar("AnyArray", bound="Var | Array")
AnyLeaf = TypeVar("AnyLeaf", bound=Leaf)
# These hold Vars already, so a transform leaves their types as they are.
Vars = TypeVar("Vars", bound=VarNest)
OtherVars = TypeVar("OtherVars", bound=VarNest)

OfLeaf: TypeAlias = Callable[Concatenate[Leaf, P], Result]
