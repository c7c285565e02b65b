"""One call that trains on every core."""

from fastvision.train.api import FitResult, fit

__all__ = ["FitResult", "fit"]
