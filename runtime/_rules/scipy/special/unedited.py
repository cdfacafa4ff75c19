"""Rules for the Python functions of `scipy.special`, and helpers, that cannot just be followed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of, when_active
from ...._ops import ufunc_methods
from ...._tracer import calls, errors, operands, registry
from .. import private
from .derived import sp


@when_active(scipy.special.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`logsumexp`, with the largest terms left in the sum, so that derivatives hold at ties."""
    given = [operands.lower(registry.callee(np.asarray)(x)) for x in (a, b) if x is not None]
    dtype = np.result_type(*(x.dtype for x in given), 1.0)
    parts = np.broadcast_arrays(*(np.atleast_1d(as_var(x, "logsumexp", dtype)) for x in given))
    exponents: Any = parts[0]
    weights: Any = None if b is None else parts[1]
    counted: Any = exponents.real if b is None else np.where(weights == 0, -np.inf, exponents.real)
    shift: Any = ufunc_methods.reduce(
        np.maximum, counted.detach(), axis, keepdims=True, initial=-np.inf
    )
    shift = np.where(np.isfinite(shift), shift, 0)
    shifted = exponents - shift
    terms = np.exp(shifted)

    if b is None and dtype.kind == "f" and not return_sign:
        # The largest term is 1, beside which the others would be rounded away.
        is_largest = shifted == 0
        others = np.sum(terms - is_largest, axis, keepdims=True)
        ties = np.sum(is_largest, axis, keepdims=True, dtype=dtype) - 1
        results = [np.log1p(others + ties) + shift]
    else:
        if b is not None:
            terms = np.where((weights == 0) & ~np.isfinite(terms), 0, weights * terms)
        total = np.sum(terms, axis, keepdims=True)
        results = [np.log(abs(total) if return_sign else total) + shift]
        results += [np.sign(total)] if return_sign else []
    results = [operands.as_result(x if keepdims else np.squeeze(x, axis)) for x in results]
    return tuple(results) if return_sign else results[0]


def _with_constant_maximum(op: str, x: Any, axis: Any) -> tuple[Any, Any]:
    """`x` and its maximum. A shift by that cancels in a softmax, so its derivative is left out."""
    values = as_var(operands.lower(registry.callee(np.asarray)(x)), op)
    return values, np.max(values.real.detach(), axis, keepdims=True)


@when_active(scipy.special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    values, largest = _with_constant_maximum("softmax", x, axis)
    weights = np.exp(values - largest)
    return operands.as_results(weights / np.sum(weights, axis, keepdims=True))


@when_active(scipy.special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    values, largest = _with_constant_maximum("log_softmax", x, axis)
    shifted = values - np.where(np.isfinite(largest), largest, 0)
    return operands.as_results(shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True)))


@when_active(scipy.special.multigammaln)
def _multigammaln(a: Any, d: Any) -> Any:
    """`multigammaln`, without SciPy's branch on `a` for the check of the domain."""
    d, a = operands.plain("scipy.special.multigammaln", d), as_var(operands.lower(a))
    constant = d * (d - 1) / 4 * np.log(np.pi)
    is_outside = a <= (d - 1) / 2
    if not errors.holds(~is_outside.any()):
        raise ValueError(f"multigammaln: an `a` is outside the domain; keep it above {(d - 1) / 2}")
    total = constant + sum(sp.gammaln(a - j / 2) for j in range(d))
    return operands.as_result(as_var(np.where(is_outside, np.nan, total)))


def _on_both_sides(condition: Any, arrays: Any, chosen: Any, other: Any, fill: Any) -> Any:
    """Compute both branches and select, where SciPy's helpers pick out elements, whose number vmap
    cannot know. `where` lets no NaN of the branch not taken into a derivative."""
    condition, *arrays = registry.callee(np.broadcast_arrays)(condition, *arrays)
    with np.errstate(all="ignore"):
        fill = fill if other is None else registry.callee(other)(*arrays)
        return registry.callee(np.where)(condition, registry.callee(chosen)(*arrays), fill)


def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    return _on_both_sides(cond, args if isinstance(args, tuple) else [args], f1, f2, fill_value)


def _lazywhere(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    return _on_both_sides(cond, arrays, f, f2, fillvalue)


def _lazyselect(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Any:
    """SciPy gives each choice 1-D arrays, and those of `kappa4` index them."""
    ravel, result = registry.callee(np.ravel), default
    broadcast = registry.callee(np.broadcast_arrays)(*condlist, *arrays)
    flat = [ravel(x) for x in broadcast]
    for condition, choice in zip(flat[: len(condlist)], choicelist):
        result = _on_both_sides(condition, flat[len(condlist) :], choice, None, result)
    return registry.callee(np.reshape)(result, broadcast[0].shape)


def _replace_helper(name: str, rule: Callable[..., Any]) -> None:
    """Enter the rule for a private helper, if this release of SciPy has it."""
    helper = private.find(name)
    if helper is None:
        return

    @instead_of(helper)
    def call(*args: Any, **kwargs: Any) -> Any:
        if operands.any_active(args) and "kwargs" not in kwargs:
            return rule(*args, **kwargs)
        return calls.call_library(helper, *args, **kwargs)


_replace_helper("apply_where", _apply_where)
_replace_helper("_lazywhere", _lazywhere)
_replace_helper("_lazyselect", _lazyselect)
