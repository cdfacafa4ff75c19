"""A free-threaded Python refuses the import, and a standard one serves many threads.

hatchgrad is only imported in other processes, so that this file runs on both builds.
"""

import os
import subprocess
import sys
import sysconfig

import pytest

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# A standard build does not start with PYTHON_GIL=0.
GIL_SETTINGS = ["", "0", "1"] if IS_FREE_THREADED else ["", "1"]

GRADIENTS_ON_FOUR_THREADS = """
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hatchgrad as jt

def is_right(seed):
    x = np.random.default_rng(seed).normal(size=5)
    return np.allclose(jt.grad(lambda x: np.sin(x * x).sum())(x), 2 * x * np.cos(x * x))

with ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(is_right, range(1000))))
"""


@pytest.mark.parametrize("gil", GIL_SETTINGS)
def test_threads_get_right_gradients_or_the_import_says_why_not(gil):
    done = subprocess.run(
        [sys.executable, "-c", GRADIENTS_ON_FOUR_THREADS],
        env={**os.environ, "PYTHON_GIL": gil},
        capture_output=True,
        text=True,
        timeout=120,
    )
    if IS_FREE_THREADED:
        assert (done.returncode, done.stdout) == (1, "")
        error = done.stderr.splitlines()[-1]
        assert error.startswith("ImportError: hatchgrad: this is a free-threaded Python")
        assert "use a standard build" in error
    else:
        assert (done.returncode, done.stdout) == (0, "1000\n"), done.stderr
