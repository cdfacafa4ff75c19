"""A solver's result, in which no field that depends on the inputs passes for a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from ...._graph import tree
from ...._graph.convert import as_var
from ...._graph.op import Derivatives
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.var import Var
from ...._program.barrier import barrier
from ...._program.custom import CustomRule, Given
from ...._solvers.closures import var_like
from ...._solvers.search import is_numeric


class _Withheld:
    """Replaces an operator or sparse matrix in a result, and raises when it is used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoDerivativeError(self._message)

    __array__ = __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __getitem__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dtype":  # code probes these to recognise arrays
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "<withheld, as it has no derivative>"


class _Reported(CustomRule):
    """Gives SciPy's own value of a field the derivatives of a formula for it."""

    label = "solver_result"

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return cotangents

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return tangents


def differentiable_result(
    op: str, example: Any, leaves: Sequence[Any], exact: dict[str, Var], sources: Sequence[Var]
) -> Any:
    """SciPy's result `example`, with derivatives.

    `leaves` are its values. `exact` has formulas for the differentiable fields, by path. Any other
    float field raises if a derivative by `sources` reaches it.
    """

    def field(path: str, model: Any, leaf: Any) -> Any:
        refusal = (
            f"{op}: {path} of the call at {user_site()} is a by-product of the iteration, and has "
            "no derivative; compute it from the solution, with jt.jacobian or jt.hessian"
        )
        if path in exact:
            dtype = np.result_type(model, 1.0)
            computed = exact[path].reshape(np.shape(model)).astype(dtype)
            (leaf,) = _Reported()([computed], (), [as_var(leaf).astype(dtype)])
        elif isinstance(model, LinearOperator) or sparse.issparse(model):
            return _Withheld(refusal)
        elif is_numeric(model) and np.result_type(model).kind in "fc":
            message = f"{refusal}, or .detach() it"
            (leaf,) = barrier(lambda _: NotImplementedError(message), sources, [as_var(leaf)])
        return var_like(model, leaf) if isinstance(leaf, Var) else leaf

    paths = tree.paths(example, "result")
    return tree.refill(example, map(field, paths, tree.leaves(example), leaves))
