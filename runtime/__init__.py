"""Gradients through unedited NumPy and SciPy programs, on a lazy graph engine in C.

`import hatchgrad as jt`. The names in `__all__`, here and in the modules that it names, are the
public API; whatever starts with an underscore is not.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import (
    _array as _array,
    _pickling,
    distributed as distributed,
    fft as fft,
    interop as interop,
    linalg as linalg,
    testing as testing,
)
from ._custom.function import Function as Function
from ._custom.numpy_code import numpy_code as numpy_code
from ._custom.primitive import (
    def_linear as def_linear,
    defjvp as defjvp,
    defvjp as defvjp,
    primitive as primitive,
)
from ._following import (
    by_differences as by_differences,
    differentiable as differentiable,
    override as override,
)
from ._graph.control import (
    clean as clean,
    dump_all_graphs as dump_all_graphs,
    liveness_info as liveness_info,
    memory_info as memory_info,
    sync as sync,
    sync_all as sync_all,
    to_dot as to_dot,
)
from ._graph.flags import (
    enable_grad as enable_grad,
    flag_scope as flag_scope,
    flags as flags,
    has_cuda as has_cuda,
    no_grad as no_grad,
)
from ._graph.profile import profile as profile
from ._graph.refusals import LostGradientError as LostGradientError
from ._graph.threads import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from ._graph.var import Var as Var
from ._graph.watch import op_hook as op_hook
from ._ops.creation import (
    arange as arange,
    array as array,
    copy as copy,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    from_dlpack as from_dlpack,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ._ops.einsum import einsum as einsum
from ._ops.fft import (
    fft2 as fft2,
    fftn as fftn,
    fftshift as fftshift,
    ifft as ifft,
    ifft2 as ifft2,
    ifftn as ifftn,
    ifftshift as ifftshift,
    irfft as irfft,
    irfft2 as irfft2,
    irfftn as irfftn,
    rfft as rfft,
    rfft2 as rfft2,
    rfftn as rfftn,
)
from ._ops.indexing import add_at as add_at, take as take, take_along_axis as take_along_axis
from ._ops.jittor import (
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    bmm as bmm,
    clamp as clamp,
    concat as concat,
    cumprod as cumprod,
    cumsum as cumsum,
    diag as diag,
    expand as expand,
    flatten as flatten,
    flip as flip,
    gather as gather,
    meshgrid as meshgrid,
    nonzero as nonzero,
    numel as numel,
    permute as permute,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    scatter_add as scatter_add,
    sort as sort,
    split as split,
    sqr as sqr,
    std as std,
    transpose as transpose,
    tril as tril,
    triu as triu,
    unsqueeze as unsqueeze,
    var as var,
    view as view,
)
from ._ops.joining import (
    append as append,
    array_split as array_split,
    block as block,
    column_stack as column_stack,
    concatenate as concatenate,
    diff as diff,
    dstack as dstack,
    hstack as hstack,
    pad as pad,
    vstack as vstack,
)
from ._ops.names import (
    abs as abs,
    absolute as absolute,
    acos as acos,
    acosh as acosh,
    add as add,
    all as all,
    any as any,
    arccos as arccos,
    arccosh as arccosh,
    arcsin as arcsin,
    arcsinh as arcsinh,
    arctan as arctan,
    arctan2 as arctan2,
    arctanh as arctanh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    betaln as betaln,
    bitwise_and as bitwise_and,
    bitwise_count as bitwise_count,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    bool as bool,
    cbrt as cbrt,
    ceil as ceil,
    complex64 as complex64,
    complex128 as complex128,
    conj as conj,
    conjugate as conjugate,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    count_nonzero as count_nonzero,
    cross as cross,
    deg2rad as deg2rad,
    degrees as degrees,
    digamma as digamma,
    divide as divide,
    entr as entr,
    equal as equal,
    erf as erf,
    erfc as erfc,
    erfcinv as erfcinv,
    erfinv as erfinv,
    exp as exp,
    exp2 as exp2,
    expit as expit,
    expm1 as expm1,
    fabs as fabs,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    float_power as float_power,
    floor as floor,
    floor_divide as floor_divide,
    fmax as fmax,
    fmin as fmin,
    fmod as fmod,
    gamma as gamma,
    gammaln as gammaln,
    gcd as gcd,
    greater as greater,
    greater_equal as greater_equal,
    heaviside as heaviside,
    hypot as hypot,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    invert as invert,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    lcm as lcm,
    ldexp as ldexp,
    left_shift as left_shift,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    log_expit as log_expit,
    log_ndtr as log_ndtr,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
    loggamma as loggamma,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    logit as logit,
    logsumexp as logsumexp,
    max as max,
    maximum as maximum,
    mean as mean,
    min as min,
    minimum as minimum,
    mod as mod,
    multiply as multiply,
    ndtr as ndtr,
    ndtri as ndtri,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    prod as prod,
    rad2deg as rad2deg,
    radians as radians,
    reciprocal as reciprocal,
    remainder as remainder,
    right_shift as right_shift,
    rint as rint,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    softmax as softmax,
    spacing as spacing,
    sqrt as sqrt,
    square as square,
    squeeze as squeeze,
    stack as stack,
    subtract as subtract,
    sum as sum,
    tan as tan,
    tanh as tanh,
    true_divide as true_divide,
    trunc as trunc,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    xlog1py as xlog1py,
    xlogy as xlogy,
)
from ._ops.pointwise import (
    angle as angle,
    astype as astype,
    clip as clip,
    imag as imag,
    isclose as isclose,
    nan_to_num as nan_to_num,
    real as real,
    relu as relu,
    round as round,
    sigmoid as sigmoid,
    sinc as sinc,
    where as where,
)
from ._ops.products import (
    cov as cov,
    dot as dot,
    inner as inner,
    kron as kron,
    matmul as matmul,
    outer as outer,
    tensordot as tensordot,
    trace as trace,
    vdot as vdot,
    vecdot as vecdot,
)
from ._ops.reductions import average as average
from ._ops.sampling import rand as rand, randn as randn, random as random, set_seed as set_seed
from ._ops.shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_to as broadcast_to,
    diagonal as diagonal,
    expand_dims as expand_dims,
    fliplr as fliplr,
    flipud as flipud,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    ravel as ravel,
    rollaxis as rollaxis,
    rot90 as rot90,
    swapaxes as swapaxes,
    tile as tile,
)
from ._ops.sorting import unique as unique
from ._ops.ufuncs import divmod as divmod, modf as modf, power as power, sign as sign
from ._solvers.roots import fixed_point as fixed_point, root as root
from ._transforms.branches import checkpoint as checkpoint, cond as cond
from ._transforms.compile import compile as compile
from ._transforms.derivatives import (
    grad as grad,
    jvp as jvp,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from ._transforms.explain import explain as explain
from ._transforms.jacobian import hessian as hessian, jacobian as jacobian
from ._transforms.loops import fori_loop as fori_loop, scan as scan, while_loop as while_loop
from ._transforms.vmap import vmap as vmap
from .linalg import _norms, _stats

stats = _sys.modules[f"{__name__}.stats"] = _stats  # its source is in linalg/, which it uses

__version__ = "0.1.0"

cat = concat
amax = max
amin = min
around = round
asarray = array
norm = _norms.jittor_norm
pow = power
set_global_seed = set_seed

if _typing.TYPE_CHECKING:
    from . import sparse as sparse
else:
    __all__ = sorted(["sparse", *(name for name in globals() if not name.startswith("_"))])

    def __getattr__(name: str) -> object:
        if name == "sparse":  # imported on first use, to keep `import hatchgrad` quick
            return _importlib.import_module("hatchgrad.sparse")
        raise AttributeError(f"module 'hatchgrad' has no attribute {name!r}")


# A function with several public names is pickled by its name in the last of these modules.
for _module in (distributed, fft, interop, linalg, testing, _sys.modules[__name__]):
    _pickling.publish(_module.__name__)
