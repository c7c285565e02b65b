import shutil

import numpy as np
import pytest
from PIL import Image

from fastvision.cli import main
from fastvision.image import geometry
from fastvision.tools.pipelines import RECIPES


@pytest.mark.parametrize("recipe", RECIPES)
def test_named_recipes_agree(command, image_folder, recipe):
    status, result = command("verify", image_folder, "--recipe", recipe, "--samples", 6)
    assert (status, result["compared"]) == (0, 6), result


IMPORTS = [
    "from torchvision import transforms as T",
    "import torchvision.transforms.v2 as T",
    "import fastvision; T = fastvision.transforms",
    "from fastvision.transforms import v2 as T",
]


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("line", IMPORTS)
def test_a_users_transform_runs_on_both_packages(command, image_folder, tmp_path, monkeypatch, line):
    (tmp_path / "presets.py").write_text(
        f"""{line}
class Preset:
    def __init__(self):
        self.steps = T.Compose([T.RandomResizedCrop(40), T.RandomVerticalFlip(), T.ToTensor(), T.Normalize([1], [4])])
    def __call__(self, image):
        return self.steps(image)
"""
    )
    (tmp_path / "mine.py").write_text("from presets import Preset\nsteps = Preset()")
    monkeypatch.chdir(tmp_path)
    assert command("verify", image_folder, "--transform", "mine:steps")[1]["identical"] == 24

    resample = geometry.resample
    monkeypatch.setattr(geometry, "resample", lambda *arguments: resample(*arguments) ^ 4)
    status, result = command("verify", image_folder, "--transform", "mine.py:steps")
    assert (status, len(result["outside_the_contract"]), result["largest_difference"]) == (3, 24, 4)


def test_differences_are_reported(command, image_folder, tmp_path, capfd):
    shutil.copytree(image_folder / "ant", tmp_path / "ant")
    shutil.copytree(image_folder / "bee", tmp_path / ".ipynb_checkpoints")
    Image.fromarray(np.full((40, 40), 999, np.uint16)).save(tmp_path / "ant" / "deep.png")
    (tmp_path / "ant" / "empty.jpg").touch()
    status, result = command("verify", tmp_path)
    assert status == 3
    assert [row["file"] for row in result["outside_the_contract"]] == [str(tmp_path / "ant" / "deep.png")]
    assert "empty.jpg" in result["failures"][0]
    assert "class ant: ours 0, torchvision's 1" in result["label_differences"]
    with pytest.raises(SystemExit, match="3"):
        main(["verify", str(tmp_path)])
    assert "Labels differ" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("recipe", "message"),
    [("trian", "Unknown recipe"), ("nowhere:x", "Cannot load nowhere"), ("math:x", "no x"), ("math:pi", "not a tra")],
)
def test_a_wrong_recipe(image_folder, recipe, message):
    with pytest.raises(SystemExit, match=message):
        main(["verify", str(image_folder), "--recipe", recipe])
