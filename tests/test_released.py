"""What users wrote or stored with a release still works.

The archive has the release's examples, manual and list of names as they were, and
`stored.pickle`, which that release wrote.
"""

import ast
import inspect
import operator
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, run_script
from public_api import public_objects

import hatchgrad as jt

RELEASE = zipfile.Path(Path(__file__).with_name("release_fb95967.zip"))
STORED = pickle.loads((RELEASE / "stored.pickle").read_bytes())
X = np.array([3.0, 4.0])


@pytest.mark.parametrize(
    "page", ["README.md", "docs/guide.md", "docs/bridges.md", "docs/linalg.md", "docs/numpy.md"]
)
def test_the_code_of_its_manual_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (RELEASE / page).read_text(), re.DOTALL)
    assert blocks and run_script("\n".join([*blocks, "print('ran')"])).endswith("ran\n")


@pytest.mark.parametrize(
    ("example", "check"),
    [
        ("alignment", "max(main(3000)) < 1e-12"),
        ("convolution", "main() < 1e-11"),
        ("gaussian_process", "np.allclose(np.exp(main()[0]), [1.5, 0.8, 0.2], rtol=0.6)"),
        ("ode_fit", "np.allclose(main(), [1.1, 0.4, 0.4, 0.1], rtol=0.02)"),
        ("quickstart", "True"),
        ("topology", "np.allclose(main(), (1007.02, 216.81), atol=0.01)"),
    ],
)
def test_its_examples_run(example, check, tmp_path):
    for source in (RELEASE / "examples").iterdir():
        (tmp_path / source.name).write_text(source.read_text())
    script = f"from {example} import *\nprint({check})"
    assert run_script(script, cwd=tmp_path).endswith("True\n")


def test_its_vars_open():
    for dtype, var in STORED["vars"].items():
        expected = np.arange(6).reshape(2, 3).astype(dtype)
        np.testing.assert_array_equal(var.data, expected, strict=True)
    named = STORED["named"]
    assert (named.item(), named.name(), named.is_stop_grad()) == (2.5, "w", True)


def test_its_transforms_and_ops_open():
    assert STORED["dtype"] is jt.float32
    assert_close(STORED["grad"](X), X / 5)
    assert_close(STORED["value_and_grad"](X)[0], 5)
    assert_close(STORED["hessian"](X), 1 - np.eye(2))
    assert_close(STORED["jacobian"](X), np.diag(np.cos(X)))
    assert_close(STORED["compiled"](X), np.cos(X))
    assert_close(jt.jacobian(STORED["primitive"])(X), np.tri(2))
    assert_close(STORED["objective"](X)[1], X / 5)


def test_its_pickled_functions_open():
    def is_intact(name, pickled):
        try:
            return pickle.loads(pickled) is operator.attrgetter(name)(jt)
        except (AttributeError, ImportError):
            return False

    assert [item[0] for item in STORED["functions"].items() if not is_intact(*item)] == []


def test_its_names_take_the_same_arguments():
    current = public_objects()
    for line in (RELEASE / "tests/public_api.txt").read_text().splitlines():
        name, opening, rest = line.partition("(")
        assert name in current
        if opening:
            rest = re.sub(r"<.*?>", "...", rest)  # defaults that are not literals
            old = ast.parse(f"def _({rest}: ...").body[0].args
            positional = [a.arg for a in old.posonlyargs + old.args]
            new = inspect.signature(current[name])
            by_position = dict(new.bind_partial(*positional).arguments)
            assert all(by_position.get(a.arg) == a.arg for a in old.args), line
            new.bind_partial(**{a.arg: None for a in old.kwonlyargs})
