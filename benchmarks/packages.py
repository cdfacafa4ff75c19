"""Tutorial-sized uses of published packages. Each gives a function and a point for it.

tests/packages compares their gradients with differences, and package_cost.py times them.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-call, untyped-decorator"

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Use = tuple[Callable[[Any], Any], Any]
USES: dict[str, Callable[[], Use]] = {}


def use(make: Callable[[], Use]) -> Callable[[], Use]:
    USES[make.__name__] = make
    return make


@use
def astropy_units() -> Use:
    from astropy import constants, units

    def escape_speeds(p: Any) -> Any:
        speeds = np.sqrt(2 * constants.G * p[0] * units.M_earth / (p[1:] * units.R_earth))
        return (speeds.to(units.km / units.s).mean() * np.cos(p[0] * units.deg)).value

    return escape_speeds, np.array([1.0, 1.1, 2.0])


@use
def astropy_cosmology() -> Use:
    from astropy.cosmology import FlatLambdaCDM

    redshifts = np.array([0.1, 0.5, 1.0])
    return lambda p: FlatLambdaCDM(*p).distmod(redshifts).value.sum(), np.array([70, 0.3])


@use
def astropy_coordinates() -> Use:
    from astropy.coordinates import SkyCoord

    return lambda p: SkyCoord(p[0], p[1], unit="deg").galactic.l.deg, np.array([10.0, 20.0])


@use
def scikit_fem() -> Use:
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(3), skfem.ElementTriP1())
    load = skfem.LinearForm(lambda v, w: 1.0 * v).assemble(basis)

    def heat(p: Any) -> Any:
        form = skfem.BilinearForm(lambda u, v, w: (p[0] + p[1] * w.x[0]) * dot(grad(u), grad(v)))
        return skfem.solve(*skfem.condense(form.assemble(basis), load, D=basis.get_dofs())).sum()

    return heat, np.array([1.0, 0.5])


def _cluster(calculator: Any) -> Use:
    from ase import Atoms

    def energy(x: Any) -> Any:
        return Atoms("Cu3", x.reshape(3, 3), calculator=calculator).get_potential_energy()

    return energy, np.array([0.2, 0.1, 0.05, 2.3, 0.1, 0.2, 1.0, 2.1, 0.3])


@use
def ase_emt() -> Use:
    from ase.calculators.emt import EMT

    return _cluster(EMT())


@use
def ase_morse() -> Use:
    from ase.calculators.morse import MorsePotential

    return _cluster(MorsePotential(r0=2.2))


@use
def pvlib_irradiance() -> Use:
    import pandas as pd
    import pvlib

    hours = pd.date_range("2020-06-01 06:00", periods=12, freq="h", tz="UTC")
    sun = pvlib.solarposition.get_solarposition(hours, 50, 8)
    sky = pd.DataFrame({"dni": np.linspace(300, 800, 12), "ghi": 500.0, "dhi": 100.0}, hours)

    def harvest(angles: Any) -> Any:
        return pvlib.irradiance.get_total_irradiance(
            *angles, sun.apparent_zenith, sun.azimuth, **sky, dni_extra=1360.0, model="haydavies"
        ).poa_global.sum()

    return harvest, np.array([30.0, 170.0])


@use
def xarray_mean() -> Use:
    import xarray as xr

    def mean(x: Any) -> Any:
        field = xr.DataArray(x.reshape(3, 2) ** 2, {"lat": [10.0, 30, 50], "lon": [1, 2]})
        return field.weighted(np.cos(np.deg2rad(field.lat))).mean().item()

    return mean, np.arange(1.0, 7)


@use
def statsmodels_ols() -> Use:
    import statsmodels.api as sm

    def summary(x: Any) -> Any:
        fit = sm.OLS(np.array([1, 2.2, 2.9, 4.3, 5.1]), sm.add_constant(x)).fit()
        return fit.params[1] + fit.bse[0] + fit.rsquared + fit.llf

    return summary, np.arange(1.0, 6)


@use
def scikit_learn_lasso() -> Use:
    from sklearn.linear_model import Lasso

    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5))
    y = x @ [1, 0, 2, 0, 0.5] + 0.3 * rng.normal(size=40)
    return lambda alpha: np.mean((Lasso(alpha).fit(x[:30], y[:30]).predict(x) - y)[30:] ** 2), 0.1


@use
def thermo_boiling() -> Use:
    from thermo import VaporPressure

    ethanol = VaporPressure(CASRN="64-17-5")
    return lambda kelvin: (ethanol(kelvin[0]) / 101325 - 1) ** 2, np.array([330.0])


@use
def numba_loop() -> Use:
    import numba

    @numba.njit
    def step(x: Any, rate: Any) -> Any:
        return x - 0.01 * rate * np.sin(x)

    @numba.njit
    def relax(p: Any, n_steps: int) -> Any:
        path, x = np.empty(n_steps), p[0]
        for i in range(n_steps):
            path[i] = x = step(x, p[1])
        return path

    return lambda p: (relax(p, 1000) ** 2).sum(), np.array([1.0, 2.0])


@use
def pint_units() -> Use:
    import pint

    units: Any = pint.UnitRegistry()

    def energy(p: Any) -> Any:
        return (p[0] * units.kg * (p[1:] * units("km/h")) ** 2 / 2).sum().m_as("J")

    return energy, np.array([2.0, 30, 40])


@use
def gsw_density() -> Use:
    import gsw

    return lambda p: gsw.rho(p[0], gsw.CT_from_t(p[0], p[1:], 100), 100).sum(), np.r_[35.0, 10, 12]


@use
def control_step() -> Use:
    import control

    def error(gains: Any) -> Any:
        loop = control.feedback(control.tf([*gains], [1, 0]) * control.tf([1], [1, 2, 1]))
        return ((control.step_response(loop, np.linspace(0, 5, 30)).outputs - 1) ** 2).sum()

    return error, np.array([1.0, 0.5])


@use
def pywavelets_denoising() -> Use:
    import pywt

    def energy(x: Any) -> Any:
        coarse, *fine = pywt.wavedec(x, "db2", level=2)
        return (pywt.waverec([coarse, *(pywt.threshold(c, 0.1) for c in fine)], "db2") ** 2).sum()

    return energy, np.sin(1.3 * np.arange(16)) + 0.1
