import json
import sys
from contextlib import ExitStack, nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf

from fastvision.loaders import Loader
from fastvision.train import evaluate, fit, predict
from fastvision.train import tensorflow as ours
from fastvision.train.tensorflow import cluster_config
from tests.hosts import two_hosts
from tests.scripts import finish, start
from tests_tensorflow.common import X, Y, assert_same, compiled, layers, loader, loss, optimizer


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
    for name, value in {"STEP_NODELIST": "n[9-10,12],gpu", "STEP_TASKS_PER_NODE": "1(x3),2", "PROCID": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert workers() == (["n9:8890", "n10:8890", "n12:8890", "gpu:8890", "gpu:8891"], 4)
    monkeypatch.setenv("SLURM_STEP_NODELIST", "r[1-2]n[08-09]")
    assert workers()[0][:3] == ["r1n08:8890", "r1n09:8890", "r2n08:8890"]


def programs(folder, train, strategy=None):
    """Runs under stock Keras in one process, and with `fit` and a strategy on each host. Returns what must agree."""
    results = []
    with strategy.scope() if strategy else nullcontext():
        model = compiled(keras.Sequential, keras.layers.BatchNormalization(), jit_compile=True)
    data = loader(folder)  # the last batch leaves a host without a sample
    if not strategy:
        data = data.to_tf_dataset()
    results += [train(model, data, epochs=2, verbose=0).history["loss"], *model.weights]

    class Meddling(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                self.model.layers[0].trainable = False
                self.model.compile(keras.optimizers.SGD(0.05), loss())
                self.model.make_train_function(force=True)

        def on_train_batch_end(self, batch, logs=None):
            self.model.weights[-1].assign(self.model.weights[-1] + 0.1)

        def on_epoch_end(self, epoch, logs=None):
            self.model.predict(X, verbose=0)
            self.model.stop_training = epoch == 1
            print("a callback ran")

    model = compiled(keras.Sequential, keras.layers.Dropout(0.5, seed=1))
    options = {"batch_size": 8, "shuffle": False, "validation_data": (X[:5], Y[:5]), "verbose": 0}
    history = train(model, X, Y, epochs=3, callbacks=[Meddling()], **options).history
    return [*results, history["loss"], history["val_loss"], *model.weights]


def loop(model, dataset, step):
    for batch in dataset:
        step(model, *batch)
    return sum(len(labels) for _, labels in dataset)


@tf.function
def noisy_step(model, images, labels):
    with tf.GradientTape() as tape:
        value = loss()(labels, model(images) + tf.random.normal([3]))
    model.optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)


def on_a_host(folder, strategy, rank):
    results = programs(folder, fit, strategy)

    model, accuracy = keras.Sequential(layers()), keras.metrics.SparseCategoricalAccuracy()
    model.weights[0].assign(model.weights[0] + rank)
    step = ours.replicated_step(strategy, model, optimizer(), loss(), [accuracy])
    for batch in ours.distribute_dataset(strategy, loader(folder)):
        step(batch)
    assert float(accuracy.count) == 24
    np.savez("results", *results, *model.weights)

    model = compiled()
    assert_same([predict(model, X, num_processes="auto", verbose=0)], [model(X)])
    scores = evaluate(model, loader(folder, 10), num_processes="auto", verbose=0)
    if rank == 0:  # with no help from the other
        assert evaluate(model, loader(folder, 10), verbose=0) == pytest.approx(scores, 1e-5)

    # The hosts draw differently, and must still end with one model.
    keras.utils.set_random_seed(rank)
    unseeded = Loader(loader(folder).dataset, 10, True)
    assert ours.multi_instance()(loop)(model, unseeded, ours.distributed_step(noisy_step)) == 24
    fit(model, X, Y, batch_size=8, verbose=0)
    np.savez("unseeded", *model.weights)

    with pytest.raises(ValueError, match="seed"):
        fit(model, tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(17, rank).batch(16), verbose=0)
    with pytest.raises(ValueError, match="copies of the model, the optimizer or the loss disagree"):
        fit(compiled(weight_decay=0.1 + rank), X, Y, verbose=0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:keras")
def test_two_hosts(image_folder, tmp_path):
    code = """
        import sys
        from fastvision.train.tensorflow import get_strategy

        strategy = get_strategy(sys.argv[2].split(","), int(sys.argv[3]))

        from tests_tensorflow.test_clusters import on_a_host

        on_a_host(sys.argv[1], strategy, int(sys.argv[3]))
    """
    with two_hosts() as hosts, ExitStack() as cleanup:
        addresses, jobs = ",".join(address for _, address in hosts), []
        for rank, (prefix, _) in enumerate(hosts):
            jobs.append(
                start(code, tmp_path / str(rank), image_folder, addresses, rank, command=[*prefix, sys.executable])
            )
            cleanup.callback(jobs[-1].kill)
        assert [finish(job).count("a callback ran") for job in jobs] == [2, 0]
    expected, replicated = programs(image_folder, keras.Model.fit), compiled()
    replicated.fit(loader(image_folder).to_tf_dataset(), verbose=0)
    for rank in "01":
        assert_same(np.load(tmp_path / rank / "results.npz").values(), [*expected, *replicated.weights])
    assert_same(*(np.load(tmp_path / rank / "unseeded.npz").values() for rank in "01"), atol=0)
