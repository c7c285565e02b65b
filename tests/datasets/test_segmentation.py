import numpy as np
import pytest
from PIL import Image

from fastvision.datasets import SegmentationImageFolder, pack, wrap_dataset_for_transforms_v2
from fastvision.transforms import v2
from tests.datasets.common import assert_same_samples
from tests.pictures import photograph

CLASSES = np.random.default_rng(0).choice([0, 3, 255], (20, 30)).astype(np.uint8)


def palette_mask():
    mask = Image.fromarray(CLASSES)
    mask.putpalette(np.random.default_rng(0).bytes(768))
    return mask


def write(root, files):
    for name, image in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (image or photograph(30, 20)).save(root / name)
    return root


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (palette_mask(), CLASSES),
        *((Image.fromarray(CLASSES).convert(mode), CLASSES) for mode in ("L", "LA", "RGB", "RGBA")),
        (Image.fromarray(CLASSES > 0), CLASSES > 0),
        (Image.fromarray(CLASSES * np.uint16(257)), CLASSES * np.uint16(257)),
    ],
)
def test_masks_give_class_numbers(tmp_path, mask, expected):
    dataset = SegmentationImageFolder(write(tmp_path, {"images/x/a.b.JPG": None, "masks/x/a.b.png": mask}))
    assert np.array_equal(dataset[0][1], expected)
    assert np.array_equal(wrap_dataset_for_transforms_v2(dataset)[0][1][0], expected)
    assert_same_samples(pack(dataset, tmp_path / "pack"), dataset)


def test_v2_does_not_blend_a_masks_classes(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": Image.fromarray(CLASSES)})
    steps = v2.Compose([v2.Resize(47), v2.ColorJitter(0.9), v2.ToImage()])
    image, mask = SegmentationImageFolder(tmp_path, transforms=steps)[0]
    assert (image.shape, mask.shape, mask.unique().tolist()) == ((3, 47, 70), (1, 47, 70), [0, 3, 255])


def test_pairing(tmp_path):
    mask = Image.fromarray(CLASSES)
    write(tmp_path, {"a.jpg": None, "a_m.png": mask, "a-1.png": None, "a-1_m.png": mask})
    dataset = SegmentationImageFolder(tmp_path, tmp_path, mask_suffix="_m")
    assert [path[:-4] + "_m.png" for path in dataset.images] == dataset.masks
    assert len(dataset) == 2
    write(tmp_path, {"lonely.jpg": None, "other_m.png": mask})
    with pytest.raises(FileNotFoundError, match=r"lonely\.jpg.*other_m\.png"):
        SegmentationImageFolder(tmp_path, tmp_path, mask_suffix="_m")
    write(tmp_path, {"a.png": None})
    with pytest.raises(ValueError, match=r"a\.jpg and .*a\.png"):
        SegmentationImageFolder(tmp_path, tmp_path, mask_suffix="_m")


def test_masks_that_do_not_fit(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": palette_mask().convert("RGB")})
    with pytest.raises(OSError, match=r"a\.png.*colours.*palette"):
        SegmentationImageFolder(tmp_path)[0]
    exif = Image.Exif()
    exif[0x0112] = 6
    photograph(20, 30).save(tmp_path / "images/a.jpg", exif=exif)
    palette_mask().save(tmp_path / "masks/a.png")
    with pytest.raises(OSError, match="apply_exif_orientation=True"):
        SegmentationImageFolder(tmp_path)[0]
    assert SegmentationImageFolder(tmp_path, apply_exif_orientation=True)[0][0].size == (30, 20)
