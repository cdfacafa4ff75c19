/* Complex terms as pairs of real terms, so that complex arithmetic needs no calls of kernels. */
#pragma once

#include "formula.h"

/* The complex number of two parts. It is computed only if something other than hg_part reads it. */
hg_node hg_pair(hg_formula *f, hg_node real, hg_node imaginary);
hg_node hg_part(hg_formula *f, hg_node z, bool is_imaginary);
/* x op y on real or complex terms, for ADD, SUBTRACT, MULTIPLY, CHAIN and CHAIN_BOTH. */
hg_node hg_combine(hg_formula *f, hg_operation operation, hg_node x, hg_node y);
/* Like hg_call, but expands a complex op into real arithmetic where it can. */
hg_node hg_call_by_parts(hg_formula *f, const char *name, const hg_kernel *kernel,
                         const hg_node *args);
