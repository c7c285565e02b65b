"""Recipes on PyTorch, with a replica of the model in each process."""

import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from fastvision import cores, ranks
from fastvision.recipes import torch_models
from fastvision.recipes.engine import Batch, Engine, Totals
from fastvision.recipes.timing import Timing
from fastvision.saving import write_whole
from fastvision.train.lightning import speed

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def start(timing: Timing, classes: int, _: Any, private: Path | None) -> Engine:
    rank, world_size = ranks.current_place()
    local_rank, local_count = ranks.local_place()
    gpus = torch.cuda.device_count()
    if 0 < gpus < local_count:
        raise ValueError(f"Each of {local_count} processes needs a GPU, but there are {gpus}. Lower num_processes.")
    device = torch.device("cuda", local_rank) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    if private is None:
        cores.pin_this_process((share := cores.own_share()).cpus)
        torch.set_num_threads(share.model_threads)
    # A file, as torch's TCP store listens on every interface.
    store = distributed.FileStore(str(private / "store"), world_size) if private else None
    distributed.init_process_group("nccl" if gpus else "gloo", store=store, rank=rank, world_size=world_size)
    torch.manual_seed(timing.config.seed)
    model = torch_models.build(timing.config, classes)
    speed.set_layout(model, torch.channels_last)
    if timing.config.pipeline_splits:
        from fastvision.recipes.torch_pipeline import Pipeline

        return Pipeline(model, timing, device, classes)
    return Replica(model, timing, device)


class TorchEngine(Engine):
    """`own` is the part of the model that this process trains."""

    def __init__(self, model: nn.Module, own: nn.Module, timing: Timing, device: torch.device) -> None:
        config = self._config = timing.config
        self._model, self._own, self._timing, self._device = model, own.to(device), timing, device
        precision = config.precision if device.type == "cuda" else speed.usable_precision(config.precision)
        self._autocast = torch.autocast(device.type, _TYPES.get(precision), precision in _TYPES)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._totals = torch.zeros(3, dtype=torch.float64, device=device)
        # Biases and normalisation layers do not decay.
        self._decaying = [weight for weight in own.parameters() if weight.ndim > 1]
        groups: list[dict[str, Any]] = [
            {"params": self._decaying, "weight_decay": config.l2_regularization},
            {"params": [weight for weight in own.parameters() if weight.ndim <= 1]},
        ]
        # With a fused step, loss scaling does not wait for the GPU.
        options: Any = {"fused": True} if device.type == "cuda" else {"foreach": True}
        if config.optimizer == "sgd":
            self._optimizer: Any = torch.optim.SGD(groups, momentum=config.momentum, **options)
        else:
            self._optimizer = torch.optim.Adam(groups, betas=(config.momentum, 0.999), **options)

    def on_device(self, batch: Batch) -> Batch:
        images, targets = map(torch.as_tensor, batch)
        if images.device == self._device:
            return images, targets
        images, targets = (part.pin_memory().to(self._device, non_blocking=True) for part in (images, targets))
        return images, targets

    def _loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The mean. It also adds to the totals, which leave out rows of targets that are all zero."""
        losses, counted = nn.functional.cross_entropy(logits.float(), targets, reduction="none"), targets.any(1)
        correct = (logits.argmax(1) == targets.argmax(1)) & counted
        self._totals += torch.stack([losses.detach().sum(), correct.sum(), counted.sum()])
        return losses.mean()

    def _step(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        if self._config.weight_decay and self._decaying:
            with torch.no_grad():
                torch._foreach_mul_(list(self._decaying), 1 - learning_rate * self._config.weight_decay)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def totals(self) -> Totals:
        distributed.all_reduce(self._totals)
        loss, correct, count = self._totals.tolist()
        self._totals.zero_()
        return loss, correct, count

    def _own_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's and the optimizer's, by name, so that any division into stages can load them."""
        state, own = self._optimizer.state, set(map(id, self._own.state_dict(keep_vars=True).values()))
        named = {name: value for name, value in self._model.state_dict(keep_vars=True).items() if id(value) in own}
        moments = {
            name: {key: torch.as_tensor(part).cpu() for key, part in state[value].items() if part is not None}
            for name, value in named.items()
            if value in state
        }
        return {name: value.detach().cpu() for name, value in named.items()}, moments

    def _all_states(self) -> list[Any]:
        return [self._own_state()]

    def save(self, path: Path, update: int) -> None:
        states = self._all_states()
        if distributed.get_rank() == 0:
            model, optimizer = (
                {name: value for part in parts for name, value in part.items()} for parts in zip(*states, strict=True)
            )
            content = {
                "version": 1,
                "update": update,
                "model": model,
                "optimizer": optimizer,
                "scaler": self._scaler.state_dict(),
            }
            torch.save(content, file := io.BytesIO())
            path.parent.mkdir(exist_ok=True)
            write_whole(path, file.getbuffer(), durable=True)

    def load(self, path: Path, for_training: bool) -> int:
        content = torch_models.load_weights(self._model, path)
        if for_training:
            names = {id(weight): name for name, weight in self._model.named_parameters()}
            order = [names[id(weight)] for group in self._optimizer.param_groups for weight in group["params"]]
            moments = {
                number: content["optimizer"][name] for number, name in enumerate(order) if name in content["optimizer"]
            }
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
            self._scaler.load_state_dict(content["scaler"])
        return content["update"]


class Replica(TorchEngine):
    def __init__(self, model: nn.Module, timing: Timing, device: torch.device) -> None:
        super().__init__(model, model, timing, device)
        self.place = ranks.current_place()
        self._shared: Any = nn.parallel.DistributedDataParallel(model) if self.place.world_size > 1 else model

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        seed_torch(seed, self._device)
        for number, (images, targets) in enumerate(map(self.on_device, micro_batches), 1):
            is_last = number == self._timing.accumulation
            with nullcontext() if is_last or self._shared is self._model else self._shared.no_sync():
                with self._autocast:
                    logits = self._shared(images.permute(0, 3, 1, 2))
                self._scaler.scale(self._loss(logits, targets) / self._timing.accumulation).backward()
        self._step(learning_rate)

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> Totals:
        for buffer in self._model.buffers():  # so that all validate the model that is saved
            distributed.broadcast(buffer, 0)
        self._model.eval()
        for images, targets in map(self.on_device, batches):
            with self._autocast:
                self._loss(self._model(images.permute(0, 3, 1, 2)), targets)
        self._model.train()
        return self.totals()


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
