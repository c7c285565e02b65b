"""Batches from a dataset, as `torch.utils.data.DataLoader` gives them."""

from fastvision.loaders.loader import Loader

__all__ = ["Loader"]
