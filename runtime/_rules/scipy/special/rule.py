"""The table of rules for SciPy's ufuncs, and the ways to state one.

A rule names the ufunc's arguments, and gives a partial for some of them. A partial's parameters say
what it reads: any of the arguments, the result `out`, and `f`, the function itself.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special._ufuncs

from ...._graph.convert import as_var, number_or_var
from ...._graph.number import promotion_type
from ...._graph.op import EVERYTHING
from ...._graph.refusals import LostGradientError, NoDerivativeError
from ...._graph.var import Var
from ...._ops.elementwise import Ufunc
from .pointwise import Pointwise, scaled, slope

# The ufuncs themselves, which take Vars. With SCIPY_ARRAY_API=1 the public names are wrappers.
sp: Any = scipy.special._ufuncs

Formula = Callable[..., Any]
# Takes the arguments, `out` and `f` by name.
Partial = Callable[[dict[str, Any]], Any]


class Rule(NamedTuple):
    arguments: list[str]
    partials: dict[str, Partial]


RULES: dict[str, Rule] = {}
# For ufuncs of one argument with several results: a partial for each, of `x` and all the results.
RULES_OF_SEVERAL: dict[str, Sequence[Formula]] = {}


def _reading_by_name(formula: Formula) -> Partial:
    names = list(inspect.signature(formula).parameters)
    return lambda operands: formula(*(operands[name] for name in names))


def _slope_by(argument: str, formula: Formula) -> Partial:
    names = list(inspect.signature(formula).parameters)
    index = names.index(argument)
    return lambda operands: slope(formula, [operands[name] for name in names], index)


def rule(names: str, arguments: str, /, like: Formula | None = None, **partials: Formula) -> None:
    """`like` has the ufuncs' derivatives, and serves its parameters that lack a partial."""
    stated = {argument: _reading_by_name(partial) for argument, partial in partials.items()}
    if like is not None:
        stated = {
            name: _slope_by(name, like) for name in inspect.signature(like).parameters
        } | stated
    RULES.update(dict.fromkeys(names.split(), Rule(arguments.split(), stated)))


def inverse_rule(names: str, arguments: str, forward: Formula) -> None:
    """For ufuncs that find the `out` at which `forward` equals their argument `p`."""
    by_out = _slope_by("out", forward)

    def implicit(argument: str) -> Partial:
        by_argument = _slope_by(argument, forward)
        return lambda operands: -by_argument(operands) / by_out(operands)

    shapes = [name for name in inspect.signature(forward).parameters if name != "out"]
    partials = {name: implicit(name) for name in shapes}
    partials["p"] = lambda operands: 1 / by_out(operands)
    RULES.update(dict.fromkeys(names.split(), Rule(arguments.split(), partials)))


def no_rule(function: str, argument: str) -> NotImplementedError:
    return NoDerivativeError(
        f"scipy.special.{function.lstrip('_')}: there is no derivative rule for {argument}; give "
        "the call one with jt.primitive or jt.numpy_code, or say .detach() on that argument"
    )


class _RuledUfunc(Ufunc):
    def __init__(self, ufunc: np.ufunc, stated: Rule) -> None:
        super().__init__(ufunc)
        self.rule.declare([EVERYTHING])
        self.stated = stated
        self.scalers = [functools.partial(self._scale, name) for name in stated.arguments]

    def _scale(
        self, argument: str, derivative: Var, operands: Sequence[Var], backward: bool
    ) -> Var:
        if argument not in self.stated.partials:
            raise no_rule(self.__name__, f"its argument `{argument}`")
        named = dict(zip([*self.stated.arguments, "out"], operands), f=self)
        return scaled(derivative, self.stated.partials[argument](named), backward)


def _with_several_results(ufunc: np.ufunc, partials: Sequence[Formula]) -> Formula:
    """Each result is an op of its own, and is computed only if it is used."""
    name = ufunc.__name__

    def result(position: int, x: Var, dtype: Any) -> Any:
        def partial(index: int, x: Var, out: Var) -> Any:
            return partials[position](x, *call(x))

        return Pointwise(f"ufunc {name}", lambda x: ufunc(x)[position], partial, dtype)(x)

    def call(x: Any, **unsupported: Any) -> tuple[Any, ...]:
        if unsupported:
            raise LostGradientError(
                f"{name}: takes no keywords; leave out {', '.join(unsupported)}"
            )
        given = promotion_type(number_or_var(x, name))
        wanted, *dtypes = ufunc.resolve_dtypes((given, *[None] * ufunc.nout))
        var = as_var(x, name, wanted)
        return tuple(result(position, var, dtype) for position, dtype in enumerate(dtypes))

    return call


def find(ufunc: np.ufunc) -> Formula | None:
    """The version on Vars of one of SciPy's ufuncs, if it has a rule."""
    name = ufunc.__name__
    if name in RULES_OF_SEVERAL:
        return _with_several_results(ufunc, RULES_OF_SEVERAL[name])
    return _RuledUfunc(ufunc, RULES[name]) if name in RULES else None


def is_public_with_rule(name: str) -> bool:
    return (name in RULES or name in RULES_OF_SEVERAL) and hasattr(scipy.special, name)
