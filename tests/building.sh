# Builds a copy of the package with another compiler or other flags, for tests/sanitize/run and
# .ci/test-arm. They source this file at the root of the checkout.

# The kernels that are compiled once for each instruction set take most of an optimised build.
per_set='/(simd|batched_linalg|variants)/'
mapfile -t kernel_sources < <(find native -name '*.c' | grep -E "$per_set")
mapfile -t engine_sources < <(find native -name '*.c' | grep -Ev "$per_set|^native/python/")
glue_sources=(native/python/*.c)

compile() { # folder for the objects, compiler with its flags, sources
    local folder=$1 compiler=$2
    shift 2
    mkdir -p "$folder"
    printf '%s\n' "$@" | xargs -P "$(nproc)" -I{} sh -c \
        "$compiler -fPIC -Inative -D_CFFI_NO_LIMITED_API -c {} -o $folder/\$(echo {} | tr / _).o"
}

copy_modules() { # from, to (an absolute path)
    mkdir -p "$2"
    (cd "$1" && find . -name __pycache__ -prune -o -name '*.py' -exec cp --parents -t "$2" {} +)
}

# Writes site/hatchgrad without its extension, and cffi's binding.c. Prints the flags of a real build.
copy_package() { # Python, folder
    copy_modules runtime "$2/site/hatchgrad"
    copy_modules linalg "$2/site/hatchgrad/linalg"
    "$1" - "$2/binding.c" <<'PYTHON'
import contextlib, runpy, sys
description = runpy.run_path("native/build_extension.py")
with contextlib.redirect_stdout(sys.stderr):
    description["ffi"].emit_c_code(sys.argv[1])
print(*description["FLAGS"])
PYTHON
}
