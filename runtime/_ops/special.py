"""Ufuncs from outside NumPy: the table of partials for SciPy's, and a lazy op for any other.

An entry has a partial for each argument, as in `ufuncs.py`, under the names of SciPy's manual. A
partial's parameters say what it reads: arguments, the result `out`, and first `f`, the function
itself. Here are the entries of the functions that `jt` names too; _rules/scipy/special adds the
others. An entry becomes an op when its ufunc first meets a Var, so SciPy is not imported for it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import (
    Implementation,
    any_ufunc,
    find_ufunc,
    hook,
    implements,
    on_vars,
)
from .._graph.refusals import LostGradientError, NoDerivativeError
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from .elementwise import Composed, Ufunc, chain, parameters_of, where
from .kernels import is_scipys, ufunc_named
from .ufuncs import exp, log, log1p, square
from .views import reshape

Formula = Callable[..., Any]
# By the name of a ufunc, and then by argument in its order: the partial, or None if it is not
# known. A ufunc with several results has a tuple with a partial for each.
PARTIALS: dict[str, dict[str, Any]] = {}

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def define(names: str, arguments: str, /, **partials: Formula | tuple[Formula, ...]) -> None:
    """Enter the partials that these ufuncs share. Spaces separate the names in both strings."""
    PARTIALS.update(dict.fromkeys(names.split(), dict.fromkeys(arguments.split()) | partials))


@hook
def define_other_partials() -> None:
    """Add the entries of _rules/scipy/special to the table, which imports SciPy."""


def reading(names: Sequence[str], partial: Formula) -> Formula:
    """Declare the operands that a partial with the parameter `*operands` reads."""
    vars(partial)["reads"] = names
    return partial


def no_rule(function: str, argument: str) -> NoDerivativeError:
    return NoDerivativeError(
        f"scipy.special.{function.lstrip('_')}: there is no derivative rule for {argument}; give "
        "the call one with jt.primitive or jt.numpy_code and jt.override, or say .detach() on "
        "that argument"
    )


class _Result(Ufunc):
    """The op for one result of a ufunc in the table. It is computed only if it is used."""

    def __init__(self, ufunc: np.ufunc, position: int) -> None:
        partials, name = PARTIALS[ufunc.__name__], None
        if ufunc.nout > 1:
            partials = {argument: each[position] for argument, each in partials.items()}
            name = f"ufunc {ufunc.__name__}[{position}]"
        bound = [self._bind(argument, partial) for argument, partial in partials.items()]
        super().__init__(ufunc, *bound, name=name, arguments=list(partials))
        self.position = position

    def _bind(self, argument: str, partial: Formula | None) -> Formula:
        """The partial with this op as its `f`. One that is not known raises when it is needed."""

        def refuse() -> None:
            raise no_rule(self.__name__, f"its argument `{argument}`")

        if partial is None:
            return refuse
        names = parameters_of(partial)
        if names[0] != "f":
            return partial
        return reading(names[1:], lambda *operands: partial(self, *operands))

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        out: list[Any] = [None] * self.ufunc.nout
        out[self.position] = outputs[0]
        with np.errstate(all="ignore"):
            self.ufunc(*inputs, out=tuple(out))


def _from_entry(ufunc: np.ufunc) -> Implementation:
    """The version on Vars of a ufunc in the table."""
    results = [_Result(ufunc, position) for position in range(ufunc.nout)]

    def all_results(x: VarLike, **unsupported: Any) -> tuple[Var, ...]:
        if unsupported:
            raise LostGradientError(
                f"{ufunc.__name__}: takes no keywords; leave out {', '.join(unsupported)}"
            )
        return tuple(result(x) for result in results)

    return results[0] if ufunc.nout == 1 else all_results


def has_partials(name: str) -> bool:
    """Whether the table has an entry for the ufunc of this name."""
    if name not in PARTIALS:
        define_other_partials()
    return name in PARTIALS


def special(name: str, *operands: VarLike) -> Var:
    """`scipy.special.<name>` as an op."""
    import scipy.special

    implementation = find_ufunc(ufunc_named(scipy.special, name), "__call__")
    assert implementation is not None
    result: Var = implementation(*operands)
    return result


_TERMS_SUMMED = 12  # the Euler-Maclaurin formula gives the rest
_EVEN_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def hurwitz_zeta(s: Any, q: Any) -> Any:
    """Zeta as a formula, for s > -1 and q in the right half plane (DLMF 25.11.5 and 2.10.1)."""
    total = sum((q + k) ** -s for k in range(_TERMS_SUMMED))
    end = q + _TERMS_SUMMED
    rest, factor = end / (s - 1) + 0.5, s / end
    for k, bernoulli in enumerate(_EVEN_BERNOULLI_NUMBERS):
        rest = rest + bernoulli / math.factorial(2 * k + 2) * factor
        factor = factor * (s + 2 * k + 1) * (s + 2 * k + 2) / (end * end)
    return total + rest * end**-s


def _trigamma(x: Var) -> Any:
    if x.dtype.kind != "c":  # SciPy has it for real arguments only
        import scipy.special

        return ufunc_named(scipy.special, "zeta")(2.0, x)
    is_left = x.real < 0
    right = hurwitz_zeta(2, where(is_left, 1 - x, x))
    # (pi / sin(pi x))**2, by the exponential that cannot overflow
    phase = 2j * math.pi * where(x.imag < 0, -x, x)
    poles = -4 * math.pi**2 * exp(phase) / np.expm1(phase) ** 2
    return where(is_left, poles - right, right)


# The normal density over the distribution function, which both underflow far to the left.
_inverse_mills_ratio = Composed(
    "inverse_mills_ratio",
    lambda x: math.sqrt(2 / math.pi) / special("erfcx", x * -math.sqrt(0.5)),
    lambda x, out: -out * (x + out),
)

define("erf", "x", x=lambda x: _TWO_OVER_ROOT_PI * exp(-square(x)))
define("erfc", "x", x=lambda x: -_TWO_OVER_ROOT_PI * exp(-square(x)))
define("erfinv", "x", x=lambda out: exp(square(out)) / _TWO_OVER_ROOT_PI)
define("erfcinv", "x", x=lambda out: exp(square(out)) / -_TWO_OVER_ROOT_PI)
define("ndtr", "x", x=lambda x: exp(-0.5 * square(x)) / _ROOT_TWO_PI)
define("ndtri", "x", x=lambda out: _ROOT_TWO_PI * exp(0.5 * square(out)))
define("log_ndtr", "x", x=lambda x: _inverse_mills_ratio(x))
define("gamma", "x", x=lambda x, out: out * special("psi", x))
define("gammaln loggamma", "x", x=lambda x: special("psi", x))
define("psi", "x", x=_trigamma)
define(
    "betaln",
    "a b",
    a=lambda a, b: special("psi", a) - special("psi", a + b),
    b=lambda a, b: special("psi", b) - special("psi", a + b),
)
define("expit", "x", x=lambda x, out: out * special("expit", -x))
define("log_expit", "x", x=lambda x: special("expit", -x))
define("logit", "x", x=lambda x: 1 / (x * (1 - x)))
define("xlogy", "x y", x=lambda y: log(y), y=lambda x, y: chain(x, 1 / y))
define("xlog1py", "x y", x=lambda y: log1p(y), y=lambda x, y: chain(x, 1 / (1 + y)))
define("entr", "x", x=lambda x: -1 - log(x))


@functools.lru_cache(maxsize=1024)
def _foreign_ufunc(ufunc: np.ufunc) -> Implementation | None:
    """The op for a ufunc from outside NumPy. Without a rule it raises if a gradient reaches it."""
    if is_scipys(ufunc) and has_partials(ufunc.__name__):
        return _from_entry(ufunc)
    return Ufunc(ufunc) if ufunc.nout == 1 else None


@implements(any_ufunc)
def _any_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    if ufunc.nout > 1 and method != "__call__":
        return None
    if all("O" in signature for signature in ufunc.types):
        return None  # made by np.frompyfunc, whose function the cache would keep alive
    call = on_vars(ufunc) or _foreign_ufunc(ufunc)
    if call is None or method not in ("__call__", "outer"):
        return None

    def outer(x: VarLike, y: VarLike, **options: Any) -> Any:
        x, y = as_var(x, "outer"), as_var(y, "outer")
        return call(reshape(x, x._dims + (1,) * y.ndim), y, **options)

    return outer if method == "outer" else call
