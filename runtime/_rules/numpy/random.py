"""Rules that differentiate NumPy's random draws by their parameters. The values and the generator's
sequence stay NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._array.writes import store
from ..._graph.convert import as_var
from ..._graph.dispatch import F, when_active
from ..._graph.engine import glue
from ..._graph.refusals import LostGradientError
from ..._graph.sites import user_site
from ..._graph.spec import Array
from ..._graph.var import Var
from ..._ops.lookups import Lookup
from ..._program.barrier import barrier
from ..._tracer import calls, draws, errors, operands, ufunc_calls
from ...linalg._triangle import as_read
from ..estimates import with_derivatives_of
from ..scipy.arguments import real
from ..scipy.traces import require_values
from . import reparameterised


def _for_methods(*names: str) -> Callable[[F], F]:
    """Enter a rule by name, as importing `np.random` is slow."""
    return when_active(*(("numpy.random", name) for name in names))


def _as_array(value: Any) -> Any:
    return calls.call_library(np.asarray, value)


def _size(size: Any, *parameters: Any) -> Any:
    shape = np.broadcast_shapes(*(parameter.shape for parameter in parameters))
    if size is not None:
        return operands.plain("size", size)
    return shape or None  # which draws a number, where () would draw an array


def _stretched(standard: Any, scale: Any, shift: Any) -> Any:
    stretched = ufunc_calls.call(np.multiply, "__call__", scale, standard)
    return ufunc_calls.call(np.add, "__call__", shift, stretched)


@_for_methods("gumbel", "laplace", "logistic", "normal")
def _shifted(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = _as_array(loc), _as_array(scale)
    return _stretched(draw(0.0, 1.0, _size(size, loc, scale)), scale, loc)


@_for_methods("exponential", "rayleigh")
def _scaled(draw: Any, scale: Any = 1.0, size: Any = None) -> Any:
    scale = _as_array(scale)
    return _stretched(draw(1.0, _size(size, scale)), scale, 0.0)


@_for_methods("uniform")
def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _as_array(low), _as_array(high)
    width = ufunc_calls.call(np.subtract, "__call__", high, low)
    return _stretched(draw(0.0, 1.0, _size(size, low, high)), width, low)


@_for_methods("lognormal")
def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_shifted(lambda *given: np.log(draw(*given)), mean, sigma, size))


# ---- Draws with a shape parameter ----


def _shaped(name: str, draw: Any, shapes: list[Any], *rest: Any, unit: float = 1.0) -> Any:
    """`draw(*shapes, *rest)`, where `unit` times the draws and the shapes are those of a standard
    gamma or beta distribution."""
    rest = operands.plain(name, rest)
    if not operands.any_active(shapes):
        return draw(*shapes, *rest)
    parameters = [real(name, shape) for shape in shapes]
    # How many numbers the sampler takes from its generator depends on the shapes.
    fix = "draw beforehand, with an array of shapes"
    require_values(name, parameters, "a draw whose shape parameter varies", fix)
    given = [glue.value(x).copy() for x in parameters]
    drawn = draw(*reparameterised.shapes_to_draw_with(draws.generator_of(draw), given), *rest)
    values = as_var(drawn)
    moving = reparameterised.at_fixed_quantile(values * unit, *(x * unit for x in parameters))
    return operands.as_result(moving / unit, is_array=operands.is_instance(drawn, np.ndarray))


@_for_methods("standard_gamma")
def _standard_gamma(
    draw: Any, shape: Any, size: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    size = out.shape if size is None and out is not None else size
    rest = (size,) if dtype is None else (size, dtype)  # a RandomState takes no dtype
    result = _shaped("standard_gamma", draw, [shape], *rest)
    if out is None:
        return result
    store("standard_gamma", out, as_var(result))
    return out


@_for_methods("gamma")
def _gamma(draw: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    shape, scale = _as_array(shape), _as_array(scale)
    if not errors.holds(~(real("gamma", scale) < 0).any(), "the scale of gamma"):
        raise ValueError(f"gamma: at {user_site()}, scale < 0; give one that is not negative")
    size = _size(size, shape, scale)
    if size is not None:
        np.broadcast_to(operands.blank(scale), size)  # which raises if the scale does not fit
    return _stretched(_shaped("gamma", draw, [shape], 1.0, size), scale, 0.0)


@_for_methods("chisquare")
def _chisquare(draw: Any, df: Any, size: Any = None) -> Any:
    return _shaped("chisquare", draw, [df], size, unit=0.5)


@_for_methods("beta")
def _beta(draw: Any, a: Any, b: Any, size: Any = None) -> Any:
    return _shaped("beta", draw, [a, b], size)


# ---- The multivariate normal distribution ----

_NORMAL = "multivariate_normal"


def _numpys_factor(method: str, cov: Array) -> Array:
    """The matrix by which NumPy multiplies a column of standard normal draws."""
    if method == "eigh":
        spectrum, vectors = np.linalg.eigh(cov)
    else:
        left, spectrum, right = np.linalg.svd(cov)
        vectors = right.T if method == "legacy" else left
    factor: Array = vectors * np.sqrt(abs(spectrum))
    return factor


def _factor(method: str, cov: Any) -> Any:
    is_by_svd = method in ("legacy", "svd")  # the others read the lower triangle
    symmetric: Any = (cov + cov.T) / 2 if is_by_svd else as_read(_NORMAL, cov)
    if method == "cholesky":
        return np.linalg.cholesky(symmetric)
    value = Lookup(_NORMAL, partial(_numpys_factor, method))([cov.detach()], cov.shape, cov.dtype)
    return with_derivatives_of(reparameterised.spectral_factor(symmetric, value, is_by_svd), value)


def _not_definite(site: str, _: int) -> Exception:
    return LostGradientError(
        f"{_NORMAL}: at {site}, a covariance that is being differentiated must be symmetric and "
        "positive definite; multiply standard normal draws by a factor of it, or say .detach()"
    )


def _centred_normal(draw: Any, cov: Var, method: str) -> Any:
    """`draw(cov)` with its derivatives by `cov`. The draws must have a mean of zero."""
    if Lookup("is definite", reparameterised.is_definite)([cov.detach()], (), np.dtype(bool)):
        return as_var(draw(np.eye(len(cov)))) @ _factor(method, cov).T
    require_values(_NORMAL, [cov], "a singular covariance", "add a multiple of the identity")
    values = as_var(draw(glue.value(cov).copy()))  # with NumPy's warning or error
    return barrier(partial(_not_definite, user_site()), [cov], [values])[0]


@_for_methods(_NORMAL)
def _multivariate_normal(
    draw: Any, mean: Any, cov: Any, size: Any = None, *args: Any, **options: Any
) -> Any:
    centre, matrix = real(_NORMAL, mean), real(_NORMAL, cov)
    size, args, options = operands.plain(_NORMAL, (size, args, options))

    def centred(cov: Any) -> Any:
        return draw(np.zeros(centre.shape), cov, size, *args, **options)

    if not operands.any_active([cov]):
        return operands.as_result(centre + centred(cov))
    if centre.ndim != 1 or matrix.shape != (len(centre),) * 2:
        centred(np.zeros(matrix.shape))  # for NumPy's error
    is_legacy = isinstance(draws.generator_of(draw), np.random.RandomState)
    method = "legacy" if is_legacy else options.get("method", "svd")
    return operands.as_result(centre + _centred_normal(centred, matrix, method))
