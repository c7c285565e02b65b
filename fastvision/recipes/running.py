"""From a configuration to its processes. Whatever can be checked without a framework is checked before they start."""

import importlib.util
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from fastvision import ranks
from fastvision.frameworks import require
from fastvision.recipes import data, folder
from fastvision.recipes.config import Config
from fastvision.recipes.loop import Loop
from fastvision.recipes.timing import Timing
from fastvision.train import launch
from fastvision.train.sums import Sums


def _process_count(config: Config) -> int:
    stages, launched = len(config.pipeline_splits) + 1, ranks.current_place().world_size
    count = config.num_processes or max(stages, launched)
    if stages > 1 and (config.framework != "torch" or config.precision == "fp16"):
        raise ValueError("pipeline_splits needs framework=torch, and precision fp32 or bf16")
    for needed, cause in ((stages, "pipeline_splits makes"), (launched, "the launcher started")):
        if needed not in (1, count):
            raise ValueError(f"num_processes={count}, but {cause} {needed}. Leave num_processes out.")
    return count


def _checkpoints(config: Config, classes: list[str]) -> list[Path]:
    if config.training:
        if config.checkpoint_input_dir:
            raise ValueError(
                "checkpoint_input_dir is for --no-training. To start from other weights, use --pretrained."
            )
        return folder.checkpoints_in(str(config.output_dir), config.framework)[-1:]
    if not config.validation or config.synthetic_data:
        raise ValueError("With --no-training there is only validation to do, and it needs data")
    place = config.checkpoint_input_dir or config.output_dir
    found = folder.checkpoints_in(place, config.framework) if place else []
    if not found:
        raise FileNotFoundError(f"Found no {config.framework} checkpoint in --checkpoint-input-dir {place}")
    folder.check_classes(Path(str(place)), classes)
    return found


def run(config: Config) -> list[dict[str, Any]]:
    """The rows that it logged."""
    if not importlib.util.find_spec(config.framework):
        require(config.framework)
    if isinstance(config.pretrained, str) and not Path(config.pretrained).is_file():
        raise FileNotFoundError(f"pretrained={config.pretrained} is not a file. Name one with weights, or say true.")
    count, place, loaded = _process_count(config), ranks.current_place(), data.load(config)
    replicas = 1 if config.pipeline_splits else count
    timing = Timing.of(config, replicas, None if loaded.training is None else len(loaded.training))
    job = partial(_as_rank, timing, loaded, _checkpoints(config, loaded.classes))
    with ExitStack() as resources:
        if config.training and place.rank == 0:
            resources.enter_context(folder.claimed(config, loaded.classes))
            print(
                f"{config.model} on {config.framework}, {len(loaded.classes)} classes, in {config.output_dir}\n"
                f"Global batch {timing.global_batch} = {config.micro_batch_size} images x "
                f"{replicas} process(es) x {timing.accumulation} accumulated; {timing.per_epoch} updates an epoch",
                flush=True,
            )
        if place.world_size > 1:
            return job(None, None)
        sums = Sums(count, resources)
        return launch.run(lambda rank: job(sums, rank.folder), count, descriptors=sums.descriptors)[0]


def _as_rank(
    timing: Timing, loaded: data.Data, checkpoints: list[Path], sums: Sums | None, private: Path | None
) -> Any:
    engine = importlib.import_module(f"{__package__}.{timing.config.framework}_engine")
    return Loop(engine.start(timing, len(loaded.classes), sums, private), timing, loaded).run(checkpoints)
