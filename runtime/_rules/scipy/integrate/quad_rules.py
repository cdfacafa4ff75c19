"""The rule for `quad` in followed code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.refusals import NoDerivativeError
from ...._graph.var import Var, python_number
from ...._tracer import calls, operands, registry
from ..arguments import signature_of
from ..traces import require_values
from .following import plain_result
from .panels import NO_STATE, switch_places
from .quadrature import Source, integral, integrate
from .recorder import Recorder, to_var

_INTEGRATORS = ("quad", "solve_ivp", "odeint")  # as their recordings are named


def _refuse_active_options(options: dict[str, Any], limits: Any) -> None:
    for key, value in options.items():
        if operands.any_active((value,)):
            raise NoDerivativeError(
                f"quad: {key} depends on an input, and has no derivative; split the integral at "
                "such points, and write such a weight into the integrand"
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

    limits = [to_var("quad", x).reshape(()).astype(float) for x in given]
    recorder, (a, b) = Recorder("quad", on_vars), map(glue.value, limits)
    with recorder.solving(limits):
        # This finds the paths of the integrand, and lets errors come from the call.
        (_, error, report), nodes = integrate(lambda x: recorder(x, NO_STATE), a, b, options)
        for limit, value in zip(given, (a, b)):
            if not recorder.piecewise.paths or (operands.holds_var(limit) and np.isfinite(value)):
                recorder(float(value), NO_STATE)
        if nodes.size and recorder.piecewise.branches:
            switch_places(recorder.side, float(min(a, b)), float(max(a, b)), nodes)
    inputs = [*limits, *recorder.captures]
    if is_full:
        require_values("quad", inputs, "full_output", "leave it out")
    recording, sample = reads.current_recording(), []
    is_inner = recording is not None and recording.op in _INTEGRATORS
    if is_inner:
        # The outer solver must see the integrand's ops too, as they may switch with its variable.
        ends = [x for x, value in zip(limits, (a, b)) if np.isfinite(value)] or [as_var(0.0)]
        sample.append(on_vars(0.5 * (ends[0] + ends[-1]), ends[0]))
    source = Source(recorder.piecewise, options, len(recorder.captures))
    total, estimate = integral(source, inputs, sample)
    # `nquad` keeps the estimates of inner integrals, which must not outlive their recording.
    if reads.is_traced(estimate) and not is_inner:
        error = python_number(estimate)
    area = python_number(total)
    return (area, error, report) if is_full else (area, error)
