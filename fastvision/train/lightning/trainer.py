"""The Trainer."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from fastvision import cores, machine, randomness, ranks
from fastvision.frameworks import require
from fastvision.loaders import Loader
from fastvision.train import launch
from fastvision.train.lightning import metrics, speed
from fastvision.train.lightning.callback import Fastvision
from fastvision.train.lightning.data import as_loader
from fastvision.train.lightning.packages import based_on, package_of, usual_package
from fastvision.train.lightning.plain import Recipe, Supervised
from fastvision.train.lightning.plugins import Launched, WholeCheckpoints
from fastvision.train.lightning.spreading import spread


def trainer_class(package: str | None = None) -> Any:
    return based_on(package or usual_package(), "Trainer", Trainer)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * (value is not None)


class Trainer:
    """Lightning's Trainer, in pinned processes. Its actions also take a plain nn.Module. See docs/pytorch.md."""

    package: str
    if TYPE_CHECKING:  # the base class is chosen at run time

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        *,
        num_processes: int | str = 1,
        use_ipex: bool = False,
        channels_last: bool | None = None,
        cores_per_process: int | None = None,
        auto_lr: bool = False,
        compile: bool = False,
        **options: Any,
    ) -> None:
        """`channels_last` is by default used where it is safe and pays. `options` are Lightning's."""
        launch.check_counts(num_processes, cores_per_process)
        if use_ipex:
            speed.check_ipex()
        own = {
            "use_ipex": use_ipex,
            "channels_last": channels_last,
            "cores_per_process": cores_per_process,
            "auto_lr": auto_lr,
        }
        self.use_ipex, self.channels_last, self.cores_per_process, self.auto_lr = own.values()
        self._given, self._compile = {"num_processes": num_processes, "compile": compile, **own, **options}, compile
        self._is_rank = ranks.current_place().world_size > 1 or {"RANK", "WORLD_SIZE"} <= os.environ.keys()
        self._latest: tuple[Any, Recipe | None] | None = None

        accelerator, devices = options.get("accelerator", "auto"), options.pop("devices", "auto")
        on_gpus = accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count() > 0
        gpus = (devices if isinstance(devices, list | tuple) else range(torch.cuda.device_count())) if on_gpus else ()
        if num_processes == 1 and devices != "auto":
            num_processes = (
                len(devices) if isinstance(devices, list | tuple) else "auto" if int(devices) == -1 else int(devices)
            )
        count = (
            ranks.local_place().world_size
            if self._is_rank
            else launch.process_count(num_processes, len(gpus), cores_per_process)
        )
        self.num_processes = count
        if not on_gpus and (count > 1 or accelerator == "cpu" or not torch.backends.mps.is_available()):
            options |= {
                "accelerator": "cpu" if accelerator == "auto" else accelerator,
                "precision": speed.usable_precision(options.get("precision")),
            }
        used = count if self._is_rank else 1
        options["devices"] = list(gpus[:used]) if len(gpus) >= used else used
        self._own = based_on(self.package, "Callback", Fastvision)(randomness.global_seed())
        super().__init__(**self._completed(options))
        self._adapt()

    def _completed(self, options: dict[str, Any]) -> dict[str, Any]:
        lightning, world_size = require(self.package), ranks.current_place().world_size
        plugins, strategy = _as_list(options.get("plugins")), options.pop("strategy", "auto")
        if not any(isinstance(plugin, lightning.plugins.CheckpointIO) for plugin in plugins):
            plugins.append(based_on(self.package, "plugins.TorchCheckpointIO", WholeCheckpoints)())
        if world_size > 1:
            plugins.append(based_on(self.package, "plugins.environments.LightningEnvironment", Launched)())
            if isinstance(strategy, str) and (strategy == "auto" or strategy.startswith("ddp")):
                strategy = lightning.strategies.DDPStrategy(
                    find_unused_parameters=strategy.endswith("true"), gradient_as_bucket_view=True
                )
            options |= {"strategy": strategy, "num_nodes": max(world_size // self.num_processes, 1)}
        elif options.get("num_nodes", 1) > 1:
            raise ValueError(
                f"num_nodes={options['num_nodes']}: start the script on each machine with torchrun or srun"
            )
        elif self.num_processes == 1 and not (isinstance(strategy, str) and strategy.startswith("ddp")):
            options["strategy"] = strategy
        return options | {"plugins": plugins, "callbacks": [self._own, *_as_list(options.get("callbacks"))]}

    def _adapt(self) -> None:
        if self.world_size > 1:
            metrics.reduce_exactly(self.strategy)
            warnings.filterwarnings("ignore", "It is recommended to use `self.log")  # we merge what it does not
        if self._is_rank and cores.LOADER_THREADS_VARIABLE not in os.environ:  # another launcher's
            share, on_cpu = cores.own_share(), self.strategy.root_device.type == "cpu"
            cores.pin_this_process(share.cpus)
            torch.set_num_threads(share.model_threads)
            os.environ[cores.LOADER_THREADS_VARIABLE] = str(
                share.loader_threads_beside_model if on_cpu else share.threads
            )
        prepare = self._data_connector._prepare_dataloader

        def prepared(loader: Any, *args: Any, **kwargs: Any) -> Any:
            """Every loader passes here, also those of a data module."""
            if self._given.get("use_distributed_sampler", True) and not self.overfit_batches:
                loader = as_loader(loader, self._own.seed)
            if isinstance(loader, Loader) and self.predicting and not loader.is_iterable:
                return loader.for_rank(*ranks.current_place(), deal="batches")
            return prepare(loader, *args, **kwargs)

        self._data_connector._prepare_dataloader = prepared

    @property
    def history(self) -> list[dict[str, float]]:
        """For each epoch, its number and what was logged."""
        return list(self._own.history.values())

    def fit(self, model: Any, *args: Any, **kwargs: Any) -> None:
        self._start("fit", model, args, kwargs)

    def validate(self, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self._start("validate", model, args, kwargs)

    def test(self, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self._start("test", model, args, kwargs)

    def predict(self, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self._start("predict", model, args, kwargs)

    def _start(self, action: str, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[str, Any] = {
            name: kwargs.pop(name) for name in ("loss", "optimizer", "scheduler") if name in kwargs
        }
        arguments = inspect.signature(getattr(super(), action)).bind(model, *args, **kwargs).arguments
        del arguments["model"]
        if model is None and self._latest is None:
            raise TypeError(f"{action} needs a model, as this trainer has not had one")
        if model is None and getattr(self.checkpoint_callback, "best_model_path", None):
            arguments["ckpt_path"] = arguments.get("ckpt_path") or "best"
        if hasattr(model, "_orig_mod"):  # a compiled module cannot be pickled
            model, self._compile, self._given["compile"] = model._orig_mod, True, True
        model = self._latest[0] if model is None and self._latest else model
        recipe = self._recipe_for(action, model, given)
        if package_of(model) not in (None, self.package):
            self.__class__ = trainer_class(package_of(model))
            self.__init__(**self._given)  # type: ignore[misc]
        self._latest = model, recipe
        if self._is_rank or (self.num_processes == 1 and not self.cores_per_process):
            return self._act(action, model, recipe, arguments)
        result = spread(self, action, model, recipe, arguments)
        self.strategy.connect(self._as_lightning(model, recipe))
        return result

    def _recipe_for(self, action: str, model: Any, given: dict[str, Any]) -> Recipe | None:
        if package_of(model):
            if given:
                raise TypeError(f"{', '.join(given)} is for a plain nn.Module. A LightningModule has its own.")
            return None
        earlier = self._latest[1] if self._latest and self._latest[0] is model else None
        recipe = Recipe(**(vars(earlier) if earlier else {}) | given)
        recipe.check(action, model)
        return recipe

    def _as_lightning(self, model: Any, recipe: Recipe | None) -> Any:
        return based_on(self.package, "LightningModule", Supervised)(model, recipe) if recipe else model

    def _act(self, action: str, model: Any, recipe: Recipe | None, arguments: dict[str, Any]) -> Any:
        module = self._as_lightning(model, recipe)
        module.allow_zero_length_dataloader_with_multiple_devices |= action == "predict"
        if recipe and action == "fit" and arguments.get("val_dataloaders") is None and not arguments.get("datamodule"):
            module.validation_step = None
        if self.use_ipex and action != "fit":
            speed.optimize_with_ipex(module, [])
        machine.keep_freed_memory()
        with self._tuned(module):
            return getattr(super(), action)(module, **arguments)

    @contextmanager
    def _tuned(self, module: Any) -> Iterator[None]:
        """The caller gets the module back in its usual form."""
        pays = self.strategy.root_device.type == "cpu" or "16" in str(self.precision)
        channels_last = pays and speed.suits_channels_last(module) if self.channels_last is None else self.channels_last
        compiled = list(speed.compilable_parts(module)) if self._compile else []
        if channels_last:
            speed.set_layout(module, torch.channels_last)
        for part in compiled:
            part.compile()
        try:
            yield
        except RuntimeError as error:
            if channels_last and "stride" in str(error):
                error.add_note(
                    "The model's layout is channels_last. Use reshape in place of view, or channels_last=False."
                )
            raise
        finally:
            if channels_last:
                speed.set_layout(module, torch.contiguous_format)
            for part in compiled:
                part._compiled_call_impl = None
