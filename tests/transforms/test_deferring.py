"""What a loader gets from a transform inside `arrays.deferring`, and what it can know about one."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from torchvision import tv_tensors
from torchvision.transforms import v2 as their_v2

from fastvision import transforms as T
from fastvision.datasets import ImageFolder
from fastvision.image import arrays, decode_image, jpeg
from fastvision.image.arrays import DeferredTensor
from fastvision.randomness import seed_globals
from fastvision.transforms import v2
from fastvision.transforms.inspection import foreign_step, uses_torch_generator
from fastvision.transforms.v2._kernels import resizes_in_integers
from tests.pictures import MEAN, STD, assert_same, encoded, photograph, pillow_rgb

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

DATA = encoded(photograph(200, 150), quality=95)
FLOAT = torch.float32


def crop(T):
    return T.RandomResizedCrop((20, 33))


def floats(T):
    return [T.ToDtype(FLOAT, scale=True), T.Normalize(MEAN, STD)]


V1 = {
    "bare": lambda T: T.ToTensor(),
    "ToTensor": lambda T: T.Compose([crop(T), T.ToTensor()]),
    "Normalize": lambda T: T.Compose([crop(T), T.ToTensor(), T.Normalize(MEAN, STD, inplace=True)]),
    "grey": lambda T: T.Compose([crop(T), T.Grayscale(), T.ToTensor(), T.Normalize([0.5], [0.2])]),
    "erased": lambda T: T.Compose(
        [crop(T), T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing(value="random"), T.RandomErasing(value=2)]
    ),
    "PILToTensor": lambda T: T.Compose([crop(T), T.PILToTensor()]),
    "preset": lambda T: T.Compose([crop(T), T.PILToTensor(), T.ConvertImageDtype(FLOAT), T.Normalize(MEAN, STD)]),
    "nested": lambda T: T.Compose(
        [T.Compose([crop(T), T.ToTensor()]), T.Compose([T.Normalize(MEAN, STD), T.RandomApply([T.RandomErasing(1)])])]
    ),
    "chosen": lambda T: T.RandomChoice([T.Compose([crop(T), T.ToTensor()]), T.ToTensor()]),
}
V2 = {
    "ToImage last": lambda T: T.Compose([crop(T), T.ToImage(), *floats(T)]),
    "ToImage first": lambda T: T.Compose(
        [T.ToImage(), T.ToDtype(torch.uint8, scale=True), crop(T), T.RandomHorizontalFlip(), *floats(T)]
    ),
    "levels": lambda T: T.Compose([T.ToImage(), crop(T)]),
    "reference": lambda T: T.Compose(
        [T.PILToTensor(), crop(T), T.Identity(), *floats(T), T.RandomErasing(value="random"), T.ToPureTensor()]
    ),
    "pure": lambda T: T.Compose([T.ToImage(), T.ToPureTensor(), T.RandomApply([crop(T)]), *floats(T)]),
    "by type": lambda T: T.Compose([T.ToImage(), T.ToDtype({tv_tensors.Image: FLOAT, "others": None}, scale=True)]),
}
FUSED = {f"v1 {name}": (build(T), build(theirs)) for name, build in V1.items()}
FUSED |= {f"v2 {name}": (build(v2), build(their_v2)) for name, build in (V1 | V2).items()}


def seeded(transform, seed, *inputs):
    seed_globals(seed)
    return transform(*inputs or [decode_image(DATA)])


def plain_image():
    return theirs.functional.to_pil_image(pillow_rgb(DATA))


@pytest.fixture
def decodings(monkeypatch):
    calls, decode = [], jpeg.decode_region
    monkeypatch.setattr(jpeg, "decode_region", lambda *args: calls.append(args) or decode(*args))
    return calls


@pytest.mark.parametrize("name", FUSED)
def test_every_way_to_finish_gives_torchvisions_bytes(name, decodings):
    mine, original = FUSED[name]
    assert foreign_step(mine) is None
    for seed in range(5):
        decodings.clear()
        with arrays.deferring():
            deferred = seeded(mine, seed)
        assert type(deferred) is DeferredTensor
        assert not decodings or (name.startswith("v2") and not resizes_in_integers())
        expected = seeded(original, seed, plain_image())
        for result in (deferred.result(), seeded(mine, seed), pickle.loads(pickle.dumps(deferred.held())).result()):
            assert type(result) is type(expected)
            assert_same(result, expected)
        channels, height, width = deferred.shape
        interleaved = np.empty((height, width, channels), deferred.dtype).transpose(2, 0, 1)
        for row in (np.empty(deferred.shape, deferred.dtype), interleaved):
            deferred.write(row)
            assert_same(row, expected)


def test_arrays():
    def steps(convert):
        return T.Compose([crop(T), convert, T.Normalize(MEAN, STD), T.RandomErasing(1, value="random")])

    with arrays.deferring():
        deferred = seeded(steps(T.ToArray()), 0)
    assert deferred.shape == (20, 33, 3)
    assert_same(deferred.result(), seeded(steps(T.ToTensor()), 0).permute(1, 2, 0))


UNFUSED = [
    lambda T: [T.ToTensor(), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)],
    lambda T: [T.Compose([T.ToTensor()]), T.CenterCrop(9)],
    lambda T: [T.ToTensor(), T.RandomErasing(1), T.Normalize(MEAN, STD)],
    lambda T: [T.ToTensor(), T.Normalize(MEAN, STD), T.Normalize(STD, MEAN)],
    lambda T: [T.PILToTensor(), T.RandomErasing(1, value=7)],
    lambda T: [T.PILToTensor(), T.ConvertImageDtype(torch.float64)],
    lambda T: [theirs.Compose([T.Compose([T.ToTensor()]), theirs.CenterCrop(9)])],
    lambda T: [T.ToTensor(), torch.neg],
]


@pytest.mark.parametrize("packages", [(T, theirs), (v2, their_v2)], ids=["v1", "v2"])
@pytest.mark.parametrize("build", UNFUSED)
def test_other_steps_get_real_tensors(build, packages):
    mine, original = (package.Compose(build(package)) for package in packages)
    with arrays.deferring():
        assert_same(seeded(mine, 0), seeded(original, 0, plain_image()))


def test_an_image_with_its_mask_and_label(decodings):
    def steps(T):
        kinds = {tv_tensors.Image: FLOAT, tv_tensors.Mask: torch.int64, "others": None}
        return T.Compose([T.ToImage(), crop(T), T.ToDtype(kinds, scale=True), T.Normalize(MEAN, STD), T.ToPureTensor()])

    target = {"mask": tv_tensors.Mask(pillow_rgb(DATA)[:, :, 0].copy()), "label": torch.tensor(3)}
    with arrays.deferring():
        image, found = seeded(steps(v2), 0, decode_image(DATA), target)
    assert not decodings or not resizes_in_integers()
    expected = seeded(steps(their_v2), 0, plain_image(), target)
    torch.testing.assert_close((image.result(), found), expected, atol=0, rtol=0)
    assert type(found["mask"]) is torch.Tensor


def test_views_of_one_image():
    view = V1["Normalize"]
    with arrays.deferring():
        views = seeded(T.Compose([T.Resize(99), T.MultiView([view(T), view(v2)])]), 0)
    expected = seeded(lambda image: [view(theirs)(image), view(their_v2)(image)], 0, theirs.Resize(99)(plain_image()))
    assert type(views) is list
    torch.testing.assert_close([deferred.result() for deferred in views], expected, atol=0, rtol=0)


def test_datasets_render_nothing_for_a_loader(image_folder, decodings):
    with arrays.deferring():
        converted = ImageFolder(image_folder, V1["Normalize"](T))[0][0]
        bare = arrays.deferred_floats(ImageFolder(image_folder, T.CenterCrop(9))[0][0], MEAN, STD)
    assert type(converted) is DeferredTensor and not decodings
    expected = ImageFolder(image_folder, T.Compose([T.CenterCrop(9), T.ToTensor(), T.Normalize(MEAN, STD)]))[0][0]
    assert_same(bare.result(), expected)
    assert arrays.deferred_floats(photograph(9, 9).convert("RGBA")) is None
    with pytest.raises(ValueError, match="3 channels"):
        arrays.deferred_floats(photograph(9, 9), (1, 2))


def changed_in_place(tensor):
    tensor[0] = 5
    tensor.mul_(2)
    T.Normalize(MEAN, STD, inplace=True)(tensor)
    return tensor.clone()


USES = [
    lambda tensor: tensor + 1,
    lambda tensor: torch.stack([tensor, tensor]),
    lambda tensor: torch.utils.data.default_collate([tensor, tensor]),
    lambda tensor: tensor.numpy(),
    lambda tensor: np.asarray(tensor),
    lambda tensor: torch.as_tensor(tensor) * 1,
    lambda tensor: torch.from_dlpack(tensor),
    lambda tensor: torch.tensor(tensor.tolist()),
    lambda tensor: pickle.loads(pickle.dumps(tensor)),
    copy.deepcopy,
    lambda tensor: tv_tensors.Image(tensor) + 0,
    lambda tensor: tv_tensors.Image(torch.ones(1, 1)) * tensor,
    lambda tensor: tensor.unsqueeze_(0) + tensor.ndim,
    lambda tensor: their_v2.GaussianBlur(3, 1)(tensor),
    lambda tensor: v2.CenterCrop(9)(tensor),
    lambda tensor: theirs.Resize(9)(tensor),
    lambda tensor: np.asarray(T.ToPILImage()(tensor.clamp(0, 1))),
    lambda tensor: torch.ones(tensor.shape).as_subclass(type(tensor)) + tensor,
    lambda tensor: torch.tensor(len(repr(tensor))),
    changed_in_place,
]


@pytest.mark.parametrize("name", ["v1 Normalize", "v2 ToImage first"])
def test_a_stand_in_is_the_real_tensor_to_any_use(name):
    mine = FUSED[name][0]
    for use in USES:
        with arrays.deferring(stand_ins=True):
            tensor = seeded(mine, 0)
            assert (tensor.shape, tensor.dtype, tensor.ndim, len(tensor)) == ((3, 20, 33), FLOAT, 3, 3)
            assert arrays.unrendered(tensor).shape == (3, 20, 33)
            result = use(tensor)
        assert arrays.unrendered(tensor) is None
        real = seeded(mine, 0)
        assert isinstance(tensor, type(real))
        expected = use(real)
        assert type(result) is type(expected)
        assert_same(result, expected)


@pytest.mark.parametrize("package", [T, v2])
def test_stand_ins_pass_through_users_code(package, decodings):
    def two_views(image):
        convert = package.Compose([crop(package), package.PILToTensor(), package.ConvertImageDtype(FLOAT)])
        return [package.RandomErasing()(package.Normalize(MEAN, STD)(convert(image))) for _ in range(2)]

    for seed in range(4):
        decodings.clear()
        with arrays.deferring(stand_ins=True):
            views = seeded(T.Compose([two_views]), seed)
        assert not decodings
        results = [arrays.unrendered(view).result() for view in views]
        torch.testing.assert_close(results, seeded(two_views, seed), atol=0, rtol=0)


class Mine(T.ToTensor):
    def forward(self, pic):
        return super().forward(pic) + 1


def hooked():
    step = v2.ToImage()
    step.register_forward_hook(lambda _, inputs, output: output + 1)
    return step


def patched():
    step = T.RandomCrop(9)
    step.get_params = lambda *_: (0, 0, 9, 9)
    return step


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (abs, "abs"),
        (T.Lambda(abs), "Lambda"),
        (v2.Lambda(abs), "Lambda"),
        (Mine(), "Mine"),
        (hooked(), "ToImage"),
        (patched(), "RandomCrop"),
        (theirs.Resize(9), "torchvision"),
        (their_v2.RandomApply([v2.ToImage()]), "torchvision"),
        (v2.SanitizeBoundingBoxes(labels_getter=abs), "SanitizeBoundingBoxes"),
    ],
)
def test_foreign_steps_are_named_at_any_depth(step, name):
    nested = T.Compose([T.Resize(9), v2.RandomApply([v2.Identity(), T.RandomChoice([step])])])
    assert name in foreign_step(step) and name in foreign_step(nested)


def test_subclasses_and_hooks_are_not_fused_away():
    image = plain_image()
    assert_same(T.Compose([Mine(), T.Normalize(0, 1)])(image), theirs.ToTensor()(image) + 1)
    assert_same(v2.Compose([hooked(), v2.ToPureTensor()])(image), theirs.PILToTensor()(image) + 1)


def test_a_transform_that_is_said_not_to_use_torchs_generator_does_not():
    fixed = v2.Compose([v2.ToImage(), v2.Resize(30), v2.CenterCrop(20), *floats(v2), v2.ToPureTensor()])
    before = torch.get_rng_state()
    fixed(decode_image(DATA))
    assert before.equal(torch.get_rng_state())
    assert not any(map(uses_torch_generator, (None, fixed, V1["erased"](T))))
    assert all(map(uses_torch_generator, (T.Compose([fixed, v2.RandomErasing()]), v2.RandomOrder([fixed]), abs)))
