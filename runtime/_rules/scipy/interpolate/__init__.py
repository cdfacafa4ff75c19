"""Rules for `scipy.interpolate`. SciPy's own objects hold the Vars, and its Python builds most of
them. The rules are for what is compiled: evaluating, integrating, and solving for B-splines."""

from . import bspline_rules, fitpack_rules, grid_rules, ppoly_rules, radial_rules, scattered_rules  # noqa: F401
