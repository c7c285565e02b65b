"""The core plan, on the files that Linux shows for several kinds of machine."""

import pytest

from fastvision import cores, machine


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content + "\n")
    return root


def topology(root, nodes, siblings):
    files = {f"sys/devices/system/node/node{node}/cpulist": cpus for node, cpus in enumerate(nodes)}
    files |= {
        f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(siblings)
    }
    return tree(root, files)


@pytest.fixture
def two_sockets(tmp_path):
    """Eight cores that alternate between the nodes; CPU n + 8 is the sibling of CPU n."""
    return topology(tmp_path, ["0,2,4,6,8,10,12,14", "1,3,5,7,9,11,13,15"], [f"{n % 8},{n % 8 + 8}" for n in range(16)])


def test_processes_get_whole_cores_of_one_node(two_sockets):
    shares = cores.divide(4, machine.physical_cores(set(range(16)), two_sockets))
    assert [share.cpus for share in shares] == [(0, 2, 8, 10), (4, 6, 12, 14), (1, 3, 9, 11), (5, 7, 13, 15)]
    assert {(share.threads, share.model_threads) for share in shares} == {(4, 2)}


def test_taskset_is_respected(two_sockets):
    shares = cores.divide(2, machine.physical_cores({0, 1, 3, 8}, two_sockets))
    assert [share.cpus for share in shares] == [(0, 8), (1, 3)]


def test_more_processes_than_cores(tmp_path):
    found = machine.physical_cores({0, 1, 2, 3}, topology(tmp_path, ["0-3"], ["0-1", "0-1", "2-3", "2-3"]))
    assert [share.cpus for share in cores.divide(4, found)] == [(0,), (1,), (2,), (3,)]
    assert [share.cpus for share in cores.divide(8, found)] == [(cpu,) for cpu in (0, 0, 1, 1, 2, 2, 3, 3)]


def test_without_a_topology_each_cpu_is_a_core(tmp_path):
    assert [core.cpus for core in machine.physical_cores({3, 5}, tmp_path)] == [(3,), (5,)]


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "400000 100000"}, 2),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "150000", "cpu,cpuacct/cpu.cfs_period_us": "50000"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, quota):
    tree(tmp_path, {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert machine.cpu_quota(tmp_path) == quota


def test_a_cgroups_memory_limit(tmp_path):
    assert (
        machine.memory_limit(tree(tmp_path, {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "4096"})) == 4096
    )


def test_threads_that_do_not_fill_the_machine_are_not_tied_to_its_first_cpus(two_sockets):
    (share,) = cores.divide(1, machine.physical_cores(set(range(16)), two_sockets), quota=2)
    assert (share.threads, share.model_threads) == (2, 2)
    assert set(share.cpus_of_thread(0, share.threads)) == set(range(16))
    assert len({share.cpus_of_thread(thread, 16) for thread in range(16)}) == 16
