import re
from importlib.metadata import version

import pytest
import torch

# Where torchvision 0.23 cannot be the oracle, by a part of the test's name.
NOT_IN_0_23 = {
    r"test_the_contract\[.*'(nearest|bilinear|bicubic)'|test_resizing_a_tensor_whose": "it takes no names of filters",
    r"test_v2_functions\[(affine|elastic|perspective|resize|rotate)": "it refuses names of filters, which we take",
    r"(test_parameters|same_draws\w*)\[ElasticTransform(-v1)?]": "it swaps the axes of the displacement",
}


@pytest.fixture(autouse=True)
def an_oracle(request):
    for pattern, reason in NOT_IN_0_23.items():
        if re.search(pattern, request.node.name) and version("torchvision").startswith("0.23."):
            pytest.skip(f"torchvision 0.23: {reason}")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """torchvision's side of these small comparisons spends most of its time waking threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
