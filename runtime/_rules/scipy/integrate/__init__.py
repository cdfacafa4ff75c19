"""`scipy.integrate`. SciPy finds the values, from a recording of the user's function.

The rules on samples, such as `simpson`, and `dblquad` and its kin are followed as they are.
"""

from . import bvp_rules, ode_rules, odeint_rules, others, quad_rules

__all__ = ["bvp_rules", "ode_rules", "odeint_rules", "others", "quad_rules"]
