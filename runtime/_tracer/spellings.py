"""The ufunc behind each of Python's operators, by the name of its special method, and the sorts of
functions that the tape knows."""

from enum import IntEnum

import numpy as np

BINARY_OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "divmod": np.divmod, "pow": np.power},
    **{"matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
UNARY_OPERATORS = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


class Operation(IntEnum):
    """What a function does with nothing but its operands. native/python/calls.c has the numbers."""

    ANYTHING = 0
    ELEMENTWISE = 1
    STACKS = 2
    SUMS = 3
    MULTIPLIES_VECTORS = 4
    STACKS_VECTORS = 5
    JOINS_VECTORS = 6
    APPENDS = 7
    TAKES_SIGN = 8  # of its last operand, and is elementwise
