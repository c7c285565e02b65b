import pytest
import webdataset

from fastvision.datasets import ImageFolder
from tests.scripts import run


@pytest.fixture(scope="session")
def tfrecords(image_folder, tmp_path_factory):
    """The image folder in ImageNet's layout, written by TensorFlow. Do not modify it."""
    folder = tmp_path_factory.mktemp("tfrecords")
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
    run(code, tmp_path_factory.mktemp("script"), image_folder, folder)
    return folder


@pytest.fixture(scope="session")
def tars(image_folder, tmp_path_factory):
    """The image folder, written by webdataset. Do not modify it."""
    folder = tmp_path_factory.mktemp("tars")
    with webdataset.ShardWriter(f"{folder}/part-%03d.tar", maxcount=10, verbose=0) as writer:
        for number, (path, label) in enumerate(ImageFolder(image_folder).samples):
            with open(path, "rb") as file:
                key = f"{'é' * 120}/{number}"
                writer.write({"__key__": key, "jpg": file.read(), "cls": label, "json": {"number": number}})
    return folder
