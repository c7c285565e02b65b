import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """torchvision's side of these small comparisons spends most of its time waking threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
