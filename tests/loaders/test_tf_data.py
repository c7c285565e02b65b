"""A loader as a tf.data.Dataset."""

import pytest

from tests.scripts import run


@pytest.mark.slow
def test_tf_data(image_folder, tmp_path):
    code = """
        import sys
        import keras, numpy as np, tensorflow as tf
        import fastvision
        from fastvision import transforms as T
        from fastvision.loaders.batching.pool import shared_pool

        dataset = fastvision.datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(48), T.ToArray()]))
        loader, twin = (fastvision.loaders.Loader(dataset, 5, True, seed=1) for _ in range(2))
        data = loader.to_tf_dataset()
        assert (len(data), [spec.shape.as_list() for spec in data.element_spec]) == (5, [[None, 48, 48, 3], [None]])
        for _ in range(2):
            for batch, expected in zip(data, twin, strict=True):
                assert all(map(np.array_equal, batch, expected))

        pool = shared_pool()
        addresses, empty = [], pool.empty
        pool.empty = lambda *args: addresses.append((array := empty(*args)).ctypes.data) or array
        assert np.asarray(memoryview(next(iter(data))[0])).ctypes.data in addresses  # not a copy
        del pool.empty

        model = keras.Sequential([keras.Input((48, 48, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        assert len(model.fit(data, epochs=2, validation_data=data, verbose=0).history["val_loss"]) == 2
        assert int(model.optimizer.iterations) == 10

        named = fastvision.loaders.Loader([{"x": np.ones(2), "name": "é"}] * 4, 2).to_tf_dataset()
        assert named.element_spec["x"].shape == (2, 2) and next(iter(named))["name"][0] == "é"
        dropping = fastvision.loaders.Loader(dataset, 5, on_error="drop").to_tf_dataset()
        assert sum(len(labels) for _, labels in dropping) == 24
        assert "torch" not in sys.modules
    """
    run(code, tmp_path, image_folder)
