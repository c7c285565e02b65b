import pytest
import torch

from fastvision.image import arena, gpu

# Without a GPU, the kernels run as loops.
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(scope="session", params=DEVICES)
def renderer(request):
    return gpu.Renderer(request.param)


@pytest.fixture
def unseen(monkeypatch):
    """An arena that knows no file yet."""
    monkeypatch.setattr(arena, "_shared", fresh := arena.Arena.create(16 << 20))
    return fresh
