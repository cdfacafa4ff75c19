"""`jt.root` and `jt.fixed_point`."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
from helpers import assert_close

import hatchgrad as jt

LARGE = 600  # more unknowns than get a dense Jacobian


def square_root(a):
    return jt.root(lambda x: x * x - a, 1.0)


def bisection(f, guess):
    return scipy.optimize.brentq(f, -10.0, 10.0, xtol=1e-15)


def test_every_order_and_both_modes():
    assert_close(square_root(jt.array(4.0)), 2.0, 1e-14)
    assert_close(jt.grad(square_root)(4.0), 1 / 4, 1e-13)
    assert_close(jt.jvp(jt.grad(square_root), (4.0,), (1.0,))[1], -1 / 32, 1e-13)
    assert_close(jt.grad(jt.grad(jt.grad(square_root)))(4.0), 3 / 256, 1e-13)


def test_under_vmap_compile_and_scan():
    a = np.array([1.0, 4.0, 9.0])
    assert_close(jt.vmap(jt.grad(square_root))(a), 0.5 / np.sqrt(a), 1e-12)
    assert_close(jt.grad(lambda a: jt.vmap(square_root)(a).sum())(a), 0.5 / np.sqrt(a), 1e-12)
    compiled = jt.compile(jt.grad(square_root))
    assert_close([compiled(float(x)).item() for x in a], 0.5 / np.sqrt(a), 1e-12)

    def eighth_root(a):
        return jt.scan(lambda c, _: (jt.root(lambda x: x * x - c, c), None), a, length=3)[0]

    assert_close(jt.grad(eighth_root)(256.0), 256 ** (-7 / 8) / 8, 1e-12)
    assert_close(jt.hessian(eighth_root)(256.0), -7 * 256 ** (-15 / 8) / 64, 1e-11)


def test_a_compiled_function_sees_an_update_of_what_f_captures():
    a = jt.array(4.0)
    compiled = jt.compile(lambda b: square_root(a) * b)
    assert_close(compiled(1.0), 2.0, 1e-13)
    a.update(jt.array(9.0))
    assert_close(compiled(1.0), 3.0, 1e-13)


def test_a_branch_that_is_not_taken_need_not_have_a_root():
    def safe(a):
        return jt.cond(a > 0, square_root, lambda a: 2 * a, a)

    assert_close(jt.vmap(jt.grad(safe))(np.array([-1.0, 4.0])), [2.0, 0.25], 1e-12)


@dataclasses.dataclass
class Pair:
    u: object
    z: object


def test_nests_with_complex_leaves():
    def solve(a):
        def f(x):
            return {"pair": Pair(x["pair"].u ** 3 - a.real, x["pair"].z ** 2 - a[0])}

        pair = jt.root(f, {"pair": Pair(np.ones(2), 1 + 0j)})["pair"]
        return pair.u, pair.z

    a = np.array([2 + 1j, 3 - 1j])
    for got, expected in zip(solve(jt.array(a)), (np.cbrt(a.real), np.sqrt(a[0]))):
        assert_close(got, expected, 1e-12)
    jt.testing.check_grads(lambda a: solve(jt.array(a)), (a,), order=2)


def test_single_precision():
    a = np.array([2.0, 3.0], np.float32)
    gradient = jt.grad(lambda a: jt.root(lambda x: x * x - a, np.ones(2, np.float32)).sum())(a)
    assert gradient.dtype == np.float32
    assert_close(gradient, 0.5 / np.sqrt(a), 1e-5)


def test_the_solver_gets_plain_arrays():
    seen = []

    def solver(f, guess):
        seen.extend([guess["x"], f(guess)])
        return {"x": scipy.optimize.fsolve(lambda x: f({"x": x}), guess["x"], xtol=1e-13)}

    def solve(a):
        return jt.root(lambda x: np.exp(x["x"]) - a, {"x": np.zeros(2)}, solver)["x"].sum()

    assert_close(jt.grad(solve)(np.array([2.0, 4.0])), [0.5, 0.25], 1e-11)
    assert [type(x) for x in seen] == [np.ndarray, np.ndarray]


def test_a_field_that_converges_in_two_passes():
    """Two sites with Hubbard's repulsion. Without a bias the first pass gives the answer, and the
    second confirms it. The response to a bias is screened, which two passes do not show. The
    check does, since the test for convergence is tied."""
    repulsion = 1.2

    def density(bias, n):
        potential = repulsion * n + bias * np.array([1.0, -1.0])
        orbital = np.linalg.eigh(np.diag(potential) - np.eye(2)[::-1])[1][:, 0]
        return orbital**2

    def iterate(f, n):
        for passes in range(1, 100):
            n, old = f(n), n
            if abs(n - old).max() < 1e-12:
                counts.append(passes)
                return n

    counts, start = [], np.zeros(2)
    implicit = jt.grad(lambda b: jt.fixed_point(lambda n: density(b, n), start, iterate)[0])(0.0)
    unrolled = jt.grad(lambda b: iterate(lambda n: density(b, n), start)[0])(0.0)
    bare = -0.5  # the response without repulsion
    assert counts == [2, 2]
    assert_close(implicit, bare / (1 - bare * repulsion), 1e-12)
    assert_close(unrolled, implicit, 1e-6)


@pytest.mark.parametrize("slope", [0.5, 0.9999, -3.0])
def test_fixed_points_that_attract_quickly_slowly_or_not_at_all(slope):
    value, gradient = jt.value_and_grad(lambda b: jt.fixed_point(lambda x: slope * x + b, 0))(2.0)
    assert_close(value, 2 / (1 - slope), 1e-10)
    assert_close(gradient, 1 / (1 - slope), 1e-10)


def test_iteration_finds_the_fixed_point_that_attracts():
    magnetisation = jt.fixed_point(lambda m: np.tanh(2 * m), 0.01)
    assert_close(magnetisation, scipy.optimize.brentq(lambda m: np.tanh(2 * m) - m, 0.5, 1), 1e-10)


def ring(a):
    """Its Jacobian is not symmetric."""
    source = np.cos(np.arange(LARGE))
    u = jt.root(lambda u: 3 * u + a[0] * np.sin(np.roll(u, 1)) - a[1] * source, np.zeros(LARGE))
    return (u * np.roll(source, 2)).mean() + (u**2).mean()


def test_large_systems_at_second_order_and_under_transforms():
    a = np.array([0.7, 1.3])
    jt.testing.check_grads(lambda a: ring(jt.array(a)), (a,), order=2)
    expected = [jt.grad(ring)(x).data for x in (a, 2 * a)]
    assert_close(jt.compile(jt.vmap(jt.grad(ring)))(np.stack([a, 2 * a])), expected, 1e-10)


def test_a_jacobian_that_would_not_fit_in_memory():
    n = 200_000

    def total(b):
        return jt.fixed_point(lambda u: 0.01 * np.roll(u, 1) + b, np.zeros(n)).sum()

    assert_close(jt.grad(total)(1.0), n / 0.99, 1e-10)


def test_an_op_with_only_a_first_order_rule():
    def cube(x):
        def forward(np, data):
            data["saved"]["slope"] = 3 * data["inputs"][0] ** 2
            data["outputs"][0][...] = data["inputs"][0] ** 3

        def backward(np, data):
            data["outputs"][0][...] = data["saved"]["slope"] * data["dout"]

        return jt.numpy_code(x.shape, x.dtype, [x], forward, [backward])

    gradient = jt.grad(lambda a: jt.root(lambda x: cube(x) - a, np.ones(2)).sum())
    assert_close(gradient(np.array([8.0, 27.0])), [1 / 12, 1 / 27], 1e-11)


def kinked(a):
    return jt.root(lambda x: 3 * x - a if x > 0 else x - a, -5.0, bisection)


def test_the_branch_at_the_solution_counts():
    compiled = jt.compile(jt.value_and_grad(kinked))
    for a, expected in [(6.0, (2, 1 / 3)), (-2.0, (-2, 1)), (3.0, (1, 1 / 3))]:
        assert_close(jt.value_and_grad(kinked)(a), expected, 1e-12)
        assert_close(compiled(a), expected, 1e-12)
    assert_close(jt.vmap(kinked)(np.array([3.0, 6.0])), [1, 2], 1e-12)
    with pytest.raises(TypeError, match=r"vmap: at .*test_solvers.* do not all agree"):
        jt.vmap(kinked)(np.array([3.0, -6.0])).sync()


@pytest.mark.parametrize("n", [1, LARGE])
def test_a_solver_that_stops_early_gives_no_gradient(n):
    def solve(a):
        return jt.root(lambda x: a * x - 1, np.ones(n), lambda f, guess: guess).sum()

    assert solve(jt.array(2.0)).item() == n
    with pytest.raises(RuntimeError, match=r"root: at .*test_solvers.* did not converge"):
        jt.grad(solve)(2.0).sync()
    with pytest.raises(RuntimeError, match="did not converge"):
        jt.jvp(solve, (2.0,), (1.0,))[1].sync()


@pytest.mark.parametrize(
    ("f", "solution"),
    [
        (lambda x, a: x**2 - a, 0.0),
        (lambda x, a: x**2 - a, 1e-9),
        (lambda x, a: (x - 1) ** 3 - a, 1 + 1e-6),
        (lambda x, a: x - x[::-1] + a, np.ones(2)),
        (lambda x, a: x - x.mean() + a * np.cos(np.pi * np.arange(LARGE)), np.ones(LARGE)),
    ],
)
def test_a_singular_jacobian_gives_no_gradient(f, solution):
    def solve(a):
        return jt.root(lambda x: f(x, a), solution + 1, lambda f, guess: solution).sum()

    with pytest.raises(np.linalg.LinAlgError, match="Jacobian at the solution is singular"):
        jt.grad(solve)(0.0).sync()


def test_units_do_not_make_a_jacobian_singular():
    def solve(a):
        def f(x):
            return [1e12 * (x[0] + 1e-15 * x[1] - a), 1e-12 * (x[0] - 1e-15 * x[1])]

        return jt.root(f, np.ones(2), lambda f, guess: np.array([1.0, 1e15]))

    assert_close(jt.jacobian(solve)(2.0), [0.5, 0.5e15], 1e-12)


@pytest.mark.parametrize(
    ("f", "guess"),
    [
        (lambda x: x * x + 1, 1.0),
        (lambda x: x * x + 1e-3, 1e6),
        (lambda x: np.exp(x) + 1, 60.0),
        (lambda x: np.log(x), -1.0),
        (lambda x: x * x + 1, np.ones(LARGE)),
    ],
)
def test_the_default_solver_raises_without_a_root(f, guess):
    with pytest.raises(RuntimeError, match="root: the default solver did not converge"):
        jt.root(f, guess)


@pytest.mark.parametrize("n", [2, LARGE])
def test_a_root_of_zero(n):
    def solve(a):
        return jt.root(lambda x: np.exp(x) - 1 + np.roll(x, 1) / 4 - a, np.full(n, 0.5)).mean()

    assert_close(jt.value_and_grad(solve)(0.0), (0, 0.8), 1e-10, atol=1e-12)


def test_a_guess_that_is_a_rounded_zero():
    gradient = jt.grad(lambda a: jt.root(lambda x: np.exp(x) - a, 1e-17))
    assert_close(gradient(2.0), 0.5, 1e-10)


def test_under_check_finite():
    with jt.flag_scope(check_finite=1):
        assert_close(jt.vmap(jt.grad(square_root))(np.array([1.0, 4.0])), [0.5, 0.25], 1e-12)


def test_bad_input():
    with pytest.raises(ValueError, match="root: there are 1 real equations for 2 real unknowns"):
        jt.root(lambda x: x.sum(), np.ones(2))
    with pytest.raises(ValueError, match=r"fixed_point: the result of f has shape \(\)"):
        jt.fixed_point(lambda x: x.sum(), np.ones(2))
    with pytest.raises(ValueError, match=r"root: the solver's result has shape \(3,\)"):
        jt.root(lambda x: x, np.ones(2), lambda f, guess: np.zeros(3))
    with pytest.raises(ValueError, match="root: the guess holds no number"):
        jt.root(lambda x: x, [])
    with pytest.raises(TypeError, match="root: str is not callable"):
        jt.root(lambda x: x, 1.0, "newton")
    with pytest.raises(TypeError, match="root: the solver captured a value"):
        jt.vmap(lambda a: jt.root(lambda x: x - a, 1.0, lambda f, guess: a))(np.ones(2))


def test_nothing_leaks():
    a = jt.array(4.0)
    jt.testing.assert_no_leaks(lambda: jt.grad(square_root(a), a).sync(), iterations=20)


@pytest.mark.parametrize("size", [2, 600])
def test_a_solver_that_stops_on_a_jump_is_found_out(size):
    def total(a):
        soft_threshold = np.sign(a.detach().numpy()) * np.maximum(abs(a.detach().numpy()) - 1e-5, 0)
        return jt.root(lambda x: x - a + 1e-5 * np.sign(x), a, lambda *_: soft_threshold).sum()

    a = np.linspace(1, 2, size)
    assert_close(jt.grad(total)(a), np.ones(size))
    a[0] = 5e-6
    with pytest.raises(RuntimeError, match="stopped on a jump"):
        jt.grad(total)(a).numpy()
