"""The Trainer, apart from its base class, which is that of one of Lightning's two packages."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import torch

from fastvision.train import launch
from fastvision.train.lightning import internals, packages, speed
from fastvision.train.lightning.launcher import Launcher
from fastvision.train.lightning.placement import as_list, place
from fastvision.train.lightning.plain import Supervision
from fastvision.train.options import (
    Data,
    DataModule,
    Field,
    Interval,
    LightningOptions,
    Loss,
    OptimizerSource,
    Path,
    SchedulerSource,
)

if TYPE_CHECKING:
    from pytorch_lightning import Trainer as Base
else:

    class Base:
        """Picks the package. It is a class of its own so that `help` shows the signature of `__init__`."""

        def __new__(cls, **options: Any) -> Any:
            # `from fastvision.train import Trainer` may have come before the program's own import of Lightning.
            package = packages.package_of(options.values()) or packages.package_in_use() or cls.package.name
            if package != cls.package.name and cls is packages.trainer_class(cls.package.name):
                return packages.trainer_class(package).create(**options)
            return super().__new__(cls)

        def __reduce__(self) -> Any:
            return object.__new__, (type(self),), vars(self)


def _of_acting_trainer(name: str) -> Any:
    """One of Lightning's properties that know only their own package's classes."""

    def get(self: "PinnedTrainer") -> Any:
        acting = self._twin or self
        return getattr(acting.package.lightning.Trainer, name).fget(acting)

    return property(get)


class PinnedTrainer(Base):
    """What our two Trainer classes share."""

    package: ClassVar[packages.Package]
    _twin: "PinnedTrainer | None" = None
    checkpoint_callbacks = _of_acting_trainer("checkpoint_callbacks")
    early_stopping_callbacks = _of_acting_trainer("early_stopping_callbacks")
    progress_bar_callback = _of_acting_trainer("progress_bar_callback")
    log_dir = _of_acting_trainer("log_dir")
    device_ids = _of_acting_trainer("device_ids")

    def __init__(
        self,
        *,
        num_processes: launch.ProcessCount = 1,
        cores_per_process: int | None = None,
        auto_lr: bool = False,
        channels_last: bool | None = None,
        winograd: bool = True,
        compile: bool = False,
        use_ipex: bool = False,
        **options: Unpack[LightningOptions],
    ) -> None:
        """Lightning's Trainer, in pinned processes of which the caller is rank 0.

        Args:
            num_processes: A number, or "auto": one for each GPU, or else for every two cores and at least two.
                Lightning's `devices` can say it instead. Under torchrun or srun it is the launcher's.
            cores_per_process: Physical cores for each. By default all are divided.
            auto_lr: Whether to scale the learning rate by the number of processes, with a warm-up.
            channels_last: True gives all convolutions that memory layout, and False none. By default the parts of
                the model that are library code have it inside, if a trial gives the same result.
            winograd: Whether 3x3 convolutions on the CPU may take a faster way, which rounds differently.
            compile: Whether to run the module's parts through `torch.compile`.
            use_ipex: Whether to apply `ipex.optimize`, which needs the `ipex` extra.
            **options: Those of Lightning's Trainer.
        """
        launch.check_counts(num_processes, cores_per_process)
        if use_ipex:
            speed.check_ipex()
        self.cores_per_process, self.auto_lr, self.channels_last = cores_per_process, auto_lr, channels_last
        self.winograd, self.compiles, self.use_ipex = winograd, compile, use_ipex
        self.keeps_paths = False
        self.latest_model: Any = None
        self._supervision = Supervision()
        self._arguments = {"num_processes": num_processes, "cores_per_process": cores_per_process, **options}
        self.fastvision = self.package.callback()
        self.placement, completed = place(self.package, num_processes, cores_per_process, dict(options))
        self.num_processes = self.placement.local_count
        completed["callbacks"] = [self.fastvision, *as_list(options.get("callbacks"))]
        super().__init__(**completed)
        internals.set_launcher(self.strategy, Launcher())

    @classmethod
    def create(cls, **arguments: Any) -> Self:
        """A trainer of exactly this class, whichever package the program seems to use.

        Args:
            **arguments: Those of the class.
        """
        trainer = object.__new__(cls)
        cls.__init__(trainer, **arguments)
        return trainer

    @property
    def history(self) -> list[dict[str, float]]:
        """For each epoch, its number and what was logged."""
        return list(self.fastvision.history.values())

    def fit(
        self,
        model: torch.nn.Module,
        train_dataloaders: Data | None = None,
        val_dataloaders: Data | None = None,
        datamodule: DataModule | None = None,
        ckpt_path: Path | None = None,
        weights_only: bool | None = None,
        *,
        loss: Loss | None = None,
        optimizer: OptimizerSource | None = None,
        scheduler: SchedulerSource | None = None,
        scheduler_interval: Interval | None = None,
        inputs: Field | None = None,
        targets: Field | None = None,
    ) -> None:
        """Trains the model. Afterwards it, and every other object given, is as rank 0's would be under DDP.

        Args:
            model: A LightningModule, or a plain module with `loss` and `optimizer`.
            train_dataloaders: A loader, a collection of them, or a data module.
            val_dataloaders: The same, for validation.
            datamodule: In place of both.
            ckpt_path: A checkpoint to resume from, also in mid-epoch.
            weights_only: As for `torch.load`.
            loss: For a plain module: takes its output and the targets.
            optimizer: For a plain module: an optimizer, or a function of the parameters that makes one.
            scheduler: For a plain module: a scheduler, or a function of the optimizer that makes one.
            scheduler_interval: "epoch" or "step". By default OneCycleLR and CyclicLR step with each update.
            inputs: The key or position of a plain module's input in a batch.
            targets: The same for the targets.
        """
        supervision = Supervision(loss, optimizer, scheduler, scheduler_interval, inputs, targets)
        data = {"train_dataloaders": train_dataloaders, "val_dataloaders": val_dataloaders, "datamodule": datamodule}
        self._act("fit", model, supervision, ckpt_path=ckpt_path, weights_only=weights_only, **data)

    def validate(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Data | None = None,
        ckpt_path: Path | None = None,
        verbose: bool = True,
        datamodule: DataModule | None = None,
        weights_only: bool | None = None,
        *,
        loss: Loss | None = None,
        inputs: Field | None = None,
        targets: Field | None = None,
    ) -> list[Any]:
        """Runs the model's `validation_step`, and returns each loader's metrics over all ranks.

        Args:
            model: By default the latest one, with its best checkpoint if there is one.
            dataloaders: A loader, a list of them, or a data module.
            ckpt_path: A checkpoint to load first, "best" or "last".
            verbose: Whether to print the metrics.
            datamodule: In place of `dataloaders`.
            weights_only: As for `torch.load`.
            loss: For a plain module. By default the one that it was trained with here.
            inputs: The key or position of a plain module's input in a batch.
            targets: The same for the targets.
        """
        supervision = Supervision(loss, inputs=inputs, targets=targets)
        data = {"dataloaders": dataloaders, "datamodule": datamodule, "verbose": verbose}
        return self._act("validate", model, supervision, ckpt_path=ckpt_path, weights_only=weights_only, **data)

    def test(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Data | None = None,
        ckpt_path: Path | None = None,
        verbose: bool = True,
        datamodule: DataModule | None = None,
        weights_only: bool | None = None,
        *,
        loss: Loss | None = None,
        inputs: Field | None = None,
        targets: Field | None = None,
    ) -> list[Any]:
        """Runs the model's `test_step`, and returns each loader's metrics over all ranks.

        Args:
            model: By default the latest one, with its best checkpoint if there is one.
            dataloaders: A loader, a list of them, or a data module.
            ckpt_path: A checkpoint to load first, "best" or "last".
            verbose: Whether to print the metrics.
            datamodule: In place of `dataloaders`.
            weights_only: As for `torch.load`.
            loss: For a plain module. By default the one that it was trained with here.
            inputs: The key or position of a plain module's input in a batch.
            targets: The same for the targets.
        """
        supervision = Supervision(loss, inputs=inputs, targets=targets)
        data = {"dataloaders": dataloaders, "datamodule": datamodule, "verbose": verbose}
        return self._act("test", model, supervision, ckpt_path=ckpt_path, weights_only=weights_only, **data)

    def predict(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Data | None = None,
        datamodule: DataModule | None = None,
        return_predictions: bool | None = None,
        ckpt_path: Path | None = None,
        weights_only: bool | None = None,
        *,
        inputs: Field | None = None,
        with_paths: bool | None = None,
    ) -> list[Any] | None:
        """The model's output for each batch, in the loader's order; a list of such lists for several loaders.

        Args:
            model: By default the latest one, with its best checkpoint if there is one.
            dataloaders: A loader, a list of them, or a data module.
            datamodule: In place of `dataloaders`.
            return_predictions: False keeps nothing, as for a BasePredictionWriter.
            ckpt_path: A checkpoint to load first, "best" or "last".
            weights_only: As for `torch.load`.
            inputs: The key or position of a plain module's input in a batch.
            with_paths: Whether a batch of (images, paths) gives (output, paths). By default so for a plain module.
        """
        is_plain = not packages.package_of([self.latest_model if model is None else model])
        data = {"dataloaders": dataloaders, "datamodule": datamodule, "return_predictions": return_predictions}
        self.keeps_paths = is_plain if with_paths is None else with_paths
        supervision = Supervision(inputs=inputs)
        return self._act("predict", model, supervision, ckpt_path=ckpt_path, weights_only=weights_only, **data)

    def _act(self, action: str, model: Any, given: Supervision, **arguments: Any) -> Any:
        if model is None:
            if self.latest_model is None:
                raise TypeError(f"{action} needs a model, as this trainer has not had one")
            model = self.latest_model
            if getattr(self.checkpoint_callback, "best_model_path", None) and not internals.has_set_ckpt_path(self):
                arguments["ckpt_path"] = arguments["ckpt_path"] or "best"
        package = packages.package_of([model, *arguments.values()]) or (self._twin or self).package.name
        acting = self._trainer_for(package)
        module = acting._as_lightning_module(action, model, given, arguments)  # noqa: SLF001
        with _keeping_ctrl_c(), _allowing_idle_ranks(module, action == "predict"):
            return getattr(super(PinnedTrainer, acting), action)(module, **arguments)

    def _trainer_for(self, package: str) -> "PinnedTrainer":
        """Only a program that uses both packages can get here with the wrong one. Its twin then shares our state."""
        acting = self._twin or self
        if package == acting.package.name:
            return acting
        if self.latest_model is not None or type(self) is not packages.trainer_class(self.package.name):
            raise TypeError(
                f"This trainer is of {acting.package.name}, but the model or its data is of {package}. Use "
                f"{packages.trainer_class(package).__module__}.Trainer for it."
            )
        ours = {name: getattr(self, name) for name in ("auto_lr", "channels_last", "winograd", "use_ipex")}
        callbacks = [each for each in self.callbacks if packages.package_of([each]) == package]  # type: ignore[attr-defined]
        arguments = self._arguments | ours | {"compile": self.compiles, "callbacks": callbacks}
        twin = packages.trainer_class(package).create(**arguments)
        twin._twin, twin.keeps_paths = twin, self.keeps_paths  # noqa: SLF001
        self.__dict__ = twin.__dict__
        return twin

    def _as_lightning_module(self, action: str, model: Any, given: Supervision, arguments: dict[str, Any]) -> Any:
        stated = {name: value for name, value in vars(given).items() if value is not None}
        is_plain = not packages.package_of([model])
        if stated and not is_plain:
            raise TypeError(f"{', '.join(stated)} is for a plain nn.Module. A LightningModule has its own.")
        if internals.uncompiled(model) is not model and (is_plain or self.placement.starts_ranks):
            model, self.compiles = internals.uncompiled(model), True  # what it compiled to cannot be pickled
        if not is_plain:
            self.latest_model = model
            return model
        supervision = replace(self._supervision if model is self.latest_model else Supervision(), **stated)
        supervision.check(action, model)
        self.latest_model, self._supervision = model, supervision
        module = self.package.supervised(model, supervision)
        has_data_module = packages.package_of(arguments.values()) and arguments.get("val_dataloaders") is None
        if action == "fit" and arguments["val_dataloaders"] is None and not has_data_module:
            module.validation_step = None  # or Lightning warns that it has no loader
        return module


@contextmanager
def _keeping_ctrl_c() -> Iterator[None]:
    """Lightning ignores a second Ctrl-C while it cleans up, and may leave it so. A notebook lives on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _allowing_idle_ranks(module: Any, is_allowed: bool) -> Iterator[None]:
    before = module.allow_zero_length_dataloader_with_multiple_devices
    module.allow_zero_length_dataloader_with_multiple_devices = before or is_allowed
    try:
        yield
    finally:
        module.allow_zero_length_dataloader_with_multiple_devices = before
