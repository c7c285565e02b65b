"""SIGTERM and SLURM's requeue signal, to any of several ranks.

Lightning answers them inside the handler, with collectives that meet whatever the other ranks are doing. Here a
handler only takes note, and the ranks act between two steps.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fastvision.train.lightning import internals
from fastvision.train.lightning.collectives import Collectives


class Signals:
    """What one rank has been sent.

    Args:
        trainer: The running trainer.
        collectives: Its ranks.
        requeue_signal: On which to save a checkpoint and requeue the job, if any.

    Attributes:
        is_terminated: Whether this rank was sent SIGTERM.
        stopped_together: Whether all ranks have stopped at the same step for some rank's SIGTERM.
    """

    def __init__(self, trainer: Any, collectives: Collectives, requeue_signal: int | None) -> None:
        self.is_terminated = self.stopped_together = False
        self._trainer, self._collectives, self._requeue_signal = trainer, collectives, requeue_signal
        self._must_requeue = self._has_requeued = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Takes the requeue signal for the block, unless the program has a handler of its own."""
        number, may_handle = self._requeue_signal, threading.current_thread() is threading.main_thread()
        with ExitStack() as undo:
            if number and may_handle and signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, self._note_requeue))
            undo.callback(internals.restore_signal_handlers, self._trainer)
            yield

    def note_sigterm(self, *_: object) -> None:
        """Stands in for Lightning's handler."""
        self.is_terminated = True

    def _note_requeue(self, *_: object) -> None:
        self._must_requeue = True

    def act_together(self, *_: object) -> None:
        """Before each training step, on all ranks."""
        flags = self.is_terminated, self._must_requeue, self._has_requeued
        must_stop, must_requeue, has_requeued = self._collectives.on_any_rank(*flags)
        if must_requeue and not has_requeued:  # srun's signal may reach the ranks at different steps
            self._requeue()
        if must_stop:
            self.stopped_together = True
            self._stop()

    def act_alone(self) -> None:
        """After a step of evaluation or prediction, of which the ranks may have different numbers."""
        if self._must_requeue and not self._has_requeued and self._trainer.is_global_zero:
            with (
                internals.replaced(self._trainer.strategy, "barrier", lambda *_: None),
                internals.replaced(self._collectives, "gather", lambda _, value: self._collectives.alone(value)),
            ):
                self._requeue()
        if self.is_terminated:
            self._stop()

    def _requeue(self) -> None:
        self._has_requeued = True
        internals.save_and_requeue(self._trainer, self._requeue_signal or 0)

    def _stop(self) -> None:
        internals.note_sigterm(self._trainer)
        raise self._trainer.package.lightning.utilities.exceptions.SIGTERMException
