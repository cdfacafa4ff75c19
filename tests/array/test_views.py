"""Vars share memory and are scalars where NumPy's arrays do and are."""

import copy
import pickle

import numpy as np
import pytest
from helpers import assert_close, leaves, numeric_gradient
from op_table import ROWS

import hatchgrad as jt
from hatchgrad._array import memory

X = np.array([1.0, 2.0, 3.0])
A = np.arange(1.0, 13.0).reshape(3, 4)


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


WRITING = [
    *ALIASED,
    *(augmented_items, stored_back, both_stored_back, apart, rows_for_their_own_sake),
    *(picked_around_a_view, copies, shifted),
]


@pytest.mark.parametrize("program", WRITING)
def test_a_write_shows_where_it_does_in_numpy(program):
    def total(a):
        result = program(a * 1)
        return (abs(result) ** 2 * np.arange(1, 1 + result.size).reshape(result.shape)).sum()

    a, at = jt.array(A), A + 0.25
    assert_close(program(jt.array(A)), program(A.copy()))
    assert_close(jt.vmap(total)(A[None]), [total(A)])
    expected = numeric_gradient(total, at)
    assert_close(jt.grad(total(a + 0.25) + 0 * a.sum(), a), expected, 1e-6)
    assert_close(jt.compile(jt.grad(total))(at), expected, 1e-6)


@pytest.mark.parametrize(
    "use",
    [
        *(jt.Var.numpy, np.asarray, np.positive, jt.array, list, lambda y: y[:] + 0, copy.copy),
        *(lambda y: jt.vjp(np.positive, y)[0], jt.compile(np.positive), lambda y: np.stack([y])[0]),
        lambda y: jt.numpy_code(
            3, float, [y], lambda np, d: np.copyto(*d["outputs"], *d["inputs"])
        ),
        lambda y: pickle.loads(pickle.dumps(y)),
    ],
)
def test_every_kind_of_use_sees_the_write(use):
    y = jt.array(X).name("y")
    y[1:][0] = 0
    assert_close(use(y), [1, 0, 3])
    assert y.name() == "y"


def test_what_numpy_does_not_let_be_written_raises():
    x = jt.array(A)
    for view in (np.broadcast_to(x, (2, 3, 4)), np.diagonal(x), np.diag(x)[1:]):
        with pytest.raises(ValueError, match="read-only"):
            view += 1
    with pytest.raises(TypeError, match="scalar, which is immutable"):
        x.sum()[...] = 0
    expanded = x[0].expand(2, 4)
    expanded[0] = 0
    assert_close(x, A)


def test_update_makes_a_new_array():
    w = jt.array(X)
    head = w[:2]
    w.update(w * 2)
    head += 1
    assert_close(head, X[:2] + 1)
    assert_close(w, 2 * X)


@pytest.mark.parametrize("axis", [0, 1])
def test_views_of_one_vector_train_in_turn(axis):
    both = jt.ones((2, 2))
    first, second = both if axis else both.T
    loss = (first * second * second).sum()
    first -= 0.25 * jt.grad(loss, first)
    second -= 0.25 * jt.grad(loss, second)
    assert_close(both if axis else both.T, [[0.75] * 2, [0.5] * 2])


def test_any_number_of_views_train_in_turn():
    x = jt.array(np.arange(300.0))
    parts = [x[i::100] for i in range(100)]
    loss = sum((part * part).sum() for part in parts)
    for part in parts:
        part -= 0.25 * jt.grad(loss, part)
    assert_close(x, np.arange(300) / 2)


def test_an_older_loss_still_finds_a_target_that_a_view_has_changed():
    w = jt.array(X)
    loss = (w * w).sum()
    w[:2].fill(0)
    assert_close(
        [jt.grad(loss, w), jt.grad((w * w).sum(), w), jt.grad(loss, w)], [2 * X, [0, 0, 6], 2 * X]
    )


def test_a_gradient_by_a_view_counts_the_views_of_that_view():
    def inner(z):
        x = z[1:]
        x[0] = 4.0
        return jt.grad(x[0] * x[1] + x[1:][0] ** 2 + x.sum(), x)

    assert_close([inner(jt.array(X)), jt.vjp(inner, X)[0]], [[4, 11]] * 2)


@pytest.mark.parametrize("captured", ["base", "view"])
def test_a_compiled_function_sees_writes_to_what_it_captured(captured):
    w = jt.array(X)
    head = w[:2]
    f = jt.compile(lambda x: x * (w[:2] if captured == "base" else head))
    for step, target in enumerate([w, head, w[1:], w[:1], w]):
        target += step
        assert_close(f(X[:2]), X[:2] * w.numpy()[:2])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_write_does_not_look_at_every_live_view(axis, monkeypatch):
    tests, overlap = [], memory.overlap
    monkeypatch.setattr(memory, "overlap", lambda *a: tests.append(1) or overlap(*a))
    u, history = jt.zeros(np.roll((600, 3), axis)), []
    for step in range(600):
        key = (slice(None),) * axis + (step,)
        u[key] = step
        history.append(u[key])
    assert_close(np.stack(history)[:, 0], np.arange(600))
    assert len(tests) < 10 * 600
    u[(slice(None),) * axis + (300,)] = 0
    assert_close(history[299:302], [[299] * 3, [0] * 3, [301] * 3])


@pytest.mark.parametrize(
    "row", [r for r in ROWS if r.reference is r.function], ids=lambda r: r.name
)
def test_results_are_views_and_scalars_where_numpys_are(row):
    for dtype in row.dtypes[:3:2]:
        arrays = [np.ascontiguousarray(x).reshape(x.shape) for x in row.inputs(dtype)]
        variables = list(map(jt.array, arrays))
        with np.errstate(all="ignore"):
            expected = leaves(row.function(*arrays))
        for ours, theirs in zip(leaves(row.function(*variables)), expected):
            if isinstance(theirs, jt.Var):  # one of Jittor's functions
                assert not ours._is_array or ours.flags.writeable or not theirs.flags.writeable
            elif isinstance(theirs, np.ndarray):
                shared = [np.shares_memory(theirs, array) for array in arrays]
                assert [np.shares_memory(ours, var) for var in variables] == shared
                assert ours._is_array and (
                    any(shared) or ours.flags.writeable >= theirs.flags.writeable
                )
            else:
                assert not ours._is_array
