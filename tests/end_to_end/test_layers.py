"""Imports and includes run one way, as docs/architecture.md says."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
C_LAYERS = ["base", "simd", "kernels", "batched_linalg", "formula", "plan", "graph"]
PYTHON_LAYERS = ["_graph", "_ops", "_program", "_transforms", "_custom", "_solvers", "_tracer"]


@pytest.mark.parametrize("layer", [*C_LAYERS, "python"])
def test_c_includes_only_lower_layers(layer):
    allowed = C_LAYERS[: C_LAYERS.index(layer)] if layer in C_LAYERS else []
    texts = [path.read_text() for path in (ROOT / "native" / layer).glob("*.[ch]")]
    assert set(re.findall(r'#include "\.\./(\w+)/', "".join(texts))) <= set(allowed)


@pytest.mark.parametrize("layer", PYTHON_LAYERS)
def test_python_imports_only_lower_layers(layer):
    used = {
        node.module.partition(".")[0]
        for path in (ROOT / "runtime" / layer).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.level == 2 and node.module
    }
    assert used <= set(PYTHON_LAYERS[: PYTHON_LAYERS.index(layer)])
