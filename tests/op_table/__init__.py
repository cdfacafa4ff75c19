"""One table of ops. Each row is a function that runs on arrays and on Vars, and its inputs."""

from . import elementwise, linalg, products, reductions, structure
from .row import ROWS, Row

__all__ = ["ROWS", "Row", "elementwise", "linalg", "products", "reductions", "structure"]
