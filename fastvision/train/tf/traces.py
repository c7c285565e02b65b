"""A step's traces, which outlive the replicas that ran them and last as long as stock TensorFlow's would.

A traced function holds the state of its `tf.random` operations. Under a global seed, a step that was traced anew for
each call of `fit` would draw the same noise in each.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary

from fastvision.train.tf import graphs
from fastvision.train.tf.partition import Plan
from fastvision.train.tf.values import Task


@dataclass
class Trace:
    """The caller's side of a step, for one signature."""

    function: graphs.Function
    plan: Plan
    caller_tasks: list[Task] | None = None  # made when the step is first divided


Traces: TypeAlias = dict[Hashable, Trace]

_kept: WeakKeyDictionary[object, Traces] = WeakKeyDictionary()


def kept_with(stock_function: object) -> Traces:
    """The traces of the step that stands in for this function. They are dropped when it is."""
    return _kept.setdefault(stock_function, {})
