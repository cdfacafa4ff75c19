"""Imports and includes run one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
C_LAYERS = [
    *("base", "simd", "special", "kernels", "sequences", "fft", "batched_linalg"),
    *("formula", "plan", "graph", "tape"),
]
PYTHON_LAYERS = [
    *("_pickling", "_graph", "_ops", "_array", "_program", "_checks", "_transforms", "_custom"),
    *("_solvers", "_tracer", "_journal", "linalg", "sparse", "testing", "interop", "_rules"),
]
FILES = {
    ".".join(("hatchgrad", *path.relative_to(top).with_suffix("").parts)): path
    for top, folder in ((ROOT / "runtime", "."), (ROOT, "linalg"))
    for path in (top / folder).rglob("*.py")
}


@pytest.mark.parametrize("layer", [*C_LAYERS, "python"])
def test_c_includes_only_lower_layers(layer):
    allowed = C_LAYERS[: C_LAYERS.index(layer)] if layer in C_LAYERS else []
    texts = [path.read_text() for path in (ROOT / "native" / layer).glob("*.[ch]")]
    assert set(re.findall(r'#include "\.\./(\w+)/', "".join(texts))) <= set(allowed)


def executed_nodes(node):
    """All but those under `if TYPE_CHECKING:`."""
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield child
        yield from executed_nodes(child)


def imports_of(module, source):
    """Our modules that it imports: at its top, in a function, or by a string with the name."""
    package, found = module.rpartition(".")[0], set()
    for node in executed_nodes(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
            found.update(name if as_file(name) else base for name in names)
        elif isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"hatchgrad\.[\w.]+", str(node.value)):
            is_imported = "import_module" in source
            found.update([node.value.rstrip(".")] if is_imported else [])
    return set(filter(None, map(as_file, found))) - {module}


def as_file(name):
    return next((found for found in (name, f"{name}.__init__") if found in FILES), None)


IMPORTS = {module: imports_of(module, path.read_text()) for module, path in FILES.items()}


def level_of(module):
    folder = module.split(".")[1]
    return PYTHON_LAYERS.index(folder) if folder in PYTHON_LAYERS else len(PYTHON_LAYERS)


def test_python_imports_only_lower_layers():
    """A pickle names what it needs from anywhere, so `_pickling` looks that up by strings."""
    upward = {
        (module, used)
        for module, imports in IMPORTS.items()
        for used in imports
        if level_of(used) > level_of(module) and module != "hatchgrad._pickling"
    }
    assert not upward


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: used for module, used in IMPORTS.items() if module != "hatchgrad._pickling"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from .._tracer import entry",
        'importlib.import_module("hatchgrad._tracer.entry")',
        "if TYPE_CHECKING:\n    pass\nelse:\n    import hatchgrad._tracer.entry",
    ],
)
def test_these_tests_see_hidden_imports(source):
    assert imports_of("hatchgrad._graph.var", source) == {"hatchgrad._tracer.entry"}
