/* Compiles the loops of this folder into one list. Each file in variants/ defines the list's name
 * VARIANT, and what simd.h asks for, and then includes this. */
#include "special.h"

#include "../simd/function_loops.h"
#include "bessel.h"
#include "error_functions.h"
#include "zeta.h"

UNARY(erfcx) UNARY(erfinv) UNARY(erfcinv) UNARY(ndtri) UNARY(log_ndtr) UNARY(entr)
UNARY(i0) UNARY(i1) UNARY(i0e) UNARY(i1e) BINARY(zeta)

const hg_named_loop VARIANT[] = {
    NAMED(erfcx), NAMED(erfinv), NAMED(erfcinv), NAMED(ndtri), NAMED(log_ndtr), NAMED(entr),
    NAMED(i0), NAMED(i1), NAMED(i0e), NAMED(i1e), {"_zeta", zeta_loop}, {NULL, NULL},
};

END_OF_INSTRUCTION_SET
