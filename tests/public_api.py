"""Lists the public API. Run this to rewrite public_api.txt and docs/api.md after adding to it."""

import inspect
import types
from pathlib import Path

import hatchgrad as jt

PINNED, REFERENCE = Path(__file__).with_suffix(".txt"), Path(__file__).parent.parent / "docs/api.md"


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


def signatures():
    return [name + parameters(value) for name, value in public_objects().items()]


def reference():
    lines = [
        "# API reference",
        "",
        "`help()` on a name has the rest. `tests/public_api.py` writes this page.",
    ]
    section = None
    for path, value in public_objects().items():
        owner, _, name = path.rpartition(".")
        if owner != section:
            section = owner
            lines += ["", f"## `{owner}`", "", "| name | what it does |", "|---|---|"]
        text = "Always False." if value is False else inspect.getdoc(value).split("\n\n")[0]
        summary = " ".join(text.split()).replace("|", "\\|")
        lines.append(f"| `{name}{parameters(value)}` | {summary} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text("\n".join(signatures()) + "\n")
    REFERENCE.write_text(reference())
