import pickle
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastvision import transforms
from fastvision.datasets import ImageTable, pack
from fastvision.loaders import Loader
from tests.datasets.common import write_tree
from tests.pictures import assert_same, pillow_rgb

NAMES = ["a/001.jpg", "a/é 2.png", "b.jpg"]
CLEAN = "file,label,weight\na/001.jpg,dog,0.5\na/é 2.png,cat,1200\nb.jpg,dog,-2\n"


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path, *NAMES)


@pytest.fixture
def table(root):
    def opened(text, **options):
        (root / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return ImageTable(root / "labels.csv", **options)

    return opened


def labelled(*labels, delimiter=","):
    return "\n".join(f"{name}{delimiter}{label}" for name, label in zip(["file", *NAMES], ["y", *labels], strict=True))


SAVED = {
    "clean": CLEAN,
    "Excel's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "German": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1200", "1.200,00"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "titles": 'Image,,\n"Made on 1 May, 2024",,\n,,\n' + CLEAN,
    "empty rows and columns": "".join(f",{line},,\n,,,,\n\n" for line in CLEAN.splitlines()),
    "pandas' index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()).replace("1200", "1,200"),
    "capitals": CLEAN.replace("file,label", "File,LABEL").replace("a/001.jpg", "A/001.JPG"),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no endings": CLEAN.replace(".jpg", "").replace(".png", ""),
    "joined files": CLEAN.replace("b.jpg", "file,label,weight\nb.jpg"),
    "other numbers": CLEAN.replace("0.5", "5E-01").replace("1200", "1 200").replace("-2", "\u22122.0"),
    "a long cell": CLEAN.replace("weight", "weight,mask").replace("-2", "-2," + "1 " * 100_000),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_spreadsheets_save_it(table, root, form):
    dataset = table(SAVED[form])
    assert dataset.paths == [str(root / name) for name in NAMES]
    assert (dataset.classes, dataset.targets) == (["cat", "dog"], [1, 0, 1])
    assert table(SAVED[form], path_column="file", label_column="weight").targets == [0.5, 1200, -2]


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda data: pd.DataFrame(data, [7, 5, 3])]
)
def test_data_frames(root, make):
    frame = make({"image": NAMES, "kind": ["dog", "cat", "dog"], "legs": [4, 3, 4], "weight": [1.0, 2.0, 3.0]})
    dataset = pickle.loads(pickle.dumps(ImageTable(frame, root, label_column="kind")))
    assert [label for _, label in dataset] == [1, 0, 1]
    assert_same(dataset[1][0], pillow_rgb((root / NAMES[1]).read_bytes()))
    assert_same(ImageTable(frame, root, label_column=["legs", "kind"])[1][1], np.array([3, 0]))
    assert_same(ImageTable(frame, root, label_column=["legs", "weight"])[1][1], np.array([3, 2], np.float32))
    with pytest.raises(ValueError, match="row 1, column 'label' has no label"):
        ImageTable(make({"image": NAMES, "label": [1.0, None, 2.0]}), root)


@pytest.mark.parametrize(
    ("labels", "options", "targets", "classes"),
    [
        ("2 0 2", {}, [2, 0, 2], ["0", "1", "2"]),
        ("2.0 00 2", {}, [2, 0, 2], ["0", "1", "2"]),
        ("-1 1 1", {}, [-1, 1, 1], []),
        ("0.125 1.234 3", {}, [0.125, 1.234, 3.0], []),
        ("2 0 2", {"label_type": float}, [2.0, 0.0, 2.0], []),
        ("10 9 x", {"label_type": str}, [0, 1, 2], ["10", "9", "x"]),
        ("TRUE true True", {}, [1, 1, 1], ["false", "true"]),
        ("NA None null", {"label_type": str}, [0, 1, 2], ["NA", "None", "null"]),
        ("dog Dog dog", {"class_to_idx": {"dog": 1, "cat": 0}}, [1, 1, 1], ["cat", "dog"]),
        ("7 12 7", {"class_to_idx": {"007": 0, "012": 1}}, [0, 1, 0], ["007", "012"]),
        ("1.0 0 1", {"class_to_idx": {"0": 0, "1": 1, "2": 2}}, [1, 0, 1], ["0", "1", "2"]),
        ("9 5 9", {"class_to_idx": {5: 0, 9: 1}}, [1, 0, 1], ["5", "9"]),
        ("#FF0000 #1 #cat", {}, [1, 0, 2], ["#1", "#FF0000", "#cat"]),
        ("a b c", {"label_column": []}, [-1, -1, -1], []),
    ],
)
def test_labels(table, labels, options, targets, classes):
    dataset = table(labelled(*labels.split()), **options)
    assert (repr([label for _, label in dataset]), dataset.classes) == (repr(targets), classes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (labelled(1, "", 2), "line 3, column 'y' has no label"),
        (labelled("a", "#N/A", "b"), "line 3.*#N/A"),
        *((labelled("a", error, "b"), "line 3.*no label") for error in ("#NV", "#¡REF!", "#SPILL!", "Err:502")),
        (labelled("a", "?", "b"), "line 3.*may mean that it has no label"),
        (labelled(1, 2, "unknown"), "line 4.*'unknown'.*label_type=str"),
        (labelled("cat", "Cat", "dog"), "line 3.*'Cat'.*'cat'"),
        (labelled("cat", "cat.", "dog"), "line 3.*Spell them alike"),
        (labelled("cat", "\uff43at", "dog"), "line 3.*Spell them alike"),
        (labelled("cat", "NA", "dog"), "line 3.*no label.*label_type=str"),
        (labelled("5%", "6%", "7%"), "line 2.*'5%'.*no unit"),
        (labelled("1.234", 1, 2, delimiter=";"), "line 2.*1.234 with decimal='.' and 1234 with"),
        (labelled('"1,234"', 1, 2), "1234 with decimal='.' and 1.234 with"),
        (labelled("0,5", "0.5", "1.5", delimiter=";"), "line 2.*one decimal mark"),
        (labelled("0,5", 1, 2), "line 2 has 3 cells"),
        (labelled(10**17, 1, 2), "too large"),
        (labelled("a", '"b', "c"), "line 3.*quote"),
        (CLEAN + "Total,,1198.5", "line 5.*Total, which does not exist. 1 of 4"),
        (CLEAN.replace("a/001.jpg", "1"), "leading zeros"),
        (CLEAN.replace("b.jpg", ""), "line 4, column 'file' is empty"),
        (CLEAN.replace("b.jpg", "a"), "line 4.*does not exist"),
        ("file,label\n001.jpg,1", "as root"),
        (CLEAN.replace("label", "kind"), "Cannot tell label_column.*'kind', 'weight'"),
        (CLEAN.replace("weight", "label"), "Cannot tell label_column"),
        (CLEAN.partition("\n")[2], "no header.*path_column=0"),
        ("file\nb.jpg", r"label_column=\[\]"),
        ("file,label\n", "no rows"),
        ("\n", "empty"),
        (CLEAN.encode("cp1252"), "CSV UTF-8, or pass encoding"),
        (CLEAN.encode("utf-16"), "CSV UTF-8, or pass encoding"),
    ],
)
def test_a_message_names_the_cause(table, text, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        table(text)


def test_the_remedies_work(table, root):
    assert table(CLEAN.encode("cp1252"), encoding="cp1252").targets == [1, 0, 1]
    assert table(CLEAN.partition("\n")[2], path_column=0, label_column=1).targets == [1, 0, 1]
    assert table(labelled("1.234", 1, 2, delimiter=";"), decimal=",").targets == [1234, 1, 2]
    write_tree(root, "b.png")
    with pytest.raises(ValueError, match=r"may be .*b\.jpg or .*b\.png"):
        table("file,label\nb,1")
    with pytest.raises(ValueError, match="read it with pandas"):
        ImageTable(root / "labels.xlsx")


@pytest.mark.parametrize(
    ("text", "label_column", "targets"),
    [
        ("b.jpg;0,5\na/001.jpg;1,5", 1, [0.5, 1.5]),
        ("b.jpg,x|y|z\na/001.jpg,w", 1, [1, 0]),
        ("Foto;Tier\nb.jpg;Hund\na/001.jpg;Aal", "Tier", [1, 0]),
    ],
)
def test_paths_by_position(table, text, label_column, targets):
    assert table(text, path_column=0, label_column=label_column).targets == targets


def test_validation_keeps_the_training_labels(table):
    columns = {"label_column": ["label", "weight"]}
    known = table(CLEAN, **columns).class_to_idx
    assert table("file,label,weight\nb.jpg,dog,1.5", class_to_idx=known, **columns).targets == [[1, 1.5]]
    with pytest.raises(ValueError, match=r"line 2.*'cow', which class_to_idx lacks"):
        table("file,label,weight\nb.jpg,cow,1", class_to_idx=known, **columns)


def test_batches_and_packs(table, tmp_path):
    steps = transforms.Compose([transforms.Resize((4, 4)), transforms.ToArray()])
    several = table(CLEAN, transform=steps, label_column=["label", "weight"])
    images, labels = next(iter(Loader(several, 3)))
    assert (images.shape, labels.tolist()) == ((3, 4, 4, 3), [[1, 0.5], [0, 1200], [1, -2]])
    assert pack(several, tmp_path / "several").targets == several.targets
    assert pack(table(CLEAN), tmp_path / "one").class_to_idx == {"cat": 0, "dog": 1}
