"""One Keras run of benchmarks.training. Each route adds one thing to the route before it."""

import os
import sys
from pathlib import Path
from typing import Any

import keras

import fastvision
from benchmarks.harness import stamp
from fastvision.train.launch import ProcessCount

SIDE, BATCH = 180, 32


class Clock(keras.callbacks.Callback):
    """Training has started once the first step is done, as workers come up during that."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.has_started = folder, False

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        if not self.has_started:
            self.has_started = True
            stamp(self.folder)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        stamp(self.folder)


def convnet() -> keras.Model:
    stages = [
        layer
        for filters in (16, 32, 64)
        for layer in (keras.layers.Conv2D(filters, 3, padding="same", activation="relu"), keras.layers.MaxPooling2D())
    ]
    return keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 3)),
            *stages,
            keras.layers.Flatten(),
            keras.layers.Dense(128, "relu"),
            keras.layers.Dense(5),
        ]
    )


def our_loader(folder: Path) -> fastvision.loaders.Loader:
    T = fastvision.transforms
    steps = T.Compose([T.Resize((SIDE, SIDE)), T.ToArray()])
    return fastvision.loaders.Loader(fastvision.datasets.ImageFolder(folder, steps), BATCH, True)


def main(folder: Path, name: str, route: str, processes: ProcessCount) -> None:
    model = (
        convnet()
        if name == "convnet"
        else getattr(keras.applications, name)(weights=None, input_shape=(SIDE, SIDE, 3), classifier_activation=None)
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    clock = Clock(folder)
    options: Any = {"epochs": 3, "verbose": 0, "callbacks": [clock]}
    stamp(folder)
    if route == "stock":
        data = keras.utils.image_dataset_from_directory(folder, image_size=(SIDE, SIDE), batch_size=BATCH)
        model.fit(data.map(lambda images, labels: (images / 255, labels)).prefetch(-1), **options)
    elif route == "loader":
        model.fit(our_loader(folder).to_tf_dataset(), **options)
    else:
        cores = len(os.sched_getaffinity(0)) if route == "settings" else None  # which starts one tuned process
        fastvision.train.fit(model, our_loader(folder), num_processes=processes, cores_per_process=cores, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], "auto" if sys.argv[4] == "auto" else int(sys.argv[4]))
