"""A step's arguments and results as flat lists of tensors, and calling a step from inside a graph."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fastvision.train.tf import graphs, private

_ARRAYS = np.ndarray, np.generic
_TENSORS = tf.Tensor, tf.RaggedTensor, tf.SparseTensor, *_ARRAYS
_this_thread = threading.local()


class _Same:
    """Equal only for the same object, which it keeps alive so that no other takes its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class Call:
    """A step's arguments.

    Attributes:
        tensors: Those that are tensors or arrays, at any depth.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves = tf.nest.flatten((args, kwargs))
        self._structure = tf.nest.map_structure(lambda _: None, (args, kwargs))
        self._places = tuple(at for at, leaf in enumerate(leaves) if isinstance(leaf, _TENSORS))
        self._others = [None if isinstance(leaf, _TENSORS) else leaf for leaf in leaves]
        self.tensors = [
            tf.convert_to_tensor(leaf) if isinstance(leaf, _ARRAYS) else leaf
            for leaf in leaves
            if isinstance(leaf, _TENSORS)
        ]

    def key(self) -> Hashable:
        """What a trace depends on, besides the tensors."""
        others = [repr(leaf) if isinstance(leaf, int | float | str | bytes) else _Same(leaf) for leaf in self._others]
        return repr(self._structure), self._places, tuple(others)

    def bind(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """The step as a function of the tensors. It holds the other arguments, but not these tensors."""
        structure, places, others = self._structure, self._places, self._others

        def on_tensors(*tensors: tf.Tensor) -> Any:
            given = dict(zip(places, tensors, strict=True))
            leaves = [given.get(at, other) for at, other in enumerate(others)]
            args, kwargs = tf.nest.pack_sequence_as(structure, leaves)
            return step(*args, **kwargs)

        return on_tensors


def flattened(structure: Any) -> list[tf.Tensor]:
    """The dense tensors in a structure, in the order in which a traced function has them."""
    return [leaf for leaf in tf.nest.flatten(structure, expand_composites=True) if leaf is not None]


def packed(traced: graphs.Function, outputs: Sequence[tf.Tensor]) -> Any:
    """The outputs in the structure that the function returns."""
    remaining = iter(outputs)
    return tf.nest.map_structure(
        lambda leaf: None if leaf is None else next(remaining), traced.structured_outputs, expand_composites=True
    )


def as_outermost(step: Callable[..., Any]) -> Callable[..., Any]:
    """The step, for tracing. Steps that it calls become part of it, and are divided with it."""

    def outermost(*args: Any, **kwargs: Any) -> Any:
        was_inside, _this_thread.is_inside = is_inside_a_step(), True
        try:
            return step(*args, **kwargs)
        finally:
            _this_thread.is_inside = was_inside

    return outermost


def is_inside_a_step() -> bool:
    """Whether this thread is tracing a function from `as_outermost`."""
    return getattr(_this_thread, "is_inside", False)


def call_from_graph(step: Callable[..., Any], divided: Callable[..., Any], call: Call) -> Any:
    """Has the graph being traced call `divided` each time that it runs, as only then is the batch's size known.

    `step` is the same undivided. It tells the results and the variables, and stands in where Python cannot be called.
    """
    traced = graphs.trace(call.bind(as_outermost(step)), list(map(graphs.spec_of, call.tensors)))
    if private.is_compiling() or any(map(tf.is_symbolic_tensor, traced.captured_inputs)):
        return call.bind(step)(*call.tensors)
    run, count = call.bind(divided), len(call.tensors)
    # With the variables as inputs, tf.function keeps the step in order with their other uses.
    handles = [captured for captured in traced.captured_inputs if captured.dtype == tf.resource]
    outputs = tf.py_function(
        lambda *inputs: flattened(run(*inputs[:count])),
        [*call.tensors, *handles],
        [output.dtype for output in traced.outputs],
    )
    return packed(traced, [tf.ensure_shape(outputs[at], output.shape) for at, output in enumerate(traced.outputs)])
