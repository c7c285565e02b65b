"""Recipes on PyTorch, with a stage of a ResNet in each process. The first loads the data; the last has the loss."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice, pairwise
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import distributed, nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from fastvision.ranks import RankInfo
from fastvision.recipes.engine import Batch
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.scores import Scores
from fastvision.recipes.suggestions import unknown
from fastvision.recipes.torch_training import State, TorchEngine


class _Stage(nn.Module):
    """Stages exchange NHWC, which is contiguous and yet the layout that convolutions are fastest in."""

    def __init__(self, layers: list[nn.Module], autocast: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__()
        self.layers, self.autocast = nn.Sequential(*layers), autocast

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with self.autocast():
            features = self.layers(features.permute(0, 3, 1, 2))
        return features.permute(0, 2, 3, 1).contiguous() if features.ndim == 4 else features


def _stages(model: nn.Module, splits: list[str]) -> list[list[nn.Module]]:
    """A ResNet's children run in order."""
    if not (hasattr(model, "layer1") and hasattr(model, "fc")):
        raise ValueError(f"pipeline_splits divides ResNets, but the model is a {type(model).__name__}")
    layers: list[nn.Module] = []
    starts: dict[str, int] = {}
    for name, child in model.named_children():
        if name.startswith("layer"):
            starts[name] = len(layers)
            for number, block in enumerate(child.children()):
                starts[f"{name}.{number}"] = len(layers)
                layers.append(block)
        elif name == "fc":
            layers += [nn.Flatten(), child]
        else:
            layers.append(child)
    for name in splits:
        if name not in starts:
            raise unknown("pipeline split", name, starts)
    cuts = [0, *(starts[name] for name in splits), len(layers)]
    if cuts != sorted(set(cuts)):
        raise ValueError(f"pipeline_splits={','.join(splits)}: name different layers, in the model's order")
    return [layers[start:end] for start, end in pairwise(cuts)]


def _mean_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits.float(), targets)


class Pipeline(TorchEngine):
    """One stage of a model that is divided among the processes.

    Args:
        fabric: This process's, launched.
        model: A ResNet, with the same weights in each process.
        schedule: The run's.
        class_count: The model's outputs.
    """

    def __init__(self, fabric: Fabric, model: nn.Module, schedule: Schedule, class_count: int) -> None:
        rank, count = fabric.global_rank, fabric.world_size
        stage = _Stage(_stages(model, schedule.config.pipeline_splits)[rank], fabric.autocast)
        super().__init__(fabric, model, stage, schedule, class_count)
        self.training_feed = self.validation_feed = None if rank else self.feed(RankInfo(0, 1))
        self._is_last = rank == count - 1
        self._training, self._inference = (
            ScheduleGPipe(PipelineStage(stage, rank, count, fabric.device), schedule.accumulation, loss)
            for loss in (_mean_loss, None)
        )

    def _gathered(self, micro_batches: Iterable[Batch]) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The first stage's input, and the targets. A short batch is filled with blank images and targets."""
        size, side, device = self.schedule.global_batch, self.config.image_size, self.fabric.device
        targets = torch.zeros(size, self.class_count, device=device)
        inputs = [torch.zeros(size, side, side, 3, device=device)] if self.fabric.is_global_zero else []
        start = 0
        for some_images, some_targets in map(self.on_device, micro_batches):
            rows = slice(start, start + len(some_images))
            inputs[0][rows] = some_images
            targets[rows] = some_targets
            start = rows.stop
        distributed.broadcast(targets, 0)
        return inputs, targets

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        self.seed(seed)
        inputs, targets = self._gathered(micro_batches)
        logits = self._training.step(*inputs, target=targets if self._is_last else None)
        if self._is_last:
            self.training_loss(logits.detach(), targets)
        self.step(learning_rate)

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> Scores:
        self.part.eval()
        scores = self.scores_of(self._outputs(iter(batches)))
        self.part.train()
        return scores

    def _outputs(self, batches: Iterator[Batch]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        while True:
            inputs, targets = self._gathered(islice(batches, self.schedule.accumulation))
            if not targets.any():
                return
            logits = self._inference.eval(*inputs)
            if self._is_last:
                yield logits, targets

    def whole_state(self) -> State | None:
        stages: list[Any] = [None] * self.fabric.world_size
        distributed.all_gather_object(stages, self.own_state())
        if not self.fabric.is_global_zero:
            return None
        return {kind: {name: value for stage in stages for name, value in stage[kind].items()} for kind in stages[0]}
