"""`fit` and its companions, which hand a model to its framework's side."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack, overload

from fastvision.frameworks import loaded
from fastvision.train.launch import ProcessCount
from fastvision.train.options import (
    Data,
    DataModule,
    EvaluationOptions,
    Field,
    Interval,
    KerasEvaluateOptions,
    KerasFitOptions,
    KerasModel,
    KerasPredictOptions,
    Loss,
    OptimizerSource,
    Path,
    SchedulerSource,
    TrainerOptions,
)

if TYPE_CHECKING:
    from torch import nn

_FOR_TRAINING = "optimizer", "scheduler", "scheduler_interval"
_FOR_THE_ACTION = "ckpt_path", "weights_only", "datamodule", "verbose", "loss", "inputs", "targets", *_FOR_TRAINING


@dataclass(frozen=True)
class FitResult:
    """What `fit` returns for a PyTorch model.

    Args:
        history: For each epoch, its number and what was logged.
        checkpoint_path: The best checkpoint, which is the latest unless a metric is monitored.
    """

    history: list[dict[str, float]]
    checkpoint_path: str | None


@overload
def fit(
    module: "nn.Module",
    loader: Data | None = None,
    val_loader: Data | None = None,
    *,
    num_processes: ProcessCount = 1,
    cores_per_process: int | None = None,
    loss: Loss | None = None,
    optimizer: OptimizerSource | None = None,
    scheduler: SchedulerSource | None = None,
    scheduler_interval: Interval | None = None,
    inputs: Field | None = None,
    targets: Field | None = None,
    datamodule: DataModule | None = None,
    ckpt_path: Path | None = None,
    weights_only: bool | None = None,
    **options: Unpack[TrainerOptions],
) -> FitResult: ...
@overload
def fit(
    module: KerasModel,
    loader: object = None,
    val_loader: object = None,
    *,
    num_processes: ProcessCount = 1,
    cores_per_process: int | None = None,
    **options: Unpack[KerasFitOptions],
) -> Any: ...
def fit(
    module: "nn.Module | KerasModel",
    loader: object = None,
    val_loader: object = None,
    *,
    num_processes: ProcessCount = 1,
    cores_per_process: int | None = None,
    loss: Loss | None = None,
    optimizer: OptimizerSource | None = None,
    scheduler: SchedulerSource | None = None,
    scheduler_interval: Interval | None = None,
    inputs: Field | None = None,
    targets: Field | None = None,
    datamodule: DataModule | None = None,
    ckpt_path: Path | None = None,
    weights_only: bool | None = None,
    **options: Any,
) -> Any:
    """Trains `module` in pinned processes. It returns a `FitResult`, or Keras's `History`.

    In PyTorch the batch size is that of each process, as in DDP. In Keras it is the global one.

    Args:
        module: A LightningModule, a plain nn.Module with `loss` and `optimizer`, or a compiled Keras model.
        loader: The training data: a loader, a collection of them or a data module; or Keras's `x`.
        val_loader: The validation data. After Keras's arrays it is the targets, as in its `fit`.
        num_processes: A number, or "auto": one for each GPU, or else for every two cores and at least two.
        cores_per_process: Physical cores for each process. By default all are divided.
        loss: For a plain module: takes its output and the targets.
        optimizer: For a plain module: an optimizer, or a function of the parameters that makes one.
        scheduler: For a plain module: a scheduler, or a function of the optimizer that makes one.
        scheduler_interval: "epoch" or "step". By default OneCycleLR and CyclicLR step with each update.
        inputs: The key or position of a plain module's input in a batch. By default the first, or a usual key.
        targets: The same for the targets. By default the second, or a usual key.
        datamodule: A LightningDataModule, in place of the loaders.
        ckpt_path: A checkpoint to resume from, also in mid-epoch.
        weights_only: As for `torch.load`.
        **options: Those of `Trainer`, or of Keras's `fit`. `max_epochs` works for both.
    """
    stated: dict[str, object] = {"loss": loss, "optimizer": optimizer}
    stated |= {"scheduler": scheduler, "scheduler_interval": scheduler_interval}
    stated |= {"inputs": inputs, "targets": targets, "datamodule": datamodule}
    stated |= {"ckpt_path": ckpt_path, "weights_only": weights_only}
    options |= {name: value for name, value in stated.items() if value is not None}
    options |= {"num_processes": num_processes, "cores_per_process": cores_per_process}
    if keras_side := _keras_side(module):
        loader = options.pop("x", loader)
        if "max_epochs" in options:
            options["epochs"] = options.pop("max_epochs")
        if "y" in options and val_loader is not None:
            options["validation_data"], val_loader = val_loader, None
        targets_or_validation = options.pop("y", val_loader)
        return keras_side.fit_model(module, loader, targets_or_validation, **options)
    trainer, arguments = _trainer_for("fit", module, loader, options)
    trainer.fit(module, loader, val_loader, **arguments)
    return FitResult(trainer.history, getattr(trainer.checkpoint_callback, "best_model_path", None) or None)


@overload
def validate(
    module: "nn.Module",
    loader: Data | None = None,
    *,
    num_processes: ProcessCount = 1,
    **options: Unpack[EvaluationOptions],
) -> list[dict[str, float]]: ...
@overload
def validate(
    module: KerasModel, loader: object, *, num_processes: ProcessCount = 1, **options: Unpack[KerasEvaluateOptions]
) -> list[dict[str, float]]: ...
def validate(
    module: "nn.Module | KerasModel", loader: object = None, *, num_processes: ProcessCount = 1, **options: Any
) -> list[dict[str, float]]:
    """The model's metrics over all ranks, for each loader. A LightningModule runs its `validation_step`.

    Args:
        module: As for `fit`. A plain module needs `loss`.
        loader: A loader, a list of them or a data module.
        num_processes: As for `fit`.
        **options: Those of `fit`, and `verbose`; or those of Keras's `evaluate`.
    """
    return _metrics("validate", module, loader, options | {"num_processes": num_processes})


@overload
def test(
    module: "nn.Module",
    loader: Data | None = None,
    *,
    num_processes: ProcessCount = 1,
    **options: Unpack[EvaluationOptions],
) -> list[dict[str, float]]: ...
@overload
def test(
    module: KerasModel, loader: object, *, num_processes: ProcessCount = 1, **options: Unpack[KerasEvaluateOptions]
) -> list[dict[str, float]]: ...
def test(
    module: "nn.Module | KerasModel", loader: object = None, *, num_processes: ProcessCount = 1, **options: Any
) -> list[dict[str, float]]:
    """The model's metrics over all ranks, for each loader. A LightningModule runs its `test_step`.

    Args:
        module: As for `fit`. A plain module needs `loss`.
        loader: A loader, a list of them or a data module.
        num_processes: As for `fit`.
        **options: Those of `fit`, and `verbose`; or those of Keras's `evaluate`.
    """
    return _metrics("test", module, loader, options | {"num_processes": num_processes})


test.__test__ = False  # type: ignore[attr-defined]  # for pytest, in the files that import it


def evaluate(
    model: KerasModel,
    x: object = None,
    y: object = None,
    *,
    num_processes: ProcessCount = 1,
    **options: Unpack[KerasEvaluateOptions],
) -> float | list[float] | dict[str, float]:
    """What a Keras model's `evaluate` returns, computed in pinned processes. For PyTorch, see `validate` and `test`.

    Args:
        model: A compiled Keras model.
        x: A Loader, or anything that its `evaluate` takes.
        y: The targets, unless `x` brings its own.
        num_processes: As for `fit`.
        **options: `cores_per_process`, and the other arguments of its `evaluate`.
    """
    if keras_side := _keras_side(model):
        return keras_side.evaluate_model(model, x, y, num_processes=num_processes, **options)
    raise TypeError(f"evaluate takes a Keras model, not {type(model).__name__}. For PyTorch, use validate or test.")


@overload
def predict(
    module: "nn.Module",
    loader: Data | None = None,
    *,
    num_processes: ProcessCount = 1,
    **options: Unpack[EvaluationOptions],
) -> list[Any]: ...
@overload
def predict(
    module: KerasModel,
    loader: object = None,
    *,
    num_processes: ProcessCount = 1,
    **options: Unpack[KerasPredictOptions],
) -> Any: ...
def predict(
    module: "nn.Module | KerasModel", loader: object = None, *, num_processes: ProcessCount = 1, **options: Any
) -> Any:
    """A PyTorch model's output for each batch, in the loader's order; or what a Keras model's `predict` returns.

    If the samples are (image, path), each output comes as (output, paths), unless it holds the paths already.

    Args:
        module: As for `fit`.
        loader: A loader, a list of them or a data module.
        num_processes: As for `fit`.
        **options: Those of `fit`, or of Keras's `predict`.
    """
    options |= {"num_processes": num_processes}
    if keras_side := _keras_side(module):
        return keras_side.predict_model(module, options.pop("x", loader), **options)
    trainer, arguments = _trainer_for("predict", module, loader, options, ("loss", "targets", "verbose"))
    return trainer.predict(module, loader, with_paths=True, **arguments)


def _metrics(action: str, module: object, loader: object, options: dict[str, Any]) -> list[dict[str, float]]:
    if keras_side := _keras_side(module):
        loader = options.pop("x", loader)
        return [keras_side.evaluate_model(module, loader, **options | {"return_dict": True})]
    trainer, arguments = _trainer_for(action, module, loader, options)
    return getattr(trainer, action)(module, loader, **arguments)


def _keras_side(module: object) -> Any:
    keras = loaded("keras")
    return keras and isinstance(module, keras.Model) and importlib.import_module(f"{__package__}.tf.fitting")


def _trainer_for(
    action: str, module: object, loader: object, options: dict[str, Any], unused: tuple[str, ...] = ()
) -> tuple[Any, dict[str, Any]]:
    """With the action's own arguments. One set of options can serve all actions, so those for training are dropped."""
    torch = loaded("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        raise TypeError(f"{action} takes a LightningModule, an nn.Module or a Keras model, not {type(module).__name__}")
    from fastvision.train.lightning import packages

    package = packages.package_of([module, loader, *options.values()])
    arguments = {name: options.pop(name) for name in _FOR_THE_ACTION if name in options}
    for name in () if action == "fit" else (*_FOR_TRAINING, *unused):
        arguments.pop(name, None)
    return packages.trainer_class(package).create(**options), arguments
