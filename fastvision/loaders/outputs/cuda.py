"""Delivering batches on a GPU. Threads of their own do all the waiting, so the consumer gets finished tensors."""

import functools
import queue
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fastvision.frameworks import is_tensor, require
from fastvision.image import gpu
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.loaders.batching.gpu_fields import GpuField
from fastvision.loaders.workers.work import GRACE_SECONDS, Result
from fastvision.structures import leaves, map_leaves

BATCHES_AHEAD = 3  # on the GPU, besides the consumer's

_THREADS = 2  # one launches while the other waits


class DamagedFileError(Exception):
    """Only the GPU's decoding has shown it. The cause is the error that the CPU would have raised."""


def cuda_device(device: Any) -> Any:
    torch = require("torch")
    chosen = torch.device(device)
    if chosen.type != "cuda" or not torch.cuda.is_available():
        raise ValueError(f"device={device!r} is not an available CUDA device. Leave it out to get batches on the CPU.")
    return chosen if chosen.index is not None else torch.device("cuda", torch.cuda.current_device())


@functools.cache
def renderer_for(device: Any) -> gpu.Renderer | str:
    """Or why there is none, which is said once."""
    try:
        return gpu.Renderer(device)
    except gpu.UnavailableError as error:
        warnings.warn(f"Images for {device} are decoded on the CPU, which is slower: {error}", stacklevel=2)
        return str(error)


@functools.cache
def _copy_stream(device: Any) -> Any:
    """One for all passes, as torch keeps freed memory for each stream apart."""
    return require("torch").cuda.Stream(device)


class GpuOutput:
    """Turns a worker's result into tensors on the device."""

    def __init__(self, device: Any, form: BatchFormat, renders: bool) -> None:
        self.device, self._form = cuda_device(device), form
        found = renderer_for(self.device) if renders else "a collate_fn, or batch_size=None, needs pixels on the CPU"
        self._renderer = None if isinstance(found, str) else found
        self.why_not = found if isinstance(found, str) else None
        self._kept: Any = None
        self._is_cuda = self.device.type == "cuda"  # the kernels also run as loops on the CPU
        self._stream = _copy_stream(self.device) if self._is_cuda else None

    @property
    def renders(self) -> bool:
        return self._renderer is not None

    @property
    def pinned_for(self) -> int | None:
        return self.device.index if self._is_cuda else None

    def keep(self, images: np.ndarray) -> bool:
        """Copies a dataset's small images to the device, if they fit."""
        self._kept = self._renderer and self._renderer.keep(images)
        return self._kept is not None

    def pin(self, memory: np.ndarray) -> Callable[[], None]:
        """Where that fails, copies from the memory still work, but slowly."""
        try:
            if self._is_cuda:
                gpu.pin(memory, self.device)
                return functools.partial(gpu.unpin, memory, self.device)
        except gpu.UnavailableError:
            pass
        return lambda: None

    def finished(self, result: Result) -> Result:
        """Returns when the GPU is done with the result's memory."""
        if not result.has_batch:
            return result
        rendered, errors = self._rendered(result.lowered) if result.lowered else ([], {})
        if errors:
            raise DamagedFileError(min(errors)) from errors[min(errors)]

        def moved(leaf: Any) -> Any:
            if type(leaf) is GpuField:
                return rendered[leaf.number]
            return leaf.to(self.device, non_blocking=True) if is_tensor(leaf) else leaf

        with self._on_own_stream():
            try:
                return result._replace(batch=self._form.applied(map_leaves(moved, result.batch)), lowered=None)
            finally:
                self._wait_for_own_stream()

    def hand_over(self, batch: Any) -> None:
        """In the consumer's thread. Or a tensor's memory could go to a later batch while the model still reads it."""
        if self._is_cuda:
            consumer = require("torch").cuda.current_stream(self.device)
            for tensor in filter(is_tensor, leaves(batch)):
                tensor.record_stream(consumer)

    def _rendered(self, lowered: gpu.Lowered) -> tuple[list[Any], dict[int, OSError]]:
        assert self._renderer
        form = self._form
        rendering = self._renderer.render(lowered, form.dtype if form.is_half else None, form.channels_last, self._kept)
        errors = rendering.wait()
        return list(rendering.tensors), errors

    def _on_own_stream(self) -> AbstractContextManager[Any]:
        if self._stream is None:
            return nullcontext()
        require("torch").cuda.set_device(self.device)  # a new thread would otherwise take memory on the first GPU
        return require("torch").cuda.stream(self._stream)

    def _wait_for_own_stream(self) -> None:
        if self._stream is not None:
            event = require("torch").cuda.Event(blocking=True)  # sleeps, where the default would spin on a core
            event.record(self._stream)
            event.synchronize()


class GpuFeeder:
    """Finishes results as they arrive."""

    def __init__(self, output: GpuOutput) -> None:
        self._output = output
        self._arrived: queue.SimpleQueue[tuple[Future[Result], Future[Result]] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name="fastvision-gpu", daemon=True) for _ in range(_THREADS)
        ]
        for thread in self._threads:
            thread.start()

    def feed(self, loaded: Future[Result]) -> Future[Result]:
        finished: Future[Result] = Future()
        arrived = self._arrived
        loaded.add_done_callback(lambda done: arrived.put((done, finished)))
        return finished

    def _serve(self) -> None:
        while entry := self._arrived.get():
            try:
                entry[1].set_result(self._output.finished(entry[0].result()))
            except BaseException as error:
                entry[1].set_exception(error)
            del entry  # or an idle thread would keep the batch's memory

    def stop(self) -> None:
        for _ in self._threads:
            self._arrived.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(GRACE_SECONDS)
