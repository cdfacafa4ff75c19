/* Kernels for stacks of real and complex matrices. Those of the linalg ops are reached
 * through hg_small_shortcut in hatchgrad.h. */
#pragma once

#include "../hatchgrad.h"

/* out = a @ b, where the stack axes of a and b broadcast to those of out, which is contiguous.
 * Declines, by returning false, integers, empty operands and matrix sizes above 8. */
bool hg_small_matmul(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out);
