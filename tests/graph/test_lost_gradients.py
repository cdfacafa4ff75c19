"""A value that leaves the graph, or an operand that means more than its numbers, is not silent."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from helpers import assert_close, run_script

import hatchgrad as jt

X = np.array([1.0, 2.0, 3.0])
CSR = scipy.sparse.csr_array(np.triu(np.ones((3, 3))))


def buffered(x):
    buffer = np.zeros(3)
    buffer[:] = x
    return buffer * x


CONVERSIONS = [
    lambda x: x * math.exp(x[0]),
    lambda x: np.array([x[0], x[0] * x[1]]) * x[2],
    lambda x: np.sum([x[0], x[1]]) * x,
    lambda x: copy.deepcopy(x) * x,
    lambda x: pickle.loads(pickle.dumps(x)) * x,
    lambda x: scipy.linalg.expm(np.diag(x)).sum() + x,
    lambda x: (pd.Series(np.ones(3)) * x).sum() + x * x,
    lambda x: (pd.DataFrame(np.eye(3)) @ x).sum() + x * x,
    lambda x: x * CSR.multiply(x).toarray()[0],
    lambda x: x * x.view(np.ndarray),
    lambda x: x * np.ma.median(x * 2),
    lambda x: x * complex(x[0] * 1j).imag,
    lambda x: (x * np.from_dlpack(x)).sum(),
    lambda x: (np.ma.masked_array(X) * x).sum() * x,
]


@pytest.mark.parametrize("loss", CONVERSIONS)
def test_grad_names_the_line_of_a_conversion(loss):
    x, other = jt.array(X), jt.array(X)
    y = loss(x) + other.sum()
    assert_close(jt.grad(y, other), np.full(3, y.size))
    with pytest.raises(
        jt.LostGradientError, match=rf"gradients\.py:{loss.__code__.co_firstlineno} "
    ):
        jt.grad(y, x)


def test_a_conversion_of_what_is_long_gone_still_counts():
    w = jt.array(X).name("w")
    scale = buffered(np.sin(w * 2)).sum().item()
    jt.clean()
    with pytest.raises(jt.LostGradientError, match="target 'w'"):
        jt.grad(w * scale, w)
    with pytest.raises(jt.LostGradientError, match="depends on target 'w'"):
        jt.grad(jt.array(scale), w)


def unrecorded(x):
    with jt.no_grad():
        return math.exp(x[0])


@pytest.mark.parametrize(
    "read",
    [
        *(lambda x: x.data[0], lambda x: x.numpy()[0], lambda x: x[0].item(), unrecorded),
        *(lambda x: x.tolist()[0], lambda x: float(x[0].detach()), lambda x: len(f"{x[0]:.2f}")),
        *(lambda x: int(x[0]), lambda x: float(x[0] > 0), lambda x: np.allclose(x, X)),
        lambda x: np.testing.assert_allclose(x, X) or 1,
    ],
)
def test_explicit_reads_and_those_without_a_gradient_are_quiet(read):
    x = jt.array(X)
    scale = read(x)
    assert_close(jt.grad(x * scale, x), np.full(3, float(scale)))


@pytest.mark.parametrize("step", [jt.Var.update, jt.Var.assign, np.copyto])
@pytest.mark.parametrize("logs_first", [False, True])
def test_a_training_loop_may_log_its_loss(step, logs_first):
    w, log = jt.array(X), []
    for _ in range(4):
        total = 0
        for share in (0.25, 0.75):  # the gradient accumulates, with no step in between
            loss = share * (w * w).sum()
            log += [float(loss), float(loss)] if logs_first else []
            total = total + jt.grad(loss, w)
            log.append(float(loss))
        step(w, w - 0.25 * total)
    assert_close(w, X / 16)
    assert log[-1] == 0.75 * 14 / 64


def test_a_logged_loss_does_not_hide_a_real_conversion():
    x = jt.array(X)
    loss = (x * x).sum()
    float(loss)
    scale = math.exp(x[0])
    assert_close(jt.grad(loss, x), 2 * X)
    with pytest.raises(jt.LostGradientError):
        jt.grad(x * scale, x)


@pytest.mark.parametrize("scale", [lambda k: k, lambda k: np.sin(k) * 0 + k, lambda k: float(k)])
def test_a_function_that_captures_what_is_differentiated_names_it(scale):
    def loss(k):
        class Scaled(jt.Function):
            def execute(self, x):
                return scale(k) * x

            def grad(self, g):
                return g * k

        return Scaled.apply(k)

    k = jt.array(3.0)
    for differentiate in (
        lambda: jt.grad(loss(k), k),
        lambda: jt.grad(loss)(3.0),
        lambda: jt.jvp(loss, (3.0,), (1.0,)),
    ):
        with pytest.raises(jt.LostGradientError, match=r"Scaled.*`k`"):
            differentiate()


def test_a_function_may_capture_a_constant():
    k, x = jt.array(3.0), jt.array(X)
    scaled = type(
        "Scaled", (jt.Function,), {"execute": lambda _, x: k * x, "grad": lambda _, g: k * g}
    )
    assert_close([jt.grad(scaled.apply(x), x), jt.vmap(jt.grad(scaled.apply))(X)], [[3, 3, 3]] * 2)


# ---- Other array types ----


def test_pandas_defers_inside_a_transform_and_not_outside():
    series, frame = pd.Series(X), pd.DataFrame(np.ones((2, 3)))

    def loss(x):
        return (
            (series * x).sum() + (frame - x).sum().sum() + np.multiply(series, x).sum() + x @ series
        )

    assert_close([jt.grad(loss)(X), jt.compile(jt.grad(loss))(X)], [3 * X - 2] * 2)
    assert_close(jt.vmap(loss)(X[None]), [36])
    assert isinstance(series * jt.array(X), pd.Series)
    assert isinstance(jt.array(X) * series, jt.Var)
    assert_close(jt.grad(lambda x: (frame @ x).sum())(X), [2, 2, 2])


class Metres(np.ndarray):
    def __array_finalize__(self, other):
        self.unit = "m"


class Quantity:
    """It takes part in ufuncs by NEP 13, and in other functions by NEP 18."""

    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.magnitude)

    def __array_ufunc__(self, ufunc, method, *operands):
        return Quantity(ufunc(*(getattr(x, "magnitude", x) for x in operands)))

    def __array_function__(self, function, types, args, kwargs):
        return "mine"


class Masked(np.ma.MaskedArray):
    pass


MASKED = np.ma.masked_array([1.0, 2.0], [False, True])


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.matrix([[1, 2], [3, 4]]),
        lambda: np.ones(2).view(Metres),
        lambda: MASKED.view(Masked),
        lambda: [MASKED, MASKED],
        lambda: [[np.ma.masked, 1.0]],
    ],
)
def test_a_subclass_is_never_taken_for_a_plain_array(make):
    x = jt.ones(2, 2)
    for use in (
        *(lambda a: x * a, lambda a: np.add(a, x), lambda a: jt.matmul(a, x)),
        *(lambda a: np.concatenate([x, a]), lambda a: np.where(True, a, x)),
    ):
        with pytest.raises(TypeError):
            use(make())
    for transform in (jt.grad, jt.vmap, jt.compile) if not isinstance(make(), list) else ():
        with pytest.raises(TypeError, match="means more than its numbers"):
            transform(np.sum)(make())


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_on_the_left_is_refused_and_an_explicit_conversion_is_not():
    matrix = np.matrix([[1, 2], [3, 4]])
    with pytest.raises(TypeError, match=r"matrix means more.*np\.asarray"):
        matrix * jt.ones(2, 2)
    assert_close(jt.array([matrix]), [[[1, 2], [3, 4]]])
    with pytest.raises(TypeError, match="filled"):
        jt.array([MASKED])


def test_an_override_gets_its_turn():
    x = jt.array(X)
    for product in (x * Quantity(2.0), np.multiply(x, Quantity(2.0))):
        assert_close(jt.grad(product.magnitude, x), [2, 2, 2])
    assert np.concatenate([x, Quantity(X)]) == "mine"
    with pytest.raises(TypeError, match="Quantity means more"):
        jt.concatenate([x, Quantity(X)])


def test_a_subclass_that_adds_no_meaning_is_plain(tmp_path):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=3)
    mapped[:] = X
    for data in (mapped, X.view(type("Bare", (np.ndarray,), {}))):
        assert_close(jt.grad(lambda x, data=data: (data * x).sum())(data), X)


# ---- SciPy's solvers ----


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize(
    "method",
    [
        *("L-BFGS-B", "SLSQP", "Newton-CG", "BFGS", "CG", "TNC", "dogleg", "trust-ncg"),
        *("trust-exact", "trust-krylov", "trust-constr"),
    ],
)
def test_minimize_takes_the_transforms_as_they_are(method):
    uses_hessian = method.startswith(("Newton", "dogleg", "trust"))
    options = {"method": method, "hess": jt.hessian(rosenbrock) if uses_hessian else None}
    start = np.array([0.9, 0.8, 0.6])
    for fit in (
        scipy.optimize.minimize(rosenbrock, start, jac=jt.grad(rosenbrock), **options),
        scipy.optimize.minimize(
            jt.compile(jt.value_and_grad(rosenbrock)), start, jac=True, **options
        ),
    ):
        assert type(fit.x) is np.ndarray
        assert_close(fit.x, np.ones(3), 5e-3)


def test_other_solvers_take_them_too():
    def residual(x):
        return np.exp(x) - X

    def model(t, rate):
        return np.exp(-rate * t)

    jacobian, start, optimize = jt.jacobian(residual), np.zeros(3), scipy.optimize
    for method in ("trf", "dogbox", "lm"):
        assert_close(
            optimize.least_squares(residual, start, jacobian, method=method).x, np.log(X), 1e-6
        )
    assert_close(optimize.root(residual, start, jac=jacobian).x, np.log(X), 1e-6)
    on_surface = {"type": "eq", "fun": residual, "jac": jacobian}
    fit = optimize.minimize(np.sum, start, jac=jt.grad(np.sum), constraints=on_surface)
    assert_close(fit.x, np.log(X), 1e-6)
    slope = jt.jacobian(model, 1)
    fitted, _ = optimize.curve_fit(
        model, X, model(X, 0.7), [1.0], jac=lambda t, k: slope(t, k)[:, None]
    )
    assert_close(fitted, [0.7], 1e-6)


def test_special_functions_under_scipys_array_api():
    script = """
        import os
        os.environ["SCIPY_ARRAY_API"] = "1"
        slopes = jt.grad(lambda x: jt.erf(x) + jt.gammaln(x + 1) + jt.log_ndtr(x))(0.0)
        print(np.isclose(slopes.item(), 2 / np.pi**0.5 - np.euler_gamma + (2 / np.pi) ** 0.5))
    """
    assert run_script(script) == "True\n"
