"""The PyTorch side, on Lightning from either of its two packages."""
