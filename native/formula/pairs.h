/* Complex numbers as pairs of reals, so that their arithmetic needs no calls. */
#pragma once

#include "formula.h"

/* The pair is only computed if something other than arithmetic needs it. */
hg_node hg_pair(hg_formula *f, hg_node real, hg_node imaginary);
hg_node hg_part(hg_formula *f, hg_node z, bool is_imaginary);
/* For sums, differences and the three kinds of product, of real or complex numbers. */
hg_node hg_combine(hg_formula *f, hg_operation operation, hg_node x, hg_node y);
/* As hg_call, but by parts where the op allows that. */
hg_node hg_call_by_parts(hg_formula *f, const char *name, const hg_kernel *kernel,
                         const hg_node *args);
