"""Arguments and results have NumPy's order in memory, as far as the code can see."""

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt

RNG = np.random.default_rng(0)
ARRAYS = {
    "C": RNG.random((3, 3)),
    "Fortran": RNG.random((3, 3)).T,
    "part of Fortran": RNG.random((3, 6)).T[::2],
    "broadcast": np.broadcast_to(RNG.random(3), (3, 3)),
    "permuted": RNG.random((3, 3, 3)).transpose(1, 0, 2),
    "four axes": RNG.random((3, 3, 3, 3)).T,
}
ROWS, GRID = np.array([2, 0, 1]), np.array([[0, 1], [2, 1], [1, 0]])


def by_order(a):
    weights = np.arange(a.size)
    return a.ravel("K") ** 2 @ weights + a.reshape(-1, order="A") @ weights + a.flags.f_contiguous


@pytest.mark.parametrize(
    "call",
    [
        jt.compile(by_order),  # the same function for all layouts
        jt.differentiable(by_order),
        lambda a: jt.value_and_grad(lambda x, a: x * by_order(a))(1.0, a)[0],
    ],
)
def test_an_argument_keeps_its_order(call):
    for a in [*ARRAYS.values()] * 2:
        assert_close(call(a), by_order(a))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_an_example_has_the_order_of_its_slice(axis):
    batch = RNG.random((2, 3, 4)).T
    expected = [by_order(a) for a in np.moveaxis(batch, axis, 0)]
    assert_close(jt.vmap(by_order, axis)(batch), expected)


@pytest.mark.parametrize(
    "source",
    """a[:,ROWS] a[ROWS] a[...,GRID] a[GRID.T,GRID.T] a[:,ROWS>0] a[::-1,ROWS,None] a[ROWS,...,ROWS]
    a@a np.einsum('...ij,...jk->...ki',a,a) np.einsum('...ij,...jk',a,a) np.linalg.inv(a)
    np.linalg.qr(a)[1] np.delete(a,[0,0],1) np.unique(a,axis=1) np.linspace(a,2*a,3,axis=1)
    """.split(),  # noqa: SIM905
)
def test_a_result_has_numpys_order(source):
    f = eval(f"lambda a: ({source}).ravel('K')")
    for name in ("C", "Fortran", "permuted", "four axes"):
        assert_close(jt.compile(f)(ARRAYS[name]), f(ARRAYS[name]), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize(
    "wrap", [lambda f: f, jt.checkpoint, lambda f: lambda a: jt.cond(True, f, f, a)]
)
def test_a_differentiated_argument_keeps_its_order(name, wrap):
    a = ARRAYS[name]
    labels = np.arange(a.size).reshape(a.shape)
    place = {x: i for i, x in enumerate(a.ravel("K"))}  # in memory, as the elements differ
    by_k = labels if name == "broadcast" else np.vectorize(place.get)(a)
    by_a = labels.reshape(-1).reshape(a.shape, order="F" if a.flags.f_contiguous else "C")
    derivative = jt.value_and_grad(wrap(by_order))
    for each in (derivative, jt.compile(derivative)):
        value, gradient = each(a)
        assert_close(value, by_order(a))
        assert_close(gradient, 2 * a * by_k + by_a)
