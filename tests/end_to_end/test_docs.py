"""The manual stays true: its code runs, its links work, and its lists of functions are complete."""

import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import leaves, run_script
from lessons import LESSONS
from op_table import ROWS

import hatchgrad as jt
from hatchgrad._graph.dispatch import CALLS, on_vars

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = {"np": np, "np.fft": np.fft, "np.linalg": np.linalg}
# These ask about a type, or make or change a Var, and are tested apart from the op table.
NOT_OPS = """shape ndim size iscomplexobj isrealobj result_type tril_indices_from triu_indices_from
diag_indices_from array asarray asanyarray ascontiguousarray full empty_like"""


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def listed(module):
    section = (ROOT / "docs/numpy.md").read_text().split(f"### `{module}`\n")[1].split("\n#")[0]
    return set(re.findall(r"`(\w+)`", section))


def in_table(module):
    found = {name: getattr(MODULES[module], name) for name in dir(MODULES[module])}
    return {n: f for n, f in found.items() if callable(f) and on_vars(f) and f.__name__ == n}


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """The anchors that GitHub gives to the headings. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    texts = (re.sub(r"\]\(.*?\)", "", heading).lower() for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


# test_lessons.py runs the lessons, and compares their output too.
@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p) and p not in LESSONS], ids=name_of)
def test_code_in_the_manual_runs(page, tmp_path):
    assert run_script(code_of(page) + "\nprint('ran')", cwd=tmp_path).endswith("ran\n")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_missing_files_and_anchors_are_found(tmp_path):
    page = tmp_path / "how-to.md"
    page.write_text(
        "# A `b`\n## A b\n```python\n# Comment\nf[0](x)\n```\n`f[0](y)` [a](#a-b) "
        "[a](how-to.md#a-b-1) [a](#comment) ![a](plot.svg) [a](how-to.md#a-b-2)\n"
    )
    assert list(broken_links(page)) == ["#comment", "plot.svg", "how-to.md#a-b-2"]


def test_quickstart_finds_the_true_parameters(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"), run_name="__main__")
    fitted = re.search(r"fitted \[(.*?)\]", capsys.readouterr().out)[1]
    assert [float(value) for value in fitted.split()] == pytest.approx([0.15, 2.0], abs=2e-3)


@pytest.mark.parametrize("module", MODULES)
def test_the_list_of_functions_is_the_dispatch_table(module):
    assert {name for name in listed(module) if hasattr(MODULES[module], name)} == set(
        in_table(module)
    )


def test_the_list_of_special_functions_is_the_table_of_rules():
    built_in = run_script("print(*jt._ops.special.PARTIALS)").split()  # before SciPy's are added
    assert listed("scipy.special") == set(built_in) - {"psi"} | {"digamma"}


def test_the_list_of_scipys_functions_is_that_of_the_rows():
    sections = (ROOT / "docs/scipy.md").read_text().partition("## Every function")[2]
    sections = sections.split("\n### ")[1:]
    groups = [re.findall(r"`([\w.]+)`", section) for section in sections]
    documented = {f"{module}.{name}" for module, *names in groups for name in names}
    rows = {row.name.rpartition(".")[0] for row in ROWS if row.name.startswith("scipy.")}
    assert documented == rows


def test_each_function_is_offered_by_jt():
    only_in_numpy = {
        *NOT_OPS.split(),
        "copyto",
        "fill_diagonal",
        "matvec",
        "vecmat",
    }
    names = {*in_table("np"), *in_table("np.fft"), *listed("scipy.special")} - only_in_numpy
    assert names <= set(jt.__all__)


def test_each_function_is_called_by_a_row_of_the_op_table(monkeypatch):
    uncalled = {
        f for module in MODULES for n, f in in_table(module).items() if n not in NOT_OPS.split()
    }
    monkeypatch.setattr(jt.Var, "__array_ufunc__", jt.Var.__array_ufunc__.__wrapped__)
    for function in uncalled:

        def noting(*args, function=function, original=CALLS[function].on_vars, **kwargs):
            uncalled.discard(function)
            return original(*args, **kwargs)

        monkeypatch.setitem(CALLS, function, CALLS[function]._replace(on_vars=noting))
    for row in (row for row in ROWS if not row.name.startswith("scipy.")):
        assert leaves(row.function(*map(jt.array, row.inputs(row.dtypes[0]))))
    assert not uncalled


def test_questions_about_a_type_compute_nothing():
    x = jt.numpy_code((2, 2), "complex64", [], lambda np, data: 1 / 0)
    answers = (
        np.shape(x),
        np.ndim(x),
        np.size(x),
        np.size(x, 0),
        np.iscomplexobj(x),
        np.isrealobj(x),
    )
    assert answers == ((2, 2), 2, 4, 2, True, False)
    assert np.result_type(x, 1.0) == np.empty_like(x).dtype == np.complex64
    indices = np.tril_indices_from(x, -1), np.triu_indices_from(x, 1), np.diag_indices_from(x)
    assert [np.ravel(pair).tolist() for pair in indices] == [[1, 0], [0, 1], [0, 1, 0, 1]]
