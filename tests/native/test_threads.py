"""The pool among its neighbours: threadpoolctl, control groups and fork."""

import pytest
from helpers import run_script

from hatchgrad._graph.budget import usable_memory
from hatchgrad._graph.cgroups import cpu_quota, memory_limit


def make_cgroups(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize("first", ["threadpoolctl", "hatchgrad"])
def test_threadpoolctl_sees_and_limits_the_pool(first):
    script = f"""
        import subprocess, sys
        program = '''if True:
            import {first}, hatchgrad as jt, psutil, threadpoolctl
            jt.set_num_threads(3)
            print([x["num_threads"] for x in threadpoolctl.threadpool_info()
                   if x["user_api"] == "hatchgrad"])
            for limit in (1, None):
                with threadpoolctl.threadpool_limits(limit):
                    before = psutil.Process().num_threads()
                    jt.exp(jt.ones(1_000_000)).sync()
                    print(psutil.Process().num_threads() - before)
        '''
        subprocess.run([sys.executable, "-c", program], check=True)
    """
    assert run_script(script).split() == ["[3]", "0", "2"]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000", "other/cpu.max": "1 1"}, None),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/docker/not-mounted\n0::/",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_quota_of_a_cgroup(tmp_path, membership, files, expected):
    assert cpu_quota(tmp_path) is None
    make_cgroups(tmp_path, membership, files)
    assert cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "2000000000"}, 2 * 10**9),
        ("4:memory:/x", {"memory/memory.limit_in_bytes": "500000000"}, 5 * 10**8),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_memory_limit_of_a_cgroup(tmp_path, membership, files, expected):
    make_cgroups(tmp_path, membership, files)
    assert memory_limit(tmp_path) == expected
    assert expected is None or usable_memory(tmp_path) == expected


def test_a_quota_limits_only_the_default():
    script = """
        import importlib
        jt._graph.cgroups.cpu_quota = lambda root: 1
        importlib.reload(jt._graph.threads)
        print(jt.get_num_threads(), jt.set_num_threads(4) or jt.get_num_threads())
    """
    assert run_script(script) == "1 4\n"


def test_the_pool_is_gone_during_a_fork_and_comes_back():
    script = """
        import os, psutil, threadpoolctl
        threadpoolctl.threadpool_limits(1, "blas")
        jt.set_num_threads(3)
        for _ in range(20):
            assert jt.exp(jt.zeros(1_000_000)).sum().item() == 1e6
            assert psutil.Process().num_threads() >= 3
            if os.fork() == 0:
                os._exit(0)
            assert psutil.Process().num_threads() == 1  # or else Python 3.12 warns
            os.wait()
        print("checked")
    """
    assert run_script(script) == "checked\n"


@pytest.mark.parametrize("op", ["eigvalsh", "inv"])
def test_fork_while_another_thread_is_in_lapack(op):
    script = f"""
        import os, threading, time, warnings, scipy.linalg, threadpoolctl
        warnings.simplefilter("ignore", DeprecationWarning)
        threadpoolctl.threadpool_limits(2, "blas")
        a, done = np.random.default_rng(0).random((500, 500)), threading.Event()
        def slope():
            return jt.grad(lambda a: jt.linalg.{op}(a).sum())(a).numpy()
        expected, later = slope(), []
        def work():
            while not done.is_set():
                later.append(np.allclose(slope(), expected))
        worker = threading.Thread(target=work)
        worker.start()
        for last in [False] * 9 + [True]:
            time.sleep(0.01)
            if os.fork() == 0:
                os._exit(int(last and not np.allclose(slope(), expected)))
            assert os.wait()[1] == 0
        done.set()
        worker.join()
        print(set(later))
    """
    assert run_script(script) == "{True}\n"
