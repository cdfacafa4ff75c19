"""The three groups of a loop's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, islice
from typing import Any, Generic, NamedTuple, TypeVar

from .._graph.var import Var
from .mapping import first_of

T = TypeVar("T")
U = TypeVar("U")


class Operands(NamedTuple, Generic[T]):
    """A loop's inputs by group, or one item for each of them, such as a flag."""

    constants: list[T]
    carries: list[T]
    rows: list[T]

    def flat(self) -> list[T]:
        return [*self.constants, *self.carries, *self.rows]

    def arrange(self, items: Sequence[U]) -> Operands[U]:
        """One item for each of these operands, in the same groups."""
        supply = iter(items)
        return Operands(*(list(islice(supply, len(group))) for group in self))

    def where(self, chosen: Operands[Any]) -> Operands[T]:
        return Operands(*(list(compress(group, on)) for group, on in zip(self, chosen)))


class Counts(NamedTuple):
    """How many inputs each group has."""

    constants: int
    carries: int
    rows: int


def of_one_step(operands: Operands[Var]) -> Operands[Var]:
    """Example inputs for a loop's body: each stack is replaced by its first row."""
    return operands._replace(rows=list(map(first_of, operands.rows)))
