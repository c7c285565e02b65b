import pytest
import webdataset

from fastvision.datasets import ImageFolder, records


@pytest.fixture(scope="session")
def tfrecords(image_folder, tmp_path_factory):
    """The image folder in ImageNet's layout. A test compares it with what TensorFlow writes. Do not modify it."""
    folder, paths = tmp_path_factory.mktemp("tfrecords"), sorted(image_folder.glob("*/*"))

    def record(path):
        label = "abc".index(path.parent.name[0])
        simple = {"image/encoded": path.read_bytes(), "image/class/text": path.parent.name.encode()}
        example = records._example_class().FromString(records.example(simple | {"label": label}))
        example.features.feature["image/class/label"].int64_list.value.append(label + 1)
        example.features.feature["box"].float_list.value.extend([0.25, 0.5])
        return records.framed(example.SerializeToString())[0]

    for shard, part in enumerate((paths[:10], [], paths[10:])):
        (folder / f"train-{shard:05}-of-00003").write_bytes(b"".join(map(record, part)))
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
