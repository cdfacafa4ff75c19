"""The wrappers of BLAS and LAPACK: their storage, failures and settings. The op table has each."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, run_script
from scipy.linalg import blas, get_blas_funcs, lapack
from unedited import check

import hatchgrad as jt

RNG = np.random.default_rng(0)
SQUARE, TALL = RNG.normal(size=(3, 3)) + 3 * np.eye(3), RNG.normal(size=(5, 2))


def diffuse(kappa, solve):
    heat = np.linspace(0, 1, 6)
    for _ in range(40):  # enough for the tape to record the call
        flux = kappa * (1 + heat[1:] ** 2)
        heat = solve(-flux, 1 + np.append(flux, 0) + np.append(0, flux), -0.9 * flux, heat)
    return heat @ heat


@pytest.mark.parametrize("overwrite", [0, 1])
def test_gtsv_in_a_time_loop(overwrite):
    def by_gtsv(below, main, above, b):
        *_, x, info = lapack.dgtsv(below, main, above, b, 0, overwrite, 0, overwrite)
        assert (info, type(info), x is b) == (0, int, bool(overwrite))
        return x

    def dense(below, main, above, b):
        return np.linalg.solve(np.diag(below, -1) + np.diag(main) + np.diag(above, 1), b)

    def derivatives(solve):
        def loss(kappa):
            return diffuse(kappa, solve)

        return jt.grad(loss)(0.1), jt.jvp(loss, [0.1], [1.0])[1], jt.hessian(loss)(0.1)

    for got, wanted in zip(derivatives(by_gtsv), derivatives(dense)):
        assert_close(got, wanted, 1e-10)


def test_a_direct_call_loads_the_rules():
    script = """
from scipy.linalg.blas import dnrm2
print(jt.hessian(lambda x: dnrm2(x) ** 2)(np.ones(1)).item())
"""
    assert_close(float(run_script(script)), 2)


@pytest.mark.parametrize("calls", [1, 40])
def test_a_factor_without_a_rule_raises(calls):
    def pivot(main):
        for _ in range(calls):
            _, factor, _, main, _ = lapack.dgtsv([1.0], main + 3, [1.0], main)
        return factor.sum()

    for transform in (jt.grad, jt.hessian, lambda f: lambda x: jt.jvp(f, [x], [x])[1]):
        with pytest.raises(NotImplementedError, match=r"dgtsv: .* du2, d, du"):
            transform(pivot)(np.ones(2)).numpy()


def test_an_overwritten_operand_does_not_keep_its_old_derivative():
    def leftovers(a):
        a = a.copy("F")
        lapack.dgesdd(a, overwrite_a=True)
        return a.sum()

    with pytest.raises(NotImplementedError, match=r"dgesdd: .* in a;"):
        jt.grad(leftovers)(SQUARE).numpy()


@pytest.mark.parametrize(("order", "dtype"), list(itertools.product("CF", [float, np.float32])))
def test_operands_are_overwritten_where_scipy_does_it(order, dtype):
    def program(a):
        own, b, y = a.copy(order), np.ones(3, dtype), np.arange(6.0)
        lu, pivots, x, _ = lapack.dgesv(own, b, overwrite_a=True, overwrite_b=True)
        lapack.dgetri(lu, pivots, overwrite_lu=True)
        blas.daxpy(x, y[:3], a=a[0, 0])
        blas.daxpy(x, y[::2])  # which is copied
        blas.dscal(a[1, 1], y, n=2, offx=1, incx=2)
        return own, b, y, lu

    check(program, SQUARE)


def test_a_failure_is_reported_in_info():
    def loss(a, checks=True):
        factor, info = lapack.dpotrf(a)
        return (a.sum() if info and checks else factor[0, 0]), (factor, info)

    slope = jt.compile(jt.grad(loss, has_aux=True))
    assert_close(slope(np.eye(2))[0], [[0.5, 0], [0, 0]])
    indefinite = np.array([[1.0, 2], [2, 1]])
    gradient, (factor, info) = slope(indefinite)
    assert_close(gradient, np.ones((2, 2)))
    assert_close(factor, lapack.dpotrf(indefinite)[0])
    assert info == 2
    with pytest.raises(np.linalg.LinAlgError, match="dpotrf: info is not 0"):
        jt.grad(lambda a: loss(a, False)[0])(indefinite).numpy()


@pytest.mark.parametrize(
    ("lower", "trans", "flag"), list(itertools.product((0, 1), (0, 1, 2), (0, 1)))
)
def test_settings_of_complex_routines(lower, trans, flag):
    def program(a):
        a = a + 0.3j * a.T**2
        return (
            blas.ztrsm(0.5j, a, a.T, flag, lower, trans, lower),
            blas.ztrmm(0.5j, a, a.T, flag, lower, trans, lower),
            blas.zgemv(2, a[:2], a.ravel(), 1j, a.ravel(), 1, 2, flag, -2, trans),
            blas.zhemm(2, a, a.T, 1j, a, flag, lower),
            lapack.zgetrs(*lapack.zgetrf(a[::-1])[:2], a[0], trans)[0],
            lapack.zheev(a, lower=lower)[1],
            *lapack.zgesdd(a[:2] if flag else a[:, :2], full_matrices=0)[:3],
        )

    check(program, SQUARE, compiled=False)


@pytest.mark.parametrize("trans", "NT")
def test_gels_in_all_four_cases(trans):
    b = np.arange(5.0) ** 2
    check(lambda a: [lapack.dgels(x, b, trans)[1] for x in (a, a.T)], TALL)


def test_the_residual_of_gels_for_a_column_that_is_not_reflected():
    def program(a):
        x = lapack.dgels(a, np.arange(5.0) ** 2)[1]
        return x[:2], (x[2:] ** 2).sum()

    check(program, np.column_stack([np.eye(5)[0], TALL[:, 1]]), compiled=False)


def test_special_values():
    def program(x):
        gemm, nrm2 = get_blas_funcs(("gemm", "nrm2"), (x,))
        return gemm(1, x, x, 0, np.full((1, 1), np.nan), trans_a=1)[0, 0] + nrm2(x * 1e30) / 1e30

    value, gradient = jt.value_and_grad(program)(np.array([3, 4], np.float32))
    assert_close(value, 30, 1e-6)
    assert_close(gradient, [6.6, 8.8], 1e-6)
