"""Seeded random programs that write, alias and take views, as lines of NumPy.

A program is made by running it on arrays, so every line is valid, and NumPy itself says whether a
write was aliased: whether it reached an element that another name could see.
"""

import random
from typing import NamedTuple

import numpy as np

INPUTS = {"a": (3, 4), "b": (4, 4), "c": (4,), "d": (2, 3, 2)}
MOST_NAMES = 9


class Program(NamedTuple):
    source: str  # of `def program(a, b, c, d, s)`, which returns all its variables
    has_aliased_write: bool

    def function(self):
        scope = {"np": np}
        exec(compile(self.source, "<program>", "exec"), scope)
        return scope["program"]


def inputs(seed):
    rng = np.random.default_rng(seed)
    return [*(rng.uniform(0.5, 1.5, shape) for shape in INPUTS.values()), rng.uniform(0.5, 1.5)]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.values = dict(zip([*INPUTS, "s"], inputs(seed)))
        self.lines, self.has_aliased_write = [], False

    def pick(self, *options):
        return self.random.choice(options)

    def value_of(self, expression):
        return eval(expression, {"np": np}, self.values)

    def array_name(self):
        return self.pick(*(n for n, x in self.values.items() if np.ndim(x) and x.size))

    def index(self, size):
        start, stop = sorted(self.random.sample(range(size + 1), 2))
        return self.pick(
            self.random.randrange(-size, size),
            f"{start}:{stop}",
            f"{start}:{stop}",
            ":",
            "::2",
            "::-1",
        )

    def basic_key(self, shape):
        items = [str(self.index(size)) for size in shape[: self.random.randint(1, len(shape))]]
        return ", ".join(items + self.pick([], [], [], ["..."], ["None"]))

    def key(self, shape):
        rows = self.random.sample(range(shape[0]), self.random.randint(1, shape[0]))
        mask = [row in rows for row in range(shape[0])]
        return self.pick(*[self.basic_key(shape)] * 4, str(rows), f"np.array({mask})")

    def view(self):
        x = self.array_name()
        key = self.basic_key(self.values[x].shape)
        return self.pick(
            *[f"{x}[{key}]"] * 5,
            *(f"{x}.T", f"{x}.reshape(-1)", f"{x}.ravel()", f"np.flip({x})", f"{x}.real[...]", x),
            *(f"np.squeeze({x})[...]", f"np.swapaxes({x}, 0, -1)", f"np.array_split({x}, 2)[0]"),
        )

    def scalar(self):
        x = self.array_name()
        element = ", ".join(str(self.random.randrange(size)) for size in self.values[x].shape)
        named = [name for name, value in self.values.items() if not np.ndim(value)]
        return self.pick(f"{x}[{element}]", f"{x}.mean()", "0.75", *named)

    def operand(self, shape):
        fitting = [
            v for v in (self.view() for _ in range(6)) if np.shape(self.value_of(v)) == shape
        ]
        return self.pick(self.scalar(), *fitting)

    def fresh(self):
        x = self.view()
        other = self.operand(np.shape(self.value_of(x)))
        return self.pick(f"{x}.copy()", f"np.sin({x})", f"{x} * {other}", self.scalar())

    def write(self):
        """A line, the expression that it writes to, and the key within that."""
        x = self.pick(self.array_name(), self.array_name(), self.view())
        shape, sign = np.shape(self.value_of(x)), self.pick("+=", "-=", "*=")
        if not shape:
            return self.write()
        key = self.key(shape)
        part, whole = self.operand(np.shape(self.value_of(f"{x}[{key}]"))), self.operand(shape)
        if np.__version__ == "2.0.0":  # its indexed stores go wrong where the operands overlap
            part = f"np.copy({part})"
        name = self.pick(*self.values)
        return self.pick(
            (f"{x}[{key}] = {part}", x, key),
            (f"{x}[{key}] {sign} {part}", x, key),
            (f"{name} {sign} {self.operand(np.shape(self.values[name]))}", name, "..."),
            (f"{name} {sign} {self.scalar()}", name, "..."),
            self.pick(
                (f"np.multiply({x}, {whole}, out={x})", x, "..."),
                (f"np.copyto({x}, {whole})", x, "..."),
                (f"{x}.fill(0.5)", x, "..."),
                (f"np.add.at({x}, [0, 0], 0.25)", x, "0"),
            ),
        )

    def reaches_another_name(self, target, key):
        written = self.value_of(target)
        if not isinstance(written, np.ndarray):
            return False
        itself = written if target in self.values else None
        others = [x for x in self.values.values() if isinstance(x, np.ndarray) and x is not itself]
        before, saved = [x.copy() for x in others], written.copy()
        exec(f"written[{key}] = np.nan", {"np": np, "written": written})
        is_seen = any(not np.array_equal(x, old) for x, old in zip(others, before))
        written[...] = saved
        return is_seen

    def add_line(self, avoids_aliases):
        if self.random.random() < 0.5:
            name = f"v{self.random.randrange(MOST_NAMES - 5)}"
            line = f"{name} = {self.pick(self.view(), self.view(), self.fresh())}"
        else:
            line, target, key = self.write()
            if self.reaches_another_name(target, key):
                if avoids_aliases:
                    return
                self.has_aliased_write = True
        exec(line, {"np": np}, self.values)
        self.lines.append(line)


def random_program(seed):
    writer = _Writer(seed)
    avoids_aliases, length = writer.random.random() < 0.4, writer.random.randint(3, 14)
    while len(writer.lines) < length:
        writer.add_line(avoids_aliases)
    returned = writer.random.sample(list(writer.values), 3)
    body = "".join(f"    {line}\n" for line in [*writer.lines, f"return {', '.join(returned)}"])
    return Program(f"def program(a, b, c, d, s):\n{body}", writer.has_aliased_write)
