"""The derivatives of a few eigenpairs of large operators, whichever solver has found them.

With `R = (dA - w dM) v`, a value changes by `u^H R`, where `u` is its left vector. In a Hermitian
problem that is known, so values need no solve. A vector changes by the solution of a bordered
system (see _deflation.py), which leaves out rotations within a tie, as the rules of linalg/ do.
These formulas are built of ops, so every order follows.

The rule holds the values as a diagonal matrix `W`, with `A V = M V W`. Its tangent has a full block
for each tie. So the span of a tie and the sum of its values are right at second order too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import linalg
from .._custom.numpy_code import numpy_code
from .._graph.alarms import SpecialPointError, note_one_triangle
from .._graph.convert import as_var
from .._graph.flags import flags
from .._graph.op import Derivatives
from .._graph.spec import Array, real_dtype
from .._graph.var import Var
from .._ops.elementwise import where
from .._ops.joining import concatenate
from .._ops.views import zeros_for
from .._program.custom import CustomRule, Given
from .._program.subgraph import ChecksCotangent, Linearised, or_zeros
from ..linalg._ties import noting_ties
from ._deflation import Deflation
from ._implicit import LinearSystem, solve
from ._pencil import FAULTS, Pencil, lengths


@dataclass(eq=False)
class _Bordered(LinearSystem):
    """The bordered systems of all pairs, one in each column, with `y` below `x`.

    The inputs are `W`, `V` and the pencil's inputs. The aids are the faults, the ties and the
    pencil's aids. A tangent is solved for all pairs, used or not, so that solve is not strict. Nor
    is the pullback of a pullback, which is a tangent again.
    """

    pencil: Pencil
    is_strict: bool

    def __post_init__(self) -> None:
        self.op = self.pencil.op

    def product(self, inputs: Sequence[Var], aids: Sequence[Var], x: Var) -> Var:
        (values, vectors, *operands), tied = inputs, aids[1]
        x, y = x[: len(vectors)], x[len(vectors) :]
        images, masses = self.pencil.products(operands, x)
        border = self.pencil.products(operands, vectors)[1]
        top = images - masses @ values + border @ where(tied, y, 0)
        overlaps = (border if self.pencil.is_hermitian else vectors).conj().T @ x
        return concatenate([top, where(tied, overlaps, y)])

    def prepare_adjoint(self, inputs: Sequence[Var], aids: Sequence[Var]) -> None:
        self.pencil.prepare_adjoint(inputs[2:], aids[2:])

    def for_derivative(self, is_reverse: bool) -> LinearSystem:
        return replace(self, is_strict=self.is_strict != is_reverse)

    def compute(self, inputs: list[Array], aids: list[Array], rhs: Array, adjoint: bool) -> Array:
        (values, vectors, *operands), (faults, tied, *others) = inputs, aids
        solution, n = np.zeros(rhs.shape, rhs.dtype), len(vectors)
        (sound,) = np.nonzero(faults == 0)
        if not (sound.size and rhs.any()):
            return solution
        operators = (self.pencil.a, self.pencil.m, self.pencil.inverse)
        numbers = values, vectors, rhs, *others[: self.pencil.has_shift]
        if not any(x and x.dtype.kind == "c" for x in operators) and all(
            np.isreal(x).all() for x in numbers
        ):
            # `eigs` gives real pairs a complex dtype, and real arithmetic is faster.
            values, vectors, rhs = values.real, vectors.real, rhs.real
            others = [x.real if i < self.pencil.has_shift else x for i, x in enumerate(others)]
        square = np.ix_(sound, sound)
        diagonal = values.diagonal().real if self.pencil.is_hermitian else values.diagonal()
        pairs = diagonal[sound], vectors.take(sound, 1), tied[square]
        deflation = Deflation(self.pencil, operands, others, *pairs, self.is_strict)
        is_adjoint = adjoint and not self.pencil.is_hermitian
        method = deflation.solve_adjoint if is_adjoint else deflation.solve
        solution[:n, sound], solution[n:][square] = method(rhs[:n].take(sound, 1), rhs[n:][square])
        return solution


class _Pairs(CustomRule, ChecksCotangent):
    """The rule of values and vectors. Its arguments are a scalar zero, then the pencil's inputs.
    It keeps the faults, the ties and the pencil's aids.

    Whether a derivative exists depends on which pairs are used and how, which `pull` checks. The
    zero's cotangent waits for those checks, so that forward mode can make them too.
    """

    label = "sparse eigenpairs"

    def __init__(self, pencil: Pencil) -> None:
        self.name, self.pencil = pencil.op, pencil

    def _solve(self, given: Given, x: Var, y: Var, adjoint: bool, is_strict: bool) -> Var:
        inputs = [*given.results, *given.arguments[1:]]
        system = _Bordered(self.pencil, is_strict)
        return solve(system, inputs, given.kept, concatenate([x, y]), adjoint)

    def _equations(self, given: Given, active: Sequence[Any], has_vectors: bool) -> Linearised:
        """The residuals, and the overlaps that stay fixed, as functions of the pencil's inputs."""
        values, vectors = given.results

        def equations(inputs: list[Var]) -> list[Var | None]:
            images, masses = self.pencil.products(inputs, vectors, symmetrise=has_vectors)
            overlaps = None
            if has_vectors and self.pencil.is_hermitian and self.pencil.m:
                overlaps = where(given.kept[1], vectors.conj().T @ masses * 0.5, 0)
            return [images - masses @ values, overlaps]

        return Linearised(equations, given.arguments[1:], active[1:])

    def _left_vectors(self, given: Given, weights: Var, is_strict: bool) -> Var:
        """`U @ weights`, where the left vectors `U` are scaled so that `U^H M V` is the
        identity."""
        vectors, tied = given.results[1], given.kept[1]
        if not self.pencil.is_hermitian:
            return self._solve(given, zeros_for(vectors), weights, True, is_strict)[: len(vectors)]
        masses = self.pencil.products(given.arguments[1:], vectors, symmetrise=False)[1]
        overlaps = where(tied, vectors.conj().T @ masses, 0).detach()  # which the rule keeps fixed
        left: Var = vectors @ linalg.solve(overlaps, weights)
        return left

    def _checked(self, given: Given, to_values: Var, to_vectors: Var | None) -> list[Var]:
        """An op that raises if the cotangents ask for a derivative that does not exist.

        Its results are the number 1, and which columns of `to_vectors` are mere rounding beside
        `to_values`.
        """
        pencil, is_checking = self.pencil, bool(flags.check_gradients)

        def forward(_: Any, data: dict[str, Any]) -> None:
            faults, tied, values, vectors, to_values, *to_vectors = data["inputs"]
            values = values.diagonal().real if pencil.is_hermitian else values.diagonal()
            is_used = np.any([x.any(axis=0) for x in (to_values, *to_vectors)], axis=0)
            for value, fault in zip(values[is_used], faults[is_used].astype(int)):
                if fault:
                    raise np.linalg.LinAlgError(
                        f"{pencil.op}: the pair of {value:.8g} has no derivative: {FAULTS[fault]}"
                    )
            one, is_rounding = data["outputs"]
            one[...], is_rounding[...] = 1, False
            for cotangent in to_vectors:
                rounding = (
                    100 * np.finfo(values.dtype).eps * tied @ abs(values * to_values.diagonal())
                )
                is_rounding[...] = lengths(cotangent) * lengths(vectors) < rounding
                if is_checking:
                    _require_invariance(pencil, values, vectors, cotangent * ~is_rounding, tied)

        faults, tied = given.kept[:2]
        cotangents = [to_values] if to_vectors is None else [to_values, to_vectors]
        inputs = [x.detach() for x in (faults, tied, *given.results, *cotangents)]
        dtypes = [real_dtype(to_values.dtype), bool]
        return numpy_code(
            [(), faults.shape], dtypes, inputs, forward, name=pencil.op, contiguous=False
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (values, vectors), (to_values, to_vectors) = given.results, cotangents
        n, tied = len(vectors), given.kept[1]
        one, is_rounding = self._checked(given, or_zeros([to_values], [values])[0], to_vectors)
        to_residuals, to_overlaps, waiting = zeros_for(vectors), None, one
        if to_values is not None:
            to_residuals = self._left_vectors(
                given, where(tied, to_values, 0) * one, is_strict=True
            )
            waiting = waiting if self.pencil.is_hermitian else to_residuals[0, 0]
        if to_vectors is not None:
            # A tie would magnify rounding. Such a cotangent becomes zero, but keeps its derivative.
            to_vectors = to_vectors - where(is_rounding, to_vectors.detach(), 0)
            to_vectors = noting_ties(to_vectors * one, tied.sum(axis=1) > 1, self.name)
            solution = self._solve(
                given, to_vectors, zeros_for(values), adjoint=True, is_strict=True
            )
            to_residuals, to_overlaps = to_residuals - solution[:n], -solution[n:]
            waiting = waiting + solution[0, 0]
        equations = self._equations(given, active, has_vectors=to_vectors is not None)
        return [abs(waiting.detach()), *equations.pull([to_residuals, to_overlaps])]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        (values, vectors), active = given.results, [t is not None for t in tangents]
        changes = self._equations(given, active, has_vectors=True).push(tangents[1:])
        residuals, overlaps = or_zeros(changes, [vectors, values])
        identity = as_var(np.eye(len(values), dtype=values.dtype))
        left = self._left_vectors(given, identity, is_strict=False)
        solution = self._solve(given, -residuals, -overlaps, adjoint=False, is_strict=False)
        return [where(given.kept[1], left.conj().T @ residuals, 0), solution[: len(vectors)]]

    def check(self, x: Var, cotangent: Var) -> Var:
        def forward(_: Any, data: dict[str, Any]) -> None:
            data["outputs"][0][...] = True

        return numpy_code((), np.dtype(bool), [cotangent.detach()], forward, name=self.name)


def _require_invariance(
    pencil: Pencil, values: Array, vectors: Array, cotangent: Array, tied: Array
) -> None:
    """Raise if the result changes as tied vectors turn into each other."""
    turning = vectors.conj().T @ cotangent
    if pencil.is_hermitian:  # they stay orthogonal
        turning = turning - turning.conj().T
    sizes = np.outer(lengths(vectors), lengths(cotangent))
    noise = max(float(np.finfo(values.dtype).eps) ** (1 / 3), 1e-2 * bool(pencil.tolerance))
    is_seen = tied & (abs(turning) > noise * (sizes + sizes.T)) & ~np.eye(len(values), dtype=bool)
    if is_seen.any():
        raise SpecialPointError(
            f"{pencil.op}: the result depends on single vectors within the tie at "
            f"{values[is_seen.any(axis=0)][0]:.8g}, which have no derivative; use all of the tie "
            "alike, as its projector does, or break the symmetry"
        )


def with_derivatives(
    pencil: Pencil, inputs: Sequence[Var], aids: Sequence[Var], values: Var, vectors: Var
) -> list[Var]:
    """Make computed eigenpairs differentiable in the pencil's inputs.

    The derivative keeps `v^H M v` fixed in a Hermitian problem, and otherwise the vectors' norms.
    It also keeps their phases fixed, which the solver's vectors do not, so the caller must fix the
    phases.
    """

    def forward(_: Any, data: dict[str, Any]) -> None:
        values, vectors, *operands = data["inputs"]
        with np.errstate(all="ignore"):
            for out, found in zip(data["outputs"], pencil.classify(operands, values, vectors)):
                out[...] = found

    k, real = len(values), real_dtype(values.dtype)
    constants = [x.detach() for x in (values, vectors, *inputs)]
    # The faults are floats, since `explain` takes an op with only integer results for a jump.
    faults, tied = numpy_code(
        [(k,), (k, k)], [real, bool], constants, forward, name=pencil.op, contiguous=False
    )
    zero = zeros_for(values.real[0])
    for x in inputs:
        if x.dtype.kind in "fc":
            zero = zero + x[None][:0].sum().real.astype(real)
    if pencil.is_hermitian:
        note_one_triangle()  # so that a check keeps a matrix Hermitian as it moves it
    kept = [faults, tied, *(x.detach() for x in aids)]
    matrix = where(np.eye(k, dtype=bool), values, 0).astype(vectors.dtype)
    matrix, vectors = _Pairs(pencil)([zero, *inputs], kept, [matrix, vectors])
    diagonal = matrix.diagonal()
    return [(diagonal.real if pencil.is_hermitian else diagonal).copy(), vectors]
