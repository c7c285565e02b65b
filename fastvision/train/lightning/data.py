"""The loaders that Lightning gets."""

from typing import Any

from torch.utils import data

from fastvision.loaders import Loader, inspection


def as_loader(stock: Any, seed: int) -> Any:
    """A plain DataLoader as a Loader, which pads no shard and can resume. Anything else stays as it is."""
    if (
        type(stock) is not data.DataLoader
        or isinstance(stock.dataset, data.IterableDataset)
        or stock.batch_sampler is None
    ):
        return stock
    sampler: Any = stock.sampler
    is_whole = getattr(sampler, "data_source", None) is stock.dataset and len(sampler) == len(stock.dataset)
    order: dict[str, Any] = {"batch_size": stock.batch_size, "drop_last": stock.drop_last}
    if stock.batch_size is None:
        order = {"batch_sampler": stock.batch_sampler}
    elif (
        is_whole
        and type(sampler) in (data.SequentialSampler, data.RandomSampler)
        and not getattr(sampler, "replacement", False)
    ):
        order["shuffle"] = type(sampler) is data.RandomSampler
    else:
        order["sampler"] = sampler
    is_ours = stock.collate_fn is data.default_collate and not inspection.foreign_code(stock.dataset)
    has_batch_reads = any(hasattr(part, "__getitems__") for part in inspection.parts_of(stock.dataset))
    if has_batch_reads and not hasattr(stock.dataset, "features"):
        return stock  # its collate_fn may expect what `__getitems__` returns
    kept = "pin_memory", "timeout", "worker_init_fn", "prefetch_factor", "persistent_workers", "multiprocessing_context"
    return Loader(
        stock.dataset,
        seed=seed if stock.generator is None else stock.generator.initial_seed(),
        num_workers=None if is_ours and not stock.num_workers else stock.num_workers,
        collate_fn=None if stock.collate_fn is data.default_collate else stock.collate_fn,
        output="torch",
        **order,
        **{name: getattr(stock, name) for name in kept},
    )


def loaders_of(trainer: Any) -> list[Any]:
    """For training, in the order of their states in a checkpoint."""
    return trainer.fit_loop._combined_loader.flattened
