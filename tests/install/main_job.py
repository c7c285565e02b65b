"""The main job, for an installed fastvision with just one extra: main_job.py numpy|torch|tensorflow"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fastvision
from fastvision import transforms as T

extra, package = sys.argv[1], Path(fastvision.__file__).parent
assert package.parent.name == "site-packages"
data_files = "py.typed", "image/_native.pyi", "image/gpu/kernels/tasks.h", "recipes/configs.yaml"
assert all((package / name).is_file() for name in data_files)
assert {name for name in ("torch", "tensorflow") if importlib.util.find_spec(name)} == {extra} - {"numpy"}

folder, random = tempfile.TemporaryDirectory(), np.random.default_rng(0)
for number in range(16):
    Path(folder.name, str(number % 2)).mkdir(exist_ok=True)
    pixels = random.integers(0, 100, (90, 120, 3), np.uint8) + np.uint8(150 * (number % 2))
    Image.fromarray(pixels).save(f"{folder.name}/{number % 2}/{number}.jpg", quality=95)
convert = T.ToTensor() if extra == "torch" else T.ToArray()
steps = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), convert, T.Normalize(0.5, 0.25)])
loader = fastvision.loaders.Loader(fastvision.datasets.ImageFolder(folder.name, steps), 4, shuffle=True)

if extra == "numpy":
    images, labels = next(iter(loader))
    assert images.shape == (4, 16, 16, 3)
    assert ((images.mean((1, 2, 3)) > 0) == labels).all()
    for needed, use in (("torch", T.ToTensor), ("tensorflow", loader.to_tf_dataset)):
        try:
            use()
            sys.exit(f"{needed} was not asked for")
        except ModuleNotFoundError as error:
            assert f"pip install '.[{needed}]'" in str(error)
elif extra == "torch":
    import torch

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 2))
    options = {"loss": torch.nn.CrossEntropyLoss(), "optimizer": torch.optim.SGD(model.parameters(), 0.01)}
    fastvision.train.fit(model, loader, num_processes=2, max_epochs=2, default_root_dir=folder.name, **options)
    assert all((model(images).argmax(1) == labels).all() for images, labels in loader)
else:
    import keras

    model = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    fastvision.train.fit(model, loader, num_processes=2, max_epochs=2)
    assert all((model(images).numpy().argmax(1) == labels).all() for images, labels in loader)
