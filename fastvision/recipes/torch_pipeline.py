"""Recipes on PyTorch, with a stage of a ResNet in each process. The first loads the data; the last has the loss."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from fastvision.ranks import Place
from fastvision.recipes.config import unknown
from fastvision.recipes.engine import Batch, Totals
from fastvision.recipes.timing import Timing
from fastvision.recipes.torch_engine import TorchEngine, seed_torch


class _Stage(nn.Module):
    """Stages exchange NHWC, which is contiguous and yet the layout that convolutions are fastest in."""

    def __init__(self, layers: list[nn.Module], autocast: Any) -> None:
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
            starts |= {name: len(layers)} | {
                f"{name}.{block}": len(layers) + block for block in range(len(list(child.children())))
            }
        layers += child.children() if name.startswith("layer") else [nn.Flatten(), child] if name == "fc" else [child]
    if wrong := next((name for name in splits if name not in starts), None):
        raise unknown("pipeline split", wrong, starts)
    cuts = [0, *(starts[name] for name in splits), len(layers)]
    if cuts != sorted(set(cuts)):
        raise ValueError(f"pipeline_splits={','.join(splits)}: name different layers, in the model's order")
    return [layers[start:end] for start, end in pairwise(cuts)]


class Pipeline(TorchEngine):
    def __init__(self, model: nn.Module, timing: Timing, device: torch.device, classes: int) -> None:
        rank, count = distributed.get_rank(), distributed.get_world_size()
        own = _Stage(_stages(model, timing.config.pipeline_splits)[rank], lambda: self._autocast)
        super().__init__(model, own, timing, device)
        self.place, self._is_last, self._classes = None if rank else Place(0, 1), rank == count - 1, classes
        self._schedules = [
            ScheduleGPipe(PipelineStage(own, rank, count, device), timing.accumulation, loss)
            for loss in (self._mean_loss, None)
        ]

    def _mean_loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(logits.float(), targets)

    def _gathered(self, micro_batches: Iterable[Any]) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The first stage's input, and the targets. A short batch is filled with blank images and targets."""
        size, side = self._timing.global_batch, self._config.image_size
        targets = torch.zeros(size, self._classes, device=self._device)
        images = [torch.zeros(size, side, side, 3, device=self._device)] if self.place else []
        start = 0
        for part, part_targets in map(self.on_device, filter(None, micro_batches)):
            images[0][start : start + len(part)], targets[start : start + len(part)] = part, part_targets
            start += len(part)
        distributed.broadcast(targets, 0)
        return images, targets

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        seed_torch(seed, self._device)
        images, targets = self._gathered(micro_batches)
        logits = self._schedules[0].step(*images, target=targets if self._is_last else None)
        if self._is_last:
            self._loss(logits.detach(), targets)
        self._step(learning_rate)

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> Totals:
        self._own.eval()
        remaining = iter(batches)
        while True:
            images, targets = self._gathered(islice(remaining, self._timing.accumulation))
            if not targets.any():
                break
            logits = self._schedules[1].eval(*images)
            if self._is_last:
                self._loss(logits, targets)
        self._own.train()
        return self.totals()

    def _all_states(self) -> list[Any]:
        states: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(states, self._own_state())
        return states
