import copy
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close
from public_api import public_objects

import hatchgrad as jt

X = np.array([0.5, 1.0])
copiers = pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["deepcopy", "pickle"],
)


@jt.primitive
def cube(x):
    return x**3


cube.defvjp(lambda ans, x: lambda g: 3 * g * x**2)


@jt.compile
def total(x):
    return cube(x).sum()


class Scale(jt.Function):
    def __init__(self, factor):
        self.factor = factor

    def execute(self, x):
        return x * self.factor

    def grad(self, g):
        return g * self.factor


def exp_rule(g, ans, x):
    return g * ans


@copiers
def test_a_var_is_copied_by_value(duplicate):
    x = jt.array(np.arange(6, dtype="f4").reshape(2, 3))
    pending, stopped = duplicate([(x.T * 1j).name("z"), jt.zeros(0, "int8").stop_grad()])
    assert_close(pending, x.data.T * 1j)
    assert (pending.dtype, pending.name(), pending.is_stop_grad()) == ("c8", "z", False)
    assert (stopped.shape, stopped.is_stop_grad(), duplicate(jt.float32)) == (
        (0,),
        True,
        jt.float32,
    )


def test_inside_a_transform_a_deep_copy_keeps_its_gradient_and_a_pickle_is_refused():
    gradient = jt.grad(lambda x: (copy.deepcopy({"x": x})["x"] * x).sum())
    assert_close([gradient(X), jt.compile(gradient)(X), jt.vmap(gradient)(X)], [2 * X] * 3)
    with pytest.raises(TypeError, match="gradient would be lost"):
        jt.grad(lambda x: pickle.loads(pickle.dumps(x)).sum())(X)


@copiers
@pytest.mark.filterwarnings("ignore:.*module is deprecated")  # NumPy 2.0 asks each for a ufunc
def test_ops_and_transformed_functions(duplicate):
    exp = jt.primitive(np.exp)
    exp.defjvp(exp_rule)
    assert_close(total(X), 1.125)
    for function, expected in (
        (jt.grad(total), 3 * X**2),
        (jt.compile(jt.vmap(jt.grad(cube))), 3 * X**2),
        (jt.hessian(total), np.diag(6 * X)),
        (jt.jacobian(Scale(jt.array(4.0))), 4 * np.eye(2)),
        (jt.jacobian(exp), np.diag(np.exp(X))),
    ):
        assert_close(duplicate(function)(X), expected)


def test_pickles_of_the_first_format_still_open():
    var, slope, dtype = pickle.loads(
        (Path(__file__).parents[1] / "stored/format_1.pickle").read_bytes()
    )
    assert (var.tolist(), var.dtype, var.name(), var.is_stop_grad()) == ([[1, 2]], dtype, "w", True)
    assert_close(slope(X), -np.eye(2))


@pytest.mark.parametrize("pool", ["multiprocessing", "joblib"])
def test_other_processes_can_use_what_a_script_defines(pool, tmp_path):
    pytest.importorskip(pool)
    script = """
        import multiprocessing, sys
        import hatchgrad as jt
        @jt.primitive
        def square(x):
            return x * x
        square.defvjp(lambda ans, x: lambda g: 2 * g * square(x) / x)
        @jt.compile
        def slope(x):
            return jt.grad(square)(x)
        if __name__ == "__main__":
            points = [jt.array(1.0), jt.array(3.0)]
            if sys.argv[1] == "joblib":
                import joblib
                print(joblib.Parallel(2)(map(joblib.delayed(slope), points)))
            else:
                with multiprocessing.get_context("spawn").Pool(2) as pool:
                    print(pool.map(slope, points))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    output = subprocess.check_output([sys.executable, tmp_path / "script.py", pool], timeout=120)
    assert output == b"[Var(2.), Var(6.)]\n"


def test_every_public_function_and_class_is_pickled_by_a_public_name():
    found = {name: value for name, value in public_objects().items() if callable(value)}
    assert len(found) > 300
    for name, value in found.items():
        if not name.startswith(("jt.Var.", "jt.Function.")):
            stored = pickle.dumps(value)
            assert pickle.loads(stored) == value, name
            assert not re.search(rb"hatchgrad[.\w]*\._(?!pickling)", stored), name
