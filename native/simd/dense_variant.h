/* Compiles the loops of dense.h into one table. Each file such as dense_avx2_float32.c defines the
 * table's name VARIANT, and REAL_BITS and VECTOR_BITS, and then includes this. */
#include "dense_tiles.h"

const hg_dense_kernels VARIANT = {
    .tile_rows = TILE_HEIGHT,
    .strip_bytes = STRIP_BYTES,
    .multiply = multiply,
    .substitute = substitute,
    .copy = copy,
    .find_largest = find_largest,
};

END_OF_INSTRUCTION_SET
