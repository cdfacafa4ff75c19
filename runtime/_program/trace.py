"""One call of a function, kept so that derivatives can be taken of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._array.order import laid_out_like
from .._graph import reads, tree
from .._graph.convert import as_var, is_number
from .._graph.engine import glue, lib
from .._graph.refusals import LateRefusalError
from .._graph.sites import user_site
from .._graph.spec import as_ints
from .._graph.var import Var, twin
from .subgraph import Subgraph
from .tape import TapedSubgraph, Taping

Argnums = int | Sequence[int]


def require_floating(op: str, what: str, var: Var) -> Var:
    if not var._handle.spec.is_inexact:
        raise TypeError(
            f"{op}: {what} is {var.dtype}, which has no derivative; use a floating dtype "
            "(1.0 rather than 1, or .astype(float)), or for a field of a dataclass "
            'metadata={"static": True}'
        )
    return var


class Trace:
    """One call of a function, recorded for differentiation. `primals` and `result` are pytrees, and
    `sources` and `roots` are their leaves, as Vars."""

    def __init__(
        self,
        op: str,
        function: Callable[[Any], Any],
        primals: Any,
        has_aux: bool,
        taping: Taping | None = None,
    ) -> None:
        self.primals = primals
        self.aux: Any = None
        self.is_forward = False  # whether it is walked in forward mode
        if derived := tree.derived_attributes(primals):
            raise LateRefusalError(
                f"{op}: at {user_site()}, {derived[0]} was computed before the call, so the fields "
                "that it comes from would lack its part of the gradient; make it a property, or "
                "build the dataclass inside the function"
            )
        with glue.Scope(lib.hg_mode() & lib.HG_NO_GRAD, 0):  # this suspends any `no_grad`
            start = lib.hg_next_serial()
            tape = None if taping is None else taping.new_tape(start)
            # Fresh Vars keep this level apart from any other that uses the same arguments.
            leaves = tree.leaves(primals)
            self.sources = [_fresh_source(op, leaf) for leaf in leaves]
            try:
                with reads.differentiating(self.sources):
                    fresh = map(laid_out_like, map(twin, self.sources), leaves)
                    given = tree.refill(primals, fresh)
                    result = function(given) if tape is None else tape.record(function, given)
            finally:
                for notify in reads.after_differentiating:
                    notify()
            if has_aux:
                if not isinstance(result, (tuple, list)) or len(result) != 2:
                    raise TypeError(
                        f"{op}: with has_aux=True, the function must return (value, aux)"
                    )
                result, aux = result
                self.aux = tree.replace_leaves(_real_if_number, aux)
            self.result = tree.map_leaves(functools.partial(as_var, op=op), result)
        self.roots: list[Var] = tree.leaves(self.result)
        if taping is None or tape is None or not tape.n_crossings:
            self.subgraph = Subgraph(self.roots, self.sources)
            return
        taping.note(tape)
        self.subgraph = TapedSubgraph(tape, self.roots, self.sources, start)
        if any(map(reads.is_unknown, self.roots)):
            self.subgraph.unroll()

    def release_sources(self) -> None:
        """Let go of the sources, before a walk that is the only one. That frees all history that no
        outer level needs, so the walk's own ops keep none, and each is freed as soon as it has
        run."""
        pins = list(map(glue.pin, self.sources))
        for pin, source in zip(pins, self.sources):
            pin._is_array = source._is_array
        self.sources = pins

    def with_aux(self, has_aux: bool, *results: Any) -> Any:
        return (*results, self.aux) if has_aux else results


def _real_if_number(leaf: Any) -> Any:
    """Turn a Var that stands for a number, as from `loss.item()`, into a NumPy scalar. A float64 is
    a Python float too, and has `.item()` as a Var does."""
    is_free = type(leaf) is Var and leaf._is_number and not reads.is_transformed(leaf)
    return glue.value(leaf)[()] if is_free else leaf


def _fresh_source(op: str, leaf: Any) -> Var:
    var = require_floating(op, "an argument to differentiate by", as_var(leaf, op))
    fresh = twin(var) if isinstance(leaf, Var) else var
    return fresh._as_number() if is_number(leaf) else fresh


def trace_arguments(
    op: str,
    function: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    taping: Taping | None = None,
) -> Trace:
    """Trace a call with respect to the positional arguments that `argnums` names."""
    if type(argnums) is int and argnums == 0 and args:  # the usual call, which needs no checks
        return Trace(op, lambda x: function(x, *args[1:], **kwargs), args[0], has_aux, taping)
    positions = as_ints(op, "argnums", argnums)
    valid = {position % len(args) for position in positions if -len(args) <= position < len(args)}
    if len(valid) < len(positions):
        raise TypeError(
            f"{op}: argnums={argnums} does not fit a call with {len(args)} positional arguments; "
            "name each once, and pass those by position"
        )
    is_single = type(argnums) is int or not isinstance(argnums, Sequence)

    def partial(chosen: Any) -> Any:
        merged = list(args)
        for position, value in zip(positions, (chosen,) if is_single else chosen):
            merged[position] = value
        return function(*merged, **kwargs)

    return Trace(op, partial, primals_in(args, argnums), has_aux, taping)


def primals_in(args: tuple[Any, ...], argnums: Argnums) -> Any:
    """The argument that `argnums` names, or a tuple of those."""
    if type(argnums) is int or not isinstance(argnums, Sequence):
        return args[argnums]
    return tuple(args[position] for position in argnums)
