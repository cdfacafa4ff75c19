"""`solve_bvp`, against solutions in closed form."""

import numpy as np
import pytest
from helpers import assert_close
from scipy.integrate import solve_bvp

import hatchgrad as jt


def second_order(curvature, right=1.0, nodes=(0, 0.5, 1), **options):
    """Solves `y'' = curvature(x, y)` from `y = 0` to `y = right`."""
    return solve_bvp(
        lambda x, y: np.vstack([y[1], curvature(x, y[0])]),
        lambda ya, yb: [ya[0], yb[0] - right],
        nodes,
        np.zeros((2, len(nodes))),
        **options,
    )


def reverse(function, x):
    y, pull = jt.vjp(function, x)
    return np.reshape([pull(row.reshape(y.shape))[0].item() for row in np.eye(y.size)], y.shape)


def assert_like(function, formula, x, rtol):
    """First derivatives in both modes, and the second one."""
    slope = jt.jacobian(formula)(x)
    assert_close(reverse(function, x), slope, rtol, atol=rtol)
    assert_close(jt.jvp(function, [x], [1.0])[1], slope, rtol, atol=rtol)
    assert_close(jt.hessian(function)(x), jt.hessian(formula)(x), rtol, atol=rtol)


def test_values_are_scipys():
    def fields(k):
        found = second_order(lambda x, y: k * np.sinh(y))
        curve = found.sol.derivative()([0.1, 0.7]), found.sol.integrate(0, 1), found.sol.c
        return k, (found.x, found.y, found.yp, found.rms_residuals, found.niter, *curve)

    for got, wanted in zip(jt.grad(fields, has_aux=True)(3.0)[1], fields(3.0)[1]):
        assert_close(got, wanted, 1e-7, atol=1e-12)


@pytest.mark.parametrize(("tol", "rtol"), [(1e-3, 1e-4), (1e-8, 1e-7)])
def test_a_fin_by_its_length(tol, rtol):
    def fin(length):
        found = second_order(lambda x, y: y, nodes=np.linspace(0, length, 3), tol=tol)
        return np.array([found.sol(0.3)[0], found.sol(length / 3)[0], found.yp[0, -1]])

    def formula(length):
        return np.array([np.sinh(0.3), np.sinh(length / 3), np.cosh(length)]) / np.sinh(length)

    assert_like(fin, formula, 1.5, rtol)


def test_an_eigenvalue_to_third_order():
    def eigenvalue(density):
        x = np.linspace(0, 1, 5)
        return solve_bvp(
            lambda x, y, p: [y[1], -p[0] * density * y[0]],
            lambda ya, yb, p: [ya[0], yb[0], ya[1] - 1],
            x,
            [np.sin(3 * x) / 3, np.cos(3 * x)],
            [5],
        ).p[0]

    assert_close(jt.grad(jt.grad(jt.grad(eigenvalue)))(2.0), -6 * np.pi**2 / 16, 1e-6)


@pytest.mark.parametrize("power", [1, 2])
def test_a_straight_line_with_a_sharp_derivative(power):
    """A narrow load of size 0 acts as a point load on the rest of the string."""
    place, width = 0.43, 0.002

    def sag(load):
        found = second_order(lambda x, y: -(load**power) * np.exp(-(((x - place) / width) ** 2)))
        return found.sol(0.45)[0] / (width * np.sqrt(np.pi))

    derivative = jt.grad(sag) if power == 1 else jt.hessian(sag)
    assert_close(derivative(0.0), power * place * (1 - 0.45), 1e-5)


def test_an_input_that_is_used_only_between_scipys_nodes():
    def slope(load):
        return second_order(lambda x, y: [load if 0.3 < t < 0.31 else 0.0 for t in x]).y[1, 0]

    assert_close(jt.grad(slope)(0.0), -0.01 * (1 - 0.305), 1e-5)


def test_a_singular_term():
    def centre(m):
        return solve_bvp(
            lambda x, y: [y[1], -np.ones_like(x)],
            lambda ya, yb: [ya[1], yb[0]],
            np.linspace(0, 1, 4),
            np.zeros((2, 4)),
            S=[[0, 0], [0, -m]],
        ).y[0, 0]

    assert_like(centre, lambda m: 0.5 / (1 + m), 2.0, 1e-7)


def test_a_complex_wave():
    def end(k):
        wave = solve_bvp(
            lambda x, y: [y[1], -(k**2) * y[0]],
            lambda ya, yb: [ya[0] - 1, yb[1] - 1j * k * yb[0]],
            np.linspace(0, 1, 9),
            np.ones((2, 9), complex),
        ).sol(0.9)[0]
        return wave.real + 2 * wave.imag

    assert_like(end, lambda k: np.cos(0.9 * k) + 2 * np.sin(0.9 * k), 3.0, 1e-5)


def test_compile_follows_the_values():
    slope = jt.compile(jt.grad(lambda k: second_order(lambda x, y: k * k * y).y[1, 0]))
    for k in (1.0, 9.0):
        assert_close(slope(k), (1 - k / np.tanh(k)) / np.sinh(k), 1e-5)


def test_a_failed_solve_raises_only_for_its_own_gradient():
    def loss(k, checks):
        found = second_order(lambda x, y: k * y, max_nodes=4)
        return k**2 if checks and not found.success else found.sol(0.5)[0]

    assert_close(jt.grad(loss)(400.0, True), 800)
    with pytest.raises(np.linalg.LinAlgError, match=r"solve_bvp: at .* the solve failed"):
        jt.grad(loss)(400.0, False)


def test_a_jump_must_not_move():
    def slope(place, size):
        return second_order(lambda x, y: np.where(x < place, size, 0)).y[1, 0]

    assert_close(jt.grad(lambda size: slope(0.3, size))(0.0), 0.3**2 / 2 - 0.3, 1e-6)
    with pytest.raises(NotImplementedError, match="jumps at a place that moves"):
        jt.grad(slope)(0.3, 1e-3)


def test_a_kink_that_moves_has_only_a_first_derivative():
    def slope(place):
        return second_order(lambda x, y: np.maximum(x - place, 0)).y[1, 0]

    assert_close(jt.grad(slope)(0.3), 0.7**2 / 2, 1e-6)
    with pytest.raises(NotImplementedError, match="kink that moves"):
        jt.hessian(slope)(0.3)


def test_what_has_no_derivative_raises():
    with pytest.raises(NotImplementedError, match="rms_residuals"):
        jt.grad(lambda k: second_order(lambda x, y: k * y).rms_residuals.sum())(1.0)
    with pytest.raises(ValueError, match="mixes the columns"):
        jt.grad(lambda k: second_order(lambda x, y: k + 1e-3 * y.mean() + 0 * x).y[1, 0])(1.0)
    with pytest.raises(jt.LostGradientError, match="under vmap"):
        jt.vmap(lambda k: second_order(lambda x, y: k * y).y[1, 0])(np.ones(2))
