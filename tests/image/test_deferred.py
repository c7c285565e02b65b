"""A deferred image behaves as the PIL image that it stands for."""

import copy
import ctypes
import io
import mmap
import pickle
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat

from fastvision.image import DeferredImage, arrays, decode_image, defer, jpeg, operations
from fastvision.transforms import functional as F
from tests.native.jpeg_files import random_box
from tests.pictures import assert_same, encoded, noise, photograph, stripes

DATA = encoded(photograph(203, 157), quality=92, comment="hello")


def both():
    return decode_image(DATA), Image.open(io.BytesIO(DATA)).convert("RGB")


def random_step(random, size):
    match random.integers(3):
        case 0:
            return "crop", random_box(random, *size)
        case 1:
            return "resize", tuple(random.integers(1, 260, 2).tolist()), int(random.integers(6))
    return "transpose", int(random.integers(7))


@pytest.mark.parametrize("seed", range(10))
def test_chains_of_steps_are_identical_to_pillow(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        ours, theirs = both()
        for _ in range(random.integers(1, 6)):
            name, *arguments = random_step(random, theirs.size)
            ours, theirs = getattr(ours, name)(*arguments), getattr(theirs, name)(*arguments)
        assert_same(ours, theirs)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("resample", range(6))
def test_resize_of_hard_pictures_is_identical_to_pillow(resample, mode):
    for image in (stripes(64, 64), noise(17, 11), noise(1, 300), noise(300, 1), noise(1500, 33)):
        for size in ((16, 16), (1, 1), (3, 200), (224, 224), (image.width, 7), (49, image.height)):
            assert_same(defer(image.convert(mode)).resize(size, resample), image.convert(mode).resize(size, resample))


def fenced(pixels, at_end):
    """A copy that touches an unreadable page."""
    size = -(-pixels.size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    result = memory[mmap.PAGESIZE + (size - pixels.size) * at_end :][: pixels.size].reshape(pixels.shape)
    result[...] = pixels
    return result


KERNEL_STEPS = [
    *(F.invert, F.autocontrast, F.equalize, F.rgb_to_grayscale),
    *(
        partial(step, **{name: 1.5})
        for step, name in ((F.adjust_contrast, "contrast_factor"), (F.adjust_sharpness, "sharpness_factor"))
    ),
    F.hflip,
    lambda pixels: arrays.through_image(pixels, lambda image: operations.blurred(image, (9, 9), (1.7, 1.7))),
    *(partial(F.affine, angle=3, translate=(1, 1), scale=0.7, shear=0, interpolation=mode) for mode in (0, 2, 3)),
]


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_kernels_read_nothing_outside_their_input(mode, at_end):
    for size in ((1, 1), (5, 40), (11, 15), (16, 16), (17, 17), (33, 3), (47, 31), (70, 50)):
        image = noise(*size).convert(mode)
        pixels = fenced(np.atleast_3d(np.asarray(image)), at_end)
        assert_same(arrays.deferred_floats(pixels).array().transpose(1, 2, 0), pixels / np.float32(255))
        assert_same(F.to_array(pixels), pixels / np.float32(255))
        for step in KERNEL_STEPS:
            assert_same(step(pixels), step(pixels.copy()))
        for target in ((9, 9), (90, 2), (size[0], 60)):
            resized = arrays.through_image(pixels, lambda image, target=target: image.resize(target))
            assert_same(resized, np.atleast_3d(np.asarray(image.resize(target))))


def thumbnail(image):
    image.thumbnail((40, 40))
    return image


OPERATIONS = {
    "crop outside": lambda image: image.crop((-5, -3, 300, 40)),
    "crop of fractions": lambda image: image.crop((0.5, 1.5, 40.6, 30.4)),
    "empty crop": lambda image: image.crop((4, 4, 4, 9)),
    "resize of a box": lambda image: image.resize((30, 20), box=(1.5, 2, 90, 80)),
    "reducing resize": lambda image: image.resize((30, 20), reducing_gap=2),
    "thumbnail": thumbnail,
    "rotate": lambda image: image.rotate(90, expand=True),
    "convert": lambda image: image.convert("HSV"),
    "grey and back": lambda image: image.convert("L").convert("RGB"),
    "point": lambda image: image.point(lambda level: level * 1.5 - 20),
    "point by channel": lambda image: image.point(lambda level: 255 - level).point([*range(256), *[7] * 512]),
    "histogram": lambda image: image.histogram(),
    "equalize": ImageOps.equalize,
    "nearest resize": lambda image: image.resize((77, 301), 0),
    "affine": lambda image: image.transform((90, 70), 0, (1, 0.3, 4, 0.1, 2, -9), fillcolor=(1, 2, 300)),
    "named fill": lambda image: image.rotate(9, fillcolor="red"),
    "extent": lambda image: image.transform((90, 70), 1, (0, 0, 50, 50)),
    "wide blur": lambda image: image.filter(ImageFilter.GaussianBlur(20)),
    "split": lambda image: image.split()[1],
    "filter": lambda image: image.filter(ImageFilter.EDGE_ENHANCE),
    "enhance": lambda image: ImageEnhance.Contrast(image).enhance(1.3),
    "expand": lambda image: ImageOps.expand(image, 3),
    "statistics": lambda image: ImageStat.Stat(image).mean,
    "getpixel": lambda image: image.getpixel((7, 9)),
    "blend": lambda image: Image.blend(Image.new("RGB", image.size), image, 0.3),
    "save": lambda image: Image.open(io.BytesIO(encoded(image, "PNG"))),
    "pickle": lambda image: pickle.loads(pickle.dumps(image)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_pillows_own_operations(name):
    assert_same(*(OPERATIONS[name](image.transpose(0)) for image in both()))


@pytest.mark.parametrize("kind", [ImageFilter.GaussianBlur, ImageFilter.BoxBlur])
@pytest.mark.parametrize("radius", [0, 0.1, 0.47, 1, 1.93, (3.3, 0), 8])
def test_pillows_blurs(kind, radius):
    for image in (photograph(90, 70), stripes(64, 64), noise(17, 11), noise(1, 40).convert("L")):
        assert_same(defer(image).filter(kind(radius)), image.filter(kind(radius)))


def test_equality_and_info():
    ours, theirs = (image.crop((1, 1, 50, 50)) for image in both())
    assert ours.info["comment"] == b"hello"
    assert ours == theirs
    assert theirs == ours
    assert ours != theirs.transpose(0)
    ours.copy().info["comment"] = "changed"
    assert ours.info["comment"] == b"hello"


@pytest.mark.parametrize(
    "call", [lambda i: i.crop((5, 0, 2, 2)), lambda i: i.resize((0, 4)), lambda i: i.resize((4, 4), 99)]
)
def test_bad_arguments_raise_as_in_pillow(call):
    for image in both():
        with pytest.raises(ValueError):
            call(image)


def test_drawing_changes_later_views_only():
    results = []
    for image in both():
        before = image.crop((0, 0, 50, 50))
        ImageDraw.Draw(image).line((0, 0, 60, 60), "red", 5)
        results.append((before, image.crop((0, 0, 50, 50)), defer(image).resize((20, 20))))
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs)


def test_deferring_takes_a_snapshot():
    image = noise(40, 40)
    deferred = defer(image).resize((20, 20))
    image.paste(0, (0, 0, 40, 40))
    assert_same(deferred, noise(40, 40).resize((20, 20)))


def test_a_closed_image_says_so():
    image = decode_image(DATA)
    image.close()
    with pytest.raises(ValueError, match="closed"):
        image.crop((0, 0, 5, 5))


def test_a_very_long_chain():
    ours, theirs = both()
    for _ in range(3000):
        ours = ours.transpose(0)
    assert_same(ours, theirs)


@pytest.fixture
def decoded_boxes(monkeypatch):
    boxes, decode = [], jpeg.decode_region
    monkeypatch.setattr(jpeg, "decode_region", lambda *args: boxes.append(args[-4:]) or decode(*args))
    monkeypatch.setattr(jpeg._habit, "many_views", False)
    return boxes


def test_only_what_is_needed_is_decoded(decoded_boxes):
    image = decode_image(DATA).resize((101, 78)).transpose(0).crop((0, 0, 20, 20))
    assert isinstance(image, DeferredImage)
    assert decoded_boxes == []
    image.load()
    ((left, top, right, bottom),) = decoded_boxes
    assert (top, right) == (0, 203)
    assert left > 150
    assert bottom < 50


def test_samples_with_many_views_are_decoded_once(decoded_boxes):
    for _ in range(2):
        decoded_boxes.clear()
        image = decode_image(DATA)
        for left in range(10):
            image.crop((left, 0, left + 100, 100)).load()
    assert decoded_boxes == [(0, 0, 203, 157)]


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}])
def test_a_large_image_is_resized_in_bands_to_the_same_pixels(options):
    data = encoded(photograph(1500, 1300), **options)
    whole = Image.open(io.BytesIO(data)).convert("RGB")
    for box, size in (
        ((0, 0, 1500, 1300), (99, 70)),
        ((7, 33, 1400, 1291), (224, 1258)),
        ((0, 1, 999, 1300), (999, 9)),
    ):
        expected = whole.crop(box).resize(size, Image.Resampling.BICUBIC)
        assert_same(operations.resized(whole.crop(box), size, 3), expected)
        assert_same(
            operations.resized(whole.crop(box).convert("L"), size, 3), whole.crop(box).convert("L").resize(size)
        )
        result = decode_image(data).crop(box).resize(size).transpose(0).crop((3, 2, size[0] - 1, size[1]))
        assert_same(result, expected.transpose(0).crop((3, 2, size[0] - 1, size[1])))


@pytest.mark.filterwarnings("error")
def test_crops_obey_our_limit_and_not_pillows(monkeypatch):
    expected = np.asarray(both()[1])
    loaded, deferred, plain = decode_image(DATA), decode_image(DATA), Image.fromarray(expected)
    loaded.load()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setenv("FASTVISION_MAX_PIXELS", "40000")
    assert_same(loaded.crop((0, 0, 200, 150)), expected[:150, :200])
    assert_same(loaded.transpose(0).convert("RGBA").crop((0, 0, 200, 150)).convert("RGB"), expected[:150, :2:-1])
    assert_same(deferred.crop((-1, 0, 200, 150)).crop((1, 0, 201, 150)), expected[:150, :200])
    assert_same(F.center_crop(plain, (155, 201)), expected[1:-1, 1:-1])
    with pytest.raises(Image.DecompressionBombError, match="FASTVISION_MAX_PIXELS"):
        loaded.crop((0, 0, 300, 300))


def test_the_passes_of_a_resize_are_in_the_installed_pillows_order():
    """Pillow 11, 12.2 and 13 each choose differently for some of these."""
    for size, target in ((3, 400), (2, 90)), ((40, 300), (33, 50)), ((300, 40), (50, 33)), ((50, 50), (70, 9)):
        assert_same(defer(noise(*size)).resize(target), noise(*size).resize(target))
