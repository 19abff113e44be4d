"""What a machine has, what each job gets of it, and when a job is stopped."""

import os

import pytest

from npumatrix.execute.shares import MachineShare
from npumatrix.inside.process.capacity import GB, Capacity, HostMemory
from npumatrix.inside.process.memory import excess

HOST = {"proc/meminfo": "MemTotal: 64000000 kB\nMemAvailable: 50000000 kB\n"}
VERSION_1 = {
    # In a container, the path is the host's, and only the container's own group is mounted.
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 8 * GB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 7 * GB,
    "sys/fs/cgroup/memory/memory.stat": f"total_active_file {GB}\ntotal_inactive_file {3 * GB}\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 250000,
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
}
VERSION_2 = {
    "proc/self/cgroup": "0::/ci.slice/job\n",
    "sys/fs/cgroup/ci.slice/job/memory.max": "max",
    "sys/fs/cgroup/ci.slice/job/cpu.max": "max 100000",
    "sys/fs/cgroup/ci.slice/memory.max": 8 * GB,
    "sys/fs/cgroup/ci.slice/memory.current": 7 * GB,
    "sys/fs/cgroup/ci.slice/memory.stat": f"active_file {GB}\ninactive_file {3 * GB}\n",
    "sys/fs/cgroup/ci.slice/cpu.max": "250000 100000",
}


@pytest.mark.parametrize(
    ("files", "memory", "cores"),
    [({}, (65_536_000_000, 51_200_000_000), 192), (VERSION_1, (8 * GB, 5 * GB), 3), (VERSION_2, (8 * GB, 5 * GB), 3)],
)
def test_a_cgroups_limits_stand_for_the_hosts(tmp_path, monkeypatch, files, memory, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    for name, content in (HOST | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    capacity = Capacity(tmp_path)
    assert (capacity.memory(), capacity.cores()) == (memory, cores)


@pytest.mark.parametrize(
    ("jobs", "memory", "cores", "share"),
    [(16, 1024, 192, (48, 12)), (2, 24, 2, (9, 1)), (16, 16, 8, (4, 1)), (2, 4, 4, (3, 2))],
)
def test_each_job_gets_its_share(jobs, memory, cores, share):
    assert MachineShare.among(jobs, memory * GB, cores) == MachineShare(share[0] * GB, share[1])


def test_the_other_libraries_follow_a_number_of_threads_that_the_matrix_sets():
    variables = MachineShare(GB, 96).thread_variables({"OMP_NUM_THREADS": "3"})
    assert variables == {"TORCHINDUCTOR_COMPILE_THREADS": "32", "MAX_JOBS": "32"}


def test_the_largest_job_is_the_first_to_go_as_the_host_fills():
    def stopped(available):
        return [size for size in (0.5, 2, 3.5) if excess(size * GB, 4 * GB, HostMemory(16 * GB, available * GB))]

    assert [stopped(available) for available in (5, 1.5, 0.9, 0.1)] == [[], [3.5], [2, 3.5], [0.5, 2, 3.5]]
    assert excess(5 * GB, 4 * GB, HostMemory(16 * GB, 10 * GB)) == "memory"
