"""`differentiable`, which runs a program as NumPy would while it keeps the gradients.

As in any interpreter, these modules call each other in a circle: code runs hooks, which find
`callees`, whose `calls` make `tracked` values or rewrite more code. So they refer to each other by
module, and `tracked` is imported first. Importing a module of rules enters them in `rules`.
"""

from . import tracked  # noqa: F401

# isort: split
from . import (  # noqa: F401
    array_rules,
    builtin_rules,
    converter_rules,
    math_rules,
    on_vars,
    operators,
    random_rules,
    shortcut_rules,
    transform_rules,
    view_rules,
)
