"""The length of a slice such as `x[i : i + 3]` or `x[2 * i : 2 * (i + 1)]`, where `i` is traced."""

from __future__ import annotations

from collections import Counter
from typing import Any, TypeAlias

from .._graph import reads
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.var import Var

# A sum of whole multiples of traced integers. The constant term is under None.
_Sum: TypeAlias = Counter[Var | None]
# The ops that add up their operands, and the sign of each.
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "identity": (1,), "cast": (1,)}


def is_traced(bound: object) -> bool:
    return isinstance(bound, Var) and reads.is_traced(bound)


def _combined(*terms: tuple[int, _Sum]) -> _Sum:
    total: _Sum = Counter()
    for factor, term in terms:
        total.update({key: factor * count for key, count in term.items()})
    return total


def _as_constant(term: _Sum) -> int | None:
    return None if any(count for key, count in term.items() if key is not None) else term[None]


def _result_of(name: str, operands: list[_Sum]) -> _Sum | None:
    """The result of the op of this name, or None unless it is linear in its traced operands."""
    if name in _SIGNS:
        return _combined(*zip(_SIGNS[name], operands))
    if name == "multiply":
        for first, second in (operands, operands[::-1]):
            if (factor := _as_constant(first)) is not None:
                return _combined((factor, second))
    return None


def distance(start: Any, stop: Any) -> int | None:
    """`stop - start`, if the ops that made them show it to be the same for all values."""
    if not all(is_traced(x) and not x.ndim and x.dtype.kind in "iu" for x in (start, stop)):
        return None
    subgraph = glue.Subgraph([as_var(stop) - start], [], lib.HG_FOLLOW_RECORDING)
    steps, (root,) = subgraph.steps(), subgraph.ends()
    sums: dict[Var, _Sum] = {}

    def sum_for(var: Var) -> _Sum:
        if var in sums:
            return sums[var]
        return Counter({var: 1} if is_traced(var) else {None: int(glue.value(var))})

    for step in steps:
        if all(not x.ndim and x.dtype.kind in "iu" for x in (*step.inputs, *step.outputs)):
            result = _result_of(step.op.name, list(map(sum_for, step.inputs)))
            if result is not None:
                sums[step.outputs[0]] = result
    return _as_constant(sums[root]) if root in sums else None
