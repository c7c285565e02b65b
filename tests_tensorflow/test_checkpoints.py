from pathlib import Path

import keras
import numpy as np
import pytest

from fastvision.train.tensorflow import restore_backbone, restore_checkpoint

RELEASED = Path(__file__).parent / "released"  # from 0.1.0, after two updates in two processes
INPUTS, OUTPUTS = np.arange(4.0).reshape(2, 2), [[0.19041657], [1.31840205]]


def network(width=2, classes=1):
    layers = [keras.layers.Dense(width), keras.layers.BatchNormalization(), keras.layers.Dense(classes)]
    return keras.Sequential([keras.Input((2,)), *layers, keras.layers.Activation("linear")])


def test_the_checkpoints_of_the_first_release_restore():
    model, optimizer = network(), keras.optimizers.Adam()
    assert restore_checkpoint(RELEASED / "loop.npz", model, optimizer) == {"epoch": 1}
    of_fit = network()
    of_fit.compile(keras.optimizers.Adam(), "mse")
    of_fit.optimizer.build(of_fit.trainable_weights)
    of_fit.load_weights(RELEASED / "fit.keras")  # an older Keras than wrote it cannot read its layers' settings
    for restored, updater in ((model, optimizer), (of_fit, of_fit.optimizer)):
        np.testing.assert_allclose(restored(INPUTS), OUTPUTS, 1e-6)
        assert int(updater.iterations) == 2
        assert np.array(updater.variables[2]).all()


def test_a_backbone_restores_under_another_head_or_not_at_all():
    saved, model, wider = network(), network(classes=5), network(width=3)
    restore_checkpoint(RELEASED / "loop.npz", saved)
    restore_backbone(RELEASED / "loop.npz", model)
    np.testing.assert_equal(model.get_weights()[:-2], saved.get_weights()[:-2])
    before = wider.get_weights()
    with pytest.raises(ValueError, match="another model"):
        restore_backbone(RELEASED / "loop.npz", wider)
    np.testing.assert_equal(wider.get_weights(), before)
