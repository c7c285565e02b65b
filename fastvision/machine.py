"""What the operating system says about CPUs and memory. `root` stands for `/`, so that tests can use recorded trees."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of mallopt
ROOT = Path("/")
OPENMP_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


@dataclass(frozen=True, order=True)
class Core:
    """A physical core."""

    node: int  # NUMA
    cpus: tuple[int, ...]  # its SMT siblings, as far as they are allowed


def allowed_cpus() -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    allowed = os.sched_getaffinity(0)
    if any(name in os.environ for name in OPENMP_BINDING_VARIABLES):
        with suppress(OSError, AttributeError):
            return _before_openmp(allowed)
    return allowed


def _before_openmp(allowed: set[int]) -> set[int]:
    """Told to bind, OpenMP ties the thread that loads it to its first place, which hides the other CPUs."""
    openmp, places = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD), []
    for place in range(openmp.omp_get_num_places()):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    if places[:1] != [allowed]:
        return allowed
    is_named = "GOMP_CPU_AFFINITY" in os.environ or "{" in os.environ.get("OMP_PLACES", "")
    return os.sched_getaffinity(os.getppid()) if is_named else set().union(*places)


def physical_cores(allowed: set[int], root: Path = ROOT) -> list[Core]:
    system = root / "sys/devices/system"
    nodes = {cpu: int(node.name[4:]) for node in system.glob("node/node[0-9]*") for cpu in _cpu_list(node / "cpulist")}
    siblings = ({cpu} | _cpu_list(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in allowed)
    return sorted({Core(nodes.get(min(cpus), 0), tuple(sorted(cpus & allowed))) for cpus in siblings})


def cpu_quota(root: Path = ROOT) -> float | None:
    """How many CPUs' worth of time the process's cgroups allow."""
    quotas = []
    for group in _cgroups("cpu", root):
        fields = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(fields) == 2 and fields[0].isdecimal():
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def memory_limit(root: Path = ROOT) -> int:
    """Physical memory in bytes, or a cgroup's limit if that is lower."""
    files = (group / name for group in _cgroups("memory", root) for name in ("memory.max", "memory.limit_in_bytes"))
    limits = [int(word) for file in files for word in _words(file) if word.isdecimal()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def expect_large_blocks() -> None:
    """glibc keeps freed blocks up to the size of the largest that it has seen. This changes no setting."""
    bytes(31 << 20)  # never touched, so it takes no memory


def reuse_large_blocks() -> None:
    """Blocks up to glibc's own limit come from its heap, whatever another library has set."""
    _set_allocator_option(_MMAP_THRESHOLD, 32 << 20)


def keep_freed_memory() -> None:
    """Stops glibc from returning this process's large blocks, which it would have to fault in again page by page."""
    reuse_large_blocks()
    _set_allocator_option(_TRIM_THRESHOLD, 256 << 20)


def return_freed_memory() -> None:
    with suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).malloc_trim(0)


def _set_allocator_option(option: int, value: int) -> None:
    with suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).mallopt(option, value)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of the process's group and its ancestors, in v1 or v2. A container sees its own as the top one."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (relative, *relative.parents))


def _cpu_list(path: Path) -> set[int]:
    spans = [span.split("-") for word in _words(path) for span in word.split(",")]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
