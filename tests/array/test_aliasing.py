"""Where NumPy shares memory or holds a scalar: Vars give its values, or warn."""

import contextlib
import copy
import warnings

import numpy as np
import pytest
from helpers import assert_close, leaves, plain
from op_table import ROWS

import hatchgrad as jt
from hatchgrad._graph import regions

X = np.array([1.0, 2.0, 3.0])
A = np.arange(1.0, 13.0).reshape(3, 4)


@contextlib.contextmanager
def alias_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jt.AliasWarning)
        yield caught


# ---- Scalars ----


def powers(k):
    y, ys = 1.0, []
    for _ in range(3):
        y *= k
        ys.append(y)
    return sum(ys)


def elapsed(x, t0):
    t = t0
    t += 1.0
    return x * (t - t0)


def test_augmented_assignment_leaves_a_scalars_aliases_alone():
    k = jt.array(0.5)
    both = jt.value_and_grad(powers)
    assert_close(
        [both(0.5), jt.compile(both)(0.5), (y := powers(k), jt.grad(y, k))], [[0.875, 2.75]] * 3
    )
    assert_close(jt.vmap(powers)(np.array([0.5, 1.0])), [0.875, 3])


@pytest.mark.parametrize("t0", [2.0, np.float64(2.0), np.array(2.0)], ids=type)
def test_an_argument_is_a_scalar_if_it_is_one_in_numpy(t0):
    expected = elapsed(X, copy.copy(t0))
    assert_close(jt.compile(elapsed)(X, t0), expected)
    assert_close(jt.jvp(elapsed, (X, t0), (X, 0.0))[0], expected)
    jt.testing.check_grads(elapsed, (X, t0))


def test_a_scalar_may_change_shape_and_dtype_as_it_is_rebound():
    total = first = jt.arange(3)[1]
    total += X
    assert_close(total, X + 1)
    assert_close(first, 1)


PARAMETERS = {
    "array": lambda: jt.array(1.0),
    "ones": lambda: jt.ones(()),
    "target": lambda: jt.array(2.0) / 2,
    "element": lambda: jt.array(X)[0],
}


@pytest.mark.parametrize("make", PARAMETERS.values(), ids=PARAMETERS)
def test_parameters_without_axes_keep_training(make):
    params = [make(), make()]
    for _ in range(3):
        gradients = jt.grad(params[0] ** 2 + params[1] ** 2, params)
        for g in gradients:
            g *= 0.5
        for p, g in zip(params, gradients):
            p -= 0.5 * g
    assert_close(params, [0.125, 0.125])


def test_an_updated_var_changes_in_place():
    w = alias = jt.array(X).sum()
    w.update(w / 6)
    w += 1
    assert_close(alias, 2)


# ---- Views ----


def through_a_slice(a):
    y = a[0] * 1
    t = y[1:]
    t[0] = 0
    return y


def rows_in_a_loop(a):
    for row in a:
        row /= row.sum()
    return a


def the_interior(a):
    inner = a[1:-1]
    inner += 1
    return a


def in_a_helper(a):
    def clear(part):
        part[...] = 0

    clear(a[1])
    return a


def an_old_slice(a):
    first = a[0]
    a *= 2
    return first


def chained(a):
    a[0][1] = 5
    return a


def chained_slices(a):
    a[0][1:] = 5
    return a


def swapped_rows(a):
    a[0], a[1] = a[1], a[0]
    return a


def at_a_computed_index(a):
    row = a[np.argmax(a[:, 0])]
    row *= 0
    return a


def through_the_real_part(a):
    z = a * (1 + 1j)
    z.real[0] = 0
    return z


def flat_after_a_transpose(a):
    z = a.T * 2
    z.T.reshape(-1)[1] = 0
    return z


ALIASED = [
    *(through_a_slice, rows_in_a_loop, the_interior, in_a_helper, an_old_slice, chained),
    *(chained_slices, swapped_rows, at_a_computed_index, through_the_real_part),
    flat_after_a_transpose,
    lambda a: (np.multiply(a[:-1], 2, out=a[1:]), a)[1],
    lambda a: (np.add.at(a[:, 0], [0, 0], 1), a)[1],
    lambda a: (np.copyto(a[0], 7), a)[1],
    lambda a: (a[0].fill(9), a)[1],
    lambda a: (a[0, ::-1].sort(), a)[1],
    lambda a: (np.fill_diagonal(a[1:], 0), a)[1],
    lambda a: (np.einsum("ii->i", a[:, :3]).fill(0), a)[1],
    lambda a: (np.split(a, 2, 1)[1].fill(0), a)[1],
    lambda a: (a.conj().T.fill(0), a)[1],
    lambda a: (np.diagonal(a), a.fill(0))[0],
]


@pytest.mark.parametrize("program", ALIASED)
@pytest.mark.parametrize("mode", ["lazy", "grad", "vmap", "compile"])
def test_using_what_numpy_would_have_changed_warns(program, mode):
    def total(a):
        return abs(program(a)).sum()

    run = {
        "lazy": lambda: total(jt.array(A)),
        "grad": lambda: jt.grad(total)(A),
        "vmap": lambda: jt.vmap(total)(A[None]),
        "compile": lambda: jt.compile(total)(A),
    }[mode]
    with pytest.warns(jt.AliasWarning, match=r"written at .*test_aliasing\.py:\d+.*x\[i, j\] = v"):
        run()


def augmented_items(a):
    a[1:] += a[:-1]
    a[0, 1] *= 2
    a[:, 2] -= 1
    a[[0, 2]] /= 2
    a[a > 5] += 1
    a[np.argmax(a[:, 0])] += 1
    return a


def stored_back(a):
    for i in range(3):
        row = a[i]
        row[1:] /= row.sum()
        a[i] = row
    return a + row


def both_stored_back(a):
    first, last = a[0], a[2]
    first += 1
    last *= 2
    a[0], a[2] = first, last
    return a


def apart(a):
    even, odd = a[:, ::2], a[:, 1::2]
    even += odd
    return odd + even


def rows_for_their_own_sake(a):
    rows = []
    for row in a:
        row /= row.sum()
        rows.append(row)
    return np.stack(rows)


def picked_around_a_view(a):
    middle = a[1]
    a[[0, 2]] = 0
    a[np.array([True, False, False])] = 1
    return middle


def copies(a):
    for part in (a.copy(), a[[0]], a.T.reshape(-1), a.flatten(), np.take(a, 0, 0), a[a > 0]):
        part *= 0
    return a


def shifted(a):
    a[1:] = a[:-1]
    a[...] = a[::-1]
    return a


@pytest.mark.parametrize(
    "program",
    [
        *(augmented_items, stored_back, both_stored_back, apart, rows_for_their_own_sake),
        *(picked_around_a_view, copies, shifted),
    ],
)
def test_writes_that_mean_the_same_are_quiet(program):
    assert_close(program(jt.array(A)), program(A.copy()))


@pytest.mark.parametrize(
    "use",
    [
        *(repr, jt.Var.numpy, np.asarray, np.sin, jt.array, lambda y: y[1], lambda y: y[1:] + 1),
        *(np.cumsum, jt.grad(np.sum), jt.compile(np.sin), lambda y: np.stack([y, y])),
        lambda y: jt.numpy_code((), float, [y], lambda np, data: None),
    ],
)
def test_every_kind_of_use_warns(use):
    y = jt.array(X)
    y[1:][0] = 0
    assert (y.shape, y.dtype, y.name(), y[0].item(), y[2:].tolist()) == ((3,), float, "", 1, [3])
    with pytest.warns(jt.AliasWarning):
        use(y)
    with pytest.raises(jt.AliasWarning):  # warnings are errors here
        use(y)


def test_it_warns_once_per_line_and_names_both():
    y = jt.array(X)
    with alias_warnings() as caught:
        y[1:][0] = 0
        for _ in range(5):
            total = y.sum()
        total = y.sum()
    first, second = (warning.lineno for warning in caught)
    assert second == first + 1 and f"{__file__}:{first - 2}" in str(caught[0].message)
    assert total.item() == 6


def test_update_makes_a_new_array_and_a_target_is_not_used():
    w = jt.array(X)
    head = w[:2]
    w.update(w * 2)
    assert_close(head, X[:2])
    loss = (w * w).sum()
    w[:2].fill(0)
    assert_close(jt.grad(loss, w), 4 * X)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_write_does_not_look_at_every_live_view(axis, monkeypatch):
    tests, overlaps = [], regions.Region.overlaps
    monkeypatch.setattr(regions.Region, "overlaps", lambda *a: tests.append(1) or overlaps(*a))
    u, history = jt.zeros(np.roll((600, 3), axis)), []
    for step in range(600):
        key = (slice(None),) * axis + (step,)
        u[key] = step
        history.append(u[key])
    assert_close(np.stack(history)[:, 0], np.arange(600))
    assert len(tests) < 10 * 600
    u[(slice(None),) * axis + (300,)] = 0
    assert_close([history[299], history[301]], [[299] * 3, [301] * 3])
    with pytest.warns(jt.AliasWarning):
        history[300].numpy()


def test_a_forgotten_view_does_not_collect_writes_without_end():
    w = jt.array(X)
    forgotten = w[:2]
    for _ in range(500):
        w += 1
    assert len(forgotten._handle.missed) == 1
    with pytest.warns(jt.AliasWarning):
        forgotten.numpy()


@pytest.mark.parametrize(
    "row", [r for r in ROWS if r.reference is r.function], ids=lambda r: r.name
)
def test_results_are_views_and_scalars_where_numpys_are(row):
    for dtype in row.dtypes[:3:2]:
        arrays = [np.ascontiguousarray(x).reshape(x.shape) for x in row.inputs(dtype)]
        variables = list(map(jt.array, arrays))
        with np.errstate(all="ignore"):
            expected = leaves(row.function(*arrays))
        results = leaves(row.function(*variables))
        for array, var in zip(arrays, variables):
            shared = [isinstance(y, np.ndarray) and np.shares_memory(y, array) for y in expected]
            var[...] = plain(var)
            noticed = [y is var or bool(y._handle.missed) for y in results]
            assert all(n >= s for n, s in zip(noticed, shared))
            assert noticed == shared or any(
                y._handle.place is not None and not y._handle.place.is_exact for y in results
            )
            results = [y for y, s in zip(results, noticed) if not s]
            expected = [y for y, s in zip(expected, noticed) if not s]
        for ours, theirs in zip(results, expected):
            if not ours.ndim and not isinstance(theirs, jt.Var):
                assert ours._handle.is_array == isinstance(theirs, np.ndarray)
