"""The Loader."""

import copy
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from fastvision.checks import check_choice, check_whole
from fastvision.frameworks import loaded, require
from fastvision.image.arena import MAX_SIZE, Arena
from fastvision.loaders.columns import Habits
from fastvision.loaders.explain import explain
from fastvision.loaders.formats import BatchFormat, Output, dtype_name
from fastvision.loaders.passes import Batches, Statistics
from fastvision.loaders.pool import shared_pool
from fastvision.loaders.processes import Processes
from fastvision.loaders.schedule import Progress, Schedule
from fastvision.loaders.slabs import Slabs
from fastvision.loaders.tf_data import to_tf_dataset
from fastvision.ranks import Place

_STATE_VERSION = 1


class Loader:
    """Batches from a dataset, like `torch.utils.data.DataLoader`'s. See docs/loader.md.

    It is not a DataLoader subclass, as Lightning would then shard it a second time.
    """

    batch_sampler = None  # Lightning looks for one wherever there is a `sampler`

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        *,
        num_workers: int | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        generator: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        pin_memory_device: str = "",
        in_order: bool = True,
        worker_type: Literal["auto", "threads", "processes"] = "auto",
        output: Output | None = None,
        dtype: Any = None,
        channels_last: bool = False,
        device: Any = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float | None = None,
        cache_mb: int = 0,
        shards_itself: bool | None = None,
    ) -> None:
        """`in_order=False` permits any order, and gets the usual one. torch ignores `pin_memory_device` too."""
        self.is_iterable, self.is_batched = _is_iterable(dataset), batch_size is not None
        batch_size = 1 if batch_size is None else batch_size
        check_whole("batch_size", batch_size, 1)
        check_whole("num_workers", num_workers or 0, 0)
        check_whole("prefetch_factor", 1 if prefetch_factor is None else prefetch_factor, 1)
        check_whole("cache_mb", cache_mb, 0, MAX_SIZE >> 20)
        check_choice("worker_type", worker_type, ("auto", "threads", "processes"))
        check_choice("output", output, (None, "torch", "numpy"))
        check_choice("on_error", on_error, ("raise", "skip"))
        self.dtype, self.device = dtype and dtype_name(dtype), None if str(device) == "cpu" else device
        has_sampler = sampler is not None or batch_sampler is not None
        conflicts = {
            f"timeout={timeout}: give seconds, or 0 for no limit": timeout < 0,
            f"max_skipped={max_skipped}: give a share from 0 to 1": not 0 <= (max_skipped or 0) <= 1,
            "Pass shuffle=True or a sampler, not both: the sampler decides the order": shuffle and sampler is not None,
            "A batch_sampler makes the batches: leave out batch_size, shuffle, sampler and drop_last": (
                batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last)
            ),
            "An iterable dataset has no indices: leave out shuffle, the samplers, on_error and cache_mb": (
                self.is_iterable and (shuffle or has_sampler or on_error == "skip" or cache_mb)
            ),
            "shards_itself is for iterable datasets": shards_itself is not None and not self.is_iterable,
            "output='numpy' cannot be pinned, on a device, or bfloat16": (
                output == "numpy" and (pin_memory or self.device is not None or self.dtype == "bfloat16")
            ),
        }
        if message := next(filter(conflicts.get, conflicts), None):
            raise ValueError(message)
        if seed is None and generator is not None:
            seed = generator.initial_seed()

        self.dataset = dataset
        self.collate_fn = collate_fn
        self.drop_last = drop_last
        self.shards_itself = shards_itself
        self.batch_size = None if batch_sampler is not None else int(batch_size)
        self.num_workers, self.worker_type, self.worker_init_fn = num_workers, worker_type, worker_init_fn
        self.persistent_workers, self.multiprocessing_context = persistent_workers, multiprocessing_context
        self.prefetch_factor, self.timeout, self.cache_mb = prefetch_factor or 2, timeout, cache_mb
        self.output, self.channels_last, self.pin_memory = output, channels_last, pin_memory
        self.on_error, self.max_skipped = on_error, max_skipped
        self.sampler = Schedule(
            dataset,
            self.batch_size,
            bool(shuffle),
            sampler if batch_sampler is None else batch_sampler,
            drop_last or getattr(batch_sampler, "drop_last", False),
            None if seed is None else int(seed) % 2**63,
            _place(rank, world_size),
            bool(shards_itself),
        )
        self.statistics = Statistics()
        # Held from pass to pass, so that later ones find warm memory.
        self._habits, self._pool, self._slabs = Habits(), shared_pool(), Slabs()
        self._arena: Arena | None = None
        self._idle: tuple[int, Processes, weakref.finalize] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arena": None, "_idle": None}

    def __len__(self) -> int:
        """Batches in an epoch, the same on every rank."""
        return self.sampler.step_count()

    def __iter__(self) -> Iterator[Any]:
        return Batches(self, self._batch_format())

    def set_epoch(self, epoch: int, position: int | None = None) -> None:
        """Makes the next pass this epoch. Without it, each pass is the epoch after the one before.

        Args:
            epoch: Counted from 0.
            position: How many samples of the epoch, over all ranks, to leave out as already seen.
        """
        self.sampler.set_epoch(epoch)
        if position is not None:
            self.sampler.resume(self.sampler.seed, Progress(epoch, position))

    def for_rank(
        self, rank: int, world_size: int, deal: Literal["samples", "parts", "batches"] = "samples"
    ) -> "Loader":
        """This loader as one of several ranks reads it, for a trainer that iterates it on all of them.

        Args:
            rank: This process's number.
            world_size: The number of processes.
            deal: "samples" gives each rank batches of `batch_size`, "parts" its part of each of one process's batches,
                and "batches" every nth of those, whole.
        """
        place = Place(rank, world_size)
        if deal == "samples":
            return self
        return self._on(self.sampler.split_for(place) if deal == "parts" else self.sampler.every_nth_for(place))

    @property
    def batch_weight(self) -> float:
        """The latest batch's size, over the mean size of all ranks' batches at that step."""
        return self.sampler.weight

    @property
    def batch_indices(self) -> list[Any]:
        """The dataset's indices in the latest batch."""
        return self.sampler.indices

    def state_dict(self) -> dict[str, int]:
        """The point after the last batch delivered, the same on every rank."""
        return {"version": _STATE_VERSION, "seed": self.sampler.seed, **self.sampler.delivered._asdict()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass continue from `state`, on any number of ranks."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError(f"{state!r} is not from Loader.state_dict(), or is from a newer fastvision")
        self.sampler.resume(state["seed"], Progress(state["epoch"], state["position"]))

    def explain(self, samples: int = 32) -> str:
        """What was fused, what fell back and why, the time of each stage, and how the latest pass went.

        It loads a few samples in the calling thread.
        """
        check_whole("samples", samples, 1)
        return explain(self, samples)

    def to_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of these batches, with images as NHWC. Each iteration is a new epoch."""
        return to_tf_dataset(self)

    def _on(self, schedule: Schedule) -> "Loader":
        other = copy.copy(self)
        other.sampler = schedule
        return other

    def _batch_format(self) -> BatchFormat:
        pin_for = None
        if self.pin_memory and require("torch").accelerator.is_available():
            pin_for = require("torch").accelerator.current_device_index()
        elif self.pin_memory:
            warnings.warn("pin_memory=True has no effect, as there is no accelerator.", stacklevel=3)
        needs_torch = self.pin_memory or self.dtype == "bfloat16"
        return BatchFormat(self.output or ("torch" if needs_torch else None), self.dtype, self.channels_last, pin_for)

    def _cache(self) -> Arena:
        self._arena = self._arena or Arena.create(self.cache_mb << 20)
        return self._arena

    def _keep_workers(self, workers: Processes) -> None:
        if other := self._take_workers():
            other.stop()
        self._idle = os.getpid(), workers, weakref.finalize(self, workers.stop)

    def _take_workers(self) -> Processes | None:
        idle, self._idle = self._idle, None
        return idle[1] if idle and idle[2].detach() and idle[0] == os.getpid() else None


def _is_iterable(dataset: Any) -> bool:
    data = loaded("torch.utils.data")
    if (data and isinstance(dataset, data.IterableDataset)) or type(dataset).__name__ == "IterableDataset":
        return True
    if isinstance(dataset, Iterator) or not (hasattr(dataset, "__getitem__") or isinstance(dataset, Iterable)):
        raise TypeError(
            f"dataset must support dataset[index], or iter() in every epoch; a {type(dataset).__name__} does not"
        )
    return not hasattr(dataset, "__getitem__")


def _place(rank: int | None, world_size: int | None) -> Place | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise ValueError(f"rank={rank}, world_size={world_size}: pass both, with 0 <= rank < world_size, or neither")
    return Place(rank, world_size)
