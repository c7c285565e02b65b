"""Where images and labels come from. Every dataset yields deferred images."""

from fastvision.datasets.folder import DatasetFolder, ImageFolder
from fastvision.datasets.vision import VisionDataset

__all__ = ["DatasetFolder", "ImageFolder", "VisionDataset"]
