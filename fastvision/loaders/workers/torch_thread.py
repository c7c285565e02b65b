"""Makes torch behave in a loader thread as it does in a DataLoader worker. Imported only if torch is in use."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fastvision import randomness

_METHODS = "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
_FUNCTIONS = (
    "bernoulli binomial multinomial normal poisson rand randint randn randperm _sample_dirichlet _standard_gamma"
)
_LIKE = {torch.rand_like: torch.Tensor.uniform_, torch.randn_like: torch.Tensor.normal_}
_RANDOM = frozenset(
    [getattr(torch.Tensor, name) for name in _METHODS.split()] + [getattr(torch, name) for name in _FUNCTIONS.split()]
)


# These are no torch functions in the sense of TorchFunctionMode, so they are wrapped while such a thread lives.
_REWINDING: dict[str, Callable[..., Any]] = {
    "manual_seed": lambda generator, seed: generator.manual_seed(int(seed)),
    "get_rng_state": lambda generator: generator.get_state(),
    "set_rng_state": lambda generator, new_state: generator.set_state(new_state),
}
_modes: dict[int, "ThreadRandomness"] = {}  # by thread
_originals: dict[tuple[Any, str], Callable[..., Any]] = {}
_lock = threading.Lock()


class ThreadRandomness(TorchFunctionMode):
    """Gives a thread a generator of its own in the place of torch's global one.

    Otherwise a stock torchvision transform would draw in an order that depends on thread timing, and change the model's
    dropout masks too.
    """

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator()

    def begin_sample(self, seed: int) -> None:
        self.generator = randomness.begin_sample_on_own_generators(seed) or self.generator

    def __enter__(self) -> "ThreadRandomness":
        with _lock:
            if not _modes:
                _wrap_rewinding()
            _modes[threading.get_ident()] = self
        super().__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        with _lock:
            del _modes[threading.get_ident()]
            while not _modes and _originals:
                (module, name), original = _originals.popitem()
                setattr(module, name, original)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (func in _RANDOM or func in _LIKE) and kwargs.get("generator") is None and _on_cpu(args, kwargs):
            if func in _LIKE:
                return _LIKE[func](torch.empty_like(*args, **kwargs), generator=self.generator)
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)


def _wrap_rewinding() -> None:
    for module in (torch, torch.random):
        for name, on_generator in _REWINDING.items():
            original = _originals[module, name] = getattr(module, name)
            setattr(module, name, _thread_aware(original, on_generator))


def _thread_aware(original: Callable[..., Any], on_generator: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        mode = _modes.get(threading.get_ident())
        return on_generator(mode.generator, *args, **kwargs) if mode else original(*args, **kwargs)

    return call


def _on_cpu(args: Any, kwargs: Any) -> bool:
    device = kwargs.get("device") or next((arg.device for arg in args if isinstance(arg, torch.Tensor)), "cpu")
    return torch.device(device).type == "cpu"


def use_one_thread() -> None:
    """For the calling thread alone, which `torch.set_num_threads` cannot do: it would slow the model down too."""
    torch.get_num_threads()  # applies the global count to this thread now, instead of later over ours
    library = ctypes.CDLL(torch._C.__file__)  # noqa: SLF001
    for setter in ("omp_set_num_threads", "MKL_Set_Num_Threads_Local"):
        if hasattr(library, setter):
            getattr(library, setter)(1)
