"""Recipes on TensorFlow. This process has the model and the loop, and each step is spread over the others."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from fastvision import machine, ranks
from fastvision.ranks import RankInfo
from fastvision.recipes import tensorflow_models
from fastvision.recipes.engine import Batch, Engine, Feed, Totals
from fastvision.recipes.schedule import Schedule
from fastvision.recipes.scores import Scores
from fastvision.train.tensorflow import (
    data_parallel,
    distributed_step,
    get_strategy,
    restore_checkpoint,
    save_checkpoint,
)

Result = TypeVar("Result")

_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


def run_job(job: Callable[[Engine], Result], schedule: Schedule, class_count: int, process_count: int) -> Result:
    """Runs a job whose steps use a recipe's processes, and returns its result.

    Args:
        job: Takes the engine.
        schedule: The run's.
        class_count: The model's outputs.
        process_count: How many share each step. On a cluster they have been started already.
    """
    is_cluster = ranks.current_place().world_size > 1
    if is_cluster:
        get_strategy()
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(_POLICIES[schedule.config.precision])
    try:
        keras.utils.set_random_seed(schedule.config.seed)
        model = tensorflow_models.build(schedule.config, class_count)
    finally:
        keras.config.set_dtype_policy(policy)
    with machine.reusing_freed_memory(), data_parallel("auto" if is_cluster else process_count):
        return job(KerasEngine(model, schedule, process_count))


class KerasEngine(Engine):
    """A Keras model and its optimizer.

    Args:
        model: Gives logits.
        schedule: The run's.
        process_count: How many share each step, with a micro-batch each.
    """

    def __init__(self, model: keras.Model, schedule: Schedule, process_count: int) -> None:
        config = self._config = schedule.config
        self._model = model
        place, step_size = ranks.current_place(), config.micro_batch_size * process_count
        self.training_feed = Feed(place, step_size // place.world_size)
        self.validation_feed = Feed(RankInfo(0, 1), step_size)  # all of it, as every machine must make every step
        options = {
            "weight_decay": config.weight_decay or None,
            "gradient_accumulation_steps": schedule.accumulation if schedule.accumulation > 1 else None,
        }
        if config.optimizer == "sgd":
            self._inner = keras.optimizers.SGD(momentum=config.momentum, **options)
        else:
            self._inner = keras.optimizers.Adam(beta_1=config.momentum, epsilon=1e-8, **options)
        # Biases and normalisation layers do not decay.
        self._inner.exclude_from_weight_decay([weight for weight in model.trainable_weights if weight.ndim <= 1])
        is_scaled = config.precision == "fp16"
        self._optimizer = keras.optimizers.LossScaleOptimizer(self._inner) if is_scaled else self._inner
        self._optimizer.build(model.trainable_weights)
        self._seeds = [variable for variable in model.variables if variable.name == "seed_generator_state"]
        self._totals = tf.Variable(tf.zeros(len(Totals._fields), tf.float64), trainable=False)
        self._train = distributed_step(tf.function(self._train_step), sharded=place.world_size > 1)
        self._validate = distributed_step(tf.function(self._validation_step, reduce_retracing=True))

    def on_device(self, batch: Batch) -> Batch:
        return tf.identity(batch[0]), tf.identity(batch[1])

    def _train_step(self, images: tf.Tensor, targets: tf.Tensor) -> None:
        weights = self._model.trainable_weights
        with tf.GradientTape() as tape:
            logits = self._model(images, training=True)
            losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
            loss = tf.reduce_mean(losses)
            if self._config.l2_regularization:
                squares = [tf.nn.l2_loss(weight) for weight in weights if weight.ndim > 1]
                loss += self._config.l2_regularization * tf.add_n(squares)
            loss = self._optimizer.scale_loss(loss)
        self._optimizer.apply(tape.gradient(loss, weights), weights)
        correct = tf.cast(tf.argmax(logits, 1) == tf.argmax(targets, 1), tf.float32)
        sums = [tf.reduce_sum(values) for values in (losses, correct, tf.ones_like(losses))]
        self._totals.assign_add(tf.cast(tf.stack(sums), tf.float64))

    def _validation_step(self, images: tf.Tensor, targets: tf.Tensor) -> Any:
        logits = self._model(images, training=False)
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
        answers = tf.one_hot(tf.argmax(logits, 1), logits.shape[1])
        parts = losses[:, None] * targets, targets, answers * targets, answers
        return tf.cast(tf.stack([tf.reduce_sum(part, 0) for part in parts]), tf.float64)

    def update(self, micro_batches: Iterator[Batch], learning_rate: float, seed: int) -> None:
        self._inner.learning_rate.assign(learning_rate)
        for number, state in enumerate(self._seeds):
            state.assign(np.array([(seed + number) % 2**31, 0], state.dtype))
        for batch in micro_batches:
            self._train(*batch)

    def totals(self) -> Totals:
        totals = Totals(*self._totals.numpy().tolist())
        self._totals.assign(tf.zeros_like(self._totals))
        return totals

    def validate(self, batches: Iterable[Batch]) -> Scores:
        return Scores(*np.asarray(sum(self._validate(*batch) for batch in batches)))

    def save(self, path: Path, update: int) -> None:
        save_checkpoint(path, self._model, self._optimizer, update=update)

    def load(self, path: Path, for_training: bool) -> int:
        return restore_checkpoint(path, self._model, self._optimizer if for_training else None).get("update", 0)
