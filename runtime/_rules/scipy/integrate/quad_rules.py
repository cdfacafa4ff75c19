"""The rules for `quad` and `quad_vec` in followed code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import warn
from ...._graph.var import Var, python_number
from ...._tracer import calls, operands, registry
from ..arguments import signature_of
from ..traces import require_values
from .following import plain_result
from .panels import NO_STATE, switches_within
from .quadrature import Integrated, Source, integral, integrate
from .recorder import Recorder, after_failure, to_var
from .vector_quadrature import not_converged

_INTEGRATORS = ("quad", "quad_vec", "solve_ivp", "odeint", "ode")  # as their recordings are named


def _refuse_active_options(options: dict[str, Any], limits: Any) -> None:
    if operands.any_active([options.get("points")]):  # they only guide the solver
        require_values(
            "quad", [to_var("quad", options["points"])], "`points` that vary", "leave them out"
        )
        options["points"] = operands.shown(options["points"])
    for key, value in options.items():
        if operands.any_active((value,)):
            raise NoDerivativeError(
                f"quad: {key} depends on an input, and has no derivative; write such a weight "
                "into the integrand"
            )
    if options.get("weight") is not None and operands.any_active(limits):
        raise NoDerivativeError(
            "quad: with weight=, the limits have no derivative; write it into the integrand"
        )


@instead_of(scipy.integrate.quad)
def quad(*positional: Any, **named: Any) -> Any:
    options = dict(signature_of(scipy.integrate.quad).bind(*positional, **named).arguments)
    func = options.pop("func")

    def as_given(watched: Callable[[Any], Any]) -> Any:
        is_compiled = isinstance(func, scipy.LowLevelCallable)
        return scipy.integrate.quad(func if is_compiled else watched(func), **options)

    result = plain_result(as_given, options.values(), "quad", func, (0,))
    if result is not NotImplemented:
        return result
    if options.pop("complex_func", False):  # which calls quad for each part
        return calls.run_through(scipy.integrate.quad, positional, named)
    given, extra = [options.pop("a"), options.pop("b")], options.pop("args", ())
    extra, is_full = extra if isinstance(extra, tuple) else (extra,), options.pop("full_output", 0)
    _refuse_active_options(options, given)

    def on_vars(x: Var, _: Var) -> Var:
        value = to_var("quad", registry.callee(func)(python_number(x), *extra))
        if value.size != 1 or value.dtype.kind == "c":
            raise TypeError(
                f"quad: the integrand gives {value.dtype}{value.shape}; return one real number, "
                "or pass complex_func=True"
            )
        return as_var(value.reshape(()), "quad", np.dtype(float))

    found, total, estimate = _integral("quad", on_vars, given, options, is_full)
    if found.failure and not is_full:
        warn(found.failure, scipy.integrate.IntegrationWarning)
    more = (found.report, *[found.failure] * bool(found.failure)) if is_full else ()
    return python_number(total), estimate, *more


@instead_of(scipy.integrate.quad_vec)
def quad_vec(*positional: Any, **named: Any) -> Any:
    name = "quad_vec"
    options = dict(signature_of(scipy.integrate.quad_vec).bind(*positional, **named).arguments)
    func = options.pop("f")
    options.pop("workers", None)  # other processes would not see the inputs

    def as_given(watched: Callable[[Any], Any]) -> Any:
        return scipy.integrate.quad_vec(watched(func), **options)

    result = plain_result(as_given, options.values(), name, func, (0,))
    if result is not NotImplemented:
        return result
    given, extra = [options.pop("a"), options.pop("b")], options.pop("args", ())
    extra, is_full = extra if isinstance(extra, tuple) else (extra,), options.pop("full_output", 0)
    _refuse_active_options(options, given)

    def on_vars(x: Var, _: Var) -> Var:
        value = to_var(name, registry.callee(func)(python_number(x), *extra))
        return value.astype(complex if value.dtype.kind == "c" else float)

    found, total, estimate = _integral(name, on_vars, given, options, is_full)
    return operands.as_result(total), estimate, *[found.report] * bool(is_full)


def _integral(
    name: str,
    on_vars: Callable[[Var, Var], Var],
    given: list[Any],
    options: dict[str, Any],
    is_full: bool,
) -> tuple[Integrated, Var, Any]:
    """What SciPy has found, the integral between the `given` limits, and its estimated error."""
    limits = [to_var(name, x).reshape(()).astype(float) for x in given]
    recorder, (a, b) = Recorder(name, on_vars), map(glue.value, limits)
    function = recorder.piecewise
    with recorder.solving(limits):
        # This finds the paths of the integrand, and lets errors come from the call.
        found = integrate(name, lambda x: recorder(x, NO_STATE), a, b, options)
        for limit, value in zip(given, (a, b)):
            if not function.paths or (operands.holds_var(limit) and np.isfinite(value)):
                recorder(float(value), NO_STATE)
        if found.nodes.size and function.branches and not found.failure:
            switches_within(
                function, recorder.side, float(min(a, b)), float(max(a, b)), found.nodes
            )
    inputs = [*limits, *recorder.captures]
    if found.failure:
        error = functools.partial(not_converged, found.failure)
        return found, after_failure(error, inputs, [found.area])[0], found.error
    if is_full:
        require_values(name, inputs, "full_output", "leave it out")
    recording, sample = reads.current_recording(), []
    is_inner = recording is not None and recording.op in _INTEGRATORS
    if is_inner:
        # The outer solver must see the integrand's ops too, as they may switch with its variable.
        ends = [x for x, value in zip(limits, (a, b)) if np.isfinite(value)] or [as_var(0.0)]
        sample.append(on_vars(0.5 * (ends[0] + ends[-1]), ends[0]))
    source = Source(function, options, len(recorder.captures))
    source.remember(list(map(glue.value, inputs)), found)
    total, estimate = integral(source, inputs, sample)
    # `nquad` keeps the estimates of inner integrals, which must not outlive their recording.
    is_replayed = reads.is_traced(estimate) and not is_inner
    return found, total, python_number(estimate) if is_replayed else found.error
