"""Lists the public API. Run this to rewrite docs/api.md after adding to it."""

import inspect
import textwrap
import types
from pathlib import Path

import numpy as np
import scipy.special

import hatchgrad as jt

REFERENCE = Path(__file__).parent.parent / "docs/api.md"

# The names of `jt` that get a row, by task. A name with a dot at its end stands for all within it.
TASKS = {
    "[Existing code](existing_code.md)": "differentiable root fixed_point LostGradientError",
    "[An op of your own](own_op.md)": """numpy_code primitive defvjp defjvp def_linear Function
        Function. testing.""",
    "[Linear algebra](linalg.md)": "linalg. stats.multivariate_normal.",
    "[Sparse matrices](scipy.md#sparse-matrices)": "sparse.",
    "[Derivatives](guide.md#transforms)": """grad value_and_grad vjp jvp jacobian hessian vmap
        no_grad enable_grad""",
    "[Loops and speed](guide.md#loops-and-memory)": """compile scan fori_loop while_loop cond
        checkpoint get_num_threads set_num_threads""",
    "[Making and reading Vars](guide.md#vars)": """Var array asarray from_dlpack rand randn random
        set_seed sync sync_all Var.data Var.numpy Var.item Var.tolist Var.sync
        Var.detach Var.stop_grad Var.start_grad Var.is_stop_grad Var.assign Var.update Var.name""",
    "Functions that NumPy lacks": "add_at relu sigmoid softmax logsumexp norm",
    "[Looking inside](guide.md#looking-inside)": """flags flag_scope explain profile op_hook to_dot
        dump_all_graphs liveness_info memory_info clean""",
    "[Other programs](bridges.md)": "interop. distributed.",
}
# NumPy has these names too, with another meaning.
AS_IN_JITTOR = """argmax argmin argsort cumprod cumsum flip meshgrid nonzero repeat roll sort split
    std transpose"""


def public_objects():
    classes = {
        "Var": jt.Var,
        "Function": jt.Function,
        "stats.multivariate_normal": jt.stats.multivariate_normal,
    }
    found = {f"jt.{name}": getattr(jt, name) for name in jt.__all__}
    for path, module in list(found.items()):
        if isinstance(module, types.ModuleType):
            found.update({f"{path}.{name}": getattr(module, name) for name in module.__all__})
    for path, owner in classes.items():
        found.update({f"jt.{path}.{n}": getattr(owner, n) for n in dir(owner) if n[0] != "_"})
    return found


def parameters(value):
    if (
        not callable(value)
        or isinstance(value, types.ModuleType)
        or (isinstance(value, type) and issubclass(value, Warning))
    ):
        return ""
    shown = [
        p.replace(annotation=p.empty, default=... if type(p.default) is object else p.default)
        for p in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(shown))


def _row(name, value):
    summary = " ".join(inspect.getdoc(value).split("\n\n")[0].split()).replace("|", "\\|")
    return f"| `{name}{parameters(value)}` | {summary} |"


def _family(name):
    """The heading of a name that gets no row."""
    if name.startswith("Var."):
        is_numpys = name[4:] in dir(np.ndarray)
        return "Methods that arrays have too" if is_numpys else "Other methods of `Var`"
    if name.startswith("fft.") or hasattr(np.fft, name):
        return "As in `np.fft`"
    if hasattr(np, name) and name not in AS_IN_JITTOR.split():
        return "As in NumPy"
    return "As in `scipy.special`" if hasattr(scipy.special, name) else "[As in Jittor](jittor.md)"


def reference():
    left = {path.removeprefix("jt."): value for path, value in public_objects().items()}
    lines = [
        "# API reference",
        "",
        "Every public name of `jt`; `help()` has the rest. `tests/public_api.py` writes this page.",
    ]
    for task, entries in TASKS.items():
        lines += ["", f"## {task}", "", "| name | what it does |", "|---|---|"]
        for entry in entries.split():
            names = [n for n in left if n.startswith(entry)] if entry[-1] == "." else [entry]
            lines += [_row(name, left.pop(name)) for name in names]
    families = {}
    for name, value in left.items():
        if not isinstance(value, types.ModuleType) and not name.startswith("stats."):
            families.setdefault(_family(name), []).append(f"`{name.removeprefix('Var.')}`")
    for family, names in families.items():
        lines += ["", f"## {family}", "", *textwrap.wrap(" ".join(names), 110)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference())
