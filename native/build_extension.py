"""Describes the extension module to cffi. setuptools runs this when the package is built."""

import re
from pathlib import Path

import numpy
from cffi import FFI

NATIVE = Path("native")  # setuptools wants paths relative to the project's root
GLUE_ENTRY = "bool hg_install_glue(void);"  # of python/binding.h, which cdef cannot read
FLAGS = [
    "-std=c11",
    "-O3",
    "-g1",  # full debugging information would add a third to the time of a build
    "-pthread",
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-fno-plt",  # the glue is mostly calls into Python, and each saves a jump
    "-fno-trapping-math",  # lets selects vectorise; results do not change
    "-fno-math-errno",  # and square roots
    "-ffp-contract=off",  # a product and a sum round twice, as they do in NumPy
]

header = (NATIVE / "hatchgrad.h").read_text()

ffi = FFI()
ffi.cdef(re.sub(r"^#.*$", "", header, flags=re.MULTILINE) + GLUE_ENTRY)
ffi.set_source(
    "hatchgrad._graph._native",
    '#include "python/binding.h"',
    sources=sorted(str(path) for path in NATIVE.rglob("*.c")),
    depends=sorted(str(path) for path in NATIVE.rglob("*.h")),
    include_dirs=[str(NATIVE)],
    libraries=["m"],
    py_limited_api=False,
    define_macros=[("_CFFI_NO_LIMITED_API", None)],
    extra_compile_args=[*FLAGS, "-isystem", numpy.get_include()],
    extra_link_args=["-pthread"],
)
