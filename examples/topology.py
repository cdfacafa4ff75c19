"""Topology optimisation of the MBB beam, with SciPy's sparse solver as an op.

Half of the beam is modelled, on square elements. The compliance is written as it is defined, and
its gradient comes from an adjoint solve that reuses the forward's factorisation. The same model as
a plain SciPy program gives the same answer with no rule to write.
"""

from typing import Any

import numpy as np
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg
from plotting import save_plot

import hatchgrad as jt

COLUMNS, ROWS, VOLUME, PENALTY, RADIUS, MOVE, POISSON = 60, 20, 0.5, 3, 2.4, 0.2, 0.3
REFERENCE = (1007.02, 216.81)  # the compliance at the start and the end, from a plain SciPy run
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def element_stiffness() -> Any:
    """The stiffness matrix of a unit square in plane stress, by Gauss quadrature."""
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs, total = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        total += strain.T @ material @ strain / (4 * (1 - POISSON**2))
    return total


STIFFNESS = element_stiffness()
DOFS = np.arange(2 * (COLUMNS + 1) * (ROWS + 1)).reshape(COLUMNS + 1, ROWS + 1, 2)
ELEMENT_DOFS = np.dstack([DOFS[i : i + COLUMNS, j : j + ROWS] for i, j in CORNERS]).reshape(-1, 8)
FREE = np.setdiff1d(DOFS, [*DOFS[0, :, 0], DOFS[-1, 0, 1]])  # the symmetry line, and a roller
LOAD = -1.0 * (DOFS.ravel() == DOFS[0, -1, 1])


def moduli_of(density: Any) -> Any:
    return 1e-9 + density**PENALTY * (1 - 1e-9)


def stiffness_matrix(moduli: Any) -> Any:
    entries = np.outer(moduli, STIFFNESS).ravel()
    places = np.repeat(ELEMENT_DOFS, 8, axis=1).ravel(), np.tile(ELEMENT_DOFS, 8).ravel()
    return scipy.sparse.csc_array((entries, places))[FREE][:, FREE]


def plain_compliance(density: Any) -> Any:
    """The compliance as a plain SciPy program, with no custom op."""
    displacement = np.zeros(DOFS.size)
    matrix = stiffness_matrix(moduli_of(density))
    displacement[FREE] = scipy.sparse.linalg.spsolve(matrix, LOAD[FREE])
    return LOAD @ displacement


def solve_forward(np: Any, data: dict[str, Any]) -> None:
    data["saved"]["factor"] = scipy.sparse.linalg.splu(stiffness_matrix(data["inputs"][0]))
    data["outputs"][0][...] = 0
    data["outputs"][0][FREE] = data["saved"]["factor"].solve(LOAD[FREE])


def solve_backward(np: Any, data: dict[str, Any]) -> None:
    adjoint, (displacement,) = np.zeros(DOFS.size), data["f_outputs"]
    adjoint[FREE] = data["saved"]["factor"].solve(data["dout"][FREE])
    energy = (adjoint[ELEMENT_DOFS] @ STIFFNESS * displacement[ELEMENT_DOFS]).sum(axis=1)
    data["outputs"][0][...] = -energy.reshape(COLUMNS, ROWS)


def compliance(density: jt.Var) -> Any:
    moduli = moduli_of(density)
    return LOAD @ jt.numpy_code(LOAD.shape, float, [moduli], solve_forward, [solve_backward])


def smoothed(field: Any) -> Any:
    weights = np.maximum(RADIUS - np.hypot(*np.ogrid[-2:3, -2:3]), 0)
    total, weight = (
        scipy.ndimage.convolve(x, weights, mode="constant") for x in (field, 0 * field + 1)
    )
    return total / weight


def optimality_step(density: Any, sensitivity: Any) -> Any:
    """Bisect for the Lagrange multiplier that keeps the volume."""
    low, high = 0.0, 1e9
    while high - low > 1e-3 * (high + low):
        middle = (low + high) / 2
        proposed = density * np.sqrt(np.maximum(-sensitivity, 0) / middle)
        proposed = proposed.clip(density - MOVE, density + MOVE).clip(0, 1)
        low, high = (middle, high) if proposed.mean() > VOLUME else (low, middle)
    return proposed


def compare_with_plain_program(density: Any) -> None:
    value, gradient = jt.value_and_grad(compliance)(density)
    plain_value, plain_gradient = jt.value_and_grad(plain_compliance)(density)
    error = abs(plain_gradient - gradient).max().item() / abs(gradient).max().item()
    print(
        f"the plain SciPy program gives {plain_value.item():.6f} and the op {value.item():.6f}; "
        f"their gradients differ by {error:.0e} of the largest entry"
    )
    assert np.isclose(plain_value.item(), value.item(), rtol=1e-9) and error < 1e-8


def main() -> tuple[float, float]:
    density, change, history = np.full((COLUMNS, ROWS), VOLUME), 1.0, []
    while change > 0.01:
        value, gradient = jt.value_and_grad(compliance)(density)
        updated = optimality_step(density, smoothed(density * gradient.data) / density.clip(1e-3))
        density, change = updated, abs(updated - density).max()
        history.append(value.item())
        if len(history) % 20 == 1:
            print(f"step {len(history):3}: compliance {history[-1]:.2f}, change {change:.3f}")
    print(
        f"compliance went from {history[0]:.2f} to {history[-1]:.2f}; the reference is {REFERENCE}"
    )
    compare_with_plain_program(density)
    save_plot("topology.png", lambda axes: axes.imshow(density.T, cmap="gray_r", origin="lower"))
    return history[0], history[-1]


if __name__ == "__main__":
    main()
