"""Runs lowered batches on a device, and has the CPU settle the files that the kernels doubt."""

import struct
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastvision.checks import check_choice
from fastvision.frameworks import require
from fastvision.image.arrays import DeferredTensor
from fastvision.image.gpu import cuda, devices, sample
from fastvision.image.gpu.lowering import Lowering, decoded_on_cpu, keep_indexes
from fastvision.image.gpu.staging import Field, Lowered, memory_limit, power_of_two

if TYPE_CHECKING:
    import torch

# These follow kernels/tasks.h.
_ARGUMENT = struct.Struct("3Q5q")
_FORMATS = ("uint8", "float32", "float16", "bfloat16")
_SURVEY_KERNEL = 1

_SURVEY_ROUNDS = 32  # about one photograph in a thousand needs more, and goes to the CPU

_checked: set["torch.device"] = set()


class Rendering:
    """A batch that is being rendered.

    Attributes:
        tensors: One for each field, with a row for each sample. They are complete once `wait` has returned. They
            belong to the renderer's stream, so call `record_stream` before using them on another.
        doubted_rows: Once `wait` has returned, those whose files the CPU had to decode after all.
    """

    def __init__(
        self, tensors: list["torch.Tensor"], lowered: Lowered, run: Callable[[Lowered], Callable[[], np.ndarray]]
    ) -> None:
        self.tensors = tensors
        self.doubted_rows: list[int] = []
        self._lowered, self._run = lowered, run
        self._results = run(lowered)
        self._errors: dict[int, OSError] | None = None

    def wait(self) -> dict[int, OSError]:
        """Sleeps until the tensors are complete. Only then may the batch's `memory` be reused.

        Returns:
            The rows whose files cannot be read, with the errors that the CPU gives. Those rows hold garbage.
        """
        if self._errors is None:
            lowered, results, errors = self._lowered, self._results(), {}
            flags = results[: 4 * lowered.rows].view(np.int32)
            if lowered.surveyed:
                keep_indexes(lowered, flags, results[len(lowered.memory) - lowered.flags_at :].tobytes())
            self.doubted_rows = flags.nonzero()[0].tolist()
            for row in self.doubted_rows:
                try:
                    self._run(decoded_on_cpu(lowered, row))()
                except OSError as error:
                    errors[row] = error
            self._errors = errors
        return self._errors


class Renderer:
    """Turns lowered batches into tensors that are byte for byte the CPU's. Any thread may use it.

    The first one for a GPU compiles the kernels, and checks them on a built-in sample.

    Args:
        device: A CUDA device. Or the CPU, where the same kernels run as loops, for tests.

    Raises:
        UnavailableError: The kernels cannot be compiled or loaded, or they give other pixels than the CPU.
    """

    def __init__(self, device: "torch.device | str") -> None:
        self._torch = require("torch")
        self.device = cuda.with_index(device)
        check_choice("device", self.device.type, ("cuda", "cpu"))
        self._queue: devices.Device = devices.Cuda(self.device) if self.device.type == "cuda" else devices.Loops()
        self._memory = self._torch.empty(0, dtype=self._torch.uint8)
        self._lock = threading.Lock()
        if self.device not in _checked:
            self._check()
            _checked.add(self.device)

    @property
    def stream(self) -> "torch.cuda.Stream | None":
        """The stream that it works on; None on the CPU."""
        return self._queue.stream

    def keep(self, images: np.ndarray) -> "torch.Tensor | None":
        """Copies a dataset's small images to the device, so that batches need not bring them.

        Args:
            images: All of them in one array. Later changes to it do not reach the copy.

        Returns:
            The copy, for `render`. None unless the array is contiguous uint8, and within half of the memory limit.
        """
        if images.dtype != np.uint8 or not images.flags.c_contiguous or not 0 < images.nbytes <= memory_limit() // 2:
            return None
        with self._queue.queueing():
            return self._torch.tensor(images.reshape(-1), device=self.device)

    def render(
        self,
        lowered: Lowered,
        dtype: str | None = None,
        channels_last: bool = False,
        kept: "torch.Tensor | None" = None,
    ) -> Rendering:
        """Starts on a batch, and returns at once if its memory is pinned.

        Args:
            lowered: The batch. Its memory must stay as it is until the result's `wait` has returned.
            dtype: For the fields of floats: "float32", which is the default, "float16" or "bfloat16".
            channels_last: Whether channels-first tensors get torch's `channels_last` memory format.
            kept: What `keep` made of the array that the batch was lowered with, if any.
        """
        if lowered.kept_bytes and (kept is None or len(kept) != lowered.kept_bytes):
            raise ValueError("This batch was lowered with kept images. Pass what `keep` made of the same array.")
        check_choice("dtype", dtype, (None, *_FORMATS[1:]))
        tensors, outputs = [], []
        with self._queue.queueing():
            for field in lowered.fields:
                name = (dtype or "float32") if field.is_float else "uint8"
                is_planar = field.is_tensor and not channels_last
                tensors.append(self._empty(lowered.rows, field, name, is_planar))
                outputs.append((tensors[-1], _FORMATS.index(name), is_planar))
        return Rendering(tensors, lowered, lambda batch: self._run(batch, outputs, kept))

    def render_now(self, samples: Sequence[Sequence[DeferredTensor]]) -> list["torch.Tensor"]:
        """Lowers, renders and waits. A damaged file raises its OSError.

        Args:
            samples: The images of each sample.

        Returns:
            A tensor for each of a sample's images, with a row for each sample.
        """
        lowering = Lowering(np.empty, len(samples))
        for images in samples:
            lowering.add(images)
        rendering = self.render(lowering.finish())
        for error in rendering.wait().values():
            raise error
        for tensor in rendering.tensors if self.stream else ():
            tensor.record_stream(self._torch.cuda.current_stream(self.device))
        return rendering.tensors

    def pin(self, array: np.ndarray) -> None:
        """Page-locks the memory of `array`, so that a batch that is lowered into it uploads without a wait."""
        cuda.pin(array, self.device)

    def unpin(self, array: np.ndarray) -> None:
        """Undoes `pin` for `array`, before its memory is freed."""
        cuda.unpin(array, self.device)

    def _empty(self, rows: int, field: Field, dtype: str, is_planar: bool) -> "torch.Tensor":
        channels, height, width = field[:3]
        shape = (rows, channels, height, width) if field.is_tensor else (rows, height, width, channels)
        layout = self._torch.channels_last if field.is_tensor and not is_planar else self._torch.contiguous_format
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self.device, memory_format=layout)

    def _run(
        self, lowered: Lowered, outputs: list[tuple["torch.Tensor", int, bool]], kept: "torch.Tensor | None"
    ) -> Callable[[], np.ndarray]:
        """Queues a batch. The result waits for it, and gives its flags and the indexes that were found."""
        torch, uploaded = self._torch, len(lowered.memory)
        # A tensor made in inference mode could not be written outside it, as by a loader's thread.
        with self._lock, self._queue.queueing(), torch.inference_mode(False):
            # Batches follow each other on one stream, so they can all use the same memory.
            if len(self._memory) < lowered.device_bytes:
                size = max(min(power_of_two(lowered.device_bytes), memory_limit()), lowered.device_bytes)
                self._memory = torch.empty(0)  # first, in case the GPU cannot hold both
                self._memory = torch.empty(size, dtype=torch.uint8, device=self.device)
            self._memory[:uploaded].copy_(torch.from_numpy(lowered.memory), non_blocking=True)
            memory, kept_at, launches = self._memory.data_ptr(), 0 if kept is None else kept.data_ptr(), []
            for kernel, blocks, field, *table in lowered.launches():
                tensor, *form = outputs[field]
                argument = _ARGUMENT.pack(memory, tensor.data_ptr(), kept_at, *table, *form)
                launches += [(kernel, blocks, argument)] * (_SURVEY_ROUNDS if kernel == _SURVEY_KERNEL else 1)
            self._queue.launch(launches)
            return self._queue.fetch(self._memory[lowered.flags_at : uploaded + lowered.found_bytes])

    def _check(self) -> None:
        """Against Pillow and the loops, as the CPU's renderer would first have to compile its kernels."""
        lowering = Lowering(np.empty, 1)
        lowering.add(sample.views())
        rendering = self.render(lowering.finish())
        rendering.wait()
        views = [tensor[0].cpu().numpy() for tensor in rendering.tensors]
        expected = [sample.first_view()]
        if self.stream:
            expected += [tensor[0].numpy() for tensor in Renderer("cpu").render_now([sample.views()])[1:]]
        if rendering.doubted_rows or not all(map(np.array_equal, views, expected)):
            raise cuda.UnavailableError(f"on {self.device} the kernels give other pixels than the CPU for a test image")
