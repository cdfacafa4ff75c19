"""The sparse array that users hold, with SciPy's methods and operators."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _pickling
from .._core import reads
from .._core.convert import as_var, number_or_var
from .._core.spec import Array, Dims, DType
from .._core.var import Var, identity
from .._unedited.operands import lift, lower, plain
from . import _arithmetic as arithmetic
from ._building import as_entries, as_operand, constructed, from_diagonals, in_dtype
from ._entries import LISTED, Entries, holding, rearranged, scipy_sparse
from ._listed import entries_of_listed


def opened(value: Any) -> Any:
    """Entries for a sparse matrix, ours or SciPy's. Anything else has Vars for what is tracked."""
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
    """Entries, a Var or a Python number."""
    value = opened(value)
    if isinstance(value, Entries):
        return value
    return number_or_var(np.asarray(value) if isinstance(value, np.matrix) else value, "sparse")


def presented(result: Any) -> Any:
    if isinstance(result, Entries):
        array = object.__new__(_BY_FORMAT.get(result.pattern.format, SparseArray))
        array._entries = result
        return array
    # The hooks of `differentiable` track what a call returns, but not what an operator does.
    return lift(result) if reads.may_assume() else result


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    def direct(self: SparseArray, other: Any) -> Any:
        return presented(function(self._entries, operand(other)))

    def reflected(self: SparseArray, other: Any) -> Any:
        return presented(function(operand(other), self._entries))

    return direct, reflected


def _rearranging(name: str) -> Callable[..., Any]:
    def method(self: SparseArray, *args: Any, **kwargs: Any) -> Any:
        return presented(rearranged(lambda x: getattr(x, name)(*args, **kwargs), self._entries))

    method.__name__, method.__doc__ = name, f"As SciPy's `{name}`."
    return method


def _conversion(format: str) -> Callable[..., Any]:
    def convert(self: SparseArray, copy: bool = False) -> Any:
        return self.asformat(format)

    convert.__name__, convert.__doc__ = f"to{format}", f"A copy in the {format.upper()} format."
    return convert


def _of_pattern(name: str) -> Any:
    def read(self: SparseArray) -> Any:
        value = getattr(self._pattern, name)
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    return property(read, doc=f"As SciPy's `{name}`, but read-only.")


class SparseArray:
    """A fixed pattern, and a Var of the entries that it stores. Make one with `coo_array`,
    `csr_array`, `csc_array` or `diags_array`. No two of them share memory."""

    __array_ufunc__ = None  # so that arrays and Vars leave the operators to this class
    _pattern: Any
    _data: Any  # a Var; or a tracked array, while followed code may write into it

    def __init__(self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> None:
        name = next(name for name, kind in _BY_FORMAT.items() if isinstance(self, kind))
        kind = getattr(scipy_sparse(), f"{name}_array")
        self._entries = constructed(kind, opened(arg1), shape, dtype)

    @property
    def _entries(self) -> Entries:
        return Entries(self._pattern, identity(as_var(self._data)))

    @_entries.setter
    def _entries(self, entries: Entries) -> None:
        self._pattern, self._data = entries.pattern, identity(entries.values)

    @property
    def data(self) -> Any:
        """The stored entries, as a Var. It can be assigned to."""
        self._data = lift(self._data) if reads.may_assume() else as_var(self._data)
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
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

    shape, ndim, nnz, format = map(_of_pattern, ("shape", "ndim", "nnz", "format"))
    indices, indptr, row, col = map(_of_pattern, ("indices", "indptr", "row", "col"))

    def __repr__(self) -> str:
        return f"<{self.format} sparse array of {self.dtype}{self.shape} with {self.nnz} entries>"

    def __reduce__(self) -> tuple[Any, ...]:
        entries = self._entries
        rows, columns, values = entries.coordinates()
        return _pickling.sparse_v1, (
            self.format,
            entries.is_matrix,
            self.shape,
            rows,
            columns,
            values,
        )

    # ---- Conversions ----

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """A copy in another of SciPy's formats."""
        return presented(self._entries.in_format(format))

    tocoo, tocsr, tocsc = map(_conversion, ("coo", "csr", "csc"))

    def toarray(self, order: str | None = None) -> Any:
        """The dense matrix, as a Var."""
        return presented(self._entries.dense())

    todense = toarray

    def to_scipy(self) -> Any:
        """The numbers as a SciPy matrix, through which no gradient passes."""
        return holding(self._pattern, self._entries.values.numpy())

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Any:
        """A copy with entries of another dtype."""
        return presented(in_dtype(self._entries.without_duplicates(), dtype))

    def _mapped(self, function: Callable[[Var], Var]) -> Any:
        entries = self._entries
        return presented(entries.with_values(function(entries.values)))

    def copy(self) -> Any:
        """A copy that gradients flow through."""
        return presented(self._entries)

    __copy__ = copy

    def detach(self) -> Any:
        """A copy with no history."""
        return self._mapped(Var.detach)

    def conjugate(self, copy: bool = True) -> Any:
        """The complex conjugate."""
        return self._mapped(Var.conjugate)

    conj = conjugate
    real = property(lambda self: self._mapped(lambda x: x.real), doc="The real part.")
    imag = property(lambda self: self._mapped(lambda x: x.imag), doc="The imaginary part.")

    # ---- Moving entries ----

    transpose, reshape, diagonal = map(_rearranging, ("transpose", "reshape", "diagonal"))
    T = property(transpose, doc="The transpose.")

    def __getitem__(self, key: Any) -> Any:
        key, entries = plain("index", key), self._entries
        if self.format not in ("csr", "csc", *LISTED):
            entries = entries.in_format("csr")
        return presented(rearranged(lambda x: x[key], entries))

    def setdiag(self, values: Any, k: int = 0) -> None:
        """Set a diagonal in place, which may add to the pattern."""

        def with_diagonal(matrix: Any, diagonal: Array) -> Any:
            matrix.setdiag(diagonal, k)
            return matrix

        self._entries = rearranged(with_diagonal, self._entries, as_operand(lower(values)))

    # ---- Arithmetic ----

    __add__, __radd__ = _operators(arithmetic.add)
    __sub__, __rsub__ = _operators(arithmetic.subtract)
    __mul__, __rmul__ = _operators(arithmetic.star)
    __truediv__, __rtruediv__ = _operators(arithmetic.divide)
    __matmul__, __rmatmul__ = _operators(arithmetic.matmul)
    __pow__ = _operators(arithmetic.double_star)[0]

    def __neg__(self) -> Any:
        return presented(arithmetic.negative(self._entries))

    def __abs__(self) -> Any:
        return presented(self._entries.without_duplicates())._mapped(abs)

    def multiply(self, other: Any) -> Any:
        """The product element by element."""
        return presented(arithmetic.multiply(self._entries, operand(other)))

    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return self * other if getattr(operand(other), "shape", ()) == () else self @ other

    def power(self, n: Any, dtype: Any = None) -> Any:
        """Each stored entry to the power `n`."""
        return presented(arithmetic.power(in_dtype(self._entries, dtype), operand(n)))

    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        """The sum of all entries, or along an axis."""
        if out is not None:
            raise NotImplementedError("sum: out= is not supported for a sparse matrix; assign it")
        return presented(arithmetic.total(in_dtype(self._entries, dtype), axis))

    def mean(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        """The mean of all elements, zeros included, or along an axis."""
        sums = self.sum(axis, dtype, out)
        return sums / (math.prod(self.shape) if axis is None else self.shape[axis])

    def trace(self, offset: int = 0) -> Any:
        """The sum along a diagonal."""
        return self.diagonal(offset).sum()


class coo_array(SparseArray):
    """`coo_array((data, (rows, columns)), shape)`, or of a dense or sparse matrix. `data` may be
    a Var, and duplicates add up. Every element of a dense Var is stored, zero or not."""


class csr_array(SparseArray):
    """Compressed rows: `csr_array((data, indices, indptr), shape)`, or as `coo_array`."""


class csc_array(SparseArray):
    """Compressed columns: `csc_array((data, indices, indptr), shape)`, or as `coo_array`."""


_BY_FORMAT: dict[str, type[SparseArray]] = {"coo": coo_array, "csr": csr_array, "csc": csc_array}


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    """A sparse array with these diagonals, each of them a Var, an array or a number."""

    def build(given: Any) -> Any:
        return scipy_sparse().diags_array(given, offsets=offsets, shape=shape, format=format)

    return presented(from_diagonals(build, diagonals, dtype))


def square_matrix(op: str, matrix: Any, format: str = "csc") -> Entries:
    entries = as_entries(opened(matrix))
    if len(entries.shape) != 2 or entries.shape[0] != entries.shape[1]:
        raise ValueError(f"{op}: shape {entries.shape} is not square; pass a square matrix")
    return entries.canonical(format)


def from_coordinates(
    format: str, is_matrix: bool, shape: Dims, rows: Array, columns: Array, values: Var
) -> Any:
    kind = scipy_sparse().coo_matrix if is_matrix else scipy_sparse().coo_array
    return presented(constructed(kind, (values, (rows, columns)), shape).in_format(format))


def operate_with_scipy(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """An operator between a Var and a SciPy matrix."""
    functions: dict[np.ufunc, Callable[[Any, Any], Any]] = {
        np.add: arithmetic.add,
        np.subtract: arithmetic.subtract,
        np.multiply: arithmetic.star,
        np.divide: arithmetic.divide,
        np.matmul: arithmetic.matmul,
    }
    return presented(functions[ufunc](operand(left), operand(right)))
