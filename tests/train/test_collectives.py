"""Our own exchanges between ranks."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from fastvision.train.lightning.collectives import Collectives


def threads_that_entered_python():
    """The interpreter numbers each entry, so a new thread's number counts them."""
    state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    number = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(("PyThreadState_GetID", ctypes.pythonapi))
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: number(state())).result()


@pytest.mark.slow
def test_gloos_threads_stay_out_of_python_as_a_fork_may_follow(on_two_ranks):
    def exchange():
        rank = torch.distributed.get_rank()
        collectives = Collectives(SimpleNamespace(world_size=2, global_rank=rank))
        before = threads_that_entered_python()
        for length in range(100):
            assert collectives.gather("a" * length * rank) == ["", "a" * length]
            assert collectives.broadcast([rank] * length) == [0] * length
            assert collectives.on_any_rank(rank == 1, False) == [True, False]
        return threads_that_entered_python() - before

    assert max(on_two_ranks(exchange)) < 20  # of 500 collectives; a thread that is kept waiting may still enter
