"""How a rule for one of pandas' kernels is made: the kernel itself gives the values, so those never
differ from pandas', and a formula on Vars gives their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.convert import as_var
from ..._graph.dispatch import F, when_active
from ..._graph.engine import glue
from ..._graph.refusals import NoRuleError
from ..._graph.spec import Array
from ..._graph.var import Var, as_array
from ..._ops.elementwise import where
from ..._ops.lookups import Lookup
from ..._tracer import item_hooks, operands, unfollowed
from ..._tracer.errors import name_of
from ..scipy.arguments import arguments_of, signature_of


def for_names(*names: str) -> Callable[[F], F]:
    """Enter a rule, which gets pandas' function first."""
    return when_active(*(("pandas", name) for name in names))


def write(array: Any, value: Any) -> None:
    item_hooks.target(array, ..., value)[...] = value


def _run(kernel: Any, constants: dict[str, Any], models: dict[str, Any], *values: Array) -> Any:
    """Run a kernel on copies of its arguments. Returns those copies by name, and the result."""
    given = {k: x.copy("K") if isinstance(x, np.ndarray) else x for k, x in constants.items()}
    for (name, model), value in zip(models.items(), values):
        given[name] = np.array(value, order=model) if model else value.item()
    result = kernel(**given)
    return given, given.get("out", result)


def _require_agreement(kernel: Any, formula: Var, expected: Array, inputs: list[Array]) -> None:
    """Raise unless the formula gives the kernel's values. The tolerance is loose, since kernels
    that keep a running sum lose digits, and a square root magnifies that."""
    is_known = np.isfinite(expected)
    size = max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in (expected, *inputs))
    tolerance = float(np.finfo(expected.dtype).eps) ** (1 / 3)
    found = glue.value(formula)[is_known]
    if not np.allclose(found, expected[is_known], tolerance, tolerance * size):
        raise NoRuleError(name_of(kernel), "hatchgrad does not know these options of it")


def _apply(formula: Callable[..., Var] | None, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(kernel, args, kwargs)
    active = {
        name: operands.lower(value)
        for name, value in given.items()
        if name != "out" and operands.any_active([value])
    }
    active = {name: x for name, x in active.items() if x._handle.spec.is_inexact}
    if not active:
        return unfollowed.call_compiled(kernel, *args, **kwargs)
    constants = {k: operands.plain(k, x) for k, x in given.items() if k not in (*active, "out")}
    constants |= {"out": np.array(given["out"])} if "out" in given else {}
    constants = {k: x.copy("K") if isinstance(x, np.ndarray) else x for k, x in constants.items()}
    orders = {
        k: x._is_array and ("F" if operands.blank(given[k]).flags.fnc else "C")
        for k, x in active.items()
    }
    run, inputs = functools.partial(_run, kernel, constants, orders), list(active.values())
    examples = list(map(glue.value, inputs))
    after, expected = run(*examples)
    values = Lookup("kernel of pandas", lambda *x: run(*x)[1])
    result = values([x.detach() for x in inputs], expected.shape, expected.dtype)
    if formula is not None:
        names = given.keys() & signature_of(formula).parameters
        derived = formula(**{name: (constants | active)[name] for name in names})
        derived = as_var(derived).reshape(expected.shape).astype(expected.dtype)
        _require_agreement(kernel, derived, expected, examples)
        result = result + where(np.isfinite(result), derived - derived.detach(), 0)
    # Outputs that depend only on labels and masks.
    for name in given.keys() & {"counts", "result_mask"}:
        if given[name] is not None:
            write(given[name], after[name])
    return write(given["out"], result) if "out" in given else as_array(result)


def kernel(*names: str) -> Callable[[F], F]:
    """A decorator that enters a formula for these kernels. The formula's parameter names choose
    which of the kernel's arguments it gets."""

    def enter(formula: F) -> F:
        for_names(*names)(functools.partial(_apply, formula))
        return formula

    return enter


# These kernels are piecewise constant, so they need no formula.
for_names("group_rank", "rank_1d", "rank_2d", "roll_nunique", "roll_rank")(
    functools.partial(_apply, None)
)
