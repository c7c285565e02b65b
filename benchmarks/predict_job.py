"""The loop that one would write with torchvision, for benchmarks.predict: RUN PHOTOS OUTPUT WORKERS"""

import csv
import json
import sys
from pathlib import Path

import torch
import torchvision
from PIL import ImageOps
from torchvision import transforms as T

from fastvision.recipes import config, torch_models  # only for the model


def main() -> None:
    run, photos, output = map(Path, sys.argv[1:4])
    classes = json.loads((run / "classes.json").read_text())
    model = torch_models.build(config.load(str(run / "config.yaml")), len(classes))
    model.load_state_dict(torch.load(max(run.glob("checkpoints/*.pt")))["model"])
    model.to(memory_format=torch.contiguous_format).eval()
    geometry = ImageOps.exif_transpose, T.Resize(73), T.CenterCrop(64)
    transform = T.Compose([*geometry, T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    dataset = torchvision.datasets.ImageFolder(photos, transform)
    paths = (path for path, _ in dataset.samples)
    with torch.inference_mode(), output.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "class", "probability"])
        for images, _ in torch.utils.data.DataLoader(dataset, 32, num_workers=int(sys.argv[4])):
            probabilities, labels = model(images).softmax(1).max(1)
            for label, probability in zip(labels.tolist(), probabilities.tolist(), strict=True):
                table.writerow([next(paths), classes[label], probability])


if __name__ == "__main__":
    main()
