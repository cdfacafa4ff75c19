"""Keeps the suite from paying for its own size."""

import gc
import os

import pytest

# Before NumPy loads: an idle OpenBLAS thread would spin for 0.1 s on the other worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


@pytest.fixture(autouse=True, scope="module")
def collect_only_what_this_module_makes():
    """Otherwise each `jt.clean()` searches every collected test and imported library."""
    gc.collect()
    gc.freeze()
