"""Each bridge against the real library. JAX and Dask start threads, so they get processes."""

import importlib.util
import sys

import numpy as np
import pytest
import scipy.optimize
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
