import io
import json
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from fastvision import transforms
from fastvision.cli import main
from fastvision.datasets import ImageFolder, PackedDataset, TarDataset, TFRecordDataset, pack, packed, packing
from tests.datasets.common import assert_same_samples, flip_byte, write_tree
from tests.pictures import assert_same, encoded, noise, photograph
from tests.scripts import start


def test_a_pack_keeps_the_bytes_labels_and_classes(image_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 100_000)
    source = ImageFolder(image_folder, transforms.CenterCrop(9), lambda label: -label)
    pack(source, tmp_path / "pack")
    assert source[0][0].size == (9, 9)
    dataset = pickle.loads(pickle.dumps(PackedDataset(tmp_path / "pack")))
    assert (dataset.classes, dataset.class_to_idx, dataset.targets) == (
        source.classes,
        source.class_to_idx,
        source.targets,
    )
    assert [image.file[0] for image, _ in dataset] == [Path(path).read_bytes() for path, _ in source.samples]
    assert len(list(tmp_path.glob("pack/*.tfrecord"))) > 3
    assert TFRecordDataset(tmp_path / "pack", label_key="label").targets == source.targets

    monkeypatch.setattr("fastvision.image.arena.shared_arena", None)  # the index is the pack's own
    crops = [image for image, _ in PackedDataset(tmp_path / "pack", source.transform)]
    monkeypatch.undo()
    assert crops == [image for image, _ in source]


def test_version_1_still_opens():
    dataset = PackedDataset(Path(__file__).parent / "pack-version-1")
    assert (dataset.classes, dataset.targets) == (["a", "b"], [0, 1])
    for image, _ in dataset:
        assert_same(image.crop((20, 30, 50, 45)), np.asarray(Image.open(io.BytesIO(image.file[0])))[30:45, 20:50])


def test_other_datasets(image_folder, tars, tmp_path):
    theirs = torchvision.datasets.ImageFolder(image_folder, torchvision.transforms.ToTensor())
    joined = torch.utils.data.Subset(theirs, [5, 20]) + theirs
    dataset = pack(joined, tmp_path / "joined")
    assert (dataset.classes, dataset[1][0].file[0]) == (theirs.classes, Path(theirs.samples[20][0]).read_bytes())
    assert pack(TarDataset(tars, label_key="json"), tmp_path / "json")[3][1] == {"number": 3}
    masks = [Image.fromarray(np.full((9, 9), 70_000, np.int32)), noise(9, 9).quantize(4)]
    pairs = [(noise(9, 9), masks[0]), (noise(9, 9).convert("L"), masks[1]), (noise(9, 9), 4)]
    assert_same_samples(pack(pairs, tmp_path / "pairs"), pairs)


def test_re_encoding(tmp_path):
    mask = photograph(400, 200).quantize(5)
    dataset = pack([(photograph(400, 200), mask), (photograph(40, 90), 1)], tmp_path / "pack", max_side=100)
    assert np.abs(np.asarray(dataset[0][0]) - np.asarray(photograph(400, 200).resize((100, 50)), float)).mean() < 6
    assert_same(dataset[0][1], mask.resize((100, 50), 0))
    assert_same(dataset[1][0], photograph(40, 90))
    assert pack([(photograph(40, 90), 1)], tmp_path / "low", quality=10)[0][0].file[0] == encoded(
        photograph(40, 90), quality=10
    )
    with pytest.raises(ValueError, match="boxes"):
        pack([(photograph(400, 200), {"boxes": [1, 2, 3, 4]})], tmp_path / "boxes", max_side=100)
    with pytest.raises(ValueError, match="quality=0"):
        pack(dataset, tmp_path / "other", quality=0)


@pytest.mark.parametrize("max_side", [None, 30])
def test_the_orientation_switch_travels(tmp_path, max_side):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    photograph(60, 20).save(tmp_path / "a" / "1.jpg", exif=exif)
    source = ImageFolder(tmp_path, apply_exif_orientation=True)
    width, height = pack(source, tmp_path / "pack", max_side=max_side)[0][0].size
    assert (source[0][0].size, height) == ((20, 60), 3 * width)
    assert PackedDataset(tmp_path / "pack", apply_exif_orientation=False)[0][0].size == (height, width)


@pytest.mark.parametrize("pattern", ["*.tfrecord", "*.npy", "pack.json"])
@pytest.mark.parametrize("damage", [lambda path: flip_byte(path, -30), lambda path: os.truncate(path, 99), os.remove])
def test_damage_is_noticed(image_folder, tmp_path, pattern, damage):
    pack(ImageFolder(image_folder), tmp_path)
    path = next(tmp_path.glob(pattern))
    damage(path)
    with pytest.raises(OSError, match=path.name):
        list(PackedDataset(tmp_path))


@pytest.mark.parametrize(
    "change", [{"labels": "yes"}, {"classes": None}, {"shards": []}, {"table": 1}, {"shards": [{"samples": 99}]}]
)
def test_a_wrong_manifest_with_the_right_checksum(tmp_path, change):
    pack([(noise(4, 4), 0)], tmp_path)
    manifest = json.loads((tmp_path / "pack.json").read_text())
    shards = [manifest["shards"][0] | shard for shard in change.get("shards", [{}])]
    manifest |= change | {"shards": shards}
    (tmp_path / "pack.json").write_text(json.dumps(manifest | {"checksum": packed.manifest_checksum(manifest)}))
    with pytest.raises(OSError, match=tmp_path.name):
        PackedDataset(tmp_path)


def test_a_newer_version_says_so(tmp_path):
    (tmp_path / "pack.json").write_text(json.dumps({"format": "fastvision pack", "version": 99}))
    with pytest.raises(OSError, match="Upgrade"):
        PackedDataset(tmp_path)


def test_nothing_is_replaced_unasked(image_folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        pack(ImageFolder(image_folder), tmp_path, overwrite=True)
    old = pack(ImageFolder(image_folder), tmp_path / "pack")
    (tmp_path / "pack" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite"):
        pack(old, tmp_path / "pack")
    assert pack(old, tmp_path / "pack", max_side=20, overwrite=True)[0][0].height == 20
    assert sorted(path.suffix for path in (tmp_path / "pack").iterdir()) == [".json", ".npy", ".tfrecord", ".txt"]


@pytest.mark.parametrize("ending", ["killed", "disk full", "bad file"])
def test_a_write_that_fails_leaves_the_old_pack_or_none(image_folder, tmp_path, ending):
    code = """
        import os, resource, signal, sys
        from fastvision.datasets import ImageFolder, pack

        class Failing(ImageFolder):
            def __getitem__(self, index):
                if index == 20 and sys.argv[3] == "killed":
                    os.kill(os.getpid(), signal.SIGKILL)
                return super().__getitem__(index)

        dataset = Failing(sys.argv[1])
        if sys.argv[3] == "disk full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        if sys.argv[3] == "bad file":
            dataset.samples[20] = sys.argv[0], 0
        pack(dataset, sys.argv[2], overwrite=True)
    """
    old = [(noise(9, 9), 7)]
    pack(old, tmp_path / "old")
    for name in ("old", "new"):
        process = start(code, tmp_path, image_folder, tmp_path / name, ending, environment={"FASTVISION_INDEX_MB": "0"})
        output = process.communicate()[0]
        assert (
            process.returncode == -signal.SIGKILL
            if ending == "killed"
            else "While packing" in output or "too large" in output
        )
    assert_same_samples(PackedDataset(tmp_path / "old"), old)
    with pytest.raises(FileNotFoundError, match="no pack"):
        PackedDataset(tmp_path / "new")
    assert (tmp_path / "new").exists() == (ending == "killed")
    pack(old, tmp_path / "new")
    assert len(list((tmp_path / "new").iterdir())) == 3


def test_the_command(image_folder, tars, tfrecords, tmp_path, capsys):
    for number, source in enumerate((image_folder, tars, tfrecords, tmp_path / "0")):
        main(["pack", str(source), str(tmp_path / str(number))])
        assert "Packed 24 images" in capsys.readouterr().out
        assert_same_samples(PackedDataset(tmp_path / str(number)), ImageFolder(image_folder))
    with pytest.raises(SystemExit, match="fastvision pack: nowhere is not"):
        main(["pack", "nowhere", str(tmp_path / "other")])


def test_the_command_packs_each_split_with_the_training_classes(tmp_path):
    write_tree(tmp_path / "data", "train/{blue,red}/1.jpg", "valid/red/1.jpg", "test/1.jpg")
    arguments = ["pack", str(tmp_path / "data"), str(tmp_path / "out")]
    main(arguments)
    packs = {folder.name: PackedDataset(folder) for folder in (tmp_path / "out").iterdir()}
    assert {name: (own.classes, own.targets) for name, own in packs.items()} == {
        "train": (["blue", "red"], [0, 1]),
        "val": (["blue", "red"], [1]),
        "test": ([], [str(tmp_path / "data/test/1.jpg")]),
    }
    with pytest.raises(SystemExit, match="already has"):
        main(arguments)
    (tmp_path / "data/test/1.jpg").unlink()
    with pytest.raises(SystemExit, match="test is a pack that would be mixed up"):
        main([*arguments, "--overwrite"])
