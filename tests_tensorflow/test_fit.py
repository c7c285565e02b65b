"""Keras's `fit`, `evaluate` and `predict` in several processes, against stock Keras in one."""

import gc
import shutil
import sys
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from fastvision import transforms
from fastvision.datasets import ImageFiles
from fastvision.loaders import Loader
from fastvision.train import evaluate, fit, predict
from fastvision.train import keras as ours
from fastvision.train.tf.graphs import COMPILED
from fastvision.train.tf.processes import Processes
from tests.scripts import run
from tests_tensorflow.common import (
    WEIGHTS,
    X,
    Y,
    assert_same,
    assert_same_training,
    compiled,
    divided,
    layers,
    loader,
    loss,
    optimizer,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("two_workers"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:keras"),
]


@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 2}, {"jit_compile": True}])
def test_arrays_with_callbacks_that_write_files(options, tmp_path):
    """With L2, clipping, sample weights, and a last batch of one sample."""
    alone, together = compiled(**options), compiled(ours.Sequential, **options)
    arguments = {"batch_size": 8, "epochs": 2, "sample_weight": WEIGHTS, "validation_data": (X[:9], Y[:9])}
    alone.fit(X, Y, shuffle=False, verbose=0, **arguments)
    files = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv", append=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "saved.keras"),
    ]
    with divided():
        history = together.fit(X, Y, shuffle=False, verbose=0, callbacks=files, num_processes=2, **arguments)
    assert history is together.history
    assert_same_training(together, alone)
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3
    saved = keras.saving.load_model(tmp_path / "saved.keras", {"Scaled": type(alone.layers[1])})
    assert_same(saved.weights, alone.weights)


def test_a_loader_with_class_weights_between_two_stock_fits(image_folder):
    alone, together = compiled(), compiled()
    options = {"class_weight": {0: 3, 1: 1, 2: 0.5}, "verbose": 0}
    for model in (alone, together):
        model.fit(X, Y, shuffle=False, verbose=0)
    training, validation = loader(image_folder), loader(image_folder, 5)
    alone.fit(training.to_tf_dataset(), validation_data=validation.to_tf_dataset(), epochs=2, **options)
    with divided():
        fit(together, loader(image_folder), loader(image_folder, 5), num_processes=2, max_epochs=2, **options)
    assert_same_training(together, alone)
    assert vars(together).keys() == vars(alone).keys()
    for model in (alone, together):
        model.fit(X, Y, shuffle=False, verbose=0)
    assert_same_training(together, alone)


def test_an_interrupted_fit_resumes_from_its_backup_with_averaged_weights(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    def trained(folder, **options):
        options |= {"batch_size": 6, "epochs": 3, "shuffle": False, "validation_split": 0.3, "verbose": 0}
        model = compiled(use_ema=True, ema_momentum=0.5)
        callbacks = [keras.callbacks.BackupAndRestore(folder), keras.callbacks.SwapEMAWeights()]
        with pytest.raises(KeyboardInterrupt):
            fit(
                model, X, Y, callbacks=[*callbacks, keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)], **options
            )
        model = compiled(use_ema=True, ema_momentum=0.5)
        assert fit(model, X, Y, callbacks=callbacks, **options).epoch == [1, 2]
        return model

    assert_same_training(trained(tmp_path / "together", num_processes=2), trained(tmp_path / "alone"))


def test_a_py_dataset_with_worker_processes():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return X[index::2], Y[index::2]

    alone, together = compiled(), compiled()
    alone.fit(Batches(), epochs=2, shuffle=False, verbose=0)
    fit(together, Batches(workers=2, use_multiprocessing=True), epochs=2, shuffle=False, verbose=0, num_processes=2)
    assert_same_training(together, alone)


def test_a_seeded_shuffle_of_arrays_and_a_model_that_fit_builds():
    def trained(train):
        keras.utils.set_random_seed(3)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dropout(0.5), keras.layers.Dense(3)])
        model.compile(optimizer(), loss())
        train(model, X, Y, batch_size=6, epochs=2, verbose=0)
        return model

    with divided():
        together = trained(lambda *arguments, **options: fit(*arguments, num_processes=2, **options))
    assert_same_training(together, trained(keras.Model.fit))


def test_a_trace_lasts_until_the_next_compile():
    """It holds the state of tf.random, so a new one for each call would repeat the noise."""

    def losses(**options):
        model = compiled(keras.Sequential, keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x))))
        for call in range(4):
            model.layers[0].trainable = call < 2
            if call == 3:
                model.compile(optimizer(), loss())
            yield fit(model, X[:8], Y[:8], shuffle=False, verbose=0, **options).history["loss"]
        yield from model.get_weights()
        models.add(model)

    models = weakref.WeakSet()
    with divided():
        together = list(losses(num_processes=2))
    assert_same(together, losses())
    gc.collect()
    assert not models


def test_an_unseeded_shuffle_of_a_generator_gives_each_sample_once():
    def numbers():
        return (([number], [2**number]) for number in range(5))

    data = tf.data.Dataset.from_generator(numbers, output_signature=(tf.TensorSpec([1]),) * 2).shuffle(5).batch(3)
    model = ours.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[keras.metrics.MeanMetricWrapper(lambda targets, _: targets * 5, name="sum")])
    with divided():
        assert model.fit(data, epochs=3, num_processes=2, verbose=0).history["sum"] == [31, 31, 31]


def test_several_inputs_and_outputs_with_text_masks_and_a_recurrent_layer():
    def trained(train):
        keras.utils.set_random_seed(0)
        image, words, extra = (
            keras.Input((6, 6, 3)),
            keras.Input((3,), dtype="string"),
            keras.Input((1,), optional=True),
        )
        numbers = keras.layers.StringLookup(vocabulary=["a", "b"], mask_token="")(words)
        text = keras.layers.GRU(2)(keras.layers.Embedding(4, 3, mask_zero=True)(numbers))
        both = keras.layers.Concatenate()([keras.layers.Flatten()(keras.layers.Conv2D(2, 3)(image)), text])
        both = keras.layers.Lambda(lambda pair: pair[0], output_shape=(34,))([both, extra])
        model = keras.Model([image, words, extra], {name: keras.layers.Dense(3)(both) for name in ("kind", "size")})
        model.compile(optimizer(), {"kind": loss(), "size": "mae"}, loss_weights={"kind": 1, "size": 0.3})
        texts = tf.constant([["a", "b", ""], ["c", "", ""]] * 8)
        train(
            model, [X[:16], texts, None], {"kind": Y[:16], "size": X[:16, 0, 0]}, batch_size=8, shuffle=False, verbose=0
        )
        return model

    with divided():
        together = trained(lambda *arguments, **options: fit(*arguments, num_processes=2, **options))
    assert_same_training(together, trained(keras.Model.fit))


class Adversarial(keras.Model):
    """Two optimizers, random inputs, and a penalty on a gradient."""

    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(108), keras.layers.Reshape((6, 6, 3))])
        self.critic = keras.Sequential(layers())
        self.seeds, self.optimizers = keras.random.SeedGenerator(1), [optimizer(), optimizer()]
        self.built = True

    def train_step(self, images):
        noise = keras.random.normal((tf.shape(images)[0], 2), seed=self.seeds)
        with tf.GradientTape() as tape:
            both = tf.concat([images, self.generator(noise)], 0)
            with tf.GradientTape() as inner:
                inner.watch(both)
                scores = self.critic(both)
            real, fake = tf.split(scores, 2)
            value = tf.reduce_mean(fake - real) + tf.reduce_mean(inner.gradient(scores, both) ** 2)
        self.optimizers[0].apply(tape.gradient(value, self.critic.weights), self.critic.weights)
        with tf.GradientTape() as tape:
            fooled = -tf.reduce_mean(self.critic(self.generator(noise)))
        self.optimizers[1].apply(tape.gradient(fooled, self.generator.weights), self.generator.weights)
        return {"critic": value, "generator": fooled}


def test_an_adversarial_pair():
    models = []
    for processes in (1, 2):
        keras.utils.set_random_seed(0)
        models.append(Adversarial())
        models[-1].compile()
        fit(models[-1], X[:12], batch_size=6, shuffle=False, epochs=2, verbose=0, num_processes=processes)
    assert_same_training(*models)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_directory_with_steps_per_epoch_in_mixed_precision(image_folder, policy):
    keras.config.set_dtype_policy(policy)
    try:
        alone, together = compiled(), compiled()
    finally:
        keras.config.set_dtype_policy("float32")
    for model, processes in ((alone, 1), (together, 2)):
        model.compile(keras.optimizers.LossScaleOptimizer(optimizer(), 256, dynamic_growth_steps=5), loss())
        data = keras.utils.image_dataset_from_directory(
            image_folder, image_size=(6, 6), batch_size=8, shuffle=False, verbose=False
        )
        data = data.map(lambda images, labels: (images / 255, labels)).repeat()
        fit(model, data, num_processes=processes, epochs=3, steps_per_epoch=4, verbose=0)
    assert (int(together.optimizer.iterations), float(together.optimizer.dynamic_scale)) == (12, 1024)
    assert_same(together.weights, alone.weights, atol=0.01)  # 16 bits have two or three digits
    assert np.abs(together.get_weights()[-2] - compiled().get_weights()[-2]).max() > 0.05


@pytest.mark.parametrize("jit_compile", [False, True])
def test_what_needs_xla_keeps_it(jit_compile):
    """Without oneDNN a CPU has no grouped convolution's gradient, and XLA draws other masks."""

    def model():
        extra = keras.layers.Conv2D(4, 1, groups=2, kernel_initializer="ones"), keras.layers.Dropout(0.5, seed=1)
        return compiled(keras.Sequential, *extra, jit_compile=jit_compile)

    alone, together = model(), model()
    alone.fit(X, Y, shuffle=False, verbose=0)
    with divided() as plans:
        fit(together, X, Y, shuffle=False, verbose=0, num_processes=2)
    assert_same_training(together, alone)
    compiled_kinds = {operation.type for operation in plans[0].rules if COMPILED in operation.node_def.attr}
    assert {"Conv2D", "Conv2DBackpropFilter"} <= compiled_kinds


def test_a_model_that_was_made_in_a_strategys_scope():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        together = compiled()
    alone = compiled()
    for _ in range(2):
        alone.fit(X, Y, batch_size=8, shuffle=False, verbose=0)
        fit(together, X, Y, batch_size=8, shuffle=False, verbose=0, num_processes=2)
    assert_same_training(together, alone)
    for variable in (*together.weights, *together.optimizer.variables):
        first, second = variable.value.values
        assert_same([first], [second], atol=0)


@pytest.mark.parametrize("processes", [1, 2])
def test_evaluate_and_predict_take_a_loader(image_folder, processes):
    model = compiled(ours.Sequential, keras.layers.BatchNormalization())
    model.steps_per_execution = 2
    options = {"num_processes": processes, "verbose": 0}
    scores = keras.Model.evaluate(model, loader(image_folder, 10).to_tf_dataset(), verbose=0, return_dict=True)
    outputs = keras.Model.predict(model, loader(image_folder, 10).to_tf_dataset(), verbose=0)
    assert model.evaluate(loader(image_folder, 10), return_dict=True, **options) == pytest.approx(scores, 1e-5)
    assert evaluate(model, loader(image_folder, 10), **options) == pytest.approx(
        [scores["loss"], scores["accuracy"]], 1e-5
    )
    assert_same([model.predict(loader(image_folder, 10), **options)], [outputs])
    assert_same([predict(model, loader(image_folder, 10), **options)], [outputs])
    assert evaluate(model, X, Y, **options) == pytest.approx(keras.Model.evaluate(model, X, Y, verbose=0), 1e-5)


@pytest.mark.parametrize("processes", [1, 2])
def test_predict_keeps_each_path_beside_its_output(image_folder, tmp_path, processes):
    shutil.copytree(image_folder / "ant", tmp_path / "photos")
    (tmp_path / "photos" / "00.jpg").rename(tmp_path / "photos" / "é \udcff.jpg")
    files = ImageFiles(tmp_path / "photos", transforms.Compose([transforms.Resize((6, 6)), transforms.ToArray()]))
    model = compiled()
    expected = {str(path): model(image[None])[0] for image, path in map(files.__getitem__, range(len(files)))}
    outputs, paths = predict(model, Loader(files, 3, shuffle=True), num_processes=processes, verbose=0)
    assert sorted(paths) == sorted(expected)
    assert_same(outputs, map(expected.get, paths))
    assert len(predict(model, Loader(files, 3), num_processes=processes, verbose=0, steps=1)[1]) == 3

    for damaged in list(expected)[:4]:  # a whole batch, and one more
        with open(damaged, "r+b") as file:
            file.truncate(30)
    outputs, paths = predict(
        model, Loader(files, 3, on_error="drop", max_skipped=1), num_processes=processes, verbose=0
    )
    assert paths == list(expected)[4:]
    assert_same(outputs, map(expected.get, paths))


def test_gpus_share_each_batch_inside_this_process(three_gpus, monkeypatch):
    """The caller has taken their memory, so no other process may need them."""
    monkeypatch.setattr(Processes, "__init__", None)
    alone, together = (compiled(keras.Sequential, keras.layers.BatchNormalization()) for _ in range(2))
    alone.fit(X, Y, batch_size=5, shuffle=False, verbose=0)  # the last batch leaves a device without work
    with divided(), pytest.warns(UserWarning, match="so there are 3"):
        fit(together, X, Y, batch_size=5, shuffle=False, verbose=0, num_processes=4)
    assert_same_training(together, alone)


def test_saved_models_load_without_fastvision(tmp_path):
    inputs = keras.Input((2,))
    models = {
        "a.keras": ours.Model(inputs, keras.layers.Dense(1)(inputs)),
        "b.keras": ours.Sequential([inputs, keras.layers.Dense(1)]),
    }
    for name, model in models.items():
        assert isinstance(model, ours.Model)
        model.compile("sgd", "mse")
        assert model.fit(np.ones((4, 2)), np.ones(4), num_processes=1, verbose=0).epoch == [0]
        model.save(tmp_path / name)
    code = """
        import sys
        sys.modules["fastvision"] = None
        import keras
        print([type(keras.saving.load_model(name)).__name__ for name in ("a.keras", "b.keras")])
    """
    assert "['Functional', 'Sequential']" in run(code, tmp_path)
    assert "torch" not in sys.modules


def test_what_cannot_be_divided_is_refused(image_folder):
    class Own(keras.Sequential):
        def make_train_function(self, force=False):
            return super().make_train_function(force)

    with pytest.raises(ValueError, match="own make_train_function"):
        fit(compiled(Own), X, Y, num_processes=2)
    eager = compiled()
    eager.run_eagerly = True
    with pytest.raises(ValueError, match="run_eagerly"):
        fit(eager, X, Y, num_processes=2)
    with pytest.raises(ValueError, match="Leave out y"):
        fit(compiled(), loader(image_folder), y=Y, num_processes=2)


def test_errors_are_those_of_stock_keras_and_leave_the_weights_so_far():
    def checked(step, batch):
        return tf.debugging.check_numerics(batch[0] / tf.cast(1 - step, tf.float32), "bad batch"), batch[1]

    alone = compiled()
    alone.fit(X[:8], Y[:8], shuffle=False, verbose=0)
    bad_images = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8).enumerate().map(checked)
    bad_label = tf.data.Dataset.from_tensor_slices((X, np.where(np.arange(17) == 14, 7, Y))).batch(8)
    for data, message in ((bad_label, "label value of 7"), (bad_images, "bad batch")):
        model = compiled()
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            fit(model, data, num_processes=2, verbose=0)
        assert_same(model.weights, alone.weights)
