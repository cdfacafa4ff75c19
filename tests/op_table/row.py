"""A row of the op table, and makers of its inputs."""

import sys
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import hatchgrad as jt

REAL = ("float64", "float32")
INEXACT = (*REAL, "complex128", "complex64")
INTEGER = ("int64", "int8", "uint16")
ORDERED = (*REAL, "float16", *INTEGER)
NUMERIC = (*INEXACT, "float16", *INTEGER)
EVERY = (*NUMERIC, "bool")


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable
    makers: tuple
    dtypes: tuple
    reference: Callable  # on arrays; the function itself unless NumPy spells it differently
    differentiable: bool
    is_linalg: bool
    maps: bool  # False if a size depends on values, which vmap refuses
    steady: Callable | None  # undoes what LAPACK's rounding chooses in the results, such as signs

    def inputs(self, dtype, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        return [np.asarray(make(rng, np.dtype(dtype))) for make in self.makers]

    def for_derivatives(self):
        """The row with results that are smooth in the inputs, so that differences make sense."""
        if self.steady is None:
            return self
        return replace(
            self,
            function=lambda *args: self.steady(self.function(*args)),
            reference=lambda *args: self.steady(self.reference(*args)),
        )


ROWS = []
_seen = Counter()


def row(
    name,
    function,
    *inputs,
    dtypes=INEXACT,
    reference=None,
    differentiable=True,
    maps=True,
    steady=None,
):
    """An input is a shape, or a maker `(rng, dtype) -> array`."""
    _seen[name] += 1
    makers = tuple(x if callable(x) else uniform(x) for x in inputs)
    label = f"{name}.{_seen[name]}"
    is_linalg = sys._getframe(1).f_globals["__name__"].endswith("linalg")
    ROWS.append(
        Row(
            label,
            function,
            makers,
            dtypes,
            reference or function,
            differentiable,
            is_linalg,
            maps,
            steady,
        )
    )


def unedited_row(name, function, *inputs, dtypes=("float64",), **options):
    """A function of SciPy's, which is its own reference. `name` is as in "special.jv"."""
    followed = jt.differentiable(function)
    row(f"scipy.{name}", followed, *inputs, dtypes=dtypes, reference=function, **options)


def _signs(columns):
    """Constant near the input, so that multiplying by them leaves each derivative to be checked."""
    probe = np.cos(np.arange(1, columns.shape[-2] + 1), dtype=columns.real.dtype)
    return np.sign((probe[:, None] * columns.real).sum(-2, keepdims=True))


def steady_columns(columns):
    return columns * _signs(columns)


def steady_eigh(results):
    return results[0], steady_columns(results[1])


def steady_eig(results):
    """The order of the eigenvalues hangs on rounding too."""
    values, *sides = results
    order = np.argsort(values.real + 0.37 * values.imag)
    in_order = (np.take_along_axis(x, order[..., None, :], -1) for x in sides)
    return np.take_along_axis(values, order, -1), *map(steady_columns, in_order)


def steady_eigvals(values):
    return steady_eig([values])


def steady_svd(results):
    u, s, vh = results
    return steady_columns(u), s, vh * _signs(u).mT


def uniform(shape, low=-2.0, high=2.0):
    def make(rng, dtype):
        if dtype.kind == "b":
            return rng.random(shape) < 0.5
        if dtype.kind in "iu":
            return rng.integers(1 if low > 0 or dtype.kind == "u" else -4, 5, shape).astype(dtype)
        values = rng.uniform(low, high, shape)
        if dtype.kind == "c":
            values = values + 1j * rng.uniform(0.2, 1.0, shape) * rng.choice([-1, 1], shape)
        return np.asarray(values, dtype)

    return make


def spaced(shape, start=-1.87, step=0.2137):
    """Distinct values, away from each other and from whole numbers, so that no kink is near."""

    def make(rng, dtype):
        order = rng.permutation(int(np.prod(shape))).reshape(shape)
        if dtype.kind in "biu":
            return (order % 5 + 1 if dtype.kind != "b" else order % 2).astype(dtype)
        values = start + step * order
        return np.asarray(values + 1j * np.cos(order) if dtype.kind == "c" else values, dtype)

    return make


def fixed(values):
    return lambda rng, dtype: np.asarray(values)


def with_singular_values(shape, values=None):
    """Matrices whose singular values are well apart, and by default between 1 and 2."""

    def make(rng, dtype):
        wide = np.dtype(complex if dtype.kind == "c" else float)
        u, s, vh = np.linalg.svd(uniform(shape)(rng, wide), full_matrices=False)
        wanted = np.linspace(2, 1, s.shape[-1]) if values is None else np.asarray(values)
        return (u * wanted @ vh).astype(dtype)

    return make


def hermitian(shape, values=None):
    """Hermitian matrices with the given eigenvalues, by default positive and well apart."""

    def make(rng, dtype):
        q = np.linalg.qr(uniform(shape)(rng, np.dtype(complex if dtype.kind == "c" else float))).Q
        wanted = np.linspace(1, 3, shape[-1]) if values is None else np.asarray(values)
        return symmetrised(q * wanted @ q.conj().mT).astype(dtype)

    return make


def symmetrised(a):
    return (a + a.conj().mT) / 2
