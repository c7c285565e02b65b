"""What users stored with 0.1.0: the seed in a loader's state, and transforms in a checkpoint."""

import json
import pickle

import pytest

from fastvision import randomness, transforms
from fastvision.image import defer
from fastvision.randomness import seed_globals
from fastvision.transforms import _base
from tests.pictures import assert_same
from tests.transforms import released


def test_a_key_draws_what_it_drew():
    assert list(map(released.fingerprint, released.STEPS)) == json.loads(released.DRAWS.read_text())


def test_pickled_transforms_still_work():
    steps, pipeline = pickle.loads(released.PICKLE.read_bytes())
    assert list(map(released.fingerprint, steps)) == json.loads(released.DRAWS.read_text())
    image = defer(released.IMAGE)
    assert_same(*(seed_globals(0) or transform(image) for transform in (pipeline, released.v2_pipeline())))


@pytest.mark.parametrize("decorator", [transforms.transform_class, _base.transform], ids=["public", "0.1's guide"])
def test_a_transform_as_the_guide_writes_it(decorator):
    @decorator
    class RandomQuarterTurn(transforms.Transform):
        most: int = 3

        def forward(self, img):
            return transforms.functional.rotate(img, 90 * randomness.generator().up_to(self.most), expand=True)

    steps = transforms.Compose([RandomQuarterTurn(1)])
    assert "RandomQuarterTurn(most=1)" in repr(steps)
    assert {seed_globals(seed) or steps(defer(released.IMAGE)).size for seed in range(9)} == {(61, 47), (47, 61)}
