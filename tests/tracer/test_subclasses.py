"""Subclasses of ndarray hold values that depend on an input, and keep their own behaviour."""

import operator
import pickle

import numpy as np
import pytest
import scipy.sparse
from unedited import check

import hatchgrad as jt

X = np.array([0.7, 1.3, 2.1, 0.9, 1.71, 1.2])
W, MASK = np.arange(1.0, 7), [0, 1, 0, 0, 1, 0]


class Bare(np.ndarray):
    pass


class Tagged(np.ndarray):
    def __new__(cls, values, tag):
        array = np.asarray(values).view(cls)
        array.tag = tag
        return array

    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", 1.0)


class Doubling(np.ndarray):
    """Its results differ from those of its numbers, so a test sees if it is passed over."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [np.asarray(x) if isinstance(x, Doubling) else x for x in inputs]
        return 2 * getattr(ufunc, method)(*inputs, **options)

    def __array_function__(self, function, types, args, kwargs):
        return 3 * function(*(np.asarray(x) for x in args), **kwargs)


def masked(x):
    return np.ma.array(x, mask=MASK)


def written_under_a_mask(x):
    array = masked(x * 1)
    array[0] = np.ma.masked
    array += 1
    array[2] = array[3] * 2
    return array.filled(0), array.data


def written_through_an_alias(x):
    buffer = np.zeros(6)
    alias = buffer.view(Bare)
    buffer[:] = x
    alias[1:] *= x[:-1]
    return buffer


def tagged(x):
    array = Tagged(x, x[0])
    return (array[1:] * 2).tag * float((np.sin(array) + array).mean())


PROGRAMS = [
    *(written_under_a_mask, written_through_an_alias, tagged),
    lambda x: float(x.view(Bare).sum()),
    lambda x: operator.methodcaller("sum", axis=0)(
        operator.attrgetter("T.real")(x.view(Bare))
    ).item(),
    lambda x: operator.itemgetter(0, 2)(x.view(Bare)),
    lambda x: [np.sin(x.view(Doubling)), x * W.view(Doubling), np.cumsum(x.view(Doubling))],
    lambda x: [(masked(x) ** 2).mean(), np.mean(x * masked(W)), (masked(W) * x).std()],
    lambda x: [np.ma.log(x - 1).filled(0), np.ma.masked_less(x, 1).compressed()],
    lambda x: [np.ma.median(masked(x)), np.ma.average(masked(x), weights=W)],
    lambda x: np.ma.concatenate([masked(x)] * 2).cumsum().filled(0),
    lambda x: (np.matrix(x.reshape(2, 3)) * np.matrix(W).reshape(3, 2)).I.A,
    lambda x: np.linalg.det(np.asmatrix(x[:4].reshape(2, 2)) ** 2 + 1),
    lambda x: (scipy.sparse.csr_matrix(x.reshape(2, 3)).todense() * np.ones((3, 1))).A1,
]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("program", PROGRAMS)
def test_it_means_what_it_means_on_arrays(program):
    check(program, X)


def test_classes_are_those_of_a_plain_run():
    def classes(x):
        array = x.view(Bare)
        results = array[1:], array + 1, array.T, np.asarray(array), np.asanyarray(array), array[0]
        return x.sum(), [type(y).__name__ for y in results]

    assert jt.grad(classes, has_aux=True)(X)[1] == classes(X)[1]


def test_what_compiled_code_makes_of_its_raw_memory_is_no_result(tmp_path):
    def f(x):
        (tmp_path / "log").touch()  # so that there is no plain run to compare with
        return x[0] + float(pickle.loads(pickle.dumps(x.view(Bare))).sum())

    with pytest.raises(jt.LostGradientError, match="found only NaN"):
        jt.grad(f)(X)


def test_a_mask_is_not_dropped_from_a_result():
    with pytest.raises(jt.LostGradientError, match=r"MaskedArray.*\.filled"):
        jt.jacobian(masked)(X)
