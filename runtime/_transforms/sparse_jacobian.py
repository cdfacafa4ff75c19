"""`jacobian(f, sparse=True)`: the pattern is kept for each signature, and checked at each call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._checks.pullbacks import Pullback
from .._graph import reads
from .._graph.alarms import Watch
from .._graph.convert import as_var
from .._graph.flags import no_grad
from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import concatenate
from .._ops.views import reshape
from .._program.mapping import map_over
from .._program.subgraph import or_zeros
from .._program.trace import Trace
from . import sparsity

_MAX_SIGNATURES = 8
_ROUNDING = 100  # epsilons, by which a product may differ from what a right pattern gives
_LARGEST_UNSEEN = 0.1  # of a new entry that rounding may hide from the check


def _on_flat_vectors(
    linear_map: Callable[[Derivatives], Derivatives], domain: Sequence[Var], image: Sequence[Var]
) -> Callable[[Array], Array]:
    ends = np.cumsum([0, *(x.size for x in domain)])

    def of_one(vector: Var) -> Var:
        parts = (reshape(vector[a:b], x._dims) for x, a, b in zip(domain, ends, ends[1:]))
        results = linear_map([as_var(part, dtype=x.dtype) for part, x in zip(parts, domain)])
        return concatenate(or_zeros(results, image), None)

    def of_each(vectors: Array) -> Array:
        if len(vectors) == 1:
            return reads.peek(of_one(as_var(vectors[0])))[None]
        return reads.peek(map_over(of_one, (vectors,), 0))

    return no_grad()(of_each)


def _as_operator(trace: Trace, limit: Pullback | None) -> tuple[sparsity.Operator, bool]:
    """The Jacobian, or its transpose if that is cheaper to multiply by, and whether it is the
    transpose."""
    inputs, outputs = trace.sources, trace.roots
    n_inputs, n_outputs = (sum(x.size for x in side) for side in (inputs, outputs))
    push = _on_flat_vectors(limit.push if limit else trace.subgraph.push_forward, inputs, outputs)
    pull = _on_flat_vectors(limit or trace.subgraph.pull_back, outputs, inputs)
    lacks_forward_mode = any(step.op.prefers_reverse() for step in trace.subgraph.steps)
    if lacks_forward_mode or 2 * n_outputs < n_inputs:
        transposed_times = None if lacks_forward_mode else push
        return sparsity.Operator((n_inputs, n_outputs), pull, transposed_times), True
    return sparsity.Operator((n_outputs, n_inputs), push, pull), False


class SparseJacobians:
    """Computes one function's sparse Jacobians, and keeps their patterns between calls. An entry
    that a pattern missed (it was zero, or on another branch) shows as a misfit, and is added."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.known: dict[Any, tuple[sparsity.Pattern, float]] = {}  # with the misfit it may have
        self.n_calls = 0

    def _check(self, trace: Trace) -> None:
        if any(x.dtype.kind != "f" for x in (*trace.sources, *trace.roots)):
            raise TypeError(
                f"{self.op}: sparse=True needs real floating arguments and results; pass and "
                "return .real and .imag apart, and anything else through has_aux=True"
            )
        if any(map(reads.is_transformed, trace.roots)):
            raise TypeError(
                f"{self.op}: sparse=True gives a SciPy array, which another transform cannot "
                "trace or differentiate; make this the outermost transform"
            )

    def _is_complete(self, matrix: sparsity.Operator, entries: Any, allowed: float) -> bool:
        """Whether the check shows that no entry lies outside the pattern. It cannot tell if the
        entries are so large that one of ordinary size is within their rounding."""
        largest = np.abs(entries.data).max(initial=0, where=np.isfinite(entries.data))
        if allowed * largest > _LARGEST_UNSEEN:
            return False
        return sparsity.misfit(matrix, entries, self.n_calls) <= allowed

    def __call__(self, pullback: Pullback) -> Any:
        self._check(pullback.trace)
        entries, is_special = pullback.outside_graph(self._entries)
        with Watch(is_extra=True).scope():  # its alarms have been dealt with
            return self._entries(pullback.trace, pullback) if is_special else entries

    def _entries(self, trace: Trace, limit: Pullback | None = None) -> Any:
        matrix, is_transposed = _as_operator(trace, limit)
        dtypes = [x.dtype for x in (*trace.sources, *trace.roots)]
        key = matrix.shape, is_transposed, matrix.transposed_times is None, *dtypes
        pattern, allowed = self.known.get(key, (None, 0.0))
        self.n_calls += 1
        entries = None if pattern is None else sparsity.evaluate(matrix, pattern)
        if entries is None or not self._is_complete(matrix, entries, allowed):
            pattern = sparsity.find_pattern(matrix, pattern)
            entries = sparsity.evaluate(matrix, pattern)
            # What is left now is the function's own rounding.
            left = sparsity.misfit(matrix, entries, self.n_calls)
            epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes)
            for oldest in list(self.known)[: 1 - _MAX_SIGNATURES]:
                self.known.pop(oldest, None)
            self.known[key] = pattern, max(_ROUNDING * epsilon, min(4 * left, epsilon**0.75))
        entries = entries.astype(np.result_type(np.float32, *dtypes), copy=False)
        return entries.T.tocsr() if is_transposed else entries
