"""A trained TensorFlow run: predicting with it, and saving it for TF Serving."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fastvision.recipes import preprocessing, tensorflow_models
from fastvision.recipes.inference import CLASS_ID, CLASS_NAME, INPUT, PROBABILITIES, Classifier
from fastvision.recipes.runs import Run
from fastvision.recipes.tensorflow_orientation import upright
from fastvision.train.tensorflow import restore_checkpoint


class KerasClassifier(Classifier):
    """A TensorFlow run's model.

    Args:
        run: Has its settings and classes.
        checkpoint: Has its weights.
    """

    def __init__(self, run: Run, checkpoint: Path) -> None:
        self._run = run
        self._model = tensorflow_models.build(run.config, len(run.classes), with_pretrained=False)
        restore_checkpoint(checkpoint, self._model)

    def classify(self, batches: Iterable[np.ndarray]) -> tuple[list[int], list[float]]:
        side = self._run.config.image_size

        @tf.function(input_signature=[tf.TensorSpec([None, side, side, 3])])
        def answer(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            logits = self._model(images, training=False)
            return tf.argmax(logits, 1), tf.reduce_max(tf.nn.softmax(logits), 1)

        labels: list[int] = []
        probabilities: list[float] = []
        for images in batches:
            some_labels, some_probabilities = answer(images)
            labels += some_labels.numpy().tolist()
            probabilities += some_probabilities.numpy().tolist()
        return labels, probabilities

    def export(self, folder: Path) -> None:
        steps, names = preprocessing.description(self._run.config), list(map(os.fsencode, self._run.classes))

        def serve(files: tf.Tensor) -> dict[str, tf.Tensor]:
            images = tf.map_fn(lambda file: model_input(file, steps), files, fn_output_signature=tf.float32)
            logits = self._model(images, training=False)
            labels = tf.argmax(logits, 1)
            return {PROBABILITIES: tf.nn.softmax(logits), CLASS_ID: labels, CLASS_NAME: tf.gather(names, labels)}

        archive = keras.export.ExportArchive()
        archive.track(self._model)
        archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None], tf.string, INPUT)])
        archive.write_out(str(folder), verbose=False)


@tf.autograph.experimental.do_not_convert
def model_input(file: tf.Tensor, steps: dict[str, Any]) -> tf.Tensor:
    """The model's input for an image file, as graph operations. It is within a level of what training's loader gives.

    Args:
        file: Its bytes.
        steps: From `preprocessing.description`.
    """
    image = _decoded(file)
    if steps["apply_exif_orientation"]:
        image = tf.ensure_shape(upright(image, file), [None, None, 3])
    side, size = steps["center_crop"], tf.constant(steps["resize"])
    if size.shape.rank == 0:  # that of the shorter side
        size = size * tf.shape(image)[:2] // tf.reduce_min(tf.shape(image)[:2])
    image = tf.round(tf.image.resize(image, size, antialias=True))
    top, left = tf.unstack(tf.cast(tf.round((size - side) / 2), tf.int32))
    image = tf.ensure_shape(image[top : top + side, left : left + side], [side, side, 3])
    return (image / 255 - steps["mean"]) / steps["std"]


def _decoded(file: tf.Tensor) -> tf.Tensor:
    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")  # as Pillow does

    def any_other() -> tf.Tensor:
        # With its own channels: WebP and BMP files are not converted to others.
        image = tf.ensure_shape(tf.io.decode_image(file, expand_animations=False), [None, None, None])
        return tf.gather(image, tf.where(tf.shape(image)[2] < 3, [0, 0, 0], [0, 1, 2]), axis=2)

    return tf.ensure_shape(tf.cond(tf.io.is_jpeg(file), jpeg, any_other), [None, None, 3])
