"""What torchvision refuses, we refuse with the same type of error. Each argument in turn gets each odd value."""

import inspect
import warnings

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from torchvision.transforms import v2 as their_v2

from fastvision import transforms as ours
from fastvision.image import defer
from fastvision.randomness import seed_globals
from fastvision.transforms import v2 as our_v2
from tests.pictures import photograph

IMAGE = photograph(18, 14)
ODD = [
    None,
    "x",
    "bilinear",
    -1,
    0,
    2,
    7,
    40,
    -0.5,
    1.5,
    np.int64(3),
    [],
    [3],
    (3, 5),
    (5, 3),
    [3, 5, 7],
    (0.5, 1.5),
    {},
]
CORNERS = [[0, 0], [16, 0], [16, 10], [0, 10]]
USUAL = {
    **dict.fromkeys(("size", "output_size", "kernel_size", "height", "width", "h", "w", "degrees", "angle"), 9),
    **dict.fromkeys(("top", "left", "i", "j", "padding", "bits", "threshold", "v"), 2),
    **dict.fromkeys(("p", "scale", "shear", "gamma"), 1.0),
    **{f"{name}_factor": 0.3 for name in ("brightness", "contrast", "saturation", "hue", "sharpness")},
    **dict.fromkeys(("startpoints", "endpoints"), CORNERS),
    **dict.fromkeys(("mean", "std"), (0.5, 0.5, 0.5)),
    "translate": (1, 1),
    "transforms": [lambda image: image],
    "lambd": lambda image: image,
    "dtype": torch.float32,
    "displacement": torch.zeros(1, 14, 18, 2),
    "transformation_matrix": torch.eye(3),
    "mean_vector": torch.zeros(3),
}
ON_FLOATS = ("Normalize", "RandomErasing", "ToPILImage", "ConvertImageDtype", "normalize", "erase", "to_pil_image")


def error_of(subject, arguments, image):
    """The type of the first error in several calls, as a random transform may get past a bad argument."""
    seed_globals(0)
    try:
        if not isinstance(subject, type):
            subject(image, **arguments)
            return None
        transform = subject(**arguments)
        for _ in range(8 if "Aug" in subject.__name__ else 1):
            transform(image)
    except Exception as error:
        return type(error)
    return None


def is_accident(name, argument, value):
    """torchvision has no check here, and fails somewhere inside. We raise a TypeError or ValueError that explains."""
    if isinstance(value, dict) or (isinstance(value, str) and argument not in ("interpolation", "fill", "value")):
        return True
    return (name.lower().replace("_", ""), argument) in {
        ("augmix", "alpha"),
        ("augmix", "fill"),
        ("elastictransform", "fill"),
        ("elastictransform", "interpolation"),
        ("lineartransformation", "mean_vector"),
        ("lineartransformation", "transformation_matrix"),
        ("randaugment", "magnitude"),
    }


def differences(name, mine, original, images):
    parameters = list(inspect.signature(original).parameters.values())[not isinstance(original, type) :]
    usual = {part.name: USUAL[part.name] for part in parameters if part.default is part.empty}
    usual |= {"p": 1} if "p" in [part.name for part in parameters] and name != "RandomChoice" else {}
    if name == "ElasticTransform":
        usual["sigma"] = 0.5
    if name.endswith("resized_crop"):
        usual["size"] = (8, 8)
    for image in images:
        for arguments in (usual, *(usual | {part.name: value} for part in parameters for value in ODD)):
            if (expected := error_of(original, arguments, image)) is not None:
                found = error_of(mine, arguments, defer(image) if image is IMAGE else image)
                odd = {key: value for key, value in arguments.items() if usual.get(key, ODD) is not value}
                if found is not expected and not (found and any(is_accident(name, *pair) for pair in odd.items())):
                    yield f"{odd}: {expected.__name__}, not {found and found.__name__}"


def public(module, kind):
    names = [name for name, value in vars(module).items() if name[0] != "_" and kind(value)]
    return [name for name in names if getattr(module, name).__module__.startswith("torchvision")]


@pytest.mark.parametrize(
    "name", [name for name in public(theirs, inspect.isclass) if not name.endswith(("Mode", "Policy"))]
)
def test_classes(name):
    with warnings.catch_warnings(action="ignore"):
        images = [theirs.functional.to_tensor(IMAGE) if name in ON_FLOATS else IMAGE]
        assert not "\n".join(differences(name, getattr(ours, name), getattr(theirs, name), images))


@pytest.mark.parametrize("name", public(theirs.functional, inspect.isfunction))
def test_functions(name):
    with warnings.catch_warnings(action="ignore"):
        images = [IMAGE, theirs.functional.to_tensor(IMAGE)][: 1 + (name in ON_FLOATS or "gray" in name)]
        assert not "\n".join(
            differences(name, getattr(ours.functional, name), getattr(theirs.functional, name), images)
        )


V2_FUNCTIONS = [
    name
    for name, value in vars(our_v2.functional).items()
    if hasattr(value, "__prepare_scriptable__") and name[0] != "_"
]


@pytest.mark.parametrize("name", V2_FUNCTIONS)
def test_v2_functions(name):
    with warnings.catch_warnings(action="ignore"):
        images = [IMAGE, theirs.functional.pil_to_tensor(IMAGE), theirs.functional.to_tensor(IMAGE)]
        mine, original = (getattr(package.functional, name) for package in (our_v2, their_v2))
        assert not "\n".join(differences(name, mine, original, images))
