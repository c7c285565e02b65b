import io
import tarfile

import pillow_heif
from braceexpand import braceexpand
from PIL import ExifTags, Image

from tests.pictures import assert_same, encoded, noise


def assert_same_samples(dataset, expected):
    assert len(dataset) == len(expected)
    for index in (*reversed(range(len(expected))), -1):
        assert_same(dataset[index][0], expected[index][0])
        assert_same(dataset[index][1], expected[index][1])


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.LNKTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_tree(root, *patterns):
    """A small image of its own under each name. Patterns may have braces."""
    for seed, name in enumerate(name for pattern in patterns for name in braceexpand(pattern)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(noise(8, 6, seed), "PNG" if name.endswith(".png") else "JPEG"))
    return root


def turned_by_exif():
    """The tags of a photograph that is shown a quarter turn to the right of how it is stored."""
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    return tags


def heic(image, **options):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), **options)
    return file.getvalue()
