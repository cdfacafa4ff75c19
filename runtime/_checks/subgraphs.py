"""The check of zero times infinity where there is only a subgraph, and no function to run again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._graph.alarms import WITHOUT_CHECK, SpecialPointError, Watch
from .._graph.context import context
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.flags import no_grad, setting
from .._graph.sites import user_site
from .._graph.var import Var
from .._program.subgraph import Subgraph
from .directions import factors


def require_finite_tangents(
    op: str, subgraph: Subgraph, sources: Sequence[Var], gradients: Sequence[Var] | None
) -> None:
    """Raise if reverse-mode gradients in which a zero has met an infinity may be wrong.

    Such a product is harmless if a mask or a constant has made the zero, as in `where(x > 0,
    sqrt(x), 0)`, or if the infinity is the slope by something that is not active. Forward mode then
    gives a finite result too. It does not for `cbrt(x) ** 3`, whose gradient at 0 is not the 0 that
    comes out.
    """
    try:
        with no_grad(), Watch(is_extra=True).scope(), setting(context, "traces_infinities", True):
            seeds = [as_var(v, dtype=x.dtype) for v, x in zip(factors(sources), sources)]
            tangents = [glue.value(x) for x in subgraph.push_forward(seeds) if x is not None]
            if gradients is None:
                ones = [
                    None if y is None else as_var(np.ones(y.shape, y.dtype)) for y in subgraph.roots
                ]
                gradients = [x for x in subgraph.pull_back(ones) if x is not None]
            values = list(map(glue.value, gradients))
    except Exception:  # a custom op may have no forward mode, and its rule is trusted
        return
    is_forward_finite, is_finite = (
        all(np.isfinite(x).all() for x in xs) for xs in (tangents, values)
    )
    has_nan = any(np.isnan(x).any() for x in values)
    if (is_finite and not is_forward_finite) or (has_nan and is_forward_finite):
        raise SpecialPointError(
            f"{op}: at {user_site()}, the gradient has a term of zero times infinity, and there is "
            "no function that can be run again for its limit; use jt.grad(f), mask the argument "
            f"of the root or power with np.where, use funmh at tied eigenvalues, or {WITHOUT_CHECK}"
        )
