"""An embedding for each photograph in a folder: python examples/embeddings.py PHOTOS -o embeddings.npz

The output holds `paths`, and `embeddings` with a unit vector for each. Files that cannot be read are listed.
"""

import argparse
import sys

import numpy as np
import timm
import torch

from fastvision import datasets, transforms
from fastvision.loaders import Loader


def preprocessing(model: torch.nn.Module) -> transforms.Compose:
    """What the model was validated with."""
    settings = timm.data.resolve_model_data_config(model)
    side = settings["input_size"][-1]
    interpolation = transforms.InterpolationMode(settings["interpolation"])
    return transforms.Compose(
        [
            transforms.Resize(int(side / settings["crop_pct"]), interpolation),
            transforms.CenterCrop(side),
            transforms.ToTensor(),
            transforms.Normalize(settings["mean"], settings["std"]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="a flat or nested folder")
    parser.add_argument("-o", "--output", default="embeddings.npz")
    parser.add_argument("--model", default="resnet18", help="a name that timm knows")
    parser.add_argument("--untrained", action="store_true", help="download no weights, to try the script")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = timm.create_model(options.model, pretrained=not options.untrained, num_classes=0).eval()
    photos = datasets.ImageFiles(options.photos, preprocessing(model), apply_exif_orientation=True)
    loader = Loader(photos, batch_size=64, on_error="drop")

    paths, embeddings = [], []
    with torch.inference_mode():
        for images, batch_paths in loader:
            embeddings.append(torch.nn.functional.normalize(model(images)))
            paths += batch_paths
    for error in loader.statistics.skipped.values():
        print(error, file=sys.stderr)
    if not paths:
        sys.exit(f"Could read no photograph in {options.photos}")

    np.savez(options.output, paths=paths, embeddings=torch.cat(embeddings).numpy())
    print(f"Wrote {len(paths)} embeddings to {options.output}")


if __name__ == "__main__":
    main()
