"""Ufuncs from outside NumPy: rules for `scipy.special`, and a lazy op for any other.

SciPy is not imported for this: a rule is made when its ufunc is first called on a Var. Here are the
rules of the functions that `jt` names too. The others are in _rules/scipy/special.
"""

from __future__ import annotations

import functools
import importlib
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import TABLE, Implementation, any_ufunc, find_ufunc, implements
from .._graph.op import FIRST, Batch, Derivatives, HostOp, Step
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from .elementwise import Composed, Partial, Ufunc, chain
from .kernels import ufunc_named
from .ufuncs import exp, log, log1p, square
from .views import reshape

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_HOMES_OF_UFUNCS = ("scipy.special", "scipy.special._ufuncs", "scipy.stats._boost")


def scipy_rules() -> Any:
    return importlib.import_module("hatchgrad._rules.scipy.special")


def special(name: str, *operands: VarLike) -> Var:
    """`scipy.special.<name>` as an op."""
    import scipy.special

    implementation = find_ufunc(ufunc_named(scipy.special, name), "__call__")
    assert implementation is not None
    result: Var = implementation(*operands)
    return result


class _Polygamma(HostOp):
    def __init__(self, order: int) -> None:
        super().__init__("polygamma", [FIRST])
        self.order = order

    def __call__(self, x: Var) -> Var:
        return self.build([x], x._dims, x.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        import scipy.special

        out[...] = scipy.special.polygamma(self.order, inputs[0])

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return [chain(cotangents[0], _Polygamma(self.order + 1)(step.inputs[0]))]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return self.vjp(step, tangents)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0])]


def _trigamma(x: Var) -> Any:
    return scipy_rules().gamma.complex_trigamma(x) if x.dtype.kind == "c" else _Polygamma(1)(x)


# The normal density over the distribution function, which both underflow far to the left.
_inverse_mills_ratio = Composed(
    "inverse_mills_ratio",
    lambda x: math.sqrt(2 / math.pi) / special("erfcx", x * -math.sqrt(0.5)),
    lambda x, out: -out * (x + out),
)

PARTIALS: dict[str, tuple[Partial, ...]] = {
    "erf": (lambda x: _TWO_OVER_ROOT_PI * exp(-square(x)),),
    "erfc": (lambda x: -_TWO_OVER_ROOT_PI * exp(-square(x)),),
    "erfinv": (lambda out: exp(square(out)) / _TWO_OVER_ROOT_PI,),
    "erfcinv": (lambda out: exp(square(out)) / -_TWO_OVER_ROOT_PI,),
    "ndtr": (lambda x: exp(-0.5 * square(x)) / _ROOT_TWO_PI,),
    "ndtri": (lambda out: _ROOT_TWO_PI * exp(0.5 * square(out)),),
    "log_ndtr": (lambda x: _inverse_mills_ratio(x),),
    "gamma": (lambda x, out: out * special("psi", x),),
    "gammaln": (lambda x: special("psi", x),),
    "loggamma": (lambda x: special("psi", x),),
    "psi": (_trigamma,),
    "betaln": (
        lambda x, y: special("psi", x) - special("psi", x + y),
        lambda x, y: special("psi", y) - special("psi", x + y),
    ),
    "expit": (lambda x, out: out * special("expit", -x),),
    "log_expit": (lambda x: special("expit", -x),),
    "logit": (lambda x: 1 / (x * (1 - x)),),
    "xlogy": (lambda y: log(y), lambda x, y: chain(x, 1 / y)),
    "xlog1py": (lambda y: log1p(y), lambda x, y: chain(x, 1 / (1 + y))),
    "entr": (lambda x: -1 - log(x),),
}


@functools.lru_cache(maxsize=1024)
def _foreign_ufunc(ufunc: np.ufunc) -> Implementation | None:
    """Without a rule the op still computes, and raises if a gradient reaches it."""
    name = ufunc.__name__
    if any(ufunc_named(sys.modules.get(home), name) is ufunc for home in _HOMES_OF_UFUNCS):
        if name in PARTIALS:
            return Ufunc(ufunc, *PARTIALS[name])
        ruled: Implementation | None = scipy_rules().find(ufunc)
        if ruled is not None:
            return ruled
    return Ufunc(ufunc) if ufunc.nout == 1 else None


@implements(any_ufunc)
def _any_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    if ufunc.nout > 1 and method != "__call__":
        return None
    if all("O" in signature for signature in ufunc.types):
        return None  # made by np.frompyfunc, whose function the cache would keep alive
    call = TABLE.get(ufunc) or _foreign_ufunc(ufunc)
    if call is None or method not in ("__call__", "outer"):
        return None

    def outer(x: VarLike, y: VarLike, **options: Any) -> Any:
        x, y = as_var(x, "outer"), as_var(y, "outer")
        return call(reshape(x, x._dims + (1,) * y.ndim), y, **options)

    return outer if method == "outer" else call
