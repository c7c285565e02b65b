"""The start of each training epoch, and the random states with which a checkpoint can go back into one.

Nothing is seeded. A checkpoint holds each rank's generators as they were when the epoch's loaders started, and as they
are now. To resume, DataLoaders are started again from the former and moved on, and then the latter are put back.
"""

import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastvision.loaders import Loader
from fastvision.train.lightning import internals, loaders

States = dict[str, Any]  # tensors and numbers only, as checkpoints are loaded with `weights_only`


class Epochs:
    """Starts the training loaders of one rank.

    Args:
        trainer: The running trainer.
        prepared: Its loaders.
    """

    def __init__(self, trainer: Any, prepared: loaders.Loaders) -> None:
        self._trainer, self._loaders = trainer, prepared
        self._marks: dict[str, States] = {}  # the generators at each stage of this epoch's start
        self._iterator_mark: States = {}  # when Lightning first started the present loaders
        self._resumed: dict[str, Any] | None = None
        self._is_drawn = False  # whether the coming epoch's order is settled
        self._is_new = False  # whether the loaders have had no epoch yet
        self._is_first = False  # whether this is their first

    def state(self) -> dict[str, Any] | None:
        """This rank's part of a checkpoint. None before the first epoch."""
        if "batches" not in self._marks:
            return None
        flags = {"is_first": self._is_first, "is_validation_due": internals.is_validation_due(self._trainer)}
        return {**self._marks, "now": self._capture(), **flags}

    def resume(self, states: list[dict[str, Any] | None]) -> None:
        """Takes each rank's `state` from a checkpoint, which may be of another number of ranks."""
        trainer, self._resumed = self._trainer, None
        if len(states) == trainer.world_size:
            self._resumed = states[trainer.global_rank]
        elif states and (first := states[0]):
            # Only the order carries over, which one process draws from torch's own generator.
            names = ("order", "loaders") if trainer.world_size > 1 else ("torch", "loaders")
            self._resumed = {
                stage: {name: first[stage]["order" if name == "torch" else name] for name in names}
                for stage in ("draw", "now")
            } | {flag: first[flag] for flag in ("is_first", "is_validation_due")}

    def load_loader_states(self, stock_load: Callable[[], None]) -> None:
        """Stands in for Lightning's last call before it first starts new training loaders."""
        own = internals.training_loaders(self._trainer)
        stateful = [loader for loader in own if hasattr(loader, "load_state_dict") and hasattr(loader, "state_dict")]
        if self._trainer.fit_loop.restarting and internals.saved_loader_count(self._trainer) == len(stateful):
            stock_load()
        # Lightning restores loaders only in mid-epoch, but a Loader's seed matters after an epoch's end too.
        for loader, state in zip(stateful, internals.take_loader_states(self._trainer), strict=False):
            if isinstance(loader, Loader):
                loader.load_state_dict(state)
        if self._loaders.order_state is None and self._trainer.world_size > 1:
            self._loaders.order_state = torch.get_rng_state()
        self._is_drawn, self._is_new = False, True
        if any(loaders.is_indexed(loader) and loader.num_workers for loader in own):  # they begin at once
            self._draw()
        self._iterator_mark = self._capture()

    def reset_quietly(self, reset: Callable[[], None]) -> None:
        """Stands in for the call in which Lightning warns that DataLoaders do not resume."""
        own = internals.training_loaders(self._trainer)
        if not (self._resumed and all(isinstance(loader, Loader) or loaders.is_indexed(loader) for loader in own)):
            return reset()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before")
            return reset()

    def before_hooks(self) -> None:
        """For a run that resumes between epochs, so that a seed in `on_train_epoch_start` has the last word."""
        if self._resumed and "now" in self._resumed:
            self._restore_now(self._resumed)
            self._resumed = {"is_restored": True}

    def start(self, stock_start: Callable[[Any], None], fetcher: Any) -> None:
        """Stands in for the call in which Lightning starts the loaders again, in all but a run's first epoch."""
        trainer, resumed, self._resumed = self._trainer, self._resumed, None
        done = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        self._loaders.set_epoch(internals.training_loaders(trainer), from_start=not done)
        if resumed and "now" in resumed and not done:
            self._restore_now(resumed)
        is_in_mid_epoch = bool(resumed and "now" in resumed and done)
        saved = resumed if resumed and is_in_mid_epoch else {}

        # Persistent workers draw their seed only in a loader's first epoch.
        self._is_first = saved.get("is_first", False) if resumed else self._is_new
        self._is_new = False
        if saved and self._is_first:
            self._loaders.forget_workers()
        self._restore(saved.get("draw"))
        if resumed or not self._is_drawn:
            self._draw()
        self._is_drawn = False
        self._restore(saved.get("iterators"))
        before, mark = internals.training_iterators(trainer), self._capture()
        stock_start(fetcher)
        is_restarted = internals.training_iterators(trainer) is not before
        if resumed and not is_restarted:
            self._restart_iterators()
        self._marks["iterators"] = mark if resumed or is_restarted else self._iterator_mark
        self._restore(saved.get("batches"))
        self._marks["batches"] = self._capture()
        if saved:
            self._skip(done)
            self._restore_now(saved)
        self._loaders.note_fetched()

    def skip_validation(self, skip: Callable[[], None]) -> None:
        """Stands in for the call in which a resumed run starts validation loaders that it will not read."""
        states = self._capture()
        skip()
        self._restore(states)

    def _draw(self) -> None:
        self._marks["draw"] = self._capture()
        self._loaders.draw(internals.training_loaders(self._trainer))
        self._is_drawn = True

    def _replayable(self) -> list[tuple[int, Any]]:
        """Without a length, Lightning has already fetched a batch."""
        own = internals.training_loaders(self._trainer) if self._trainer.num_training_batches != float("inf") else []
        return [
            (number, loader)
            for number, loader in enumerate(own)
            if loaders.is_indexed(loader) and not hasattr(loader, "load_state_dict")
        ]

    def _restart_iterators(self) -> None:
        for number, loader in self._replayable():
            if loader.persistent_workers and self._is_first:
                loaders.draw_worker_seed(loader)
            internals.training_iterators(self._trainer)[number] = iter(loader)

    def _skip(self, count: int) -> None:
        if count >= self._trainer.num_training_batches:
            return
        iterators = internals.training_iterators(self._trainer)
        for number, loader in self._replayable():
            # A shorter loader that has just run out stays so, for Lightning to start again or not.
            for _ in range((count - 1) % len(loader) + 1):
                internals.skip_batch(iterators[number])

    def _restore_now(self, resumed: dict[str, Any]) -> None:
        self._restore(resumed["now"])
        if resumed["is_validation_due"]:  # Lightning leaves it out, but its loaders would have drawn
            own = internals.validation_loaders(self._trainer)
            self._loaders.draw(own)
            for loader in own:
                if isinstance(loader, torch.utils.data.DataLoader):
                    loaders.draw_worker_seed(loader)

    def _loader_generators(self) -> list[torch.Generator]:
        own = map(loaders.original, filter(loaders.is_indexed, internals.training_loaders(self._trainer)))
        holders = [holder for loader in own for holder in (loader, loader.sampler)]
        generators = [getattr(holder, "generator", None) for holder in holders]
        return [generator for generator in generators if isinstance(generator, torch.Generator)]

    def _capture(self) -> States:
        device, order = self._trainer.strategy.root_device, self._loaders.order_state
        version, words, gaussian = random.getstate()
        states: States = {
            "torch": torch.get_rng_state(),
            "order": torch.get_rng_state() if order is None else order,
            "python": (version, torch.tensor(words, device="cpu"), gaussian),
            "loaders": [generator.get_state() for generator in self._loader_generators()],
        }
        kind, key, *numbers = np.random.get_state()
        states["numpy"] = kind, torch.from_numpy(np.asarray(key, np.int64)), *numbers
        if device.type == "cuda":
            states["cuda"] = torch.cuda.get_rng_state(device)
        return states

    def _restore(self, states: States | None) -> None:
        states, device = states or {}, self._trainer.strategy.root_device
        if "torch" in states:
            torch.set_rng_state(states["torch"])
        if "order" in states and self._trainer.world_size > 1:
            self._loaders.order_state = states["order"]
        if "python" in states:
            version, words, gaussian = states["python"]
            random.setstate((version, tuple(words.tolist()), gaussian))
        if "numpy" in states:
            kind, key, *numbers = states["numpy"]
            np.random.set_state((kind, key.numpy().astype(np.uint32), *numbers))
        if "cuda" in states and device.type == "cuda":
            torch.cuda.set_rng_state(states["cuda"], device)
        for generator, state in zip(self._loader_generators(), states.get("loaders", ()), strict=False):
            generator.set_state(state)
