"""The generators that a user's sampler holds. They decide its order, so states keep them and ranks agree on them."""

import json
from typing import Any

from fastvision.loaders.generators import as_generator, set_state, state_of
from fastvision.loaders.options import SamplingOptions
from fastvision.loaders.sampling.sharding import has_own_part
from fastvision.ranks import current_place

_MAX_NESTING = 4  # of samplers that wrap a `sampler`


def save(options: SamplingOptions) -> str | None:
    """Their states as JSON, or None if there are no such generators."""
    states = {name: state_of(generator) for name, generator in _generators(options).items()}
    return json.dumps([_owner(options), states], default=lambda array: array.tolist()) if states else None


def restore(options: SamplingOptions, saved: str | None) -> None:
    """Takes what `save` gave, unless that was for another rank's own part: all ranks would then draw alike."""
    if saved is None:
        return
    owner, states = json.loads(saved)
    if owner == _owner(options):
        for name, generator in _generators(options).items():
            if name in states:
                set_state(generator, states[name])


def _owner(options: SamplingOptions) -> int | None:
    return (options.place or current_place()).rank if has_own_part(options) else None


def _generators(options: SamplingOptions) -> dict[str, Any]:
    """Only the samplers' own attributes, as whatever else they refer to may be meant to differ between ranks."""
    found, sampler = {}, options.index_source
    for depth in range(_MAX_NESTING):
        attributes = getattr(sampler, "__dict__", {})
        for name, value in attributes.items():
            if (generator := as_generator(value)) is not None:
                found["sampler." * depth + name] = generator
        sampler = attributes.get("sampler")
    return found
