"""What is timed, and the ratios that we aim for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import field_programs
import later_programs
import numpy as np
import whole_programs
from libraries import Library, Problem


class Workload(NamedTuple):
    make: Callable[[Library, np.random.Generator], Problem]
    libraries: tuple[str, ...]  # ours first
    derivative: str = "value_and_grad"  # a method of Library


class Target(NamedTuple):
    label: str
    workloads: tuple[str, ...]
    ours: str
    peers: tuple[str, ...]
    limit: float | None
    measure: str = "seconds"  # a field of the harness's Measurement


class Stack(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    ops: tuple[str, ...]
    limit: float  # for the geometric mean


def custom_ops(spelling: str, library: Library, rng: np.random.Generator) -> Problem:
    sin = library.custom_sin(spelling)

    def loss(x: Any) -> Any:
        for _ in range(50):
            x = sin(x)
        return x.sum()

    return rng.random((5, 1), np.float32), loss


def small_steps(library: Library, rng: np.random.Generator) -> Problem:
    sin = library.xp.sin

    def loss(x: Any) -> Any:
        for _ in range(100):
            x = sin(x) * 0.9 + x * 0.1
        return x.sum()

    return rng.random(8), loss


def decomposition(
    name: str, shape: tuple[int, ...], dtype: str, library: Library, rng: np.random.Generator
) -> Problem:
    """The loss weighs every output at random, in a way that does not depend on signs or phases."""
    linalg, n, is_complex = library.xp.linalg, shape[-1], dtype.startswith("complex")

    def normal() -> Any:
        real = rng.standard_normal(shape)
        return real + 1j * rng.standard_normal(shape) if is_complex else real

    a = normal()
    if name == "eigh" and np.finfo(dtype).bits < 64:  # the values below would crowd into ties
        a = (a + np.swapaxes(a, -1, -2).conj()) / np.sqrt(2 * n)
    elif name in ("cholesky", "eigh"):
        a = a @ np.swapaxes(a, -1, -2).conj() / n + np.eye(n)
    elif name == "expm":
        a /= np.sqrt(n)
    elif name != "svd":
        a += 3 * np.sqrt(n) * np.eye(n)
    weights = library.constant(normal().astype(dtype))
    values = library.constant(rng.standard_normal(shape[:-1]).astype(np.finfo(dtype).dtype))

    def weigh(x: Any) -> Any:
        return (x * weights).sum().real if is_complex else (x * weights).sum()

    def squares(x: Any) -> Any:
        return x * x.conj() if is_complex else x * x

    def loss(a: Any) -> Any:
        if name == "solve":
            return weigh(linalg.solve(a, weights))
        if name == "slogdet":
            return linalg.slogdet(a)[1].sum()
        if name == "qr":
            q, r = linalg.qr(a)
            return weigh(q) + weigh(r)
        if name == "eigh":
            w, v = linalg.eigh(a)
            return (w * values).sum() + weigh(squares(v))
        if name == "svd":
            u, s, vh = linalg.svd(a, full_matrices=False)
            return (s * values).sum() + weigh(squares(u)) + weigh(squares(vh))
        return weigh(library.expm(a) if name == "expm" else getattr(linalg, name)(a))

    return a.astype(dtype), loss


def element_hessians(volume: str, library: Library, rng: np.random.Generator) -> Problem:
    """An energy of 30,000 deformation gradients, with the volume by `det` or by `slogdet`."""
    xp = library.xp

    def energy(f: Any) -> Any:
        det = xp.linalg.det(f) if volume == "det" else xp.exp(xp.linalg.slogdet(f)[1])
        return (f**2).sum() + ((det - 1) ** 2).sum()

    return np.eye(3) + 0.1 * rng.standard_normal((30_000, 3, 3)), energy


def gaussian_process(library: Library, rng: np.random.Generator) -> Problem:
    xp, points = library.xp, rng.uniform(0, 10, 500)
    distances, eye = map(library.constant, ((points[:, None] - points) ** 2, np.eye(500)))
    y = library.constant(np.sin(points) + 0.1 * rng.standard_normal(500))

    def loss(parameters: Any) -> Any:
        scale, sharpness, noise = (xp.exp(parameters[i]) for i in range(3))
        kernel = scale * xp.exp(-0.5 * sharpness * distances) + noise * eye
        return (
            0.5 * (y * xp.linalg.solve(kernel, y)).sum() + 0.5 * xp.linalg.slogdet(kernel)[1].sum()
        )

    return np.array([0.0, 0.0, -2.0]), loss


def kalman_filter(library: Library, rng: np.random.Generator) -> Problem:
    linalg, constant = library.xp.linalg, library.constant
    observations = constant(rng.standard_normal((100, 2, 1)))
    sensor, drift, noise, start, spread = map(
        constant,
        (
            rng.standard_normal((2, 4)),
            0.1 * np.eye(4),
            0.5 * np.eye(2),
            np.zeros((4, 1)),
            np.eye(4),
        ),
    )

    def loss(dynamics: Any) -> Any:
        def step(state: Any, y: Any) -> Any:
            mean, covariance, total = state
            mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + drift
            surprise, expected = y - sensor @ mean, sensor @ covariance @ sensor.T + noise
            precision = linalg.inv(expected)
            gain = covariance @ sensor.T @ precision
            misfit = (surprise.T @ precision @ surprise).sum() + linalg.slogdet(expected)[1].sum()
            return mean + gain @ surprise, covariance - gain @ sensor @ covariance, total + misfit

        return library.loop(step, (start, spread, 0.0), observations)[2]

    return 0.8 * np.eye(4) + 0.05 * rng.standard_normal((4, 4)), loss


def elementwise(dtype: str, size: int, library: Library, rng: np.random.Generator) -> Problem:
    xp = library.xp

    def loss(x: Any) -> Any:
        return (xp.tanh(1.5 * x + 0.25) * xp.exp(-(x**2) / 2) + xp.log(x**2 + 1)).sum()

    return rng.standard_normal(size).astype(dtype), loss


COMPILED = "hatchgrad compiled"
DECOMPOSITIONS = ("inv", "solve", "slogdet", "cholesky", "qr", "eigh", "svd")
STACKS = {
    "50,000 3x3": Stack((50_000, 3, 3), "float64", DECOMPOSITIONS, 0.1),
    "5,000 8x8": Stack((5_000, 8, 8), "float64", DECOMPOSITIONS, 0.4),
    "500 24x24": Stack((500, 24, 24), "float64", ("inv", "cholesky", "qr", "eigh", "svd"), 0.5),
    "10,000 complex 4x4": Stack((10_000, 4, 4), "complex128", ("inv", "eigh", "expm"), 0.25),
}
DENSE_PEERS = ("torch", "jax.jit")
SCALAR_LOOPS = ("RK4", "GARCH")
PROGRAM_SETS = {"field": field_programs.PROGRAMS, "later": later_programs.PROGRAMS}

WORKLOADS = {
    **{
        f"program: {name}": Workload(
            make, (COMPILED, "jax.jit", *["casadi"] * name.startswith(SCALAR_LOOPS)), derivative
        )
        for name, (make, derivative, _) in whole_programs.PROGRAMS.items()
    },
    **{
        f"{label}: {name}": Workload(
            make, (COMPILED, "jax.jit"), field_programs.DERIVATIVES.get(make, "value_and_grad")
        )
        for label, programs in PROGRAM_SETS.items()
        for name, make in programs.items()
    },
    "custom ops": Workload(
        partial(custom_ops, "backward"), ("hatchgrad", COMPILED, "torch", "jittor", "autograd")
    ),
    **{
        f"custom ops with {spelling}=": Workload(
            partial(custom_ops, spelling), ("hatchgrad", "jittor")
        )
        for spelling in ("name", "vjp")
    },
    "small steps": Workload(
        small_steps, ("hatchgrad", COMPILED, "torch", "jittor", "autograd", "jax.jit")
    ),
    **{
        f"512x512 {name}": Workload(
            partial(decomposition, name, (512, 512), "float64"), ("hatchgrad", *DENSE_PEERS)
        )
        for name in DECOMPOSITIONS
    },
    "Kalman filter": Workload(kalman_filter, (COMPILED, "jax.jit")),
    **{
        f"elementwise {dtype}": Workload(
            partial(elementwise, dtype, 4_000_000),
            ("hatchgrad", COMPILED, *DENSE_PEERS, "torch.compile"),
        )
        for dtype in ("float32", "float64")
    },
    **{
        f"stack of {label} {name}": Workload(
            partial(decomposition, name, stack.shape, stack.dtype),
            ("hatchgrad", COMPILED, *DENSE_PEERS),
        )
        for label, stack in STACKS.items()
        for name in stack.ops
    },
    **{
        f"Hessians through {volume}": Workload(
            partial(element_hessians, volume), ("hatchgrad", COMPILED), "hessians"
        )
        for volume in ("det", "slogdet")
    },
    "500x500 Gaussian process": Workload(gaussian_process, ("hatchgrad", COMPILED, *DENSE_PEERS)),
}
LARGE = (*(f"512x512 {name}" for name in DECOMPOSITIONS), "500x500 Gaussian process")

PROGRAMS = tuple(f"program: {name}" for name in whole_programs.PROGRAMS)
IN_SETS = {
    label: tuple(f"{label}: {name}" for name in programs)
    for label, programs in PROGRAM_SETS.items()
}

TARGETS = [
    *(
        Target(name, (name,), COMPILED, ("jax.jit",), 1.25)
        for names in IN_SETS.values()
        for name in names
    ),
    *(
        Target(f"{label} programs, geometric mean", names, COMPILED, ("jax.jit",), 0.4)
        for label, names in IN_SETS.items()
    ),
    *(
        Target(name, (f"program: {name}",), COMPILED, ("jax.jit",), limit)
        for name, (_, _, limit) in whole_programs.PROGRAMS.items()
    ),
    *(
        Target(name, (f"program: {name}",), COMPILED, ("casadi",), None)
        for name in whole_programs.PROGRAMS
        if name.startswith(SCALAR_LOOPS)
    ),
    Target("first calls, geometric mean", PROGRAMS, COMPILED, ("jax.jit",), 0.3, "first_call"),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("torch",), 0.8),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("jittor",), 0.6),
    *(
        Target(f"50 {name}", (name,), "hatchgrad", ("jittor",), 0.6)
        for name in ("custom ops with name=", "custom ops with vjp=")
    ),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("autograd",), None),
    Target("100 small steps", ("small steps",), "hatchgrad", ("torch",), 1.0),
    Target("100 small steps", ("small steps",), "hatchgrad", ("jittor",), 0.5),
    Target("50 custom ops", ("custom ops",), COMPILED, ("autograd",), 0.6),
    Target("100 small steps", ("small steps",), COMPILED, ("jax.jit",), 1.0),
    Target("Kalman filter, 100 steps", ("Kalman filter",), COMPILED, ("jax.jit",), None),
    *(
        Target(name, (name,), ours, (peer,), limit)
        for ours, peer, limit in (
            (COMPILED, "jax.jit", 0.6),
            (COMPILED, "torch.compile", 0.7),
            ("hatchgrad", "torch", 1.0),
        )
        for name in ("elementwise float32", "elementwise float64")
    ),
    *(
        Target(
            f"{label}, geometric mean",
            tuple(f"stack of {label} {name}" for name in stack.ops),
            ours,
            DENSE_PEERS,
            stack.limit,
        )
        for label, stack in STACKS.items()
        for ours in ("hatchgrad", COMPILED)
    ),
    *(
        Target("Gaussian process", ("500x500 Gaussian process",), ours, DENSE_PEERS, 0.8)
        for ours in ("hatchgrad", COMPILED)
    ),
    Target("large linalg, geometric mean", LARGE, "hatchgrad", DENSE_PEERS, 1.1),
    *(Target(name, (name,), "hatchgrad", DENSE_PEERS, None) for name in LARGE[:-1]),
]
