"""Batches from a dataset, as `torch.utils.data.DataLoader` gives them."""

from fastvision.loaders.loader import Loader
from fastvision.loaders.statistics import Statistics

__all__ = ["Loader", "Statistics"]
