"""The Loader."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Self

from fastvision import cores
from fastvision.checks import check_choice, check_whole
from fastvision.image.arena import MAX_SIZE
from fastvision.loaders import inspection
from fastvision.loaders.batching.collate import default_collate, default_convert
from fastvision.loaders.explain import explain
from fastvision.loaders.options import (
    MeanAndStd,
    OnError,
    Output,
    OutputOptions,
    SamplingOptions,
    WorkerOptions,
    WorkerType,
    dtype_name,
    stated_place,
)
from fastvision.loaders.passes import Batches
from fastvision.loaders.preparing import PassOptions
from fastvision.loaders.resources import Resources
from fastvision.loaders.sampling import samplers
from fastvision.loaders.sampling.progress import Progress
from fastvision.loaders.sampling.schedule import Deal, Schedule
from fastvision.loaders.sampling.seeds import Seed
from fastvision.loaders.sampling.views import OwnBatchSampler, OwnSampler
from fastvision.loaders.statistics import Recorder, Statistics
from fastvision.loaders.tf_data import to_tf_dataset
from fastvision.loaders.workers.planning import default_count

if TYPE_CHECKING:
    import torch

_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "shards_itself")


class Loader:
    """Batches from a dataset, like `torch.utils.data.DataLoader`'s, but faster, resumable and divided among ranks.

    It is not a DataLoader subclass, as Lightning would then shard it a second time. docs/loader.md lists every way in
    which it differs.

    Example:
        >>> loader = Loader(ImageFolder("data/train", transform), 256, shuffle=True, device="cuda")
        >>> for images, labels in loader:
        ...     train_step(images, labels)

    Args:
        dataset: Anything with `dataset[index]`, or an iterable dataset.
        batch_size: Samples in a batch, on each rank. None delivers single samples.
        shuffle: Whether each epoch has a new random order.
        sampler: Yields the indices to load, in the place of `shuffle`.
        batch_sampler: Yields each batch's indices, in the place of `batch_size`, `shuffle`, `sampler` and `drop_last`.
        num_workers: By default one for each CPU of this process's share of the machine. 0 loads in the caller.
        collate_fn: Makes a batch of a list of samples.
        pin_memory: Whether batches are in page-locked memory. `device` is faster.
        drop_last: Whether a last, short batch is left out.
        timeout: Seconds after which waiting for a batch is an error, or 0 for no limit.
        worker_init_fn: Is called with each worker's number before it loads.
        multiprocessing_context: How worker processes start. By default as the program has set, or else by fork.
        generator: A torch generator to draw the seed from. Each pass consumes it.
        prefetch_factor: How many batches each worker loads ahead; 2 by default.
        persistent_workers: Whether worker processes, and their copies of the dataset, last from epoch to epoch.
        pin_memory_device: Has no effect, as in torch.
        in_order: Has no effect: False permits any order, and gets the usual one.
        seed: Decides the order and the augmentations. By default it is drawn from the program's generator.
        rank: This process's number among `world_size`. The samples are then divided among the ranks.
        world_size: How many ranks read the loader. By default both are those of the job that the process is in.
        shards_itself: True if the dataset or sampler already gives only this rank's samples. False if it gives every
            rank the same ones, which the loader is to divide.
        worker_type: "threads" or "processes". "auto" uses threads only for pipelines without code of yours.
        output: "torch" or "numpy". By default batches are arrays if the samples hold arrays and no tensor.
        dtype: Of the images: uint8, float32, float16 or bfloat16.
        channels_last: Whether images have their channels innermost.
        normalize: The mean and standard deviation for samples that hold PIL images, which the loader then converts.
        device: A CUDA device on which images are decoded and transformed, and batches delivered.
        on_error: For a sample that fails to load: "raise", "skip" to load another in its place, or "drop".
        max_skipped: The share of samples that may fail. For "skip" it is by default 1%, or 10 if that is more.
        cache_mb: Keeps up to this many MiB of a deterministic dataset's samples.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: "torch.Generator | None" = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shards_itself: bool | None = None,
        worker_type: WorkerType = "auto",
        output: Output | None = None,
        dtype: "torch.dtype | type | str | None" = None,
        channels_last: bool = False,
        normalize: MeanAndStd | None = None,
        device: "torch.device | str | int | None" = None,
        on_error: OnError = "raise",
        max_skipped: float | None = None,
        cache_mb: int = 0,
    ) -> None:
        if batch_sampler is not None and (batch_size not in (1, None) or shuffle or sampler is not None or drop_last):
            raise ValueError("A batch_sampler makes the batches: leave out batch_size, shuffle, sampler and drop_last")
        if shards_itself is False and samplers.is_distributed(sampler if batch_sampler is None else batch_sampler):
            raise ValueError("shards_itself=False, but a DistributedSampler does divide the samples. Leave one out.")
        if inspection.is_ours(dataset):
            if getattr(dataset, "splits_by_rank", False) and (rank is not None or shards_itself is False):
                raise ValueError(
                    "This stream divides itself among the job's ranks. Leave out rank, world_size and shards_itself, "
                    "or pass split_by_rank=False to from_huggingface."
                )
            if shards_itself is None and rank is None:
                shards_itself = getattr(dataset, "shards_itself", None)
        self.is_iterable = inspection.is_iterable(dataset)
        self.dataset, self.drop_last, self.shards_itself = dataset, drop_last, shards_itself
        self.batch_size = batch_size if batch_sampler is None else None
        place, caller = stated_place(rank, world_size), sys._getframe(1)  # noqa: SLF001
        sampling = SamplingOptions(
            dataset,
            self.is_iterable,
            self.batch_size,
            bool(shuffle),
            sampler,
            batch_sampler,
            drop_last,
            place,
            shards_itself,
            origin=f"{caller.f_code.co_name}:{caller.f_lineno}",
        )
        self.collate_fn = collate_fn or (default_collate if sampling.is_batched else default_convert)
        self.worker_type, self.worker_init_fn = worker_type, worker_init_fn
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.prefetch_factor = 2 if prefetch_factor is None else prefetch_factor
        self.timeout, self.generator, self.in_order = timeout, generator, in_order
        self.output, self.dtype, self.channels_last = output, dtype_name(dtype), channels_last
        self.normalize, self.device = normalize, device
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.on_error, self.max_skipped, self.cache_mb = on_error, max_skipped, cache_mb
        self._num_workers = num_workers
        self._resources, self._recorder = Resources(), Recorder()
        self._schedule = Schedule(sampling, Progress(sampling, Seed(seed, generator)))
        self._pass_options()  # checks them

    def __class_getitem__(cls, _: Any) -> type:
        return cls

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_schedule" in vars(self):
            raise ValueError(
                f"{name} cannot be set on a Loader that has been made, as on a DataLoader. Make a new one."
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """Batches in an epoch, the same on every rank."""
        return self._schedule.step_count()

    def __iter__(self) -> Iterator[Any]:
        return Batches(self._pass_options(), self._resources, self._recorder)

    @property
    def sampler(self) -> Any:
        """The one that was given, or else one that shows this rank's indices in the next pass, and has `set_epoch`."""
        given = self._schedule.options.sampler
        return OwnSampler(self._schedule) if given is None else given

    @property
    def batch_sampler(self) -> Any:
        """The one that was given, or else one that shows the next pass's batches. None for `batch_size=None`."""
        options = self._schedule.options
        return options.batch_sampler if options.batch_size is None else OwnBatchSampler(self._schedule, self.sampler)

    @property
    def num_workers(self) -> int:
        """The number that was asked for, or else the default."""
        if self._num_workers is None:
            return default_count(self._schedule.options, self.worker_init_fn, cores.loader_plan()[1])
        return self._num_workers

    @num_workers.setter
    def num_workers(self, count: int | None) -> None:
        self._num_workers = count

    @property
    def statistics(self) -> Statistics:
        """Of the latest pass: its time, how long the consumer waited, and the samples that were skipped."""
        return self._recorder.statistics

    @property
    def batch_indices(self) -> list[Any]:
        """The dataset's indices in the latest batch."""
        return self._schedule.progress.batch_indices

    @property
    def batch_weight(self) -> float:
        """The latest batch's size, over the mean size of all ranks' batches at that step."""
        return self._schedule.progress.batch_weight

    def set_epoch(self, epoch: int, position: int | None = None) -> None:
        """Makes the next pass this epoch, and tells a sampler or stream that has a `set_epoch` of its own.

        Without it, each pass is the epoch after the one before.

        Args:
            epoch: Counted from 0.
            position: How many of the epoch's samples, over all ranks, to leave out as already seen. By default none,
                unless a loaded state is in the middle of this very epoch.
        """
        check_whole("position", position or 0, 0)
        self._schedule.progress.set_epoch(epoch, position)
        self._schedule.progress.link.set(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The point after the last batch delivered, as plain numbers and text. One rank's serves them all."""
        return self._schedule.progress.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from a state, on any number of ranks.

        Args:
            state: From `state_dict` of a loader on a dataset of the same length.
        """
        self._schedule.progress.load_state_dict(state)

    def for_rank(self, rank: int, world_size: int, deal: Deal = "samples") -> Self:
        """A view for a trainer that reads this loader on all of its ranks, so that an unshuffled one is divided too.

        The view shares this loader's epoch, position, seed and statistics. What the user has stated still holds.

        Args:
            rank: This process's number.
            world_size: The number of processes.
            deal: "samples" gives each rank batches of `batch_size`, "parts" its slice of each of one process's
                batches, and "batches" every nth of those, whole.
        """
        check_choice("deal", deal, ("samples", "parts", "batches"))
        place = stated_place(rank, world_size)
        assert place is not None
        return self._view(self._schedule.for_rank(place, deal))

    def with_device(self, device: "torch.device | str | int | None") -> Self:
        """A view that delivers on another device, and shares this loader's epoch, position, seed and statistics.

        Args:
            device: As for the constructor.
        """
        view = self._view(self._schedule)
        view.device = device
        return view

    def unshuffled(self) -> Self:
        """A loader like this one that reads the whole dataset in order, with epochs of its own."""
        options = self._schedule.options
        if options.batch_sampler is not None:
            raise ValueError("A batch_sampler decides the batches, so there is no unshuffled form. Pass batch_size.")
        stated = options.shards_itself if options.sampler is None else None
        options = replace(options, shuffle=False, sampler=None, shards_itself=stated)
        progress = Progress(options, Seed(self._schedule.progress.seed.settle(), None))
        return self._view(replace(self._schedule, options=options, progress=progress))

    def explain(self, samples: int = 32) -> str:
        """What was fused, what fell back and why, the time of each stage, and how the latest pass went.

        Args:
            samples: How many to follow. They are loaded in the calling thread.
        """
        check_whole("samples", samples, 1)
        return explain(self._pass_options(), self.statistics, samples)

    def to_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of these batches, with images as NHWC. Each iteration is a new epoch."""
        options = self._pass_options()
        if options.output.is_for_gpu or self.dtype == "bfloat16":
            raise ValueError("to_tf_dataset() gives NumPy's types on the CPU. Leave out device and dtype='bfloat16'.")
        output = replace(options.output, output="numpy", channels_last=True, pin_memory=False)
        return to_tf_dataset(replace(options, output=output), self._resources, self._recorder)

    def _view(self, schedule: Schedule) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self), _schedule=schedule)
        return view

    def _pass_options(self) -> PassOptions:
        check_whole("cache_mb", self.cache_mb, 0, MAX_SIZE >> 20)
        if self.is_iterable and (self.on_error != "raise" or self.cache_mb):
            raise ValueError("An iterable dataset has no indices: leave out on_error and cache_mb")
        workers = WorkerOptions(
            num_workers=self._num_workers,
            worker_type=self.worker_type,
            worker_init_fn=self.worker_init_fn,
            multiprocessing_context=self.multiprocessing_context,
            persistent_workers=self.persistent_workers,
            prefetch_factor=self.prefetch_factor,
            timeout=self.timeout,
            on_error=self.on_error,
            max_skipped=self.max_skipped,
        )
        output = OutputOptions(
            collate_fn=None if self.collate_fn in (default_collate, default_convert) else self.collate_fn,
            output=self.output,
            dtype=dtype_name(self.dtype),
            channels_last=self.channels_last,
            normalize=self.normalize,
            pin_memory=self.pin_memory,
            device=self.device,
        )
        return PassOptions(self._schedule, workers, output, self.cache_mb)
