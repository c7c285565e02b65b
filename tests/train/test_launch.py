"""A job ends whole, whatever ends it, and the caller is afterwards as it was."""

import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time

import psutil
import pytest

from fastvision import cores, machine
from fastvision.failures import ProcessError
from fastvision.train import launch
from fastvision.train.launch import placement
from tests.scripts import run, start

needs_two_cpus = pytest.mark.skipif(cores.divide(1)[0].model_threads < 2, reason="needs two cores")
pytestmark = pytest.mark.slow  # the ranks import torch if this process has


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("fastvision-*"))


@pytest.fixture
def without_torch(monkeypatch):
    """Spares the ranks its import."""
    monkeypatch.setattr("fastvision.train.launch.program_state.loaded", lambda name: None)


def rank_one_does(action):
    return lambda rank: action() if rank.index == 1 else time.sleep(600)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("caller_works", [False, True])
def test_each_rank_is_pinned_and_the_caller_is_restored(caller_works, without_torch):
    def work(rank):
        return os.sched_getaffinity(0), rank.folder.stat().st_mode & 0o777, os.environ["RANK"], random.random()

    before = os.sched_getaffinity(0), dict(os.environ), signal.getsignal(signal.SIGURG)
    random.seed(3)
    results = launch.run(work, 2, in_caller=work if caller_works else None)
    draw = random.Random(3).random()
    assert results == [(set(share.cpus), 0o700, str(rank), draw) for rank, share in enumerate(cores.divide(2))]
    assert (os.sched_getaffinity(0), dict(os.environ), signal.getsignal(signal.SIGURG)) == before


def test_descriptors_are_inherited_and_classes_come_back_untouched(without_torch):
    class Answer:
        def method(self):
            pass

    method = Answer.method
    ours, theirs = socket.socketpair()
    with ours, theirs:
        descriptor = theirs.fileno()
        heard, answer = launch.run(
            lambda rank: os.write(descriptor, b"!") and Answer(),
            2,
            in_caller=lambda rank: ours.recv(1),
            descriptors=[descriptor],
        )
    assert (heard, type(answer), Answer.method) == (b"!", Answer, method)


@pytest.mark.parametrize("caller_works", [False, True])
def test_a_failed_rank_is_an_error_in_the_caller(caller_works, without_torch):
    def divide_by_zero():
        return 1 / 0

    for action, error, message in (
        (divide_by_zero, ZeroDivisionError, r"(?s)rank 1.*in divide_by_zero"),
        (die, ProcessError, "Rank 1 was ended by SIGKILL"),
    ):
        work = rank_one_does(action)
        with pytest.raises(error, match=message):
            launch.run(work, 2, in_caller=work if caller_works else None)


def test_started_ranks_leave_the_caller_alone():
    before = os.sched_getaffinity(0), dict(os.environ)
    with launch.start(rank_one_does(die), 2, inherit_state=False) as processes:
        assert (os.sched_getaffinity(0), dict(os.environ)) == before
        with pytest.raises(ProcessError, match="Rank 1"):
            processes.check(60)


def test_the_callers_own_error_ends_the_others(without_torch):
    before = psutil.Process().children()
    with pytest.raises(KeyError):
        launch.run(lambda rank: time.sleep(600), 2, in_caller=lambda rank: {}[0])
    assert set(psutil.Process().children()) <= set(before)


def test_a_caller_on_another_thread_is_released(without_torch):
    def wait(rank):
        released = threading.Event()
        rank.on_failure(released.set)
        released.wait()

    def call():
        with pytest.raises(ProcessError) as caught:
            launch.run(lambda rank: die(), 2, in_caller=wait)
        errors.append(caught.value)

    errors = []
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    assert len(errors) == 1


def test_torch_ranks_meet_even_after_a_job_whose_rank_never_came(tmp_path):
    code = """
        import os, sys, torch
        from fastvision.train import launch

        class Unloadable:
            def __reduce__(self):
                return os._exit, (3,)

        def add(rank):
            rank.init_process_group()
            total = torch.ones(1)
            torch.distributed.all_reduce(total)
            flags = torch.backends.fp32_precision, torch.backends.mkldnn.conv.fp32_precision
            return int(total), torch.get_num_threads(), flags, float(torch.rand(1))

        try:
            launch.run(Unloadable(), 2, in_caller=add)
        except RuntimeError as error:
            print(error)
        torch.set_num_threads(5)
        torch.backends.fp32_precision, torch.backends.mkldnn.conv.fp32_precision = "tf32", "bf16"
        first, second = launch.run(add, 2, cores_per_process=1, in_caller=add)
        assert first == second and first[:3] == (2, 1, ("tf32", "bf16")), (first, second)
        assert torch.get_num_threads() == 5 and not torch.distributed.is_initialized()
        assert sys.excepthook is sys.__excepthook__

        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        try:
            launch.run(add, 2, in_caller=add)
        except RuntimeError as error:
            print(error)
    """
    output = run(code, tmp_path)
    assert "Rank 1 exited with status 3" in output
    assert "destroy_process_group() first" in output


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_ranks_and_their_children_end_with_the_caller(signal_number, tmp_path, temporary):
    code = """
        import os, signal, subprocess, time
        from fastvision.train import launch

        def work(rank):
            child = subprocess.Popen(["sleep", "600"])
            os.write(1, b"started\\n")
            child.wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        launch.run(work, 2, in_caller=lambda rank: time.sleep(600))
    """
    caller = start(code, tmp_path, environment={"TMPDIR": str(temporary)})
    assert caller.stdout.readline() == "started\n"
    caller.send_signal(signal_number)
    caller.communicate(timeout=30)  # returns once every process that inherited the pipe has ended


@needs_two_cpus
def test_two_small_jobs_take_different_cores():
    with placement.shares_for(1, 1) as (first,), placement.shares_for(1, 1) as (second,):
        assert set(first.cpus).isdisjoint(second.cpus)


@needs_two_cpus
@pytest.mark.parametrize("stale", [{"OMP_PROC_BIND": "true"}, {"GOMP_CPU_AFFINITY": "0", "KMP_AFFINITY": "compact"}])
def test_a_stale_openmp_binding_does_not_put_the_ranks_on_one_core(tmp_path, stale):
    code = """
        import os, torch
        from fastvision.train import launch

        work = lambda _: torch.ones(9).sum() and os.sched_getaffinity(0)
        first, second = launch.run(work, 2, in_caller=work)
        assert first.isdisjoint(second), (first, second)
    """
    run(code, tmp_path, environment=stale)


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "False False True"),
        ({"MALLOC_MMAP_THRESHOLD_": "65536"}, "True True True"),
        ({"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536"}, "True True True"),
    ],
)
def test_the_allocator_keeps_what_the_user_chose(tmp_path, environment, expected):
    code = """
        import ctypes
        from fastvision import machine

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p

        def is_mapped(size):
            return bool(ctypes.c_size_t.from_address(libc.malloc(size) - 8).value & 2)

        machine.keep_freed_memory()
        small = is_mapped(8 << 20)
        with machine.reusing_freed_memory():
            machine.keep_freed_memory()
            large = is_mapped(100 << 20)
        print(small, large, is_mapped(1 << 30))
    """
    assert run(code, tmp_path, environment=environment).strip() == expected


def test_new_ranks_get_only_the_allocator_settings_that_the_user_left_open(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.trim_threshold=5")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    assert machine.allocator_variables() == {
        "MALLOC_ARENA_MAX": "1",
        "GLIBC_TUNABLES": "glibc.malloc.trim_threshold=5:glibc.malloc.hugetlb=1",
    }
