"""What users stored with 0.1.0: the seed in a loader's state, and transforms in a checkpoint."""

import json
import pickle

from fastvision.image import defer
from fastvision.randomness import seed_globals
from tests.pictures import assert_same
from tests.transforms import released


def test_a_key_draws_what_it_drew():
    assert list(map(released.fingerprint, released.STEPS)) == json.loads(released.DRAWS.read_text())


def test_pickled_transforms_still_work():
    steps, pipeline = pickle.loads(released.PICKLE.read_bytes())
    assert list(map(released.fingerprint, steps)) == json.loads(released.DRAWS.read_text())
    image = defer(released.IMAGE)
    assert_same(*(seed_globals(0) or transform(image) for transform in (pipeline, released.v2_pipeline())))
