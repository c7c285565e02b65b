"""The global settings that a script makes at its top. Ranks take them over, as the script is not run again."""

import logging
import multiprocessing
import random
import warnings
from contextlib import suppress
from operator import attrgetter
from types import ModuleType

import numpy as np
from PIL import Image, ImageFile

from fastvision.frameworks import loaded, require

# Of torch.backends. One that is set changes those after it, so they go from the old to the new, and general to special.
_BACKEND_FLAGS = (
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    *(f"mkldnn.{name}" for name in ("enabled", "deterministic")),
    *(f"cuda.matmul.allow_{name}_reduced_precision_reduction" for name in ("fp16", "bf16")),
    "fp32_precision",
    *(f"{name}.fp32_precision" for name in ("cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul")),
    *(f"mkldnn.{name}.fp32_precision" for name in ("matmul", "conv", "rnn")),
)


class ProgramState:
    """A snapshot of this process's generators, and of its settings for logging, warnings, Pillow and torch."""

    def __init__(self) -> None:
        loggers = {"root": logging.root, **logging.root.manager.loggerDict}.items()
        self._log_levels = {name: each.level for name, each in loggers if isinstance(each, logging.Logger)}
        # A library's own categories would make each rank import it, and it sets its own filters if it is used.
        self._warning_filters = [rule for rule in warnings.filters if rule[2].__module__ == "builtins"]
        self._pillow = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        self._start_method = multiprocessing.get_start_method(allow_none=True)
        self._python_generator, self._numpy_generator = random.getstate(), np.random.get_state()
        torch = loaded("torch")
        self._torch = torch and _TorchState(torch)

    def apply(self) -> None:
        """Gives this process the snapshot's state."""
        for name, level in self._log_levels.items():
            if level:
                logging.getLogger(name).setLevel(level)
        for action, message, category, module, line in reversed(self._warning_filters):
            warnings.filterwarnings(action, _text(message), category, _text(module), line)  # type: ignore[arg-type]
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = self._pillow
        multiprocessing.set_start_method(self._start_method, force=True)
        random.setstate(self._python_generator)
        np.random.set_state(self._numpy_generator)
        if self._torch:
            self._torch.apply(require("torch"))


class _TorchState:
    def __init__(self, torch: ModuleType) -> None:
        self._seed, self._generator = torch.initial_seed(), torch.get_rng_state()
        self._dtype = torch.get_default_dtype()
        self._is_deterministic = torch.are_deterministic_algorithms_enabled()
        self._only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        self._detects_anomalies = torch.is_anomaly_enabled()
        self._safe_globals = [each for each in torch.serialization.get_safe_globals() if not _is_torchs(each)]
        self._sharing = torch.multiprocessing.get_sharing_strategy()
        self._matmul_precision = None
        with suppress(RuntimeError):  # the program uses `fp32_precision` instead
            self._matmul_precision = torch.get_float32_matmul_precision()
        self._flags = {name: _backend_flag(torch, name) for name in _BACKEND_FLAGS}

    def apply(self, torch: ModuleType) -> None:
        torch.manual_seed(self._seed)  # for GPUs
        torch.set_rng_state(self._generator)
        torch.set_default_dtype(self._dtype)
        if self._is_deterministic:
            torch.use_deterministic_algorithms(True, warn_only=self._only_warns)
        torch.set_anomaly_enabled(self._detects_anomalies)
        torch.serialization.add_safe_globals(self._safe_globals)
        torch.multiprocessing.set_sharing_strategy(self._sharing)
        if self._matmul_precision not in (None, "highest"):
            torch.set_float32_matmul_precision(self._matmul_precision)
        for name, value in self._flags.items():
            if value not in (None, _backend_flag(torch, name)):
                holder, _, attribute = f"backends.{name}".rpartition(".")
                setattr(attrgetter(holder)(torch), attribute, value)


def _backend_flag(torch: ModuleType, name: str) -> object:
    """None if this torch lacks it, or refuses to read an old flag because the program has set its successor."""
    with suppress(AttributeError, RuntimeError):
        return attrgetter(name)(torch.backends)
    return None


def _text(pattern: object) -> str:
    return getattr(pattern, "pattern", str(pattern or ""))


def _is_torchs(value: object) -> bool:
    return getattr(value, "__module__", "").startswith("torch.")
