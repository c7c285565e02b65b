"""A trained run as a model to serve."""

import json
import shutil
import tempfile
from pathlib import Path

from fastvision.recipes import preprocessing
from fastvision.recipes.classifiers import load_classifier
from fastvision.recipes.formats import SAVED_MODEL_FORMATS
from fastvision.recipes.runs import Run
from fastvision.saving import locked

_UNFINISHED = ".unfinished-"


def export(run: Run, checkpoint: Path, output: Path) -> Path:
    """Saves a model with its description, and returns the folder that has them.

    Args:
        run: Has the settings and classes.
        checkpoint: Has the weights.
        output: Gets the next numbered folder, which is what TF Serving watches for.
    """
    classifier = load_classifier(run, checkpoint)
    description = {"classes": run.classes, "preprocessing": preprocessing.description(run.config)}
    if run.config.framework == "tensorflow":
        description["formats"] = SAVED_MODEL_FORMATS
    output.mkdir(parents=True, exist_ok=True)
    # A server must never see half a version.
    with locked(output, "model"), tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=output) as temporary:
        for leftover in output.glob(f"{_UNFINISHED}*"):  # of exports that were killed
            if not leftover.samefile(temporary):
                shutil.rmtree(leftover)
        unfinished = Path(temporary, "model")
        unfinished.mkdir()
        classifier.export(unfinished)
        (unfinished / "model.json").write_text(json.dumps(description, indent=1))
        versions = [int(path.name) for path in output.iterdir() if path.name.isdecimal()]
        return unfinished.rename(output / str(max(versions, default=0) + 1))


def unreadable_formats(run: Run) -> list[str]:
    """The formats that were seen in a TensorFlow run's data, and that its export cannot decode.

    Args:
        run: It has been trained.
    """
    inventory = run.inventory()
    return [name for name in inventory.formats.tolist() if name not in SAVED_MODEL_FORMATS] if inventory else []
