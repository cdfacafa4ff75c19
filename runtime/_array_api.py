"""The array API standard for Vars: what `Var.__array_namespace__()` returns.

NumPy follows the standard, so nearly every function here is NumPy's, which the dispatch table
serves. Only the results that NumPy would give as arrays have to be made Vars.
"""

from __future__ import annotations

import functools
import importlib.util
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ._graph import tree
from ._graph.context import is_following
from ._graph.convert import as_var
from ._graph.spec import DTYPES, DType, Ints
from ._graph.var import Var, VarLike, as_array
from ._ops import creation, reductions, sorting, special as _special
from ._ops.joining import concatenate
from ._ops.shapes import moveaxis

__array_api_version__ = "2024.12"

_FUNCTIONS = """
    abs acos acosh add all any arange argmax argmin asin asinh astype atan atan2 atanh bitwise_and
    bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor broadcast_arrays
    broadcast_to ceil concat conj copysign cos cosh count_nonzero diff divide empty empty_like equal
    exp expm1 eye flip floor floor_divide from_dlpack full full_like greater greater_equal hypot
    imag isfinite isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum
    moveaxis multiply negative nextafter nonzero not_equal ones ones_like permute_dims positive pow
    prod real reciprocal remainder repeat roll round searchsorted sign signbit sin sinh sqrt square
    squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc
    unique_all unique_counts unique_inverse unique_values var vecdot where zeros zeros_like
"""
_LINALG = """
    cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power
    matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
    vector_norm
"""
_FFT = "fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn"


def _check_device(op: str, device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f"{op}: there is no device {device!r}; Vars are on 'cpu'")


def _as_result(value: Any) -> Any:
    return as_array(as_var(value)) if isinstance(value, (np.ndarray, np.generic)) else value


def _giving_vars(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def call(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        _check_device(function.__name__, device)
        return tree.map_leaves(_as_result, function(*args, **kwargs))

    return call


def _namespace(name: str, members: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(f"{__name__}.{name}")
    vars(module).update(members)
    return module


def _from(module: Any, names: str) -> dict[str, Any]:
    return {name: _giving_vars(getattr(module, name)) for name in names.split()}


def _frequencies(function: Callable[..., Any]) -> Callable[..., Var]:
    def call(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Var:
        return asarray(function(n, d), dtype=dtype, device=device)

    return call


globals().update(_from(np, _FUNCTIONS))
globals().update({dtype.name: dtype for dtype in DTYPES})
e, inf, nan, newaxis, pi = np.e, np.inf, np.nan, None, np.pi
isdtype, result_type = np.isdtype, np.result_type

linalg = _namespace("linalg", _from(np.linalg, _LINALG))
fft = _namespace(
    "fft",
    {
        **_from(np.fft, _FFT),
        **{f.__name__: _frequencies(f) for f in (np.fft.fftfreq, np.fft.rfftfreq)},
    },
)


def _special_ufunc(name: str) -> Any:
    """A ufunc of `scipy.special` that has partials. SciPy is imported when one is asked for."""
    own_name = "psi" if name == "digamma" else name
    has_scipy = not name.startswith("_") and importlib.util.find_spec("scipy")
    if not (has_scipy and _special.has_partials(own_name)):
        raise AttributeError(f"xp.special: there is no {name!r} for Vars; use scipy.special")
    return functools.partial(_special.special, name)


special = _namespace(
    "special",
    {
        "logsumexp": reductions.logsumexp,
        "softmax": reductions.softmax,
        "__getattr__": _special_ufunc,
    },
)


# ---- Where NumPy's arguments or results differ, or some NumPy 2 lacks the function ----


def asarray(
    obj: VarLike, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Var:
    _check_device("asarray", device)
    if isinstance(obj, Var) and (dtype is None or obj.dtype == dtype) and not copy:
        return obj
    if copy is False:
        raise ValueError("asarray: a Var cannot share this object's memory; use copy=None")
    return creation.array(obj, dtype)


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Var) else x


def can_cast(from_: Var | DType, to: DType, /) -> bool:
    return np.can_cast(_dtype_of(from_), to)


def finfo(type: Any, /) -> Any:
    return np.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype_of(type))


def clip(x: Var, /, min: VarLike | None = None, max: VarLike | None = None) -> Var:
    return x.clip(min, max).astype(x.dtype, copy=False)


def expand_dims(x: Var, /, axis: int | tuple[int, ...] = 0) -> Any:
    return np.expand_dims(x, axis)


def reshape(x: Var, /, shape: Ints, *, copy: bool | None = None) -> Var:
    return x.reshape(shape).copy() if copy else x.reshape(shape)


def unstack(x: Var, /, *, axis: int = 0) -> tuple[Var, ...]:
    return tuple(moveaxis(x, axis, 0))


def argsort(x: Var, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Var:
    return sorting.argsort(x, axis, descending=descending)


def sort(x: Var, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Var:
    return sorting.sort(x, axis, descending=descending)


def _cumulative(accumulate: Callable[..., Any], neutral: int) -> Callable[..., Var]:
    def call(
        x: Var, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{accumulate.__name__}: shape {x.shape} has several axes; name one")
        axis = axis or 0
        result = accumulate(x, axis, dtype)
        dims = list(result.shape)
        dims[axis] = 1
        first = creation.full(dims, neutral, result.dtype)
        return concatenate([first, result], axis) if include_initial else result

    return call


cumulative_sum, cumulative_prod = _cumulative(np.cumsum, 0), _cumulative(np.cumprod, 1)


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        kinds = {"real floating": float, "complex floating": complex}
        return {k: np.dtype(v) for k, v in {**kinds, "integral": int, "indexing": np.intp}.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        standard = (dtype for dtype in DTYPES if dtype != np.float16)
        return {d.name: d for d in standard if kind is None or np.isdtype(d, kind)}


def __getattr__(name: str) -> Any:
    """Give NumPy's other names to followed code, which sees a Var as an ndarray and so may expect
    this namespace to be NumPy's."""
    if name.startswith("_") or not is_following():
        raise AttributeError(f"the array API has no {name!r}")
    return getattr(np, name)
