"""The exchange of gradients through shared memory. The oracle is DDP's own."""

import copy

import pytest
import torch

from fastvision.memory import anonymous_file
from fastvision.train import launch
from fastvision.train.lightning.exchange import SharedExchange, average_bucket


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
                parallel.register_comm_hook(SharedExchange(descriptor), average_bucket)
            for step in range(3):
                parallel(torch.tensor([rank.index + step])).backward()
            results.append([weight.grad.to_dense() for weight in parallel.parameters()])
        return results

    with anonymous_file() as memory:
        descriptor = memory.fileno()
        ranks = launch.run(gradients, 3, in_caller=gradients, descriptors=[descriptor])
    for expected, got in ranks:
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(got, ranks[0][1], rtol=0, atol=0)
