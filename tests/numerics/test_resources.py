import subprocess
import sys
import threading

import numpy  # noqa: F401  (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import conjugacy as cj
from conjugacy.numerics import resources
from conjugacy.numerics.resources import one_blas_thread, require_memory, thread_map


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_callers_that_overlap_leave_blas_as_they_found_it():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_workers_start_no_threads_of_their_own():
    def threads_used(_):
        return set(thread_map(lambda _: threading.get_ident(), range(8), 4)) - {
            threading.get_ident()
        }

    assert thread_map(threads_used, range(2), 2) == [set(), set()]


def test_a_request_past_memory_gives_its_size_and_remedy():
    with pytest.raises(cj.TooLargeError, match=r"A block would need 5,000,000\.0 GB.*Shrink it"):
        require_memory(5e15, "A block", "Shrink it.")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:cpu,memory:/host/7", "memory/memory.limit_in_bytes")],
)
def test_a_control_group_limits_memory(membership, file, tmp_path, monkeypatch):
    (tmp_path / "jobs" / "7").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    for name, text in {"own": membership, "jobs/7/memory.max": "max", file: "200000000"}.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    with pytest.raises(cj.TooLargeError, match=r"limit for this process is 0\.1 GB"):
        require_memory(1.5e8, "A block", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_the_address_space_that_is_left_limits_memory():
    code = (
        "import resource, psutil; from conjugacy.numerics.resources import allowed_memory\n"
        "cap = psutil.Process().memory_info().vms + 10**8\n"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap)); print(allowed_memory())"
    )
    assert 0 < int(subprocess.check_output([sys.executable, "-c", code])) <= 10**8
