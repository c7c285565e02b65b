"""Training and validation, for either framework."""

import math
import sys
import time
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from fastvision import ranks
from fastvision.randomness import derive_seed
from fastvision.recipes.batches import Batches
from fastvision.recipes.data import Data
from fastvision.recipes.engine import Engine
from fastvision.recipes.log import Log, Row
from fastvision.recipes.runs import Best, Run
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.scores import Scores


class Loop:
    """One process's part in a run. Only the first one prints and logs.

    Args:
        engine: Has the model.
        schedule: The run's.
        data: The run's.
    """

    def __init__(self, engine: Engine, schedule: Schedule, data: Data) -> None:
        self._engine, self._schedule, self._config, self._data = engine, schedule, schedule.config, data
        self._batches = Batches(engine, schedule, data)
        self._rank = ranks.current_place().rank
        self._rows: list[Row] = []
        self._best: Best | None = None
        self._scores: Scores | None = None

    def validate(self, checkpoints: list[Path]) -> None:
        """Prints the scores of checkpoints.

        Args:
            checkpoints: Oldest first. The last is also reported for each class.
        """
        for path in checkpoints:
            self._engine.load(path, for_training=False)
            self._score(f"of {path.name}")
        self._say_classes()

    def train(self, run: Run) -> list[Row]:
        """Trains from the run's latest checkpoint to its end, and returns the rows that it logged.

        Args:
            run: The folder, which has been claimed.
        """
        self._run, self._log, self._best = run, Log(run.folder), run.best()
        checkpoints, last = run.checkpoints(), self._schedule.last
        start = self._engine.load(checkpoints[-1], for_training=True) if checkpoints else 0
        try:
            if start >= last:
                self._say("Training is already done. Raise --num-epochs to go on.")
            elif start:
                self._say(f"Resuming after update {start} of {last}.")
            if start:
                self._validate_if_due(start)  # the run may have been stopped before it had done so
            self._train(start)
        finally:
            self._log.close()
        self._say_classes()
        if self._best and self._scores:
            epoch, name = self._epoch(self._best.update), run.best_path.name
            self._say(f"The best was epoch {epoch:g}, at {self._best.accuracy:.2%}. export and predict use it: {name}")
        return self._rows

    def _epoch(self, update: int) -> float:
        return round(update / self._schedule.per_epoch, 4)

    def _train(self, start: int) -> None:
        schedule, batches = self._schedule, self._batches.training(start)
        updates = range(start + 1, schedule.last + 1)
        is_hidden = True if self._rank or not updates else None  # None hides it except on a terminal
        seconds = 0.0  # of training alone, since the last row
        for update in tqdm(updates, "Training", schedule.last, initial=start, unit="update", disable=is_hidden):
            began = time.perf_counter()
            rate = schedule.learning_rate(update - 1)
            seed = derive_seed(self._config.seed, update, self._rank)
            self._engine.update(islice(batches, schedule.accumulation), rate, seed)
            if schedule.is_due(schedule.log_period, update):
                self._log_training(update, rate, began - seconds)
                seconds = 0.0
            else:
                seconds += time.perf_counter() - began
            if schedule.is_due(schedule.checkpoint_period, update):
                self._engine.save(self._run.checkpoint_path(update), update)
            self._validate_if_due(update)

    def _log_training(self, update: int, rate: float, began: float) -> None:
        totals = self._engine.totals()
        seconds = time.perf_counter() - began
        loss, accuracy = totals.loss / totals.images, totals.correct / totals.images
        speed, waiting = totals.images / seconds, self._batches.take_waiting_time() / seconds
        self._record(
            "training",
            update,
            loss=loss,
            accuracy=accuracy,
            learning_rate=rate,
            images_per_second=speed,
            data_wait_share=waiting,
        )
        self._say(
            f"Epoch {self._epoch(update):g}: loss {loss:.4f}, accuracy {accuracy:.2%}, {speed:.1f} images/s, "
            f"{waiting:.0%} of the time waiting for data"
        )
        if not math.isfinite(loss) and self._config.precision != "fp16":
            raise ValueError(
                f"The loss is {loss} by update {update}. Lower learning_rate={self._config.learning_rate}."
            )

    def _validate_if_due(self, update: int) -> None:
        schedule = self._schedule
        if not (self._config.validation and self._data.validation and schedule.is_due(schedule.per_epoch, update)):
            return
        scores = self._score(f"after epoch {self._epoch(update):g}")
        self._record("validation", update, loss=scores.loss, accuracy=scores.accuracy)
        candidate = Best(update, scores.accuracy, scores.loss)
        if candidate.beats(self._best):
            self._best = candidate
            self._engine.save(self._run.best_path, update)
            if not self._rank:
                self._run.record_best(candidate, scores)

    def _score(self, subject: str) -> Scores:
        scores = self._scores = self._engine.validate(self._batches.validation())
        self._say(
            f"Validation {subject}: loss {scores.loss:.4f}, accuracy {scores.accuracy:.2%} on {scores.count} images"
        )
        return scores

    def _record(self, phase: str, update: int, **scalars: float) -> None:
        self._rows.append({"phase": phase, "update": update, "epoch": self._epoch(update), **scalars})
        if not self._rank:
            self._log.write(self._rows[-1])

    def _say_classes(self) -> None:
        if self._scores:
            self._say(self._scores.table(self._data.classes))

    def _say(self, text: str) -> None:
        if not self._rank:
            tqdm.write(text)
            sys.stdout.flush()
