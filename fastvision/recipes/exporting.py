"""A trained run as a model to serve."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastvision.frameworks import require
from fastvision.recipes import folder
from fastvision.recipes.config import Config
from fastvision.recipes.data import preprocessing

INPUT, PROBABILITIES, CLASS_ID, CLASS_NAME = "images", "probabilities", "class_id", "class_name"


def export(run: Path, output: Path | None = None, checkpoint: Path | None = None) -> Path:
    """Into the next numbered folder of `output`, which is what TF Serving watches."""
    config, classes = folder.read_run(run)
    checkpoint = checkpoint or next(reversed(folder.checkpoints_in(run, config.framework)), None)
    if checkpoint is None or not checkpoint.is_file():
        raise FileNotFoundError(f"There is no checkpoint {checkpoint or f'in {run}'}")
    require(config.framework)
    output = output or run / "export"
    target = output / str(1 + max((int(path.name) for path in output.glob("*") if path.name.isdecimal()), default=0))
    with _whole(target) as unfinished:
        (_save_torch if config.framework == "torch" else _save_tensorflow)(config, classes, checkpoint, unfinished)
        description = {"classes": classes, "preprocessing": preprocessing(config)}
        (unfinished / "model.json").write_text(json.dumps(description, indent=1))
    return target


@contextmanager
def _whole(target: Path) -> Iterator[Path]:
    """A server must never see half a version."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=target.parent) as temporary:
        (unfinished := Path(temporary, "model")).mkdir()
        yield unfinished
        unfinished.rename(target)


def _save_torch(config: Config, classes: list[str], checkpoint: Path, target: Path) -> None:
    from fastvision.recipes import torch_models

    torch, model = require("torch"), torch_models.build(config, len(classes), with_pretrained=False)
    torch_models.load_weights(model, checkpoint)
    example = torch.zeros(2, 3, config.image_size, config.image_size)
    torch.export.save(
        torch.export.export(model.eval(), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)),
        target / "model.pt2",
    )


def _save_tensorflow(config: Config, classes: list[str], checkpoint: Path, target: Path) -> None:
    from fastvision.recipes import tensorflow_models
    from fastvision.train.tf.checkpoints import restore_checkpoint

    tf, steps = require("tensorflow"), preprocessing(config)
    model = tensorflow_models.build(config, len(classes), with_pretrained=False)
    restore_checkpoint(checkpoint, model)

    def prepared(encoded: Any) -> Any:
        image = tf.cond(
            tf.io.is_jpeg(encoded),
            lambda: tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE"),  # as Pillow does
            lambda: tf.ensure_shape(tf.io.decode_image(encoded, 3, expand_animations=False), [None, None, 3]),
        )
        size, side = tf.shape(image)[:2], steps["center_crop"]
        size = steps["resize"] if isinstance(steps["resize"], list) else steps["resize"] * size // tf.reduce_min(size)
        image = tf.round(tf.image.resize(image, size, antialias=True))
        top, left = tf.unstack(tf.cast(tf.round((tf.constant(0) + size - side) / 2), tf.int32))
        image = tf.ensure_shape(image[top : top + side, left : left + side], [side, side, 3])
        return (image / 255 - steps["mean"]) / steps["std"]

    def serve(images: Any) -> dict[str, Any]:
        logits = model(tf.map_fn(prepared, images, fn_output_signature=tf.float32), training=False)
        best = tf.argmax(logits, 1)
        return {
            PROBABILITIES: tf.nn.softmax(logits),
            CLASS_ID: best,
            CLASS_NAME: tf.gather(list(map(os.fsencode, classes)), best),
        }

    archive = require("keras").export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None], tf.string, INPUT)])
    archive.write_out(str(target), verbose=False)
