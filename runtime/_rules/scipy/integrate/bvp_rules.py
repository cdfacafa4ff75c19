"""`solve_bvp`. SciPy finds the values, and a solve on a finer mesh gives their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate
from scipy.interpolate import PPoly

from .... import linalg
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.sites import user_site
from ...._graph.spec import Array, DType
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._program.barrier import barrier
from ...._tracer import operands
from ...._tracer.operands import as_result
from ...._tracer.registry import callee
from ..arguments import arguments_of
from ..traces import require_values
from .bvp_collocation import OP, NoGradientError, Problem, Solved, quintics, record
from .bvp_mesh import FEWEST_INTERVALS, solve_for_derivatives
from .deferred import unchecked
from .following import plain_result
from .recorder import to_var

_FUNCTIONS = ("fun", "bc", "fun_jac", "bc_jac")


def _numbers(value: Any) -> Any:
    """`value` with each active part replaced by a copy of its current numbers."""
    return operands.map_active(lambda x: glue.value(x._as_var()).copy(), operands.unpacked(value))


def _on_numbers(function: Any) -> Callable[..., Any]:
    followed = callee(function)
    return lambda *args: _numbers(followed(*(x.copy() for x in args)))


def _by_scipy(given: dict[str, Any], wrap: Callable[[Any], Any]) -> Any:
    functions = {name: wrap(given[name]) for name in _FUNCTIONS if given[name] is not None}
    others = {name: _numbers(x) for name, x in given.items() if name not in functions}
    return integrate.solve_bvp(**functions, **others)


def _as_constant(given: dict[str, Any], watched: Callable[[Any], Any]) -> Any:
    """Solve with SciPy, then call `fun` between SciPy's nodes, in case it uses an input only
    there."""
    result = _by_scipy(given, watched)
    if result.success:
        x = np.linspace(result.x[0], result.x[-1], 4 * FEWEST_INTERVALS + 1)
        watched(given["fun"])(x, result.sol(x), *() if result.p is None else [result.p.copy()])
    return result


# ---- The problem in real numbers. Imaginary parts follow the real ones along the first axis. ----


def _as_real(x: Any) -> Any:
    return np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x


def _from_real(x: Any, dtype: DType) -> Any:
    return x[: len(x) // 2] + 1j * x[len(x) // 2 :] if dtype.kind == "c" else x


def _parameters(result: Any) -> Array:
    return np.asarray(_as_real(np.zeros(0) if result.p is None else result.p))


def _problem(given: dict[str, Any], result: Any) -> Problem:
    dtype, (start, end) = result.y.dtype, result.x[[0, -1]]
    shifts = None  # how far the two ends move: zero, but with derivatives
    if operands.any_active([operands.unpacked(given["x"])]):
        ends = to_var(OP, given["x"]).astype(float)
        # In units of the domain's length, which is the scale on which the mesh tests them.
        shifts = [(ends[i] - place) / (end - start) for i, place in ((0, start), (-1, end))]
    # S y(a) must stay 0, so the mesh tests only those changes of S that keep it so.
    irregular: Any = None
    if given["S"] is not None:
        whole, first = as_var(to_var(OP, given["S"]), OP, dtype), result.y[:, :1]
        onto_start = first @ np.linalg.pinv(np.nan_to_num(first))
        irregular = whole @ onto_start

    def mesh(nodes: Array) -> Any:
        if shifts is None:
            return nodes
        return nodes + shifts[0] * (end - nodes) + shifts[1] * (nodes - start)

    def call(name: str, *args: Any, p: Var) -> Var:
        args = args if result.p is None else (*args, _from_real(p, dtype))
        own = [as_result(x, is_array=True) if type(x) is Var else x.copy() for x in args]
        return as_var(to_var(OP, callee(given[name])(*own)), OP, dtype)

    def slopes(x: Any, y: Var, p: Var, is_from_start: bool) -> Any:
        y = _from_real(y, dtype)
        f = call("fun", x, y, p=p)
        if irregular is None:
            return _as_real(f)
        s, skipped = whole - whole @ onto_start + irregular, int(is_from_start)
        inner = f[:, skipped:] + s @ y[:, skipped:] / (x[skipped:] - mesh(start))
        if is_from_start:  # where S y / (x - a) tends to S y'
            inner = concatenate([linalg.pinv(np.eye(len(s)) - s) @ f[:, :1], inner], 1)
        return _as_real(inner)

    def conditions(ya: Var, yb: Var, p: Var) -> Any:
        return _as_real(call("bc", _from_real(ya, dtype), _from_real(yb, dtype), p=p))

    n, k = len(_as_real(result.y)), len(_parameters(result))
    return Problem(n, k, mesh, slopes, conditions, irregular)


# ---- The result ----


def _with_derivatives(value: Any, like: Any) -> Any:
    """`value`, with the derivatives of `like`."""
    like = to_var(OP, like)
    return as_result(to_var(OP, value).detach() + (like - like.detach()), is_array=True)


def _spline(c: Any, x: Any) -> Any:
    """From coefficients by power, interval and component, as `solve_bvp` makes it."""
    own = [as_result(part, is_array=True) if type(part) is Var else part for part in (c, x)]
    return callee(PPoly.construct_fast)(*own, True, 1)


class Solution:
    """The `sol` of a result. Its values are those of SciPy's spline. Its derivatives are those of a
    spline on the finer mesh, which SciPy's coefficients could not represent."""

    def __init__(self, values: PPoly, derivatives: PPoly, fields: Callable[..., Any]) -> None:
        self._values, self._derivatives, self._fields = values, derivatives, fields

    def _joined(self, method: str, *args: Any, **kwargs: Any) -> Any:
        splines = self._values, self._derivatives
        return _with_derivatives(*(callee(getattr(s, method))(*args, **kwargs) for s in splines))

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        return self._joined("__call__", x, nu, extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        return self._joined("integrate", a, b, extrapolate)

    def derivative(self, nu: int = 1) -> Solution:
        values = self._values.derivative(nu)
        fields = functools.partial(self._fields, values=values)
        return Solution(values, callee(self._derivatives.derivative)(nu), fields)

    def antiderivative(self, nu: int = 1) -> Solution:
        return self.derivative(-nu)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._fields(name)


def _field(name: str, values: PPoly, x: Any, blocked: Callable[[Array], Any]) -> Any:
    """An attribute of `sol` that `Solution` lacks. A gradient through the coefficients raises."""
    return callee(getattr)(_spline(blocked(values.c), x), name)


def _moving_nodes(initial: Any, nodes: Array) -> Any:
    """SciPy's nodes, each at a fixed fraction of an interval of the initial mesh."""
    if not operands.any_active([operands.unpacked(initial)]):
        return nodes
    initial = to_var(OP, initial).astype(float)
    return _with_derivatives(nodes, np.interp(nodes, glue.value(initial), initial))


def _refusal(site: str, kind: type[Exception], cause: str, fix: str) -> Exception:
    return kind(f"{OP}: at {site} there is no gradient, because {cause}; {fix}")


def _blocking(sources: Sequence[Var], make_error: Callable[[], Exception]) -> Any:
    def blocked(value: Array) -> Any:
        return as_result(
            barrier(lambda _: make_error(), sources, [as_var(value)])[0], is_array=True
        )

    return blocked


def _give_derivatives(result: Any, problem: Problem, solved: Solved, blocked: Any) -> None:
    unknowns = solved.equations.solution(solved.captures, solved.unknowns)
    samples = solved.equations.evaluate([*solved.captures, unknowns]).samples
    y, p, samples = (_from_real(x, result.y.dtype) for x in (*problem.unpack(unknowns), samples))
    nodes = problem.mesh(solved.equations.nodes)
    fine = _spline(quintics(nodes, y, samples), nodes)
    result.y = _with_derivatives(result.y, callee(fine)(result.x))
    result.yp = _with_derivatives(result.yp, callee(fine)(result.x, 1))
    result.p = None if result.p is None else _with_derivatives(result.p, p)
    fields = functools.partial(_field, values=result.sol, x=result.x, blocked=blocked)
    result.sol = Solution(result.sol, fine, fields)


@instead_of(integrate.solve_bvp)
def _solve_bvp(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(integrate.solve_bvp, args, kwargs)
    arrays = [operands.unpacked(x) for name, x in given.items() if name not in _FUNCTIONS]
    result = plain_result(functools.partial(_as_constant, given), arrays, OP, None, ())
    if result is not NotImplemented:
        return result
    with unchecked():
        result = _by_scipy(given, _on_numbers)
    problem, p, nodes = _problem(given, result), _parameters(result), result.x
    refusal, failure = functools.partial(_refusal, user_site()), None
    try:
        if not result.success:
            cause = f"the solve failed ({result.message.rstrip('.')})"
            raise NoGradientError(np.linalg.LinAlgError, cause, "check `success` first")
        spline, tol = result.sol, _numbers(given["tol"])
        with unchecked(), np.errstate(all="ignore"):
            solved = solve_for_derivatives(
                problem, nodes, lambda x: _as_real(spline(x)), p, tol, refusal
            )
        sources = solved.captures
    except NoGradientError as error:
        failure = error.args
        with np.errstate(all="ignore"):
            _, sources = record(problem, nodes, np.append(_as_real(result.y).T, p))
    inputs = [to_var(OP, x) for x in arrays if operands.any_active([x])]
    what, fix = "a mesh whose size depends on values", "call it in a Python loop"
    require_values(OP, [*sources, *inputs], what, fix)

    result.x = _moving_nodes(given["x"], nodes)
    cause = "rms_residuals and sol.c belong to SciPy's own mesh"
    by_product = NotImplementedError, cause, "use y, yp, p or sol(x), or say .detach()"
    blocked = _blocking(sources, functools.partial(refusal, *failure or by_product))
    result.rms_residuals = blocked(result.rms_residuals)
    if failure is None:
        _give_derivatives(result, problem, solved, blocked)
    else:
        result.y, result.yp = blocked(result.y), blocked(result.yp)
        result.p = None if result.p is None else blocked(result.p)
        result.sol = _spline(blocked(result.sol.c), result.x)
    return result
