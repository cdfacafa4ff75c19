import operator

import numpy as np
import scipy.special

import hatchgrad as jt

from .row import EVERY, INEXACT, INTEGER, NUMERIC, ORDERED, REAL, fixed, row, spaced, uniform

SHAPES = [(2, 3), (), (0, 2)]
BROADCASTS = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((0, 3), (1,))]
ANYWHERE, POSITIVE, UNIT = (-1.2, 1.2), (0.5, 2.5), (-0.8, 0.8)


def unary(module, names, domain, dtypes, **options):
    for name in names.split():
        for shape in SHAPES:
            maker = spaced(shape) if domain is None else uniform(shape, *domain)
            row(name, getattr(module, name), maker, dtypes=dtypes, **options)


def binary(module, names, domain, dtypes, **options):
    for name in names.split():
        for left, right in BROADCASTS:
            kinked = (spaced(left), spaced(right, 0.713, 0.1171))
            makers = kinked if domain is None else (uniform(left, *domain), uniform(right, *domain))
            row(name, getattr(module, name), *makers, dtypes=dtypes, **options)


unary(np, "sin cos tan sinh cosh tanh arcsinh exp exp2 expm1 square", ANYWHERE, NUMERIC)
unary(np, "negative positive conjugate real imag", ANYWHERE, NUMERIC)
unary(np, "sinc", ANYWHERE, (*INEXACT, "int64"))
unary(np, "log log2 log10 log1p sqrt reciprocal", POSITIVE, NUMERIC)
unary(np, "arcsin arccos arctanh arctan", UNIT, INEXACT)
unary(np, "arccosh", (1.5, 3), INEXACT)
unary(np, "absolute sign rint round angle nan_to_num", None, NUMERIC)
unary(np, "cbrt fabs floor ceil trunc deg2rad rad2deg radians degrees modf", None, ORDERED)
unary(np, "spacing signbit", None, REAL, differentiable=False)
unary(np, "isnan isinf isfinite logical_not", None, EVERY, differentiable=False)
unary(np, "invert bitwise_count", None, (*INTEGER, "bool"), differentiable=False)

binary(np, "add multiply", ANYWHERE, EVERY)
binary(np, "subtract", ANYWHERE, NUMERIC)
binary(np, "divide power float_power", POSITIVE, NUMERIC)
binary(np, "arctan2 hypot logaddexp logaddexp2 copysign heaviside", None, ORDERED)
binary(np, "maximum minimum fmax fmin remainder fmod floor_divide divmod", None, ORDERED)
binary(np, "nextafter", None, REAL)
COMPARISONS = "equal not_equal less less_equal greater greater_equal isclose"
binary(np, f"{COMPARISONS} logical_and logical_or logical_xor", None, EVERY, differentiable=False)
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"
binary(np, BITWISE, POSITIVE, INTEGER, differentiable=False)
row("ldexp", np.ldexp, (2, 3), fixed([1, -2, 3]), dtypes=REAL)

unary(scipy.special, "erf erfc ndtr", ANYWHERE, INEXACT)
unary(scipy.special, "log_ndtr expit log_expit", (-6, 3), REAL)
unary(scipy.special, "gamma gammaln loggamma digamma entr", POSITIVE, REAL)
unary(scipy.special, "logit ndtri erfinv erfcinv", (0.2, 0.8), REAL)
binary(scipy.special, "xlogy xlog1py betaln", POSITIVE, REAL)

for function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow):
    name = function.__name__
    row(
        name,
        lambda x, f=function: (f(x, 2), f(3, x), f(x, 1.5), f(0.5, x)),
        uniform(3, *POSITIVE),
        dtypes=NUMERIC,
    )
    row(name, lambda x, f=function: (f(x, 1 + 2j), f(np.float32(2), x)), uniform(3, *POSITIVE))
    row(name, lambda x, f=function: f(np.arange(1.0, 4.0), x), uniform((2, 1), *POSITIVE))
row("operators", lambda x: (-x, +x, abs(x), x // 0.7, x % 0.7, 3 % x), spaced((2, 3)), dtypes=REAL)
row(
    "operators",
    lambda x: (~x, x & 3, 3 | x, x ^ x, x << 1, 8 >> x),
    spaced(4),
    dtypes=INTEGER,
    differentiable=False,
)
row(
    "operators",
    lambda x: (x < 1, x <= 1, x < 1, x >= 1, x == 2, x != 2, x > -300),
    spaced(6),
    dtypes=ORDERED,
    differentiable=False,
)

row("where", np.where, fixed([[True], [False]]), (3,), (2, 3), dtypes=EVERY)
row("where", lambda x: np.where(x > 0, x * x, 0.5), spaced((3, 4)), dtypes=ORDERED)
row("clip", lambda x: (np.clip(x, 0, 2), x.clip(max=1), x.clip(1)), spaced((3, 4)), dtypes=ORDERED)
row("clip", np.clip, spaced((3, 4)), uniform(4, -1.4, -1.3), uniform((), 0.1, 0.2), dtypes=REAL)
row("round", lambda x: (np.round(x, 1), np.around(x * 10, -1)), spaced(6), dtypes=REAL)
row("angle", lambda z: np.angle(z, deg=True), spaced(4))
row("sinc", np.sinc, lambda rng, dtype: np.array([0, 1e-9, -1e-4, 0.159, 0.16, 1], dtype))
row("astype", lambda x: (x.astype("complex128"), np.astype(x, x.dtype)), (2, 3), dtypes=EVERY)
row("nan_to_num", lambda x: np.nan_to_num(x + np.array([0, np.nan, np.inf]), nan=2, posinf=3), (3,))
row("outer", np.subtract.outer, (2,), (3, 2))
row("dtype", lambda x: np.add(x, 1, dtype="complex128"), (3,), dtypes=NUMERIC)
for shape in SHAPES:
    row("sigmoid", jt.sigmoid, uniform(shape, -9, 9), dtypes=REAL, reference=scipy.special.expit)
    row("relu", jt.relu, spaced(shape), dtypes=ORDERED, reference=lambda x: np.maximum(x, 0))
