"""Programs on stacks as their authors would write them, against differences of the plain code."""

import numpy as np
import pytest
import scipy.linalg

import hatchgrad as jt

RNG = np.random.default_rng(0)
X, Y, Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
SNAPSHOTS = RNG.standard_normal((40, 12, 30)) + 1j * RNG.standard_normal((40, 12, 30))
NODES = RNG.standard_normal((80, 3))
ELEMENTS = np.array([RNG.choice(80, 4, replace=False) for _ in range(300)])
RETURNS = RNG.standard_normal((9, 60, 21))


def gate_infidelity(pulses):
    """Two qubits under piecewise constant controls, for a spread of detunings."""
    controls = np.array([np.kron(X, np.eye(2)), np.kron(np.eye(2), Y), np.kron(Z, Z)])
    drift = np.linspace(-0.1, 0.1, 7)[:, None, None, None] * np.kron(Z, np.eye(2))
    steps = scipy.linalg.expm(-0.3j * (drift + np.einsum("tc,cij->tij", pulses, controls)))
    gate = np.eye(4)
    for t in range(len(pulses)):
        gate = steps[:, t] @ gate
    overlap = np.trace(np.diag([1, 1, 1, -1]) @ gate, axis1=1, axis2=2)
    return 1 - np.mean(np.abs(overlap) ** 2) / 16


def band_structure(hoppings):
    """Three orbitals: the free energy, a Berry phase, and a Green's function."""
    k = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    forward = np.exp(1j * k)[:, None, None] * hoppings[0] + 0.5j * hoppings[1]
    h = forward + forward.conj().transpose(0, 2, 1) + np.diag([-6.0, 0, 6])
    energies, states = np.linalg.eigh(h)
    lowest = states[:, :, 0]
    berry = np.angle(np.prod(np.sum(lowest.conj() * np.roll(lowest, -1, axis=0), axis=1)))
    green = np.linalg.inv((0.3 + 0.5j) * np.eye(3) - h)
    return np.log1p(np.exp(-energies)).mean() + np.sin(berry) - green[:, 1, 1].imag.mean()


def beamformer(positions):
    """Capon's spectrum and the capacity of a line of 12 sensors, in 40 frequency bins."""
    wavenumbers = np.linspace(1, 3, 40)[:, None]
    steering = np.exp(1j * wavenumbers * positions)
    received = SNAPSHOTS + steering[:, :, None]
    covariance = received @ received.conj().swapaxes(1, 2) / 30
    weights = np.linalg.solve(covariance, steering[..., None])[..., 0]
    power = 1 / np.einsum("fi,fi->f", steering.conj(), weights).real
    gains = np.linalg.svd(received, compute_uv=False)
    whitened = np.linalg.qr(np.linalg.solve(np.linalg.cholesky(covariance), received[..., :5]))[1]
    capacity = np.linalg.slogdet(np.eye(12) + covariance)[1]
    return np.log(power).sum() + capacity.mean() + gains[:, 0].mean() + abs(whitened).mean()


def corotated_energy(displacements):
    def edges(x):
        return (x[ELEMENTS[:, 1:]] - x[ELEMENTS[:, :1]]).transpose(0, 2, 1)

    volumes = np.abs(np.linalg.det(edges(NODES))) / 6
    f = edges(NODES + 0.02 * displacements) @ np.linalg.inv(edges(NODES))
    u, _, vh = np.linalg.svd(f)
    density = ((f - u @ vh) ** 2).sum(axis=(1, 2)) + 2 * (np.linalg.det(f) - 1) ** 2
    return volumes**3 @ density


def shrunk_portfolios(exposures):
    """Minimum-variance portfolios of 21 assets in 9 windows, with the spectrum shrunk."""
    sample = np.einsum("wti,wtj->wij", RETURNS, RETURNS) / 60 + exposures @ exposures.T
    values, vectors = np.linalg.eigh(sample)
    shrunk = vectors * np.sqrt(values)[:, None, :] @ vectors.transpose(0, 2, 1)
    holdings = np.linalg.inv(shrunk).sum(axis=2)
    return np.sum((holdings / holdings.sum(axis=1, keepdims=True)) ** 2)


PROGRAMS = [
    (gate_infidelity, (10, 3)),
    (band_structure, (2, 3, 3)),
    (beamformer, (12,)),
    (corotated_energy, (80, 3)),
    (shrunk_portfolios, (21, 2)),
]


@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
@pytest.mark.parametrize(("program", "shape"), PROGRAMS)
def test_first_and_second_derivatives(program, shape, wrap):
    x, direction = np.random.default_rng(1).uniform(0.1, 0.7, (2, *shape))
    step = 2e-3
    far_below, below, at, above, far_above = (
        program(x + k * step * direction) for k in range(-2, 3)
    )
    slope = (8 * (above - below) - (far_above - far_below)) / (12 * step)
    curvature = (16 * (above + below) - (far_above + far_below) - 30 * at) / (12 * step**2)

    f = program
    value, gradient = wrap(jt.value_and_grad(f))(x)
    turn = wrap(jt.grad(lambda x: (jt.grad(f)(x) * direction).sum()))(x)
    assert value.item() == pytest.approx(at, rel=1e-12)
    assert np.vdot(gradient.numpy(), direction) == pytest.approx(slope, rel=1e-7)
    assert np.vdot(turn.numpy(), direction) == pytest.approx(curvature, rel=1e-5)
