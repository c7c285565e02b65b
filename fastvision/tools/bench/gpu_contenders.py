"""The loaders under test on a GPU. A builder also takes the device, and its epoch ends when the GPU is done."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastvision.tools.bench.contenders import Contender, Epoch, either, files_in, image_folder, images_of
from fastvision.tools.bench.dali import dali_pipeline
from fastvision.tools.pipelines import RECIPES

GPU_BATCH = 256


def _finishing(epoch: Epoch, device: str) -> Epoch:
    import torch

    def finished() -> Iterator[Any]:
        yield from epoch()
        torch.cuda.synchronize(device)

    return finished


def _fastvision_loader(folder: Path, recipe: str, cores: int, device: str) -> Epoch:
    import fastvision

    loader = fastvision.loaders.Loader(image_folder(fastvision, folder, recipe), GPU_BATCH, shuffle=True, device=device)
    return _finishing(images_of(loader), device)


def _torchvision_pillow(folder: Path, recipe: str, cores: int, device: str) -> Epoch:
    import torch
    import torchvision

    torch.set_num_threads(1)
    dataset = image_folder(torchvision, folder, recipe)
    loader = torch.utils.data.DataLoader(
        dataset, GPU_BATCH, True, num_workers=cores, pin_memory=True, persistent_workers=True
    )
    return _finishing(lambda: (images.to(device, non_blocking=True) for images in images_of(loader)()), device)


def nvjpeg_decoding(folder: Path, recipe: str, cores: int, device: str) -> Epoch:
    """Decodes the files of `folder` from memory, and no more: a bound for any loader on torchvision's nvJPEG.

    Args:
        folder: From `files.write_unseen_copies`.
        recipe: Not used, as nothing is transformed.
        cores: Not used, as one thread drives nvJPEG.
        device: The GPU.
    """
    from torchvision import io

    files = [io.read_file(path) for path in files_in(folder)]
    batches = [files[first : first + GPU_BATCH] for first in range(0, len(files), GPU_BATCH)]
    return _finishing(lambda: (io.decode_jpeg(batch, io.ImageReadMode.RGB, device) for batch in batches), device)


def dali_on_gpu(folder: Path, recipe: str, cores: int, device: str, antialias: bool) -> Epoch:
    """DALI's pipeline that decodes and transforms on the GPU.

    Args:
        folder: From `files.write_unseen_copies`.
        recipe: The name of a pipeline.
        cores: For its threads.
        device: The GPU.
        antialias: Whether its resizes do so.
    """
    import torch

    files = files_in(folder)
    built = dali_pipeline(files, recipe, GPU_BATCH, cores, torch.device(device).index or 0, antialias)
    return _finishing(lambda: (built.run()[0] for _ in range(len(files) // GPU_BATCH)), device)


def gpu_contenders(device: str) -> dict[str, Contender]:
    """Those that deliver on `device`, with ours first."""

    def on_device(build: Any, **options: Any) -> Contender:
        return Contender(partial(build, device=device), batch_size=GPU_BATCH, **options)

    return {
        "fastvision Loader": on_device(_fastvision_loader, recipes=None, tuned_peer=False),
        "torchvision, Pillow": on_device(_torchvision_pillow, recipes=None),
        "torchvision's nvJPEG, decoding alone": on_device(nvjpeg_decoding, recipes=None, needs_jpeg=True),
        "DALI, GPU": on_device(dali_on_gpu, settings=either("antialias"), recipes=RECIPES, needs_jpeg=True),
    }
