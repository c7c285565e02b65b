"""A second renderer of the same plans, on a GPU.

Workers lower plans to a table of tasks, without torch or CUDA. The main process uploads it and launches the kernels.
"""

from fastvision.image.gpu.cuda import UnavailableError, pin, unpin
from fastvision.image.gpu.lowering import Lowering, UnevenImagesError
from fastvision.image.gpu.renderer import Renderer, Rendering
from fastvision.image.gpu.staging import Lowered

__all__ = ["Lowered", "Lowering", "Renderer", "Rendering", "UnavailableError", "UnevenImagesError", "pin", "unpin"]
