"""Small datasets for the recipes."""

import numpy as np
from PIL import ExifTags, Image

from fastvision.datasets import records
from tests.pictures import encoded, noise

COLOURS = {"blue": (30, 40, 210), "green": (40, 190, 50), "red": (220, 30, 30)}


def draw(path, colour, seed, size=(20, 16), **options):
    """A noisy patch of the colour."""
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[colour]).astype(np.uint8)).save(path, **options)


def colour_folder(root, count=10, first_seed=0):
    """`count` PNG files of each colour."""
    for number in range(count):
        for label, colour in enumerate(COLOURS):
            draw(root / colour / f"{number:03}.png", colour, first_seed + 3 * number + label)
    return root


def marked(at_top, seed, orientation=1):
    """A photograph that shows a light band at its top or bottom, stored as a phone would: the image, and its EXIF."""
    pixels = np.random.default_rng(seed).integers(0, 60, (24, 16, 3), np.uint8)
    pixels[:8] += 180
    shown = Image.fromarray(pixels if at_top else pixels[::-1])
    turns = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return shown.transpose(turns[orientation]) if orientation > 1 else shown, exif


def write_tfrecords(path, labels):
    """A shard with a small JPEG file for each label."""
    path.parent.mkdir(parents=True, exist_ok=True)
    features = (
        {"image/encoded": encoded(noise(16, 16, seed)), "image/class/label": label} for seed, label in enumerate(labels)
    )
    path.write_bytes(b"".join(records.framed(records.example(own))[0] for own in features))
    return path.parent
