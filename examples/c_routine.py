"""A C routine as an op, through cffi, with its tests. Copy this file to wrap compiled code.

The routine is a leaky integrator, `y[i] = decay * y[i - 1] + x[i]`. Run this file as a script, or
with pytest. It needs a C compiler, and setuptools for cffi to drive it.
"""

import functools
import importlib.util
import tempfile
from typing import Any

import cffi
import numpy as np
import scipy.signal

import hatchgrad as jt

DECLARATIONS = """
void integrate(size_t n, const double *x, double decay, double *y);
double integrate_adjoint(size_t n, const double *y, double decay, const double *dy, double *dx);
"""
SOURCE = """
void integrate(size_t n, const double *x, double decay, double *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = (i ? decay * y[i - 1] : 0) + x[i];
}

/* Fills the gradient by x, and returns that by decay. */
double integrate_adjoint(size_t n, const double *y, double decay, const double *dy, double *dx)
{
    double by_decay = 0;
    for (size_t i = n; i-- > 0;) {
        dx[i] = (i + 1 < n ? decay * dx[i + 1] : 0) + dy[i];
        by_decay += i ? dx[i] * y[i - 1] : 0;
    }
    return by_decay;
}
"""


@functools.cache
def compiled() -> Any:
    """The extension module. A package would build it once, when it is installed."""
    builder = cffi.FFI()
    builder.cdef(DECLARATIONS)
    builder.set_source("_integrator", SOURCE)
    with tempfile.TemporaryDirectory() as folder:
        spec = importlib.util.spec_from_file_location("_integrator", builder.compile(folder))
        assert spec is not None
        return importlib.util.module_from_spec(spec)


def pointer(array: Any) -> Any:
    """A C pointer to an array's data. Callbacks get C-contiguous, aligned arrays, so it is safe."""
    return compiled().ffi.from_buffer("double[]", array)


def forward_code(np: Any, data: dict[str, Any]) -> None:
    (x, decay), (y,) = data["inputs"], data["outputs"]
    compiled().lib.integrate(len(x), pointer(x), float(decay), pointer(y))


def vjp_code(np: Any, data: dict[str, Any]) -> None:
    (y,), (dy,), (to_x, to_decay) = data["f_outputs"], data["douts"], data["outputs"]
    dx = np.empty_like(y) if to_x is None else to_x  # None is a gradient that nobody wants
    by_decay = compiled().lib.integrate_adjoint(
        len(y), pointer(y), float(data["inputs"][1]), pointer(dy), pointer(dx)
    )
    if to_decay is not None:
        to_decay[...] = by_decay


def integrate(x: Any, decay: Any) -> jt.Var:
    """The integrator as an op. The C code checks nothing, so dtypes and shape are checked here."""
    signal, rate = jt.asarray(x, dtype=np.float64), jt.asarray(decay, dtype=np.float64)
    if signal.ndim != 1:
        raise ValueError(f"integrate: x has shape {signal.shape}; pass a vector, or use jt.vmap")
    return jt.numpy_code(signal.shape, signal.dtype, [signal, rate], forward_code, vjp=vjp_code)


def by_scipy(x: Any, decay: Any) -> Any:
    """An independent reference."""
    return scipy.signal.lfilter([1], [1, -decay], x)


def test_values_and_gradients() -> None:
    jt.testing.check_function(integrate, by_scipy, shape=[(20,), ()])
    jt.testing.check_grads(integrate, (np.linspace(-1, 1, 20), 0.9))


def test_nothing_leaks() -> None:
    def step() -> None:
        x, decay = jt.rand(20, dtype=float), jt.array(0.9)
        jt.sync(jt.grad(integrate(x, decay), [x, decay]))

    jt.testing.assert_no_leaks(step, iterations=2000)


def main() -> float:
    test_values_and_gradients()
    test_nothing_leaks()
    # The input is a strided view, and the cotangent of a sum is one broadcast number.
    ours = jt.grad(lambda x: integrate(x[::2], 0.5).sum())(np.ones(8)).numpy()[::2]
    exact = 2 * (1 - 0.5 ** np.arange(4, 0, -1))
    print(
        f"both tests pass; the gradient of the sum is {ours}, and by the geometric series {exact}"
    )
    return float(abs(ours - exact).max())


if __name__ == "__main__":
    main()
