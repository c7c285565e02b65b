"""Epoch metrics that count every sample of every rank once."""

from typing import Any

import torch


def reduce_exactly(strategy: Any) -> None:
    """For `sync_dist=True`. Lightning averages sample counts as integers, which truncates them when they differ."""
    reduce = strategy.reduce

    def reduce_as_float(tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        is_count = torch.is_tensor(tensor) and not tensor.is_floating_point() and reduce_op in ("mean", "avg")
        return reduce(tensor.float() if is_count else tensor, group, reduce_op)

    strategy.reduce = reduce_as_float


def merge_unsynchronised(trainer: Any) -> None:
    """Without `sync_dist`, each rank would report its own shard. Forcing it on would hang if their names differ."""
    own = {
        key: metric
        for key, metric in trainer._results.items()
        if metric.is_tensor and metric.meta.on_epoch and metric.meta.fx.endswith("_step") and not metric.has_reset
        if not (metric.meta.sync.should or metric.meta.sync.rank_zero_only)
    }
    states = {
        key: (float(metric.value), int(getattr(metric, "cumulated_batch_size", 0))) for key, metric in own.items()
    }
    gathered: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(gathered, states)
    for key, metric in own.items():
        values, counts = zip(*(states[key] for states in gathered if key in states), strict=True)
        merge: Any = max if metric.meta.is_max_reduction else min if metric.meta.is_min_reduction else sum
        metric.value, metric._computed = metric.value.new_tensor(merge(values)), None
        if metric.meta.is_mean_reduction:
            metric.cumulated_batch_size = metric.cumulated_batch_size.new_tensor(sum(counts))
