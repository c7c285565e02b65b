"""A trained PyTorch run: predicting with it, and saving it as a program."""

from collections.abc import Iterable
from pathlib import Path

import torch

from fastvision.recipes import torch_models
from fastvision.recipes.engine import Array
from fastvision.recipes.inference import Classifier
from fastvision.recipes.runs import Run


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
        self.loader_device = "cuda" if torch.cuda.is_available() else None

    def classify(self, batches: Iterable[Array]) -> tuple[list[int], list[float]]:
        model = self._model.to(self.loader_device)
        with torch.inference_mode():
            # They stay on the device until the end, so that no batch waits for it.
            answers = [model(torch.as_tensor(images).permute(0, 3, 1, 2)).softmax(1).max(1) for images in batches]
        labels = [label for answer in answers for label in answer.indices.tolist()]
        return labels, [probability for answer in answers for probability in answer.values.tolist()]

    def export(self, folder: Path) -> None:
        for weight in self._model.parameters():
            weight.data = weight.data.contiguous()
        example = torch.zeros(2, 3, self._side, self._side)
        program = torch.export.export(self._model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, folder / "model.pt2")
