"""Our classes for pytorch_lightning."""

import pytorch_lightning as pl
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment

from fastvision.train.lightning import callback, packages, plain, plugins, trainer


class Fastvision(callback.Hooks, pl.Callback):
    """See `callback.Hooks`."""


class Environment(plugins.RankEnvironment, LightningEnvironment):
    """See `plugins.RankEnvironment`."""


class CheckpointIO(plugins.WholeCheckpoints, TorchCheckpointIO):
    """See `plugins.WholeCheckpoints`."""


class Supervised(plain.SupervisedSteps, pl.LightningModule):
    """See `plain.SupervisedSteps`."""


class Trainer(trainer.PinnedTrainer, pl.Trainer):
    """Lightning's Trainer, in pinned processes of which the caller is rank 0. It also takes a plain nn.Module.

    See docs/pytorch.md. The arguments are explained in `__init__`.
    """

    package = packages.Package(packages.STANDALONE, Fastvision, Environment, CheckpointIO, Supervised)
