"""One recipe on a user's files, through every loader that can run it."""

from collections.abc import Sequence
from typing import Any

from fastvision import cores
from fastvision.checks import check_whole
from fastvision.tools.bench.contenders import BATCH, CONTENDERS
from fastvision.tools.bench.files import is_usual_jpeg, read_some
from fastvision.tools.bench.measuring import measure

OURS = next(iter(CONTENDERS))

_USUAL_BATCHES, _BYTES_FOR_A_CORE = 8, 100 << 20  # in an epoch
_MOSTLY = 0.9


def compare(
    path: str, recipe: str, core_count: int | None, batches: int | None, rounds: int, only: Sequence[str]
) -> dict[str, Any]:
    share = cores.divide(1)[0]
    check_whole("--cores", core_count := share.threads if core_count is None else core_count, 1, share.threads)
    check_whole("--batches", _USUAL_BATCHES if batches is None else batches, 1)
    check_whole("--rounds", rounds, 1)
    if unknown := next((part for part in only if not any(part in name for name in CONTENDERS)), None):
        raise ValueError(f"--only {unknown}: it is part of none of these names: {'; '.join(CONTENDERS)}")

    files = read_some(path, (batches or _USUAL_BATCHES) * BATCH * core_count)
    usual = list(filter(is_usual_jpeg, files))
    are_jpegs = len(usual) >= _MOSTLY * len(files)
    files = usual if are_jpegs else files
    fitting = _BYTES_FOR_A_CORE * len(files) // (sum(map(len, files)) * BATCH)
    count = (batches or min(max(fitting, 1), _USUAL_BATCHES)) * BATCH * core_count

    able, unable = {}, {}
    for name, contender in CONTENDERS.items():
        if name != OURS and only and not any(part in name for part in only):
            continue
        if contender.recipes and recipe not in contender.recipes:
            unable[name] = "it cannot run this recipe"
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
        ratios[epoch] = {"fastest_peer": best, "ratio": rates[OURS].medians[number] / rates[best].medians[number]}
    settings = {"recipe": recipe, "cores": core_count, "images_in_an_epoch": count}
    return settings | {"images_per_second": loaders, "ratios": ratios, "skipped": unable | failed}
