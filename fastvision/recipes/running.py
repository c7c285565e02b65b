"""From a recipe to its processes. Whatever can be checked without a framework is checked before they start."""

import importlib
import importlib.util
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from fastvision import ranks
from fastvision.recipes import data, runs
from fastvision.recipes.config import Config
from fastvision.recipes.engine import Engine, import_framework
from fastvision.recipes.log import Row
from fastvision.recipes.loop import Loop
from fastvision.recipes.runs import Run
from fastvision.recipes.schedule import Schedule


def run(config: Config) -> list[Row]:
    """Trains or validates as a recipe says, and returns the rows that it logged.

    Args:
        config: The recipe's settings.
    """
    if not importlib.util.find_spec(config.framework):
        import_framework(config.framework)  # raises
    count = _process_count(config)
    checkpoints = [] if config.training else _checkpoints_to_validate(config)
    earlier = _earlier_run(config, checkpoints)
    is_begun = bool(checkpoints or (earlier and earlier.checkpoints()))
    config = _completed(config, earlier)
    if isinstance(config.pretrained, str) and not Path(config.pretrained).is_file():
        raise FileNotFoundError(f"pretrained={config.pretrained} is not a file. Name one with weights, or say true.")
    loaded = data.load(config, earlier if is_begun else None)
    replicas = 1 if config.pipeline_splits else count
    schedule = Schedule.of(config, replicas, None if loaded.training is None else len(loaded.training))
    if earlier and not config.training:
        earlier.check_classes(loaded.classes)
    job = partial(_work, schedule, replace(loaded, inventory=None), checkpoints)
    with ExitStack() as resources:
        if ranks.current_place().rank == 0:
            if config.training:
                resources.enter_context(_run_of(config, loaded).claimed(loaded.inventory))
            _introduce(schedule, loaded, replicas)
        import_framework(config.framework)
        engines = importlib.import_module(f"{__package__}.{config.framework}_engine")
        return engines.run_job(job, schedule, len(loaded.classes), count)


def _run_of(config: Config, loaded: data.Data) -> Run:
    return Run(Path(str(config.output_dir)), config, loaded.classes)


def _work(schedule: Schedule, loaded: data.Data, checkpoints: list[Path], engine: Engine) -> list[Row]:
    loop = Loop(engine, schedule, loaded)
    if schedule.config.training:
        return loop.train(_run_of(schedule.config, loaded))
    loop.validate(checkpoints)
    return []


def _process_count(config: Config) -> int:
    stages, launched = len(config.pipeline_splits) + 1, ranks.current_place().world_size
    count = config.num_processes or max(stages, launched)
    if stages > 1 and (config.framework != "torch" or config.precision == "fp16"):
        raise ValueError("pipeline_splits needs framework=torch, and precision fp32 or bf16")
    for needed, cause in ((stages, "pipeline_splits makes"), (launched, "the launcher started")):
        if needed not in (1, count):
            raise ValueError(f"num_processes={count}, but {cause} {needed}. Leave num_processes out.")
    return count


def _checkpoints_to_validate(config: Config) -> list[Path]:
    if not config.validation or config.synthetic_data:
        raise ValueError("With --no-training there is only validation to do, and it needs data")
    place = config.checkpoint_input_dir or config.output_dir
    found = runs.checkpoints_in(Path(place), config.framework) if place else []
    if not found:
        raise FileNotFoundError(f"Found no {config.framework} checkpoint in --checkpoint-input-dir {place}")
    return found


def _earlier_run(config: Config, checkpoints: list[Path]) -> Run | None:
    """The one that is to be resumed, or that the checkpoints belong to."""
    if config.training and config.checkpoint_input_dir:
        raise ValueError("checkpoint_input_dir is for --no-training. To start from other weights, use --pretrained.")
    if checkpoints:
        return Run.of_checkpoint(checkpoints[-1])
    folder = Path(str(config.output_dir))
    return Run.read(folder) if (folder / runs.CONFIG).is_file() else None


def _completed(config: Config, earlier: Run | None) -> Config:
    """With the settings whose default is the earlier run's."""
    defaults = earlier.config if earlier else Config(apply_exif_orientation=True, split_by="content")
    if config.apply_exif_orientation is None:
        config = replace(config, apply_exif_orientation=defaults.apply_exif_orientation)
    if config.split_by is None:
        config = replace(config, split_by=defaults.split_by)
    if earlier and not config.training:  # so that the same images are held out
        config = replace(config, seed=defaults.seed)
        if config.validation_share == Config().validation_share:
            config = replace(config, validation_share=defaults.validation_share)
    return config


def _introduce(schedule: Schedule, loaded: data.Data, replicas: int) -> None:
    config = schedule.config
    if config.training:
        print(f"{config.model} on {config.framework}, {len(loaded.classes)} classes, in {config.output_dir}")
        print(
            f"Global batch {schedule.global_batch} = {config.micro_batch_size} images x {replicas} process(es) x "
            f"{schedule.accumulation} accumulated; {schedule.per_epoch} updates an epoch"
        )
        if loaded.training:
            print(f"Training on {len(loaded.training)} images of {loaded.training.name}")
    if config.validation and loaded.validation:
        print(f"Validating on {len(loaded.validation)} images, {loaded.validation.name}")
    print(end="", flush=True)
