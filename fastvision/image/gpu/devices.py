"""Where the kernels run: on a GPU's stream, or as loops on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from fastvision.frameworks import require
from fastvision.image import _native
from fastvision.image.gpu import cuda

if TYPE_CHECKING:
    import torch

Launch: TypeAlias = tuple[int, int, bytes]  # a kernel's number, its blocks of threads, and its argument


class Device(Protocol):
    """A queue of work, which runs in order."""

    @property
    def stream(self) -> "torch.cuda.Stream | None":
        """The queue as torch knows it, if it does."""

    def queueing(self) -> AbstractContextManager[object]:
        """Inside this, torch's allocations and copies belong to the queue."""

    def launch(self, launches: list[Launch]) -> None:
        """Queues `launches`."""

    def fetch(self, tensor: "torch.Tensor") -> Callable[[], np.ndarray]:
        """Queues a copy of `tensor` to the host. The result waits for it, and so for all that was queued before."""


class Cuda:
    """A `Device` with a stream of its own on the GPU `device`. Raises UnavailableError if the kernels cannot run."""

    def __init__(self, device: "torch.device") -> None:
        self._torch = require("torch")
        self.stream = self._torch.cuda.Stream(device, priority=-1)  # or a step's long kernels would hold up the next
        self._launch = cuda.launcher(self.stream)

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """See `Device`."""
        # Without the first, a new thread would go back to the first GPU afterwards, and take memory there.
        with self._torch.cuda.device(self.stream.device), self._torch.cuda.stream(self.stream):
            yield

    def launch(self, launches: list[Launch]) -> None:
        """See `Device`."""
        self._launch(launches)

    def fetch(self, tensor: "torch.Tensor") -> Callable[[], np.ndarray]:
        """See `Device`."""
        copy = tensor.to("cpu", non_blocking=True)
        done = self._torch.cuda.Event(blocking=True)  # which sleeps, and leaves the core to the workers
        done.record(self.stream)

        def wait() -> np.ndarray:
            done.synchronize()
            return copy.numpy()

        return wait


class Loops:
    """A `Device` that runs the kernels' own text on the CPU, at once. It is for checking, and slow."""

    stream = None

    def queueing(self) -> AbstractContextManager[object]:
        """See `Device`."""
        return nullcontext()

    def launch(self, launches: list[Launch]) -> None:
        """See `Device`."""
        for launch in launches:
            _native.run_as_loops(*launch)

    def fetch(self, tensor: "torch.Tensor") -> Callable[[], np.ndarray]:
        """See `Device`."""
        return tensor.numpy().copy().view
