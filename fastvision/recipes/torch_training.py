"""Training steps and checkpoints on PyTorch."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import nn

from fastvision.ranks import RankInfo
from fastvision.recipes import torch_models
from fastvision.recipes.engine import Batch, Engine, Feed, Totals
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.scores import Scores
from fastvision.saving import write_whole

State = dict[str, dict[str, Any]]  # "model" and "optimizer", each by the weights' names


class TorchEngine(Engine):
    """What replicas and the stages of a pipeline share.

    Args:
        fabric: This process's, launched.
        model: All of it.
        part: What this process trains of it.
        schedule: The run's.
        class_count: The model's outputs.
    """

    def __init__(self, fabric: Fabric, model: nn.Module, part: nn.Module, schedule: Schedule, class_count: int) -> None:
        self.fabric, self.model, self.part = fabric, model, part.to(fabric.device)
        self.schedule, self.config, self.class_count = schedule, schedule.config, class_count
        self._totals = torch.zeros(len(Totals._fields), dtype=torch.float64, device=fabric.device)
        # Biases and normalisation layers do not decay.
        self._decaying = [weight for weight in part.parameters() if weight.ndim > 1]
        groups: list[dict[str, Any]] = [
            {"params": self._decaying, "weight_decay": self.config.l2_regularization},
            {"params": [weight for weight in part.parameters() if weight.ndim <= 1]},
        ]
        # With a fused step, loss scaling does not wait for the GPU.
        options: dict[str, Any] = {"fused": True} if fabric.device.type == "cuda" else {"foreach": True}
        if self.config.optimizer == "sgd":
            self._optimizer: torch.optim.Optimizer = torch.optim.SGD(groups, momentum=self.config.momentum, **options)
        else:
            self._optimizer = torch.optim.Adam(groups, betas=(self.config.momentum, 0.999), **options)
        self._scaled_optimizer: Any = fabric.setup_optimizers(self._optimizer)

    def feed(self, place: RankInfo) -> Feed:
        """Micro-batches that are decoded on this process's GPU, if it has one.

        Args:
            place: This process among those that load.
        """
        device = self.fabric.device
        return Feed(place, self.config.micro_batch_size, str(device) if device.type == "cuda" else None)

    def on_device(self, batch: Batch) -> Batch:
        images, targets = map(torch.as_tensor, batch)
        if images.device == self.fabric.device:
            return images, targets
        return self.fabric.to_device((images.pin_memory(), targets.pin_memory()))

    def seed(self, seed: int) -> None:
        """Seeds the generators that the model draws from, and no other device's.

        Args:
            seed: The update's.
        """
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def training_loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The mean loss of a batch, which is also added to the totals.

        Args:
            logits: The model's.
            targets: A distribution for each image.
        """
        losses = nn.functional.cross_entropy(logits.float(), targets, reduction="none")
        is_correct = logits.argmax(1) == targets.argmax(1)
        self._totals += torch.stack([losses.detach(), is_correct, torch.ones_like(is_correct)]).sum(1)
        return losses.mean()

    def step(self, learning_rate: float) -> None:
        """Applies the accumulated gradients, and clears them.

        Args:
            learning_rate: Of this update.
        """
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        if self.config.weight_decay:
            for weight in self._decaying:
                weight.detach().mul_(1 - learning_rate * self.config.weight_decay)
        self._scaled_optimizer.step()
        self._optimizer.zero_grad()

    def totals(self) -> Totals:
        totals = Totals(*self._summed(self._totals).tolist())
        self._totals.zero_()
        return totals

    def scores_of(self, outputs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Scores:
        """The scores over all processes.

        Args:
            outputs: Each batch's logits and one-hot targets. A row of targets that is all zero is left out.
        """
        sums = torch.zeros(4, self.class_count, dtype=torch.float64, device=self.fabric.device)
        for logits, targets in outputs:
            losses = nn.functional.cross_entropy(logits.float(), targets, reduction="none")
            answers = torch.zeros_like(targets).scatter_(1, logits.argmax(1, True), targets.sum(1, True))
            sums += torch.stack([losses[:, None] * targets, targets, answers * targets, answers]).sum(1)
        return Scores(*self._summed(sums).cpu().numpy())

    def _summed(self, own: torch.Tensor) -> Any:
        return self.fabric.all_reduce(own, reduce_op="sum")

    def own_state(self) -> State:
        """That of this process's part, by name, so that any division into stages can load it."""
        own = set(map(id, self.part.state_dict(keep_vars=True).values()))
        weights = {name: value for name, value in self.model.state_dict(keep_vars=True).items() if id(value) in own}
        moments = {
            name: {key: torch.as_tensor(value).cpu() for key, value in state.items() if value is not None}
            for name, weight in weights.items()
            if (state := self._optimizer.state.get(weight))
        }
        return {"model": {name: weight.detach().cpu() for name, weight in weights.items()}, "optimizer": moments}

    def whole_state(self) -> State | None:
        """That of the whole model on the first process, and None on the others."""
        return self.own_state() if self.fabric.is_global_zero else None

    def save(self, path: Path, update: int) -> None:
        if state := self.whole_state():
            scaler = self.fabric.strategy.precision.state_dict()
            content = io.BytesIO()
            torch.save(
                {"version": torch_models.CHECKPOINT_VERSION, "update": update, "scaler": scaler} | state, content
            )
            path.parent.mkdir(exist_ok=True)
            write_whole(path, content.getbuffer(), durable=True)

    def load(self, path: Path, for_training: bool) -> int:
        checkpoint = torch_models.load_weights(self.model, path)
        if for_training:
            names = {id(weight): name for name, weight in self.model.named_parameters()}
            weights = [weight for group in self._optimizer.param_groups for weight in group["params"]]
            moments = {
                number: {key: _laid_out_like(weight, value) for key, value in stored.items()}
                for number, weight in enumerate(weights)
                if (stored := checkpoint["optimizer"].get(names[id(weight)]))
            }
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
            self.fabric.strategy.precision.load_state_dict(checkpoint["scaler"])
        return checkpoint["update"]


def _laid_out_like(weight: torch.Tensor, moment: torch.Tensor) -> torch.Tensor:
    """A fused optimizer walks both in the order of memory."""
    return torch.empty_like(weight).copy_(moment) if moment.shape == weight.shape else moment


class Replica(TorchEngine):
    """The whole model in each process.

    Args:
        fabric: This process's, launched.
        model: With the same weights in each process.
        schedule: The run's.
        class_count: The model's outputs.
    """

    def __init__(self, fabric: Fabric, model: nn.Module, schedule: Schedule, class_count: int) -> None:
        super().__init__(fabric, model, model, schedule, class_count)
        self.training_feed = self.validation_feed = self.feed(RankInfo(fabric.global_rank, fabric.world_size))
        self._replica = fabric.setup_module(model)

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        self.seed(seed)
        count = self.schedule.accumulation
        for number, (images, targets) in enumerate(map(self.on_device, micro_batches), 1):
            with self.fabric.no_backward_sync(self._replica, enabled=number < count):
                logits = self._replica(images.permute(0, 3, 1, 2))
                self.fabric.backward(self.training_loss(logits, targets) / count)
        self.step(learning_rate)

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> Scores:
        if self.fabric.world_size > 1:
            for buffer in self.model.buffers():  # so that all validate the model that is saved
                torch.distributed.broadcast(buffer, 0)
        self.model.eval()
        # Not through the replica, which would wait for processes that have fewer batches.
        with self.fabric.autocast():
            scores = self.scores_of(
                (self.model(images.permute(0, 3, 1, 2)), targets) for images, targets in map(self.on_device, batches)
            )
        self.model.train()
        return scores
