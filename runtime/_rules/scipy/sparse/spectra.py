"""`eigsh`, `eigs`, `svds` and `lobpcg`. SciPy finds the pairs, in an op, and they then get the
derivatives of sparse/_eigenpairs.py."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg as spla

from ...._custom.numpy_code import numpy_code
from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import follow
from ...._graph.generators import is_generator
from ...._graph.refusals import LostGradientError
from ...._graph.spec import Array, Dims, DType, real_dtype
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take_along_axis
from ...._ops.joining import concatenate
from ...._program.barrier import barrier
from ...._tracer import registry
from ...._tracer.operands import lower, shown
from ....linalg._signs import _NEARLY_LARGEST
from ....sparse._eigenpairs import with_derivatives
from ....sparse._matrix_free import as_operator, as_preconditioner, square_operator
from ....sparse._operators import Bound, Operator, adjoint_of, inexact
from ....sparse._pencil import Pencil, dots, is_explicit
from ..arguments import arguments_of
from ..traces import require_values, run_lazily
from .matrices import computed, enter_iteration, holds_input

Options = dict[str, Any]
_SEEDS = ("rng", "random_state")  # what releases of SciPy call the generator
_OF_LOBPCG = 1e-8  # stands in for the relative tolerance of `lobpcg`, which is well above rounding


# ---- What all four share ----


def _run(
    op: str,
    search: Callable[..., Sequence[Array]],
    groups: Sequence[Sequence[Var]],
    *types: tuple[Dims, DType],
) -> list[Var]:
    """A callback op without a gradient, which calls `search` with arrays for each list of Vars."""
    sizes = list(map(len, groups))

    def forward(_: Any, data: dict[str, Any]) -> None:
        arrays = iter(data["inputs"])
        found = search(*([next(arrays) for _ in range(size)] for size in sizes))
        for out, result in zip(data["outputs"], found):
            out[...] = result

    shapes, dtypes = map(list, zip(*types))
    results = numpy_code(shapes, dtypes, [x.detach() for g in groups for x in g], forward, name=op)
    computed(results[0])
    return results


def _optional(op: str, value: Any) -> list[Var]:
    value = np.asarray(value) if isinstance(value, np.matrix) else value
    return [] if value is None else [as_var(lower(value), op)]


def _take_start(op: str, options: Options) -> tuple[list[Var], bool]:
    """Remove `v0` from the options, and say whether the user chose the start or a seed. If not, the
    seed is fixed, so that the check and a replay find the same vectors as the call."""
    start = _optional(op, options.pop("v0"))
    names = [name for name in _SEEDS if name in options]
    seeds = {name: seed for name in names if (seed := options.pop(name)) is not None}
    if any(map(is_generator, seeds.values())):
        run_lazily()  # as a replay would not draw from it
    options.update(seeds or dict.fromkeys(names[:1], 0))
    return start, bool(start or seeds)


def _phases(vectors: Var, keeps_signs: bool) -> Var | float:
    """For each column, the factor that makes the first of its largest entries real. Unless it
    `keeps_signs`, that entry also becomes positive."""
    if keeps_signs and vectors.dtype.kind == "f":
        return 1.0
    sizes = abs(vectors.detach()).T.copy()
    is_largest = sizes >= _NEARLY_LARGEST * sizes.max(axis=1, keepdims=True)
    anchors = take_along_axis(vectors, np.argmax(is_largest, axis=1)[None], 0)
    signs = where(anchors.real < 0, -1, 1).astype(sizes.dtype)
    if vectors.dtype.kind == "f":
        return signs
    return anchors.conj() / abs(anchors) * (signs if keeps_signs else 1)


def _holding_fixed(vectors: Var, squares: Var) -> Var:
    """The vectors with unchanged values, and derivatives that hold their quadratic `squares`
    fixed."""
    return vectors * as_var(np.sqrt(squares.detach() / squares))


def _through_scipy(function: Any, args: Any, kwargs: Options) -> Any:
    """Follow SciPy's Python, which raises, or hands a small dense problem to `scipy.linalg`."""
    with reads.following(True):
        return registry.followed(function)(*args, **kwargs)


# ---- ARPACK ----


def _fixed_start(size: int, dtype: DType) -> Array:
    return np.random.default_rng(0).uniform(-1, 1, size).astype(dtype, copy=False)


def _in_order_of_values_alone(values: Array, which: str) -> Array:
    """Without vectors and without a shift, a real `eigsh` puts the most wanted values last."""
    keys = {"LM": abs(values), "SM": -abs(values), "SA": -values}
    return np.argsort(keys.get(which, values), kind="stable")


def _vectors_for(values: Array, search: Callable[..., Any], is_real: bool, most: int) -> Array:
    """The eigenvectors for `values`, which `eigs` found without vectors. Asked for vectors, it uses
    another order, and may pick the other half of a conjugate pair that `k` splits."""
    for k in range(len(values), min(len(values) + 1, most) + 1):
        found, vectors = search(k=k, return_eigenvectors=True)
        is_single = is_real & ~np.isin(found.conj(), found)
        found = np.append(found, found[is_single].conj())
        vectors = np.hstack([vectors, vectors[:, is_single].conj()])
        distances = abs(values[:, None] - found)
        rows, chosen = scipy.optimize.linear_sum_assignment(distances)
        if distances[rows, chosen].max() <= 1e-6 * abs(values).max():
            break
    return np.asarray(vectors[:, chosen])


def _purified(pencil: Pencil, inputs: list[Array], aids: list[Array], vectors: Array) -> Array:
    """The vectors after one more step of inverse iteration. That removes the huge errors which
    ARPACK may leave at unknowns without mass, and which do not show in the eigenvalues."""
    a, m = pencil.on_arrays(inputs)
    if not is_explicit(m) or m.diagonal().all() or not (is_explicit(a) or pencil.inverse):
        return vectors
    inverse, _ = pencil.preconditioner(a, m, aids, lambda shift: shift)
    images = inverse(m @ vectors)
    overlaps = dots(m @ vectors, images) / dots(m @ vectors, vectors)
    return np.asarray(images / overlaps)


def _arpack(function: Any, *args: Any, **kwargs: Any) -> Any:
    op, options = function.__name__, arguments_of(function, args, kwargs)
    is_hermitian, k = op == "eigsh", operator.index(options["k"])
    matrix, mass, shift = options.pop("A"), options.pop("M"), _optional(op, options.pop("sigma"))
    a = square_operator(op, matrix, is_hermitian)
    n, is_real = a.operator.shape[0], a.operator.dtype.kind == "f"
    is_lanczos = is_hermitian and is_real  # SciPy passes a complex `eigsh` on to `eigs`
    most = n - 1 if is_lanczos else n - 2
    if not 0 < k <= most or (mass is not None and mass.shape != (n, n)):
        return _through_scipy(function, args, kwargs)

    m = None if mass is None else square_operator(op, mass, is_hermitian)
    pencil = Pencil(op, a, m, is_hermitian)
    inputs, aids = a.inputs + (m.inputs if m else []), shift.copy()
    inverse_name = "OPinv" if shift else "Minv"
    if (inverse := options.pop(inverse_name)) is not None:
        pencil.inverse, captured = square_operator(op, inverse, is_hermitian)
        aids += captured
    start, is_seeded = _take_start(op, options)
    options = shown(options)
    pencil.has_shift, pencil.tolerance = bool(shift), max(float(options["tol"]), 0.0)
    has_vectors = options.pop("return_eigenvectors")

    def search(inputs: list[Array], aids: list[Array], start: list[Array], **changes: Any) -> Any:
        a, m = pencil.on_arrays(inputs)
        v0 = start[0].copy() if start else None if is_seeded else _fixed_start(n, a.dtype)
        sigma = aids[0].item() if pencil.has_shift else None
        given = {inverse_name: pencil.users_inverse(aids), **options, **changes}
        return function(a, M=m, sigma=sigma, v0=v0, **given)

    def pairs(*groups: list[Array]) -> Any:
        values, vectors = search(*groups)
        if pencil.has_shift and pencil.m and options.get("mode") != "buckling":
            vectors = _purified(pencil, groups[0], groups[1], vectors)
        if has_vectors or pencil.has_shift:
            return values, vectors
        order = _in_order_of_values_alone(values, options["which"])
        return values[order], vectors[:, order]

    def vectors_alone(values: list[Array], *groups: list[Array]) -> list[Array]:
        return [_vectors_for(values[0], functools.partial(search, *groups), is_real, most)]

    dtype = a.operator.dtype if is_hermitian else np.result_type(a.operator.dtype, np.complex64)
    groups, types = (
        [inputs, aids, start],
        [((k,), real_dtype(dtype) if is_hermitian else dtype), ((n, k), dtype)],
    )
    if has_vectors or is_lanczos:
        values, vectors = _run(op, pairs, groups, *types)
    else:
        (values,) = _run(op, lambda *x: [search(*x, return_eigenvectors=False)], groups, types[0])
        (vectors,) = _run(op, vectors_alone, [[values], *groups], types[1])
    values, vectors = with_derivatives(pencil, inputs, aids, values, vectors)
    if not has_vectors:
        return values
    if shift and options.get("mode") == "buckling":  # which normalises by A
        vectors = _holding_fixed(vectors, values)
    elif not is_hermitian:
        masses = pencil.products(inputs, vectors)[1]
        vectors = _holding_fixed(vectors, (vectors.conj() * masses).sum(axis=0).real)
    return values, vectors * _phases(vectors, is_seeded)


# ---- svds ----


class _Dilation(Operator):
    """`[[0, A], [A^H, 0]]`, which has each singular value of `A` as an eigenvalue. Its vector is
    the left singular vector above the right one."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.op, (sum(inner.shape),) * 2, inner.dtype)
        self.inner = inner

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        a, m = self.inner.on_arrays(inputs), self.inner.shape[0]
        adjoint = adjoint_of(a)

        def multiply(x: Array) -> Array:
            return np.concatenate([a @ x[m:], adjoint @ x[:m]])

        return spla.LinearOperator(self.shape, multiply, matmat=multiply, dtype=self.dtype)

    def product(self, inputs: Sequence[Var], x: Var) -> Var:
        inner, m = self.inner, self.inner.shape[0]
        return concatenate([inner.product(inputs, x[m:]), inner.adjoint_product(inputs, x[:m])])

    hermitian_product = product


def _svds(*args: Any, **kwargs: Any) -> Any:
    options = arguments_of(spla.svds, args, kwargs)
    a, inputs = as_operator("svds", options.pop("A"))
    (m, n), k, wanted = a.shape, int(options["k"]), options.pop("return_singular_vectors")
    if wanted not in (True, False, "u", "vh") or not 0 < k <= min(m, n):
        raise ValueError(
            f"svds: k={k} and return_singular_vectors={wanted!r} do not suit shape {a.shape}; pass "
            "0 < k < min(A.shape), and True, False, 'u' or 'vh'"
        )
    start, is_seeded = _take_start("svds", options)
    options = shown(options)
    a.prepare_adjoint(inputs)

    def search(inputs: list[Array], start: list[Array]) -> Any:
        u, s, vh = spla.svds(a.on_arrays(inputs), v0=start[0].copy() if start else None, **options)
        return s, np.concatenate([u, vh.conj().T])

    pencil = Pencil("svds", Bound(_Dilation(a), inputs), None, is_hermitian=True)
    pencil.tolerance = float(options["tol"]) or (
        _OF_LOBPCG if options["solver"] == "lobpcg" else 0.0
    )
    pencil.residual_limits = 0.0, max(10 * pencil.tolerance, float(np.finfo(a.dtype).eps) ** 0.25)
    types = ((k,), real_dtype(a.dtype)), ((m + n, k), a.dtype)
    s, vectors = with_derivatives(
        pencil, inputs, [], *_run("svds", search, [inputs, start], *types)
    )
    if not wanted:
        return s
    vectors = vectors * _phases(vectors[m:], is_seeded)
    u, vh = vectors[:m].copy(), vectors[m:].conj().T.copy()
    return None if wanted == "vh" else u, s, None if wanted == "u" else vh


# ---- lobpcg ----


class _OfBlocks:
    """An operator for a function of blocks of columns, which `lobpcg` accepts in place of one."""

    def __init__(self, function: Any, x: Any) -> None:
        self.shape, self.dtype = (len(x), len(x)), inexact(x.dtype)
        self.matvec = lambda vector: follow(function)(vector[:, None])[:, 0]


def _as_operators(options: Options) -> list[Any]:
    """The A, B and M of `lobpcg`."""
    given = [options[name] for name in "ABM"]
    is_function = [callable(x) and not hasattr(x, "matvec") for x in given]
    return [_OfBlocks(x, options["X"]) if on else x for x, on in zip(given, is_function)]


def _lobpcg_holds_input(*args: Any, **kwargs: Any) -> bool:
    options = arguments_of(spla.lobpcg, args, kwargs)
    return holds_input(*_as_operators(options), options["X"], options["Y"])


def _no_derivative_of_history(position: int) -> Exception:
    return LostGradientError("lobpcg: its histories have no derivative; use the values it returns")


def _lobpcg(*args: Any, **kwargs: Any) -> Any:
    op, options = "lobpcg", arguments_of(spla.lobpcg, args, kwargs)
    matrix, mass, inverse = _as_operators(options)
    starts = [*_optional(op, options["X"]), *_optional(op, options["Y"])]
    options = shown(
        {name: x for name, x in options.items() if name not in ("A", "B", "M", "X", "Y")}
    )
    a = square_operator(op, matrix, is_hermitian=True)
    m = None if mass is None else square_operator(op, mass, is_hermitian=True)
    n, inputs = a.operator.shape[0], a.inputs + (m.inputs if m else [])
    if not starts or starts[0].ndim != 2 or len(starts[0]) != n:
        raise ValueError(f"lobpcg: X does not fit the matrix; pass an array of shape ({n}, k)")
    pencil, aids = Pencil(op, a, m, is_hermitian=True), list[Var]()
    dtype = inexact(starts[0].dtype, *(x.operator.dtype for x in (a, m) if x))
    if inverse is not None:
        pencil.inverse, aids = as_preconditioner(op, inverse, dtype)
    usual = n * float(np.finfo(inexact(starts[0].dtype)).eps) ** 0.5  # SciPy's default tolerance
    pencil.residual_limits = max(10 * (options["tol"] or 0), usual), 0.0
    pencil.tolerance, pencil.factorises_m = _OF_LOBPCG, False
    histories: list[Any] = []
    if options["retLambdaHistory"] or options["retResidualNormsHistory"]:
        require_values(op, [*inputs, *aids, *starts], "a history", "leave it out")

    def search(inputs: list[Array], aids: list[Array], starts: list[Array]) -> Any:
        (a, b), (x, *y) = pencil.on_arrays(inputs), map(np.copy, starts)
        found = spla.lobpcg(a, x, b, pencil.users_inverse(aids), *y, **options)
        histories[:] = found[2:]
        return found[:2]

    k = min(starts[0]._dims[1], n)
    found = _run(op, search, [inputs, aids, starts], ((k,), real_dtype(dtype)), ((n, k), dtype))
    values, vectors = with_derivatives(pencil, inputs, aids, *found)
    guarded = (barrier(_no_derivative_of_history, inputs, list(map(as_var, x))) for x in histories)
    return values, vectors * _phases(vectors, keeps_signs=True), *guarded


enter_iteration(spla.eigsh, functools.partial(_arpack, spla.eigsh))
enter_iteration(spla.eigs, functools.partial(_arpack, spla.eigs))
enter_iteration(spla.svds, _svds)
enter_iteration(spla.lobpcg, _lobpcg, _lobpcg_holds_input)
