"""Makes torch behave in a loader thread as it does in a DataLoader worker. Imported only if torch is in use."""

import ctypes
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


class SampleRandomness(TorchFunctionMode):
    """Gives torch's random functions a generator keyed on the current sample.

    Otherwise a stock torchvision transform would draw from the global generator, in an order that depends on thread
    timing, and change the model's dropout masks too.
    """

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator()
        self._sample: object = None

    def _seeded(self) -> torch.Generator:
        sample = randomness.generator()
        if sample is not self._sample:
            self._sample = sample
            self._generator.manual_seed(sample.first_seed)  # as a worker process seeds the global one
            sample.has_seeded_torch = True
        return self._generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (func in _RANDOM or func in _LIKE) and kwargs.get("generator") is None and _on_cpu(args, kwargs):
            if func in _LIKE:
                return _LIKE[func](torch.empty_like(*args, **kwargs), generator=self._seeded())
            kwargs = {**kwargs, "generator": self._seeded()}
        return func(*args, **kwargs)


def _on_cpu(args: Any, kwargs: Any) -> bool:
    device = kwargs.get("device") or next((arg.device for arg in args if isinstance(arg, torch.Tensor)), "cpu")
    return torch.device(device).type == "cpu"


def use_one_thread() -> None:
    """For the calling thread alone, which `torch.set_num_threads` cannot do: it would slow the model down too."""
    torch.get_num_threads()  # applies the global count to this thread now, instead of later over ours
    library = ctypes.CDLL(torch._C.__file__)
    for setter in ("omp_set_num_threads", "MKL_Set_Num_Threads_Local"):
        if hasattr(library, setter):
            getattr(library, setter)(1)
