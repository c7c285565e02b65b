"""Training and validation, for either framework."""

import sys
import time
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fastvision import ranks
from fastvision.loaders import Loader
from fastvision.randomness import derive_seed
from fastvision.recipes import folder, targets
from fastvision.recipes.data import Data, Part
from fastvision.recipes.engine import Batch, Engine
from fastvision.recipes.timing import Timing


class _Shuffled:
    def __init__(self, part: Part) -> None:
        self._indices = part.indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return map(int, np.random.permutation(self._indices))  # the loader seeds this for each epoch


class Loop:
    def __init__(self, engine: Engine, timing: Timing, data: Data) -> None:
        self._engine, self._timing, self._config, self._data = engine, timing, timing.config, data
        self._is_first = ranks.current_place().rank == 0
        self._waited = 0.0
        self.rows: list[dict[str, Any]] = []

    def run(self, checkpoints: list[Path]) -> list[dict[str, Any]]:
        """`checkpoints` are the one to resume from, or those to validate."""
        config, update = self._config, 0
        self._log = folder.Log(config.output_dir if self._is_first and config.training else None)
        try:
            for path in checkpoints:
                update = self._engine.load(path, config.training)
                if not config.training:
                    self._validate(update, f" of {path.name}")
            if config.training:
                update = self._train(update)
                if config.validation and self._data.validation:
                    self._validate(update, "")
        finally:
            self._log.close()
        return self.rows

    def _micro_batches(self, start: int) -> Iterator[Any]:
        config, timing, place, classes = self._config, self._timing, self._engine.place, len(self._data.classes)
        if place is None:
            yield from repeat(None)
        elif self._data.training is None:
            random, size = np.random.default_rng(config.seed), config.micro_batch_size
            images = random.standard_normal((size, config.image_size, config.image_size, 3), np.float32)
            batch = images, targets.one_hot(random.integers(classes, size=size), classes)
            yield from repeat(self._engine.on_device(batch) if config.synthetic_data == "device" else batch)
        else:
            part = self._data.training
            loader = Loader(
                part.dataset,
                config.micro_batch_size,
                sampler=_Shuffled(part),
                drop_last=True,
                seed=config.seed,
                **place._asdict(),
            )
            for epoch in range(start // timing.per_epoch, config.num_epochs):
                done = max(start - epoch * timing.per_epoch, 0)
                loader.set_epoch(epoch, done * timing.global_batch)
                numbers = range(done * timing.accumulation, timing.per_epoch * timing.accumulation)
                for number, (images, labels) in zip(numbers, loader, strict=False):
                    yield targets.augmented(
                        images, labels, classes, config, derive_seed(config.seed, epoch, number, place.rank)
                    )

    def _timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            began = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - began
            yield batch

    def _train(self, start: int) -> int:
        timing, engine, batches = self._timing, self._engine, self._timed(self._micro_batches(start))
        if start:
            self._say(
                f"Resuming after update {start} of {timing.last}."
                if start < timing.last
                else "Training is already done."
            )
        bar = tqdm(
            range(start + 1, timing.last + 1),
            "Training",
            timing.last,
            initial=start,
            unit="update",
            disable=None if self._is_first else True,
        )
        since = time.perf_counter()
        for update in bar:
            rate = timing.learning_rate(update - 1)
            engine.update(
                islice(batches, timing.accumulation),
                rate,
                derive_seed(self._config.seed, update, ranks.current_place().rank),
            )
            if update % timing.log_period == 0 or update == timing.last:
                loss, correct, count = engine.totals()
                seconds, epoch = time.perf_counter() - since, update / timing.per_epoch
                row = {
                    "phase": "training",
                    "update": update,
                    "epoch": round(epoch, 4),
                    "loss": loss / count,
                    "accuracy": correct / count,
                }
                row |= {
                    "learning_rate": rate,
                    "images_per_second": count / seconds,
                    "data_wait_share": self._waited / seconds,
                }
                speed = f"{count / seconds:.1f} images/s, {self._waited / seconds:.0%} of the time waiting for data"
                self._report(
                    row, f"Epoch {epoch:.4g}: loss {loss / count:.4f}, accuracy {correct / count:.2%}, {speed}"
                )
                if not np.isfinite(loss) and self._config.precision != "fp16":
                    raise ValueError(
                        f"The loss is {loss} by update {update}. Lower learning_rate={self._config.learning_rate}."
                    )
                since, self._waited = time.perf_counter(), 0
            if update % timing.checkpoint_period == 0 or update == timing.last:
                engine.save(folder.checkpoint_path(self._config, update), update)
        return max(start, timing.last)

    def _validation_batches(self) -> Iterator[Batch]:
        part, place = self._data.validation, self._engine.place
        if part and place:
            own = part.indices[place.rank :: place.world_size].tolist()
            for images, labels in Loader(
                part.dataset, self._config.micro_batch_size, sampler=own, rank=0, world_size=1
            ):
                yield images, targets.one_hot(labels, len(self._data.classes))

    def _validate(self, update: int, subject: str) -> None:
        loss, correct, count = self._engine.validate(self._validation_batches())
        row = {"phase": "validation", "update": update, "loss": loss / count, "accuracy": correct / count}
        self._report(
            row, f"Validation{subject}: loss {loss / count:.4f}, accuracy {correct / count:.2%} on {count:.0f} images"
        )

    def _report(self, row: dict[str, Any], text: str) -> None:
        self.rows.append(row)
        self._log.write(row)
        self._say(text)

    def _say(self, text: str) -> None:
        if self._is_first:
            tqdm.write(text)
            sys.stdout.flush()
