"""These tests run in a pytest of their own: torch and TensorFlow can crash in one process."""

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # as in workers; the default depends on the CPU

import tensorflow as tf

from tests.conftest import cache_folder, image_folder  # noqa: F401

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)
