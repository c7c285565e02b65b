"""One action on one rank: all that differs from stock Lightning while it runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from fastvision.randomness import derive_seed
from fastvision.train.convolution.operators import winograd_convolutions
from fastvision.train.lightning import internals, layout, metrics, speed
from fastvision.train.lightning.collectives import Collectives
from fastvision.train.lightning.epochs import Epochs
from fastvision.train.lightning.exchange import SharedExchange, average_bucket
from fastvision.train.lightning.loaders import Loaders
from fastvision.train.lightning.predictions import Predictions
from fastvision.train.lightning.signals import Signals
from fastvision.train.lightning.streams import EvenStreams

_STEPS = "training_step", "validation_step", "test_step", "predict_step"
_LARGEST_CHOSEN_SEED = 2**32  # torch's own seed is 64 random bits


class Session:
    """Stands in for some of the trainer's methods while `running`, and leaves it as it was.

    Args:
        trainer: The trainer.
        seed: For loaders that we make. Rank 0's counts.

    Attributes:
        samples: How many this rank has seen in the present epoch, by whether they were for training.
    """

    def __init__(self, trainer: Any, seed: int) -> None:
        self.collectives = Collectives(trainer)
        self.loaders = Loaders(trainer, self.collectives, seed)
        self.epochs = Epochs(trainer, self.loaders)
        self.signals = Signals(trainer, self.collectives, trainer.placement.requeue_signal)
        self.predictions = Predictions(trainer)
        self.samples: defaultdict[bool, int] = defaultdict(int)
        self.is_fitting = trainer.state.fn == "fit"
        self._trainer, self._undo = trainer, ExitStack()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_undo": None}  # a data module that goes to a spawned worker takes the trainer along

    @contextmanager
    def running(self, exchange: SharedExchange | None) -> Iterator[None]:
        """For the whole action. `exchange` is memory that all ranks share, if they do."""
        trainer = self._trainer
        with self._undo:
            trainer.fastvision.session = self
            self._undo.callback(trainer.fastvision.end_session)
            self._replace(trainer.strategy, "setup", self._set_up_model)
            self._intercept("set up loaders", self.loaders.set_up)
            self._intercept("prepare loader", self.loaders.prepare)
            self._intercept("start evaluation", self.loaders.start_evaluation)
            self._intercept("get predicted indices", self.loaders.predicted_indices)
            self._intercept("load loader states", self.epochs.load_loader_states)
            self._intercept("reset training epoch", self.epochs.reset_quietly)
            self._intercept("start training epoch", self.epochs.start)
            self._intercept("skip validation", self.epochs.skip_validation)
            self._intercept("end epoch", self._end_epoch)
            self.collectives.meeting = exchange.meeting if exchange else None
            if trainer.world_size > 1:
                self._coordinate()
            if exchange and type(trainer.strategy) is trainer.package.lightning.strategies.DDPStrategy:
                self._intercept("start training epoch", partial(self._use_exchange, exchange))
            yield

    def _coordinate(self) -> None:
        trainer, streams = self._trainer, EvenStreams(self._trainer, self.collectives)
        if "PL_GLOBAL_SEED" in os.environ:  # DDP is about to go back to that seed, as one process does not
            self.loaders.order_state = torch.get_rng_state()
        self._undo.enter_context(internals.detaching_ddp(trainer))
        self._undo.enter_context(self.signals.listening())
        self._intercept("note SIGTERM", self.signals.note_sigterm)
        self._intercept("agree on signals", self.signals.act_together)
        self._intercept("start training epoch", streams.start_epoch)
        self._intercept("train on next batch", streams.advance)
        self._intercept("end evaluation loader", self._end_evaluation_loader)
        self._replace(trainer.strategy, "on_train_batch_start", streams.start_batch)
        self._replace(trainer.strategy, "setup_environment", self._connect)
        self._replace(trainer.strategy, "all_gather", self.collectives.all_gather)
        self._replace(trainer.strategy, "reduce", self.collectives.reduce)
        self._replace(trainer.profiler, "profile", self._profile)

    def _use_exchange(self, exchange: SharedExchange, start: Callable[[Any], None], fetcher: Any) -> None:
        with suppress(RuntimeError):  # DDP takes one hook: the user's, or ours from an earlier epoch
            self._trainer.model.register_comm_hook(exchange, average_bucket)
        start(fetcher)

    def _intercept(self, step: str, wrapper: Callable[..., Any]) -> None:
        for context in internals.intercepted(self._trainer, step, wrapper):
            self._undo.enter_context(context)

    def _replace(self, holder: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._undo.enter_context(internals.replaced(holder, name, wrapper))

    def _connect(self, set_up_environment: Callable[[], None]) -> None:
        set_up_environment()
        self.collectives.connect()
        self.loaders.seed = self.collectives.broadcast(self.loaders.seed)

    def _set_up_model(self, set_up: Callable[[Any], None], trainer: Any) -> None:
        """By now the module has all its layers, and the data is split."""
        module = trainer.lightning_module
        if trainer.global_rank and torch.initial_seed() >= _LARGEST_CHOSEN_SEED:
            # As under stock DDP, the ranks of a program without a seed do not drop the same units.
            torch.manual_seed(derive_seed(self.loaders.seed, trainer.global_rank))
        pays = trainer.strategy.root_device.type == "cpu" or "16" in str(trainer.precision)
        if trainer.channels_last:
            self._undo.enter_context(layout.whole_layout(trainer))
        elif trainer.channels_last is None and pays and not trainer.compiles:
            inner = layout.InnerLayout(module)
            for step in _STEPS:
                self._replace(trainer.strategy, step, inner.step)
        if trainer.winograd and trainer.strategy.root_device.type == "cpu" and "32" in str(trainer.precision):
            self._undo.enter_context(winograd_convolutions(module))
        if trainer.compiles:
            self._undo.enter_context(speed.compiled_parts(module))
        set_up(trainer)
        if trainer.channels_last and any(isinstance(each, torch.optim.LBFGS) for each in trainer.optimizers):
            raise ValueError("LBFGS needs weights in the usual layout. Leave out channels_last=True.")
        if trainer.use_ipex:
            speed.optimize_with_ipex(module, trainer.optimizers if self.is_fitting else [])

    def merge_metrics(self) -> None:
        """Makes what has been logged for this epoch so far the same on all ranks. They must all call it."""
        if self._trainer.world_size > 1:
            metrics.merge(self._trainer, self.collectives, self.samples[self._trainer.training])

    def _end_evaluation_loader(self, end: Callable[[], None]) -> None:
        self.collectives.wait_for_longer_shares()
        self.merge_metrics()
        end()

    def _profile(self, profile: Callable[[str], AbstractContextManager[Any]], action: str) -> Any:
        """Only the profiler hears of the moment between the module's `on_train_epoch_end` and the monitors."""
        if action.endswith(".on_train_epoch_end") and action.startswith("[LightningModule]"):
            return self._then_merging(profile(action))
        return profile(action)

    @contextmanager
    def _then_merging(self, profiled: AbstractContextManager[Any]) -> Iterator[None]:
        with profiled:
            yield
        self.merge_metrics()

    def _end_epoch(self, end: Callable[[], None]) -> None:
        self.merge_metrics()
        end()
        self.samples[self._trainer.training] = 0
        if self._trainer.training:
            self._trainer.fastvision.record_epoch(self._trainer)
