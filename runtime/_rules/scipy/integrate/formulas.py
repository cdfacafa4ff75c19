"""Shares the programs of a right-hand side or an integrand among all calls that record the same
ops.

A fit solves one equation again and again. Planning its derivatives takes far longer than a solve,
so whatever is derived from a recording is kept with it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from ...._graph import reads
from ...._graph.control import plan_caches
from ...._graph.engine import glue, lib
from ...._graph.var import Var
from ...._program.call import ProgramOp
from ...._program.program import Program, Recording

_MOST_KEPT = 32
_MOST_CONSTANT_BYTES = 1 << 15  # a larger constant is passed in, so that it is not kept

_serials = itertools.count()


class Formula:
    """The programs of one path through a function's branches. They take the captures, the time and
    the state."""

    def __init__(self, roots: Sequence[Var], inputs: Sequence[Var]) -> None:
        """The roots are the value and any guard, which says whether this path is taken."""
        value, *verdict = roots
        self.program = Program([value], inputs)
        self.guard = Program(verdict, inputs) if verdict else None
        self.with_guard = Program(roots, inputs) if verdict else self.program
        self.serial = next(_serials)
        self.derived: dict[Any, Any] = {}  # a cache, whose values must not refer to this object


class _Known(NamedTuple):
    # With all constants as inputs. Holding it keeps the addresses in its cache key from being
    # reused.
    general: Program
    constants: list[bytes | None]  # None for one that has varied, and is passed in
    formula: Formula


class _Cache(dict[Any, _Known]):
    """Formulas by their programs' structure, the latest used last. `jt.clean` empties it."""

    def plans(self) -> list[Any]:
        return []


_cache = _Cache()
plan_caches[id(_cache)] = _cache


def _constants_in(recording: Recording, roots: list[Var]) -> list[Var]:
    used = [*recording.close_over(roots).side_inputs(), *roots]
    own = {lib.hg_serial_of(x._handle): x for x in used if not x._handle.flags & reads.TRACED}
    return [x for serial, x in own.items() if serial >= recording.start]


def formula_of(recording: Recording, roots: list[Var]) -> tuple[Formula, list[Var]]:
    """The formula of a recording of the time and the state, and the captures that it takes. Those
    include any constant that differs from call to call. Call this within the recording's scope."""
    constants, captures = _constants_in(recording, roots), recording.extra_inputs
    general = Program(roots, [*captures, *constants, *recording.inputs])
    if general.calls_user_code or any(isinstance(op, ProgramOp) for op, _ in general.hosts):
        return Formula(roots, [*captures, *recording.inputs]), captures
    key = glue.structure_of(general.native), len(captures)
    values = [
        glue.value(x).tobytes() if x.nbytes <= _MOST_CONSTANT_BYTES else None for x in constants
    ]
    known = _cache.pop(key, None)
    if known is not None:
        values = [new if new == old else None for new, old in zip(values, known.constants)]
    captures = [*captures, *compress(constants, (value is None for value in values))]
    if known is None or values != known.constants:
        known = _Known(general, values, Formula(roots, [*captures, *recording.inputs]))
    for oldest in list(_cache)[: 1 - _MOST_KEPT]:
        _cache.pop(oldest, None)
    _cache[key] = known
    return known.formula, captures
