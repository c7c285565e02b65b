"""What the operating system says about CPUs and memory. `root` stands for `/`, so that tests can use recorded trees."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

__all__ = ["reusing_freed_memory"]

ROOT = Path("/")
OPENMP_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")

_MALLOPT_NUMBERS = {"trim_threshold": -1, "mmap_threshold": -3, "mmap_max": -4}
_VARIABLES = {name: f"MALLOC_{name.upper()}_" for name in _MALLOPT_NUMBERS} | {"arena_max": "MALLOC_ARENA_MAX"}
_LARGEST_MMAP_THRESHOLD = 32 << 20
_is_reusing = False  # inside `reusing_freed_memory`, whose settings hold


@dataclass(frozen=True, order=True)
class Core:
    """A physical core."""

    node: int  # NUMA
    cpus: tuple[int, ...]  # its SMT siblings, as far as they are allowed


def allowed_cpus() -> set[int]:
    """The numbers of the CPUs that this process may use."""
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
    """The cores that have any of the `allowed` CPUs, by NUMA node."""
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
    _set_allocator_options({"mmap_threshold": _LARGEST_MMAP_THRESHOLD})


def keep_freed_memory() -> None:
    """Stops glibc from returning this process's large blocks, which it would have to fault in again page by page.

    Like all allocator settings here, it leaves alone what the user or the launcher has chosen.
    """
    _set_allocator_options({"mmap_threshold": _LARGEST_MMAP_THRESHOLD, "trim_threshold": 256 << 20})


def allocator_variables() -> dict[str, str]:
    """For a new process that trains: glibc keeps all freed memory, in huge pages, unless the user chose otherwise.

    Every step frees and allocates the same activations, and returning them to the system costs a fault for each page.
    jemalloc and tcmalloc measured no faster than glibc with these.
    """
    options = {"mmap_max": 0, "trim_threshold": 1 << 40, "arena_max": 1}
    variables = {_VARIABLES[name]: str(value) for name, value in options.items() if not _is_chosen(name)}
    if not _is_chosen("hugetlb"):
        variables["GLIBC_TUNABLES"] = f"{os.environ.get('GLIBC_TUNABLES', '')}:glibc.malloc.hugetlb=1".lstrip(":")
    return variables


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Makes the C allocator keep and reuse freed memory inside the block, so that large tensors cost no page faults."""
    global _is_reusing
    _set_allocator_options({"mmap_threshold": _LARGEST_MMAP_THRESHOLD, "mmap_max": 0, "trim_threshold": -1})
    was_reusing, _is_reusing = _is_reusing, True
    try:
        yield
    finally:
        _is_reusing = was_reusing
        # Setting any option ends glibc's own tuning, so these are the values that it would have reached.
        _set_allocator_options({"mmap_max": 65536, "trim_threshold": 2 * _LARGEST_MMAP_THRESHOLD})
        if not was_reusing and not _is_chosen("trim_threshold"):
            return_freed_memory()


def return_freed_memory() -> None:
    """Gives the free pages of glibc's heap back to the system."""
    with suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).malloc_trim(0)


def _is_chosen(option: str) -> bool:
    """Either of the two options for mapped blocks would undo the other."""
    names = ("mmap_threshold", "mmap_max") if option.startswith("mmap") else (option,)
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return any(_VARIABLES.get(name, "") in os.environ or f"glibc.malloc.{name}=" in tunables for name in names)


def _set_allocator_options(options: dict[str, int]) -> None:
    with suppress(AttributeError):  # not glibc
        for name, value in options.items():
            if not _is_chosen(name) and not _is_reusing:
                ctypes.CDLL(None).mallopt(_MALLOPT_NUMBERS[name], value)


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
