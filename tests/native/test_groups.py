"""Plans with all their optimisations, against plans that run each op by itself, and NumPy."""

import contextlib
import random

import numpy as np
import pytest
import random_programs
from helpers import assert_close, leaves

import hatchgrad as jt
from hatchgrad._graph.engine import glue, lib

SHAPES = [(), (3,), (3, 3), (2, 2), (14,), (11, 2, 2), (5, 5), (300,), (90, 3), (2, 70), (40, 3, 3)]
SHAPES += [(19, 23), (3, 18, 70), (20, 4, 4), (6, 6)]


def unoptimised():
    return glue.Scope(lib.HG_UNOPTIMISED, lib.HG_UNOPTIMISED)


def both_ways(function, *args):
    """Each has its own `compile`, so that they share no plan."""
    with unoptimised():
        plain = [y.numpy() for y in leaves(jt.compile(function)(*args))]
    return [y.numpy() for y in leaves(jt.compile(function)(*args))], plain


def assert_all_close(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        tolerance = 2000 * np.finfo(got.dtype).eps
        scale = np.abs(np.where(np.isfinite(wanted), wanted, 0)).max(initial=1)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale)


def random_inputs(seed, shapes, dtypes=("f8", "f4", "c16", "f8", "f4", "f8", "c8")):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(dtypes[seed % len(dtypes)])
    twist = 1 + 0.2j if dtype.kind == "c" else 1
    return [np.asarray(rng.uniform(-1, 1, shape) * twist, dtype) for shape in shapes]


def with_gradients(function):
    def both(inputs):
        results, pullback = jt.vjp(lambda inputs: leaves(function(inputs)), inputs)
        return results, pullback([np.cos(y) for y in results])

    return both


def check_program(seed):
    shape = SHAPES[seed % len(SHAPES)]
    inputs = random_inputs(seed // len(SHAPES), [shape[1:], shape, shape])

    def function(inputs):
        return random_programs.run(seed, inputs)[:7:3]

    results, plain = both_ways(with_gradients(function), inputs)
    assert_all_close(results, plain)
    assert_all_close(results[:3], function(inputs))


def check_loop(seed):
    pick = random.Random(seed)
    shape, length = pick.choice(SHAPES[:7]), pick.choice([1, 5, 70, 600])
    inputs = random_inputs(seed, [shape, shape, shape, (), (length, *shape)])
    reverse, checkpoints = pick.random() < 0.3, pick.choice([None] * 5 + [3])
    turn = pick.choice([lambda x: x, lambda x: x[..., ::-1]])

    def function(inputs):
        constant, *carries, rows = inputs

        def body(carries, row):
            return random_programs.step(seed, [constant], carries, row)

        return jt.scan(body, carries, turn(rows), reverse=reverse, checkpoints=checkpoints)

    results, plain = both_ways(with_gradients(function), inputs)
    assert_all_close(results, plain)
    if length <= 70:
        constant, *carries, rows = inputs
        for row in turn(rows)[:: -1 if reverse else 1]:
            carries, _ = random_programs.step(seed, [constant], carries, row)
        assert_all_close(results[:3], list(map(np.asarray, carries)))


@pytest.mark.parametrize("first", range(0, 600, 30))
def test_random_programs(first):
    for seed in range(first, first + 30):
        check_program(seed)


@pytest.mark.parametrize("first", range(0, 200, 10))
def test_random_loops(first):
    for seed in range(first, first + 10):
        check_loop(seed)


@pytest.mark.parametrize("batch", [5, 40])
def test_random_hessians_of_a_batch(batch):
    for seed in range(25):
        (x,) = random_inputs(seed, [(batch, 3, 3)], ("f8", "f4"))
        loss = lambda x, seed=seed: np.sin(random_programs.run(seed, [x], 8)[0]).sum()  # noqa: E731
        assert_all_close(*both_ways(jt.vmap(jt.hessian(loss)), x))


SPECIALS = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e308])


@pytest.mark.parametrize("size", [2, 27, 729])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arithmetic_keeps_numpys_bits(size, dtype):
    """Joined products and sums round twice, and no constant is folded that would change a zero."""

    def function(x, y, z):
        zeros = np.zeros(x.shape, dtype)
        return [
            x * y + z,
            z - x * y,
            np.negative(-x),
            x + zeros,
            x * zeros,
            0.0 - x,
            x * 1.0 / y,
            abs(x) - z,
        ]

    compiled = jt.compile(function)
    with np.errstate(all="ignore"):
        grid = np.array(np.meshgrid(*[SPECIALS] * 3)).reshape(3, -1).astype(dtype)
        for x in grid, np.random.default_rng(0).standard_normal(grid.shape).astype(dtype):
            for start in range(0, 729 - size + 1, size):
                parts = list(x[:, start : start + size])
                for got, wanted in zip(compiled(*parts), function(*parts), strict=True):
                    np.testing.assert_array_equal(got.data, wanted)
                    assert (np.signbit(got.data) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("shape", [(3,), (14,), (500,)])
def test_a_zero_derivative_wins_in_every_kind_of_group(shape):
    def loss(x):
        def body(total, _):
            return total * 0.5 + np.where(x > 0, np.sqrt(x), 0), None

        return jt.scan(body, np.zeros(shape), length=60)[0].sum()

    x = np.resize([4.0, 0.0, -1.0], shape)
    assert_close(jt.compile(jt.grad(loss))(x), np.resize([0.5, 0, 0], shape))


def lower_solve(a):
    return jt.linalg.solve_triangular(a, a[..., ::-1] + 1, lower=True)


MATRIX_OPS = {
    "solve": lambda a: np.linalg.solve(a, np.sin(a[..., :1])),
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "slogdet": lambda a: np.linalg.slogdet(a)[1],
    "cholesky": lambda a: np.linalg.cholesky(a * 0.01 + np.eye(a.shape[-1], dtype=a.dtype)),
    "symmetric cholesky": lambda a: np.linalg.cholesky(a @ a.mT),
    "lower": lower_solve,
    "upper unit": lambda a: jt.linalg.solve_triangular(a, np.cos(a), unit_diagonal=True),
}


def in_a_loop(function):
    return lambda stack: jt.scan(lambda total, a: (total + a.sum(), function(a)), 0.0, stack)[1]


ARRANGEMENTS = {
    "one": lambda function: lambda stack: function(stack[0]),
    "short": lambda function: lambda stack: function(stack[:12]),
    "long": lambda function: function,
    "loop": in_a_loop,
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("name", MATRIX_OPS)
def test_matrix_formulas_to_second_order(name, arrangement):
    function = ARRANGEMENTS[arrangement](MATRIX_OPS[name])
    rng = np.random.default_rng(0)
    for order in range(1, 6):
        stack = rng.uniform(-0.3, 0.3, (70, order, order)) + np.eye(order)
        if name != "lower":
            stack = np.array([rng.permutation(a) for a in stack])
        first = with_gradients(lambda inputs: function(*inputs))
        assert_all_close(*both_ways(with_gradients(first), [stack]))


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("name", MATRIX_OPS)
def test_a_matrix_formula_leaves_hard_members_to_the_op(name, arrangement):
    function = with_gradients(lambda xs: ARRANGEMENTS[arrangement](MATRIX_OPS[name])(xs[0] * 1.0))
    regular = np.random.default_rng(0).uniform(-1, 1, (70, 3, 3)) + 3 * np.eye(3)
    hard = [np.zeros((3, 3)), np.arange(9.0).reshape(3, 3), np.diag([1, np.nan, 1])]
    hard += [np.eye(3) * 1e-200, np.eye(3) * 1e150, -200 * np.eye(3), np.diag([1, 1, np.inf])]
    compiled = jt.compile(function), jt.compile(function)
    for member in hard:
        stack, outcomes = np.concatenate([[member], regular[:60], [member], regular[:8]]), []
        for version, scope in zip(compiled, (contextlib.nullcontext(), unoptimised())):
            try:
                with scope:
                    outcomes.append([y.numpy() for y in leaves(version([stack]))])
            except np.linalg.LinAlgError as error:
                outcomes.append((str(error), getattr(error, "__notes__", None)))
        if type(outcomes[1]) is tuple:
            assert outcomes[0] == outcomes[1]
        else:
            assert_all_close(*outcomes)


@pytest.mark.parametrize("count", [1, 300])
def test_the_hessian_of_a_singular_determinant(count):
    levi_civita = np.cross(np.eye(3)[:, None], np.eye(3))
    a = np.outer([1.0, 2, 3], [4, 5, 6])
    got = jt.compile(jt.vmap(jt.hessian(np.linalg.det)))(np.array([a] * count))
    assert_close(got[-1], np.einsum("ikm,jln,mn->ijkl", levi_civita, levi_civita, a), 1e-12, 1e-12)


@pytest.mark.parametrize("count", [3, 300])
def test_an_index_out_of_range_raises_from_a_group(count):
    compiled = jt.compile(lambda x, index: (np.sin(x[index]) * 2).sum(-1))
    x, index = np.arange(15.0).reshape(5, 3), np.arange(count) % 10 - 5
    assert_close(compiled(x, index), (np.sin(x[index]) * 2).sum(-1))
    index[-1] = 5
    with pytest.raises(IndexError, match="5 is out of bounds for axis 0"):
        compiled(x, index)


def test_a_batch_of_steps_names_the_one_that_fails():
    table, index = jt.arange(4.0), np.arange(9000) % 4
    index[8765] = 4
    with pytest.raises(IndexError, match="in step 8765"):
        jt.scan(lambda total, i: (total * 0.5 + table[i], None), 0.0, index)[0].sync()


def test_a_running_total_adds_in_the_order_of_the_steps():
    terms = np.random.default_rng(0).standard_normal(9000).astype(np.float32)
    total = jt.scan(lambda total, x: (total + x * x, None), np.float32(0), terms)[0]
    assert total.item() == np.cumsum(terms * terms)[-1]


@pytest.mark.parametrize("count", [1, 10, 300])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_group_takes_maxima(count, dtype):
    """The portable instruction set has no loop for them. Cholesky's gradient takes some too."""
    x, y = random_inputs(0, [(count, 2, 2)] * 2, [dtype])
    x[0, 0, 0] = y[0, 1, 1] = np.nan

    def function(x, y):
        return np.maximum(x * 2, y) * y + x

    np.testing.assert_array_equal(jt.compile(function)(x, y).data, function(x, y))
    a = np.nan_to_num(x) + 4 * np.eye(2, dtype=dtype)
    gradient = jt.grad(lambda a: (np.linalg.cholesky(a * 2) ** 3).sum())
    for matrices in a, a + a.swapaxes(1, 2):
        assert_all_close(*both_ways(gradient, matrices))


@pytest.mark.parametrize("shape", [(10_000,), (1_000_000,), (500_000, 2)])
def test_a_product_stays_in_order(shape):
    """In parts, one would be 0 and the others infinite."""
    x = np.full(shape, 1e10)
    x.flat[0] = 0

    def function(x):
        return (x * 1.5 + x).prod()

    assert function(x) == 0
    assert function(jt.array(x)).item() == 0
    assert jt.compile(function)(x).item() == 0


def test_a_loop_and_its_gradient_share_one_history():
    """Also within the gradient of an outer loop, and where the length is not known."""

    def loss(x):
        def inner(y):
            return jt.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, np.sin(c[1]) * x), (0, y))

        return jt.scan(lambda y, _: (inner(y)[1] + 1, None), x, length=7)[0].sum()

    def unrolled(x):
        y = x
        for _ in range(7):
            for _ in range(9):
                y = np.sin(y) * x
            y = y + 1
        return y.sum()

    for x in np.linspace(0.5, 1.5, 3), np.linspace(0.5, 1.5, 50):
        value, gradient = jt.compile(jt.value_and_grad(loss))(x)
        assert_close(value, unrolled(x))
        steps = np.eye(len(x)) * 1e-30j
        assert_close(gradient, [unrolled(x + step).imag * 1e30 for step in steps], 1e-10, 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_groups_give_the_same_bits_on_any_number_of_threads(dtype):
    def loss(u):
        inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - 3 * u[1:-1, :-2]
        return abs(np.sin(inner).sum(-1) * (u * u).sum()).sum()

    u = np.random.default_rng(0).standard_normal((500, 700)).astype(dtype)
    compiled, default, outcomes = jt.compile(jt.value_and_grad(loss)), jt.get_num_threads(), set()
    try:
        for count in (1, 2, 7):
            jt.set_num_threads(count)
            outcomes.add(tuple(y.data.tobytes() for y in compiled(u)))
    finally:
        jt.set_num_threads(default)
    assert len(outcomes) == 1
    assert_all_close(*both_ways(jt.value_and_grad(loss), u))


def indexed_step(seed, table):
    """A loop's body that reads and writes its carries, its row and a table at computed indices."""

    def body(carries, row):
        pick = random_programs.Picker(seed)
        (kept, damped, total), (where, values) = carries, row
        kept, damped = random_programs.writable(kept), damped * 0.9
        for _ in range(pick.randint(1, 4)):
            index = pick.choice([where[0], where[1], where, 0, (total.real > 0.3) * 1])
            term = np.sin(pick.choice([kept, damped, table, values])[index] + total)
            target, index = pick.choice([kept, kept, damped]), pick.choice([index, where[::-1]])
            if pick.random() < 0.6:
                np.add.at(target, index, term.sum() / 8)
            else:
                target[index] = term.mean()
            total = np.cos(total * 0.5 + term.mean()) * 0.5
        return (kept, damped, total), kept[where[0]]

    return body


@pytest.mark.parametrize("shape", [(2,), (5,), (4, 3), (40,), (300,)])
def test_random_loops_with_computed_indices(shape):
    for seed in range(14):
        where = np.random.default_rng(seed).integers(-shape[0], shape[0], (9, 2))
        inputs = random_inputs(seed, [shape, shape, shape, (), (9, *shape)])

        def function(inputs, seed=seed, where=where):
            table, *carries, rows = inputs
            return jt.scan(indexed_step(seed, table), tuple(carries), (where, rows))

        results, plain = both_ways(with_gradients(function), inputs)
        assert_all_close(results, plain)
        table, *carries, rows = inputs
        for row in zip(where, rows):
            carries, _ = indexed_step(seed, table)(carries, row)
        assert_all_close(results[:3], list(map(np.asarray, carries)))


def test_a_batch_of_steps_that_declines_leaves_its_carry_as_it_was():
    """A singular matrix makes the batch decline, and its steps are then taken one by one."""
    matrices = np.tile(np.eye(2), (2000, 1, 1)) * np.linspace(1, 2, 2000)[:, None, None]
    matrices[1500] = 1e-200
    bins = np.arange(2000) % 7

    def body(sums, row):
        sums[row[1]] += np.linalg.slogdet(row[0] + 1e-201 * np.eye(2))[1]
        return sums, None

    expected = np.bincount(bins, np.linalg.slogdet(matrices + 1e-201 * np.eye(2))[1])
    assert_close(jt.scan(body, np.zeros(7), (matrices, bins))[0], expected)


@pytest.mark.parametrize(
    "shape", [(25,), (3000,), (40, 70), (9, 20, 33), (20, 20, 20), (90, 70, 2)]
)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_shifts_within_groups(shape, dtype):
    def function(inputs):
        x = y = inputs[0]
        for axis, size in enumerate(shape):
            for shift in 1, -2, size // 2:
                y = y + np.roll(x, shift, axis) * (0.5 + axis)
            y = y * np.cos(np.concatenate(np.array_split(np.flip(x, axis), 3, axis)[::-1], axis))
        inner = (slice(1, -1),) * len(shape)
        y = y + np.pad(x[inner], 1, constant_values=0.5) + np.roll(x, (1, -1), (0, -1))
        y[..., 0] = 2
        return y * x, np.pad(y, 1, "edge") * np.pad(x, 1, "reflect")

    inputs = random_inputs(0, [shape], [dtype])
    results, plain = both_ways(with_gradients(function), inputs)
    assert_all_close(results, plain)
    assert_all_close(results[:2], function(inputs))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_shortened_recurrence_of_a_gradient(count, dtype):
    """It has branches, a masked infinite slope, and carries that only take another's value."""

    def function(inputs):
        rate, start, rows = inputs

        def body(state, row):
            x, *rest = state
            for other in state * 3:
                root = np.sqrt(np.where(x > 0, x, 0))
                x = np.where(row > 0, np.sin(x * rate - other), root / (2 + other**2)) - x / 4
            return [x + row, state[0], *(np.tanh(y - x) for y in rest[1:])][:count], x * x

        return jt.scan(body, list(start), rows)

    inputs = random_inputs(count, [(), (count,), (12,)], [dtype])
    with jt.flag_scope(check_gradients=0):
        assert_all_close(*both_ways(with_gradients(function), inputs))
