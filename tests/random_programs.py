"""Random NumPy programs with views, writes, short sums, picks and small matrices.

A program draws its choices from a seed and from its operands' shapes, so it does the same to
arrays and to Vars.
"""

import numpy as np

import hatchgrad as jt


class Picker:
    """Choices from a seed. A transform follows this far quicker than it does `random.Random`."""

    def __init__(self, seed):
        self.state = seed + 1

    def random(self):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def randint(self, least, most):
        return least + int(self.random() * (most - least + 1))

    def choice(self, items):
        return items[self.randint(0, len(items) - 1)]

    def permutation(self, count):
        return sorted(range(count), key=lambda _: self.random())


def writable(x):
    return jt.array(x) if isinstance(x, jt.Var) else np.array(x)


def typed(x, dtype):
    return (x if dtype.kind == "c" else x.real).astype(dtype)


def some_axes(pick, x):
    return tuple(axis for axis in range(x.ndim) if pick.random() < 0.5)


def some_key(pick, x):
    def item(size):
        ends = [slice(1, None), slice(None, -1)] * (size > 1)
        return pick.choice(
            [*[slice(None)] * 3, slice(None, None, -1), pick.randint(0, size - 1), *ends]
        )

    return tuple(map(item, x.shape))


def like(pick, values, x):
    """A value that broadcasts to the shape of `x`."""

    def fits(y):
        sizes = zip(y.shape[::-1], x.shape[::-1])
        return y.ndim <= x.ndim and all(own in (1, size) for own, size in sizes)

    return pick.choice([x * 0.5, *filter(fits, values)])


def elementwise(pick, values, x):
    y = like(pick, values, x)
    return pick.choice(
        [
            lambda: x + y,
            lambda: y - x,
            lambda: x * y + 0.25,
            lambda: x / (2 + y * y),
            lambda: -np.sin(x) * y,
            lambda: np.tanh(x) ** 2,
            lambda: np.sqrt(abs(x) + 1),
            lambda: np.where(y.real > 0.1234, x, 0.5),
            lambda: np.maximum(x.real, y.real + 0.0123) + x.imag,
            lambda: x.conj() * y / 2,
            lambda: np.log(np.exp(-x * x) + 1),
            lambda: x * 1.0 + 0.0,
        ]
    )()


def reduction(pick, values, x):
    axes = some_axes(pick, x)
    return pick.choice([np.mean, np.mean, np.max if x.dtype.kind == "f" else np.mean])(
        x, axes, keepdims=pick.random() < 0.5
    )


def view(pick, values, x):
    order = pick.permutation(x.ndim)
    return pick.choice(
        [
            lambda: x[some_key(pick, x)],
            lambda: x[some_key(pick, x)],
            lambda: x.transpose(order),
            lambda: x.transpose(order).reshape(x.shape),
            lambda: x[..., None],
        ]
    )()


def write(pick, values, x):
    x = writable(x)
    for _ in range(pick.randint(1, 3)):
        key = some_key(pick, x)
        piece = typed(like(pick, [*values, writable(x[some_key(pick, x)])], x[key]), x.dtype)
        x[key] = piece + x[key] if pick.random() < 0.5 else piece
    return x


def join(pick, values, x):
    if x.size > 2000:
        return x
    if x.ndim and pick.random() < 0.4:
        return np.pad(x, [(pick.randint(0, 1), pick.randint(0, 1)) for _ in x.shape])
    return np.stack([x, x * like(pick, values, x)], pick.randint(0, x.ndim))


def shift(pick, values, x):
    """Rolls, pads and joins along the axes that `x` has."""
    if not x.ndim or x.size > 5000:
        return x
    axes, axis = some_axes(pick, x), pick.randint(0, x.ndim - 1)
    widths = [(pick.randint(0, 2), pick.randint(0, 1)) for _ in x.shape]
    mode = pick.choice(["edge", "wrap", "reflect", "symmetric"])
    return pick.choice(
        [
            lambda: np.roll(x, [pick.choice([1, -1, 2, 7]) for _ in axes], axes) - x if axes else x,
            lambda: np.roll(x, 1, axis) * np.roll(x, -1, axis) + x,
            lambda: np.sin(np.pad(x, widths, mode)),
            lambda: np.concatenate([np.flip(x, axis), np.cos(x)], axis) * 2,
        ]
    )()


def product(pick, values, x):
    if not x.ndim or x.size > 2000:
        return x
    others = [y for y in values if y.ndim in (1, 2) and y.shape[0] == x.shape[-1]]
    mixer = np.cos(np.arange(2 * x.shape[-1], dtype=x.dtype)).reshape(-1, 2).round()
    return x @ pick.choice([*others, mixer]) / x.shape[-1]


def gather(pick, values, x):
    if not x.ndim:
        return x
    axis = pick.randint(0, x.ndim - 1)
    count = pick.choice([2, x.shape[axis], 40 if x.size < 200 else 3])
    indices = [pick.randint(-x.shape[axis], x.shape[axis] - 1) for _ in range(count)]
    return np.take(x, np.array(indices), axis)


def matrices(pick, values, x):
    if x.ndim < 2 or x.shape[-1] > 6 or x.dtype.kind != "f":
        return x
    eye = np.eye(x.shape[-1], dtype=x.dtype)
    definite = np.tanh(x).mT @ np.tanh(x) / x.shape[-2] + eye
    general = (definite + np.triu(definite, 1) * 0.25)[..., pick.permutation(len(eye)), :]
    return pick.choice(
        [
            lambda: np.linalg.solve(general, definite[..., :2]),
            lambda: np.linalg.inv(general),
            lambda: np.tanh(np.linalg.det(general)),
            lambda: np.linalg.slogdet(general)[1] * np.linalg.slogdet(general)[0],
            lambda: np.linalg.cholesky(definite),
        ]
    )()


MOVES = [*[elementwise] * 5, reduction, view, view, write, join, shift, product, gather, matrices]


def run(seed, inputs, n_moves=14):
    """All the values that the program makes, the last first."""
    pick, values = Picker(seed), list(inputs)
    for _ in range(n_moves):
        x = pick.choice(values[-3:] if pick.random() < 0.7 else values)
        values.append(pick.choice(MOVES)(pick, values, x))
    return values[::-1]


def step(seed, constants, carries, row):
    """The body of a loop. Its carries may be kept, swapped, summed up, damped or replaced."""
    pick = Picker(seed)
    values = run(seed, [*constants, *carries, row], n_moves=6)

    def following(carry):
        term = typed(like(pick, values, carry), carry.dtype)
        return pick.choice(
            [
                lambda: carry,
                lambda: pick.choice([other for other in carries if other.shape == carry.shape]),
                lambda: carry + np.sin(term) / 16,
                lambda: np.tanh(term) - carry * 0.5,
                lambda: np.sin(carry + term) * 0.5,
                lambda: np.broadcast_to(np.cos(term), carry.shape) * 0.5,
            ]
        )()

    return [following(carry) for carry in carries], values[0]
