"""The loaders that Lightning gets in place of the user's, and the start of their epochs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils import data

from fastvision.datasets import VisionDataset
from fastvision.loaders import Loader, inspection
from fastvision.randomness import derive_seed
from fastvision.structures import leaves
from fastvision.train.lightning import internals
from fastvision.train.lightning.collectives import Collectives
from fastvision.train.lightning.sharding import ExactBatches, Purpose

_KEPT = "pin_memory", "timeout", "worker_init_fn", "prefetch_factor", "persistent_workers", "multiprocessing_context"
_TRANSFER_HOOKS = "on_before_batch_transfer", "transfer_batch_to_device"


class _Origin(NamedTuple):
    loader: Any  # the user's
    batches: ExactBatches | None = None


def _origin(loader: Any) -> _Origin:
    return getattr(loader, "__dict__", {}).get("fastvision_origin") or _Origin(loader)


def original(loader: Any) -> Any:
    """The user's loader from which a prepared one was made."""
    return _origin(loader).loader


def is_stream(loader: Any) -> bool:
    """Whether it is a DataLoader without indices."""
    return isinstance(loader, data.DataLoader) and isinstance(loader.dataset, data.IterableDataset)


def is_indexed(loader: Any) -> bool:
    """Whether it is a DataLoader with indices."""
    return isinstance(loader, data.DataLoader) and not is_stream(loader)


def is_divided(loader: Any) -> bool:
    """Whether a prepared loader is known to give each rank other samples."""
    return isinstance(loader, Loader) or _origin(loader).batches is not None or _has_distributed_sampler(loader)


def draw_worker_seed(loader: data.DataLoader) -> int:
    """The draw that `iter(loader)` makes."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator))


def _has_distributed_sampler(loader: Any) -> bool:
    holders = loader, getattr(loader, "batch_sampler", None)
    return any(isinstance(getattr(holder, "sampler", None), data.DistributedSampler) for holder in holders)


def _is_plainly_ordered(loader: data.DataLoader) -> bool:
    sampler: Any = loader.sampler
    return (
        type(sampler) in (data.SequentialSampler, data.RandomSampler)
        and len(sampler) == len(sampler.data_source)
        and sampler.data_source is loader.dataset
        and not getattr(sampler, "replacement", False)
        and loader.batch_size is not None
    )


def _is_wholly_ours(loader: Any) -> bool:
    """Then a Loader runs none of the user's code, and gives the same kind of batches faster."""
    return (
        type(loader) is data.DataLoader
        and is_indexed(loader)
        and _is_plainly_ordered(loader)
        and loader.batch_size != 1  # a Loader may join the samples that are left over
        and loader.collate_fn is data.default_collate
        and loader.worker_init_fn is None
        and all(isinstance(part, VisionDataset) for part in inspection.parts_of(loader.dataset))
        and not inspection.foreign_code(loader.dataset)
    )


def _as_loader(stock: data.DataLoader, seed: int, purpose: Purpose) -> Loader:
    order: dict[str, Any] = {"batch_size": stock.batch_size, "drop_last": stock.drop_last and purpose != "prediction"}
    if _is_plainly_ordered(stock):
        order["shuffle"] = type(stock.sampler) is data.RandomSampler
    elif stock.batch_size is None:
        order = {"batch_sampler": stock.batch_sampler, "shards_itself": _has_distributed_sampler(stock)}
    else:
        order |= {"sampler": stock.sampler, "shards_itself": _has_distributed_sampler(stock)}
    generator = getattr(stock.sampler, "generator", None) or stock.generator
    return Loader(
        stock.dataset,
        seed=seed if generator is None else None,
        generator=generator,
        num_workers=stock.num_workers or (None if _is_wholly_ours(stock) else 0),
        collate_fn=None if stock.collate_fn is data.default_collate else stock.collate_fn,
        output="torch",
        **order,
        **{name: getattr(stock, name) for name in _KEPT},
    )


class Loaders:
    """Prepares the loaders of one action on one rank.

    Args:
        trainer: The running trainer.
        collectives: Its ranks.
        seed: From which each Loader that stands in for a DataLoader derives its own.

    Attributes:
        order_state: With several ranks, samplers draw from this state of torch's generator. It goes the way that the
            real one would go in one process, while that stays as it is under Lightning's DDP.
        replaces_all: Whether training continues a run of release 0.1, in which every DataLoader became a Loader.
    """

    def __init__(self, trainer: Any, collectives: Collectives, seed: int) -> None:
        self.seed = seed
        self.order_state: torch.Tensor | None = None
        self.replaces_all = False
        self._trainer, self._collectives = trainer, collectives
        self._overfits = trainer.overfit_batches > 0 and trainer.state.fn == "fit"
        self._prepared_count = 0
        self._started: set[ExactBatches] = set()
        self._fetched_weight = 1.0

    def set_up(self, set_up: Callable[[], None]) -> None:
        """Stands in for a loop's `setup_data`, which would refuse a Loader for `overfit_batches`."""
        trainer, self._prepared_count = self._trainer, 0
        overfit_batches, trainer.overfit_batches = trainer.overfit_batches, 0
        try:
            set_up()
        finally:
            trainer.overfit_batches = overfit_batches
        if trainer.predicting and trainer.world_size > 1:
            # A rank without batches would skip the hooks in which the others may wait for it.
            counts = trainer.predict_loop.max_batches
            if self._collectives.on_any_rank(any(counts))[0] and not any(counts):
                counts[0] = 1

    def prepare(self, stock_prepare: Callable[..., Any], loader: Any, shuffle: bool, mode: Any) -> Any:
        """Stands in for Lightning's preparation of one loader, which `stock_prepare` does."""
        trainer = self._trainer
        purpose: Purpose = "training" if mode == "train" else "prediction" if mode == "predict" else "evaluation"
        loader = own = original(loader)  # a user's CombinedLoader keeps what an earlier action prepared
        self._prepared_count += 1
        if self._overfits and isinstance(loader, data.DataLoader):
            loader = internals.without_shuffling(trainer, loader, mode)
        may_shard, batches = internals.shards_loaders(trainer), None
        was_replaced = self.replaces_all and purpose == "training" and type(loader) is data.DataLoader
        if may_shard and (_is_wholly_ours(loader) or (was_replaced and is_indexed(loader) and loader.batch_sampler)):
            loader = _as_loader(loader, derive_seed(self.seed, purpose == "training", self._prepared_count), purpose)
        if isinstance(loader, Loader):
            loader = self._view_of(loader, purpose)
        elif may_shard and self._needs_our_batches(loader, purpose):
            batches = ExactBatches(loader, purpose, trainer.global_rank, trainer.world_size)
            if (sharded := self._with_batches(loader, batches, purpose)) is None:
                return stock_prepare(loader, shuffle, mode)
            loader = sharded
        else:
            return stock_prepare(loader, shuffle, mode)
        if loader is not own:
            vars(loader)["fastvision_origin"] = _Origin(own, batches)
        return loader

    def _needs_our_batches(self, loader: Any, purpose: Purpose) -> bool:
        if not is_indexed(loader) or _has_distributed_sampler(loader):
            return False
        if self._trainer.world_size == 1:  # to predict, Lightning would rebuild it, and fail on positional arguments
            return purpose == "prediction" and type(loader) is data.DataLoader and _is_plainly_ordered(loader)
        parts = loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)
        return all(part is None or isinstance(part, Sized) for part in parts)  # Lightning refuses an endless one

    def _view_of(self, loader: Loader, purpose: Purpose) -> Loader:
        trainer, device = self._trainer, self._trainer.strategy.root_device
        if self._overfits:
            loader = loader.unshuffled()
        if trainer.world_size > 1:
            deal: Any = "batches" if purpose == "prediction" and not loader.is_iterable else "samples"
            loader = loader.for_rank(trainer.global_rank, trainer.world_size, deal)
        if device.type == "cuda" and loader.device is None and loader.output != "numpy" and not self._moves_batches():
            loader = loader.with_device(device)
        return loader

    def _moves_batches(self) -> bool:
        """Whether the user has hooks that expect a batch on the CPU."""
        trainer = self._trainer
        stock = trainer.package.lightning.LightningModule
        holders = [holder for holder in (trainer.lightning_module, trainer.datamodule) if holder is not None]
        return any(
            getattr(getattr(holder, name), "__func__", None) is not getattr(stock, name)
            for holder in holders
            for name in _TRANSFER_HOOKS
        )

    def _with_batches(self, loader: data.DataLoader, batches: ExactBatches, purpose: Purpose) -> Any:
        """None for a subclass that makes a batch sampler of its own, which only Lightning's way can divide."""
        is_batched = loader.batch_sampler is not None
        if type(loader) is not data.DataLoader and (loader.batch_size is not None or not is_batched):
            if is_batched and type(loader.batch_sampler) is not data.BatchSampler:
                return None
            loader = internals.rebuilt_with(self._trainer, loader, batches.sampler)
        attributes: dict[str, Any] = {"sampler": batches.sampler}
        if is_batched and purpose == "prediction":
            attributes["batch_sampler"] = internals.recording_indices(self._trainer, batches)
        elif is_batched:
            attributes["batch_sampler"] = batches
        if loader.generator is not None:
            attributes["generator"] = torch.Generator()  # `draw` uses the user's, and seeds this one from it
        sharded = internals.copied_with(loader, **attributes)
        if purpose == "prediction":
            batches.sampler.set_epoch(self.epoch)
            self._draw_one(sharded, _Origin(loader, batches))
        return sharded

    @property
    def epoch(self) -> int:
        """The one that Lightning gives to samplers."""
        return self._trainer.fit_loop.epoch_progress.current.processed

    def draw(self, loaders: list[Any]) -> None:
        """Settles the order of the next pass over each DataLoader that we divide. All ranks call it together."""
        for loader in loaders:
            origin = _origin(loader)
            if origin.batches is not None:
                origin.batches.sampler.set_epoch(self.epoch)
                self._draw_one(loader, origin)

    def forget_workers(self) -> None:
        """Makes the next `draw` that of loaders whose persistent workers have yet to start."""
        self._started.clear()

    def _draw_one(self, loader: data.DataLoader, origin: _Origin) -> None:
        assert origin.batches is not None
        with self._order_generator():
            if not (loader.persistent_workers and origin.batches in self._started):
                worker_seed = draw_worker_seed(origin.loader)
                if loader.generator is not None:
                    loader.generator.manual_seed(worker_seed)
            self._started.add(origin.batches)
            origin.batches.draw(self._collectives)

    @contextmanager
    def _order_generator(self) -> Iterator[None]:
        with torch.random.fork_rng([]):
            if self.order_state is not None:
                torch.set_rng_state(self.order_state)
            yield
            if not self._trainer.sanity_checking:
                self.order_state = torch.get_rng_state()

    def set_epoch(self, loaders: list[Any], from_start: bool = True) -> None:
        """Tells the epoch to each Loader with indices, which may hide the sampler that Lightning tells."""
        for loader in loaders:
            if isinstance(loader, Loader) and not loader.is_iterable:
                loader.set_epoch(self.epoch, 0 if from_start else None)

    def start_evaluation(self, start: Callable[[], None]) -> None:
        """Stands in for the call in which an evaluation loop starts its loaders."""
        loaders = internals.loaders_started_by(start)
        if self._trainer.state.fn == "fit":
            self.set_epoch(loaders)
        self.draw(loaders)
        start()

    def note_fetched(self) -> None:
        """For a training loader without a length, of which Lightning is always one batch ahead."""
        self._fetched_weight = getattr(internals.training_loaders(self._trainer)[0], "batch_weight", 1.0)

    def training_weight(self, batch_index: int) -> float:
        """The share of this rank's batch in the step, over an equal share. Call it once for each batch."""
        loader, *others = internals.training_loaders(self._trainer)
        if batches := not others and _origin(loader).batches:
            return batches.weights[batch_index]
        if others or not isinstance(loader, Loader):
            return 1.0
        earlier = self._fetched_weight
        self.note_fetched()
        return earlier if self._trainer.num_training_batches == float("inf") else self._fetched_weight

    def sample_count(self, batch: Any, batch_index: int, loader_index: int) -> int:
        """Of the batch that has just started."""
        loader = internals.active_loaders(self._trainer)[loader_index]
        batches = _origin(loader).batches
        if batches is not None and batch_index < len(batches.sizes):
            return batches.sizes[batch_index] if batches.weights[batch_index] else 0
        if isinstance(loader, Loader) and not loader.is_iterable:
            return len(loader.batch_indices)
        return next((len(leaf) for leaf in leaves(batch) if getattr(leaf, "ndim", 0)), 1)

    @staticmethod
    def predicted_indices(stock_indices: Callable[[Any], Any], loader: Any) -> Any:
        """Stands in for Lightning's look-up of each batch's indices, of which it then takes the latest."""
        if isinstance(loader, Loader) and not loader.is_iterable:
            indices = list(loader.batch_indices)
            return defaultdict(lambda: indices, {0: indices})
        return stock_indices(loader)
