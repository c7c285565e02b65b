"""Custom training loops on TensorFlow: in several processes, on a strategy's replicas, and on clusters.

See docs/tensorflow.md.
"""

from fastvision.frameworks import require

require("tensorflow")

from fastvision.train.tf.checkpoints import restore_backbone, restore_checkpoint, save_checkpoint  # noqa: E402
from fastvision.train.tf.clusters import cluster_config, get_strategy  # noqa: E402
from fastvision.train.tf.loops import data_parallel, distributed_loss, distributed_step, multi_instance  # noqa: E402
from fastvision.train.tf.strategies import (  # noqa: E402
    average_loss,
    call_model,
    distribute_dataset,
    regularization_loss,
    replicated_step,
)

__all__ = [
    "average_loss",
    "call_model",
    "cluster_config",
    "data_parallel",
    "distribute_dataset",
    "distributed_loss",
    "distributed_step",
    "get_strategy",
    "multi_instance",
    "regularization_loss",
    "replicated_step",
    "restore_backbone",
    "restore_checkpoint",
    "save_checkpoint",
]
