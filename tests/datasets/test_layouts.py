import os
import pickle
import warnings

import pytest

from fastvision import transforms
from fastvision.datasets import AmbiguousLayoutError, ImageFiles, ImageFolder, pack, read_layout
from fastvision.loaders import Loader
from tests.datasets.common import write_tar, write_tree
from tests.pictures import assert_same, encoded, noise, pillow_rgb

COLOURS = ["blue", "red"]


def described(root, *arguments):
    """Each split's classes, or else its kind."""
    splits = read_layout(root, *arguments).splits
    return {name: split.open().classes if split.kind == "classes" else split.kind for name, split in splits.items()}


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        ("train,valid,test", "train val test"),
        ("Train,Val", "train val"),
        ("TRAIN,TEST", "train test"),
        ("training,validation", "train val"),
        ("Training,Testing", "train test"),
        ("seg_train/seg_train,seg_test/seg_test", "train test"),
        ("training_set,test_set", "train test"),
        ("TrainData,ValData", "train val"),
        ("trainset,testset", "train test"),
        ("train2017,val2017", "train val"),
        ("1_train,2_val,3_test", "train val test"),
        ("Training Images,eval", "train val"),
        ("archive/data/train,archive/data/dev", "train val"),
        ("val,test", "val test"),
        ("train", "train"),
        ("flower_photos", "all"),
        ("a/b/c", "all"),
        ("images", "all"),
        (".", "all"),
    ],
)
def test_splits_and_wrappers_are_not_classes(tmp_path, folders, names):
    clutter = ["README.txt", "__MACOSX/train/._1.jpg", ".ipynb_checkpoints/1.jpg"]
    write_tree(tmp_path, *(f"{folder}/{{blue,red}}/1.jpg" for folder in folders.split(",")), *clutter)
    with warnings.catch_warnings(action="ignore"):
        assert list(described(tmp_path).items()) == [(name, COLOURS) for name in names.split()]


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("{bus,car,train}/1.jpg", {"all": ["bus", "car", "train"]}),
        ("{valid,invalid}/1.jpg", {"all": ["invalid", "valid"]}),
        ("{bullet_train,test_tube}/1.jpg", {"all": ["bullet_train", "test_tube"]}),
        ("{train,val}/{car,train}/1.jpg", {"train": ["car", "train"], "val": ["car", "train"]}),
        ("train/{car,train}/1.jpg val/train/1.jpg", {"train": ["car", "train"], "val": ["train"]}),
        ("{blue,red}/images/1.jpg", {"all": COLOURS}),
        ("blue/{navy,sky}/1.jpg red/{brick,rose}/1.jpg", {"all": COLOURS}),
        ("blue/{1,a/1,b/1}.jpg red/1.jpg", {"all": COLOURS}),
        ("images/{blue,red}/1.jpg meta/train.txt", {"all": COLOURS}),
        ("{blue,red}/1.jpg all.tar", {"all": COLOURS}),
        ("blue/1.jpg", {"all": ["blue"]}),
        ("wrapper/blue/1.jpg", {"all": ["blue"]}),
        ("train/{blue,red}/1.jpg val/red/{a,b}/1.jpg", {"train": COLOURS, "val": ["red"]}),
        ("{1,2}.jpg", {"all": "flat"}),
        ("{1,2,old/3}.jpg", {"all": "flat"}),
        ("images/1.jpg labels/1.txt", {"all": "flat"}),
        ("{train,test}/1.jpg train.csv", {"train": "flat", "test": "flat"}),
        ("{train/train,test1/test1}/1.jpg", {"train": "flat", "test": "flat"}),
        ("{train,test}_images/1.jpg", {"train": "flat", "test": "flat"}),
        ("train/{blue,red}/1.jpg test/1.jpg", {"train": COLOURS, "test": "flat"}),
        ("train/{blue,red}/1.jpg test/unknown/1.jpg", {"train": COLOURS, "test": "flat"}),
        ("train/{blue,red}/1.jpg val/images/1.jpg", {"train": COLOURS, "val": "flat"}),
        ("{Images,Masks}/1.png", {"all": "masks"}),
        ("data/{train,val}/{images,masks}/1.png", {"train": "masks", "val": "masks"}),
        ("{train-{0,1}-of-2,validation-0-of-1} labels.txt", {"train": "tfrecord", "val": "tfrecord"}),
        ("data/{train,test}.tfrecord", {"train": "tfrecord", "test": "tfrecord"}),
        ("{train,val}/{0,1}.tar", {"train": "tar", "val": "tar"}),
    ],
)
def test_layouts(tmp_path, tree, expected):
    with warnings.catch_warnings(action="error"):
        assert described(write_tree(tmp_path, *tree.split())) == expected


@pytest.mark.parametrize(
    ("tree", "doubt"),
    [
        ("{fold1,fold2}/{blue,red}/1.jpg", "same names, blue, red"),
        ("{entrainement,essai}/{blue,red}/1.jpg", "same names, blue, red"),
        ("{blue,red}/{train,val}/1.jpg", "same names, train, val"),
        ("{blue,red,copy/blue,copy/red}/1.jpg", "copy looks like a dataset"),
        ("{photos/blue,photos/red,examples}/1.jpg", "photos looks like a dataset"),
        ("{train/steam,train/diesel,car/van,car/cab}/1.jpg", "train may be a split"),
        ("{Raw/{Blue,Red},augmented/{blue,red}}/1.jpg", "same names, blue, red"),
        ("{one/one,two/two}/{blue,red}/1.jpg", "same names, blue, red"),
        ("{{entrenar,validar}/{blue,red},prueba,nuevas}/1.jpg", "same names, blue, red"),
        ("{Plants/Plants/{train,valid}/{blue,red},test/test,other}/1.jpg", "Plants looks like a dataset"),
        ("{pets/{cat,dog}/{a..f},pets,assets,figures}/1.jpg", "pets looks like a dataset"),
        ("{train_v2,test-jpg}/1.jpg", "test-jpg, train_v2 may be splits"),
        ("{blue,red,.Trash-1000/files}/1.jpg", "Trash-1000 is hidden"),
        ("{images,annotations}/1.png", "images does not sound like one"),
    ],
)
def test_what_is_ambiguous_says_how_to_settle_it(tmp_path, tree, doubt):
    write_tree(tmp_path, tree)
    with pytest.raises(AmbiguousLayoutError, match=f"{doubt}.*--layout classes"):
        read_layout(tmp_path)
    assert described(tmp_path, "classes") == {"all": sorted(os.listdir(tmp_path))}
    assert len(read_layout(tmp_path, "flat").training.open()) == len(list(tmp_path.rglob("1.*")))


def test_settling_the_classes_keeps_the_splits(tmp_path):
    write_tree(tmp_path, "{train,val}/{blue,red}/{day,night}/1.jpg")
    with pytest.raises(AmbiguousLayoutError, match="day, night"):
        read_layout(tmp_path)
    assert described(tmp_path, "classes") == {"train": COLOURS, "val": COLOURS}


def test_two_folders_for_one_split(tmp_path):
    with pytest.raises(AmbiguousLayoutError, match="train, train_extra could be the train split"):
        read_layout(write_tree(tmp_path, "{train,train_extra,val}/{blue,red}/1.jpg"))


def test_what_is_left_out_is_named(tmp_path):
    write_tree(tmp_path, "seg_{train,test}/{blue,red}/1.jpg", "seg_pred/1.jpg", "seg_train/cover.png")
    with pytest.warns(UserWarning, match=r"seg_pred, .*cover\.png"):
        layout = read_layout(tmp_path)
    assert layout.left_out == (f"{tmp_path}/seg_pred", f"{tmp_path}/seg_train/cover.png")
    assert (layout.training.name, layout.validation.name) == ("train", "test")


def test_validation_has_labels(tmp_path):
    write_tree(tmp_path / "data", "train/{blue,red}/1.jpg", "test/1.jpg")
    for name, split in read_layout(tmp_path / "data").splits.items():
        pack(split.open(), tmp_path / "packs" / f"{name}.pack")
    for folder in ("data", "packs"):
        layout = read_layout(tmp_path / folder)
        assert (list(layout.splits), layout.training.open().classes) == (["train", "test"], COLOURS)
        assert layout.validation is None


def test_shards_are_divided_and_counted(tmp_path):
    for name, label in (("set-train-0", b"1"), ("set-train-1", b"2"), ("set-val-0", b"3")):
        write_tar(tmp_path / f"{name}.tar", [("a.jpg", encoded(noise(4, 4))), ("a.cls", label)])
    assert [split.open().targets for split in read_layout(tmp_path).splits.values()] == [[1, 2], [3]]
    assert read_layout(tmp_path / "set-train-*.tar").training.open().targets == [1, 2]
    with pytest.raises(FileNotFoundError, match="1 of 2"):
        read_layout(write_tree(tmp_path / "part", "train-0-of-2", "val-0-of-1"))


def test_a_download_that_is_still_zipped(tmp_path):
    with pytest.raises(ValueError, match=r"archive\.zip is a compressed archive\. Unpack it"):
        read_layout(write_tree(tmp_path, "archive.zip") / "archive.zip")


def test_no_data_and_links_that_loop(tmp_path):
    write_tree(tmp_path, "notes/a.txt")
    (tmp_path / "notes" / "up").symlink_to("..")
    (tmp_path / "itself").symlink_to("itself")
    with pytest.raises(FileNotFoundError, match="no image, shard or pack"):
        read_layout(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        read_layout(tmp_path / "nowhere")


def test_image_files_of_a_folder(tmp_path):
    names = ["b.JPG", "z.gif", "a/é.png", "a/b/c.jpg"]
    write_tree(tmp_path, *names, "notes.txt", "._b.JPG", ".ipynb_checkpoints/b.jpg")
    dataset = pickle.loads(pickle.dumps(ImageFiles(tmp_path)))
    assert dataset.paths == [path for _, path in dataset] == [str(tmp_path / name) for name in names]
    assert_same(dataset[-1][0], pillow_rgb((tmp_path / names[-1]).read_bytes()))


def test_image_files_of_a_list_keep_its_order(image_folder, tmp_path):
    (tmp_path / "no ending").write_bytes(encoded(noise(4, 4)))
    paths = [path for path, _ in ImageFolder(image_folder).samples]
    given = iter([paths[-1], tmp_path / "no ending", image_folder / "ant", "missing.jpg"])
    dataset = ImageFiles(given, transforms.Compose([transforms.Resize((5, 5)), transforms.ToArray()]))
    assert dataset.paths == [paths[-1], str(tmp_path / "no ending"), *paths[:8], "missing.jpg"]
    images, names = next(iter(Loader(ImageFiles(paths[:3], dataset.transform), 3)))
    assert (images.shape, list(names)) == ((3, 5, 5, 3), paths[:3])
    assert ImageFiles(paths[0]).paths == paths[:1]
    with pytest.raises(OSError, match=r"missing\.jpg"):
        dataset[-1]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [([], FileNotFoundError, "no image"), ("nowhere", FileNotFoundError, "nowhere"), ([1.5], TypeError, "1.5")],
)
def test_image_files_that_are_none(given, error, message):
    with pytest.raises(error, match=message):
        ImageFiles(given)
