"""The workers' lives: when they start, and what Ctrl-C or their death leaves."""

import os
import signal
import threading

import keras
import numpy as np
import psutil
import pytest

from fastvision.failures import ProcessError
from fastvision.train import fit, launch
from fastvision.train.tensorflow import data_parallel
from tests_tensorflow.common import X, Y, assert_same, compiled, divided

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:num_processes")]


def workers():
    return [child for child in psutil.Process().children() if "worker.py" in " ".join(child.cmdline())]


def test_ctrl_c_keeps_the_weights_so_far_and_a_killed_worker_is_an_error():
    def interrupt_while_a_worker_is_busy(epoch, logs):
        if epoch == 1:
            workers()[0].suspend()
            threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()

    def inspect_then_kill(epoch, logs):
        ports.extend(link.laddr for member in (psutil.Process(), *workers()) for link in member.net_connections())
        os.kill(workers()[-1].pid, signal.SIGKILL)

    def train(hook):
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=hook)]
        fit(model, X, Y, shuffle=False, epochs=9, verbose=0, callbacks=callbacks, num_processes=2)

    alone, model, ports = compiled(), compiled(), []
    before = {link.laddr for link in psutil.Process().net_connections()}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with data_parallel(2):
        try:
            with pytest.raises(KeyboardInterrupt):
                train(interrupt_while_a_worker_is_busy)
        finally:
            signal.signal(signal.SIGINT, handler)
        alone.fit(X, Y, shuffle=False, epochs=2, verbose=0)
        assert_same([*model.weights, *model.optimizer.variables], [*alone.weights, *alone.optimizer.variables])

        with pytest.raises(ProcessError, match=r"Rank \d was ended by SIGKILL"):
            train(inspect_then_kill)
        alone.fit(X, Y, shuffle=False, verbose=0)
        assert_same(model.weights, alone.weights)
    assert set(ports) <= before
    assert not workers()


def test_one_pinned_worker_shares_no_memory_with_the_model():
    def note_cpus(epoch, logs):
        cpus.extend(worker.cpu_affinity() for worker in workers())

    alone, model, cpus = compiled(), compiled(), []
    alone.fit(X, Y, batch_size=8, shuffle=False, verbose=0)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note_cpus)]
    with divided():
        fit(model, X, Y, batch_size=8, shuffle=False, verbose=0, callbacks=callbacks, cores_per_process=1)
    assert_same([*model.weights, *model.optimizer.variables], [*alone.weights, *alone.optimizer.variables])
    assert len(cpus) == 1
    assert len(cpus[0]) <= 2  # a core, with SMT


def test_auto_starts_workers_only_for_a_step_that_gains_by_them(monkeypatch):
    class Started(Exception):
        pass

    def start(_, count, **options):
        raise Started(count)

    monkeypatch.setattr(launch, "start", start)
    monkeypatch.setattr(launch, "process_count", lambda *_: 64)
    assert fit(compiled(), X, Y, verbose=0, num_processes="auto").epoch == [0]
    large = keras.Sequential([keras.layers.Conv2D(32, 3), keras.layers.Conv2D(32, 3), keras.layers.GlobalAvgPool2D()])
    large.compile("sgd", "mse")
    with pytest.raises(Started, match=r"^8$"):
        fit(large, np.zeros((32, 180, 180, 3), np.float32), np.zeros((32, 32)), num_processes="auto")
