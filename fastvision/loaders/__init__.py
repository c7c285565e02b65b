"""Batches from a dataset, loaded by pinned threads."""

from fastvision.loaders.loader import Loader

__all__ = ["Loader"]
