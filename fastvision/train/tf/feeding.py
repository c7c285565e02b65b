"""How each rank gets its part of every batch. A part may be empty.

A Loader travels to the ranks, and each decodes only its part. A tf.data.Dataset stays with the caller, which deals its
batches out: copies of it would each shuffle differently, and many cannot be copied at all.
"""

import multiprocessing
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import tensorflow as tf

from fastvision.loaders import Loader
from fastvision.loaders.tf_data import without_lookahead
from fastvision.ranks import Place
from fastvision.train.tf.groups import Group

_KEPT_PASSES = 8


def part_of(batch: Any, place: Place) -> Any:
    return tf.nest.map_structure(lambda field: field[place.rank :: place.world_size], batch)


def part_spec(dataset: Any) -> Any:
    def unsized(spec: Any) -> Any:
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank == 0:
            raise ValueError(
                f"Only batches of dense tensors can be divided, but the dataset has {spec}. Call its batch()."
            )
        return tf.TensorSpec(spec.shape.rank and [None, *spec.shape[1:]], spec.dtype)

    return tf.nest.map_structure(unsized, dataset.element_spec)


def loader_part(loader: Loader, place: Place) -> Any:
    if loader.is_iterable:
        raise ValueError("A Loader on an iterable dataset cannot be divided. Pass its to_tf_dataset().")
    return loader.for_rank(*place, deal="parts").to_tf_dataset()


def first_batch(data: Any) -> Any:
    """Without using up one of a Loader's epochs."""
    for batch in loader_part(data, Place(0, 1)) if isinstance(data, Loader) else data:
        return batch
    raise ValueError("The data has no batch")


def cluster_part(data: Any, group: Group) -> Any:
    """Every machine has the whole dataset."""
    if isinstance(data, Loader):
        return loader_part(data, group.place)
    part_spec(data)
    fields = tf.nest.flatten(first_batch(data))
    labels = fields[1:] or fields  # the inputs may be augmented differently
    if not group.agree_on(str(field.numpy().tolist()).encode() for field in labels):
        raise ValueError(
            "The machines' datasets begin with different batches. Give every shuffle a seed, or use a Loader."
        )
    return data.map(lambda *batch: part_of(batch if len(batch) > 1 else batch[0], group.place))


class _Dealt(NamedTuple):
    number: int
    spec: Any
    cardinality: int


class Dealer:
    """The caller's side. The ranks ask for each batch together."""

    def __init__(self, size: int, resources: ExitStack) -> None:
        pipes = [[resources.enter_context(end) for end in multiprocessing.Pipe()] for _ in range(size)]
        self._pipes, self.descriptors = [own for own, _ in pipes], [theirs.fileno() for _, theirs in pipes]
        self._datasets: list[Any] = []
        self.error: Exception | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def stand_in_for(self, data: Any) -> bytes:
        if isinstance(data, Loader):
            return cloudpickle.dumps(data)
        self._datasets.append(data.prefetch(2))
        return pickle.dumps(_Dealt(len(self._datasets) - 1, part_spec(data), int(data.cardinality())))

    def _serve(self) -> None:
        passes: dict[tuple[int, int], Any] = {}
        with suppress(EOFError, OSError, TypeError):  # the job has ended
            while True:
                requests = {pipe.recv() for pipe in self._pipes}
                try:
                    if len(requests) > 1:
                        raise RuntimeError("The processes asked for different data. Each must run the same loops.")
                    key = requests.pop()
                    passes[key] = passes.pop(key, None) or self._datasets[key[0]].as_numpy_iterator()
                    batch = next(passes[key], None)
                except Exception as error:
                    self.error = error
                for rank, pipe in enumerate(self._pipes):
                    pipe.send(
                        "failed"
                        if self.error
                        else batch
                        if batch is None
                        else [part_of(batch, Place(rank, len(self._pipes)))]
                    )
                passes = dict(list(passes.items())[-_KEPT_PASSES:])


class Player:
    """A rank's side."""

    def __init__(self, descriptor: int, place: Place) -> None:
        self._pipe, self._place, self._passes = Connection(descriptor), place, count()

    def dataset_for(self, stand_in: bytes) -> Any:
        source = pickle.loads(stand_in)
        if isinstance(source, Loader):
            return loader_part(source, self._place)
        dataset = tf.data.Dataset.from_generator(lambda: self._batches(source.number), output_signature=source.spec)
        return without_lookahead(
            dataset.apply(tf.data.experimental.assert_cardinality(source.cardinality))
            if source.cardinality >= 0
            else dataset
        )

    def _batches(self, number: int) -> Iterator[Any]:
        key = number, next(self._passes)
        while True:
            self._pipe.send(key)
            answer = self._pipe.recv()
            if answer is None:
                return
            if isinstance(answer, str):
                raise RuntimeError("The dataset failed in the calling process")
            yield answer[0]
