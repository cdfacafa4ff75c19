"""Gradients through any NumPy or SciPy code, on a lazy graph engine in C.

`import hatchgrad as jt`. The names here and in `fft`, `linalg`, `stats` and `testing` are the
public API; whatever starts with an underscore is not.
"""

import sys as _sys

from . import fft, linalg, testing
from ._callbacks.function import Function
from ._callbacks.numpy_code import numpy_code
from ._callbacks.primitive import def_linear, defjvp, defvjp, primitive
from ._core.control import clean, dump_all_graphs, liveness_info, memory_info, sync, sync_all
from ._core.flags import enable_grad, flag_scope, flags, has_cuda, no_grad
from ._core.var import Var
from ._core.watch import op_hook
from ._ops.creation import arange, array, copy, empty, empty_like, eye, from_dlpack, full, full_like, linspace, ones, ones_like, zeros, zeros_like
from ._ops.einsum import einsum
from ._ops.fft import fft2, fftn, fftshift, ifft, ifft2, ifftn, ifftshift, irfft, irfft2, irfftn, rfft, rfft2, rfftn
from ._ops.indexing import add_at, take, take_along_axis
from ._ops.jittor import argmax, argmin, argsort, bmm, clamp, concat, cumprod, cumsum, diag, expand, flatten, flip, gather, meshgrid, nonzero, numel, permute, repeat, reshape, roll, scatter_add, sort, split, sqr, std, transpose, tril, triu, unsqueeze, var, view
from ._ops.joining import append, array_split, block, column_stack, concatenate, diff, dstack, hstack, pad, vstack
from ._ops.names import absolute, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, bitwise_and, bitwise_count, bitwise_or, bitwise_xor, cbrt, ceil, conjugate, copysign, cos, cosh, deg2rad, degrees, divide, equal, exp, exp2, expm1, fabs, float_power, floor, floor_divide, fmax, fmin, fmod, gcd, greater, greater_equal, heaviside, hypot, invert, isfinite, isinf, isnan, lcm, ldexp, left_shift, less, less_equal, log, log10, log1p, log2, logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, multiply, negative, nextafter, not_equal, positive, rad2deg, radians, reciprocal, remainder, right_shift, rint, signbit, sin, sinh, spacing, sqrt, square, subtract, tan, tanh, trunc, abs, acos, acosh, asin, asinh, atan, atan2, atanh, bitwise_not, conj, mod, true_divide, betaln, digamma, entr, erf, erfc, erfcinv, erfinv, expit, gamma, gammaln, log_expit, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy, all, any, count_nonzero, logsumexp, max, mean, min, prod, softmax, sum, stack, squeeze, cross, bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, float32, float64, complex64, complex128
from ._ops.pointwise import angle, astype, clip, imag, isclose, nan_to_num, real, relu, round, sigmoid, sinc, where
from ._ops.products import cov, dot, inner, kron, matmul, outer, tensordot, trace, vdot, vecdot
from ._ops.reductions import average
from ._ops.sampling import rand, randn, random, set_seed
from ._ops.shapes import atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, diagonal, expand_dims, fliplr, flipud, matrix_transpose, moveaxis, ravel, rollaxis, rot90, swapaxes, tile
from ._ops.sorting import unique
from ._ops.ufuncs import divmod, modf, power, sign
from ._transforms.derivatives import grad, jvp, value_and_grad, vjp
from ._transforms.jacobian import hessian, jacobian
from ._transforms.vmap import vmap
from .linalg import _stats as stats
from .linalg._norms import jittor_norm as norm

_sys.modules[f"{__name__}.stats"] = stats  # it lives in linalg/, which it is built on

__version__ = "0.1.0"

cat = concat
pow = power
set_global_seed = set_seed

# fmt: off
__all__ = [
    "Function", "Var", "abs", "absolute", "acos", "acosh", "add", "add_at", "all", "angle", "any",
    "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "argmax", "argmin", "argsort", "array", "array_split", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average", "betaln", "bitwise_and",
    "bitwise_count", "bitwise_not", "bitwise_or", "bitwise_xor", "block", "bmm", "bool",
    "broadcast_arrays", "broadcast_to", "cat", "cbrt", "ceil", "clamp", "clean", "clip",
    "column_stack", "complex128", "complex64", "concat", "concatenate", "conj", "conjugate", "copy",
    "copysign", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "def_linear",
    "defjvp", "defvjp", "deg2rad", "degrees", "diag", "diagonal", "diff", "digamma", "divide",
    "divmod", "dot", "dstack", "dump_all_graphs", "einsum", "empty", "empty_like", "enable_grad",
    "entr", "equal", "erf", "erfc", "erfcinv", "erfinv", "exp", "exp2", "expand", "expand_dims",
    "expit", "expm1", "eye", "fabs", "fft", "fft2", "fftn", "fftshift", "flag_scope", "flags",
    "flatten", "flip", "fliplr", "flipud", "float16", "float32", "float64", "float_power", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full", "full_like", "gamma", "gammaln",
    "gather", "gcd", "grad", "greater", "greater_equal", "has_cuda", "heaviside", "hessian",
    "hstack", "hypot", "ifft", "ifft2", "ifftn", "ifftshift", "imag", "inner", "int16", "int32",
    "int64", "int8", "invert", "irfft", "irfft2", "irfftn", "isclose", "isfinite", "isinf", "isnan",
    "jacobian", "jvp", "kron", "lcm", "ldexp", "left_shift", "less", "less_equal", "linalg",
    "linspace", "liveness_info", "log", "log10", "log1p", "log2", "log_expit", "log_ndtr",
    "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logit",
    "logsumexp", "matmul", "matrix_transpose", "max", "maximum", "mean", "memory_info", "meshgrid",
    "min", "minimum", "mod", "modf", "moveaxis", "multiply", "nan_to_num", "ndtr", "ndtri",
    "negative", "nextafter", "no_grad", "nonzero", "norm", "not_equal", "numel", "numpy_code", "ones",
    "ones_like", "op_hook", "outer", "pad", "permute", "positive", "pow", "power", "primitive",
    "prod", "rad2deg", "radians", "rand", "randn", "random", "ravel", "real", "reciprocal", "relu",
    "remainder", "repeat", "reshape", "rfft", "rfft2", "rfftn", "right_shift", "rint", "roll",
    "rollaxis", "rot90", "round", "scatter_add", "set_global_seed", "set_seed", "sigmoid", "sign",
    "signbit", "sin", "sinc", "sinh", "softmax", "sort", "spacing", "split", "sqr", "sqrt",
    "square", "squeeze", "stack", "stats", "std", "subtract", "sum", "swapaxes", "sync", "sync_all", "take",
    "take_along_axis", "tan", "tanh", "tensordot", "testing", "tile", "trace", "transpose", "tril",
    "triu", "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unique", "unsqueeze",
    "value_and_grad", "var", "vdot", "vecdot", "view", "vjp", "vmap", "vstack", "where", "xlog1py",
    "xlogy", "zeros", "zeros_like",
]
# fmt: on
