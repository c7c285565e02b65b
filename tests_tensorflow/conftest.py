"""These tests run in a pytest of their own: torch and TensorFlow can crash in one process."""

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # as in workers; the default depends on the CPU

import pytest
import tensorflow as tf

from fastvision.train.tensorflow import data_parallel
from fastvision.train.tf import scope
from tests.conftest import cache_folder, image_folder  # noqa: F401

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)


@pytest.fixture(scope="module")
def two_workers():
    """Every call in the module that asks for two processes gets these, which saves starting others."""
    with data_parallel(2):
        yield


@pytest.fixture
def three_gpus(monkeypatch):
    """Logical CPUs, taken for GPUs."""
    monkeypatch.setattr(scope, "gpus", lambda: ["CPU:0", "CPU:1", "CPU:2"])
