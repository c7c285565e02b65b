"""Exchanges between ranks, and Lightning's collectives for ranks whose shares of the data differ."""

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed

from fastvision.train.lightning import internals
from fastvision.train.lightning.meeting import Meeting

_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "mean": torch.mean,
    "avg": torch.mean,
    "sum": torch.sum,
    "min": torch.amin,
    "max": torch.amax,
    "product": torch.prod,
}
_KEPT_WORKS = 16


class Collectives:
    """Our own exchanges stay on the CPU, so that none of them waits for a GPU.

    Args:
        trainer: The trainer whose ranks take part.

    Attributes:
        meeting: A quicker way for flags, where the ranks share memory.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.meeting: Meeting | None = None
        self._group: Any = None
        self._works: deque[Any] = deque(maxlen=_KEPT_WORKS)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"meeting": None, "_group": None, "_works": deque(maxlen=_KEPT_WORKS)}

    def connect(self) -> None:
        """For all ranks, once the default process group exists."""
        if distributed.get_backend() != "gloo":
            self._group = distributed.new_group(backend="gloo")

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`."""
        if self._trainer.world_size == 1:
            return [value]
        own = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        sizes = [int(size) for size in self._gather_alike(torch.tensor([len(own)], device="cpu"))]
        parts = self._gather_alike(torch.nn.functional.pad(own, (0, max(sizes) - len(own))))
        return [pickle.loads(part.numpy().data) for part in parts]

    def _gather_alike(self, own: torch.Tensor) -> list[torch.Tensor]:
        parts = [torch.empty_like(own) for _ in range(self._trainer.world_size)]
        self._wait(distributed.all_gather(parts, own, self._group, async_op=True))
        return parts

    def _wait(self, work: Any) -> None:
        """Keeps the work for a while, or gloo's thread would enter Python to free its tensors.

        In Python 3.11 a loader's worker that is forked at that moment inherits the interpreter's lock, and hangs.
        """
        self._works.append(work)
        work.wait()

    def alone(self, value: Any) -> list[Any]:
        """What `gather` gives where the other ranks cannot be asked: None for each of them."""
        return [value if rank == self._trainer.global_rank else None for rank in range(self._trainer.world_size)]

    def broadcast(self, value: Any) -> Any:
        """Rank 0's `value`."""
        if self._trainer.world_size == 1:
            return value
        is_source = self._trainer.global_rank == 0
        content = bytearray(pickle.dumps(value if is_source else None))
        size = torch.tensor([len(content)], device="cpu")
        self._wait(distributed.broadcast(size, 0, self._group, async_op=True))
        content = content.ljust(int(size))
        self._wait(distributed.broadcast(torch.frombuffer(content, dtype=torch.uint8), 0, self._group, async_op=True))
        return value if is_source else pickle.loads(content)

    def on_any_rank(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has set it."""
        if self.meeting:
            return self.meeting.meet(*flags)
        counts = torch.tensor(flags, dtype=torch.int32, device="cpu")
        self._wait(distributed.all_reduce(counts, group=self._group, async_op=True))
        return [count > 0 for count in counts.tolist()]

    def all_gather(
        self, gather: Callable[..., torch.Tensor], tensor: torch.Tensor, group: Any = None, sync_grads: bool = False
    ) -> torch.Tensor:
        """Stands in for the strategy's `gather`. Shorter tensors are filled up as Lightning's sampler would have."""
        if group not in (None, distributed.group.WORLD):
            return gather(tensor, group, sync_grads)
        shapes = self.gather(tuple(tensor.shape))
        present = [shape for shape in shapes if shape is not None]
        if len({(len(shape), shape[1:]) for shape in present}) > 1:
            raise ValueError(
                f"all_gather got tensors of the shapes {present} from the ranks. Only their first dimension may differ."
            )
        if all(shape == shapes[0] for shape in shapes):
            return gather(tensor, group, sync_grads)
        if None in shapes:
            parts = self._from_busy_ranks(tensor)
            if not tensor.ndim:
                return _filled([None if part is None else part[None] for part in parts])[:, 0]
            return _filled(parts)
        padding = tensor.new_zeros(max(shape[0] for shape in shapes) - len(tensor), *tensor.shape[1:])
        padded = gather(torch.cat([tensor, padding]), group, sync_grads)
        return _filled([rows[: shape[0]] for rows, shape in zip(padded, shapes, strict=True)])

    def reduce(self, reduce: Callable[..., Any], tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        """Stands in for the strategy's `reduce`, which truncates a mean of sample counts, as they are integers."""
        if not torch.is_tensor(tensor):
            return tensor
        if not tensor.is_floating_point() and reduce_op in ("mean", "avg"):
            tensor = tensor.float()
        is_of_all = group in (None, distributed.group.WORLD)
        if is_of_all and internals.is_in_evaluation_batches(self._trainer) and None in self.gather(True):
            name = "sum" if reduce_op is None else getattr(reduce_op, "name", reduce_op)
            parts = [part for part in self._from_busy_ranks(tensor) if part is not None]
            return _REDUCTIONS[name.lower()](torch.stack(parts), 0)
        return reduce(tensor, group, reduce_op)

    def wait_for_longer_shares(self) -> None:
        """For a rank at the end of an evaluation loader. It answers the collectives of those that have steps left."""
        while any(answer is not None for answer in self.gather(None)):
            self.gather(None)

    def _from_busy_ranks(self, tensor: torch.Tensor) -> list[torch.Tensor | None]:
        return [None if part is None else part.to(tensor.device) for part in self.gather(tensor.detach().cpu())]


def _filled(parts: list[torch.Tensor | None]) -> torch.Tensor:
    """Stacks the ranks' rows. Gaps get the first rows again, in the order in which samples are dealt."""
    lengths = torch.tensor([0 if part is None else len(part) for part in parts], device="cpu")
    places = torch.arange(int(lengths.max()), device="cpu")[:, None]
    rows, is_real = places + lengths.cumsum(0) - lengths, places < lengths  # both are (place, rank)
    real = rows[is_real]
    rows[~is_real] = real[torch.arange(rows.numel() - len(real), device="cpu") % len(real)]
    return torch.cat([part for part in parts if part is not None])[rows.T]
