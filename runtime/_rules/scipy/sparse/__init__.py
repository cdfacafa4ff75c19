"""Rules for `scipy.sparse` and `scipy.sparse.linalg`.

The user's code keeps SciPy's own objects, so classes, formats and changes in place work as usual. A
matrix that depends on an input has a Var as its `.data`. A rule takes it apart, computes with
`jt.sparse`, and puts the result into such an object again.
"""

from . import constructors, exponentials, methods, solvers, spectra  # noqa: F401
