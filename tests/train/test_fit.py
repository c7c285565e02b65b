import copy
import os

import pytest
import pytorch_lightning as pl
import torch

from fastvision.loaders import Loader
from fastvision.train import fit
from tests.loaders.common import training_set
from tests.scripts import run

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


class Linear(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3 * 32 * 32, 3)

    def training_step(self, batch):
        self.log("cpus", float(len(os.sched_getaffinity(0))))
        return torch.nn.functional.cross_entropy(self.layer(batch[0].flatten(1)), batch[1])

    def validation_step(self, batch):
        self.log("mean", batch.float().mean(), sync_dist=True, batch_size=len(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


@pytest.mark.filterwarnings("ignore:num_processes")
@pytest.mark.parametrize("processes", [2, 4])
def test_ranks_end_with_the_weights_and_metrics_of_one_process(image_folder, processes):
    start = Linear()
    alone, together = copy.deepcopy(start), copy.deepcopy(start)
    fit(alone, Loader(training_set(image_folder), 8, True, seed=1), max_epochs=2, **QUIET)
    loader = Loader(training_set(image_folder), 8 // processes, True, seed=1)
    result = fit(together, loader, Loader(range(21), 3), num_processes=processes, max_epochs=2, **QUIET)

    assert (alone.layer.weight - start.layer.weight).abs().max() > 1e-3
    torch.testing.assert_close(together.state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
    assert [(epoch["epoch"], epoch["mean"]) for epoch in result.history] == [
        (0, pytest.approx(10)),
        (1, pytest.approx(10)),
    ]
    assert result.history[0]["cpus"] <= max(len(os.sched_getaffinity(0)) // processes, 1)


def test_an_unguarded_script_with_more_processes_than_cores(image_folder, tmp_path):
    code = """
        import os, sys, torch, pytorch_lightning as pl, fastvision
        from fastvision import transforms as T

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print("the script ran")

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.bias = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                return (self.bias - batch[0].mean()) ** 2

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.4)

        steps = T.Compose([T.CenterCrop(8), T.ToTensor(), lambda x: x + 5])
        dataset = fastvision.datasets.ImageFolder(sys.argv[1], steps)
        model = Model()
        result = fastvision.train.fit(model, fastvision.loaders.Loader(dataset, 2, True), num_processes=2, max_epochs=1)
        assert 5 < model.bias < 6
        assert torch.load(result.checkpoint_path)["state_dict"]["bias"] == model.bias
    """
    output = run(code, tmp_path, image_folder)
    assert output.count("the script ran") == 1
    assert output.count("processes share them") == 1


def test_bad_arguments():
    with pytest.raises(ValueError, match="num_processes=0"):
        fit(Linear(), [], num_processes=0)
    with pytest.raises(TypeError, match="str"):
        fit("model", [])
