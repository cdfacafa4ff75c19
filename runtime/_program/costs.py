"""What the passes over a loop's body know of a step: its rough time, and whether it may be moved.

Times are in nanoseconds. They only have to rank choices, such as keeping a value against computing
it again, so a factor of two matters little.
"""

from __future__ import annotations

import math

from .._graph.engine import lib
from .._graph.flags import flags
from .._graph.op import LinearHostOp, NativeOp, Step
from .._ops.elementwise import Composed, Elementwise, Ufunc
from .._ops.gather import gather, scatter, scatter_add
from .._ops.kernels import numpy_kernel
from .._ops.views import ADD_PIECES, RESHAPE, STORE_PIECES, VIEW
from .call import ProgramOp
from .custom import CustomRule
from .listing import Listing

STORED_BYTE = 0.15  # writing a byte to main memory, and reading it back
CALL = 30.0  # starting a kernel
_CALL_OF_A_LOOP, _CALL_OF_USER_CODE = 500.0, 10_000.0
_USUAL_STEPS = 10  # of an inner loop whose length is not known
# What the loop machine can unroll. See native/plan/unroll.h.
_LONGEST_UNROLLED, MOST_UNROLLED = 16, 256

_ARITHMETIC = {"add", "subtract", "negative", "positive", "multiply", "square"}
_ARITHMETIC |= {"absolute", "fabs", "sign", "copysign", "maximum", "minimum", "where"}
_ARITHMETIC |= {"chain", "chain_both", "cast", "complex", "conjugate", "imag"}
_QUOTIENTS = {"divide", "reciprocal", "sqrt"}
_REDUCTIONS = {"sum", "prod", "max", "min", "any", "all"}
# The matrix ops that the loop machine can run, on small matrices. None raises for the identity.
_MATRIX_FORMULAS = {"lu_factor", "solve", "general", "triangular", "solve_triangular"}
_MATRIX_FORMULAS |= {"inv", "cholesky", "det", "slogdet"}


def may_rewrite() -> bool:
    """Whether work may move into or out of loops. `check_finite` and `op_hook` see a loop as one
    op, whereas a profile, which is a hook too, must show the work as it usually runs."""
    mode = lib.hg_mode()
    is_hooked = mode & lib.HG_HOOKED and not mode & lib.HG_PROFILED
    return not (is_hooked or mode & (lib.HG_UNOPTIMISED | lib.HG_CHECK_FINITE))


def spare_bytes() -> int:
    """The most memory that one choice for a loop may spend in order to save time."""
    return flags.memory_budget // 8


def is_alias(step: Step) -> bool:
    """Whether the step's outputs are its inputs, or views of them."""
    op = step.op
    return op is VIEW or op is RESHAPE or op.name == "identity" or _has_own_rule(step)


def _has_own_rule(step: Step) -> bool:
    return isinstance(step.op, (Composed, CustomRule))


def is_indexing(step: Step) -> bool:
    return step.op in (gather, scatter, scatter_add)


def is_matrix_op(step: Step) -> bool:
    return getattr(step.op, "is_built_in", False)


def is_matrix_formula(step: Step) -> bool:
    return is_matrix_op(step) and step.op.name in _MATRIX_FORMULAS


def _matrix_op_behind(step: Step) -> str | None:
    """The name of the built-in matrix op that the step is, or is a derivative of."""
    op = getattr(step.op, "forward", step.op)
    return op.name if getattr(op, "is_built_in", False) else None


def cannot_raise(step: Step) -> bool:
    op = step.op
    if isinstance(op, Ufunc):
        return (
            numpy_kernel(op.ufunc, tuple(x.dtype for x in step.inputs + step.outputs)) is not None
        )
    return isinstance(op, (NativeOp, LinearHostOp)) and not is_indexing(step)


def suits_loop_machine(step: Step) -> bool:
    """Whether a body with this step can probably still run as one formula."""
    if is_alias(step):
        return True
    operands = (step.inputs[1:] if step.op is gather else step.inputs) + step.outputs
    if any(x.size > MOST_UNROLLED or max(x._dims, default=0) > _LONGEST_UNROLLED for x in operands):
        return False
    is_simple = isinstance(step.op, NativeOp) and cannot_raise(step)
    return is_simple or step.op is gather or _matrix_op_behind(step) in _MATRIX_FORMULAS


def _per_element(step: Step) -> float:
    name, y = step.op.name, step.outputs[0]
    if name in _ARITHMETIC or y.dtype.kind == "b":
        return 0.015 * max(y.dtype.itemsize, 4)
    return (0.06 if name in _QUOTIENTS else 0.2) * y.dtype.itemsize


def cost_of(step: Step) -> float:
    """The time of a step within a plan, where small ones are fused with their neighbours."""
    op, size = step.op, max(y.size for y in step.outputs)
    if is_alias(step):
        return 0.0
    if op.calls_user_code():
        return _CALL_OF_USER_CODE + size
    if isinstance(op, ProgramOp):
        length = 1 if op.name == "cond" else getattr(op, "length", 1)
        once = sum(map(cost_of, Listing(op.program).steps))
        return _CALL_OF_A_LOOP + once * (_USUAL_STEPS if length is None else length)
    if isinstance(op, Elementwise) or op.name == "cast":
        return _per_element(step) * (size + 8 * min(size, 8))
    if op is gather:
        return CALL + size
    if op in (scatter, scatter_add):
        return CALL + step.inputs[1].size
    if op in (ADD_PIECES, STORE_PIECES):
        return sum(2 + 0.25 * piece.size for piece in step.inputs[1:])
    read = sum(x.size for x in step.inputs)
    if op.name == "matmul":
        terms = size * step.inputs[0]._dims[-1]
        return min(terms, CALL + 0.1 * read + 0.04 * terms)
    if op.name in _REDUCTIONS:
        return min(read, CALL + 0.2 * read)
    if _matrix_op_behind(step):
        return 5 * CALL + read + 0.3 * size * max(step.inputs[0]._dims[-2:], default=1)
    # A transform, a sort, a search or a special function.
    return 5 * CALL + 0.5 * max(size, read) * math.log2(2 + max(size, read))
