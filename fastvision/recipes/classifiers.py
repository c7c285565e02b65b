"""Loading a trained run's model, in whichever framework it has."""

from pathlib import Path

from fastvision.recipes.engine import import_framework
from fastvision.recipes.inference import Classifier
from fastvision.recipes.runs import Run


def load_classifier(run: Run, checkpoint: Path) -> Classifier:
    """The model of a run. This imports its framework.

    Args:
        run: Has the settings and classes.
        checkpoint: Has the weights.
    """
    import_framework(run.config.framework)
    if run.config.framework == "torch":
        from fastvision.recipes.torch_inference import TorchClassifier

        return TorchClassifier(run, checkpoint)
    from fastvision.recipes.tensorflow_inference import KerasClassifier

    return KerasClassifier(run, checkpoint)
