"""Writes of whole arrays: `out=`, `np.copyto` and their kin, into Vars and into real arrays."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from .._graph import dispatch, reads
from .._graph.context import context, is_following
from .._graph.convert import as_var, is_number, result_dtype
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.refusals import LostGradientError, NoRuleError
from .._graph.spec import DTYPE_CODES, Array, Ints, as_dims, real_dtype, varargs
from .._graph.var import Var, VarLike, as_array, identity, python_number, within
from .._ops import aliases, jittor
from .._ops.assignment import storable
from .._ops.elementwise import where
from .._ops.indexing import fitted
from .._ops.joining import concatenate
from .._ops.views import broadcast, constant, reshape
from .adoption import over, real_array
from .subscripts import require_array


def as_target(op: str, target: Any) -> Var:
    if issubclass(type(target), np.ndarray):
        return over(target)
    if isinstance(target, Var):
        return require_array(op, target)
    raise LostGradientError(
        f"{op}: a {target.__class__.__name__} cannot hold a value that depends on an input; write "
        "into a plain array"
    )


def as_objects(var: Var) -> Array:
    """A real array of dtype object, whose elements stand for Python numbers."""
    numbers = map(python_number, glue.rows(identity(reshape(var, (var.size,)))))
    return np.fromiter(numbers, object).reshape(var._dims).copy()


@implements(dispatch.store)
def store(op: str, target: Any, value: Var, mask: Any = True, casting: Any = "same_kind") -> None:
    is_unusual = isinstance(target, np.ndarray) and target.dtype not in DTYPE_CODES
    if is_unusual and (target.dtype.hasobject or not reads.is_transformed(value)):
        numbers = as_objects(value) if target.dtype.hasobject else reads.convert(value, op)
        np.copyto(target, numbers, casting, np.asarray(mask))
        return
    array = as_target(op, target)
    if value.dtype != array.dtype and array.dtype in DTYPE_CODES:
        value = (
            as_var(value, op, array.dtype)
            if casting == "unsafe"
            else storable(op, value, array.dtype)
        )
    if mask is not True:
        value = where(as_var(mask, op, np.dtype(bool)), value, array)
    array._write(
        identity(broadcast(value, array._dims if array.dtype in DTYPE_CODES else target.shape, op))
    )


@implements(np.copyto)
def _copyto(dst: Any, src: VarLike, casting: Any = "same_kind", where: VarLike = True) -> None:
    value = as_var(src, "copyto", result_dtype(dst.dtype, src) if is_number(src) else None)
    if casting not in ("same_kind", "unsafe"):
        np.empty(0, value.dtype).astype(dst.dtype, casting=casting)  # which raises as NumPy would
    store("copyto", dst, fitted("copyto", value, tuple(dst.shape)), where, casting)


@implements(Var.resize)
def _resize(x: Var, *shape: Ints, refcheck: bool = True) -> None:
    dims, old = as_dims("resize", varargs(shape)), x.ravel("K")
    size = int(np.prod(dims))
    zeros = constant(0, (max(size - len(old), 0),), x.dtype)
    require_array("resize", x)._become(reshape(concatenate([old[:size], zeros]), dims))


@implements(Var.view)
def _view(x: Var, *shape: Any, dtype: Any = None, type: Any = None) -> Any:
    """Jittor's `view` takes a shape, and NumPy's a dtype or a class."""
    if shape and isinstance(shape[0], (int, np.integer, tuple, list, np.ndarray, Var)):
        return jittor.view(x, *shape)
    dtype, type = *shape, *(dtype, type)[len(shape) :]
    if (
        isinstance(dtype, builtins.type)
        and issubclass(dtype, np.ndarray)
        and dtype is not np.ndarray
    ):
        dtype, type = None, dtype
    if type not in (None, np.ndarray) and context.mark is not None:
        plain = _view(x, dtype=dtype)
        return dispatch.as_subclass(type, real_array(plain), plain)
    if dtype is np.ndarray and not is_following():  # how libraries such as SciPy spell `asarray`
        return np.asarray(x)
    wanted = x.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    if wanted != x.dtype and x.dtype.kind not in "fc":
        return x._plain("ndarray.view").view(wanted)
    if real_dtype(wanted) != real_dtype(x.dtype) or type not in (None, np.ndarray):
        raise NoRuleError("ndarray.view")
    array = x if x._is_array else as_array(identity(x))
    if wanted == x.dtype:
        result = aliases.whole(array)
    else:
        layout = array._layout.view(wanted)
        result = within(array._memory, layout)
    return result if x._is_array else result[()]
