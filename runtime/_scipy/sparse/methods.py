"""The methods and operators of SciPy's matrices. The rest of them run through SciPy's Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ..._core.var import Var
from ..._unedited.callees import callee
from ..._unedited.rules import instead_of
from ...sparse._array import opened, operand, presented
from ...sparse._entries import rearranged
from . import assignment
from .dense_matrix import as_matrix
from .matrices import CLASSES, FORMATS, enter_rule

# `jt.sparse` has these.
_SHARED = (
    *("__abs__", "__matmul__", "__mul__", "__neg__", "__pow__", "__rmatmul__", "__rmul__"),
    *("__truediv__", "conj", "conjugate", "copy", "diagonal", "dot", "multiply", "power"),
    *("reshape", "toarray", "trace"),
)
# It has these too, whose dense results are `np.matrix` for the `_matrix` classes.
_GIVING_MATRICES = ("__add__", "__radd__", "__rsub__", "__sub__", "mean", "sum", "todense")


def _shared(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(presented(opened(matrix)), name)(*args, **kwargs)


def _giving_matrix(rule: Callable[..., Any], matrix: Any, *args: Any, **kwargs: Any) -> Any:
    result = rule(matrix, *args, **kwargs)
    is_matrix = isinstance(result, Var) and isinstance(matrix, scipy.sparse.spmatrix)
    return as_matrix(result) if is_matrix else result


def _rearranging(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return rearranged(lambda x: getattr(x, name)(*args, **kwargs), opened(matrix))


def _converting(format: str, matrix: Any, copy: bool = False) -> Any:
    if format == matrix.format:
        return _shared("copy", matrix) if copy else matrix
    return opened(matrix).in_format(format)


def _as_format(matrix: Any, format: str | None, copy: bool = False) -> Any:
    return _converting(format or matrix.format, matrix, copy)


def _as_type(matrix: Any, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
    if not np.can_cast(matrix.dtype, dtype, casting):
        raise TypeError(
            f"astype: casting={casting!r} does not allow {matrix.dtype} to {np.dtype(dtype)}; "
            "use a wider dtype, or casting='unsafe'"
        )
    return _shared("astype", matrix, dtype) if copy or matrix.dtype != dtype else matrix


def _in_place(name: str, matrix: Any, other: Any) -> Any:
    if name in ("__mul__", "__truediv__") and getattr(operand(other), "shape", ()) != ():
        return NotImplemented  # as from SciPy, after which Python uses the plain operator
    result = _shared(name, matrix, other)
    if isinstance(result, Var):
        assignment.set_item(matrix, (slice(None), slice(None)), result)
    else:
        assignment.become(matrix, opened(result))
    return matrix


def _keep_zeros(matrix: Any) -> None:
    """An entry that is zero now still has a gradient."""


@instead_of(scipy.sparse.dok_array.T.fget)
def _transposed(matrix: Any) -> Any:
    """The hooks take a DOK matrix for an empty dict, and would not follow this property."""
    return callee(matrix.transpose)()


def _methods(name: str, formats: tuple[str, ...]) -> set[Any]:
    classes = [kind for kind in CLASSES if kind.__name__.startswith(formats)]
    return {getattr(kind, name) for kind in classes if hasattr(kind, name)}


def _enter(name: str, rule: Callable[..., Any], but: tuple[str, ...] = ()) -> None:
    """For this method in every format, but for those that are to run through SciPy's Python."""
    for method in _methods(name, FORMATS) - _methods(name, but):
        enter_rule(method, rule)


for _name in _SHARED:
    _enter(_name, functools.partial(_shared, _name))
for _name in _GIVING_MATRICES:
    _enter(_name, functools.partial(_giving_matrix, functools.partial(_shared, _name)))
for _name in ("getcol", "getrow", "tobsr"):
    _enter(_name, functools.partial(_rearranging, _name))
for _format in ("coo", "csc", "csr", "dia", "dok", "lil"):
    _enter(f"to{_format}", functools.partial(_converting, _format))
_enter("asformat", _as_format)
_enter("astype", _as_type)
_enter("__getitem__", functools.partial(_giving_matrix, assignment.get_item))
_enter("__setitem__", assignment.set_item)
_enter("eliminate_zeros", _keep_zeros)
_enter("resize", assignment.resize)
_enter("setdiag", assignment.set_diagonal)
_enter("sort_indices", assignment.sum_duplicates)
_enter("sum_duplicates", assignment.sum_duplicates)
# For the formats that are left out, SciPy's own Python shares `.data` or writes into it.
_enter("transpose", functools.partial(_shared, "transpose"), but=("coo", "csc", "csr"))
for _name in ("add", "sub", "mul", "truediv"):
    _enter(f"__i{_name}__", functools.partial(_in_place, f"__{_name}__"), but=("csr",))
