"""The one block of memory that takes a batch to the GPU: each sample's bytes and nodes, then the table of tasks."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from fastvision.checks import megabytes
from fastvision.image import _native

MEMORY_VARIABLE = "FASTVISION_GPU_MB"
_DEFAULT_MEMORY = 1 << 30
_MIN_CAPACITY = 1 << 16

_SAMPLE = struct.Struct("4q")  # `sample` in csrc/schedule.h
_LAUNCH = struct.Struct("6q")  # `planned_launch`

Empty: TypeAlias = Callable[[tuple[int, ...], np.dtype], np.ndarray]
Region: TypeAlias = tuple[int, int]  # where bytes begin, from the start of their sample, and how many there are


def memory_limit() -> int:
    """The bytes of a GPU's memory that a renderer may take: half to work in, and half for what is uploaded."""
    return megabytes(MEMORY_VARIABLE, _DEFAULT_MEMORY)


def power_of_two(size: int) -> int:
    """The first one from `size` up. Memory of few sizes can be reused."""
    return 1 << (size - 1).bit_length()


def _aligned(size: int, alignment: int = 16) -> int:
    return size + -size % alignment


class Field(NamedTuple):
    """What one image of every sample becomes: channels first if `is_tensor`, and uint8 unless `is_float`."""

    channels: int
    height: int
    width: int
    is_tensor: bool
    is_float: bool


@dataclass(frozen=True)
class Lowered:
    """A batch that is ready for a renderer. All but `memory` is small.

    Attributes:
        memory: The bytes to upload. They end with a flag for each row, which the kernels set for a doubtful file.
        fields: The shape and type of each of a sample's images.
        rows: How many samples there are.
        cpu_reasons: Why the CPU rendered images, or their first steps, and how many for each reason.
        samples: Where in `memory` each sample lies.
        planned: The launches, packed.
        flags_at: Where in `memory` the flags begin.
        found_bytes: How much follows `memory` on the device for the indexes that surveys find.
        surveyed: For each of those indexes, its row, its file's key, its place among them and its size.
        device_bytes: All that the batch needs on the device, apart from the tensors.
        kept_bytes: The size of the kept images that it may refer to.
    """

    memory: np.ndarray
    fields: tuple[Field, ...]
    rows: int
    cpu_reasons: dict[str, int]
    samples: bytes
    planned: bytes
    flags_at: int
    found_bytes: int
    surveyed: list[tuple[int, bytes, int, int]]
    device_bytes: int
    kept_bytes: int

    def launches(self) -> Iterator[tuple[int, ...]]:
        """In order, each one's kernel, blocks and field, and where its tasks and shares lie and how many shares."""
        return _LAUNCH.iter_unpack(self.planned)

    def sample(self, row: int) -> tuple[np.ndarray, list[bytes]]:
        """The bytes and the nodes that were staged for a row."""
        start, nodes_at, end, _ = _SAMPLE.unpack_from(self.samples, row * _SAMPLE.size)
        nodes = self.memory[nodes_at:end].reshape(-1, _native.NODE_BYTES)
        return self.memory[start:nodes_at], [node.tobytes() for node in nodes]


@dataclass(slots=True)
class _Group:
    """Samples that are rendered together. Groups take turns in the working memory, which bounds it."""

    first: int
    tasks: int = 0
    work_bytes: int = 0


class Staging:
    """Collects samples one by one. A sample's bytes refer to nothing outside it, so that it can be staged again alone.

    Args:
        empty: Gives memory, as `np.empty` does.
        rows: How many samples to expect.

    Attributes:
        rows: How many samples are complete.
        nodes: Those of the sample that is being staged, each after its source.
        work_limit: The most working memory that a sample may need.
    """

    _usual_capacity = 0  # batches resemble each other, and growing costs a copy

    def __init__(self, empty: Empty, rows: int) -> None:
        self._empty, self._expected_rows = empty, rows
        self._memory = np.empty(0, np.uint8)
        self._view = self._memory.data
        self._start = self._used = self._found_bytes = self.rows = 0
        self._samples: list[bytes] = []
        self._groups = [_Group(0)]
        self._surveyed: list[tuple[int, bytes, int, int]] = []
        self.nodes: list[bytes] = []
        self.work_limit = memory_limit() // 2
        self._upload_limit = self.work_limit * 3 // 4  # the rest is for the table, and for the CPU's results

    def has_room(self, size: int) -> bool:
        """Whether `size` more bytes keep the upload within its limit."""
        return self._used + size <= self._upload_limit

    def _reserve(self, size: int) -> None:
        needed = self._used + size
        if needed <= len(self._memory):
            return
        likely = min(needed * self._expected_rows // (self.rows + 1), self._upload_limit)
        is_first = self._expected_rows > 1 and not len(self._memory)
        capacity = power_of_two(max(needed, (is_first and self._usual_capacity) or likely, _MIN_CAPACITY))
        memory = self._empty((capacity,), np.dtype(np.uint8))
        memory[: self._used] = self._memory[: self._used]
        self._memory, self._view = memory, memory.data

    def put(self, data: bytes) -> Region:
        """Adds `data` to the sample."""
        at, size = self._used, len(data)
        self._reserve(size + 16)
        self._view[at : at + size] = data
        self._used += size + -size % 16
        return at - self._start, size

    def put_array(self, array: np.ndarray) -> Region:
        """Adds the elements of `array`, which may have any strides, to the sample."""
        at, size = self._used, array.nbytes
        self._reserve(size + 16)
        np.ndarray(array.shape, array.dtype, self._memory, at)[...] = array
        self._used += size + -size % 16
        return at - self._start, size

    def put_jpeg(self, data: bytes, name: bytes, index: bytes, key: bytes) -> tuple[int, ...] | None:
        """Adds a file to the sample, unless the kernels cannot take it.

        Args:
            data: The file.
            name: For its error, should it prove damaged.
            index: Its seek index, or empty to have it surveyed.
            key: Under which to keep the index that the survey finds.

        Returns:
            The region of all that was added, the place for the survey's index, and the regions of the file and name.
        """
        self._reserve(_native.STAGING_OVERHEAD + len(data) + len(index) + len(name) + 16)
        staged = _native.stage_jpeg(self._view, self._used, data, index)
        if not staged:
            return None
        size, file_at, found_size = staged
        at, found_at = self._used - self._start, self._found_bytes + 4  # which aligns the checkpoints
        end = self._used + size + len(name)
        self._view[self._used + size : end] = name
        self._used = end + -end % 16
        if found_size:
            self._found_bytes = found_at + found_size
            self._surveyed.append((self.rows, key, found_at, found_size))
        return at, size, found_at, at + file_at, len(data), at + size, len(name)

    def end_sample(self, row: int) -> bool:
        """Completes the sample as `row` of the tensors. False, and it is abandoned, if it needs too much memory."""
        nodes_at = self._used
        self.put(b"".join(self.nodes))
        tasks, work_bytes = _native.measure(self._view, self._start, nodes_at, self._used)
        if work_bytes > self.work_limit:
            self.abandon_sample()
            return False
        group = self._groups[-1]
        if group.work_bytes + work_bytes > self.work_limit:
            self._groups.append(group := _Group(self.rows))
        group.tasks += tasks
        group.work_bytes += work_bytes
        self._samples.append(_SAMPLE.pack(self._start, nodes_at, self._used, row))
        self._start = self._used
        self.rows += 1
        self.nodes.clear()
        return True

    def abandon_sample(self) -> None:
        """Forgets what was added since the last complete sample."""
        self._used = self._start
        self.nodes.clear()
        while self._surveyed and self._surveyed[-1][0] == self.rows:
            self._surveyed.pop()

    def finish(self, fields: tuple[Field, ...], cpu_reasons: dict[str, int], kept_bytes: int) -> Lowered:
        """Schedules the samples. `fields`, `cpu_reasons` and `kept_bytes` are passed on."""
        tables = [_aligned(group.tasks * _native.TASK_BYTES) for group in self._groups]
        table_at = self._used
        flags_at = table_at + sum(tables)
        found_at = _aligned(flags_at + 4 * self.rows)
        work_at = _aligned(found_at + self._found_bytes, 128)
        self._reserve(max(found_at - table_at, 1))
        self._memory[flags_at:found_at] = 0

        planned = b""
        ends = [group.first for group in self._groups[1:]] + [self.rows]
        for group, end, table_bytes in zip(self._groups, ends, tables, strict=True):
            samples = b"".join(self._samples[group.first : end])
            planned += _native.schedule(self._view, samples, table_at, group.tasks, flags_at, found_at, work_at)
            table_at += table_bytes
        if self._expected_rows > 1 and not self._usual_capacity // 4 < found_at <= self._usual_capacity:
            Staging._usual_capacity = power_of_two(found_at)
        return Lowered(
            memory=self._memory[:found_at],
            fields=fields,
            rows=self.rows,
            cpu_reasons=cpu_reasons,
            samples=b"".join(self._samples),
            planned=planned,
            flags_at=flags_at,
            found_bytes=self._found_bytes,
            surveyed=self._surveyed,
            device_bytes=work_at + max(group.work_bytes for group in self._groups),
            kept_bytes=kept_bytes,
        )
