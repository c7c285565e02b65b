"""One table of steps for both renderers: each is near enough to torchvision, and they are identical to each other."""

import numpy as np
import pytest
import torchvision.transforms.functional as theirs
from PIL import Image, ImageFilter

import fastvision.transforms.functional as ours
from fastvision.image import DeferredImage, decode_image, defer, geometry
from fastvision.image.kernels import remap
from fastvision.image.kernels.common import PILLOW, TENSOR, TENSOR_V2
from fastvision.image.plan import Whole
from tests.gpu.common import as_bytes, lowered
from tests.pictures import assert_same, encoded, hard_pictures, photograph

PICTURES = {name: image for name, image in hard_pictures().items() if image.mode in ("L", "RGB")}
NEAREST, BILINEAR, BICUBIC = (theirs.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic"))


def colour(image):
    return 200 if image.mode == "L" else (200, 30, 90)


# A function of a functional module and an image, and the levels by which it may differ from torchvision's.
CASES = {
    "crop": (lambda F, x: F.crop(x, x.height // 3, x.width // 4, x.height // 2 + 1, x.width // 2 + 1), 0),
    "hflip": (lambda F, x: F.hflip(x), 0),
    "vflip": (lambda F, x: F.vflip(x), 0),
    **{turn.name: (lambda F, x, turn=turn: x.transpose(turn), 0) for turn in Image.Transpose},
    **{
        f"resize {code.name} to {size}": (lambda F, x, code=code, size=size: x.resize(size, code), 0)
        for code in Image.Resampling
        for size in ((23, 31), (201, 7), (5, 170))
    },
    "resize across": (lambda F, x: x.resize((33, x.height)), 0),
    "resize down": (lambda F, x: x.resize((x.width, 33)), 0),
    "resize to the same": (lambda F, x: x.resize(x.size), 0),
    "resize and flip": (lambda F, x: F.hflip(F.resize(x, [30, 44])), 0),
    "pad": (lambda F, x: F.pad(x, [1, 2, 30, 4], colour(x)), 0),
    **{
        mode: (lambda F, x, mode=mode: F.pad(x, [3, 20, 45, 0], 0, mode), 0)
        for mode in ("edge", "reflect", "symmetric")
    },
    "invert": (lambda F, x: F.invert(x), 0),
    "posterize": (lambda F, x: F.posterize(x, 3), 0),
    "solarize": (lambda F, x: F.solarize(x, 99), 0),
    "gamma": (lambda F, x: F.adjust_gamma(x, 0.7), 0),
    "point": (lambda F, x: x.point([level * 7 % 251 for level in range(256 * len(x.mode))]), 0),
    "equalize": (lambda F, x: F.equalize(x), 0),
    "autocontrast": (lambda F, x: F.autocontrast(F.posterize(x, 2)), 0),
    "autocontrast of one level": (lambda F, x: F.autocontrast(F.adjust_brightness(x, 0)), 0),
    "grey": (lambda F, x: F.rgb_to_grayscale(x), 0),
    "grey in three channels": (lambda F, x: F.rgb_to_grayscale(x, 3), 0),
    **{
        f"{name} {factor}": (lambda F, x, name=name, factor=factor: getattr(F, f"adjust_{name}")(x, factor), 0)
        for name in ("brightness", "contrast", "saturation", "sharpness")
        for factor in (0.0, 0.63, 1.9)
    },
    **{f"hue {turns}": (lambda F, x, turns=turns: F.adjust_hue(x, turns), 1) for turns in (-0.5, -0.07, 0.31)},
    "gaussian_blur": (lambda F, x: F.gaussian_blur(x.resize((20, 14)), [23, 5], [2.0, 0.4]), 1),
    "GaussianBlur": (lambda F, x: x.filter(ImageFilter.GaussianBlur(1.7)), 0),
    "BoxBlur": (lambda F, x: x.filter(ImageFilter.BoxBlur((0.4, 3.3))), 0),
    "shift": (lambda F, x: F.affine(x, 0, [5, -3], 1, [0, 0], fill=colour(x)), 0),
    "shift out of sight": (lambda F, x: F.affine(x, 0, [500, -3], 1, [0, 0], fill=colour(x)), 0),
    "zoom": (lambda F, x: F.affine(x, 0, [0, 1], 0.7, [0, 0]), 0),
    **{
        f"{name} {mode.name}": (lambda F, x, warp=warp, mode=mode: warp(F, x, mode), int(mode != NEAREST))
        for name, warp in {
            "rotate": lambda F, x, mode: F.rotate(x, 27, mode, expand=True),
            "affine": lambda F, x, mode: F.affine(x, -8, [2, 1], 1.2, [11, 3], mode, fill=colour(x)),
            "perspective": lambda F, x, mode: x.transform(
                (70, 60), Image.PERSPECTIVE, (1.1, 0.2, -4, 0.1, 0.9, 3, 0.002, -0.02), Image.Resampling[mode.name]
            ),
        }.items()
        for mode in (NEAREST, BILINEAR, BICUBIC)
    },
}


def with_maths(image, maths):
    return type("Image", (DeferredImage,), {"maths": maths})(defer(image).plan)


def on_both(renderer, make_images):
    """Asserts that the GPU does every step, and gives the CPU's pixels. Returns them."""
    batch = lowered([[as_bytes(image) for image in make_images()]])
    assert not [reason for reason in batch.cpu_reasons if "lacks" in reason]
    rendering = renderer.render(batch)
    assert rendering.wait() == {}
    expected = [as_bytes(image).array() for image in make_images()]
    for tensor, pixels in zip(rendering.tensors, expected, strict=True):
        assert_same(tensor[0].cpu(), pixels)
    return expected


@pytest.mark.parametrize("name", CASES)
def test_a_step(renderer, name):
    step, tolerance = CASES[name]
    results = on_both(renderer, lambda: [step(ours, defer(image)) for image in PICTURES.values()])
    for pixels, image in zip(results, PICTURES.values(), strict=True):
        expected = np.atleast_3d(step(theirs, image))
        assert pixels.shape == expected.shape
        assert np.abs(pixels.astype(int) - expected).max() <= tolerance
    for maths in (TENSOR, TENSOR_V2):
        on_both(renderer, lambda maths=maths: [step(ours, with_maths(image, maths)) for image in PICTURES.values()])


@pytest.mark.parametrize("name", CASES)
def test_a_step_leaves_a_file_to_the_gpu(name):
    image = CASES[name][0](ours, decode_image(encoded(PICTURES["photograph"])))
    assert lowered([[as_bytes(image)]]).cpu_reasons == {}


@pytest.mark.parametrize("filter_code", [2, 3])
@pytest.mark.parametrize("size", [(20, 33), (200, 50), (150, 7)])
def test_a_resize_that_rounds_like_torch(renderer, filter_code, size):
    plan = defer(PICTURES["photograph"]).plan
    on_both(renderer, lambda: [DeferredImage(geometry.Resize(plan, size, filter_code, like_torch=True))])


@pytest.mark.parametrize("name", ["photograph", "grey"])
def test_moving_pixels_by_a_table(renderer, name):
    plan, random = defer(PICTURES[name]).plan, np.random.default_rng(0)
    places = random.integers(plan.height, size=(30, 40)) << 16 | random.integers(plan.width, size=(30, 40))
    places[random.random(places.shape) < 0.2] = remap.OUTSIDE
    fill = 0x0A141E if plan.channels == 3 else 0x1E
    on_both(renderer, lambda: [DeferredImage(Whole(plan, remap.remap, np.int32(places), fill, size=(40, 30)))])


@pytest.mark.parametrize("seed", range(10))
def test_each_sample_has_its_own_chains_with_common_beginnings(renderer, seed):
    files = [encoded(photograph(90 + 7 * number, 70, number), subsampling=number % 3) for number in range(3)]
    names = list(CASES)

    def chain(image, random):
        for name in random.choice(names, random.integers(5)):
            image = CASES[name][0](ours, image)
        return image

    def sample(row):
        random = np.random.default_rng([seed, row])
        common = chain(with_maths(decode_image(files[row % 3]), [PILLOW, TENSOR, TENSOR_V2][seed % 3]), random)
        views = [chain(common, random).convert("RGB").resize((40, 40)) for _ in range(3)]
        corners = random.integers(0, 25, (3, 2)).tolist()
        return [as_bytes(view.crop((x, y, x + 15, y + 9))) for view, (x, y) in zip(views, corners, strict=True)]

    tensors = renderer.render_now([sample(row) for row in range(16)])
    for row in range(16):
        for tensor, view in zip(tensors, sample(row), strict=True):
            assert_same(tensor[row].cpu(), view.array())


def test_launches_grow_with_the_longest_plan_and_not_with_the_batch():
    data = encoded(photograph(60, 60))

    def launches(names):
        images = [CASES[name][0](ours, decode_image(data)).convert("RGB").resize((9, 9)) for name in names]
        return len(list(lowered([[as_bytes(image)] for image in images]).launches()))

    assert launches(list(CASES) * 2) == max(launches([name]) for name in CASES)


def test_views_share_their_file():
    data = encoded(photograph(300, 200), quality=95)
    image = decode_image(data)
    views = [as_bytes(image.crop((x, 0, x + 100, 100)).resize((32, 32))) for x in range(10)]
    assert len(data) < len(lowered([views]).memory) < 2 * len(data)


def test_a_step_that_the_gpu_lacks_is_named_and_joins_the_batch(renderer):
    class Negative(geometry.Mirror):
        def compute(self, box):
            return 255 - self.source.pixels(box)

    data = encoded(photograph(60, 50))

    def samples():
        images = DeferredImage(Negative(decode_image(data).plan)), decode_image(data)
        return [[as_bytes(ours.equalize(image.resize((20, 20))))] for image in images]

    assert lowered(samples()).cpu_reasons == {"the GPU lacks the step Negative": 1}
    assert_same(renderer.render_now(samples())[0].cpu(), np.stack([image.array() for (image,) in samples()]))
