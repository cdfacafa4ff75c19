/* For the module that cffi generates, and for no other file. */
#ifndef HG_BINDING_H
#define HG_BINDING_H

#include <Python.h>

#include "../hatchgrad.h"

bool hg_install_glue(void); /* module.c */

/* Refuses a free-threaded Python. Turning the GIL on would not be enough: PYTHON_GIL=0 overrides
 * that, and such a build has a collector of its own, and may free a Handle long after another
 * thread has dropped it. So this entry point replaces cffi's, which gets another name. */
#ifdef Py_GIL_DISABLED
PyMODINIT_FUNC PyInit__native(void)
{
    return PyErr_Format(PyExc_ImportError,
                        "hatchgrad: this is a free-threaded Python, but the engine's binding "
                        "relies on the GIL and on the standard collector; use a standard build, "
                        "such as python%d.%d", PY_MAJOR_VERSION, PY_MINOR_VERSION);
}
#define PyInit__native hg_unused_entry_point
#endif

#endif
