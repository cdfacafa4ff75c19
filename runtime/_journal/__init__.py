"""The journal: a record of what one call read from outside itself, and what it changed there.

`compile` keeps one while it records. The reads become the guards of the plan. A change that feeds
back, or a call of code that is not known to be pure, means that no plan can stand for the call.

`hooks` and `calls` see what followed code does, and `frames` the Python that runs without hooks.
They enter it in a `Journal`, by way of `attributes`, `functions` and `contents`.
"""
