"""A trained PyTorch run: predicting with it, and saving it as a program."""

import copy
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from fastvision import cores
from fastvision.recipes import torch_models
from fastvision.recipes.engine import Array
from fastvision.recipes.inference import Classifier
from fastvision.recipes.runs import Run
from fastvision.saving import write_whole
from fastvision.train import winograd_convolutions

_CPU_BATCH_SIZE = 8  # whose activations stay in a core's cache
_GPU_BATCH_SIZE = 128
_MIN_WINOGRAD_SIDE = 160  # for smaller images, the threads would lose more by taking the GIL for each convolution


class TorchClassifier(Classifier):
    """A PyTorch run's model. It predicts on a GPU if there is one.

    Args:
        run: Has its settings and classes.
        checkpoint: Has its weights.
    """

    def __init__(self, run: Run, checkpoint: Path) -> None:
        self._side = run.config.image_size
        self._model = torch_models.build(run.config, len(run.classes), with_pretrained=False).eval()
        torch_models.load_weights(self._model, checkpoint)
        if torch.cuda.is_available():
            self.loader_device, self.batch_size = "cuda", _GPU_BATCH_SIZE
        else:
            self.batch_size = _CPU_BATCH_SIZE

    def classify(self, batches: Iterable[Array]) -> tuple[list[int], list[float]]:
        model = _with_folded_norms(self._model).to(self.loader_device)

        @torch.inference_mode()
        def answer(images: Array) -> torch.Tensor:
            probabilities, labels = model(torch.as_tensor(images).permute(0, 3, 1, 2)).softmax(1).max(1)
            return torch.stack([labels, probabilities])

        gains = self.loader_device is None and self._side >= _MIN_WINOGRAD_SIDE
        with winograd_convolutions(model) if gains else nullcontext():
            # On a GPU they stay there until the end, so that no batch waits for it.
            answers = list(map(answer, batches) if self.loader_device else _on_each_core(answer, batches))
        labels, probabilities = torch.cat(answers, 1).tolist() if answers else ([], [])
        return list(map(int, labels)), probabilities

    def export(self, folder: Path) -> None:
        for weight in self._model.parameters():
            weight.data = weight.data.contiguous()
        example = torch.zeros(2, 3, self._side, self._side)
        program = torch.export.export(self._model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, content := io.BytesIO())  # on a full disk, torch's own writer aborts the process
        write_whole(folder / "model.pt2", content.getbuffer())


def _with_folded_norms(model: nn.Module) -> nn.Module:
    """A copy in which each convolution also does the work of a batch normalisation that is known to follow it."""
    model = copy.deepcopy(model)
    for layers in list(model.modules()):
        if isinstance(layers, nn.Sequential) and type(layers).forward is nn.Sequential.forward:
            for index, (first, second) in enumerate(pairwise(list(layers))):
                if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d:
                    layers[index], layers[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return model


def _on_each_core(answer: Callable[[Array], torch.Tensor], batches: Iterable[Array]) -> Iterator[torch.Tensor]:
    """A batch for each thread. Threads that share one spin after every layer, on cores that the loader needs."""
    threads = cores.divide(1)[0].model_threads
    threads_before = torch.get_num_threads()
    pending: deque[Future[torch.Tensor]] = deque()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for images in batches:
                pending.append(pool.submit(answer, images))
                if len(pending) > threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    finally:
        torch.set_num_threads(threads_before)
