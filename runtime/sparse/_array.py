"""The sparse array that users hold, with SciPy's methods and operators."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from .. import _pickling
from .._graph.convert import as_var, number_or_var
from .._graph.refusals import NoDerivativeError
from .._graph.spec import Array, Dims, DType, Ints
from .._graph.var import Var, VarLike, identity
from .._ops.hints import Key
from .._tracer.operands import lower, plain
from . import _arithmetic as arithmetic
from ._building import as_entries, as_operand, constructed, from_diagonals, in_dtype
from ._entries import LISTED, Entries, holding, rearranged, scipy_sparse
from ._hints import MatrixLike, SparseLike
from ._listed import entries_of_listed


def opened(value: Any) -> Any:
    """Convert a sparse matrix, ours or SciPy's, to Entries, and anything else by `lower`."""
    if isinstance(value, SparseArray):
        return value._entries
    if not scipy_sparse().issparse(value):
        return lower(value)
    if value.format in LISTED:
        return entries_of_listed(value)
    data = lower(value.data)
    if not isinstance(data, Var):
        return Entries.of_constant(value)
    pattern = copy.copy(value)
    pattern.data = np.ones(data.shape, bool)
    return Entries(pattern.copy(), identity(data))


def operand(value: Any) -> Any:
    """Convert an operand of arithmetic to Entries, a Var or a Python number."""
    value = opened(value)
    if isinstance(value, Entries):
        return value
    return number_or_var(np.asarray(value) if isinstance(value, np.matrix) else value, "sparse")


def _sparse(entries: Entries) -> SparseArray:
    array = object.__new__(_BY_FORMAT.get(entries.pattern.format, SparseArray))
    array._entries = entries
    return array


def presented(result: Any) -> Any:
    """Convert a result for the user: Entries become a SparseArray, and a dense result stays."""
    return _sparse(result) if isinstance(result, Entries) else result


def _read_only(indices: Array) -> Array:
    view = indices.view()
    view.flags.writeable = False
    return view


class SparseArray:
    """A sparse array with a fixed pattern, whose stored entries are a Var.

    Make one with `coo_array`, `csr_array`, `csc_array` or `diags_array`. No two sparse arrays share
    memory.
    """

    __array_ufunc__ = None  # so that arrays and Vars leave the operators to this class
    _pattern: Any
    _data: Var

    def __init__(
        self,
        arg1: MatrixLike | tuple[object, ...],
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
    ) -> None:
        name = next(name for name, kind in _BY_FORMAT.items() if isinstance(self, kind))
        kind = getattr(scipy_sparse(), f"{name}_array")
        self._entries = constructed(kind, opened(arg1), shape, dtype)

    @property
    def _entries(self) -> Entries:
        return Entries(self._pattern, identity(self._data))

    @_entries.setter
    def _entries(self, entries: Entries) -> None:
        self._pattern, self._data = entries.pattern, identity(entries.values)

    @property
    def data(self) -> Var:
        """The stored entries, as a Var. It can be assigned to."""
        return self._data

    @data.setter
    def data(self, values: VarLike) -> None:
        new = as_var(lower(values), "data")
        if new.shape != self._data.shape:
            raise ValueError(
                f"data: the pattern stores {self._data.shape} entries, not {new.shape}; build a "
                "new array for another pattern"
            )
        self._data = identity(new)

    @property
    def dtype(self) -> DType:
        """The dtype of the entries."""
        dtype: DType = self._data.dtype
        return dtype

    @property
    def shape(self) -> Dims:
        """The size of each axis."""
        return tuple(self._pattern.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return int(self._pattern.ndim)

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return int(self._pattern.nnz)

    @property
    def format(self) -> str:
        """SciPy's name for the format, such as "csr"."""
        return str(self._pattern.format)

    @property
    def indices(self) -> Array:
        """The column of each entry in CSR, or its row in CSC. Read-only."""
        return _read_only(self._pattern.indices)

    @property
    def indptr(self) -> Array:
        """Where the entries of each row start in CSR, or of each column in CSC. Read-only."""
        return _read_only(self._pattern.indptr)

    @property
    def row(self) -> Array:
        """The row of each entry in COO. Read-only."""
        return _read_only(self._pattern.row)

    @property
    def col(self) -> Array:
        """The column of each entry in COO. Read-only."""
        return _read_only(self._pattern.col)

    def __repr__(self) -> str:
        return f"<{self.format} sparse array of {self.dtype}{self.shape} with {self.nnz} entries>"

    def __reduce__(self) -> tuple[Any, ...]:
        entries = self._entries
        rows, columns, values = entries.coordinates()
        fields = self.format, entries.is_matrix, self.shape, rows, columns, values
        return _pickling.sparse_v1, fields

    # ---- Conversions ----

    def asformat(self, format: str | None, copy: bool = False) -> SparseArray:
        """A copy in another of SciPy's formats."""
        return _sparse(self._entries.in_format(format))

    def tocoo(self, copy: bool = False) -> SparseArray:
        """A copy in the COO format."""
        return self.asformat("coo")

    def tocsr(self, copy: bool = False) -> SparseArray:
        """A copy in the CSR format."""
        return self.asformat("csr")

    def tocsc(self, copy: bool = False) -> SparseArray:
        """A copy in the CSC format."""
        return self.asformat("csc")

    def toarray(self, order: str | None = None) -> Var:
        """The dense matrix, as a Var."""
        return self._entries.dense()

    todense = toarray

    def to_scipy(self) -> Any:
        """The numbers as a SciPy matrix, through which no gradient passes."""
        return holding(self._pattern, self._entries.values.numpy())

    def astype(self, dtype: DTypeLike, casting: str = "unsafe", copy: bool = True) -> SparseArray:
        """A copy with entries of another dtype."""
        return _sparse(in_dtype(self._entries.without_duplicates(), dtype))

    def _mapped(self, function: Callable[[Var], Var]) -> SparseArray:
        entries = self._entries
        return _sparse(entries.with_values(function(entries.values)))

    def copy(self) -> SparseArray:
        """A copy that gradients flow through."""
        return _sparse(self._entries)

    __copy__ = copy

    def detach(self) -> SparseArray:
        """A copy with no history."""
        return self._mapped(Var.detach)

    def conjugate(self, copy: bool = True) -> SparseArray:
        """The complex conjugate."""
        return self._mapped(Var.conjugate)

    conj = conjugate

    @property
    def real(self) -> SparseArray:
        """The real part."""
        return self._mapped(lambda x: x.real)

    @property
    def imag(self) -> SparseArray:
        """The imaginary part."""
        return self._mapped(lambda x: x.imag)

    # ---- Moving entries ----

    def transpose(self, axes: Sequence[int] | None = None, copy: bool = False) -> SparseArray:
        """The transpose."""
        return _sparse(rearranged(lambda x: x.transpose(axes, copy), self._entries))

    @property
    def T(self) -> SparseArray:
        """The transpose."""
        return self.transpose()

    def reshape(self, *shape: Ints, order: str = "C", copy: bool = False) -> SparseArray:
        """The same elements in a new shape, given as a tuple or as separate sizes."""
        return _sparse(
            rearranged(lambda x: x.reshape(*shape, order=order, copy=copy), self._entries)
        )

    def diagonal(self, k: int = 0) -> Var:
        """The k-th diagonal, as a dense vector."""
        return as_var(rearranged(lambda x: x.diagonal(k), self._entries))

    @overload
    def __getitem__(self, key: tuple[VarLike, VarLike]) -> Var: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: Key) -> SparseArray: ...
    def __getitem__(self, key: Any) -> Any:
        key, entries = plain("index", key), self._entries
        if self.format not in ("csr", "csc", *LISTED):
            entries = entries.in_format("csr")
        return presented(rearranged(lambda x: x[key], entries))

    def setdiag(self, values: VarLike, k: int = 0) -> None:
        """Set a diagonal in place, which may add to the pattern."""

        def with_diagonal(matrix: Any, diagonal: Array) -> Any:
            matrix.setdiag(diagonal, k)
            return matrix

        self._entries = rearranged(with_diagonal, self._entries, as_operand(lower(values)))

    # ---- Arithmetic ----

    @overload
    def __add__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __add__(self, other: VarLike) -> Var: ...
    def __add__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.add(self._entries, operand(other)))

    @overload
    def __radd__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __radd__(self, other: VarLike) -> Var: ...
    def __radd__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.add(operand(other), self._entries))

    @overload
    def __sub__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __sub__(self, other: VarLike) -> Var: ...
    def __sub__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.subtract(self._entries, operand(other)))

    @overload
    def __rsub__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __rsub__(self, other: VarLike) -> Var: ...
    def __rsub__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.subtract(operand(other), self._entries))

    @overload
    def __matmul__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __matmul__(self, other: VarLike) -> Var: ...
    def __matmul__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.matmul(self._entries, operand(other)))

    @overload
    def __rmatmul__(self, other: SparseLike) -> SparseArray: ...
    @overload
    def __rmatmul__(self, other: VarLike) -> Var: ...
    def __rmatmul__(self, other: MatrixLike) -> Any:
        return presented(arithmetic.matmul(operand(other), self._entries))

    def __mul__(self, other: MatrixLike) -> SparseArray:
        # Only an `spmatrix`, for which this is the matrix product, may give a dense result.
        return cast(SparseArray, presented(arithmetic.star(self._entries, operand(other))))

    def __rmul__(self, other: MatrixLike) -> SparseArray:
        return cast(SparseArray, presented(arithmetic.star(operand(other), self._entries)))

    def __truediv__(self, other: VarLike) -> SparseArray:
        return _sparse(arithmetic.divide(self._entries, operand(other)))

    def __rtruediv__(self, other: VarLike) -> SparseArray:
        return _sparse(arithmetic.divide(operand(other), self._entries))

    def __pow__(self, exponent: float | Var) -> SparseArray:
        return _sparse(arithmetic.double_star(self._entries, operand(exponent)))

    def __neg__(self) -> SparseArray:
        return _sparse(arithmetic.negative(self._entries))

    def __abs__(self) -> SparseArray:
        return _sparse(self._entries.without_duplicates())._mapped(abs)

    def multiply(self, other: MatrixLike) -> SparseArray:
        """The product element by element."""
        return _sparse(arithmetic.multiply(self._entries, operand(other)))

    @overload
    def dot(self, other: SparseLike | complex) -> SparseArray: ...  # type: ignore[overload-overlap]
    @overload
    def dot(self, other: VarLike) -> Var: ...
    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return self * other if getattr(operand(other), "shape", ()) == () else self @ other

    def power(self, n: float | Var, dtype: DTypeLike | None = None) -> SparseArray:
        """Each stored entry to the power `n`."""
        return _sparse(arithmetic.power(in_dtype(self._entries, dtype), operand(n)))

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Var:
        """The sum of all entries, or along an axis."""
        if out is not None:
            raise NoDerivativeError("sum: out= is not supported for a sparse matrix; assign it")
        return arithmetic.total(in_dtype(self._entries, dtype), axis)

    def mean(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Var:
        """The mean of all elements, zeros included, or along an axis."""
        sums = self.sum(axis, dtype, out)
        return sums / (math.prod(self.shape) if axis is None else self.shape[axis])

    def trace(self, offset: int = 0) -> Var:
        """The sum along a diagonal."""
        return self.diagonal(offset).sum()


class coo_array(SparseArray):
    """A sparse array in coordinate format, with differentiable entries.

    Make it as `coo_array((data, (rows, columns)), shape)`, or from a dense or sparse matrix. `data`
    may be a Var, and duplicates add up. Every element of a dense Var is stored, zero or not.
    """


class csr_array(SparseArray):
    """A sparse array in compressed row format, with differentiable entries.

    Make it as `csr_array((data, indices, indptr), shape)`, or from what `coo_array` takes.
    """


class csc_array(SparseArray):
    """A sparse array in compressed column format, with differentiable entries.

    Make it as `csc_array((data, indices, indptr), shape)`, or from what `coo_array` takes.
    """


_BY_FORMAT: dict[str, type[SparseArray]] = {"coo": coo_array, "csr": csr_array, "csc": csc_array}


def diags_array(
    diagonals: VarLike | Sequence[object],
    /,
    *,
    offsets: VarLike = 0,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    dtype: DTypeLike | None = None,
) -> SparseArray:
    """A sparse array with these diagonals, each of them a Var, an array or a number."""

    def build(given: Any) -> Any:
        return scipy_sparse().diags_array(given, offsets=offsets, shape=shape, format=format)

    return _sparse(from_diagonals(build, diagonals, dtype))


def square_matrix(op: str, matrix: MatrixLike, format: str = "csc") -> Entries:
    entries = as_entries(opened(matrix))
    if len(entries.shape) != 2 or entries.shape[0] != entries.shape[1]:
        raise ValueError(f"{op}: shape {entries.shape} is not square; pass a square matrix")
    return entries.canonical(format)


def from_coordinates(
    format: str, is_matrix: bool, shape: Dims, rows: Array, columns: Array, values: Var
) -> SparseArray:
    kind = scipy_sparse().coo_matrix if is_matrix else scipy_sparse().coo_array
    return _sparse(constructed(kind, (values, (rows, columns)), shape).in_format(format))


def operate_with_scipy(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Apply the operator that `ufunc` stands for to a Var and a SciPy matrix, in either order."""
    functions: dict[np.ufunc, Callable[[Any, Any], Any]] = {
        np.add: arithmetic.add,
        np.subtract: arithmetic.subtract,
        np.multiply: arithmetic.star,
        np.divide: arithmetic.divide,
        np.matmul: arithmetic.matmul,
    }
    return presented(functions[ufunc](operand(left), operand(right)))
