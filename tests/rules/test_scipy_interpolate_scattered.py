"""Interpolation of scattered points: `RBFInterpolator` and `griddata`."""

import numpy as np
import pytest
from helpers import assert_close, counted
from scipy import interpolate as si, spatial
from unedited import check

import hatchgrad as jt
from hatchgrad._rules.scipy import blocks
from hatchgrad._rules.scipy.interpolate.radial import KERNELS

RNG = np.random.default_rng(0)
POINTS, QUERIES = RNG.random((12, 2)), RNG.uniform(0.3, 0.7, (5, 2))
VALUES = np.sin(3 * POINTS).sum(1)
WIDE = np.r_[QUERIES, [[1.5, 0.2]]]  # the last is outside
GRID = np.mgrid[:3, :3].reshape(2, -1).T / 2
METHODS = ["nearest", "linear", "cubic"]


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel):
    def program(points, values, p):
        interpolant = si.RBFInterpolator(points, values, None, p[0], kernel, p[1])
        return interpolant(WIDE * p[2]), interpolant(points)

    check(program, POINTS, VALUES, np.array([0.1, 2.0, 0.9]), compiled=kernel == "cubic")


@pytest.mark.parametrize("neighbors", [None, 7])
def test_complex_values_in_blocks(neighbors, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_WITHOUT_A_LOOP", 0)
    monkeypatch.setattr(blocks, "_NUMBERS_IN_A_BLOCK", 50)

    def program(points, queries):
        values = np.exp(1j * points[:, :, None])
        return si.RBFInterpolator(points, values, neighbors, 0, "gaussian", 3, -1)(queries)

    check(program, POINTS, QUERIES)


def test_an_interpolant_from_outside_reproduces_a_quadratic():
    curvature = np.array([[2.0, -1.0], [-1.0, 3.0]])
    values = (POINTS @ curvature * POINTS).sum(1) / 2
    for neighbors in (None, 9):
        interpolant = si.RBFInterpolator(POINTS, values, neighbors, kernel="quintic")
        hessian = jt.hessian(lambda x, f=interpolant: f(x[None])[0])
        assert_close(hessian(QUERIES[0]), curvature, 1e-8)


def test_repeated_points_are_singular():
    with pytest.raises(np.linalg.LinAlgError, match="Points repeat"):
        jt.grad(lambda z: si.RBFInterpolator(np.ones((4, 1)), z)([[0.0]]).sum())(np.ones(4))


@pytest.mark.parametrize("method", METHODS)
def test_griddata_in_its_other_forms(method):
    def program(points, p):
        x, y = points.T
        values = np.exp(1j * p[0] * points)
        mesh = 10 * WIDE[:, :1], WIDE[:2, 1] * p[1]
        return (
            si.griddata((10 * x, y), values, mesh, method, p[0], rescale=True),
            si.griddata(x, y, WIDE[:, 0] * p[1], method),
        )

    check(program, POINTS, np.array([0.8, 0.9]), compiled=False)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_plane_has_its_slope_and_ignores_where_it_is_sampled(method):
    def plane(points, x):
        return si.griddata(points, points @ [2.0, -3.0], x, method).sum()

    by_points, by_queries = jt.grad(plane, (0, 1))(POINTS, QUERIES)
    assert_close(by_queries, np.tile([2.0, -3.0], (5, 1)), 1e-5)
    assert_close(by_points, np.zeros((12, 2)), atol=1e-4)


def test_cubic_weights_hold_at_zero_where_scipy_stops_iterating():
    weights = si.CloughTocher2DInterpolator(POINTS, np.eye(12), tol=1e-13)(QUERIES)
    found = jt.jacobian(lambda z: si.griddata(POINTS, z, QUERIES, "cubic"))(np.zeros(12))
    assert_close(found, weights, 1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_a_plan_follows_the_points_to_another_triangulation(method):
    def total(points):
        return si.griddata(points, VALUES, QUERIES, method, 0.0).sum()

    compiled, runs = counted(jt.value_and_grad(total))
    for points in (POINTS, POINTS + 1e-3, POINTS[::-1].copy(), POINTS):
        value, gradient = compiled(points)
        assert_close(value, total(points))
        assert_close(gradient, jt.grad(total)(points), 1e-10)
    assert len(runs) == (2 if method == "cubic" else 1)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_grid_has_no_derivative_by_its_points(method):
    def total(points, values):
        return si.griddata(points, values, QUERIES, method).sum()

    assert_close(jt.compile(jt.grad(total, 1))(GRID, VALUES[:9]).sum(), 5.0)
    with pytest.raises(jt.LostGradientError, match=r"scattered.py:\d+, points coincide or lie on"):
        jt.grad(total)(GRID, VALUES[:9])


def test_a_given_triangulation_and_query_options():
    fixed = si.CloughTocher2DInterpolator(POINTS, VALUES, rescale=True)

    def program(points, values):
        return (
            si.LinearNDInterpolator(spatial.Delaunay(points), values)(WIDE),
            si.NearestNDInterpolator(POINTS, values)(WIDE, distance_upper_bound=0.3, p=1),
            fixed(*(0.3 + 0.4 * points.T)),
        )

    check(program, POINTS, VALUES, compiled=False)
