"""Runs a trainer's action on all its ranks. The caller is rank 0, and the others get a copy of the whole trainer."""

import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import xxhash

from fastvision import machine
from fastvision.failures import ProcessError
from fastvision.loaders import Loader
from fastvision.memory import anonymous_file
from fastvision.structures import leaves
from fastvision.train import launch
from fastvision.train.lightning import internals, predictions
from fastvision.train.lightning.exchange import SharedExchange
from fastvision.train.lightning.meeting import Meeting
from fastvision.train.lightning.session import Session

_HANDLE_MODULES = {"_io", "_thread", "socket", "sqlite3", "mmap", "h5py", "lmdb"}
_have_run: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()  # pickled whole for an earlier job


class Launcher:
    """Takes the place of the strategy's own, so Lightning handles an exception only after the other ranks have gone."""

    is_interactive_compatible = True

    def kill(self, number: int) -> None:
        """Lightning passes SIGTERM on through this. Our ranks tell each other."""

    def launch(self, function: Callable[..., Any], *arguments: Any, trainer: Any, **options: Any) -> Any:
        """Runs `function`, a method of `trainer`, and returns the action's result."""
        action, placement = partial(function, *arguments, **options), trainer.placement
        if trainer.fastvision.session:  # a hook has started an action within an action
            return action()
        internals.forget_last_action(trainer)
        for loader in leaves(arguments):
            if isinstance(loader, Loader):
                loader.state_dict()  # settles its seed, before DDP goes back to that of `seed_everything`
        # A draw would change the program's own numbers.
        seed = xxhash.xxh3_64_intdigest(torch.get_rng_state().numpy().data) >> 1
        session, is_predicting = Session(trainer, seed), trainer.predicting
        if placement.is_external:
            with launch.join(placement.gpus > 0) as rank:
                results = [_run(trainer, session, action, rank)]
        elif placement.starts_ranks or placement.cores_per_process or placement.needs_group:
            with anonymous_file() as memory:
                results = _run_on_new_ranks(trainer, session, action, memory.fileno())
        else:
            with machine.reusing_freed_memory():
                results = [_run(trainer, session, action, None)]
        return predictions.in_order(trainer, results) if is_predicting and results[0] is not None else results[0]


def _run_on_new_ranks(trainer: Any, session: Session, action: "partial[Any]", memory: int) -> list[Any]:
    placement, module = trainer.placement, trainer.lightning_module
    terminated = trainer.package.lightning.utilities.exceptions.SIGTERMException
    if placement.starts_ranks:
        module.cpu()  # or every rank would open the GPU that it is on
    Meeting.prepare(memory)
    shared = memory if placement.starts_ranks and not placement.gpus else None
    given = [trainer.latest_model, *trainer.callbacks, *trainer.loggers, *leaves(action.args)]
    holders = {id(holder): holder for holder in given if hasattr(holder, "__weakref__")}

    def in_caller(rank: launch.Rank) -> Any:
        _have_run.update(holders)
        return _run(trainer, session, action, rank, shared)

    try:
        return launch.run(
            partial(_run_copy, trainer, session.loaders.seed, action, shared),
            placement.local_count,
            cores_per_process=placement.cores_per_process,
            gpus=placement.gpus,
            in_caller=in_caller,
            descriptors=[memory],
            reducer=partial(_reduce, trainer, any(key in _have_run for key in holders)),
        )
    except terminated:
        if session.signals.is_terminated or not placement.starts_ranks:
            raise
        raise ProcessError("Another rank was ended by SIGTERM.") from None
    except ProcessError:
        if session.signals.is_terminated:  # all were sent it, and another was quicker
            raise terminated from None
        raise


def _reduce(trainer: Any, drops_handles: bool, value: Any) -> Any:
    """Other ranks get None for an earlier trainer, and for files and connections that rank 0 has opened in a job."""
    if isinstance(value, trainer.package.lightning.Trainer) and value is not trainer:
        return type(None), ()
    if drops_handles and type(value).__module__.partition(".")[0] in _HANDLE_MODULES:
        try:
            value.__reduce_ex__(5)
        except Exception:
            return type(None), ()
    return internals.reduce_whole(value)


def _run_copy(trainer: Any, seed: int, action: Callable[[], Any], shared: int | None, rank: launch.Rank) -> Any:
    warnings.filterwarnings("ignore", r"Seems like `optimizer.step\(\)` has been overridden")  # it was only pickled
    session = Session(trainer, seed)
    try:
        result = _run(trainer, session, action, rank, shared)
    except internals.tuner_exit(trainer):
        return None
    except trainer.package.lightning.utilities.exceptions.SIGTERMException:
        if session.signals.stopped_together:
            return None
        raise ProcessError(f"Rank {rank.index} was ended by SIGTERM.") from None
    return result if trainer.state.fn == "predict" else None


def _run(
    trainer: Any,
    session: Session,
    action: Callable[[], Any],
    rank: launch.Rank | None,
    shared: int | None = None,
) -> Any:
    """`shared` is the descriptor of memory that all ranks have, if they do."""
    placement, strategy = trainer.placement, trainer.strategy
    if rank and placement.needs_group and not placement.has_own_environment:
        backend = getattr(strategy, "process_group_backend", None) or ("nccl" if placement.gpus else "gloo")
        rank.init_process_group(backend, internals.group_timeout(strategy))
    exchange = None
    if rank and shared is not None:
        exchange = SharedExchange(shared, Meeting(shared, rank, internals.group_timeout(strategy)))
    with session.running(exchange):
        result = action()
        if session.signals.is_terminated:  # after the last step
            session.signals.act_alone()
    if exchange:
        exchange.meeting.leave()
    return session.predictions.shares(result) if trainer.state.fn == "predict" else result
