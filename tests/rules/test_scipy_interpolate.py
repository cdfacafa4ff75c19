"""scipy.interpolate in followed code: options, known answers and errors."""

import numpy as np
import pytest
from helpers import assert_close, numeric_gradient
from scipy import interpolate as si
from scipy.sparse.linalg import spsolve
from unedited import check

import hatchgrad as jt

X = np.array([0.0, 0.9, 2.1, 3.0, 4.2, 5.0, 6.3])
Y = np.cos(X) + 0.1 * X
TABLE = np.sin(np.outer(X, 1 + 0.3 * X[:6]) / 4)
INSIDE = np.array([0.3, 2.4, 5.9])
WIDE = np.array([[-0.7, 1.3], [4.4, 7.1]])


def lazily(function, *args, **options):
    check(function, *args, compiled=False, **options)


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


# ---- interp1d ----

KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic"]


@pytest.mark.parametrize("kind", [*KINDS, "cubic", 5])
def test_interp1d_of_every_kind(kind):
    outside = si.interp1d(X, Y, kind, fill_value="extrapolate")

    def curves(x, y, q, fill):
        filled = si.interp1d(x[::-1], y, kind, 0, bounds_error=False, fill_value=(fill, 2 * fill))
        extended = si.interp1d(x, y.T, kind, fill_value="extrapolate")
        return filled(q), extended(q), outside(q) + 0 * q

    check(curves, X, TABLE[:, :2], WIDE, Y[:2], compiled=kind in ("linear", "cubic"))


def test_interp1d_raises_out_of_bounds():
    with pytest.raises(ValueError, match="above the interpolation range"):
        jt.grad(si.interp1d(X, Y))(7.0)


# ---- Piecewise polynomials ----


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize("ends", ["not-a-knot", "natural", "clamped", "periodic", "given"])
def test_cubic_spline_with_every_boundary_condition(ends, count):
    def spline(x, y, slopes, q):
        bc_type = ((1, slopes[0]), (2, slopes[1])) if ends == "given" else ends
        return si.CubicSpline(x, closed(y) if ends == "periodic" else y, bc_type=bc_type)(q)

    check(spline, X[:count], Y[:count], Y[:2], WIDE, compiled=count == 7)


@pytest.mark.parametrize("extrapolate", [True, False, "periodic"])
@pytest.mark.parametrize("make", [si.CubicSpline, si.make_interp_spline])
def test_calculus_of_splines(make, extrapolate):
    def calculus(x, y, q):
        spline = make(x, y, axis=1)
        spline.extrapolate = extrapolate
        return [
            *(spline(q, nu) for nu in (0, 2, 4)),
            spline(q[0, 1]),
            spline.derivative()(q),
            spline.antiderivative(2)(q),
            spline.integrate(q[1, 0], q[0, 1]),
            spline.integrate(q[0, 0], 2 * q[1, 1]),
        ]

    check(calculus, X, TABLE.T[:2], WIDE, compiled=extrapolate is True)


@pytest.mark.parametrize("make", [si.CubicSpline, si.PchipInterpolator, si.make_interp_spline])
def test_the_gradient_of_a_constant_spline_is_its_derivative(make):
    spline, points = make(X, Y), np.concatenate([X, INSIDE])
    for function in (lambda q: spline(q).sum(), lambda q: make(X, Y)(q).sum()):
        assert_close(jt.grad(function)(points), spline(points, 1), 1e-12, 1e-14)

    def area(b):
        return spline.integrate(0, b)

    assert_close(jt.grad(area)(X[2]), Y[2], 1e-12)
    assert_close(jt.hessian(area)(X[2]), spline(X[2], 1), 1e-12)


def test_a_spline_through_a_cubic_does_not_depend_on_its_knots():
    def value(x):
        return si.CubicSpline(x, x**3 - x)(2.5)

    result, gradient = jt.value_and_grad(value)(X)
    assert_close(result, 2.5**3 - 2.5, 1e-13)
    assert_close(gradient, np.zeros(7), atol=1e-12)


def test_shape_preserving_splines():
    def curves(x, y, q):
        return [
            si.PchipInterpolator(x, y)(q),
            si.PchipInterpolator(x[:2], y[:2])(q),
            si.Akima1DInterpolator(x, y)(q),
            si.Akima1DInterpolator(x, y, method="makima")(q),
        ]

    check(curves, X, TABLE[:, :2], WIDE)


def test_flat_data_give_pchip_a_finite_gradient():
    def total(y):
        return si.PchipInterpolator(X, y)(INSIDE).sum()

    gradient = jt.grad(total)(np.array([0.0, 0, 0, 1, 1, 2, 2]))
    assert_close(gradient.sum(), 3.0, 1e-12)  # raising all the data raises each value


def test_falling_breaks_and_complex_coefficients():
    def polynomial(x, c, q):
        p = si.PPoly(c * (1 + 2j), x)
        return p(q), p.antiderivative()(q), p.integrate(q[0, 0], q[1, 0])

    lazily(polynomial, X[::-1].copy(), TABLE[1:4], WIDE)


def test_single_precision_and_nan_queries():
    def values(y, q):
        return [make(X, y)(q) for make in (si.CubicSpline, si.make_interp_spline, si.interp1d)]

    args = Y.astype("f4"), np.array([1.5, np.nan], "f4")
    for got, wanted in zip(jt.differentiable(values)(*map(jt.array, args)), values(*args)):
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, 1e-6)


def test_roots_of_a_spline_are_differentiated_by_differences():
    def root(y):
        return si.CubicSpline(X, y).roots()[0]

    assert_close(jt.grad(root)(Y), numeric_gradient(root, Y), 1e-6)


# ---- B-splines ----


@pytest.mark.parametrize(
    ("k", "ends"),
    [(1, None), (2, None), (3, "natural"), (3, "given"), (2, "periodic"), (5, "periodic")],
)
def test_make_interp_spline(k, ends):
    def spline(x, y, q):
        bc_type = ([(1, y[1]), (2, y[2])], None) if ends == "given" else ends
        made = si.make_interp_spline(x, closed(y) if ends == "periodic" else y, k, bc_type=bc_type)
        return made.t, made.c, made(q)

    lazily(spline, X, TABLE[:, :2] + 1, WIDE)


def test_b_splines_by_their_knots():
    def splines(t, c, q):
        knots = np.r_[[0.0] * 3, t[2:5] + 0.2, [3.9], [6.3] * 3]
        return si.BSpline(t, c, 2)(q), si.make_interp_spline(X, c, 2, np.sort(knots))(q)

    check(splines, X, Y, WIDE)


def test_a_compiled_spline_checks_its_data_at_each_call():
    for make in (si.CubicSpline, si.make_interp_spline):
        value = jt.compile(lambda x, make=make: make(x, Y)(1.0))
        assert_close(value(X), make(X, Y)(1.0), 1e-12)
        with pytest.raises(ValueError, match=r"increasing|sorted"):
            value(X[::-1].copy())


def test_one_unsorted_example_of_a_vmap_raises():
    values = jt.vmap(lambda x: si.make_interp_spline(x, Y)(1.0))
    with pytest.raises(TypeError, match="do not all agree"):
        values(np.stack([X, X[::-1]]))


# ---- FITPACK ----


@pytest.mark.parametrize("ext", [0, 1, 3])
def test_smoothing_splines_by_the_query(ext):
    spline, tck = si.UnivariateSpline(X, Y, s=0.05, ext=ext), si.splrep(X, Y, s=0.05)
    path, _ = si.splprep([X, Y], s=0)

    def values(q):
        return [
            *(spline(q), spline(q, 1), spline.derivative()(q), spline.integral(q[0, 0], q[1, 0])),
            *(si.splev(q, tck, 2, ext), *si.splev(q / 6, path, ext=ext)),
        ]

    lazily(values, WIDE)


@pytest.mark.parametrize("k", [1, 3, 4])
def test_interpolating_splines_by_their_data(k):
    def values(x, y, q):
        spline = si.UnivariateSpline(x, y, k=k, s=0)
        return [
            *(spline(q), spline.get_coeffs(), spline.get_knots(), spline.integral(0.5, 4)),
            *(spline.derivative()(q), spline.antiderivative()(q)),
            *(si.splev(q, si.splrep(x, y, k=k)), si.splev(1.3, si.make_interp_spline(x, y))),
        ]

    lazily(values, X, Y, WIDE)


def test_surfaces():
    smooth = si.RectBivariateSpline(X, X[:6], TABLE, s=0.01)

    def values(x, z, q):
        surface = si.RectBivariateSpline(x, X[:6], z, ky=2)
        return surface(q.ravel(), q[0]), surface.ev(q, q[0], dx=1), smooth(q[0], 1.5, dy=2)

    check(values, X, TABLE, WIDE)


def test_smoothing_refuses_tracked_data():
    for fit in (si.UnivariateSpline, lambda x, y: si.splrep(x, y, s=1)):
        with pytest.raises(NotImplementedError, match="with this s="):
            jt.differentiable(fit)(X, jt.array(Y))
    with pytest.raises(ValueError, match="not in the domain"):
        jt.differentiable(si.UnivariateSpline(X, Y, ext="raise"))(jt.array(WIDE))


# ---- Grids ----

POINTS = np.array([[0.3, 1.2], [5.5, 4.1], [-0.4, 2.5], [2.4, 5.5]])


@pytest.mark.parametrize(
    "method", ["linear", "nearest", "slinear", "cubic", "quintic", "pchip", "cubic_legacy"]
)
def test_regular_grids(method):
    exact = {"solver": spsolve} if method in ("slinear", "cubic", "quintic") else {}
    outside = si.RegularGridInterpolator((X, X[:6]), TABLE, method, False, None)

    def values(x, z, q):
        layers = np.stack([z, z**2], -1)
        filled = si.RegularGridInterpolator((x[::-1], X[:6]), layers, method, False, 3.0, **exact)
        return filled(q), filled((q[:2, :1], q[:, 1])), outside(q) + 0 * q[:, 0]

    rising = TABLE + np.outer(X + 1, X[:6] + 1)  # as Pchip has a kink where data are flat
    check(values, X, rising, POINTS, compiled=method in ("linear", "cubic"))


def test_a_cubic_grid_is_exact_for_a_cubic():
    def value(scale, point):
        return si.interpn((X, X), scale * np.outer(X**3, X**2), point, "cubic")[0]

    (x, y), gradient = POINTS[1], jt.value_and_grad(value, (0, 1))
    result, (by_scale, by_point) = gradient(2.0, POINTS[1])
    assert_close(result, 2 * x**3 * y**2, 1e-12)
    assert_close(by_scale, x**3 * y**2, 1e-12)
    assert_close(by_point, [6 * x**2 * y**2, 4 * x**3 * y], 1e-12)


def test_grid_options():
    cubic = si.RegularGridInterpolator((X, X[:6]), TABLE, "cubic")

    def values(z, q):
        return [
            *(cubic(q[:2], nu=(1, 2)), cubic(q[0], "linear")),
            si.interpn((X, X[:6]), z, q, "splinef2d", False, 0.5),
            si.interpn((X,), z[:, 1], q[:2, 0]),
            si.interpn((X, [2.0], X[:6]), z[:, None], (q[:2, 0], 2.0, q[:2, 1])),
        ]

    lazily(values, TABLE, POINTS)


def test_a_point_off_the_grid_raises_or_under_vmap_is_nan():
    value = si.RegularGridInterpolator((X, X[:6]), TABLE)
    compiled = jt.compile(value)
    compiled(POINTS[:2])
    for function in (jt.jacobian(value), compiled):
        with pytest.raises(ValueError, match="out of bounds in dimension 0"):
            function(jt.array(POINTS[2:]))
    assert np.isnan(jt.vmap(value)(POINTS).data[:, 0]).tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="grid has dimension 2"):
        compiled(np.ones((2, 3)))


def test_a_lookup_table_inside_a_loop():
    drag = si.interp1d(X, Y, "cubic", bounds_error=False, fill_value=0.0)

    def step(speed):
        return speed + 0.3 * drag(speed)

    def looped(speed):
        return jt.fori_loop(0, 4, lambda _, s: jt.differentiable(step)(s), speed)

    def plain(speed):
        return step(step(step(step(speed))))

    slope = (plain(0.5 + 1e-6) - plain(0.5 - 1e-6)) / 2e-6
    assert_close(jt.grad(looped)(0.5), slope, 1e-7)
