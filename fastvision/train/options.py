"""The types of the trainers' arguments, for editors and type checkers. Importing them loads no framework."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict

if TYPE_CHECKING:
    import torch

Path: TypeAlias = str | os.PathLike[str]
Field: TypeAlias = int | str
Interval: TypeAlias = Literal["epoch", "step"]
Loss: TypeAlias = Callable[[Any, Any], "torch.Tensor"]


class Optimizer(Protocol):
    """One of torch's optimizers."""

    param_groups: list[dict[str, Any]]


class Scheduler(Protocol):
    """One of torch's learning rate schedulers."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of it."""


class DataModule(Protocol):
    """A LightningDataModule of either package."""

    def prepare_data(self) -> None:
        """Downloads, once for each machine."""


class KerasModel(Protocol):
    """A Keras model."""

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        """One update."""


OptimizerSource: TypeAlias = Optimizer | Callable[[Iterator["torch.nn.Parameter"]], Optimizer]
SchedulerSource: TypeAlias = Scheduler | Callable[["torch.optim.Optimizer"], Scheduler]
Data: TypeAlias = Iterable[Any] | DataModule


class LightningOptions(TypedDict, total=False):
    """The arguments of Lightning's Trainer. Callbacks, loggers and plugins may be of either package."""

    accelerator: object
    strategy: object
    devices: list[int] | str | int
    num_nodes: int
    precision: str | int | None
    logger: object
    callbacks: object
    fast_dev_run: int | bool
    max_epochs: int | None
    min_epochs: int | None
    max_steps: int
    min_steps: int | None
    max_time: str | timedelta | dict[str, int] | None
    limit_train_batches: int | float | None
    limit_val_batches: int | float | None
    limit_test_batches: int | float | None
    limit_predict_batches: int | float | None
    overfit_batches: int | float
    val_check_interval: int | float | str | timedelta | dict[str, int] | None
    check_val_every_n_epoch: int | None
    num_sanity_val_steps: int | None
    log_every_n_steps: int | None
    enable_checkpointing: bool | None
    enable_progress_bar: bool | None
    enable_model_summary: bool | None
    accumulate_grad_batches: int
    gradient_clip_val: int | float | None
    gradient_clip_algorithm: str | None
    deterministic: bool | Literal["warn"] | None
    benchmark: bool | None
    inference_mode: bool
    use_distributed_sampler: bool
    profiler: object
    detect_anomaly: bool
    barebones: bool
    plugins: object
    sync_batchnorm: bool
    reload_dataloaders_every_n_epochs: int
    default_root_dir: Path | None
    enable_autolog_hparams: bool
    model_registry: str | None


class TrainerOptions(LightningOptions, total=False):
    """Those, and the arguments that our Trainer adds."""

    auto_lr: bool
    channels_last: bool | None
    winograd: bool
    compile: bool
    use_ipex: bool


class EvaluationOptions(TrainerOptions, total=False):
    """The options of `validate`, `test` and `predict` for a PyTorch model. `fit` explains them."""

    cores_per_process: int | None
    loss: Loss | None
    inputs: Field | None
    targets: Field | None
    datamodule: DataModule | None
    ckpt_path: Path | None
    weights_only: bool | None
    verbose: bool


class KerasOptions(TypedDict, total=False):
    """The arguments that Keras's `fit`, `evaluate` and `predict` share."""

    batch_size: int | None
    verbose: int | Literal["auto"]
    callbacks: Sequence[object] | None


class KerasFitOptions(KerasOptions, total=False):
    """The arguments of Keras's `fit`. `max_epochs` is another name for `epochs`."""

    x: object
    y: object
    epochs: int
    max_epochs: int
    validation_split: float
    validation_data: object
    shuffle: bool
    class_weight: Mapping[int, float] | None
    sample_weight: object
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | Sequence[int]


class _KerasStepOptions(KerasOptions, total=False):
    cores_per_process: int | None
    steps: int | None


class KerasPredictOptions(_KerasStepOptions, total=False):
    """The arguments of Keras's `predict`, and ours for the cores."""

    x: object


class KerasEvaluateOptions(_KerasStepOptions, total=False):
    """The arguments of Keras's `evaluate`."""

    sample_weight: object
    return_dict: bool
