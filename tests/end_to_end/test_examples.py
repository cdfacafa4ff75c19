import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def test_dosing(load):
    fitted, errors = load("dosing")()
    assert (abs(fitted - [0.4, 12, 3, 0.8, 0.3]) < 3 * errors).all()
    assert (errors < 0.1 * fitted).all()


def test_topology(load):
    assert load("topology")() == pytest.approx((1007.02, 216.81), abs=0.01)


def test_gaussian_process(load):
    logs, errors = load("gaussian_process")()
    assert np.all(abs(logs - np.log([1.5, 0.8, 0.2])) < 3 * errors) and np.all(errors < 0.3)


def test_alignment(load):
    assert max(load("alignment")(3000)) < 1e-12


def test_ode_fit(load):
    assert load("ode_fit")() == pytest.approx([1.1, 0.4, 0.4, 0.1], rel=0.02)


def test_convolution(load):
    assert load("convolution")() < 1e-11


def test_c_routine(load):
    assert load("c_routine")() < 1e-15
