"""A job ends whole, whatever ends it."""

import os
import signal
import tempfile
import time

import psutil
import pytest

from fastvision import cores
from fastvision.failures import ProcessError
from fastvision.train import placement
from fastvision.train.launcher import launch
from tests.scripts import run, start


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def rank_one_does(action):
    return lambda folder: action() if os.environ["RANK"] == "1" else time.sleep(600)


def test_each_rank_is_pinned_and_its_folder_is_private(temporary):
    shares = cores.divide(2)
    results = launch(lambda folder: (os.sched_getaffinity(0), folder.stat().st_mode & 0o777), shares)
    assert results == [(set(share.cpus), 0o700) for share in shares]
    assert not os.listdir(temporary)


def test_an_exception_reaches_the_caller_with_its_traceback(temporary):
    def divide_by_zero():
        return 1 / 0

    with pytest.raises(ZeroDivisionError, match=r"(?s)rank 1.*in divide_by_zero"):
        launch(rank_one_does(divide_by_zero), cores.divide(2))
    assert not os.listdir(temporary)


def test_a_killed_rank_is_an_error(temporary):
    with pytest.raises(ProcessError, match="Rank 1 was ended by SIGKILL"):
        launch(rank_one_does(lambda: os.kill(os.getpid(), signal.SIGKILL)), cores.divide(2))
    assert not os.listdir(temporary)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_ranks_and_their_children_end_with_the_caller(signal_number, tmp_path, temporary):
    code = """
        import os, signal, subprocess
        from fastvision import cores
        from fastvision.train.launcher import launch

        def work(folder):
            child = subprocess.Popen(["sleep", "600"])
            os.write(1, b"started\\n")
            child.wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        launch(work, cores.divide(2))
    """
    caller = start(code, tmp_path, environment={"TMPDIR": str(temporary)})
    assert [caller.stdout.readline() for _ in range(2)] == ["started\n"] * 2
    caller.send_signal(signal_number)
    caller.communicate(timeout=30)  # returns once every process that inherited the pipe has ended
    assert not os.listdir(temporary)
    assert not psutil.pid_exists(caller.pid)


needs_two_cpus = pytest.mark.skipif(
    len(cores.divide(1)[0].cpus) < 2 or cores.divide(1)[0].model_threads < 2, reason="needs two cores"
)


@needs_two_cpus
def test_two_small_jobs_take_different_cores():
    with placement.shares_for(1, 1) as (first,), placement.shares_for(1, 1) as (second,):
        assert set(first.cpus).isdisjoint(second.cpus)


@needs_two_cpus
@pytest.mark.parametrize("stale", [{"OMP_PROC_BIND": "true"}, {"GOMP_CPU_AFFINITY": "0", "KMP_AFFINITY": "compact"}])
def test_a_stale_openmp_binding_does_not_put_the_ranks_on_one_core(tmp_path, stale):
    code = """
        import os, torch
        from fastvision import cores
        from fastvision.train.launcher import launch

        first, second = launch(lambda _: torch.ones(9).sum() and os.sched_getaffinity(0), cores.divide(2))
        assert first.isdisjoint(second), (first, second)
    """
    run(code, tmp_path, environment=stale)
