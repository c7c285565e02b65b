"""Recipes on TensorFlow, with a replica of the model in each process."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fastvision import ranks
from fastvision.recipes import tensorflow_models
from fastvision.recipes.engine import Batch, Engine, Totals
from fastvision.recipes.timing import Timing
from fastvision.train.sums import Sums
from fastvision.train.tf import clusters, jobs
from fastvision.train.tf.checkpoints import restore_checkpoint, save_checkpoint
from fastvision.train.tf.groups import Cluster, Group
from fastvision.train.tf.steps import synchronised

_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


def start(timing: Timing, classes: int, sums: Sums | None, _: Path | None) -> Engine:
    if sums is None:
        clusters.get_strategy()
    group = jobs.join(sums) if sums else Cluster(ranks.current_place())
    keras.config.set_dtype_policy(_POLICIES[timing.config.precision])
    keras.utils.set_random_seed(timing.config.seed)
    return Replica(tensorflow_models.build(timing.config, classes), timing, group)


class Replica(Engine):
    def __init__(self, model: Any, timing: Timing, group: Group) -> None:
        config = self._config = timing.config
        self._model, self._group, self.place = model, group, group.place
        options = {
            "weight_decay": config.weight_decay or None,
            "gradient_accumulation_steps": timing.accumulation if timing.accumulation > 1 else None,
        }
        if config.optimizer == "sgd":
            self._inner = keras.optimizers.SGD(momentum=config.momentum, **options)
        else:
            self._inner = keras.optimizers.Adam(beta_1=config.momentum, epsilon=1e-8, **options)
        # Biases and normalisation layers do not decay.
        self._inner.exclude_from_weight_decay([weight for weight in model.trainable_weights if weight.ndim <= 1])
        self._optimizer = (
            keras.optimizers.LossScaleOptimizer(self._inner) if config.precision == "fp16" else self._inner
        )
        self._optimizer.build(model.trainable_weights)
        self._seeds = [generator.state for layer in model._flatten_layers() for generator in layer._seed_generators]
        self._totals = tf.Variable(tf.zeros(3, tf.float64), trainable=False)
        self._train = (
            synchronised(self._train_step, group, False)
            if group.place.world_size > 1
            else tf.function(self._train_step)
        )
        self._test = tf.function(lambda images, targets: self._loss(model(images), targets), reduce_retracing=True)

    def on_device(self, batch: Batch) -> Batch:
        return tf.identity(batch[0]), tf.identity(batch[1])

    def _loss(self, logits: Any, targets: Any) -> Any:
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
        correct = tf.cast(tf.argmax(logits, 1) == tf.argmax(targets, 1), tf.float32)
        self._totals.assign_add(tf.cast(tf.reduce_sum([losses, correct, tf.ones_like(losses)], 1), tf.float64))
        return tf.reduce_mean(losses)

    def _train_step(self, images: Any, targets: Any) -> None:
        weights = self._model.trainable_weights
        with tf.GradientTape() as tape:
            loss = self._loss(self._model(images, training=True), targets)
            if self._config.l2_regularization:
                loss += self._config.l2_regularization * tf.add_n(
                    [tf.nn.l2_loss(weight) for weight in weights if weight.ndim > 1]
                )
            loss = self._optimizer.scale_loss(loss)
        self._optimizer.apply(tape.gradient(loss, weights), weights)

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        self._inner.learning_rate.assign(learning_rate)
        for number, state in enumerate(self._seeds):
            state.assign(np.array([(seed + number) % 2**31, 0], state.dtype))
        for batch in micro_batches:
            self._train(*batch)

    def totals(self) -> Totals:
        loss, correct, count = self._group.sum([self._totals.value()], tf.float64)[0].numpy().tolist()
        self._totals.assign(tf.zeros_like(self._totals))
        return loss, correct, count

    def validate(self, batches: Iterable[Batch]) -> Totals:
        for batch in batches:
            self._test(*batch)
        return self.totals()

    def save(self, path: Path, update: int) -> None:
        save_checkpoint(path, self._model, self._optimizer, update=update)

    def load(self, path: Path, for_training: bool) -> int:
        return restore_checkpoint(path, self._model, self._optimizer if for_training else None).get("update", 0)
