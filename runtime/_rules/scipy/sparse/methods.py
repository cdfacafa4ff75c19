"""The methods and operators of SciPy's matrices. The rest of them run through SciPy's Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ...._graph.dispatch import as_subclass, instead_of, on_attribute
from ...._graph.sites import is_called_by
from ...._graph.var import Var
from ...._tracer.registry import callee
from ....sparse._array import opened, operand, presented
from ....sparse._entries import rearranged
from . import assignment, storage
from .matrices import CLASSES, FORMATS, converted_without_copy, enter_rule

# The methods that are delegated to `SparseArray`.
_DELEGATED = (
    *("__abs__", "__matmul__", "__mul__", "__neg__", "__rmatmul__", "__rmul__"),
    *("__truediv__", "conj", "conjugate", "copy", "diagonal", "dot", "multiply"),
    *("reshape", "toarray", "trace"),
)
# Further delegated methods, whose dense results are `np.matrix` for the `_matrix` classes.
_GIVING_MATRICES = ("__add__", "__radd__", "__rsub__", "__sub__", "mean", "sum", "todense")
# For a matrix of these formats, SciPy keeps the stored zeros through these methods.
_INDEXED = ("coo", "csc", "csr")
_KEEPING_ZEROS = {
    *("__abs__", "__getitem__", "__neg__", "conj", "conjugate", "copy", "power", "reshape"),
    *("asformat", "astype", "tocoo", "tocsc", "tocsr", "transpose"),
}
_SCALING = ("__mul__", "__rmul__", "__truediv__")  # these keep them too, if the operand is a scalar
_SHOWING_STORAGE = {
    *("col", "coords", "data", "getnnz", "indices", "indptr", "nnz", "row", "rows", "size"),
    *("items", "keys", "values"),
}


def _delegated(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(presented(opened(matrix)), name)(*args, **kwargs)


def _giving_matrix(rule: Callable[..., Any], matrix: Any, *args: Any, **kwargs: Any) -> Any:
    result = rule(matrix, *args, **kwargs)
    is_matrix = isinstance(result, Var) and isinstance(matrix, scipy.sparse.spmatrix)
    if not (is_matrix and result.ndim):
        return result
    return as_subclass(np.matrix, result if result.ndim > 1 else result[None], None)


def _rearranging(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return rearranged(lambda x: getattr(x, name)(*args, **kwargs), opened(matrix))


def _converting(format: str, matrix: Any, copy: bool = False) -> Any:
    if format == matrix.format:
        return _delegated("copy", matrix) if copy else matrix
    return _to_coo(matrix, copy) if format == "coo" else opened(matrix).in_format(format)


def _to_coo(matrix: Any, *args: Any, **kwargs: Any) -> Any:
    """The rule of `tocoo`, whose default of `copy` differs among formats and releases."""
    if matrix.format == "coo":
        return _converting("coo", matrix, *args, **kwargs)
    shared = converted_without_copy(matrix, lambda pattern: pattern.tocoo(*args, **kwargs))
    return opened(matrix).in_format("coo") if shared is None else shared


def _transpose(matrix: Any, axes: Any = None, copy: bool = False) -> Any:
    shared = None if copy else converted_without_copy(matrix, lambda x: x.transpose(axes))
    return _delegated("transpose", matrix, axes) if shared is None else shared


def _power(matrix: Any, n: Any, dtype: Any = None) -> Any:
    exponent = operand(n)
    if isinstance(exponent, Var) or np.real(exponent) < 0:  # a stored zero would become infinite
        storage.require_scipys_entries(matrix, "a power that may be negative")
    return _delegated("power", matrix, n, dtype)


def _as_format(matrix: Any, format: str | None, copy: bool = False) -> Any:
    return _converting(format or matrix.format, matrix, copy)


def _as_type(matrix: Any, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
    if not np.can_cast(matrix.dtype, dtype, casting):
        raise TypeError(
            f"astype: casting={casting!r} does not allow {matrix.dtype} to {np.dtype(dtype)}; "
            "use a wider dtype, or casting='unsafe'"
        )
    return _delegated("astype", matrix, dtype) if copy or matrix.dtype != dtype else matrix


def _in_place(name: str, matrix: Any, other: Any) -> Any:
    if name in ("__mul__", "__truediv__") and getattr(operand(other), "shape", ()) != ():
        return NotImplemented  # as from SciPy, after which Python uses the plain operator
    result = _delegated(name, matrix, other)
    if isinstance(result, Var):
        assignment.set_item(matrix, (slice(None), slice(None)), result)
    else:
        assignment.replace_contents(matrix, opened(result))
        storage.mark(matrix)
    return matrix


def _double_star(matrix: Any, exponent: Any) -> Any:
    if isinstance(matrix, scipy.sparse.spmatrix):
        return _delegated("__pow__", matrix, exponent)
    return _power(matrix, exponent)


def _keep_zeros(matrix: Any) -> None:
    """The rule of `eliminate_zeros`, which keeps them, as a zero entry still has a gradient."""
    storage.mark(matrix)


def _check_attribute(matrix: Any, name: str) -> None:
    """Refuse to show the user's code extra stored zeros. They do not change SciPy's results."""
    shows = name in _SHOWING_STORAGE or (name == "__len__" and matrix.format == "dok")
    if shows and storage.keeps_zeros(matrix) and not is_called_by(("scipy",)):
        storage.require_scipys_entries(matrix, f"`.{name}`")


@instead_of(scipy.sparse.dok_array.T.fget)
def _transposed(matrix: Any) -> Any:
    """The rule of `dok.T`. The hooks take a DOK matrix for an empty dict, and would skip it."""
    return callee(matrix.transpose)()


def _methods(name: str, formats: tuple[str, ...]) -> set[Any]:
    classes = [kind for kind in CLASSES if kind.__name__.startswith(formats)]
    return {getattr(kind, name) for kind in classes if hasattr(kind, name)}


def _drops_zeros(name: str, matrix: Any, *args: Any, **kwargs: Any) -> bool:
    is_scaling = name in _SCALING and getattr(operand(args[0]), "shape", ()) == ()
    return matrix.format not in _INDEXED or not (name in _KEEPING_ZEROS or is_scaling)


def _enter(name: str, rule: Callable[..., Any], but: tuple[str, ...] = ()) -> None:
    """Enter the rule of a method in all formats. Those in `but` run through SciPy's Python."""
    for method in _methods(name, FORMATS) - _methods(name, but):
        enter_rule(method, rule, drops_zeros=functools.partial(_drops_zeros, name))


for _name in _DELEGATED:
    _enter(_name, functools.partial(_delegated, _name))
for _name in _GIVING_MATRICES:
    _enter(_name, functools.partial(_giving_matrix, functools.partial(_delegated, _name)))
for _name in ("getcol", "getrow", "tobsr"):
    _enter(_name, functools.partial(_rearranging, _name))
for _format in ("csc", "csr", "dia", "dok", "lil"):
    _enter(f"to{_format}", functools.partial(_converting, _format))
_enter("tocoo", _to_coo)
_enter("transpose", _transpose)
_enter("power", _power)
_enter("__pow__", _double_star)
_enter("asformat", _as_format)
_enter("astype", _as_type)
_enter("__getitem__", functools.partial(_giving_matrix, assignment.get_item))
_enter("__setitem__", assignment.set_item)
_enter("eliminate_zeros", _keep_zeros)
_enter("resize", assignment.resize)
_enter("setdiag", assignment.set_diagonal)
_enter("sort_indices", assignment.sum_duplicates)
_enter("sum_duplicates", assignment.sum_duplicates)
# For the formats that are left out, SciPy's own Python writes into `.data`.
for _name in ("add", "sub", "mul", "truediv"):
    _enter(f"__i{_name}__", functools.partial(_in_place, f"__{_name}__"), but=("csr",))
on_attribute(*CLASSES)(_check_attribute)
