"""What several test files need. The differences here share no code with `jt.testing`."""

import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np

import hatchgrad as jt


def leaves(tree):
    if isinstance(tree, (tuple, list)):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def plain(value):
    """An array of a Var or of nested lists of them, by the explicit read that warns of nothing."""
    if isinstance(value, (tuple, list)):
        return np.asarray([plain(item) for item in value])
    return value.data if isinstance(value, jt.Var) else np.asarray(value)


def assert_close(got, expected, rtol=1e-12, atol=0.0):
    """Equal in shape, and within `rtol` of the largest expected entry."""
    got, expected = plain(got), plain(expected)
    assert got.shape == expected.shape
    if expected.dtype.kind not in "fc" and got.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    sizes = np.abs(expected)
    scale = float(sizes[np.isfinite(sizes)].max(initial=0))
    np.testing.assert_allclose(got, expected, rtol=0, atol=atol + rtol * scale)


def numeric_gradient(loss, x, step=1e-4):
    """Fourth-order central differences of a real function of one array, element by element."""
    x = np.asarray(x)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            shift = np.zeros_like(x)
            shift[index] = unit * step
            near, far = (float(loss(x + k * shift)) - float(loss(x - k * shift)) for k in (1, 2))
            gradient[index] += unit * (8 * near - far) / (12 * step)
    return gradient


def weighted(y):
    """`sum(W * y)`, where W holds 1, 2, 3, ... in row order."""
    return (np.arange(1, y.size + 1).reshape(y.shape) * y).sum().real


def derivatives_in_both_modes(f, x):
    """The gradient of a real function of a real array, by reverse mode and by forward mode."""
    x = np.asarray(x)
    units = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)
    forward = [jt.jvp(f, (x,), (unit,))[1].item() for unit in units]
    return jt.grad(f)(x).numpy(), np.reshape(forward, x.shape)


def counted(function):
    """The compiled function, and a list with an entry for each run of its Python."""
    runs = []
    return jt.compile(lambda *args, **kwargs: runs.append(1) or function(*args, **kwargs)), runs


def counters():
    return {**jt.liveness_info(), "active_bytes": jt.memory_info()["active_bytes"]}


def run_script(source, timeout=120, quiet=True, **options):
    """Run Python in a process of its own, for what could crash or hang, and return its output."""
    program = "import numpy as np, hatchgrad as jt\n" + textwrap.dedent(source)
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        capture_output=True,
        text=True,
        timeout=timeout,
        **{"cwd": Path(__file__).parent, **options},
    )
    assert done.returncode == 0 and not (quiet and done.stderr), done.stderr
    return done.stdout


def unary_op(forward, backward=None, **options):
    """A function of one Var, from `forward(x)` and `backward(np, dout, x, y)`."""

    def forward_code(np, data):
        data["outputs"][0][...] = forward(data["inputs"][0])

    def backward_code(np, data):
        data["outputs"][0][...] = backward(np, data["dout"], *data["inputs"], *data["f_outputs"])

    rule = [backward_code] if callable(backward) else backward
    return lambda x: jt.numpy_code(x.shape, x.dtype, [x], forward_code, rule, **options)


def fresh(function):
    """The same function with new code, which no check has seen."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, None, None, function.__closure__)
