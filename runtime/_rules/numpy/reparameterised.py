"""Random draws as differentiable functions of their parameters, where shifting and scaling a
standard draw is not enough. The mathematics is here; random.py handles NumPy's arguments."""

from __future__ import annotations

import pickle
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ... import linalg
from ..._graph.alarms import Watch
from ..._graph.context import context
from ..._graph.engine import glue
from ..._graph.generators import SavedStates
from ..._graph.spec import Array
from ..._graph.var import Var
from ..._ops.lookups import Lookup
from ..estimates import exempt_from_differences

_EPS = np.finfo(float).eps
_TIED = 1e-8  # the relative gap between eigenvalues below which their vectors count as arbitrary
_NEARBY = 0.01  # a relative distance between shapes, larger than any step of the check
# The shape parameters that were drawn with, by checked call and by the generator's state.
_shapes_drawn: WeakKeyDictionary[Watch, dict[int, list[list[Array]]]] = WeakKeyDictionary()


def at_fixed_quantile(draws: Var, *shapes: Var) -> Any:
    """Draws of the gamma distribution (one shape) or the beta distribution (two), each of which
    moves with the shapes so that its distribution function stays the same.

    NumPy's samplers reject some candidates, so what they give at a fixed seed jumps with a shape,
    and its slope between the jumps is biased. This implicit derivative is not.
    """
    from .quantiles import at_fixed_probability  # importing SciPy is slow

    exempt_from_differences()
    return at_fixed_probability(draws.detach(), *shapes).astype(draws.dtype)


def shapes_to_draw_with(generator: Any, shapes: list[Array]) -> list[Array]:
    """The shape parameters to draw with. An extra run of the gradient check gets those of the call
    that it checks; any other run gets `shapes`.

    The check takes limits from points nearby, where it needs the same draws. But the least change
    of a shape can make the sampler reject another candidate, and at 1 it picks another algorithm.
    """
    watch = context.watch
    if watch is None or generator is None:
        return shapes
    state = hash(pickle.dumps(SavedStates([generator]).states[generator]))
    if not watch.is_extra:
        *_, outermost = watch.chain()
        _shapes_drawn.setdefault(outermost, {}).setdefault(state, []).append(shapes)
        return shapes

    def distance(others: list[Array]) -> float:
        if [x.shape for x in others] != [x.shape for x in shapes]:
            return np.inf
        return max(float(np.max(abs(x - y) / (1 + y), initial=0)) for x, y in zip(others, shapes))

    known = [each for call in list(_shapes_drawn.values()) for each in call.get(state, ())]
    nearest = min(known, key=distance, default=shapes)
    return nearest if distance(nearest) < _NEARBY else shapes


def is_definite(cov: Array) -> bool:
    """Whether `cov` is symmetric and positive definite, beyond rounding."""
    if not (np.isfinite(cov).all() and abs(cov - cov.T).max() <= 1e-7 * abs(cov).max()):
        return False
    spectrum = np.linalg.eigvalsh(cov)
    return bool(spectrum[0] > len(cov) * _EPS * spectrum[-1])


def _has_tie(cov: Array) -> bool:
    spectrum = np.linalg.eigvalsh(cov)
    return bool((np.diff(spectrum) <= _TIED * spectrum[1:] + 100 * _EPS * spectrum[-1]).any())


def spectral_factor(cov: Any, numpys: Any, is_descending: bool) -> Any:
    """The eigenvectors of `cov` times the roots of their eigenvalues. `numpys` is the value that
    NumPy finds for that, and gives the signs.

    This is the symmetric root of `cov` times the vectors. At tied eigenvalues the vectors have no
    derivative, and are held fixed: any orthogonal matrix there gives the right distribution.
    """
    has_tie = Lookup("has tied eigenvalues", _has_tie)([cov.detach()], (), np.dtype(bool))
    if glue.value(has_tie):
        exempt_from_differences()
    fixed = numpys / np.linalg.norm(numpys, axis=0)
    _, vectors = np.linalg.eigh(np.where(has_tie, np.diag(np.arange(1.0, len(cov) + 1)), cov))
    vectors = vectors[:, ::-1] if is_descending else vectors
    signs = np.where((vectors * fixed).sum(0) < 0, -1, 1)
    return linalg.funmh(cov, np.sqrt) @ np.where(has_tie, fixed, vectors * signs)
