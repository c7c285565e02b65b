"""The channels_last memory layout, in which convolutions are faster.

By default only activations have it, and only inside parts of the model that consist of library code. Weights,
gradients, optimizers and the user's own code see the usual layout.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from fastvision.structures import leaves, map_leaves
from fastvision.train.lightning import internals

_LIBRARIES = "torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "timm."
_CONVOLUTIONS = nn.Conv2d, nn.ConvTranspose2d
_FEWEST_CONVOLUTIONS = 2  # converting there and back costs what one gains
# Relative, for a whole output. Deep models magnify rounding, but misplaced values differ by more than 1.
_TOLERANCE, _TOLERANCE_OF_DRAWS = 0.2, 0.002


class InnerLayout:
    """Runs the model's library-made parts in channels_last, each after a trial on its first batch.

    Args:
        module: The whole model.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._verdicts: weakref.WeakKeyDictionary[nn.Module, dict[Any, bool]] = weakref.WeakKeyDictionary()
        self._converted: nn.Module | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._module,)

    def step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Stands in for one of the strategy's steps. Its hooks last no longer, so no copy of the model gets them."""
        with ExitStack() as hooks:
            for part, convolutions in [] if internals.has_global_hooks() else _library_parts(self._module)[1]:
                hooks.enter_context(part.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(part.register_forward_hook(self._leave))
                for weight in (convolution.weight for convolution in convolutions):
                    if weight.requires_grad and weight.is_contiguous() and torch.is_grad_enabled():
                        hooks.enter_context(weight.register_hook(_in_usual_layout))  # for `torch.autograd.grad`
            return step(*arguments)

    def _enter(self, part: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        self._converted = None
        if options or len(arguments) != 1 or not _is_usual_batch(images := arguments[0]):
            return None
        if internals.is_in_function_transform():  # vmap knows no layouts
            return None
        verdicts, case = self._verdicts.setdefault(part, {}), tuple(inner.training for inner in part.modules())
        if case not in verdicts:
            verdicts[case] = _passes_trial(part, images)
        if not verdicts[case]:
            return None
        self._converted, converted = part, images.clone(memory_format=torch.channels_last)
        if converted.requires_grad:
            converted.register_hook(_in_usual_layout)
        return (converted,), options

    def _leave(self, part: nn.Module, _: object, output: Any) -> Any:
        return map_leaves(_in_usual_layout, output) if self._converted is part else None


def _in_usual_layout(value: Any) -> Any:
    if not torch.is_tensor(value) or value.ndim != 4:
        return value
    return value.contiguous().view(-1).view(value.shape)  # the views settle the strides of axes of length 1


def _is_usual_batch(value: Any) -> bool:
    return type(value) is torch.Tensor and value.ndim == 4 and value.is_floating_point() and value.is_contiguous()


def _library_parts(module: nn.Module) -> tuple[list[Any] | None, list[tuple[nn.Module, list[Any]]]]:
    """Its convolutions if no code of the user's runs inside it, and the largest such parts with theirs."""
    if internals.is_compiled(module):
        return None, []
    inside = [_library_parts(child) for child in module.children()]
    parts = [part for _, child_parts in inside for part in child_parts]
    is_library = type(module).__module__.startswith(_LIBRARIES) and not internals.has_hooks(module)
    if not is_library or any(own is None for own, _ in inside):
        return None, parts
    convolutions = [module] if isinstance(module, _CONVOLUTIONS) else [each for own, _ in inside for each in own or ()]
    is_called = not isinstance(module, nn.ModuleList | nn.ModuleDict)
    return convolutions, [(module, convolutions)] if is_called and len(convolutions) >= _FEWEST_CONVOLUTIONS else parts


@torch.no_grad()
def _passes_trial(part: nn.Module, images: torch.Tensor) -> bool:
    """Whether both layouts give the same. They do not with `view`, or with dropout on feature maps."""
    device = images.device.type
    sample = images[:4].float() if torch.is_autocast_enabled(device) else images[:4]
    try:
        with torch.autocast(device, enabled=False):
            usual, is_random = _tried(part, sample, torch.contiguous_format)
            converted, _ = _tried(part, sample, torch.channels_last)
    except Exception:  # if it is not the layout's fault, the real call raises it again
        return False
    tolerance = _TOLERANCE_OF_DRAWS if is_random else _TOLERANCE
    is_input_kept = usual[0].equal(sample)
    return is_input_kept and all(
        torch.is_tensor(first) and (first.float() - second.float()).norm() <= tolerance * first.float().norm()
        for first, second in zip(usual, converted, strict=True)
        if first is not None
    )


def _tried(part: nn.Module, images: torch.Tensor, layout: torch.memory_format) -> tuple[list[Any], bool]:
    """The input afterwards and the outputs, and whether it drew. Buffers and generators are left as they were."""
    images = images.clone(memory_format=layout)
    buffers = [(buffer, buffer.clone()) for buffer in part.buffers()]
    generator_state = partial(torch.cuda.get_rng_state, images.device) if images.is_cuda else torch.get_rng_state
    try:
        with torch.random.fork_rng([images.device] if images.is_cuda else []):
            state = generator_state()
            outputs = leaves(part.forward(images))
            return [images, *outputs], not state.equal(generator_state())
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)  # through `data`, as an earlier call's graph may hold the buffer


@contextmanager
def whole_layout(trainer: Any) -> Iterator[None]:
    """For `channels_last=True`: the weights of all convolutions have it for the block, and so all that follows them."""
    modules = trainer.lightning_module.modules()
    weights = [dict(part.named_parameters(recurse=False)).get("weight") for part in modules if _is_convolution(part)]
    usual = [weight for weight in weights if weight is not None and weight.is_contiguous()]
    for weight in usual:
        weight.data = weight.data.to(memory_format=torch.channels_last)
    try:
        yield
    except RuntimeError as error:
        if "stride" in str(error):
            error.add_note("The model's layout is channels_last. Use reshape in place of view, or channels_last=False.")
        raise
    finally:
        for weight in usual:
            weight.data = _in_usual_layout(weight.data)
        align_with_weights(trainer.optimizers)


def _is_convolution(module: nn.Module) -> bool:
    return isinstance(module, _CONVOLUTIONS) and not isinstance(module, nn.modules.lazy.LazyModuleMixin)


def align_with_weights(optimizers: Iterable[torch.optim.Optimizer]) -> None:
    """Gives gradients and optimizer state their weights' layout. A fused optimizer takes that for granted."""
    for optimizer in optimizers:
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if nn.parameter.is_lazy(weight) or weight.ndim != 4:
                continue
            for tensor in (weight.grad, *optimizer.state.get(weight, {}).values()):
                if torch.is_tensor(tensor) and tensor.shape == weight.shape and tensor.stride() != weight.stride():
                    tensor.data = torch.empty_like(weight, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
