"""Trains a small convnet on Fashion-MNIST with MirroredStrategy: over the GPUs, or else two logical CPU devices.

python examples/fashion_mnist_mirrored.py /usr/share/datasets/fashion-mnist
"""

import argparse

import keras
import tensorflow as tf

from fastvision import transforms
from fastvision.datasets.small import IdxDataset
from fastvision.loaders import Loader
from fastvision.train.tensorflow import distribute_dataset, replicated_step, save_checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="with the four published files")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--samples", type=int, default=60_000, help="how many to train on")
parser.add_argument("--checkpoint", help="a file to save to after each epoch")
options = parser.parse_args()

devices = None
if not tf.config.list_physical_devices("GPU"):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    devices = ["CPU:0", "CPU:1"]
strategy = tf.distribute.MirroredStrategy(devices)

steps = transforms.Compose([transforms.ToArray(), transforms.Normalize(0.286, 0.353)])
training, testing = (IdxDataset(options.folder, train, steps) for train in (True, False))
training.data = training.data[: options.samples]
training_loader = Loader(training, 128, shuffle=True, seed=0, num_workers=1)
training_batches = distribute_dataset(strategy, training_loader)
test_batches = distribute_dataset(strategy, Loader(testing, 500, num_workers=1))

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(64, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(128, "relu", kernel_regularizer=keras.regularizers.L2(1e-5)),
        keras.layers.Dense(10),
    ]
)
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.003, options.epochs * len(training_loader)))
loss, accuracy = keras.losses.SparseCategoricalCrossentropy(from_logits=True), keras.metrics.SparseCategoricalAccuracy()
train_step = replicated_step(strategy, model, optimizer, loss)
test_step = replicated_step(strategy, model, None, loss, [accuracy])

for epoch in range(1, options.epochs + 1):
    for batch in training_batches:
        train_step(batch)
    accuracy.reset_state()
    for batch in test_batches:
        test_step(batch)
    print(f"Epoch {epoch}: test accuracy {float(accuracy.result()):.2%}", flush=True)
    if options.checkpoint:
        save_checkpoint(options.checkpoint, model, optimizer, epoch=epoch)
