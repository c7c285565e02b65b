import json
import sys

import keras
import numpy as np
import pytest

from fastvision.train.tensorflow import cluster_config
from tests.hosts import two_hosts
from tests.scripts import finish, start
from tests_tensorflow.common import X, Y, assert_same, layers, loader, loss, optimizer


def workers(*arguments, **options):
    config = cluster_config(*arguments, **options)
    return config["cluster"]["worker"], config["task"]["index"]


def test_descriptions_of_a_cluster(tmp_path, monkeypatch):
    assert cluster_config() is None
    assert workers(["a", "b:99"], "b") == (["a:8890", "b:99"], 1)
    with pytest.raises(ValueError, match="current_host='c'"):
        workers(["a", "b"], "c")
    (tmp_path / "resources").write_text(json.dumps({"hosts": ["algo-1", "algo-2"], "current_host": "algo-2"}))
    assert workers(resource_config=tmp_path / "resources", port=7) == (["algo-1:7", "algo-2:7"], 1)
    for name, value in {"STEP_NODELIST": "n[08-09,12],gpu", "STEP_TASKS_PER_NODE": "1(x3),2", "PROCID": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert workers() == (["n08:8890", "n09:8890", "n12:8890", "gpu:8890", "gpu:8891"], 4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_two_hosts(image_folder, tmp_path):
    code = """
        import sys
        from fastvision.train import fit, tensorflow as ours

        strategy = ours.get_strategy(sys.argv[2].split(","), int(sys.argv[3]))

        import keras, numpy as np, pytest, tensorflow as tf
        from tests_tensorflow.common import X, Y, layers, loader, loss, optimizer

        with strategy.scope():
            model = keras.Sequential(layers())
            model.compile(optimizer(), loss(), jit_compile=True)
        fit(model, loader(sys.argv[1]), epochs=2, verbose=0)
        history = fit(model, X, y=Y, batch_size=8, shuffle=False, verbose=0)
        with pytest.raises(ValueError, match="seed"):
            fit(model, tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(17, int(sys.argv[3])).batch(16))

        other = keras.Sequential(layers())
        accuracy = keras.metrics.SparseCategoricalAccuracy()
        step = ours.replicated_step(strategy, other, optimizer(), loss(), [accuracy])
        for batch in ours.distribute_dataset(strategy, loader(sys.argv[1])):
            step(batch)
        assert float(accuracy.count) == 24
        np.savez("results", history.history["loss"], *model.get_weights(), *other.get_weights())
    """
    with two_hosts() as hosts:
        addresses = ",".join(address for _, address in hosts)
        jobs = [
            start(
                code,
                tmp_path / str(number),
                image_folder,
                addresses,
                number,
                command=[*hosts[number][0], sys.executable],
            )
            for number in (0, 1)
        ]
        list(map(finish, jobs))
    model, other = keras.Sequential(layers()), keras.Sequential(layers())
    for part, epochs in ((model, 2), (other, 1)):
        part.compile(optimizer(), loss())
        part.fit(loader(image_folder).to_tf_dataset(), epochs=epochs, verbose=0)
    expected = [model.fit(X, Y, batch_size=8, shuffle=False, verbose=0).history["loss"], *model.weights, *other.weights]
    for number in "01":
        assert_same(np.load(tmp_path / number / "results.npz").values(), expected)
