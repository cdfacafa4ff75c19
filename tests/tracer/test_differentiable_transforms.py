"""`jt.differentiable` composes with every transform, and its branches are checked."""

import concurrent.futures
import gc
import math
import pickle

import numpy as np
import pytest
from helpers import assert_close, counters, numeric_gradient, run_script

import hatchgrad as jt

X = np.array([0.3, -1.2, 0.8])
BATCH = np.array([[0.3, -1.2, 0.8], [0.5, 0.2, -0.1], [-0.4, 0.9, 1.1]])


def rotated(x):
    c, s = math.cos(x[0]), math.sin(x[0])
    out = np.zeros(3)
    tail = out[1:]
    tail += np.array([[c, -s], [s, c]]) @ x[1:]
    out[0] = max(out[1], out[2], 0) + float(x[np.argmax(x)])
    return out


def energy(x):
    return np.sum(rotated(x) ** 3)


@jt.differentiable
def decorated(x):
    return energy(x)


class Model:
    def __init__(self, weight):
        self.weight = weight

    @jt.differentiable
    def loss(self, x):
        return self.weight * decorated(x)


def jacobian_of(f, x):
    return np.array([numeric_gradient(lambda x, i=i: f(x)[i], x) for i in range(len(f(x)))])


def test_derivatives_of_every_kind():
    f, expected = jt.differentiable(rotated), jacobian_of(rotated, X)
    assert_close(jt.jacobian(f)(X), expected, 1e-9)
    assert_close(jt.jvp(f, (X,), (BATCH[1],))[1], expected @ BATCH[1], 1e-9)
    assert_close(jt.vjp(f, X)[1](BATCH[1])[0], BATCH[1] @ expected, 1e-9)
    assert_close(
        jt.hessian(decorated)(X), jacobian_of(lambda x: jt.grad(decorated)(x).data, X), 1e-9
    )
    x = jt.array(X)
    assert_close(jt.grad(decorated(x), x), numeric_gradient(energy, X), 1e-9)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jt.grad(jt.compile(f)),
        lambda f: jt.grad(jt.checkpoint(f)),
        lambda f: jt.differentiable(jt.grad(f.__wrapped__)),
        lambda f: jt.grad(jt.differentiable(jt.compile(f.__wrapped__))),
        lambda f: jt.grad(jt.differentiable(f)),
        lambda f: pickle.loads(pickle.dumps(jt.grad(f))),
        lambda f: pickle.loads(pickle.dumps(jt.grad(jt.differentiable(energy)))),
        lambda f: jt.grad(Model(1.0).loss),
        lambda f: jt.grad(lambda x: jt.cond(x[0] > 0, f, lambda x: -x[0], x)),
    ],
)
def test_in_any_order(transform):
    assert_close(transform(decorated)(X), numeric_gradient(energy, X), 1e-9)


def test_on_plain_arrays_it_is_the_function():
    given = X.copy()
    result = jt.differentiable(lambda x: np.multiply(x, 2, out=x))(given)
    assert type(result) is np.ndarray and list(result) == list(2 * X) and list(given) == list(X)


def test_min_max_int_and_argmax_differ_between_examples():
    table = np.array([2.0, 3.0, 5.0, 7.0])

    def f(x):
        counts = np.zeros(3, int)
        counts[x > 0] = 2
        return energy(x) * table[int(abs(x[0]) * 7)] + counts @ x

    gradients = jt.vmap(jt.grad(jt.differentiable(f)))(BATCH)
    assert_close(gradients, [numeric_gradient(f, x, 1e-6) for x in BATCH], 1e-7)


def test_a_row_at_a_traced_index_is_a_view():
    def f(a):
        row = a[np.argmax(a[:, 0])]
        row[1:] *= 2
        a[np.argmin(a[:, 0])][0] = 0
        return a

    batch = np.stack([BATCH, BATCH[::-1], BATCH.T])
    assert_close(jt.vmap(jt.differentiable(f))(batch), [f(a.copy()) for a in batch])


def unrolled(x):
    for row in BATCH:
        x = rotated(x) / 2 + row
    return x.sum()


LOOPS = {
    "scan": lambda x, wrap: jt.scan(wrap(lambda x, row: (rotated(x) / 2 + row, None)), x, BATCH)[0],
    "fori_loop": lambda x, wrap: jt.fori_loop(
        0, 3, wrap(lambda i, x: rotated(x) / 2 + BATCH[i]), x
    ),
    "while_loop": lambda x, wrap: jt.while_loop(
        lambda s: s[0] < 3, wrap(lambda s: (s[0] + 1, rotated(s[1]) / 2 + BATCH[s[0]])), (0, x)
    )[1],
}


@pytest.mark.parametrize("name", LOOPS)
def test_inside_and_around_loops(name):
    inside = jt.grad(lambda x: LOOPS[name](x, jt.differentiable).sum())
    around = jt.grad(jt.differentiable(lambda x: LOOPS[name](x, lambda f: f).sum()))
    for gradient in (inside, around, jt.compile(around)):
        assert_close(gradient(X), numeric_gradient(unrolled, X), 1e-9)


def test_transforms_primitives_and_functions_inside():
    cube = jt.primitive(lambda x: x**3)
    cube.defvjp(lambda y, x: lambda g: 3 * g * x**2)

    class Double(jt.Function):
        def execute(self, x):
            return 2 * x

        def grad(self, g):
            return 2 * g

    def f(x):
        buffer = np.zeros(3)
        buffer[:] = x
        force = jt.grad(lambda y: math.exp(buffer @ y))(np.ones(3))
        force[0] = 0
        mapped = jt.vmap(lambda t: math.sin(t) * buffer[0])(x)
        return np.sum(force + mapped + Double.apply(cube(buffer)) + jt.exp(x).sqr())

    def by_hand(x):
        force = np.exp(x.sum()) * x * [0, 1, 1]
        return np.sum(force + np.sin(x) * x[0] + 2 * x**3 + np.exp(2 * x))

    assert_close(jt.grad(jt.differentiable(f))(X), numeric_gradient(by_hand, X), 1e-9)


def test_vars_on_objects_and_in_closures_get_gradients():
    model, shift = Model(jt.array(2.0)), jt.array(X)
    loss = jt.differentiable(lambda: math.exp(model.weight) * energy(np.asarray(shift)))()
    by_weight, by_shift = jt.grad(loss, [model.weight, shift])
    assert_close(by_weight, np.exp(2) * energy(X))
    assert_close(by_shift, np.exp(2) * numeric_gradient(energy, X), 1e-9)


def test_it_serves_the_bridges():
    from scipy.optimize import minimize

    objective = jt.interop.to_scipy(jt.differentiable(lambda x: math.hypot(x[0] - 1, x[1]) ** 2))
    found = minimize(objective, [3.0, 2.0], jac=True)
    assert_close(found.x, [1, 0], 1e-6)


# ---- Branches ----


def counting(function):
    def counted(*args):
        counted.calls += 1
        return function(*args)

    counted.calls = 0
    return counted


def halved_until_small(x):
    while abs(x[0]) > 1:
        x = x / 2
    return (x**3).sum()


def test_compile_keeps_a_plan_for_each_of_the_latest_paths():
    counted = counting(halved_until_small)
    gradient = jt.compile(jt.grad(jt.differentiable(counted)))

    def calls_for(halvings):
        before = counted.calls
        for n in halvings:
            x = np.array([0.7, 0.2]) * 2.0**n
            assert_close(gradient(x), 3 * x**2 / 8.0**n)
        return counted.calls - before

    assert calls_for([0, 1, 0, 2, 1, 2]) == 3
    assert calls_for(range(8)) == 5
    assert calls_for([*range(8), *range(8)]) == 0
    assert calls_for([8, 9, 8, 3]) == 2
    assert calls_for([0]) == 1


def test_a_plan_that_fails_on_another_path_is_no_error():
    def f(a, i):
        if i[0] >= len(a):
            return -a.sum()
        return np.linalg.inv(a)[i[0], 0] if np.linalg.det(a) else a.sum()

    compiled = jt.compile(jt.differentiable(f))
    for a, i in [(BATCH, 1), (BATCH, 7), (np.ones((3, 3)), 1), (BATCH.T, 2)]:
        assert_close(compiled(a, np.array([i])), f(a, [i]))


def test_a_compiled_factorisation_raises_where_the_program_can_catch_it():
    def f(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return -a.sum()
        return a.sum()

    for signs in ([1, -1, 1], [-1, 1, -1]):
        compiled = jt.compile(jt.differentiable(f))
        assert [compiled(sign * np.eye(2)).item() for sign in signs] == [2, 2, 2]


def test_a_guard_does_not_favour_some_random_draws():
    jt.set_seed(0)
    coin = jt.compile(jt.differentiable(lambda x: x if jt.rand(()) < 0.5 else -x))
    assert abs(sum(coin(np.ones(())).item() for _ in range(400))) < 80


def test_data_may_go_to_compiled_code_under_compile():
    from scipy.stats import rankdata

    def f(x, data):
        return np.sum(x * np.linalg.norm(data) * rankdata(np.sort(data)[::-1]))

    gradient = jt.compile(jt.grad(jt.differentiable(f)))
    for data in BATCH:
        assert_close(gradient(X, data), np.linalg.norm(data) * np.array([3, 2, 1]))


def signed_square(x):
    return x * x if x > 0 else -x * x


BRANCHING = {
    "vmap": lambda f, xs: jt.vmap(f)(xs).sum(),
    "scan": lambda f, xs: jt.scan(lambda total, x: (total + f(x), None), 0.0, xs)[0],
    "while_loop": lambda f, xs: jt.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + f(xs[s[0]])), (0, 0.0)
    )[1],
    "vmap of cond": lambda f, xs: jt.vmap(lambda x: jt.cond(x < 9, f, abs, x))(xs).sum(),
    "vmap of checkpoint": lambda f, xs: jt.vmap(jt.checkpoint(f))(xs).sum(),
    "vmap of compile": lambda f, xs: jt.vmap(jt.compile(f))(xs).sum(),
    "vmap of vmap": lambda f, xs: jt.vmap(jt.vmap(f))(xs[:, None]).sum(),
}


@pytest.mark.parametrize("name", BRANCHING)
@pytest.mark.parametrize("compiles", [False, True])
def test_examples_and_steps_must_agree(name, compiles):
    gradient = jt.grad(lambda xs: BRANCHING[name](jt.differentiable(signed_square), xs))
    gradient = jt.compile(gradient) if compiles else gradient
    for xs in (abs(X), -abs(X)):
        assert_close(gradient(xs), 2 * abs(X))
    line = signed_square.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=rf"transforms.py:{line}.*do not all agree.*jt\.cond"):
        gradient(X)


# ---- Around the call ----


def test_an_array_that_outlives_the_call_has_its_values():
    model = Model(None)

    def f(x):
        model.weight = np.zeros(3)
        model.weight[:] = x
        return x.sum()

    assert_close(jt.grad(lambda x: jt.differentiable(f)(x) * 1)(X), np.ones(3))
    assert type(model.weight) is np.ndarray and list(model.weight) == list(X)


def test_an_object_that_comes_back_keeps_its_gradients():
    class Result:
        def __init__(self, x):
            self.path = np.zeros(3)
            self.path[1:] = x[:2]

    gradient = jt.grad(lambda x: np.sum(jt.differentiable(Result)(x).path ** 2))(X)
    assert_close(gradient, [0.6, -2.4, 0])


def test_a_list_argument_without_arrays_is_the_callers():
    log = []
    jt.grad(jt.differentiable(lambda x, log: log.append(f"{x[0]:.1f}") or x[0]))(X, log)
    assert log == ["0.3"]


def test_it_prints_and_logs_numbers(capsys, caplog):
    import logging

    def f(x):
        buffer = np.zeros(2)
        buffer[0] = x[0]
        print(x, [buffer], float(x[1]), "%.2f" % x[2])  # noqa: UP031
        logging.getLogger("solver").warning("%.2f", x[0])
        return x[0]

    f(X)
    expected = capsys.readouterr().out
    jt.compile(jt.grad(jt.differentiable(f)))(X)
    assert capsys.readouterr().out == expected and caplog.messages == ["0.30"] * 2


def test_threads_do_not_disturb_each_other():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(lambda x: jt.grad(decorated)(x).numpy(), list(BATCH) * 40))
    assert_close(gradients, [numeric_gradient(energy, x) for x in BATCH] * 40, 1e-9)


def test_it_leaves_nothing_behind():
    def run():
        scope = {"energy": energy}
        exec("f = lambda x: energy(x)", scope)
        jt.grad(jt.differentiable(scope.pop("f")))(X).sync()

    run()
    gc.collect()
    before = counters(), len(gc.get_objects())
    for _ in range(200):
        run()
    assert counters() == before[0]
    gc.collect()
    assert len(gc.get_objects()) < before[1] + 100


def test_without_source_and_without_patching_a_module():
    run_script(
        """
        import math
        before = dict(vars(np)), dict(vars(math))
        def check(x):
            for module, names in zip((np, math), before):
                assert all(vars(module)[name] is value for name, value in names.items())
            return math.sin(np.array([x])[0])
        f = lambda x: check(x)
        check(1.0)
        code = check.__code__
        assert jt.grad(jt.differentiable(f))(0.0).item() == 1 and check.__code__ is code
        """
    )


def test_a_class_that_exec_has_made_is_followed():
    scope = {"math": math}
    exec("class Wave:\n def __init__(self, t): self.height = math.sin(t)", scope)
    assert jt.grad(jt.differentiable(lambda t: scope["Wave"](t).height))(0.0).item() == 1


@pytest.mark.parametrize("flags", [{"lazy_execution": 0}, {"check_finite": 1}])
def test_in_other_modes(flags):
    with jt.flag_scope(**flags):
        assert_close(jt.compile(jt.grad(decorated))(X), numeric_gradient(energy, X), 1e-9)
