"""Python's syntax under `jt.differentiable`, where versions compile it to different bytecode."""

import functools
import math
import sys
import threading

import numpy as np
import pytest
from helpers import assert_close
from unedited import check

import hatchgrad as jt

X, S = np.array([0.6, 1.3, 0.9, 1.1]), np.float64(0.7)
LARGE = 40_000  # NumPy computes in the memory of temporaries from 256 KB on


def filled(value, size=4):
    buffer = np.ones(size)
    buffer[0] = value
    return buffer


class Forgiving:
    """Records the sine of the number that an error carries."""

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.seen = filled(math.sin(error.args[0] if error else 0.0))
        return True


class Above:
    def __init__(self, value):
        self.value = value

    def __bool__(self):
        return math.log(self.value) > 0


def sine_of_value(subject):
    return math.sin(subject.value)


class Holder(Above):
    sine = functools.partial(sine_of_value)  # a method, from Python 3.14 on


# Bodies of functions of x with shape (4,) and a scalar s.
EVERY_VERSION = """
- b = np.zeros(4); b[1:3] = x[:2]; b[:2] += s; b[::-1][:1] *= 2; return b, b[1:3], b[-1:], b[0]
- b = filled(s); i = 1; b[i:] *= x[i:]; b[:i] += 1; return b[:i], b[i:], b[i::2]
- items = [0.0, 1.0, 2.0]; items[1:2] = filled(s); return items, items[1:3], (1.0, s)[1:]
- b = np.zeros(4); b[0], b[1] = s, x[0]; c = b; b = b + c; b, c = c, b; return b * c, -c, +b
- b = filled(s); return b + (b := x), b
- b = np.zeros(4); b[0] = s - s; return all(t == 0 for t in b), any(t for t in b), x
- b = filled(s); return tuple(math.sin(t) for t in b), tuple(b[i:] for i in range(2))
- all = lambda items: sum(map(math.sin, items)); return all(t for t in filled(s))
- b = filled(s); return [t * u for t in b for u in b[:2]], {k: t for k, t in enumerate(b)}[0]
- b = np.ones(LARGE); c = b * 2; c[0] = s; d = b + c; e = 2 * c; return b[:2], c[:2], d[:2], e[:2]
- b = np.ones(LARGE); c = b + b; d = -b; e = b * s; b[1] = s; return b[:2], c[:2], d[:2], e[:2]
- return ([filled(s, LARGE)].pop() + 1)[:2], (np.ones(LARGE) - [filled(s, LARGE)].pop())[:2]
- b = np.ones(LARGE) * 2 + 1; b[0] = s; return (-[b.copy()].pop())[:2], (b[:] * b)[:2]
- b = np.zeros(2); b.resize(4, refcheck=False); b[3] = s; return b
- with Forgiving() as f: raise ValueError(s)
  return f.seen
- with Forgiving() as f, threading.Lock(), np.errstate(all="ignore"): t = math.sin(s)
  return f.seen, t
- with jt.enable_grad():
      t = s if x[0] < 1 else -s
  return t if x[1] > 1 else 2 * t
- match [s, filled(s)]:
      case [float(t), np.ndarray() as b]: return t, b * t
- def inner(t: float, u: np.ndarray | list[float] = x) -> tuple[float, ...]: return math.sin(t), u
  class Local:
      value: float = s
  return inner(Local.value), inner.__annotations__["t"] is float, list(Local.__annotations__) == []
- b = filled(s); return f"{b[:1]!s:>20} {s!r}"[-1] == ")", f"{b}" == f"{filled(s) + 0}", b
"""
SINCE_3_14 = """
- b = filled(s); text = t"{s} {b!r} {x!s:>{2}} {s!a:.2f}"
  conversions = [part.conversion for part in text.interpolations]
  assert conversions == [None, "r", "s", "a"] and text.interpolations[3].format_spec == ".2f"
  assert [part.expression for part in text.interpolations] == ["s", "b", "x", "s"]
  return text.values, math.sin(text.values[0]), "nan" in repr(text), (text + t"{s}").values[-1]
- import annotationlib
  def inner(t: Later[1:2] | None, u: np.ndarray = x) -> Later.of(-s): return math.sin(t)
  texts = annotationlib.get_annotations(inner, format=annotationlib.Format.STRING)
  assert texts == {"t": "Later[1:2] | None", "u": "np.ndarray", "return": "Later.of(-s)"}
  assert "t" in annotationlib.get_annotations(inner, format=annotationlib.Format.FORWARDREF)
  return inner(s)
- import dataclasses
  @dataclasses.dataclass
  class Link:
      value: float
      rest: Link | Later | None = None
  return math.sin(Link(1.0, Link(s)).rest.value)
- return float.from_number(s), complex.from_number(x[0]), float.from_number(2)
- return functools.partial(math.pow, functools.Placeholder, 3)(s), Holder(s).sine()
- return list(map(math.pow, x, filled(s), strict=True)), functools.reduce(math.hypot, x, initial=s)
- return all(Above(t) for t in x), any(Above(t) for t in x), x
"""
USED_BY_THE_BODIES = threading


def bodies(text, *marks):
    return [pytest.param(x, marks=marks, id=x[:60].split("\n")[0]) for x in text.split("\n- ")[1:]]


needs_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="new in Python 3.14")


@pytest.mark.filterwarnings("ignore:compile.*the text of a value")
@pytest.mark.parametrize("body", bodies(EVERY_VERSION) + bodies(SINCE_3_14, needs_3_14))
def test_it_means_what_it_means_on_arrays(body):
    scope = dict(globals())
    exec("def function(x, s):\n  " + body, scope)
    check(scope["function"], X, S)


def test_no_grad_holds_within_its_block_and_ends_with_an_error():
    def function(s):
        with jt.no_grad():
            constant = s * s
        try:
            with jt.no_grad():
                raise ValueError
        except ValueError:
            return constant * s

    assert_close(jt.grad(function)(S), S * S)
