"""If one of these fails, Keras or TensorFlow has changed a private name: mend fastvision/train/tf/private.py."""

import ast
from pathlib import Path

import keras
import tensorflow as tf

from fastvision.train.tf import private


def test_no_other_file_uses_a_private_name_or_a_mock():
    folder = Path(private.__file__).parent
    found = []
    for path in {*folder.glob("*.py"), folder.parent / "keras.py", folder.parent / "tensorflow.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            text = ast.unparse(node) if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute) else ""
            is_hidden = isinstance(node, ast.Attribute) and node.attr[0] == "_" and not node.attr.endswith("__")
            is_foreign = is_hidden and ast.unparse(node.value) != "self"
            is_inner = any(name in text for name in ("keras.src", "tensorflow.python", "__internal__"))
            if "unittest" in text or (path.name != "private.py" and (is_foreign or is_inner)):
                found.append(f"{path.name}:{node.lineno}: {text}")
    assert not found


def test_functional_models():
    inputs = keras.Input((1,))
    assert type(keras.Model(inputs, inputs + 1)) is private.Functional
    assert private.are_functional_arguments((inputs,), {"outputs": inputs})
    assert not private.are_functional_arguments((), {"name": "model"})


def test_layers_come_outermost_first():
    inner = keras.Sequential([keras.layers.ReLU()])
    outer = keras.Sequential([inner])
    assert private.all_layers(outer) == [outer, inner, inner.layers[0]]


def test_the_epoch_at_which_fit_resumes():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    assert private.resumed_epoch(model) is None
    private.set_resumed_epoch(model, 2)
    assert model.fit(tf.ones((1, 1)), tf.ones(1), epochs=3, verbose=0).epoch == [2]


def test_the_strategy_of_a_model_and_its_optimizer():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
    private.build_optimizer(model.optimizer, model.weights)
    with private.without_strategy(model):
        assert model.distribute_strategy is tf.distribute.get_strategy()
        assert not isinstance(model.weights[0].value, tf.distribute.DistributedValues)
    assert model.distribute_strategy is strategy
    assert all(isinstance(slot.value, tf.distribute.DistributedValues) for slot in model.optimizer.variables)


def test_the_state_of_the_runtime():
    assert private.uses_onednn()  # as conftest.py asks
    assert not private.has_joined_cluster()
    assert not tf.function(private.is_compiling, autograph=False)()
    assert tf.function(private.is_compiling, autograph=False, jit_compile=True)()
    assert not private.is_recording_gradients()
    with tf.GradientTape():
        assert private.is_recording_gradients()


def test_functions_and_their_graphs():
    inner = tf.function(lambda values: [tf.negative(values)], autograph=False)
    assert not private.is_jit_compiled(inner)
    assert private.is_jit_compiled(tf.function(lambda: None, jit_compile=True))
    outer = tf.function(lambda values: inner(values), autograph=False).get_concrete_function(tf.TensorSpec([]))
    assert list(map(float, private.call_flat(outer, [tf.constant(2.0)]))) == [-2]
    (call,) = [operation for operation in outer.graph.get_operations() if operation.type == "PartitionedCall"]
    assert not private.is_compiled_call(call)
    compiled = tf.function(lambda: tf.function(lambda: 1, jit_compile=True)()).get_concrete_function()
    assert any(map(private.is_compiled_call, compiled.graph.get_operations()))
    assert private.called_graph(call).outputs[0].op.inputs[0].op.type == "Neg"


def test_functions_from_another_process():
    graph = tf.compat.v1.GraphDef()
    graph.library.function.append(tf.function(lambda: tf.constant(3)).get_concrete_function().function_def)
    graph.library.function[0].signature.name = "from_elsewhere"
    private.register_functions(graph)
    assert int(tf.raw_ops.PartitionedCall(args=[], Tout=[tf.int32], f="from_elsewhere")[0]) == 3


def test_a_view_of_a_tensor():
    assert private.array_view(tf.constant(2, tf.bfloat16)).astype(float).tolist() == 2


def test_constants_in_a_graph():
    with tf.Graph().as_default():
        assert private.constant_value(tf.math.floormod(tf.constant([5, -1]), 4)).tolist() == [1, 3]
        assert private.constant_value(tf.compat.v1.placeholder(tf.int32, [])) is None
