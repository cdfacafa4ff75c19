"""What a type checker and `inspect` see of the public API."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hatchgrad as jt
from hatchgrad._graph.dispatch import on_vars
from hatchgrad._graph.jittor_methods import FunctionMethods

ROOT = Path(__file__).parents[2]

PROGRAM = """
# mypy: disallow-any-expr
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import hatchgrad as jt
from hatchgrad import Var
from hatchgrad.stats import multivariate_normal

data: NDArray[np.float64] = np.eye(3)
numbers = [1.0, 2.0, 3.0]
x = jt.array(numbers, jt.float64)
a = jt.eye(3) + jt.outer(x, x)

assert_type(jt.sin(x), Var)
assert_type(jt.add(x, [1, 2, 3], dtype=jt.float32), Var)
assert_type(jt.erf(0.5), Var)
assert_type(jt.sum(a, 0) + jt.mean(a, dim=0), Var)
assert_type(jt.argmax(a, 0), tuple[Var, Var])
assert_type(jt.argmax(a, axis=0), Var)
assert_type(jt.fft.rfft(x), Var)

assert_type(-(2 * x + 1) ** 2 / abs(x), Var)
assert_type(data @ x, Var)
assert_type(np.float64(2) * x, Var)
assert_type((x > 1) & (x != 3), Var)
assert_type(divmod(x, 2), tuple[Var, Var])
assert_type(a.T[0, 1:], Var)
assert_type([row for row in a], list[Var])
assert_type(a.shape, tuple[int, ...])
assert_type(a.reshape(-1).sum(axis=0, keepdims=True).astype(jt.float32), Var)
assert_type(x.exp().maximum(2).relu().unsqueeze(0).softmax(dim=1).float(), Var)
assert_type(x.split(2), tuple[Var, ...])
assert_type(x.numel() + x.size(0), int)

assert_type(jt.linalg.solve(a, x), Var)
u, s, vh = jt.linalg.svd(a)
assert_type(u * s @ vh, Var)
values, vectors = jt.linalg.eigh(a)
assert_type((values, vectors), tuple[Var, Var])
assert_type(multivariate_normal.logpdf(x, x, a), Var)


def forward(_: object, arrays: object) -> None:
    pass


assert_type(jt.numpy_code(x.shape, x.dtype, [x], forward), Var)


def loss(w: Var, scale: float) -> Var:
    return scale * (data @ w).sqr().sum()


assert_type(jt.grad(loss(x, 2.0), x), Var)
assert_type(jt.grad(loss)(x, scale=2.0), Var)
assert_type(jt.value_and_grad(loss)(x, 2.0), tuple[Var, Var])
assert_type(jt.compile(loss)(x, 2.0), Var)
assert_type(jt.vmap(loss, (0, None))(a, 2.0), Var)
assert_type(jt.differentiable(loss)(x, 2.0), Var)
with jt.flag_scope(check_finite=1):
    assert_type(jt.flags.check_finite, int)
"""

# Each is one more line of the program, with the code of the error that it must get.
MISTAKES = {
    "x.summ()": "attr-defined",
    "x.unsqueze(0)": "attr-defined",
    "(x + 1).T.shap": "attr-defined",
    "x.sum(axsi=0)": "call-arg",
    "jt.sinn(x)": "attr-defined",
    "jt.sin(x, x)": "call-arg",
    "jt.add(x)": "call-arg",
    "jt.linalg.slove(a, x)": "attr-defined",
    "jt.sparse.csr_aray(a)": "attr-defined",
    "jt.flags.no_gard = 1": "attr-defined",
    "jt.grad(loss)(x, scael=2.0)": "call-arg",
    "jt.value_and_grad(loss)(x)": "call-arg",
    "jt.compile(loss)(x, 'two')": "arg-type",
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """The `(line, code)` of mypy's errors in each of the two programs."""
    folder = tmp_path_factory.mktemp("typed")
    # mypy follows neither an editable install nor the mapping of folders to packages.
    sources = {"ignore": shutil.ignore_patterns("*.so", "__pycache__")}
    shutil.copytree(ROOT / "runtime", folder / "hatchgrad", **sources)
    shutil.copytree(ROOT / "linalg", folder / "hatchgrad" / "linalg", **sources)
    programs = {"typed.py": PROGRAM, "misspelt.py": PROGRAM + "\n".join(MISTAKES) + "\n"}
    for name, text in programs.items():
        (folder / name).write_text(text)
    options = ["--config-file", ROOT / "pyproject.toml", "--strict", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, *programs]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode == 1, run.stdout + run.stderr
    print(run.stdout)
    found = {name: set() for name in programs}
    for name, number, code in re.findall(r"^(.+):(\d+): error: .*\[(.+)\]$", run.stdout, re.M):
        found[name].add((programs[name].splitlines()[int(number) - 1], code))
    return found


def test_mypy_passes_a_typed_program_and_fails_its_misspelt_twin(errors):
    assert errors["typed.py"] == set()
    assert errors["misspelt.py"] >= set(MISTAKES.items())
    assert {line for line, _ in errors["misspelt.py"]} == set(MISTAKES)


def test_the_typed_program_runs_and_gets_vars_where_it_expects_them(tmp_path, monkeypatch):
    checked = []

    def assert_type(value, expected):
        assert isinstance(value, getattr(expected, "__origin__", expected))
        checked.append(value)

    monkeypatch.setattr("typing.assert_type", assert_type)
    (tmp_path / "typed.py").write_text(PROGRAM)
    runpy.run_path(str(tmp_path / "typed.py"))
    assert len(checked) == PROGRAM.count("assert_type(")


def test_ufuncs_show_their_parameters():
    ufuncs = [name for name in jt.__all__ if isinstance(getattr(np, name, None), np.ufunc)]
    assert len(ufuncs) > 80
    for name in ufuncs:
        parameters = inspect.signature(getattr(jt, name)).parameters.values()
        kinds = [p.kind for p in parameters if p.kind is not p.KEYWORD_ONLY]
        assert len(kinds) == getattr(np, name).nin, name
        assert max(kinds) <= inspect.Parameter.POSITIONAL_OR_KEYWORD, name
    assert "add(x, y, /, *, dtype=None)" in jt.add.__doc__


def test_each_ufunc_with_a_rule_is_a_method():
    ufuncs = {name: f for name, f in vars(np).items() if isinstance(f, np.ufunc) and on_vars(f)}
    for name in ufuncs.keys() - {"conj", "conjugate", "matvec", "vecmat"}:
        assert getattr(jt.Var, name).__doc__.startswith(f"`{ufuncs[name].__name__}`")


def _named_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in parameters if p.kind is not p.VAR_KEYWORD]


def test_jittors_methods_are_declared_as_their_functions_are_defined():
    methods = [f for name, f in vars(FunctionMethods).items() if not name.startswith("_")]
    assert methods
    for method in methods:
        assert _named_parameters(method) == _named_parameters(on_vars(method)), method.__name__
