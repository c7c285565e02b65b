from xml.etree import ElementTree

import pytest

from fastvision.cli import main
from fastvision.tools.bench import chart
from tests.pictures import photograph

BRIEF = "--cores", "1", "--batches", "1", "--rounds", "1"


def test_a_users_transform_beside_torchvision(command, image_folder, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torchvision.transforms import *\nprint('noise')\nsteps = Compose([CenterCrop(8), ToTensor()])"
    )
    arguments = "--recipe", tmp_path / "mine.py:steps", "--chart", tmp_path / "chart.svg", "--only", "Pillow", "DALI"
    status, result = command("bench", image_folder, *BRIEF, *arguments)
    ours, theirs = (rates["later_epochs"] for rates in result["images_per_second"].values())
    assert (status, list(result["skipped"])) == (0, ["DALI, CPU"])
    assert result["ratios"]["later_epochs"] == {"fastest_peer": "torchvision, Pillow", "ratio": ours / theirs}
    assert f"{ours:,.0f}" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_png_files_leave_out_the_peers_that_cannot_read_them(tmp_path, capfd):
    (tmp_path / "a").mkdir()
    photograph(30, 30).save(tmp_path / "a" / "1.png")
    main(["bench", str(tmp_path), *BRIEF, "--only", "tf.data"])
    output = capfd.readouterr().out
    assert "| fastvision Loader" in output
    assert "tf.data: it is set up for JPEG files only" in output


@pytest.mark.parametrize(
    "wrong", ["--cores=9999", "--rounds=0", "--only=nobody", "--chart=chart.png", "--device=cuda:99", "--device=tpu"]
)
def test_a_wrong_option_is_named(image_folder, wrong):
    with pytest.raises(SystemExit, match=wrong.partition("=")[2]):
        main(["bench", str(image_folder), wrong])


def test_a_charts_text_stays_text():
    assert "<b>&" in ElementTree.fromstring(chart.bar_chart("<b>&", {"</svg>": 1})).itertext()
