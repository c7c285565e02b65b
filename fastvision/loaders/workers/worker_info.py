"""What `torch.utils.data.get_worker_info()` says in a worker process. torch has no public way to set it."""

import functools
from dataclasses import dataclass
from typing import Any

from fastvision.frameworks import loaded, require


@dataclass
class _Worker:
    number: int = 0
    count: int = 1
    dataset: Any = None
    was_asked: bool = False  # which worker it is, or how many there are


_worker = _Worker()


def begin_worker(number: int, count: int, seed: int, dataset: Any) -> None:
    _worker.number, _worker.count, _worker.dataset = number, count, dataset
    _publish(count, seed)


def begin_stream(readers: int | None, seed: int) -> None:
    """Without `readers`, the stream's first batch is to show whether it divides itself among the workers."""
    _worker.was_asked = False
    _publish(readers or _worker.count, seed, is_watched=readers is None)


def settle_readers() -> int:
    """All workers if the stream has asked, as under DataLoader. Otherwise one, as it is told if it asks later."""
    readers = _worker.count if _worker.was_asked else 1
    if loaded("torch") and (info := require("torch.utils.data").get_worker_info()):
        _publish(readers, info.seed - _worker.number)
    return readers


def _publish(count: int, seed: int, is_watched: bool = False) -> None:
    if loaded("torch"):
        module = require("torch.utils.data._utils.worker")
        kind = _watched(module.WorkerInfo) if is_watched else module.WorkerInfo
        number = _worker.number
        info = kind(id=number, num_workers=count, seed=seed + number, dataset=_worker.dataset)
        module._worker_info = info  # noqa: SLF001


@functools.cache
def _watched(base: type) -> type:
    class WorkerInfo(base):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name in ("id", "num_workers", "seed"):
                _worker.was_asked = True
            return super().__getattribute__(name)

    return WorkerInfo
