"""Public names for what is made from tables: ufuncs, dtypes, and functions with both keywords."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.dispatch import TABLE
from .._core.var import Var
from . import joining, products, reductions, shapes, special
from .jittor import CASTS, with_jittor_keywords


def _ufunc(ufunc: np.ufunc) -> Callable[..., Var]:
    return TABLE[ufunc]


def _special(name: str) -> Callable[..., Var]:
    def function(*operands: Any) -> Var:
        return special.special(name, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`scipy.special.{name}` of each element."
    return function


absolute = _ufunc(np.absolute)
add = _ufunc(np.add)
arccos = _ufunc(np.arccos)
arccosh = _ufunc(np.arccosh)
arcsin = _ufunc(np.arcsin)
arcsinh = _ufunc(np.arcsinh)
arctan = _ufunc(np.arctan)
arctan2 = _ufunc(np.arctan2)
arctanh = _ufunc(np.arctanh)
bitwise_and = _ufunc(np.bitwise_and)
bitwise_count = _ufunc(np.bitwise_count)
bitwise_or = _ufunc(np.bitwise_or)
bitwise_xor = _ufunc(np.bitwise_xor)
cbrt = _ufunc(np.cbrt)
ceil = _ufunc(np.ceil)
conjugate = _ufunc(np.conjugate)
copysign = _ufunc(np.copysign)
cos = _ufunc(np.cos)
cosh = _ufunc(np.cosh)
deg2rad = _ufunc(np.deg2rad)
degrees = _ufunc(np.degrees)
divide = _ufunc(np.divide)
equal = _ufunc(np.equal)
exp = _ufunc(np.exp)
exp2 = _ufunc(np.exp2)
expm1 = _ufunc(np.expm1)
fabs = _ufunc(np.fabs)
float_power = _ufunc(np.float_power)
floor = _ufunc(np.floor)
floor_divide = _ufunc(np.floor_divide)
fmax = _ufunc(np.fmax)
fmin = _ufunc(np.fmin)
fmod = _ufunc(np.fmod)
gcd = _ufunc(np.gcd)
greater = _ufunc(np.greater)
greater_equal = _ufunc(np.greater_equal)
heaviside = _ufunc(np.heaviside)
hypot = _ufunc(np.hypot)
invert = _ufunc(np.invert)
isfinite = _ufunc(np.isfinite)
isinf = _ufunc(np.isinf)
isnan = _ufunc(np.isnan)
lcm = _ufunc(np.lcm)
ldexp = _ufunc(np.ldexp)
left_shift = _ufunc(np.left_shift)
less = _ufunc(np.less)
less_equal = _ufunc(np.less_equal)
log = _ufunc(np.log)
log10 = _ufunc(np.log10)
log1p = _ufunc(np.log1p)
log2 = _ufunc(np.log2)
logaddexp = _ufunc(np.logaddexp)
logaddexp2 = _ufunc(np.logaddexp2)
logical_and = _ufunc(np.logical_and)
logical_not = _ufunc(np.logical_not)
logical_or = _ufunc(np.logical_or)
logical_xor = _ufunc(np.logical_xor)
maximum = _ufunc(np.maximum)
minimum = _ufunc(np.minimum)
multiply = _ufunc(np.multiply)
negative = _ufunc(np.negative)
nextafter = _ufunc(np.nextafter)
not_equal = _ufunc(np.not_equal)
positive = _ufunc(np.positive)
rad2deg = _ufunc(np.rad2deg)
radians = _ufunc(np.radians)
reciprocal = _ufunc(np.reciprocal)
remainder = _ufunc(np.remainder)
right_shift = _ufunc(np.right_shift)
rint = _ufunc(np.rint)
signbit = _ufunc(np.signbit)
sin = _ufunc(np.sin)
sinh = _ufunc(np.sinh)
spacing = _ufunc(np.spacing)
sqrt = _ufunc(np.sqrt)
square = _ufunc(np.square)
subtract = _ufunc(np.subtract)
tan = _ufunc(np.tan)
tanh = _ufunc(np.tanh)
trunc = _ufunc(np.trunc)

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

betaln = _special("betaln")
digamma = _special("digamma")
entr = _special("entr")
erf = _special("erf")
erfc = _special("erfc")
erfcinv = _special("erfcinv")
erfinv = _special("erfinv")
expit = _special("expit")
gamma = _special("gamma")
gammaln = _special("gammaln")
log_expit = _special("log_expit")
log_ndtr = _special("log_ndtr")
loggamma = _special("loggamma")
logit = _special("logit")
ndtr = _special("ndtr")
ndtri = _special("ndtri")
xlog1py = _special("xlog1py")
xlogy = _special("xlogy")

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
