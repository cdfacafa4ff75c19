/* Kernels for stacks of real and complex matrices; block.h says how they work. This header has the
 * product, which plans call directly. The linalg ops reach theirs through hg_small_native_kernel
 * in hatchgrad.h. */
#pragma once

#include "../hatchgrad.h"

/* out = a @ b, where the stack axes of a and b broadcast to those of out, which is contiguous.
 * Declines, by returning false, integers, empty operands and matrix sizes above 8. */
bool hg_small_matmul(const hg_tensor *a, const hg_tensor *b, const hg_tensor *out);
