"""scipy.interpolate, by the query, the data and the knots."""

import numpy as np
from scipy import interpolate as si
from scipy.sparse.linalg import spsolve

from .row import spaced, unedited_row, uniform

SITES = np.array([0.0, 0.9, 2.1, 3.0, 4.2, 5.0])
DATA = np.cos(SITES)
SHIFTS = uniform((6,), -0.1, 0.1)
QUERY = spaced((3,), 0.4, 2.0)
WIDE = spaced((2, 2), -0.6, 2.0)  # two of them lie outside
COMPLEX = ("float64", "complex128")


def curve(name, use, data=(6,), query=WIDE):
    """`use(x, y, q)` builds a curve and evaluates it. Rows vary the sites by small shifts."""
    unedited_row(f"interpolate.{name}", lambda dx, y, q: use(SITES + dx, y, q), SHIFTS, data, query)


curve("interp1d", lambda x, y, q: si.interp1d(x, y)(q), query=QUERY)
curve("interp1d", lambda x, y, q: si.interp1d(x, y, fill_value="extrapolate")(q), (2, 6))
curve(
    "interp1d",
    lambda x, y, q: si.interp1d(x, y, "quadratic", 0, bounds_error=False, fill_value=(1, 2))(q),
    (6, 2),
)
curve("CubicSpline", lambda x, y, q: si.CubicSpline(x, y, axis=1)(q, 1), (2, 6))
curve("CubicHermiteSpline", lambda x, y, q: si.CubicHermiteSpline(x, y[0], y[1])(q), (2, 6))
curve("PchipInterpolator", lambda x, y, q: si.PchipInterpolator(x, y, 1)(q), (2, 6))
curve("pchip_interpolate", lambda x, y, q: si.pchip_interpolate(x, y, q))
curve("Akima1DInterpolator", lambda x, y, q: si.Akima1DInterpolator(x, y)(q), query=QUERY)
curve("PPoly", lambda x, c, q: si.PPoly(c, x).antiderivative()(q), (3, 5))
curve("PPoly", lambda x, c, q: si.PPoly(c, x, "periodic").integrate(q[0], 3 * q[1]), (3, 5), QUERY)
curve("make_interp_spline", lambda x, y, q: si.make_interp_spline(x, y, 2)(q))
curve("splrep", lambda x, y, q: si.splev(q, si.splrep(x, y, k=2)))

KNOTS = np.array([-1.0, -0.5, 0.0, 1.7, 3.1, 5.0, 5.5, 6.0])
TCK = si.splrep(SITES, DATA)
unedited_row(
    "interpolate.BSpline",
    lambda c, q: si.BSpline(KNOTS, c, 2)(q, nu=1),
    (5, 2),
    lambda rng, dtype: WIDE(rng, np.dtype(float)),
    dtypes=COMPLEX,
)
unedited_row("interpolate.splev", lambda q: si.splev(q, TCK, ext=3), WIDE)
unedited_row("interpolate.splint", lambda q: si.splint(q[0], q[1], TCK), QUERY)
unedited_row("interpolate.UnivariateSpline", si.UnivariateSpline(SITES, DATA, s=0.1), WIDE)
unedited_row(
    "interpolate.InterpolatedUnivariateSpline",
    lambda y, q: si.InterpolatedUnivariateSpline(SITES, y, k=2)(q),
    (6,),
    WIDE,
)

GRID = SITES[:4], SITES[1:5]
POINTS = spaced((2, 2), 1.1, 0.55)
unedited_row(
    "interpolate.RegularGridInterpolator",
    lambda dx, z, q: si.RegularGridInterpolator((GRID[0] + dx[:4], GRID[1]), z)(q),
    SHIFTS,
    (4, 4, 2),
    POINTS,
)
unedited_row(
    "interpolate.RegularGridInterpolator",
    lambda z, q: si.RegularGridInterpolator(GRID, z, "cubic", solver=spsolve)(q),
    (4, 4),
    POINTS,
)
unedited_row("interpolate.interpn", lambda z, q: si.interpn(GRID, z, q), (4, 4), POINTS)
unedited_row(
    "interpolate.NdBSpline",
    lambda c, q: si.NdBSpline((KNOTS, KNOTS[1:-1]), c, (2, 1))(q),
    (5, 4),
    POINTS,
)
unedited_row(
    "interpolate.RectBivariateSpline",
    lambda z, q: si.RectBivariateSpline(*GRID, z, kx=2, ky=1).ev(q[0], q[1]),
    (4, 4),
    POINTS,
)

SCATTERED = np.array([[0, 0], [3, 0.3], [0.2, 3], [3.4, 3.3], [1.1, 1.9], [2.3, 0.9]])
TARGETS = np.array([[0.6, 1.3], [2.0, 2.0], [2.9, 1.3]])  # well inside their triangles


def surface(name, use):
    """`use(points, values, queries)`. Rows move the points and the queries a little."""
    unedited_row(
        f"interpolate.{name}",
        lambda dp, z, dq: use(SCATTERED + dp, z, TARGETS + dq),
        uniform((6, 2), -0.03, 0.03),
        (6,),
        uniform((3, 2), -0.03, 0.03),
    )


surface("RBFInterpolator", lambda p, z, q: si.RBFInterpolator(p, z)(q))
surface(
    "RBFInterpolator",
    lambda p, z, q: si.RBFInterpolator(p, z, 4, z**2, "multiquadric", 1 + p[0, 0])(q),
)
surface("griddata", lambda p, z, q: si.griddata(p, z, q, rescale=True))
surface("LinearNDInterpolator", lambda p, z, q: si.LinearNDInterpolator(p, z, z[0])(q * [1, 2]))
surface("NearestNDInterpolator", lambda p, z, q: si.NearestNDInterpolator(p, z)(q))
surface(
    "CloughTocher2DInterpolator",
    lambda p, z, q: si.CloughTocher2DInterpolator(p, z, tol=1e-13)(q),
)
