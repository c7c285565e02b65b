"""`fit` and its companions, which hand a model to its framework's side."""

from dataclasses import dataclass
from typing import Any

from fastvision.frameworks import loaded

Processes = int | str
_FOR_THE_ACTION = "ckpt_path", "weights_only", "datamodule", "verbose", "loss", "optimizer", "scheduler"


@dataclass(frozen=True)
class FitResult:
    history: list[dict[str, float]]  # for each epoch, its number and what was logged
    checkpoint_path: str | None  # the best checkpoint, which is the latest unless a metric is monitored


def fit(
    module: Any, loader: Any = None, val_loader: Any = None, *, num_processes: Processes = 1, **options: Any
) -> Any:
    """Trains in pinned processes, and puts the trained weights back into `module`.

    For a LightningModule, or an `nn.Module` with `loss=` and `optimizer=`, the options are `ckpt_path` and those
    of `Trainer`. The batch size is that of each process, and the result is a `FitResult`.

    For a compiled Keras model they are the arguments of its `fit`. The batch size is the global one, and the result is
    a `History`. `max_epochs` works for both.
    """
    keras = loaded("keras")
    if keras and isinstance(module, keras.Model):
        from fastvision.train.tf.fitting import fit_model

        if "max_epochs" in options:
            options["epochs"] = options.pop("max_epochs")
        if val_loader is not None:
            options["validation_data"] = val_loader
        return fit_model(module, loader, num_processes=num_processes, **options)
    trainer, _ = _run("fit", module, (loader, val_loader), num_processes, options)
    return FitResult(trainer.history, getattr(trainer.checkpoint_callback, "best_model_path", None) or None)


def validate(
    module: Any, loader: Any = None, *, num_processes: Processes = 1, **options: Any
) -> list[dict[str, float]]:
    """A PyTorch model's metrics for each loader. The options are those of `fit`."""
    return _run("validate", module, (loader,), num_processes, options)[1]


def test(module: Any, loader: Any = None, *, num_processes: Processes = 1, **options: Any) -> list[dict[str, float]]:
    """Like `validate`, with the module's `test_step`."""
    return _run("test", module, (loader,), num_processes, options)[1]


test.__test__ = False  # type: ignore[attr-defined]  # for pytest, in the files that import it


def predict(module: Any, loader: Any = None, *, num_processes: Processes = 1, **options: Any) -> list[Any]:
    """A PyTorch model's output for each batch, in the loader's order."""
    return _run("predict", module, (loader,), num_processes, options)[1]


def _run(
    action: str, module: Any, loaders: tuple[Any, ...], processes: Processes, options: dict[str, Any]
) -> tuple[Any, Any]:
    torch = loaded("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        raise TypeError(
            f"{action} takes a LightningModule or an nn.Module (fit also a Keras model), not {type(module).__name__}"
        )
    from fastvision.train.lightning.trainer import package_of, trainer_class

    call = {name: options.pop(name) for name in _FOR_THE_ACTION if name in options}
    trainer = trainer_class(package_of(module))(num_processes=processes, **options)
    return trainer, getattr(trainer, action)(module, *loaders, **call)
