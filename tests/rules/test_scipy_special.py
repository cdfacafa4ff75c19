"""`scipy.special`: tails, special points and errors. The op table has each function."""

import inspect
import math

import numpy as np
import pytest
import scipy.special as sp
from helpers import assert_close
from op_table import scipy_special  # noqa: F401
from op_table.row import ROWS
from unedited import check

import hatchgrad as jt
from hatchgrad._ops.special import PARTIALS, define_other_partials


def slope(function, x):
    return jt.jvp(function, [np.asarray(x)], [np.ones_like(x)])[1].data


def curvature(function, x):
    return jt.grad(jt.grad(function))(x).item()


def differences(function, x, step):
    """Of sixth order."""
    terms = zip((45, -9, 1), (step, 2 * step, 3 * step))
    return sum(w * (function(x + h) - function(x - h)) for w, h in terms) / (60 * step)


def test_every_public_rule_is_a_row():
    rows = {row.name.split(".")[2] for row in ROWS if row.name.startswith("scipy.special.")}
    define_other_partials()
    in_elementwise_rows = {*jt.__all__, "psi"}
    assert {name for name in PARTIALS if not name.startswith("_")} <= rows | in_elementwise_rows


def test_each_entry_fits_its_ufunc():
    define_other_partials()
    for name, partials in PARTIALS.items():
        if isinstance(ufunc := inspect.unwrap(getattr(sp, name, None)), np.ufunc):
            assert len(partials) == ufunc.nin, name


def assert_logarithmic_slopes(tail, shape, step):
    """A tail is close to an exponential in its shape, so its logarithm has good differences."""

    def logarithm(shape):
        return np.log(tail(shape))

    assert slope(logarithm, shape) == pytest.approx(differences(logarithm, shape, step), 1e-8, 0)
    second = differences(lambda shape: slope(logarithm, shape), shape, step)
    assert curvature(logarithm, shape) == pytest.approx(second, 1e-6, 0)


@pytest.mark.parametrize(
    ("a", "x"),
    [
        (1e-3, 1e-200),
        (1e-3, 0.01),
        (0.05, 30),
        (2, 1e-50),
        (2, 300),
        (30, 1),
        (1e4, 1e4),
        (1e4, 1.2e4),
    ],
)
def test_gamma_tails_by_shape(a, x):
    tail = sp.gammainc if x < a else sp.gammaincc
    assert_logarithmic_slopes(lambda a: tail(a, x), float(a), min(a, math.sqrt(a)) / 100)


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        (0.01, 0.02, 0.1),
        (1e-3, 0.1, 0.02),
        (0.5, 0.5, 1e-100),
        (3, 7, 1 - 1e-12),
        (200, 0.5, 0.2),
        (0.5, 500, 0.3),
        (3e3, 5e3, 0.38),
    ],
)
def test_beta_tails_by_both_shapes(a, b, x):
    tail = sp.betainc if x < a / (a + b) else sp.betaincc
    assert_logarithmic_slopes(lambda a: tail(a, b, x), float(a), min(a, math.sqrt(a)) / 100)
    assert_logarithmic_slopes(lambda b: tail(a, b, x), float(b), min(b, math.sqrt(b)) / 100)


def test_shape_derivatives_against_closed_forms():
    x = np.geomspace(1e-3, 600, 1200)  # more than are integrated at once
    expected = np.exp(-x) * (np.log(x) + np.euler_gamma) + sp.exp1(x)
    np.testing.assert_allclose(slope(lambda a: sp.gammaincc(a, x), 1.0), expected, 1e-11)
    x = np.array([1e-60, 0.01, 0.5, 0.99, 1 - 1e-12])
    np.testing.assert_allclose(slope(lambda a: sp.betainc(a, 1, x), 2.5), x**2.5 * np.log(x), 1e-11)
    third = jt.grad(jt.grad(jt.grad(lambda a: sp.betainc(a, 1, 0.3))))(2.5)
    assert_close(third, 0.3**2.5 * np.log(0.3) ** 3, 1e-11)


def test_the_ends_of_the_range_do_not_depend_on_the_shapes():
    assert slope(lambda a: sp.gammainc(a, [0, np.inf]), 0.5).tolist() == [0, 0]
    assert slope(lambda a: sp.betainc(a, a, [0, 1]), 0.5).tolist() == [0, 0]
    assert slope(lambda df: sp.stdtr(df, [-np.inf, 0, np.inf]), 3.0).tolist() == [0, 0, 0]


def test_inverses_and_students_distribution_far_out():
    # With b = 1, betainc is x**a.
    assert slope(lambda a: sp.betaincinv(a, 1, 1e-80), 2.0) == pytest.approx(
        2e-39 * np.log(10), 1e-11, 0
    )
    assert_logarithmic_slopes(lambda a: sp.gammainccinv(a, 1e-200), 3.0, 0.03)
    assert_logarithmic_slopes(lambda df: sp.stdtr(df, -1e9), 5.0, 0.03)


@pytest.mark.parametrize(
    ("function", "x", "first", "second"),
    [
        (sp.j1, 0.0, 0.5, 0),
        (sp.i0, 0.0, 0, 0.5),
        (lambda x: sp.jv(2, x), 0.0, 0, 0.25),
        (jt.differentiable(lambda x: sp.spherical_jn(0, x)), 0.0, 0, -1 / 3),
        (lambda x: sp.sici(x)[0], 0.0, 1, 0),
        (sp.exprel, 0.0, 0.5, 1 / 3),
        (sp.ellipk, 0.0, np.pi / 8, 9 * np.pi / 64),
        (sp.ellipe, 0.0, -np.pi / 8, -3 * np.pi / 64),
        (sp.lambertw, 0.0, 1, -2),
        (sp.rgamma, 0.0, 1, 2 * np.euler_gamma),
        (lambda n: sp.binom(n, 2), 1.0, 0.5, 1),
        (lambda z: sp.poch(z, 2), 0.0, 1, 2),
        (lambda lmbda: sp.boxcox(np.e, lmbda), 0.0, 1 / 2, 1 / 3),
        (lambda lmbda: sp.boxcox(0, lmbda), 2.0, 1 / 4, -1 / 4),
        (lambda lmbda: np.log(sp.inv_boxcox(1, lmbda)), 0.0, -1 / 2, 2 / 3),
        (lambda y: sp.rel_entr(0, y), 0.0, 0, 0),
        (lambda x: sp.eval_legendre(3, x), 1.0, 6, 15),
        (lambda x: sp.eval_chebyt(-3, x), 1.0, 9, 24),
        (lambda x: sp.hyp2f1(-1, 3, 2, x), 1.0, -1.5, 0),
        (lambda sigma: sp.voigt_profile(0, sigma, 1), 0.0, 0, -2 / np.pi),
        (sp.erfcx, 1e8, -1e-16 / np.sqrt(np.pi), 2e-24 / np.sqrt(np.pi)),
        (sp.dawsn, 1e8, -0.5e-16, 1e-24),
        (lambda x: sp.wofz(x).imag, 1e8, -1e-16 / np.sqrt(np.pi), 2e-24 / np.sqrt(np.pi)),
    ],
)
def test_points_where_the_textbook_derivative_fails(function, x, first, second):
    def real(x):
        return function(x).real

    for found, expected in [(slope(real, x), first), (curvature(real, x), second)]:
        assert found == pytest.approx(expected, 1e-11, 0 if expected else 1e-15)


def test_known_slopes_of_zeta():
    expected = [-0.93754825431584375, -np.log(2 * np.pi) / 2, -sp.zeta(3) / (4 * np.pi**2)]
    assert_close(slope(sp.zeta, np.array([2.0, 0.0, -2.0])), expected, 1e-11)


def test_complex_digamma_agrees_with_the_real_one_and_holds_far_out():
    x = np.array([-7.3, -0.01, 0.01, 40.0])
    assert_close(slope(sp.psi, x + 0j), sp.polygamma(1, x) + 0j, 1e-11)
    z = np.array([-3 + 500j, -3 - 500j])
    assert_close(slope(sp.psi, z), differences(sp.psi, z, 1.0), 1e-10)


def test_students_mixed_derivative_at_the_centre():
    mixed = jt.hessian(lambda p: sp.stdtr(p[0], p[1]))(np.array([3.0, 0.0])).data
    expected = differences(lambda df: 1 / (np.sqrt(df) * sp.beta(df / 2, 0.5)), 3.0, 0.01)
    assert_close(mixed, [[0, expected], [expected, 0]], 1e-9)


def test_logsumexp_at_ties_zero_weights_and_extremes():
    logsumexp = sp.logsumexp
    assert_close(jt.hessian(logsumexp)(np.zeros(3)), np.eye(3) / 3 - 1 / 9)
    assert_close(
        jt.grad(lambda b: logsumexp(np.log([1, 2, 2]), b=b))(np.array([0.0, 1, 3])),
        [1 / 8, 1 / 4, 1 / 4],
    )
    value, found = jt.value_and_grad(lambda a: logsumexp(a, b=[0, 2]))(np.array([1e4, 1.0]))
    assert_close(value, 1 + np.log(2))
    assert_close(found, [0, 1])
    rows = jt.array([[0, -50], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]])
    np.testing.assert_allclose(logsumexp(rows, 1).data, [np.exp(-50), -np.inf, np.inf, 3], 1e-14)


@pytest.mark.parametrize(
    ("name", "argument", "call"),
    [
        ("hyp0f1", "v", lambda v: sp.hyp0f1(v, 1.0)),
        ("hyp2f1", "c", lambda c: sp.hyp2f1(1, 2, c, 0.3)),
        ("eval_jacobi", "alpha", lambda alpha: sp.eval_jacobi(2, alpha, 1, 0.3)),
    ],
)
def test_an_argument_without_a_rule_raises_only_if_its_gradient_is_asked(name, argument, call):
    text = rf"scipy.special.{name}: .*`{argument}`.*jt.primitive or jt.numpy_code"
    for function in (call, call, jt.compile(call)):
        assert_close(function(jt.array(1.5)), call(1.5))
        with pytest.raises(NotImplementedError, match=text):
            jt.grad(function)(1.5)
        with pytest.raises(NotImplementedError, match=text):
            slope(function, 1.5)


def test_an_order_may_be_a_var_or_traced():
    def bessel(x, order):
        return sp.jv(order, x)

    for run in (jt.grad(bessel), jt.compile(jt.grad(bessel)), jt.grad(jt.compile(bessel))):
        assert_close(run(0.7, jt.array(1.5)), sp.jvp(1.5, 0.7))


@pytest.mark.parametrize("z", [1e-6, 0.7, 14.0, 2 + 3j])
def test_derivatives_by_the_order_at_integers(z):
    """DLMF 10.15.3 to 10.15.5, 10.38.3 and 10.38.4, for the order 1."""
    for function, wanted in (
        (sp.jv, np.pi / 2 * sp.yv(1, z) + sp.jv(0, z) / z),
        (sp.yv, -np.pi / 2 * sp.jv(1, z) + sp.yv(0, z) / z),
        (sp.iv, sp.kv(1, z) - sp.iv(0, z) / z),
        (sp.kv, sp.kv(0, z) / z),
    ):
        for order in (1.0, 1 + 1e-13):
            found = slope(lambda v, f=function: f(v, z), order)
            assert_close(found, wanted, 1e-9, atol=1e-15 / abs(z))  # the sums above cancel


@pytest.mark.parametrize(
    ("v", "z"), [(1e-9, 1.0), (1.5, 1e-5), (2.0, 3.0), (0.5, 1e6), (60.0, 40.0)]
)
def test_derivatives_of_k_match_its_integral(v, z):
    """`kve` is the integral of `exp(z - z cosh t) cosh(v t)` over t > 0 (DLMF 10.32.9)."""
    end = np.arccosh(1 + 300 / z)
    t, step = np.linspace(-end, end, 2001, retstep=True)
    rise = 2 * np.sinh(t / 2) ** 2
    odd, even = (f(v * t) * np.exp(-z * rise) * step / 2 for f in (np.sinh, np.cosh))
    point = np.array([v, z])
    assert_close(jt.grad(sp.kve)(v, z), odd @ t, 1e-9, atol=0)
    found = jt.hessian(lambda x: sp.kve(x[0], x[1]))(point).data
    assert_close(found[0, 0], even @ t**2, 1e-8, atol=0)
    # Like the derivative by z, this is a sum over the neighbouring orders, which may cancel.
    terms = (np.sinh((v + 1) * t) * np.exp(-z * rise) * step / 2) @ t
    assert_close([found[0, 1], found[1, 0]], [-odd @ (t * rise)] * 2, 0, atol=1e-10 * terms)


def test_a_matern_kernel_by_its_smoothness():
    distances = abs(np.arange(4.0) - np.arange(4.0)[:, None]) ** 2 / 3

    def kernel(nu, length):
        r = np.sqrt(2 * nu) * distances / length
        with np.errstate(invalid="ignore"):
            return np.where(distances == 0, 1, 2 ** (1 - nu) / sp.gamma(nu) * r**nu * sp.kv(nu, r))

    check(kernel, np.float64(2), np.float64(0.8))


def test_multigammaln_raises_outside_its_domain():
    with pytest.raises(ValueError, match=r"multigammaln: .* above 1\.0"):
        jt.grad(lambda a: sp.multigammaln(a, 3))(0.9)


def test_a_program_lazy_and_compiled():
    def diffraction(p):
        r = p[0] * np.linspace(0.5, 3, 4)
        s, c = sp.fresnel(r)
        edge = (s + 0.5) ** 2 + (c + 0.5) ** 2 + sp.airy(-r)[0] + sp.spherical_jn(1, r - 2)
        return (2 * sp.j1(r) / r) ** 2 * sp.gammainc(p[1], r), edge, sp.polygamma(2, p[1])

    check(diffraction, np.array([1.3, 2.1]))


def test_the_array_namespace_has_them():
    x = jt.array([0.5, 2.0])
    special = x.__array_namespace__().special
    assert_close(jt.grad(special.i0(x).sum(), x), sp.i1(x.data))
    assert not hasattr(special, "struve")
