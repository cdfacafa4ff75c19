"""What users stored with a release still opens. Each file in tests/stored/ is from its release."""

import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt

X = np.array([3.0, 4.0])
# Categories of warnings that are gone. They held nothing of a user's.
REMOVED = {"AliasWarning", "linalg.DegenerateSpectrumWarning", "LostGradientWarning"}


def load(release):
    return pickle.loads(
        (Path(__file__).parents[1] / f"stored/release_{release}.pickle").read_bytes()
    )


@pytest.fixture(params=["fb95967", "90af221"])
def stored(request):
    return load(request.param)


def test_its_vars_open(stored):
    for dtype, var in stored["vars"].items():
        expected = np.arange(6).reshape(2, 3).astype(dtype)
        np.testing.assert_array_equal(var.data, expected, strict=True)
    named = stored["named"]
    assert (named.item(), named.name(), named.is_stop_grad()) == (2.5, "w", True)


def test_its_transforms_and_ops_open(stored):
    assert stored["dtype"] is jt.float32
    assert_close(stored["grad"](X), X / 5)
    assert_close(stored["value_and_grad"](X)[0], 5)
    assert_close(stored["hessian"](X), 1 - np.eye(2))
    assert_close(stored["jacobian"](X), np.diag(np.cos(X)))
    assert_close(stored["compiled"](X), np.cos(X))
    assert_close(jt.jacobian(stored["primitive"])(X), np.tri(2))
    assert_close(stored["objective"](X)[1], X / 5)


def test_its_pickled_functions_open(stored):
    def is_intact(name, pickled):
        opened, current = pickle.loads(pickled), operator.attrgetter(name)(jt)
        return getattr(opened, "__func__", opened) is getattr(current, "__func__", current)

    functions = {name: data for name, data in stored["functions"].items() if name not in REMOVED}
    assert [name for name, data in functions.items() if not is_intact(name, data)] == []


def test_the_objects_that_are_new_in_90af221_open():
    stored = load("90af221")
    assert_close(stored["followed"](X), X / 5)
    assert_close(stored["mapped"](np.eye(2) * X), X)
    assert_close(stored["checkpointed"](X), np.sin(X))
    assert_close(stored["view"], [[1, 4], [2, 5]])
    assert (stored["shape"], stored["size"], stored["size"]()) == ((2, 3), 6, (2, 3))
    assert_close(stored["sparse"].toarray(), np.diag(X))
    assert_close(jt.sparse.csr_array(stored["marked_sparse"]).toarray(), np.diag(X))
    assert_close(stored["decomposition"].eigenvalues, X)
    assert_close(stored["signed_log"][1], [np.log(12)])
    assert_close(stored["distribution"].logpdf(X, X, np.eye(2)), -np.log(2 * np.pi))
