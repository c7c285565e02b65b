import numpy as np

from fastvision.image import defer, gpu
from fastvision.image.arrays import DeferredTensor


def as_bytes(image):
    """Height x width x channels."""
    return DeferredTensor(defer(image).plan, is_tensor=False, dtype=np.dtype(np.uint8))


def lowered(samples):
    lowering = gpu.Lowering(np.empty, len(samples))
    for images in samples:
        lowering.add(images)
    return lowering.finish()


def render_one(renderer, image):
    """The pixels or the error, and where the file was decoded: on the "gpu", on the "cpu", or on "both"."""
    try:
        batch = lowered([[as_bytes(image)]])
    except OSError as error:
        return error, "cpu"
    rendering = renderer.render(batch)
    errors = rendering.wait()
    where = "both" if rendering.doubted_rows else "cpu" if batch.cpu_reasons else "gpu"
    return errors.get(0, rendering.tensors[0][0].cpu().numpy()), where
