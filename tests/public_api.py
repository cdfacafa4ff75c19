"""Lists the public API, for the tests and for the check of the reference in docs/conf.py."""

import types

import hatchgrad as jt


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
