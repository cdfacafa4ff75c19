"""`explain`: what following and compiling make of a function."""

from __future__ import annotations

import contextlib
import functools
import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .._checks.extra_runs import ExtraRuns
from .._checks.records import Record
from .._graph import reads, tree
from .._graph.alarms import Watch
from .._graph.assumptions import A_CHECK
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.flags import flag_scope, flags, setting
from .._graph.generators import SavedStates
from .._graph.line_times import timing_lines
from .._graph.op import Step
from .._graph.profile import Profile, Table, line_of, profile
from .._graph.refusals import CannotRunAgain, LostGradientError
from .._graph.spec import as_ints
from .._graph.var import Var
from .._graph.words import words
from .._graph.wrapper import Wrapper, followed, with_short_traceback
from .._ops.elementwise import Composed
from .._ops.views import constant
from .._program.call import ProgramOp
from .._program.mapping import traced
from .._program.subgraph import Subgraph
from .budget import Budget
from .derivatives import vjp
from .first_call import FirstCall
from .outside_inputs import Varying
from .plain_call import run_python
from .signature import Arguments, take_apart

# The transforms whose results take the same arguments as the function that they wrap.
_AROUND_A_FUNCTION = ("differentiable", "grad", "hessian", "jacobian", "value_and_grad")
# The ops with a floating result that is constant in pieces, or starts anew in each.
_STEPWISE = words("ceil copysign floor floor_divide fmod heaviside remainder rint round sign trunc")
_OF_SINGLE_POINTS = words("equal isfinite isinf isnan not_equal")
_MOST_ROWS = 12
_NOT_RECORDABLE = (
    "it catches an error of linear algebra, or a solver has an option that needs Python"
)


@dataclass(frozen=True)
class Explanation:
    """The report of `jt.explain`. It prints as text, and shows as tables in a notebook."""

    obstacle: str | None  # why `compile` could not replay the function, with the line
    refusal: str | None  # why it has no gradient
    checks: list[str]  # what the check of its derivative has done, and found
    limits: list[str]  # the special points at which the check has taken a limit
    branches: list[str]  # the lines whose Python depends on the value of an input
    jumps: dict[str, list[str]]  # by line: the ops at which the result may jump
    rules: dict[str, dict[str, int]]  # by function: how often each line's call took its rule
    differences: list[str]  # the calls that are differentiated by differences, with their lines
    profile: Profile  # of one call without `compile`, with the time of its Python

    @property
    def can_be_replayed(self) -> bool:
        """Whether `jt.compile` would replay a plan for these arguments."""
        return self.obstacle is None

    def _sentences(self) -> list[str]:
        verdict = f"cannot be replayed: {self.obstacle}" if self.obstacle else "can be replayed"
        return [
            f"It {verdict}.",
            *([f"It has no gradient: {self.refusal}."] * bool(self.refusal)),
            *(f"Its derivative {finding}." for finding in self.checks),
            *(f"Its derivative is a limit of those nearby, because of {x}." for x in self.limits),
        ]

    def _tables(self) -> list[Table]:
        jumps = [(line, ", ".join(names)) for line, names in self.jumps.items()]
        rules = [(name, sum(by.values()), next(iter(by))) for name, by in self.rules.items()]
        tables = [
            Table(("branches on an input",), [(line,) for line in self.branches], _MOST_ROWS),
            Table(("may jump", "by"), jumps, _MOST_ROWS),
            Table(("took a rule", "calls", "first at"), rules, _MOST_ROWS),
            Table(("by differences",), [(use,) for use in self.differences], _MOST_ROWS),
            self.profile.table_of_lines(),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        parts = "\n".join(self._sentences()), *map(str, self._tables()), self.profile.peak_text()
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        sentences = (*self._sentences(), self.profile.peak_text())
        *first, last = (f"<p>{html.escape(sentence)}</p>" for sentence in sentences)
        return "\n".join([*first, *(table.as_html() for table in self._tables()), last])


def _unwrapped(function: Any, makers: Iterable[str]) -> Any:
    while isinstance(function, Wrapper) and function._recipe[0] in makers:
        function = function._recipe[1]
    return function


def _record(function: Any, call: Arguments, made: list[FirstCall]) -> str | None:
    """Record the function as often as `compile` would need to. Returns any obstacle."""
    budget, varying = Budget(), Varying()
    while True:
        with profile():  # so that ops know their lines
            made.append(first := FirstCall(followed("explain", function), call, varying, True))
        if first.rejects_outside_inputs:
            varying.may_be_inputs = False
        obstacle = budget.note_recording(first, is_for_new_state=False)
        if obstacle or not (first.changes or first.rejects_outside_inputs):
            site = first.assumptions.failing_site
            return obstacle or (site and f"at {site}, {_NOT_RECORDABLE}")


def _may_jump(step: Step) -> bool:
    if not any(on and x._handle.spec.is_inexact for x, on in zip(step.inputs, step.active)):
        return False
    is_discrete = not any(y._handle.spec.is_inexact for y in step.outputs)
    return step.op.name in _STEPWISE or (is_discrete and step.op.name not in _OF_SINGLE_POINTS)


def _find_jumps(roots: list[Var], sources: list[Var], found: dict[str, list[str]]) -> None:
    subgraph = Subgraph(roots, sources, lib.HG_FOLLOW_TRACES)
    needed = set(subgraph.roots)
    for step in reversed(subgraph.steps):
        if needed.isdisjoint(step.outputs):
            continue
        # The choices within a composed op only prevent overflow.
        needed.update(step.inputs[:1] if isinstance(step.op, Composed) else step.inputs)
        if isinstance(step.op, ProgramOp):
            specs = step.op.program.inputs
            inputs = [traced(constant(0, spec.dims, spec.dtype)) for spec in specs]
            _find_jumps(step.op.program.build(inputs), inputs, found)
        elif _may_jump(step) and "in the derivative of" not in str(step.site):
            names = found.setdefault(line_of(step.site or ""), [])
            names += [step.op.name] * (step.op.name not in names)


def _run_with_gradient(function: Any, call: Arguments) -> None:
    (first, *others), kwargs = call.arguments
    results, pullback = vjp(lambda x: followed("explain", function)(x, *others, **kwargs), first)
    gradients = pullback(tree.map_leaves(lambda y: constant(1, y._dims, y.dtype), results))
    glue.evaluate(tree.leaves((results, gradients)))


def _is_floating(leaf: Any) -> bool:
    return type(leaf) is float or getattr(getattr(leaf, "dtype", None), "kind", "") in ("f", "c")


def _has_gradient(function: Any, call: Arguments) -> bool:
    """Whether to run the function with its gradient by the first argument. That argument must be
    floating, and the function no transform."""
    leaves = tree.leaves(call.arguments[0][:1])
    return not isinstance(function, Wrapper) and bool(leaves) and all(map(_is_floating, leaves))


def _run(function: Any, call: Arguments, with_gradient: bool) -> None:
    if with_gradient:
        _run_with_gradient(function, call)
    else:
        run_python(followed("explain", function), call, not isinstance(function, Wrapper))


def _measure(function: Any, call: Arguments) -> tuple[Profile, str | None]:
    refusal = None
    if _has_gradient(function, call):
        try:
            with profile() as report, timing_lines(report):
                _run(function, call, with_gradient=True)
            return report, None
        except LostGradientError as error:
            refusal = str(error)
    with profile() as report, timing_lines(report):
        _run(function, call, with_gradient=False)
    return report, refusal


def _check(function: Any, call: Arguments) -> tuple[list[str], list[str], str | None]:
    """What the check finds, where it takes a limit, and its error."""
    watch, findings, refusal = Watch(is_extra=True), list[str](), None
    watch.insists, watch.report = True, findings
    run = functools.partial(_run, function, call, _has_gradient(function, call))
    try:
        ExtraRuns(Record(), SavedStates()).run(run, [function, *call.objects], watch)
    except CannotRunAgain as stop:
        findings[:] = [f"is not checked, as it cannot be run again: {stop}"]
    except LostGradientError as error:
        refusal = str(error)
    return list(dict.fromkeys(findings)), list(dict.fromkeys(watch.limits)), refusal


@with_short_traceback
def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Report how `function(*args, **kwargs)` is differentiated, compiled and run.

    The report says whether `compile` can replay it, what the check of its derivative finds, which
    lines branch or jump on an input, which calls take a rule, and where its time and memory go.

    It calls the function a few times, and then undoes what that changed, as far as it can.
    """
    options = function._recipe[2] if isinstance(function, Wrapper) else {}
    static_argnums = as_ints("explain", "static_argnums", options.get("static_argnums", ()))
    function = _unwrapped(function, ["compile"])
    call, made = take_apart(args, kwargs, static_argnums), list[FirstCall]()
    checks, limits, mismatch = _check(function, call) if flags.check_gradients else ([], [], None)
    with contextlib.ExitStack() as undoing, flag_scope(check_gradients=0):
        undoing.callback(lambda: [first.journal.undo() for first in reversed(made)])
        obstacle = _record(function, call, made)
        # A gradient may not need the ops at which the value jumps.
        if (inner := _unwrapped(function, _AROUND_A_FUNCTION)) is not function:
            _record(inner, call, made)
        with setting(context, "differences", differences := dict[str, None]()):
            report, refusal = _measure(function, call)
    first, jumps, rules = made[-1], dict[str, list[str]](), dict[str, dict[str, int]]()
    with reads.showing_examples():
        _find_jumps(first.roots, first.recording.inputs[: len(call.inputs)], jumps)
    for (name, position), count in (first.journal.rules or {}).items():
        by_line = rules.setdefault(name, {})
        by_line[str(position)] = by_line.get(str(position), 0) + count
    sites = (site for site in first.assumptions.sites if A_CHECK not in site)
    branches = list(dict.fromkeys(site.partition(" (")[0] for site in sites))
    jumps = dict(reversed(jumps.items()))
    refusal = refusal or mismatch
    return Explanation(
        obstacle, refusal, checks, limits, branches, jumps, rules, list(differences), report
    )
