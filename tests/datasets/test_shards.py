import gzip
import os
import pickle
import shutil
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

from fastvision import transforms
from fastvision.datasets import ImageFolder, TarDataset, TFRecordDataset, records
from tests.datasets.common import assert_same_samples, flip_byte, write_tar
from tests.pictures import encoded, photograph
from tests.scripts import run

JPEG = encoded(photograph(30, 20))


def test_tfrecords_are_the_folder(image_folder, tfrecords):
    for shards in (
        tfrecords,
        f"{tfrecords}/train-*",
        sorted(tfrecords.iterdir()),
        f"{tfrecords}/train-{{00000..00002}}-of-00003",
    ):
        dataset = pickle.loads(pickle.dumps(TFRecordDataset(shards)))
        assert_same_samples(dataset, ImageFolder(image_folder))
    assert dataset.targets == ImageFolder(image_folder).targets
    with pytest.raises(IndexError):
        dataset[24]


@pytest.mark.slow
def test_records_that_tensorflow_wrote(image_folder, tfrecords, tmp_path):
    code = """
        import pathlib, sys
        import tensorflow as tf

        paths = sorted(pathlib.Path(sys.argv[1]).glob("*/*"))
        for shard, part in enumerate((paths[:10], [], paths[10:])):
            with tf.io.TFRecordWriter(f"{sys.argv[2]}/train-{shard:05}-of-00003") as writer:
                for path in part:
                    example, label = tf.train.Example(), "abc".index(path.parent.name[0])
                    features = example.features.feature
                    features["image/encoded"].bytes_list.value.append(path.read_bytes())
                    features["image/class/label"].int64_list.value.append(label + 1)
                    features["label"].int64_list.value.append(label)
                    features["image/class/text"].bytes_list.value.append(path.parent.name.encode())
                    features["box"].float_list.value.extend([0.25, 0.5])
                    writer.write(example.SerializeToString())
    """
    run(code, tmp_path, image_folder, tmp_path)
    for key in ("image/class/label", "label", "image/class/text", "box"):
        assert_same_samples(TFRecordDataset(tmp_path, label_key=key), TFRecordDataset(tfrecords, label_key=key))


def test_other_tfrecord_keys(tfrecords):
    assert [TFRecordDataset(tfrecords, label_key=key)[-1][1] for key in ("label", "image/class/text", None)] == [
        2,
        b"cat",
        -1,
    ]
    assert TFRecordDataset(tfrecords, label_key="box")[0][1].tolist() == [0.25, 0.5]
    with pytest.raises(ValueError, match=r"image_key='image'.*image/encoded"):
        TFRecordDataset(tfrecords, image_key="image")[0]
    with pytest.raises(ValueError, match="pass first_label=0"):
        TFRecordDataset(tfrecords, label_key="label", first_label=1)[0]


def test_tars_are_the_folder(image_folder, tars):
    for shards in (tars, f"{tars}/part-{{000..002}}.tar"):
        assert_same_samples(pickle.loads(pickle.dumps(TarDataset(shards))), ImageFolder(image_folder))
    assert TarDataset(tars, label_key="json").targets == [{"number": number} for number in range(24)]
    with pytest.raises(ValueError, match=r"label_key='txt'.*cls, jpg, json"):
        TarDataset(tars, label_key="txt")


def test_shards_need_no_framework(tfrecords, tars, tmp_path):
    code = """
        import sys
        from fastvision.datasets import TarDataset, TFRecordDataset
        labels = TFRecordDataset(sys.argv[1])[9][1], TarDataset(sys.argv[2])[9][1]
        print(*labels, {"torch", "tensorflow"} & set(sys.modules))
    """
    assert run(code, tmp_path, tfrecords, tars) == "1 1 set()\n"


def test_a_tar_as_people_make_it(tmp_path):
    files = [
        ("./README.md", b"hi"),
        ("./b.JPG", JPEG),
        ("./._b.JPG", b"x"),
        ("./a.cls", b"\xef\xbb\xbf7\r\n"),
        ("./b.cls", b"3"),
    ]
    files += [("./a.jpg", "./b.JPG"), ("__MACOSX/a.jpg", b"x"), ("./b.JPG", JPEG), ("./b.cls", b"4")]
    assert [label for _, label in TarDataset(write_tar(tmp_path / "a.tar", files))] == [3, 7, 4]


def test_a_tar_with_masks(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.jpg", JPEG), ("a.seg.png", encoded(Image.new("L", (30, 20), 5), "PNG"))])
    assert np.unique(TarDataset(path, label_key="seg.png")[0][1]).tolist() == [5]
    with pytest.raises(ValueError, match="image_key=None"):
        TarDataset(path, label_key=None)


def test_a_changed_shard_is_scanned_again(tmp_path, cache_folder):
    for count in (1, 2):
        path = write_tar(tmp_path / "a.tar", [(f"{number}.jpg", JPEG) for number in range(count)])
        os.utime(path, (count, count))
        assert len(TarDataset(path, label_key=None)) == len(TarDataset(path, label_key=None)) == count
    assert len(list(cache_folder.glob("*/*/*"))) == 2


def test_a_folder_must_hold_one_whole_set(tfrecords, tmp_path):
    folder = shutil.copytree(tfrecords, tmp_path / "shards")
    (folder / "train-00001-of-00003").rename(folder / "validation-00000-of-00001")
    with pytest.raises(ValueError, match=r"train\*, validation\*"):
        TFRecordDataset(folder)
    (folder / "validation-00000-of-00001").unlink()
    with pytest.raises(FileNotFoundError, match="2 of 3"):
        TFRecordDataset(folder)
    with pytest.raises(FileNotFoundError, match="test-"):
        TFRecordDataset(folder / "test-*")


def test_damaged_tfrecords_name_the_shard_and_the_offset(tfrecords, tmp_path):
    whole, path = (tfrecords / "train-00000-of-00003").read_bytes(), tmp_path / "shard"
    second = 16 + int.from_bytes(whole[:8], "little")
    absurd = struct.pack("<Q", 1 << 60)
    for content in (
        whole[: second + 5],
        whole[: second + 99],
        whole[:second] + absurd + struct.pack("<I", records.checksum(absurd)),
    ):
        path.write_bytes(content)
        with pytest.raises(OSError, match=f"shard at offset {second}:"):
            TFRecordDataset(path)
    for offset in (second + 2, second + 500):
        path.write_bytes(whole)
        flip_byte(path, offset)
        with pytest.raises(OSError, match=f"shard at offset {second}:"):
            list(TFRecordDataset(path))
    path.write_bytes(gzip.compress(whole))
    with pytest.raises(OSError, match="gzip"):
        TFRecordDataset(path)


def test_damaged_tars_name_the_shard_and_the_offset(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.jpg", JPEG), ("b.jpg", JPEG)])
    whole, second = path.read_bytes(), 512 + -(-len(JPEG) // 512) * 512
    absurd = tarfile.TarInfo("b.jpg")
    absurd.size = 1 << 50
    for rest in (
        b"",
        whole[second:][:100],
        whole[second:][:600],
        b"x" + whole[second + 1 :],
        absurd.tobuf() + bytes(2048),
    ):
        path.write_bytes(whole[:second] + rest)
        with pytest.raises(OSError, match=rf"a\.tar at offset {second}:"):
            TarDataset(path, label_key=None)
    for content, cause in ((gzip.compress(whole), "gzip"), (b"", "not a valid tar"), (JPEG, "not a valid tar")):
        path.write_bytes(content)
        with pytest.raises(OSError, match=cause):
            TarDataset(path)


def member(name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    for field, value in ({"size": len(content)} | fields).items():
        setattr(header, field, value)
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % 512)


@pytest.mark.parametrize(
    "hostile",
    [
        member("a.npy", b"\x93NUMPY\x01\x00\x04\x00{'a\n"),
        member("a.npy", size=-512),
        member("long", b"name", type=tarfile.GNUTYPE_LONGNAME) * 2000,
        member("pax", b"20 GNU.sparse.map=x\n", type=tarfile.XHDTYPE) + member("a.npy"),
    ],
    ids=["array header", "negative size", "endless names", "sparse map"],
)
def test_a_hostile_tar_is_named(tmp_path, hostile):
    (tmp_path / "a.tar").write_bytes(member("a.jpg", JPEG) + hostile + bytes(1024))
    with pytest.raises(OSError, match=r"a\.tar at offset"):
        TarDataset(tmp_path / "a.tar", label_key="npy")[0]


def test_several_label_keys(tars, tmp_path):
    dataset = TarDataset(tars, label_key=["json", ".CLS"])
    assert dataset[23][1] == dataset.targets[23] == ({"number": 23}, 2)
    assert TarDataset(tars, label_key=["cls"])[23][1] == (2,)
    with pytest.raises(ValueError, match="label_key='txt'"):
        TarDataset(tars, label_key=("cls", "txt"))
    files = [("a.jpg", JPEG), ("a.cls", b"7"), ("a.seg.png", encoded(Image.new("L", (30, 20), 5), "PNG"))]
    resize = transforms.v2.Resize((4, 6))
    _, (label, mask) = TarDataset(
        write_tar(tmp_path / "a.tar", files), transforms=resize, label_key=("cls", "seg.png")
    )[0]
    assert (label, type(mask).__name__, mask.shape, mask.unique().tolist()) == (7, "Mask", (1, 4, 6), [5])


def test_a_samples_checksum_depends_on_it_alone(tars, tfrecords):
    for kind, folder in ((TarDataset, tars), (TFRecordDataset, tfrecords)):
        every, last = (kind(shards).checksums.tolist() for shards in (folder, max(folder.iterdir())))
        assert len(set(every)) == 24
        assert every[-len(last) :] == last
