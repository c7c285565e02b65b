"""A Loader's arguments, checked. Its parts get these, never the Loader."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, Literal

from fastvision.checks import check_choice, check_whole
from fastvision.ranks import RankInfo

Output = Literal["torch", "numpy"]
OnError = Literal["raise", "skip", "drop"]
WorkerType = Literal["auto", "threads", "processes"]
MeanAndStd = tuple[float | Sequence[float], float | Sequence[float]]

_DTYPES = ("uint8", "float32", "float16", "bfloat16")


@dataclass
class SamplingOptions:
    """What decides the samples of each batch. Through `batch_sampler`, users may change two of them between passes."""

    dataset: Any
    is_iterable: bool
    batch_size: int | None
    shuffle: bool
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Iterable[Any]] | None
    drop_last: bool
    place: RankInfo | None  # from the arguments `rank` and `world_size`
    shards_itself: bool | None
    origin: str  # the line that made the loader, which tells it from others and is the same on all ranks

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size, 1)
        if self.shuffle and self.sampler is not None:
            raise ValueError("Pass shuffle=True or a sampler, not both: the sampler decides the order")
        if self.is_iterable and (self.shuffle or self.index_source is not None):
            raise ValueError("An iterable dataset has no indices: leave out shuffle, sampler and batch_sampler")

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def index_source(self) -> Iterable[Any] | None:
        """The user's batch sampler or sampler, if there is one."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler


@dataclass(frozen=True)
class WorkerOptions:
    """Who loads the samples, and what becomes of a bad one."""

    num_workers: int | None
    worker_type: WorkerType
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: BaseContext | str | None
    persistent_workers: bool
    prefetch_factor: int
    timeout: float
    on_error: OnError
    max_skipped: float | None

    def __post_init__(self) -> None:
        check_whole("num_workers", self.num_workers or 0, 0)
        check_whole("prefetch_factor", self.prefetch_factor, 1)
        check_choice("worker_type", self.worker_type, ("auto", "threads", "processes"))
        check_choice("on_error", self.on_error, ("raise", "skip", "drop"))
        if self.timeout < 0:
            raise ValueError(f"timeout={self.timeout}: give seconds, or 0 for no limit")
        if not 0 <= (self.max_skipped or 0) <= 1:
            raise ValueError(f"max_skipped={self.max_skipped}: give a share from 0 to 1")


@dataclass(frozen=True)
class OutputOptions:
    """What a batch looks like, and where it is delivered."""

    collate_fn: Callable[[Any], Any] | None
    output: Output | None
    dtype: str | None
    channels_last: bool
    normalize: MeanAndStd | None
    pin_memory: bool
    device: Any

    def __post_init__(self) -> None:
        check_choice("output", self.output, (None, "torch", "numpy"))
        if self.output == "numpy" and (self.pin_memory or self.is_for_gpu or self.dtype == "bfloat16"):
            raise ValueError("output='numpy' cannot be pinned, on a device, or bfloat16")
        if self.normalize is None:
            return
        if not isinstance(self.normalize, Sequence) or len(self.normalize) != 2:
            raise ValueError(f"normalize={self.normalize!r}: give the pair (mean, std)")
        if self.collate_fn or self.dtype == "uint8":
            raise ValueError("normalize is for the loader's own batches of floats: leave out collate_fn and uint8")

    @property
    def is_for_gpu(self) -> bool:
        return self.device is not None and not str(self.device).startswith("cpu")


def dtype_name(dtype: Any) -> str | None:
    """The name of one of torch's, NumPy's or TensorFlow's types."""
    if dtype is None:
        return None
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype={dtype!r}: use one of {', '.join(_DTYPES)}")
    return name


def stated_place(rank: int | None, world_size: int | None) -> RankInfo | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise ValueError(f"rank={rank}, world_size={world_size}: pass both, with 0 <= rank < world_size, or neither")
    return RankInfo(rank, world_size)
