"""A ResNet-18's answers on our pixels and on torchvision's: python -m benchmarks.accuracy FOLDER

The weights are downloaded from the Hugging Face hub.
"""

import argparse
import os
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import timm
import torch
import torchvision

import fastvision
from fastvision.tools.bench.contenders import image_folder


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a subfolder for each class")
    folder = parser.parse_args().folder
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    ours = fastvision.loaders.Loader(image_folder(fastvision, folder, "validation"), 32)
    theirs = torch.utils.data.DataLoader(image_folder(torchvision, folder, "validation"), 32)
    agreeing, largest = 0, 0.0
    for (mine, _), (original, _) in zip(ours, theirs, strict=True):
        agreeing += int((model(mine).argmax(1) == model(original).argmax(1)).sum())
        largest = max(largest, float((mine - original).abs().max()))
    print(f"The same top-1 answer on {agreeing} of {len(ours.dataset)} images; inputs differ by at most {largest:g}.")


if __name__ == "__main__":
    main()
