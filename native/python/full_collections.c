/* Only a full collection frees cycles through the engine, and the incremental collector of Python
 * 3.14.0 to 3.14.4 never starts one. A census for its increments would not do: each would cost a
 * pass over the whole graph, and might hold only a part of each cycle.
 *
 * So under that collector the glue starts full collections itself, by the other collector's rule:
 * once the heap has grown by a quarter. It does so where cycles are made, as a host op is built. */
#include "glue.h"

enum { INCREMENTS_BETWEEN_CHECKS = 10 };

bool glue_collection_is_due;
/* gc.callbacks reports an increment as a collection of the middle generation. The generational
 * collector takes the youngest generation between any two of those, so under it this count stays
 * low. */
static int increments_in_a_row;
static Py_ssize_t fewest_blocks; /* since the last full collection */

/* The heap's size in blocks. Without Python's allocator it is 0, and every check then collects. */
static Py_ssize_t allocated_blocks(void)
{
    PyObject *function = PySys_GetObject("getallocatedblocks");
    PyObject *count = function ? PyObject_CallNoArgs(function) : NULL;
    Py_ssize_t blocks = count ? PyLong_AsSsize_t(count) : 0;
    Py_XDECREF(count);
    PyErr_Clear();
    return blocks;
}

void glue_note_collection(long generation)
{
    increments_in_a_row = generation == GLUE_MIDDLE_GENERATION ? increments_in_a_row + 1 : 0;
    if (generation == GLUE_OLDEST_GENERATION) {
        fewest_blocks = allocated_blocks();
        glue_collection_is_due = false;
    } else if (increments_in_a_row == INCREMENTS_BETWEEN_CHECKS) {
        Py_ssize_t blocks = allocated_blocks();
        if (blocks < fewest_blocks)
            fewest_blocks = blocks;
        glue_collection_is_due = blocks >= fewest_blocks + fewest_blocks / 4 && hg_has_hosts();
        increments_in_a_row = 0;
    }
}
