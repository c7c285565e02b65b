"""The exchange of gradients through shared memory. The oracle is DDP's own."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

from fastvision.memory import anonymous_file
from fastvision.train import launch
from fastvision.train.lightning.exchange import SharedExchange, average_bucket
from fastvision.train.lightning.meeting import Meeting


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:num_processes")
def test_buckets_of_growing_sizes_other_types_and_sparse_ones():
    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(5, 301, sparse=True)
            self.layers = torch.nn.ModuleList([torch.nn.Linear(301, 1001), torch.nn.Linear(1001, 1).double()])

        def forward(self, indices):
            return self.layers[1](self.layers[0](self.table(indices)).double()).square().sum()

    def gradients(rank):
        rank.init_process_group()
        results, model = [], Mixed()
        for is_ours in (False, True):
            parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.001)
            if is_ours:
                parallel.register_comm_hook(SharedExchange(descriptor, Meeting(descriptor, rank)), average_bucket)
            for step in range(3):
                parallel(torch.tensor([rank.index + step])).backward()
            results.append([weight.grad.to_dense() for weight in parallel.parameters()])
        return results

    with anonymous_file() as memory:
        Meeting.prepare(descriptor := memory.fileno())
        ranks = launch.run(gradients, 3, in_caller=gradients, descriptors=[descriptor])
    for expected, got in ranks:
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(got, ranks[0][1], rtol=0, atol=0)


def on_ranks(work, count=2, timeout=None):
    def meet(rank):
        return work(rank.index, Meeting(descriptor, rank, timeout))

    with anonymous_file() as memory:
        Meeting.prepare(descriptor := memory.fileno())
        return launch.run(meet, count, in_caller=meet, descriptors=[descriptor])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:num_processes")
def test_all_ranks_hear_the_flags_of_each_meeting():
    answers = on_ranks(
        lambda rank, meeting: [meeting.meet(step % 7 == rank, rank == 2, False) for step in range(500)], 3
    )
    assert answers == [[[step % 7 < 3, True, False] for step in range(500)]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, 1])
def test_nobody_waits_for_a_rank_that_has_ended(absent):
    with pytest.raises(RuntimeError, match=f"Rank {absent} has ended"):
        on_ranks(lambda rank, meeting: meeting.leave() if rank == absent else meeting.meet())


@pytest.mark.slow
def test_ranks_that_meet_for_different_things_raise():
    with pytest.raises(RuntimeError, match="out of step"):
        on_ranks(lambda rank, meeting: meeting.meet(subject=rank))


@pytest.mark.slow
def test_a_wait_has_the_groups_timeout():
    with pytest.raises(RuntimeError, match="Rank 1 has not come in 1 s"):
        on_ranks(lambda rank, meeting: time.sleep(60) if rank else meeting.meet(), timeout=timedelta(seconds=1))


@pytest.mark.slow
def test_a_failure_frees_a_caller_that_no_signal_reaches():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        pool.submit(on_ranks, lambda rank, meeting: 1 / 0 if rank else meeting.meet()).result(60)
