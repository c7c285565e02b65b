"""Every use of Lightning's and torch's private names. tests/train/test_internals.py fails if one of them changes."""

import copy
import importlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple, cast

import torch
from torch.nn.utils import parametrize
from torch.utils.data import DataLoader

_TRAINING, _VALIDATION = "fit_loop.epoch_loop", "fit_loop.epoch_loop.val_loop"
_EVALUATIONS = _VALIDATION, "validate_loop", "test_loop"
_LOOPS = "fit_loop", *_EVALUATIONS, "predict_loop"

# What `intercepted` can stand in for: the paths of its holders from the trainer, and the method's name.
STEPS: dict[str, tuple[tuple[str, ...], str]] = {
    "set up loaders": (_LOOPS, "setup_data"),
    "prepare loader": (("_data_connector",), "_prepare_dataloader"),
    "load loader states": (("fit_loop",), "_load_combined_loader_states"),
    "reset training epoch": ((_TRAINING,), "reset"),
    "start training epoch": ((_TRAINING,), "on_run_start"),
    "train on next batch": ((_TRAINING,), "advance"),
    "agree on signals": ((_TRAINING,), "_broadcast_sigterm_tensor"),
    "skip validation": ((_VALIDATION,), "increment_progress_to_evaluation_end"),
    "start evaluation": (_EVALUATIONS, "reset"),
    "end evaluation loader": (_EVALUATIONS, "_store_dataloader_outputs"),
    "end epoch": (("_logger_connector",), "on_epoch_end"),
    "get predicted indices": (("predict_loop",), "_get_batch_indices"),
    "note SIGTERM": (("_signal_connector",), "_sigterm_notifier_fn"),
}
_MERGED = "merged"  # in place of a hook's name, for what only other ranks have logged


class _StandIn:
    """Not a `partial`, which Lightning's own would unpack, and then deep-copy with each logged value."""

    def __init__(self, wrapper: Callable[..., Any], method: Callable[..., Any]) -> None:
        self.wrapper, self.method = wrapper, method

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.wrapper(self.method, *arguments, **options)


@contextmanager
def replaced(holder: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """For the block, calls of one object's method go to `wrapper`, with the method as their first argument."""
    own = vars(holder).get(name)
    setattr(holder, name, _StandIn(wrapper, getattr(holder, name)))
    try:
        yield
    finally:
        _restore_attribute(holder, name, own)


def intercepted(trainer: Any, step: str, wrapper: Callable[..., Any]) -> list[Any]:
    """The context managers that hand one of `STEPS` to `wrapper`, as `replaced` does."""
    paths, name = STEPS[step]
    return [replaced(attrgetter(path)(trainer), name, wrapper) for path in paths]


def _restore_attribute(holder: Any, name: str, own: Any) -> None:
    vars(holder).pop(name, None)
    if own is not None:
        vars(holder)[name] = own


def _module(trainer: Any, name: str) -> Any:
    return importlib.import_module(f"{trainer.package.name}.{name}")


# Launching


def set_launcher(strategy: Any, launcher: Any) -> None:
    """Lightning then runs each action through `launcher.launch`, and makes no launcher of its own."""
    strategy._launcher, strategy._configure_launcher = launcher, _do_nothing


def _do_nothing() -> None:
    pass


def has_own_checkpoint_io(strategy: Any) -> bool:
    """Whether a strategy object was given a plugin for checkpoints."""
    return getattr(strategy, "_checkpoint_io", None) is not None


def group_timeout(strategy: Any) -> Any:
    """The strategy's `timeout` argument."""
    return getattr(strategy, "_timeout", None)


def has_set_ckpt_path(trainer: Any) -> bool:
    """Whether the user has assigned to `trainer.ckpt_path`."""
    return trainer._checkpoint_connector._user_managed


def tuner_exit(trainer: Any) -> type[BaseException]:
    """What a Tuner raises to end an action early."""
    return _module(trainer, "utilities.exceptions")._TunerExitException


def forget_last_action(trainer: Any) -> None:
    """Drops the loaders, logged values and predictions that are about to be replaced, so that they are not pickled."""
    for loop in (attrgetter(path)(trainer) for path in _LOOPS):
        if loop._data_fetcher is not None:  # after an exception, Lightning ends only the innermost loop's
            loop._data_fetcher.teardown()
            loop._data_fetcher = None
    trainer._data_connector.attach_dataloaders(trainer.lightning_module)
    trainer.profiler._lightning_module = None
    trainer.predict_loop._predictions = []
    for path in (_TRAINING, *_EVALUATIONS):
        results = attrgetter(path)(trainer)._results
        results.reset()
        results.clear()


@contextmanager
def detaching_ddp(trainer: Any) -> Iterator[None]:
    """An exception in the block may otherwise leave DDP's hooks and Lightning's stand-in `forward` on the module."""
    module = trainer.lightning_module
    own = vars(module).get("forward")
    try:
        yield
    finally:
        _restore_attribute(module, "forward", own)
        if isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel):
            trainer.model._remove_autograd_hooks()


def uncompiled(module: Any) -> Any:
    """The module that was given to `torch.compile`, or else this one."""
    return getattr(module, "_orig_mod", module) if isinstance(module, torch.nn.Module) else module


def reduce_whole(value: Any) -> Any:
    """A pickler's `reducer_override` for what torch refuses or leaves out: some modules, hooks and shared memory."""
    if isinstance(value, torch.utils.data.dataloader._BaseDataLoaderIter):
        return type(None), ()  # persistent workers are the caller's, and a copy of their loader starts its own
    if type(value) is torch.nn.Parameter and (value._backward_hooks or value._post_accumulate_grad_hooks):
        hooks = [list((each or {}).values()) for each in (value._backward_hooks, value._post_accumulate_grad_hooks)]
        return torch.nn.Parameter, (value.data, value.requires_grad), (vars(value), *hooks), None, None, _add_hooks
    if isinstance(value, torch.optim.Optimizer) and type(value).__getstate__ is torch.optim.Optimizer.__getstate__:
        # A scheduler's `step` holds a weak reference, and only serves a warning.
        return object.__new__, (type(value),), {name: part for name, part in vars(value).items() if name != "step"}
    if type(value) is torch.storage.TypedStorage:  # a new object for each view, so each would get its own copy
        return _typed_storage, (value._untyped_storage, value.dtype)
    if type(value) is torch.UntypedStorage:  # torch can unpickle only typed ones
        return _typed_storage(value, torch.uint8).__reduce__()
    if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _reduce_scripted(value)
    if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
        plain: Any = parametrize.type_before_parametrizations(value)
        return _new_parametrized, (plain, list(cast(Any, value.parametrizations))), plain.__getstate__(value)
    return NotImplemented


def _typed_storage(storage: Any, dtype: torch.dtype) -> torch.storage.TypedStorage:
    untyped = getattr(storage, "_untyped_storage", storage)
    return torch.storage.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


def _new_parametrized(plain: type[torch.nn.Module], names: list[str]) -> torch.nn.Module:
    module = object.__new__(plain)
    parametrize._inject_new_class(module)
    for name in names:
        parametrize._inject_property(module, name)
    return module


def _reduce_scripted(scripted: Any) -> Any:
    """Its tensors go along as themselves, as an optimizer or another module may hold them too."""
    content, tensors = io.BytesIO(), {}
    torch.jit.save(scripted, content)
    if isinstance(scripted, torch.nn.Module):
        tensors = dict(scripted.named_parameters(remove_duplicate=False))
    return _load_scripted, (content.getvalue(), tensors)


def _load_scripted(content: bytes, tensors: dict[str, torch.Tensor]) -> torch.nn.Module:
    module = torch.jit.load(io.BytesIO(content))
    parts = dict(module.named_modules())
    for path, tensor in tensors.items():
        part, _, name = path.rpartition(".")
        setattr(parts[part], name, tensor)
    return module


def _add_hooks(parameter: torch.nn.Parameter, state: tuple[dict[str, Any], list[Any], list[Any]]) -> None:
    attributes, on_gradient, after_accumulation = state
    vars(parameter).update(attributes)
    for hook in on_gradient:
        parameter.register_hook(hook)
    for hook in after_accumulation:
        parameter.register_post_accumulate_grad_hook(hook)


# Signals


def note_sigterm(trainer: Any) -> None:
    """Sets `trainer.received_sigterm`."""
    trainer._signal_connector.received_sigterm = True


def save_and_requeue(trainer: Any, number: int) -> None:
    """Lightning's answer to SLURM's signal: a checkpoint that the next run finds, then `scontrol requeue`."""
    trainer._signal_connector._slurm_sigusr_handler_fn(number, None)


def restore_signal_handlers(trainer: Any) -> None:
    """Those from before Lightning's, if it has not done so yet."""
    trainer._signal_connector.teardown()


# Loaders


def shards_loaders(trainer: Any) -> bool:
    """The trainer's `use_distributed_sampler` argument."""
    return trainer._accelerator_connector.use_distributed_sampler


def training_loaders(trainer: Any) -> list[Any]:
    """In the order of their states in a checkpoint."""
    return _loaders(trainer.fit_loop)


def validation_loaders(trainer: Any) -> list[Any]:
    """Those of `fit`."""
    return _loaders(trainer.fit_loop.epoch_loop.val_loop)


def prediction_loaders(trainer: Any) -> list[Any]:
    """Those of the latest `predict`."""
    return _loaders(trainer.predict_loop)


def active_loaders(trainer: Any) -> list[Any]:
    """Those of the loop that is running."""
    return _loaders(trainer._evaluation_loop if trainer.validating else trainer._active_loop)


def loaders_started_by(start: Any) -> list[Any]:
    """Those of the loop whose "start evaluation" this is. A resumed run calls it while it is training."""
    return _loaders(start.__self__)


def _loaders(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else loop._combined_loader.flattened


def training_iterators(trainer: Any) -> list[Any]:
    """The live list, with one for each loader. It is a new list whenever Lightning starts them again."""
    return trainer.fit_loop._combined_loader._iterator.iterators


def take_loader_states(trainer: Any) -> list[Any]:
    """Those of a loaded checkpoint, which Lightning then no longer has."""
    states, trainer.fit_loop._combined_loader_states_to_load = trainer.fit_loop._combined_loader_states_to_load, []
    return states


def saved_loader_count(trainer: Any) -> int:
    """How many states `take_loader_states` would give."""
    return len(trainer.fit_loop._combined_loader_states_to_load)


def end_stream(trainer: Any) -> None:
    """Makes the batch that has just started the epoch's last."""
    fetcher = trainer.fit_loop._data_fetcher
    fetcher.done, fetcher.batches = True, []
    trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True


def is_validation_due(trainer: Any) -> bool:
    """Whether a training batch is ending, and validation follows it."""
    loop = trainer.fit_loop.epoch_loop
    progress = loop.batch_progress.current
    is_ending = trainer.training and progress.processed > progress.completed
    return bool(is_ending and loop._should_check_val_fx(trainer.fit_loop._data_fetcher))


def skip_batch(iterator: Any) -> None:
    """Moves a DataLoader's iterator on, without loading where it has no workers."""
    if iterator._num_workers:
        next(iterator)
    else:
        iterator._next_index()


def without_shuffling(trainer: Any, loader: Any, stage: Any) -> Any:
    """What `overfit_batches` makes of a DataLoader."""
    combined = _module(trainer, "utilities").CombinedLoader(loader)
    _module(trainer, "trainer.connectors.data_connector")._resolve_overfit_batches(combined, stage)
    return combined.flattened[0]


def rebuilt_with(trainer: Any, loader: DataLoader, sampler: Any) -> DataLoader:
    """A subclass of DataLoader, made again with another sampler as Lightning does it."""
    return _module(trainer, "utilities.data")._update_dataloader(loader, sampler)


def copied_with(loader: DataLoader, **attributes: Any) -> DataLoader:
    """A copy that has no workers yet, with attributes that DataLoader would not let us set."""
    other = copy.copy(loader)
    vars(other).update(attributes, _iterator=None)
    return other


def recording_indices(trainer: Any, batch_sampler: Any) -> Any:
    """The kind of batch sampler from which a BasePredictionWriter gets its indices."""
    return _module(trainer, "overrides.distributed")._IndexBatchSamplerWrapper(batch_sampler)


# Metrics


class Logged(NamedTuple):
    """What one rank has accumulated under one name."""

    hook: str
    total: float  # for a mean, the sum of each value times its batch size
    weight: float  # the sum of the batch sizes
    reduction: str  # mean, sum, min or max
    options: dict[str, Any]  # for logging it on a rank that has not


def is_in_evaluation_batches(trainer: Any) -> bool:
    """Whether validation or testing is between its first batch and the end of a loader."""
    is_evaluating = trainer.evaluating or trainer.sanity_checking
    return is_evaluating and trainer._logger_connector._first_loop_iter is not None


def logged_for_epoch(trainer: Any) -> dict[str, Logged]:
    """The running loop's numbers that are not confined to one rank or group. torchmetrics merges its own objects."""
    logged = {}
    for key, metric in trainer._results.valid_items():
        meta = metric.meta
        is_confined = meta.sync.rank_zero_only or meta.sync.group is not None
        if metric.is_tensor and meta.on_epoch and not is_confined and not key.startswith(f"{_MERGED}."):
            options = {name: getattr(meta, name) for name in ("name", "prog_bar", "logger", "add_dataloader_idx")}
            options["on_step"] = meta.on_step
            total, count = float(metric.value.detach()), float(getattr(metric, "cumulated_batch_size", 0))
            logged[key] = Logged(meta.fx.partition(".")[0], total, count, meta.reduce_fx.__name__, options)
    return logged


def set_epoch_value(trainer: Any, key: str, value: float, logged: Logged) -> None:
    """What Lightning reports under `key`, until it is logged again."""
    results = trainer._results
    if key not in results or results[key].has_reset:
        tensor = torch.tensor(value, device=trainer.strategy.root_device)
        results.log(_MERGED, value=tensor, on_epoch=True, batch_size=1, **logged.options)
        key = f"{_MERGED}.{key.partition('.')[2]}"
    results[key]._computed = results[key].value.new_tensor(value)


# Modules


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether anything watches or replaces this module's own calls."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl
        or "forward" in vars(module)
    )


def has_global_hooks() -> bool:
    """Whether anything watches the calls of all modules."""
    return bool(torch.nn.modules.module._has_any_global_hook())


def is_in_function_transform() -> bool:
    """Whether the caller runs under `torch.vmap`, or another of `torch.func`'s transforms."""
    return torch._C._are_functorch_transforms_active()


def is_compiled(module: torch.nn.Module) -> bool:
    """Whether it came from `torch.compile`, or is a LightningModule whose steps did."""
    return hasattr(module, "_orig_mod") or bool(getattr(module, "_compiler_ctx", None))


def undo_compile(module: torch.nn.Module) -> None:
    """Undoes `module.compile()`."""
    module._compiled_call_impl = None


def cpu_has_bfloat16() -> bool:
    """Whether the CPU computes in bfloat16, as opposed to emulating it."""
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
