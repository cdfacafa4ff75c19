# Lets type checkers find `import hatchgrad.stats`, which __init__.py serves from linalg/.
from .linalg._stats import *  # noqa: F403
