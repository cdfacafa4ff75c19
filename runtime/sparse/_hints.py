"""The types of what users pass. SciPy has no types of its own, and is imported on first use."""

from typing import Protocol, TypeAlias

from .._graph.var import VarLike


class SparseLike(Protocol):
    """A sparse matrix, ours or SciPy's."""

    def tocsr(self) -> object: ...


MatrixLike: TypeAlias = SparseLike | VarLike
