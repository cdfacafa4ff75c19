"""A pytest plugin that runs a fixed sample of the kernels' tests, for `.ci/test-arm`.

Emulation is ten to thirty times slower than the processor, so there is no time for every case.
"""

import itertools
import zlib
from pathlib import Path

# Of each test in these files, one case in so many runs, and at least one.
ONE_IN = {
    "native/test_vector_loops.py": 1,
    "native/test_accuracy.py": 1,
    "native/test_kernels.py": 12,
    "*/test_*_kernels.py": 12,
    "native/test_sequences.py": 12,
    "native/test_groups.py": 20,
    "native/test_windows.py": 20,
    "linalg/test_small_matrices.py": 24,
    "linalg/test_stack_accuracy.py": 24,
    "linalg/test_large_matrices.py": 48,
}
# These tests differ from their files. Those with 0 are too slow for even one case.
ONE_IN_BY_TEST = {
    "test_error_in_ulps": 1,
    "test_orders": 8,
    "test_derivatives_of_a_fractional_power": 8,
    "test_random_hessians_of_a_batch": 0,
    "test_factors_are_as_good_as_lapacks": 0,
}
FILES = {path: n for pattern, n in ONE_IN.items() for path in Path(__file__).parent.glob(pattern)}


def pytest_configure(config):
    config.args = sorted(map(str, FILES))


def pytest_collection_modifyitems(items):
    kept = []
    for (path, test), cases in itertools.groupby(items, lambda x: (x.path, x.originalname)):
        if step := ONE_IN_BY_TEST.get(test, FILES[path]):
            # In their own order, every nth case could have the same dtype.
            kept += sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))[::step]
    items[:] = kept
