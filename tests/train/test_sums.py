import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from fastvision.train.sums import Sums


@pytest.mark.parametrize("size", [1, 2, 3])
def test_arrays_that_straddle_the_shared_memory(size):
    random, shapes = np.random.default_rng(0), [(), (5,), (0, 3), (1500, 1000), (700_001,), (2, 2)]
    arrays = [[random.integers(100, size=shape).astype(np.float32) for shape in shapes] for _ in range(size)]

    def as_rank(rank):
        own = copy.copy(sums)
        own.join(rank)
        return own.of(*arrays[rank])

    with ExitStack() as resources, ThreadPoolExecutor(size) as threads:
        sums = Sums(size, resources)
        for totals in threads.map(as_rank, range(size)):
            for total, *parts in zip(totals, *arrays, strict=True):
                np.testing.assert_array_equal(total, np.ravel(sum(parts)))
