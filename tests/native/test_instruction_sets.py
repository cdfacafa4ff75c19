"""The suite runs on the best instruction set that the CPU has. This runs the lesser ones."""

import os
from pathlib import Path

import pytest
from helpers import run_script

from hatchgrad._graph.engine import lib

LESSER_SETS = {
    lib.HG_PORTABLE: [],
    lib.HG_AVX2: ["portable"],
    lib.HG_AVX512: ["portable", "avx2"],
    lib.HG_NEON: ["portable"],
}
TESTS = [
    "native/test_vector_loops.py",
    "native/test_accuracy.py",
    "native/test_kernels.py",
    "native/test_fft_kernels.py",
    "native/test_special_kernels.py::test_error_in_ulps",
    "native/test_special_kernels.py::test_edges_are_scipys_in_any_company",
    "linalg/test_lapack_kernels.py::test_singular_values_alone",
    "linalg/test_large_matrices.py",
    "linalg/test_lu_and_pinv_kernels.py",
    "linalg/test_small_matrices.py",
    "linalg/test_stack_accuracy.py",
    "native/test_sequences.py::test_correlations_with_any_padding",
    "native/test_recurrence_kernels.py::test_each_pair_of_special_numbers",
    "native/test_groups.py::test_a_group_takes_maxima",
    "native/test_groups.py::test_shifts_within_groups",
    "native/test_groups.py::test_random_loops_with_computed_indices",
    "ops/test_fusion.py::test_random_graphs_op_by_op_fused_and_compiled",
    "ops/test_fusion.py::test_steps_that_share_a_loop_keep_their_bits",
    "ops/test_fusion.py::test_any_number_of_threads_gives_the_same_bits",
]


@pytest.mark.parametrize("name", LESSER_SETS[lib.hg_instruction_set()])
def test_a_lesser_set_passes_too(name):
    script = f"""
        import sys, pytest
        assert jt._graph.engine.lib.hg_instruction_set() == {getattr(lib, "HG_" + name.upper())}
        sys.exit(pytest.main({[*TESTS, "-q", "-p", "no:cacheprovider"]!r}))
    """
    environment = {**os.environ, "HATCHGRAD_INSTRUCTIONS": name}
    assert " passed" in run_script(script, 600, env=environment, cwd=Path(__file__).parents[1])


def test_the_older_variable_selects_the_portable_set():
    script = "print(jt._graph.engine.lib.hg_instruction_set())"
    assert run_script(script, env={**os.environ, "HATCHGRAD_PORTABLE": "1"}) == "0\n"
