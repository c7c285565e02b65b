import os

import pytest

from tests.pictures import photograph

os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1"
)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", GLOO_SOCKET_IFNAME="lo", TF_CPP_MIN_LOG_LEVEL="2", no_proxy="127.0.0.1"
)
for variable in (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "TF_CONFIG",
    "SLURM_PROCID",
    "FASTVISION_LOADER_THREADS",
):
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTVISION_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    """24 JPEG files of different sizes and samplings in 3 classes. Do not modify it."""
    root = tmp_path_factory.mktemp("images")
    for number in range(24):
        folder = root / ("ant", "bee", "cat")[number % 3]
        folder.mkdir(exist_ok=True)
        image = photograph(200 + 13 * number, 330 - 7 * number, seed=number)
        image.save(folder / f"{number:02}.jpg", quality=90, subsampling=number // 3 % 3)
    return root
