"""A program's own `except` cannot turn a refusal into a wrong gradient."""

import contextlib
import math
import mmap
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
from helpers import assert_close

import hatchgrad as jt

POINT = np.array([1.0, 1.0])
OUTSIDE = np.frombuffer(mmap.mmap(-1, 16))


def guarded(model):
    def loss(p):
        try:
            return model(p).sum()
        except Exception:
            return 1e10 + 0 * p[0]

    return loss


def writes_outside(p):
    OUTSIDE[:] = p
    return OUTSIDE


REFUSED = {
    "compiled code": lambda p: pickle.loads(pickle.dumps(p)),
    "an option": lambda p: scipy.linalg.qr(np.diag(p), mode="raw")[1],
    "a solver": lambda p: scipy.integrate.RK45(lambda t, y: -y, 0, p, 1).y,
    "a write": writes_outside,
    "an inner transform": lambda p: jt.grad(lambda q: pickle.loads(pickle.dumps(q))[1])(p),
}
TRANSFORMS = {
    "grad": lambda f: jt.grad(f)(POINT),
    "jvp": lambda f: jt.jvp(f, (POINT,), (POINT,)),
    "hessian": lambda f: jt.hessian(f)(POINT),
    "compile": lambda f: jt.compile(jt.value_and_grad(f))(POINT),
    "vmap": lambda f: jt.vmap(f)(np.ones((3, 2))),
    "scan": lambda f: jt.scan(lambda _, row: (None, f(row)), None, np.ones((3, 2))),
    "no transform": lambda f: jt.differentiable(f)(jt.array(POINT)),
    "minimize": lambda f: scipy.optimize.minimize(jt.interop.to_scipy(f), POINT, jac=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_every_transform_raises_a_refusal_that_was_caught(transform):
    with pytest.raises(jt.LostGradientError, match=r"(?s)pickle.*caught this error"):
        TRANSFORMS[transform](guarded(REFUSED["compiled code"]))


@pytest.mark.parametrize("refused", REFUSED)
def test_every_kind_of_refusal_is_raised_again(refused):
    with pytest.raises(jt.LostGradientError, match="caught this error"):
        jt.grad(guarded(REFUSED[refused]))(POINT)


def test_a_refusal_that_a_worker_thread_has_caught_is_raised_again():
    def f(p):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(guarded(REFUSED["compiled code"]), p).result()

    with pytest.raises(jt.LostGradientError, match="caught this error"):
        jt.grad(f)(POINT)


def test_the_programs_own_errors_are_its_to_catch():
    def f(p):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(-np.diag(p)).sum()
        with contextlib.suppress(TypeError):
            return len(p[0])
        return (p * p).sum()

    assert_close(jt.grad(f)(POINT), 2 * POINT)


def test_a_refusal_leaves_nothing_behind_and_pickles():
    before = jt.liveness_info()
    with pytest.raises(jt.LostGradientError) as caught:
        jt.grad(guarded(REFUSED["compiled code"]))(POINT)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    del caught
    jt.clean()
    assert jt.liveness_info() == before
    assert_close(jt.grad(guarded(np.sin))(POINT), np.cos(POINT))


def test_a_conversion_before_the_loss_raises_in_the_gradient_of_a_var():
    x = jt.array(2.0)
    with pytest.raises(jt.LostGradientError, match=r"refusals\.py:\d+ \(float\)"):
        jt.grad(x * math.exp(x), x)
