"""Our classes for lightning.pytorch. To a type checker their shared parts derive from pytorch_lightning's."""

import lightning.pytorch as pl
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment

from fastvision.train.lightning import callback, packages, plain, plugins, trainer


class Fastvision(callback.Hooks, pl.Callback):  # type: ignore[misc]
    """See `callback.Hooks`."""


class Environment(plugins.RankEnvironment, LightningEnvironment):
    """See `plugins.RankEnvironment`."""


class CheckpointIO(plugins.WholeCheckpoints, TorchCheckpointIO):
    """See `plugins.WholeCheckpoints`."""


class Supervised(plain.SupervisedSteps, pl.LightningModule):  # type: ignore[misc]
    """See `plain.SupervisedSteps`."""


class Trainer(trainer.PinnedTrainer, pl.Trainer):  # type: ignore[misc]
    """Lightning's Trainer, in pinned processes of which the caller is rank 0. It also takes a plain nn.Module.

    See docs/pytorch.md. The arguments are explained in `__init__`.
    """

    package = packages.Package(packages.UNIFIED, Fastvision, Environment, CheckpointIO, Supervised)
