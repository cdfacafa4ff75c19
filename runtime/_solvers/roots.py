"""The public solvers `root` and `fixed_point`, whose results can be differentiated."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np

from .._graph import reads, tree
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var, VarLike, twin
from .._graph.wrapper import followed, require_callable, with_short_traceback
from .equation import Accuracy
from .iterations import find_fixed_point, find_root, scale_of
from .packing import Packing, pack
from .search import Functions, Outcome, Search
from .solution import attach_rule, require_square

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Function = Callable[[Any], Any]
Solver = Callable[[Function, Any], Any]
Leaf: TypeAlias = "complex | np.generic | Array | Var"  # a list is a pytree here
Key = TypeVar("Key")
Nest = TypeVar("Nest", bound="Sequence[Any] | Mapping[Any, Any] | DataclassInstance")


def _floating(op: str, leaf: Any) -> Var:
    var = as_var(leaf, op)
    return twin(var) if var._handle.spec.is_inexact else var.astype(float)


def _leaves_like(op: str, what: str, guess: Any, nest: Any) -> list[Any]:
    """The leaves of `nest` in the order of the guess's leaves, whose shapes they must have."""
    leaves = tree.match(op, what, guess, nest)
    for path, model, leaf in zip(tree.paths(guess, "guess"), tree.leaves(guess), leaves):
        if np.shape(leaf) != model.shape:
            raise ValueError(
                f"{op}: {what} has shape {np.shape(leaf)} where {path} has {model.shape}; give "
                "both one shape"
            )
    return leaves


def _change(f: Function, x: Any) -> Any:
    images = _leaves_like("fixed_point", "the result of f", x, f(x))
    return tree.refill(x, (image - leaf for image, leaf in zip(images, tree.leaves(x))))


def _default_solver(op: str, f: Function, guess: Any) -> Any:
    packing, is_root = Packing(guess), op == "root"

    def of_vector(vector: Array) -> Array:
        x = packing.unpack(vector)
        residual: Array = pack(f(x) if is_root else _change(f, x), packing.dtype)
        require_square(op, residual.size, vector.size)
        return residual

    with np.errstate(all="ignore"):
        find = find_root if is_root else find_fixed_point
        start = pack(guess, packing.dtype)
        vector, converged = find(of_vector, start, scale_of(start))
    if not converged:
        raise RuntimeError(
            f"{op}: the default solver did not converge; give a better guess, or a solver="
        )
    return packing.unpack(vector)


def _run(op: str, solver: Solver, functions: Functions, guess: Any) -> Outcome:
    def typed(model: Any, leaf: Any) -> Any:
        if isinstance(leaf, Var) and reads.is_traced(leaf):
            raise TypeError(
                f"{op}: the solver captured a value that vmap, compile or a loop is tracing; let "
                "it work from f and the guess alone"
            )
        value = glue.value(leaf) if isinstance(leaf, Var) else leaf
        array = np.asarray(value).astype(model.dtype, casting="same_kind")
        return array if isinstance(model, np.ndarray) else array[()]

    returned = solver(functions["f"], tree.map_leaves(lambda leaf: leaf.copy(), guess))
    leaves = _leaves_like(op, "the solver's result", guess, returned)
    return Outcome(tree.refill(guess, map(typed, tree.leaves(guess), leaves)))


def _solve(op: str, f: Function, guess: Any, solver: Solver | None) -> Any:
    f = followed(op, f)
    if solver is None:
        solver = functools.partial(_default_solver, op)
    require_callable(op, solver)
    guess = tree.map_leaves(functools.partial(_floating, op), guess)
    if not any(leaf.size for leaf in tree.leaves(guess)):
        raise ValueError(f"{op}: the guess holds no number; pass a number, an array or a nest")

    def on_vars(x: Any) -> Any:
        return f(tree.map_leaves(functools.partial(_floating, op), x))

    search = Search(op, functools.partial(_run, op, solver), {"f": on_vars}, guess)
    outcome = search.run_now(placeholder=Outcome(search.plain_settings()))
    residual = on_vars if op == "root" else functools.partial(_change, on_vars)
    eps = float(np.finfo(Packing(outcome.x).dtype).eps)
    scale = scale_of(pack(search.plain_settings(), float))
    accuracy = Accuracy(absolute=eps**0.5 * scale + eps**0.75, relative=eps**0.25)
    return attach_rule(search, outcome, residual, accuracy).x


@overload
def root(f: Callable[[Var], VarLike], guess: Leaf, solver: Solver | None = None) -> Var: ...
@overload
def root(f: Function, guess: Leaf, solver: Solver | None = None) -> Var: ...
@overload
def root(f: Function, guess: Sequence[Leaf], solver: Solver | None = None) -> Sequence[Var]: ...
@overload
def root(
    f: Function, guess: Mapping[Key, Leaf], solver: Solver | None = None
) -> dict[Key, Var]: ...
@overload
def root(f: Function, guess: Nest, solver: Solver | None = None) -> Nest: ...
@with_short_traceback
def root(f: Function, guess: Any, solver: Solver | None = None) -> Any:
    """Solve `f(x) == 0` near `guess`, differentiably in the Vars that `f` captures.

    `guess` is a number, an array or a pytree of them, and `f` returns as many numbers as it gets.
    `solver(f, guess)` may be any code that returns the solution: it gets plain arrays, and a
    function of plain arrays. Derivatives come from the implicit function theorem, and raise if the
    solver has not converged or the Jacobian is singular.
    """
    return _solve("root", f, guess, solver)


@overload
def fixed_point(f: Callable[[Var], VarLike], guess: Leaf, solver: Solver | None = None) -> Var: ...
@overload
def fixed_point(f: Function, guess: Leaf, solver: Solver | None = None) -> Var: ...
@overload
def fixed_point(
    f: Function, guess: Sequence[Leaf], solver: Solver | None = None
) -> Sequence[Var]: ...
@overload
def fixed_point(
    f: Function, guess: Mapping[Key, Leaf], solver: Solver | None = None
) -> dict[Key, Var]: ...
@overload
def fixed_point(f: Function, guess: Nest, solver: Solver | None = None) -> Nest: ...
@with_short_traceback
def fixed_point(f: Function, guess: Any, solver: Solver | None = None) -> Any:
    """Solve `f(x) == x` from `guess`, differentiably in the Vars that `f` captures.

    This is `root` of `f(x) - x`, except that `solver(f, guess)` gets `f` itself, and that the
    default solver starts by iterating `f`.
    """
    return _solve("fixed_point", f, guess, solver)
