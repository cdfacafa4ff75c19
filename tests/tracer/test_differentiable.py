"""Under `jt.differentiable`, each of these means what it means in NumPy and Python."""

import abc
import cmath
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import numbers
import operator
import random
import statistics
from math import exp as aliased_exp

import numpy as np
import pandas as pd
import pytest
from numpy import asarray as aliased_asarray
from unedited import check

import hatchgrad as jt

RNG = np.random.default_rng(8)
X, A, S = RNG.uniform(0.5, 1.5, 4), RNG.uniform(-1, 1, (3, 4)), 0.7
DATA = np.arange(12.0).reshape(3, 4) / 7
FRAME = pd.DataFrame(DATA.T, index=[3, 1, 2, 0], columns=["u", "v", "w"])
FRAME["k"] = [2, 0, 1, 2]

# Bodies of functions of x with shape (4,), a with shape (3, 4), and a scalar s.
MEMORY = """
- b = np.zeros((3, 4)); row = b[1]; column = b[:, 2]; row += x; column *= s; return b, row, column
- b = np.ones(12); m = b.reshape(3, 4); m[1:, ::2] = a[1:, 1::2]; return b, m.T[::-1]
- b = np.ones(14); m = b[1:13].reshape(3, 4); m[:, 1:3] += a[:, :2]; return b, m[::2, ::-1]
- b = np.ones((4, 3), order="F"); b.T[1] = x; b.ravel("F")[::5] *= s; return b, b.ravel("K")
- b = np.zeros((2, 3, 4)).transpose(2, 0, 1); b[:, 1] = a.T; c = b * 2; c.ravel()[0] = s; return c
- t = a.T * 2; t.reshape(-1)[0] = 0; u = a * 2; u.reshape(-1)[0] = 0; return t, u, t.ravel("A")
- t = np.sin(a.T); t.T.reshape(-1)[1] = s; return t, np.isfortran(t), t.flags.c_contiguous
- b = DATA * 2; b += a; b[0] *= x; b **= 2; return b
- b = DATA.copy(); c = b; b @= np.outer(x, x); return c, b is c
- b = np.random.default_rng(0).random(4); b[1:] -= x[:3]; np.exp(b, out=b); return b
- b = np.arange(4.0); np.multiply(x, 2, b); np.add(b, s, out=b, where=x > 1); return b
- b = np.zeros(3); np.dot(a, x, out=b); c = np.empty(4); a.sum(0, out=c); return b, c
- b = np.zeros((3, 3)); np.einsum("ii->i", b)[:] = x[:3]; b.flat[1::4] = s; return b
- b = x * (x.flat == x[1]); return b, x * (x.flat != b.flat), a.ravel() * (a.flat > 0), x.flat <= 1
- b = np.zeros(4, complex); b.real = x; b.imag[1:] = a[0, :3]; z = b * b; z.real *= 2; return b, z
- b = np.zeros(4)
  b.fill(s)
  b[[0, 0, 2]] += x[:3]
  b[x > 1] = -1
  np.add.at(b, [1, 1], s)
  return b
- b = np.zeros(4, np.float32); b[:] = 0.25; b[0] = 2 * x[0] / x[0]; return b * 2, x
- k = np.zeros(4, int); k[:] = 3 * x; k[0] = 5 * s; return k, k * x
- b = np.zeros(4); b[0] = s; b[:] = 1; b.shape = (2, 2); b[1] += x[:2]; return b
- x[1:] += x[:-1]; a[:, :] = a[::-1]; a[0], a[1] = a[1], a[0]; return x, a
- x.sort(); a.sort(axis=0); a.partition(1); x.shape = (2, 2); return x, a
- left, right = np.hsplit(a, 2); left *= s; np.flipud(right)[0] = 0; return a
- y = np.asarray(x); z = np.array(x); y[0] = 0; z[1] = 0; return x, z, y is x, z is x
- y = np.ascontiguousarray(a.T); y[0] = 0; w = np.asfortranarray(a.T); w[1] = s; return a, y
- y = x.astype(float, copy=False); y *= 2; z = x.view(); z[0] = 1; return x, z.base is not None
- y = np.atleast_2d(x); y[0, 0] = s; z = np.array(x, copy=None, ndmin=3); z *= 2; return x, z
- t = x[0]; u = t; u += 1; v = x.sum(); w = v; w *= 2; x[0] = 5; return t, u, v, w
- t = np.array(s); u = t; u += 1; v = x[0, ...]; v[()] = 3; return t, x, t[()], s[..., None]
- old = x[1:]; x = x * 2; x[1] = 0; return old, np.shares_memory(old, x), np.shares_memory(a, a[1])
- y = copy.copy(x); z = copy.deepcopy([a, a, s]); y[0] = 0; z[0][0] = 0; return x, a, y, z
- y = x * 1; y.resize(6, refcheck=False); y[-1] = s; return y
- b = np.zeros(5)
  for i, v in enumerate(b[:4]): b[i + 1] = v * s + x[i]
  return b
- for row in a: row /= np.linalg.norm(row)
  return a
- for v in np.nditer(a, op_flags=["readwrite"]): v[...] = v * s
  return a
- b = np.empty((3, 4))
  for i, v in np.ndenumerate(a): b[i] = v * i[1]
  return b, list(a.flat)
- b = np.empty(2, object); b[0], b[1] = s, x[0]; return np.array(b * b, float), b.sum()
- z = a.view(complex); z[1:] *= 1j * s; w = (x + 2j * s).view(float); w[1:4] *= 2; return a, z, w
- b = np.zeros(4, complex); b.view(float)[1::2] = x; return b, (x > 1).view(np.int8) * x
- a[Axis.Y][:] = 0; cell = Cell(2, 1); a[cell] *= s; return a, a[cell], a[Axis.Y :], x == None
- b = np.zeros(1); b[0] = s - s; return (1 if b else 2) * s, 0.0 in b, f"{b}" == "[0.]"
"""
CONVERTERS = """
- return np.array([[math.cos(s), -math.sin(s)], [x[0], 1]]), aliased_asarray((x, a[0]), float)
- return np.array([s, 1], dtype=complex, ndmin=2), np.asarray([x[0], 2.5], int), np.array(x[0])
- return np.full((2, 4), x), np.full_like(DATA, s), np.full_like(a, 2), np.full(2, s, complex)
- return np.zeros_like(a, shape=2), np.ones_like(x, int), np.zeros(2, like=x), np.eye(2, like=x)
- return np.sum([x[0], s, 1]), np.mean([x, x * s], axis=0), np.dot([s, 1], [x[0], x[1]])
- return np.exp([s, 1.0]), np.maximum([s, x[0]], 1), np.concatenate([[s], x, (1, 2)])
- return np.linalg.norm([s, x[1]]), np.linalg.det([[s, 1], [x[0], 2]]), np.diag([s, 2])
- return np.transpose([x, x]), np.reshape([s, 1], (2, 1)), np.ravel([[s], [1]]), np.shape([x, x])
- return DATA + [x, x, x], [1, 2, 3, s] * x, DATA.dot(x), DATA.clip(s), DATA.T @ [s, 1, 2]
- return np.float64(s), np.complex128(s), x.dtype.type(x[0]), np.float64([s, 1]), np.int64(4 * s)
- return float(s), complex(s, x[0]), complex(s), int(5 * s), round(5 * s), round(s, 0), bool(s)
- return x[:1].item(), a.item(5), a.item(1, 2), s.item(), a.tolist(), sum(x.tolist(), 1)
- return (np.ones(2, np.float32) * float(s)).dtype == "f4", (np.ones(2, "f4") * x[0]).dtype == "f8"
- return np.linspace(s, x[0], 3), np.array(collections.deque([s, x[0]])), np.array(list(x))
- return np.array(Samples(x)), np.sum(Samples(x)), DATA * Samples(x), np.asarray(Lookalike(a))
- return np.sin(Metres(x)).value, np.sum(Metres(x)).value, (x * Metres(s)).value
- return np.ndarray.sum(a, 0), np.ndarray.dot(DATA, x), a.mean(dtype=None), np.sum(a=a, axis=1)
"""
TYPES = """
- return isinstance(x, np.ndarray), isinstance(s, np.ndarray), type(x) is np.ndarray, x
- return np.isscalar(x[0]), np.isscalar(x), np.isscalar(float(s)), np.isscalar(np.array(s)), x
- return isinstance(x[0], float), isinstance(x[0], np.floating), type(float(s)) is float, x
- return (isinstance(x[0], numbers.Real), isinstance(x, collections.abc.Iterable),
      np.iterable(x[0]), x)
- return (hasattr(x[0], "__len__"), hasattr(float(s), "shape"), hasattr(x, "detach"),
      callable(x.size), x)
- return (x.shape == (4,), a.shape[:1] + (2,) == (3, 2), a.strides, a.nbytes,
      np.finfo(x.dtype).eps * x)
- return (isinstance(x[0] > 1, (bool, np.bool)), isinstance(np.argmax(x), np.integer),
      describe(x[0]), x)
- return (a.transpose(0, 1), a.repeat(2, 1), a.reshape(2, 3, 2).transpose(1, 0, 2), a.max(1),
      a.flatten("F"))
- match x[0]:
      case float(): return x
      case _: return -x
"""
PYTHON = """
- return min(x), max(x), max(s, 0), min(s, x[0], 0.9), max(x, key=lambda t: -t), max([], default=s)
- return (sum(x), sum(a), sum((t * t for t in x), s), sorted(x), abs(-s), pow(s, 2),
      divmod(x[0], 0.3))
- return list(map(math.log, x)), list(filter(lambda t: t > 1, x)), list(itertools.accumulate(x))
- return functools.reduce(operator.mul, x), math.prod(x), math.fsum(x), statistics.fmean(x)
- return math.fsum([1e100, s, -1e100]), operator.getitem(DATA, np.argmax(a[:, 0])) * s
- return (aliased_exp(s), math.log(s, 3), math.pow(s, x[0]), math.hypot(*x), math.gamma(s),
      math.ldexp(s, 3))
- try: return math.ldexp(s, 1100)
  except OverflowError: return math.ldexp(s, int(3 * s))
- return round(s, 1), round(number=3 * s), round(x[0], ndigits=2), a.item(1, 2), a.item((2, 1))
- return np.sum(Tagged(s)), np.mean(Tagged(x[0]))
- return math.floor(5 * s) * s, math.ceil(s), math.modf(3 * s), math.frexp(9 * s), math.fmod(s, 0.3)
- return math.remainder(s, 0.3), math.copysign(s, -1), math.isclose(s, s + 1e-12), math.isnan(s)
- return [getattr(math, f)(s) for f in "tan asin sinh atanh expm1 lgamma erfc cbrt radians".split()]
- draw = np.random.default_rng(0)
  return draw.normal(x, s), draw.uniform(-s, x[0], 3), draw.lognormal(s), draw.exponential(scale=x)
- np.random.seed(0); return np.random.normal(s, 2, (2, 2)), np.random.RandomState(1).laplace(0, s)
- i = np.argmax(x); j = np.argmin(x); return x[i - 1 : i + 2], x[j - 1 : j + 2], x[i : i + 9]
- return (cmath.exp(1j * s), cmath.sqrt(-s), cmath.polar(s + 1j), cmath.rect(x[0], s),
      cmath.phase(s - 1j))
- try: return math.log(s - 1)
  except ValueError: return math.log(s)
- try: return math.exp(2000 * s)
  except OverflowError: return s
- try: return np.linalg.solve(np.outer([s, 0], [1, 2]), x[:2])
  except np.linalg.LinAlgError: return x
- return (np.linalg.cholesky(a[:, :3] + 3 * np.eye(3)),
      np.linalg.cholesky(DATA @ a.T / 9 + np.eye(3), upper=True))
- return (np.linalg.eigvalsh(a @ a.T, "U"), np.linalg.svd(a, False), np.linalg.qr(a),
      np.linalg.eigvals(a @ a.T))
- return np.linalg.eigh(np.linspace(1, 2, 300)[:, None, None] * a[:, :3]).eigenvectors
- first, *rest = x
  (p, q), r = a[:2, 0], s
  return first, rest, p, q, r, [*a], dict(zip("ab", x))["b"]
- while s < 3: s *= 1.5
  return s if s > 3.2 and not x[0] < 0 else -s
- return x[int(3 * s)], [1.0, 2.0, 3.0][int(3 * s)] * s, DATA[np.argmax(x) % 3] * s, x[: int(4 * s)]
- return (eval("math.sin(s) + np.array([s])"),
      (lambda *t, **k: math.cos(t[0] * k["k"]))(*[s], **{"k": 2}))
- return "%.1f %s" % (s, "m") == f"{s:.1f} m", len(str(x)) > 0, s
- with scaled(s) as t, Square(t) as u: return t, u
- squares = [Square(t) for t in x]; squares.sort(reverse=True)
  return [q.side for q in squares + sorted(squares)], x[0] in Square(s), 1 if Square(s) else 2
- draw = random.Random(0); return draw.gauss(s, x[0]), draw.uniform(0, s), draw.choice(x)
- return logged(x), Shape.of(s).area, Shape.half(s), Square(s).perimeter, Square(s)[2], Square(s)(x)
- q = Square(1.0); q.area = x[0]; q.width = s; return q.side, q.width, q.missing, list(Countdown(s))
- q = dataclasses.replace(Point(s, 1.0), y=x[0])
  return q.norm, dataclasses.astuple(q), Point(s, 1) < q
- return Kind.SOFT.apply(s), Kind(1).apply(s), cached_root(s), cached_root(2.0), Registered(s).root
- @dataclasses.dataclass
  class Local:
      v: float
      @staticmethod
      @passing
      def f(t): return math.sin(t)
  return Local.f(Local(s).v)
- def outer():
      t = yield from inner()
      yield math.cos(t)
  def inner():
      yield float(s)
      return s
  return list(outer())
"""
PANDAS = """
- return FRAME.u * x, x * FRAME.u, FRAME["v"] - s, s / (1 + FRAME[["u", "v"]]), FRAME.u**s
- return FRAME[["u", "v", "w"]] @ x[:3], a @ FRAME.u, FRAME.u.dot(x), np.dot(FRAME.values.T, x)
- return x[FRAME.k], a[FRAME.k, 1], x[FRAME.u > 0.2], np.take(x, FRAME.k), FRAME.u[x > 1].sum() * s
- t = FRAME.u * s
  return t + FRAME.v.sort_index(), t - FRAME.w.iloc[:2], t.loc[1], t.iloc[1], t[t > 0.15]
- t = np.exp(FRAME.u.shift(1) * s)
  return t.sum(), t.mean(), t.std(), t.max(), t.cumsum(), t.dropna()
- t = FRAME.u * x
  return np.std(t), np.mean(t), t.diff().fillna(0), t.values, t.abs().clip(0, 0.2), list(t)
- t = FRAME[["u", "v"]] * x[:2]
  return t.sum(), t.mean(axis=1), t.v, t["u"], t - t.mean(), t.T, np.sum(t.values)
- t = FRAME.u * s
  return (np.clip(t, a_max=0.25, a_min=0.15), np.var(t, 0, None, None, 1), t.clip(np.nan, 0.25),
      t.clip(upper=0.3 * s), t.clip([0.05, np.nan, 0.3, 0.0]))
- t = FRAME.u * s; bound = FRAME.v.sort_index() / 4
  return t.clip(bound), t.clip(upper=bound * x[0]), t.clip(bound.shift(1)), FRAME.u.clip(bound * s)
- t = FRAME.u.shift(2) * s; f = FRAME[["u", "v"]].shift(1) * s
  return t.fillna(FRAME.v.sort_index()), t.fillna(FRAME.w.iloc[1::-1] * s), f.fillna(f.mean()[::-1])
- t = FRAME.u * x; u = t; t.sort_index(inplace=True); t.drop(2, inplace=True); return u
- b = np.zeros(4); b[0] = s; t = FRAME.u.copy(); t += b; return t, FRAME.u * b, FRAME.mul(x, axis=0)
- b = np.zeros(4)
  b[:] = FRAME.u * s
  b += FRAME.v
  return b, np.where(FRAME.k == 2, x, FRAME.u * s)
"""


class Samples:
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, i):
        return math.sqrt(self.values[i])


class Tagged:
    _labels = ("not", "pandas")

    def __init__(self, value):
        self.value = value

    def sum(self, **options):
        return math.sin(self.value)

    mean = sum


class Lookalike(Samples):
    def __array__(self, dtype=None, copy=None):
        return np.array(self.values) * 2


class Metres(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, value):
        self.value = np.asarray(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return Metres(getattr(ufunc, method)(*(getattr(x, "value", x) for x in inputs), **options))

    def __array_function__(self, function, types, args, options):
        return Metres(function(self.value, **options))


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@passing
def logged(x):
    return np.array([math.log(t) for t in x])


@contextlib.contextmanager
def scaled(t):
    yield math.exp(t)


@functools.singledispatch
def describe(value):
    return 0


@describe.register
def _(value: float):
    return math.sqrt(value)


@functools.cache
def cached_root(t):
    return math.sqrt(t)


class Logarithmic:
    def __get__(self, instance, owner):
        return math.exp(instance.log_width)

    def __set__(self, instance, value):
        instance.log_width = math.log(value)


class Shape(abc.ABC):
    @classmethod
    def of(cls, t):
        return Square(math.sin(t))

    @staticmethod
    def half(t):
        return float(t) / 2

    @abc.abstractmethod
    def __call__(self, x): ...


class Square(Shape):
    width = Logarithmic()

    def __init__(self, side):
        self.side = float(side)

    @property
    def area(self):
        return math.pow(self.side, 2)

    @area.setter
    def area(self, value):
        self.side = math.sqrt(value)

    @functools.cached_property
    def perimeter(self):
        return 4 * float(self.side)

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return math.cos(self.side)

    def __enter__(self):
        return math.sin(self.side)

    def __exit__(self, *exception):
        self.side = math.cos(self.side)

    def __lt__(self, other):
        return math.sin(5 * self.side) < math.sin(5 * other.side)

    def __contains__(self, t):
        return math.fabs(t) < self.side

    def __bool__(self):
        return bool(math.log(self.side) > 0)

    def __getitem__(self, n):
        return math.pow(self.side, n)

    def __call__(self, x):
        return np.array([self.side, *x])


class Countdown:
    def __init__(self, t):
        self.t, self.left = t, 2

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.t, self.left = math.sin(self.t), self.left - 1
        return self.t


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Point:
    x: float
    y: float
    norm: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "norm", math.hypot(self.x, self.y))


Axis, Cell = enum.IntEnum("Axis", "Y"), collections.namedtuple("Cell", "row column")


class Kind(enum.Enum):
    SOFT = 1

    def apply(self, t):
        return math.tanh(t)


class Counting(type):
    def __call__(cls, t):
        return super().__call__(float(t) + 1)


class Registered(metaclass=Counting):
    def __new__(cls, t):
        instance = super().__new__(cls)
        instance.root = math.sqrt(t)
        return instance


USED_BY_THE_BODIES = (
    *(cmath, collections, copy, itertools, numbers, operator, random, statistics),
    *(aliased_asarray, aliased_exp),
)


GROUPS = MEMORY, CONVERTERS, TYPES, PYTHON, PANDAS
BODIES = [body for group in GROUPS for body in group.split("\n- ")[1:]]


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # pandas 3.1
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")  # NumPy 2.5
@pytest.mark.filterwarnings("ignore:compile.*the text of a value")
@pytest.mark.parametrize("body", BODIES, ids=lambda body: body[:60].split("\n")[0])
def test_it_means_what_it_means_on_arrays(body):
    source = "def function(x, a, s):\n  " + body
    scope = dict(globals())
    exec(source, scope)
    check(scope["function"], X, A, np.float64(S))


@pytest.mark.parametrize(("x", "exponent"), [(1e300, -1100), (1e-300, 1100)])
def test_ldexp_takes_exponents_whose_power_is_no_float(x, exponent):
    result = jt.differentiable(lambda x: math.ldexp(x, exponent))(jt.array(np.float64(x)))
    assert result.item() == math.ldexp(x, exponent)
