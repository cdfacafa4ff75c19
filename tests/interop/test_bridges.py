"""Each bridge against the real library. JAX and Dask start threads, so they get processes."""

import importlib.util
import pickle
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from helpers import assert_close, run_script

import hatchgrad as jt


def needs(module):
    return pytest.mark.skipif(
        not importlib.util.find_spec(module), reason=f"{module} is not installed"
    )


def test_scipy_with_newton_steps():
    objective = jt.interop.to_scipy(
        lambda x, k: (k * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
    )
    x, p = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, 3.0])
    value, gradient = objective(x, 100)
    assert type(value) is float and type(gradient) is np.ndarray and gradient.flags.writeable
    assert_close([value, *gradient], [scipy.optimize.rosen(x), *scipy.optimize.rosen_der(x)])
    assert_close(objective.hessp(x, p, 100), scipy.optimize.rosen_hess_prod(x, p))
    fit = scipy.optimize.minimize(
        objective, x, (100,), "trust-ncg", jac=True, hessp=objective.hessp
    )
    assert_close(fit.x, np.ones(3), 1e-4)


def chain(x, k=1.0):
    return [x[0] - 1, *(k * (x[1:] ** 3 - x[:-1] - 1))]


@pytest.mark.parametrize("sparse", [False, True])
def test_scipy_with_residuals(sparse):
    f, x = jt.interop.to_scipy(chain, sparse), np.linspace(1, 2, 5)
    matrix = f.jac(x, k=2.0)
    expected = np.diag([1, *6 * x[1:] ** 2]) - 2 * np.eye(5, k=-1)
    assert scipy.sparse.issparse(matrix) == sparse
    assert_close(matrix.toarray() if sparse else matrix, expected)
    fit = scipy.optimize.least_squares(f.fun, x, f.jac, kwargs={"k": 2.0}, gtol=1e-14)
    assert_close(fit.x, scipy.optimize.fsolve(chain, x), 1e-6)
    if not sparse:
        assert_close(scipy.optimize.root(f.fun, x, (2.0,), jac=f.jac).x, fit.x, 1e-6)


def test_scipy_with_a_curve():
    def decay(t, size, rate):
        return size * np.exp(-rate * t)

    f, t = jt.interop.to_scipy(decay), np.linspace(0, 3, 20)
    y = decay(t, 2, 0.7) + 0.01 * np.sin(9 * t)
    assert_close(f.model_jac(t, 2, 0.7), np.stack([decay(t, 1, 0.7), -t * decay(t, 2, 0.7)], 1))
    got = scipy.optimize.curve_fit(f.model, t, y, jac=f.model_jac)
    for ours, theirs in zip(got, scipy.optimize.curve_fit(decay, t, y)):
        assert_close(ours, theirs, 1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_scipy_with_constraints(sparse):
    target, x = np.array([3.0, 4.0]), np.array([0.5, 0.1])
    distance = jt.interop.to_scipy(lambda x: ((x - target) ** 2).sum(), sparse)
    radius = jt.interop.to_scipy(lambda x, unit: (x**2).sum() / unit, sparse)
    circle = radius.constraint(1, 1, (4.0,))
    curvature = circle.hess(x, np.array([3.0]))
    assert_close(curvature.toarray() if sparse else curvature, 1.5 * np.eye(2))
    options = {"jac": True, "hess": distance.hess, "constraints": circle}
    fit = scipy.optimize.minimize(distance, x, method="trust-constr", **options)
    assert_close(fit.x, [1.2, 1.6], 1e-6)
    if not sparse:
        old_style = {"type": "eq", "jac": radius.jac, "args": (4.0,)}
        old_style["fun"] = lambda x, unit: radius.fun(x, unit) - 1
        fit = scipy.optimize.minimize(distance.fun, x, jac=distance.jac, constraints=old_style)
        assert_close(fit.x, [1.2, 1.6], 1e-4)


def test_an_objective_pickles_as_it_did():
    x, used = np.array([1.0, 2.0]), jt.interop.to_scipy(np.linalg.norm)
    used.jac(x)
    released = type(used).__new__(type(used))
    released.__setstate__({"_both": jt.value_and_grad(np.linalg.norm)})
    for objective in (pickle.loads(pickle.dumps(used)), released):
        assert_close(objective.jac(x), x / np.sqrt(5))


# What the scripts below share. `opaque` has no rule, and `counted` notes each call.
OPS = """
        def opaque(c):
            return jt.numpy_code(c.shape, c.dtype, [c], lambda np, data: np.copyto(
                data["outputs"][0], np.cosh(data["inputs"][0])))
        def with_a_constant(x, c):
            return (x * opaque(c)).sum(), opaque(x)
        calls = []
        def counted(x):
            calls.append(x.shape)
            return np.sin(x) * x.sum()
        def reading(x):
            return x**2 if x.sum().item() > 0 else -x
        def branching(x):
            return x**2 if x.sum() > 0 else -x
        rows = np.array([[1.0, 2.0], [-3.0, 1.0], [0.5, 0.5]])
        slopes = np.where(rows.sum(1, keepdims=True) > 0, 2 * rows, -1)
"""


@needs("torch")
def test_torch_func():
    script = """
        import torch
        from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
        from torch.testing import assert_close
        import warnings; warnings.filterwarnings("ignore", ".*torch.jit.script")
        to_torch = jt.interop.to_torch
        torch.manual_seed(0)
        a = torch.randn(4, 3, 3, dtype=torch.float64) + 3 * torch.eye(3)
        b = torch.randn(3, 4, dtype=torch.float64)
        ours = to_torch(lambda a, b: (np.sin(jt.linalg.solve(a, b)), b.real.argmax()))
        theirs = lambda a, b: (torch.sin(torch.linalg.inv(a) @ b), b.real.argmax())
        def results(f):
            g = lambda a, b: f(a, b)[0]
            loss = lambda a, b: g(a, b).sum()
            one = a[0], b[:, 0]
            return (
                grad(loss, (0, 1))(*one), jacrev(g, 1)(*one), jacfwd(g, (0, 1))(*one),
                hessian(loss)(*one), jacrev(jacrev(g))(*one), jacrev(jacfwd(g))(*one),
                jacfwd(jacfwd(g))(*one), vmap(f, (0, 1))(a, b),
                vmap(grad(loss), (None, 1))(a[0], b),
                grad(lambda a: vmap(loss, (0, 1))(a, b).sum())(a),
                vmap(vmap(g, (0, None)), (None, 1))(a, b),
                jvp(lambda a: g(a * (1 + 2j), b[:, 0] + 0j), (a[0],), (a[1],)),
            )
        assert_close(results(ours), results(theirs))

        x, c = torch.tensor(rows[0], requires_grad=True), torch.tensor(rows[1])
        loss = lambda x: to_torch(with_a_constant)(x, c)[0]
        loss(x).backward()
        assert_close((x.grad, grad(loss)(x)), (torch.cosh(c),) * 2)
        assert_close(jacfwd(to_torch(lambda x, c: x @ opaque(c)))(x, c), torch.cosh(c))

        to_torch(counted)(x).sum().backward()
        vmap(to_torch(counted))(torch.ones(50, 2))
        assert calls == [(2,), (2,)]
        for f in (reading, branching):
            got = vmap(grad(lambda x: to_torch(f)(x).sum()))(torch.tensor(rows))
            assert_close(got, torch.tensor(slopes))
        print("checked")
    """
    assert run_script(OPS + script) == "checked\n"


@needs("torch")
def test_a_graph_that_torch_records_calls_the_function_again():
    script = """
        import pytest, torch, warnings
        from torch.func import grad, linearize, vmap
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.testing import assert_close
        warnings.filterwarnings("ignore", ".*(torch.jit.script|get_attr Node)")
        sin = jt.interop.to_torch(np.sin)
        x = torch.tensor([0.1, 0.2], dtype=torch.float64)
        y = x + 1
        assert_close(linearize(sin, x)[1](y), x.cos() * y)
        assert_close(linearize(grad(lambda x: sin(2 * x).sum()), x)[1](y), -4 * (2 * x).sin() * y)
        for f, expected in [
            (lambda x: sin(x * 2) + 1, (y * 2).sin() + 1),
            (lambda x: vmap(sin)(x), y.sin()),
            (grad(lambda x: sin(x).sum()), y.cos()),
        ]:
            assert_close(make_fx(f)(x)(y), expected)

        branches = jt.interop.to_torch(lambda a, b: (a * b if a.sum() > 1 else -a, a.argmax()))
        graph = make_fx(lambda a: branches(a, x))(x / 2)
        assert_close(graph(y.flip(0)), (y.flip(0) * x, torch.tensor(0)))
        assert_close(grad(lambda a: graph(a)[0].sum())(y), x)
        with pytest.raises(ValueError, match="to_torch: a fake tensor has no values"):
            make_fx(lambda x: sin(x), tracing_mode="fake")(x)
        print("done")
    """
    assert run_script(script).split() == ["done"]


@needs("torch")
def test_torch():
    script = """
        import torch
        def f(a, index, scale):
            return {"inverse": jt.linalg.inv(a)[index] * scale, "rank": jt.linalg.matrix_rank(a)}
        for dtype in (torch.float64, torch.complex128):
            torch.manual_seed(0)
            a, index = torch.randn(3, 3, dtype=dtype, requires_grad=True), torch.tensor([2, 0])
            ours = lambda a: jt.interop.to_torch(f)(a.conj(), index, scale=2.0)["inverse"]
            torch.testing.assert_close(ours(a), torch.linalg.inv(a.conj())[index] * 2)
            print(torch.autograd.gradcheck(ours, a), torch.autograd.gradgradcheck(ours, a))
        print(jt.interop.to_torch(f)(a, index, 1)["rank"])
    """
    assert run_script(script).split() == ["True"] * 4 + ["tensor(3)"]


@needs("jax")
def test_jax():
    script = """
        import jax, jax.numpy as jnp
        widening = jt.interop.to_jax(lambda x: (x * np.arange(2.0)).sum())
        single = jax.jit(jax.grad(widening))(jnp.ones(2))
        jax.config.update("jax_enable_x64", True)
        ours = jt.interop.to_jax(lambda a, index: (jt.linalg.inv(a)[index], a.real.argmax()))
        theirs = lambda a, index: (jnp.linalg.inv(a)[index], a.real.argmax())
        parts, index = np.random.default_rng(0).standard_normal((2, 2, 3, 3)), jnp.array([2, 0])
        def results(f, a):
            loss = lambda a: (jnp.sin(f(a, index)[0]) * (1 + 2j)).real.sum()
            second = jax.grad(lambda a: (abs(jax.grad(loss)(a)) ** 2).sum())
            mapped = jax.jit(jax.vmap(jax.grad(loss)))
            return *f(a[0], index), jax.grad(loss)(a[0]), mapped(a), jax.jit(second)(a[0])
        for a in (parts[0] + 3 * np.eye(3), parts[0] + 1j * parts[1] + 3 * np.eye(3)):
            for got, expected in zip(results(ours, a), results(theirs, a)):
                np.testing.assert_allclose(got, expected, 1e-9)
        print(single, single.dtype)
    """
    assert run_script(script) == "[0. 1.] float32\n"


@needs("jax")
def test_jax_in_both_modes():
    script = """
        import jax, jax.numpy as jnp
        from jax import grad, hessian, jacfwd, jacrev, jit, jvp, vmap
        to_jax, assert_close = jt.interop.to_jax, np.testing.assert_allclose
        beyond_single = to_jax(lambda x, stamp: x * (stamp - 1e9))
        for f in (beyond_single, lambda x, stamp: jit(lambda x: beyond_single(x, stamp))(x)):
            assert f(jnp.ones(1), np.array([1e9 + 1])).tolist() == [1]
        assert jacfwd(lambda x: beyond_single(x, np.array(1e9 + 1)))(2.0).dtype == jnp.float32

        jax.config.update("jax_enable_x64", True)
        rng = np.random.default_rng(0)
        a, b = rng.standard_normal((4, 3, 3)) + 3 * np.eye(3), rng.standard_normal((3, 4))
        ours = to_jax(lambda a, b: (np.sin(jt.linalg.solve(a, b)), b.real.argmax()))
        theirs = lambda a, b: (jnp.sin(jnp.linalg.inv(a) @ b), b.real.argmax())
        def results(f, a, b):
            g = lambda a, b: f(a, b)[0]
            loss = lambda a, b: g(a, b).sum()
            one = a[0], b[:, 0]
            spread = lambda t: vmap(lambda a: jvp(lambda b: g(a, b), one[1:], (t,))[1])(a).sum()
            return jax.tree.leaves((
                jacfwd(g, (0, 1))(*one), hessian(loss)(*one), jacrev(jacfwd(g))(*one),
                vmap(f, (0, 1))(a, b), grad(lambda b: vmap(loss, (0, None))(a, b).sum())(one[1]),
                jax.linear_transpose(spread, one[1])(1.0),
                jvp(lambda a: g(a * (1 + 2j), one[1]), (a[0],), (a[1],)),
                grad(lambda b: jax.lax.scan(lambda b, a: (g(a, b), 0), b, a)[0].sum())(one[1]),
            ))
        expected = jit(results, static_argnums=0)(theirs, a, b)
        for run in (results, jit(results, static_argnums=0)):
            for got, wanted in zip(run(ours, a, b), expected, strict=True):
                assert_close(got, wanted, 1e-9, 1e-12)

        fit = lambda t, y: np.linalg.lstsq(t[:, None] ** np.arange(2), y)[1]
        assert_close(jit(to_jax(fit))(b[0], b[1]), fit(b[0], b[1]))
        loss = lambda x, c: to_jax(with_a_constant)(x, c)[0]
        assert_close(jit(grad(loss))(*rows[:2]), np.cosh(rows[1]))
        vmap(to_jax(counted))(jnp.ones((50, 2)))
        assert calls == [(2,)]
        for f in (reading, branching):
            assert_close(jit(vmap(grad(lambda x: to_jax(f)(x).sum())))(rows), slopes)
        print("checked")
    """
    assert run_script(OPS + script) == "checked\n"


@needs("distributed")
def test_dask_with_workers_that_come_and_go(tmp_path):
    script = f"""
        import logging, os, time
        from concurrent.futures import ThreadPoolExecutor
        import pytest
        from distributed import Client, LocalCluster
        logging.disable()
        def loss(w, shard):
            open("{tmp_path}/started", "w").close()
            while os.path.exists("{tmp_path}/hold"):
                time.sleep(0.01)
            if shard < 0:
                raise TimeoutError("its own")
            return np.sin(shard * w)
        def call_during(event):
            open("{tmp_path}/hold", "w").close()
            os.remove("{tmp_path}/started")
            with ThreadPoolExecutor() as threads:
                call = threads.submit(total, 0.3)
                while not os.path.exists("{tmp_path}/started"):
                    time.sleep(0.01)
                event()
                os.remove("{tmp_path}/hold")
                return [x.item() for x in call.result()]
        options = dict(host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL)
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
        with cluster, Client(cluster) as client:
            shards = np.arange(6.0)
            total = jt.distributed.value_and_grad(loss, shards, client)
            first = [x.item() for x in total(0.3)]
            expected = np.sin(0.3 * shards).sum(), shards @ np.cos(0.3 * shards)
            np.testing.assert_allclose(first, expected)
            with pytest.raises(TimeoutError, match="its own"):
                jt.distributed.value_and_grad(loss, [-1.0], client)(0.3)
            assert call_during(lambda: (cluster.scale(3), client.wait_for_workers(3))) == first
            assert call_during(lambda: client.retire_workers(list(client.has_what())[:2])) == first
            jt.distributed._WAIT_FOR_A_WORKER = 1
            def close_the_rest():
                for nanny in list(cluster.workers.values()):
                    cluster.sync(nanny.close, timeout=1)
            with pytest.raises(TimeoutError, match="has had no worker"):
                call_during(close_the_rest)
        print("checked")
    """
    assert run_script(script, quiet=False) == "checked\n"


@needs("distributed")
def test_dask_with_a_worker_killed_midway(tmp_path):
    script = f"""
        import logging, os, signal
        from distributed import Client, LocalCluster
        logging.disable()
        trigger, log = "{tmp_path}/kill", "{tmp_path}/log"
        def arrived(values):
            with open(log, "a") as file:
                file.write(".")
            return Shard(values)
        class Shard:
            def __init__(self, values):
                self.values = values
            def __reduce__(self):
                return arrived, (self.values,)
        def loss(params, shard):
            try:
                os.remove(trigger)
                os.kill(os.getpid(), signal.SIGKILL)  # this worker, and no other process
            except FileNotFoundError:
                return np.sin(shard.values @ params["w"]).sum()
        data, w = np.random.default_rng(0).standard_normal((6, 50, 3)), np.array([0.3, -0.2, 0.5])
        options = dict(host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL)
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
        with cluster, Client(cluster) as client:
            total = jt.distributed.value_and_grad(loss, map(Shard, data), client)
            outcomes, arrivals = set(), []
            for kills in (False, False, True, False):
                if kills:
                    open(trigger, "w").close()
                value, gradient = total({{"w": w}})
                outcomes.add((value.item(), gradient["w"].data.tobytes()))
                arrivals.append(os.path.getsize(log))
        np.testing.assert_allclose(value, np.sin(data @ w).sum())
        np.testing.assert_allclose(gradient["w"], np.einsum("sn,snk->k", np.cos(data @ w), data))
        first, second, after_loss, last = arrivals
        print(len(outcomes), first == second < after_loss == last < 2 * first)
    """
    assert run_script(script, quiet=False) == "1 True\n"


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("torch", jt.interop.to_torch),
        ("jax", jt.interop.to_jax),
        ("distributed", lambda f: jt.distributed.value_and_grad(f, [1], None)),
    ],
)
def test_a_missing_library_gives_the_install_command(module, call, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install"):
        call(np.sin)


def test_importing_loads_no_optional_library():
    script = "import sys; print({'scipy', 'torch', 'jax', 'dask'} & set(sys.modules))"
    assert run_script(script) == "set()\n"


# ---- Programs as their authors would write them ----

PENDULUM = """
        import scipy.integrate, scipy.special
        times = np.linspace(0, 2, 6)
        def swing(p):
            def rhs(t, y):
                return [y[1], -p[0] * np.sin(y[0]) - p[1] * y[1]]
            solution = scipy.integrate.solve_ivp(rhs, (0, 2), [1.0, 0.0], t_eval=times, rtol=1e-10,
                                                 atol=1e-12)
            return scipy.special.j0(solution.y[0])
        p, h = np.array([4.0, 0.3]), 1e-5
        expected = np.stack([(swing(p + h * e) - swing(p - h * e)) / (2 * h) for e in np.eye(2)], 1)
"""


@needs("torch")
def test_a_network_trains_through_an_unedited_solver():
    script = """
        import torch, warnings
        warnings.filterwarnings("ignore", ".*torch.jit.script")
        layer = jt.interop.to_torch(swing)
        for jacobian in (torch.func.jacrev, torch.func.jacfwd):
            np.testing.assert_allclose(jacobian(layer)(torch.tensor(p)), expected, atol=1e-5)
        torch.manual_seed(0)
        network, target = torch.nn.Linear(1, 2), torch.tensor(swing(p), dtype=torch.float32)
        optimiser, losses = torch.optim.Adam(network.parameters(), 0.1), []
        for _ in range(8):
            optimiser.zero_grad()
            batch = torch.vmap(layer)(network(torch.tensor([[0.0], [0.1]])).exp())
            losses.append(((batch - target) ** 2).sum())
            losses[-1].backward()
            optimiser.step()
        print(bool(losses[-1] < losses[0]))
    """
    assert run_script(PENDULUM + script) == "True\n"


@needs("jax")
def test_jax_takes_sensitivities_of_an_unedited_solver():
    script = """
        import jax
        jax.config.update("jax_enable_x64", True)
        model = jt.interop.to_jax(swing)
        for jacobian in (jax.jacrev, jax.jacfwd):
            mapped = jax.jit(jax.vmap(jacobian(model)))
            np.testing.assert_allclose(mapped(np.stack([p + 1, p]))[1], expected, atol=1e-5)
        print("checked")
    """
    assert run_script(PENDULUM + script) == "checked\n"


def test_a_boundary_value_problem_by_sparse_least_squares():
    def bratu(u, source):
        padded = np.zeros(len(u) + 2)
        padded[1:-1] = u
        return np.diff(padded, 2) * (len(u) + 1) ** 2 + source * np.exp(u)

    f = jt.interop.to_scipy(jt.compile(bratu), sparse=True)
    options = {"args": (1.0,), "tr_options": {"atol": 1e-12, "btol": 1e-12, "maxiter": 1000}}
    fit = scipy.optimize.least_squares(f.fun, np.zeros(49), f.jac, **options)
    assert fit.jac.nnz == 3 * 49 - 2
    assert_close(fit.x, scipy.optimize.fsolve(bratu, np.zeros(49), (1.0,)), 1e-6)
