/* ufunc_kernel.c: a native kernel that runs the inner loop of a ufunc of SciPy's. */
#pragma once

#include "glue.h"

GLUE_FUNCTION(glue_ufunc_kernel);
GLUE_FUNCTION(glue_pause_ufunc_kernel);
GLUE_FUNCTION(glue_resume_ufunc_kernel);
