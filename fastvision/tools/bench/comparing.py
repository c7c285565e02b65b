"""One pipeline on a user's files, through every loader that can run it."""

from collections.abc import Sequence
from typing import Any, Literal

from fastvision import cores
from fastvision.checks import check_whole
from fastvision.frameworks import require
from fastvision.tools.bench.contenders import CONTENDERS, Contender
from fastvision.tools.bench.files import is_usual_jpeg, read_some
from fastvision.tools.bench.gpu_contenders import gpu_contenders
from fastvision.tools.bench.measuring import measure

_USUAL_BATCHES, _BYTES_PER_IMAGE = 8, 200 << 10  # in an epoch, for each core; larger files make it shorter
_MAX_GPU_IMAGES = 16384
_MOSTLY = 0.9


def _contenders_on(device: str) -> dict[str, Contender]:
    if device == "cpu":
        return CONTENDERS
    kind, _, number = device.partition(":")
    gpus = require("torch").cuda.device_count()
    if kind != "cuda" or (number or "0") not in map(str, range(gpus)):
        raise ValueError(f"--device {device}: use cpu, or cuda with or without a number. This machine has {gpus} GPUs.")
    return gpu_contenders(device)


def compare(
    path: str,
    recipe: str,
    core_count: int | None,
    batches: int | None,
    rounds: int,
    only: Sequence[str],
    device: str = "cpu",
    layout: Literal["auto", "classes", "flat"] = "auto",
) -> dict[str, Any]:
    """Times our loader and its peers in turns. The result is what `fastvision bench --json` prints.

    Args:
        path: The data, of which a sample is copied.
        recipe: The name of a pipeline, or the user's own as module:name.
        core_count: How many cores each loader gets; None for all.
        batches: In an epoch, for each core; None to suit the files.
        rounds: How often each is timed.
        only: If any, a peer is timed only if its name holds one of these.
        device: Where batches are delivered: "cpu", or a CUDA device.
        layout: As for `datasets.read_layout`.
    """
    share = cores.divide(1)[0]
    check_whole("--cores", core_count := share.threads if core_count is None else core_count, 1, share.threads)
    check_whole("--batches", _USUAL_BATCHES if batches is None else batches, 1)
    check_whole("--rounds", rounds, 1)
    contenders = _contenders_on(device)
    if unknown := next((part for part in only if not any(part in name for name in contenders)), None):
        raise ValueError(f"--only {unknown}: it is part of none of these names: {'; '.join(contenders)}")

    ours = next(iter(contenders))
    batch_size = contenders[ours].batch_size
    files = read_some(path, (batches or _USUAL_BATCHES) * batch_size * core_count, layout)
    usual = list(filter(is_usual_jpeg, files))
    are_jpegs = len(usual) >= _MOSTLY * len(files)
    files = usual if are_jpegs else files
    fitting = min(_USUAL_BATCHES * _BYTES_PER_IMAGE * len(files) // sum(map(len, files)), _USUAL_BATCHES)
    if device != "cpu":
        fitting = min(fitting, _MAX_GPU_IMAGES // (batch_size * core_count))
    count = (batches or max(fitting, 1)) * batch_size * core_count

    able, unable = {}, {}
    for name, contender in contenders.items():
        if name != ours and only and not any(part in name for part in only):
            continue
        if contender.recipes and recipe not in contender.recipes:
            unable[name] = "it cannot run this pipeline"
        elif contender.needs_jpeg and not are_jpegs:
            unable[name] = "it is set up for JPEG files only"
        else:
            able[name] = contender
    rates, failed = measure(able, files, recipe, list(share.cpus[:core_count]), count, rounds)
    loaders = {
        name: {"first_epoch": own.medians[0], "later_epochs": own.medians[1], "rounds": own.later}
        for name, own in rates.items()
    }
    peers = [name for name in rates if not name.startswith("fastvision")]
    ratios = {}
    for number, epoch in enumerate(("first_epoch", "later_epochs") if peers else ()):
        best = max(peers, key=lambda name: rates[name].medians[number])
        ratios[epoch] = {"fastest_peer": best, "ratio": rates[ours].medians[number] / rates[best].medians[number]}
    settings = {"recipe": recipe, "device": device, "cores": core_count, "images_in_an_epoch": count}
    return settings | {"images_per_second": loaders, "ratios": ratios, "skipped": unable | failed}
