import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fastvision import transforms
from fastvision.cli import main
from fastvision.image import geometry, gpu
from fastvision.tools.pipelines import RECIPES
from tests.pictures import photograph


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

    compute = geometry.Resize.compute
    monkeypatch.setattr(geometry.Resize, "compute", lambda *arguments: compute(*arguments) ^ 4)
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


def test_another_sequence_of_draws_is_reported_even_if_the_pixels_agree(command, image_folder, monkeypatch):
    crop = transforms.CenterCrop.forward
    monkeypatch.setattr(transforms.CenterCrop, "forward", lambda *args: [torch.rand(1), crop(*args)][1])
    status, result = command("verify", image_folder, "--recipe", "validation", "--samples", 3)
    assert (status, result["identical"], len(result["draw_differences"])) == (3, 3, 3)


def test_a_flat_folder_of_phone_photographs_with_several_views(command, tmp_path, monkeypatch):
    tags = Image.Exif()
    tags[274] = 6
    (tmp_path / "photos").mkdir()
    photograph(90, 60).save(tmp_path / "photos" / "a.jpg", exif=tags)
    (tmp_path / "views.py").write_text(
        """from fastvision import transforms as T
def upright_only(image):
    assert image.size == (60, 90)
    return image
steps = T.Compose([upright_only, T.MultiView([T.RandomCrop(9), T.RandomCrop(20)])])"""
    )
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    arguments = "verify", tmp_path / "photos", "--transform", f"{tmp_path}/views.py:steps"
    status, result = command(*arguments, "--apply-exif-orientation")
    assert (status, result["identical"]) == (0, 1)
    assert "AssertionError" in command(*arguments)[1]["failures"][0]


@pytest.mark.parametrize("recipe", ["randaugment", "simclr"])
def test_a_device_is_compared_with_the_cpu(command, image_folder, recipe, monkeypatch):
    """On "cpu" the GPU's kernels run as loops."""
    arguments = "verify", image_folder, "--recipe", recipe, "--samples", 3, "--device", "cpu"
    status, result = command(*arguments)
    assert (status, result["rendered_on_device"]) == (0, 3), result
    render = gpu.Renderer.render_now
    monkeypatch.setattr(gpu.Renderer, "render_now", lambda *args: [tensor + 1e-3 for tensor in render(*args)])
    status, result = command(*arguments)
    assert (status, len(result["device_differences"])) == (3, 3)
