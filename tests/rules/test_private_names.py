"""A release of NumPy or SciPy that lacks a private name loses only the rules that need it."""

import subprocess
import sys

import pytest

# `refused` holds the calls that must raise, by the name that their error gives.
PROGRAM = """
import numpy as np
refused = {{}}
{change}
import hatchgrad as jt

def derivative(function):
    return jt.grad(function)(0.6).item()

for name, function in refused.items():
    function(0.6)  # without a gradient, it works
    try:
        derivative(function)
    except jt.LostGradientError as error:
        assert name in str(error) and "<string>:" in str(error), error
    else:
        raise AssertionError(name)
for function in working:
    difference = (function(0.6 + 1e-6) - function(0.6 - 1e-6)) / 2e-6
    np.testing.assert_allclose(derivative(function), difference, rtol=1e-6)
"""

# Each renames the name in the library's own code too, as a release would.
RENAME = """
import types

def rename(old, *namespaces):
    def renamed(code):
        names = tuple(name + "2" if name == old else name for name in code.co_names)
        inner = tuple(renamed(x) if type(x) is types.CodeType else x for x in code.co_consts)
        return code.replace(co_names=names, co_consts=inner)

    for space in namespaces:
        for name, value in list(vars(space).items()):
            if type(value) is types.FunctionType:
                value.__code__ = renamed(value.__code__)
            if name == old:
                setattr(space, old + "2", value)
                delattr(space, old)
"""

NUMPY = """
import sys, numpy.testing, scipy.linalg
from numpy._core import fromnumeric
from numpy.lib import _nanfunctions_impl
rename("_NoValue", np, fromnumeric, _nanfunctions_impl)
del np._core._multiarray_umath._extobj_contextvar
del np._core._multiarray_umath._array_converter, sys.modules["numpy.linalg._umath_linalg"]
matrix = np.diag(np.arange(20.0))

def guarded(x):
    try:
        with np.errstate(divide="raise"):
            return np.sum(np.ones(2) / (x * np.zeros(2)))
    except FloatingPointError:
        return x * x

working = [
    guarded,
    lambda x: np.nansum(np.sin(x * np.arange(3)), axis=0),
    lambda x: np.linalg.eigh(matrix + x)[0][-1],
]
"""

STATS = """
from scipy import stats
from scipy.stats import _multivariate as multivariate
rename("_logpdf", type(stats.genpareto))
rename("_logsf", type(stats.genpareto))
rename("_PSD", multivariate, multivariate.multivariate_normal_gen)
rename("_dirichlet_check_input", multivariate, multivariate.dirichlet_gen)
bound = stats.genpareto.logsf
refused = {
    "genpareto_gen._log": lambda x: bound(1.0, x - 0.6),
    "`genpareto_gen": lambda x: stats.genpareto.nnlf([x - 0.6, 0, 1], np.ones(2)),
    "_PSD": lambda x: stats.multivariate_normal.logpdf([1, 2], None, x * np.eye(2)),
    "_dirichlet_check_input": lambda x: stats.dirichlet.pdf([x, 1 - x], [2, 3]),
}
working = [
    lambda x: stats.norm.logsf(x) + stats.genextreme.logpdf(0.3, x) + stats.gamma.logsf(2, x),
    lambda x: stats.dirichlet.logpdf([x, 1 - x], [2, 3]),
]
"""

OTHERS = """
from scipy import interpolate, linalg, sparse, special
from scipy.interpolate import _fitpack2 as fitpack
from scipy.linalg import cython_lapack
rename("_eval_args", fitpack.UnivariateSpline, fitpack.InterpolatedUnivariateSpline)
rename("_dict", sparse.dok_array.__mro__[1])
del cython_lapack.__pyx_capi__
grid = np.arange(6.0)

def assembled(kind, x):
    matrix = kind((2, 2))
    matrix[0, 1] = x * x
    return matrix.tocsr().sum()

refused = {
    "`_eval_args": lambda x: interpolate.UnivariateSpline(grid, np.sin(x * grid), s=0)(1.5),
    "_eval_args`": lambda x: interpolate.UnivariateSpline(grid, np.sin(grid), s=0)(x),
    "_dict": lambda x: assembled(sparse.dok_array, x),
}
working = [
    lambda x: interpolate.CubicSpline(grid, np.sin(x * grid))(1.5),
    lambda x: special.gammainc(x, 2.0) + special.jv(2.0, x),
    lambda x: assembled(sparse.lil_array, x),
    lambda x: linalg.solve(np.eye(120) + x / 120, np.ones(120))[0],
]
"""


@pytest.mark.parametrize("change", [NUMPY, STATS, OTHERS], ids=["numpy", "stats", "others"])
def test_a_missing_name_disables_only_its_own_rule(change):
    program = PROGRAM.format(change=RENAME + change)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
