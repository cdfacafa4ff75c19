"""Matrix functions. As in SciPy, a real matrix with a negative eigenvalue gets a complex result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from .... import linalg
from ...._graph.var import Var
from ...._tracer.errors import raise_now
from ....linalg._op import in_double, square_matrices
from .adapter import at_least, rule_for


def _real_or_complex(function: Callable[[Var], Var], a: Var, in_complex: Callable[..., Var]) -> Var:
    result = function(a)
    if a.dtype.kind == "f":
        try:
            raise_now(result)
        except np.linalg.LinAlgError:
            return in_complex(a.astype(np.result_type(a.dtype, np.complex64)))
    return result


def _with_error(
    result: Var, restored: Var, a: Var, order: int | str, power: int
) -> tuple[Var, Var]:
    """The result and its error estimate, as `disp=False` returns them until SciPy 1.18."""
    error = linalg.norm(restored - a, order) ** power / linalg.norm(a, order)
    return result, error.detach()


@rule_for(scipy.linalg.expm, "A")
def _expm(A: Var) -> Var:
    return linalg.expm(at_least(2, A))


@rule_for(scipy.linalg.logm, "A")
def _logm(A: Var, disp: bool = True) -> Any:
    a = square_matrices("logm", at_least(2, A))
    result = _real_or_complex(linalg.logm, a.astype(in_double(a.dtype)), linalg.logm)
    return result if disp else _with_error(result, linalg.expm(result), a, order=1, power=1)


@rule_for(scipy.linalg.sqrtm, "A")
def _sqrtm(A: Var, disp: bool = True, blocksize: int = 64) -> Any:
    a = square_matrices("sqrtm", A)
    # The logarithm puts every negative eigenvalue on SciPy's side of the branch cut.
    root = _real_or_complex(linalg.sqrtm, a, lambda x: linalg.expm(linalg.logm(x) / 2))
    return root if disp else _with_error(root, root @ root, a, order="fro", power=2)


@rule_for(scipy.linalg.fractional_matrix_power, "A")
def _fractional_matrix_power(A: Var, t: Any) -> Var:
    a = square_matrices("fractional_matrix_power", A)
    if not isinstance(t, Var) and t == int(t):
        return linalg.matrix_power(a, int(t))
    return linalg.expm(t * _logm(a))


rule_for(scipy.linalg.polar, "a")(linalg.polar)
