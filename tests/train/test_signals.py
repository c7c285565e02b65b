"""Jobs that are interrupted, terminated or requeued."""

import os
import signal

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader

from fastvision.failures import ProcessError
from tests.train.common import Recorder, Small, assert_same_weights, lightnings_hints, ours, tensors

pytestmark = [lightnings_hints, pytest.mark.slow]


class Sending(pl.Callback):
    def __init__(self, number, rank, hook="on_train_batch_start"):
        def send(trainer, *arguments):
            if trainer.global_rank == rank and arguments[2] == 2:
                os.kill(os.getpid(), number)

        setattr(self, hook, send)


def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


@pytest.mark.parametrize(
    ("number", "rank", "error", "steps"),
    [(signal.SIGINT, 0, SystemExit, 2), (signal.SIGTERM, 1, ProcessError, 3), (signal.SIGKILL, 1, ProcessError, 2)],
)
def test_the_caller_keeps_what_was_trained(number, rank, error, steps, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    module, before = Recorder(), handlers()
    callbacks = [Sending(number, rank), pl.callbacks.OnExceptionCheckpoint(tmp_path)]
    trainer = ours(num_processes=2, max_epochs=-1, callbacks=callbacks, enable_checkpointing=True)
    with pytest.raises(error, match="1" if number == signal.SIGINT else number.name):
        trainer.fit(module, DataLoader(range(40)))
    assert module.weight.item() == pytest.approx(1 - 0.1 * steps)
    assert torch.load(tmp_path / "on_exception.ckpt")["global_step"] == steps
    assert handlers() == before
    module.weight.grad = None
    (module.weight * 3).backward()  # nothing of DDP is left on it
    assert module.weight.grad == 3


@pytest.mark.parametrize("rank", [0, 1])
def test_sigterm_to_either_rank_stops_both_at_one_step(rank, on_two_ranks):
    def stopped():
        trainer = ours(max_epochs=-1, callbacks=Sending(signal.SIGTERM, rank))
        with pytest.raises(SIGTERMException):
            trainer.fit(Recorder(), DataLoader(range(40)))
        return trainer.global_step, trainer.received_sigterm

    assert on_two_ranks(stopped) == [(3, True)] * 2


def test_sigterm_ends_a_prediction(on_two_ranks):
    def stopped():
        trainer = ours(callbacks=Sending(signal.SIGTERM, torch.distributed.get_rank(), "on_predict_batch_start"))
        with pytest.raises(SIGTERMException):
            trainer.predict(Recorder(), DataLoader(range(40)))
        return trainer.predict_loop.batch_progress.current.completed

    assert on_two_ranks(stopped) == [3, 3]


@pytest.fixture
def batch_script(tmp_path, monkeypatch):
    """The variables of an sbatch job with one task, and an scontrol that notes its arguments."""
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    scontrol.chmod(0o755)
    variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NTASKS": "1", "SLURM_PROCID": "0"}
    for name, value in (variables | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "calls"


@pytest.mark.parametrize("is_own", [False, True])
def test_a_requeued_job_goes_on_where_it_was(is_own, batch_script, tmp_path):
    def trained(size, **options):
        module = Small()
        ours(max_epochs=2, default_root_dir=tmp_path, **options).fit(module, DataLoader(tensors(), size, True))
        return module

    number = signal.SIGHUP if is_own else signal.SIGUSR1
    signal.signal(number, signal.SIG_DFL)
    plugins = [SLURMEnvironment(requeue_signal=number)] * is_own
    unbroken = trained(3, num_processes=2, callbacks=Sending(number, int(is_own)), plugins=plugins)
    assert batch_script.read_text() == "requeue 7\n"
    assert torch.load(tmp_path / "hpc_ckpt_1.ckpt")["global_step"] == 3
    steps = pl.callbacks.LambdaCallback(on_train_start=lambda trainer, _: started.append(trainer.global_step))
    started = []
    assert_same_weights(trained(6, callbacks=steps), unbroken)
    assert started == [3]
