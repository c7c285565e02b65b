import os
import pickle
import shutil
import time

import pytest
import torch
import torchvision

import fastvision
from fastvision.datasets import DatasetFolder, ImageFolder, walking
from fastvision.image.arena import shared_arena
from tests.pictures import MEAN, STD, assert_same, photograph


def validation(transforms):
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return transforms.Compose(steps)


@pytest.fixture
def own_folder(image_folder, tmp_path):
    return shutil.copytree(image_folder, tmp_path / "images")


@pytest.mark.parametrize("transforms", [fastvision.transforms, torchvision.transforms])
def test_samples_are_torchvisions(image_folder, transforms):
    ours = ImageFolder(image_folder, validation(transforms), lambda label: -label)
    theirs = torchvision.datasets.ImageFolder(image_folder, validation(torchvision.transforms), lambda label: -label)
    for (image, label), (expected_image, expected_label) in zip(ours, theirs, strict=True):
        assert_same(image, expected_image)
        assert label == expected_label


def test_the_listing_is_torchvisions(own_folder):
    for name in ("ant/a/z.PNG", "ant/a b/é.jpeg", "ant/a/b/1.webp", "ant/a.jpg", "bee/notes.txt", "Zoo/.x.jpg"):
        (own_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (own_folder / name).touch()
    (own_folder / "cat" / "linked").symlink_to(own_folder / "ant" / "a")
    (own_folder / "cat" / os.fsdecode(b"latin-\xe9.jpg")).touch()
    for options in ({}, {"is_valid_file": lambda path: "a" in os.path.basename(path), "allow_empty": True}):
        ours, theirs = ImageFolder(own_folder, **options), torchvision.datasets.ImageFolder(own_folder, **options)
        for name in ("targets", "samples", "imgs", "classes", "class_to_idx", "root", "extensions"):
            assert getattr(ours, name) == getattr(theirs, name)


def test_clutter_does_not_shift_labels(image_folder, own_folder):
    for name in ("__MACOSX/ant/._00.jpg", ".ipynb_checkpoints/a.jpg", "ant/._00.jpg", "bee/.ipynb_checkpoints/a.jpg"):
        (own_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (own_folder / name).touch()
    (own_folder / "ant" / "loop").symlink_to(own_folder / "ant")
    with pytest.warns(UserWarning, match="__MACOSX") as caught:
        assert ImageFolder(own_folder).targets == ImageFolder(image_folder).targets
    assert len(caught) == 1


def test_samples_can_be_changed_or_replaced(image_folder):
    dataset = ImageFolder(image_folder)
    dataset.samples[0] = dataset.samples[-1]
    assert dataset[0] == dataset[-1]
    dataset.samples = [sample for sample in dataset.samples if sample[1] == 1]
    assert [label for _, label in pickle.loads(pickle.dumps(dataset))] == [1] * 8


def test_subclasses_can_find_their_own_classes_and_files(image_folder):
    class Bees(ImageFolder):
        def find_classes(self, directory):
            return ["bee"], {"bee": 7}

        @staticmethod
        def make_dataset(directory, class_to_idx, **options):
            return ImageFolder.make_dataset(directory, class_to_idx, **options)[:3]

    assert Bees(image_folder).targets == [7, 7, 7]
    assert DatasetFolder(image_folder, os.path.basename, (".jpg",))[0] == ("00.jpg", 0)


@pytest.mark.parametrize("transform", [None, fastvision.transforms.CenterCrop(8), lambda image: {"views": [image]}])
def test_a_damaged_file_raises_in_getitem_with_its_name(own_folder, transform):
    path = own_folder / "ant" / "00.jpg"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(OSError, match=r"ant/00\.jpg"):
        ImageFolder(own_folder, transform)[0]


def test_wrong_folders_say_what_is_expected(own_folder):
    with pytest.raises(FileNotFoundError, match="folder of its own"):
        ImageFolder(own_folder / "ant")
    (own_folder / "dog").mkdir()
    with pytest.raises(FileNotFoundError, match=r"dog.*allow_empty"):
        ImageFolder(own_folder)


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_dataloader_workers_share_their_index(tmp_path, start_method):
    (tmp_path / "new").mkdir()
    for number in range(4):
        photograph(300, 200, number).save(tmp_path / "new" / f"{number}.jpg", comment=start_method)
    dataset = ImageFolder(tmp_path, validation(fastvision.transforms))
    before = shared_arena().used_bytes
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=start_method)
    images = torch.cat([images for images, _ in loader])
    after = shared_arena().used_bytes
    assert after > before
    assert_same(images, torch.stack([image for image, _ in dataset]))
    assert shared_arena().used_bytes == after


def test_a_class_map_keeps_the_labels_of_a_folder_that_lacks_a_class(image_folder, own_folder):
    shutil.rmtree(own_folder / "ant")
    training = ImageFolder(image_folder)
    dataset = ImageFolder(own_folder, class_to_idx=training.class_to_idx)
    assert (dataset.classes, dataset.targets) == (training.classes, training.targets[8:])
    with pytest.raises(ValueError, match="lacks cat"):
        ImageFolder(own_folder, class_to_idx={"bee": 0})


def test_links_that_loop(image_folder, own_folder):
    (own_folder / "ant" / "up").symlink_to("..")
    (own_folder / "bee" / "itself").symlink_to("itself")
    assert ImageFolder(own_folder).targets == ImageFolder(image_folder).targets


@pytest.mark.parametrize("settled", [False, True])
def test_a_cached_listing_notices_changes(own_folder, tmp_path, monkeypatch, settled):
    def check():
        assert ImageFolder(own_folder, listing_cache=tmp_path / "listing").samples == ImageFolder(own_folder).samples

    monkeypatch.setattr(walking, "_SETTLING_NS", 0 if settled else 10**12)
    check()
    with monkeypatch.context() as patch:
        listed, entries = [], walking._entries
        patch.setattr(walking, "_entries", lambda folder: listed.append(folder) or entries(folder))
        assert len(ImageFolder(own_folder, listing_cache=tmp_path / "listing")) == 24
        assert len(listed) == (0 if settled else 3)
    for change in (
        lambda: (own_folder / "ant" / "00.jpg").rename(own_folder / "ant" / os.fsdecode(b"\xe9.jpg")),
        lambda: shutil.copytree(own_folder / "bee", own_folder / "cat" / "more"),
        lambda: (own_folder / "cat" / "more" / "01.jpg").unlink(),
        lambda: os.truncate(tmp_path / "listing", 50),
    ):
        time.sleep(0.02)  # past a tick of the file system's clock
        change()
        check()


def test_a_cached_listing_replaces_no_other_file(image_folder, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.warns(UserWarning, match="notes.*another kind"):
        assert len(ImageFolder(image_folder, listing_cache=tmp_path / "notes")) == 24
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("name", ["apply_transforms", "_transformed"])
def test_a_dataset_of_the_users_applies_its_transforms(name):
    dataset = fastvision.datasets.VisionDataset(transform=lambda image: image.size, target_transform=str)
    assert getattr(dataset, name)(photograph(30, 20), 7) == ((30, 20), "7")
