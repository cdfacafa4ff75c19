"""Public names for the objects that tables generate: ufuncs, dtypes and Jittor-style functions."""

from collections.abc import Callable
from typing import cast

import numpy as np

from .._graph.dispatch import CALLS, F
from .._graph.var import Var, VarLike
from . import joining, products, reductions, shapes, special
from .elementwise import Binary, Unary
from .jittor import CASTS, with_jittor_keywords


def _unary(ufunc: np.ufunc) -> Unary:
    return cast(Unary, CALLS[ufunc].on_vars)


def _binary(ufunc: np.ufunc) -> Binary:
    return cast(Binary, CALLS[ufunc].on_vars)


def _named(name: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`scipy.special.{name}` of each element."
    return function


def _unary_special(name: str) -> Callable[[VarLike], Var]:
    def function(x: VarLike, /) -> Var:
        return special.special(name, x)

    return _named(name, function)


def _binary_special(name: str) -> Callable[[VarLike, VarLike], Var]:
    def function(x: VarLike, y: VarLike, /) -> Var:
        return special.special(name, x, y)

    return _named(name, function)


absolute = _unary(np.absolute)
add = _binary(np.add)
arccos = _unary(np.arccos)
arccosh = _unary(np.arccosh)
arcsin = _unary(np.arcsin)
arcsinh = _unary(np.arcsinh)
arctan = _unary(np.arctan)
arctan2 = _binary(np.arctan2)
arctanh = _unary(np.arctanh)
bitwise_and = _binary(np.bitwise_and)
bitwise_count = _unary(np.bitwise_count)
bitwise_or = _binary(np.bitwise_or)
bitwise_xor = _binary(np.bitwise_xor)
cbrt = _unary(np.cbrt)
ceil = _unary(np.ceil)
conjugate = _unary(np.conjugate)
copysign = _binary(np.copysign)
cos = _unary(np.cos)
cosh = _unary(np.cosh)
deg2rad = _unary(np.deg2rad)
degrees = _unary(np.degrees)
divide = _binary(np.divide)
equal = _binary(np.equal)
exp = _unary(np.exp)
exp2 = _unary(np.exp2)
expm1 = _unary(np.expm1)
fabs = _unary(np.fabs)
float_power = _binary(np.float_power)
floor = _unary(np.floor)
floor_divide = _binary(np.floor_divide)
fmax = _binary(np.fmax)
fmin = _binary(np.fmin)
fmod = _binary(np.fmod)
gcd = _binary(np.gcd)
greater = _binary(np.greater)
greater_equal = _binary(np.greater_equal)
heaviside = _binary(np.heaviside)
hypot = _binary(np.hypot)
invert = _unary(np.invert)
isfinite = _unary(np.isfinite)
isinf = _unary(np.isinf)
isnan = _unary(np.isnan)
lcm = _binary(np.lcm)
ldexp = _binary(np.ldexp)
left_shift = _binary(np.left_shift)
less = _binary(np.less)
less_equal = _binary(np.less_equal)
log = _unary(np.log)
log10 = _unary(np.log10)
log1p = _unary(np.log1p)
log2 = _unary(np.log2)
logaddexp = _binary(np.logaddexp)
logaddexp2 = _binary(np.logaddexp2)
logical_and = _binary(np.logical_and)
logical_not = _unary(np.logical_not)
logical_or = _binary(np.logical_or)
logical_xor = _binary(np.logical_xor)
maximum = _binary(np.maximum)
minimum = _binary(np.minimum)
multiply = _binary(np.multiply)
negative = _unary(np.negative)
nextafter = _binary(np.nextafter)
not_equal = _binary(np.not_equal)
positive = _unary(np.positive)
rad2deg = _unary(np.rad2deg)
radians = _unary(np.radians)
reciprocal = _unary(np.reciprocal)
remainder = _binary(np.remainder)
right_shift = _binary(np.right_shift)
rint = _unary(np.rint)
signbit = _unary(np.signbit)
sin = _unary(np.sin)
sinh = _unary(np.sinh)
spacing = _unary(np.spacing)
sqrt = _unary(np.sqrt)
square = _unary(np.square)
subtract = _binary(np.subtract)
tan = _unary(np.tan)
tanh = _unary(np.tanh)
trunc = _unary(np.trunc)

abs = absolute
acos = arccos
acosh = arccosh
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_not = invert
conj = conjugate
mod = remainder
true_divide = divide

betaln = _binary_special("betaln")
digamma = _unary_special("digamma")
entr = _unary_special("entr")
erf = _unary_special("erf")
erfc = _unary_special("erfc")
erfcinv = _unary_special("erfcinv")
erfinv = _unary_special("erfinv")
expit = _unary_special("expit")
gamma = _unary_special("gamma")
gammaln = _unary_special("gammaln")
log_expit = _unary_special("log_expit")
log_ndtr = _unary_special("log_ndtr")
loggamma = _unary_special("loggamma")
logit = _unary_special("logit")
ndtr = _unary_special("ndtr")
ndtri = _unary_special("ndtri")
xlog1py = _binary_special("xlog1py")
xlogy = _binary_special("xlogy")

all = with_jittor_keywords(reductions.all)
any = with_jittor_keywords(reductions.any)
count_nonzero = with_jittor_keywords(reductions.count_nonzero)
logsumexp = with_jittor_keywords(reductions.logsumexp)
max = with_jittor_keywords(reductions.max)
mean = with_jittor_keywords(reductions.mean)
min = with_jittor_keywords(reductions.min)
prod = with_jittor_keywords(reductions.prod)
softmax = with_jittor_keywords(reductions.softmax)
sum = with_jittor_keywords(reductions.sum)
stack = with_jittor_keywords(joining.stack)
squeeze = with_jittor_keywords(shapes.squeeze)
cross = with_jittor_keywords(products.cross)

bool = CASTS["bool"]
int8 = CASTS["int8"]
int16 = CASTS["int16"]
int32 = CASTS["int32"]
int64 = CASTS["int64"]
uint8 = CASTS["uint8"]
uint16 = CASTS["uint16"]
uint32 = CASTS["uint32"]
uint64 = CASTS["uint64"]
float16 = CASTS["float16"]
float32 = CASTS["float32"]
float64 = CASTS["float64"]
complex64 = CASTS["complex64"]
complex128 = CASTS["complex128"]
