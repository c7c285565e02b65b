"""Choosing a strategy, and describing a cluster to TensorFlow.

TensorFlow's own resolvers would not do. That for SLURM sorts the nodes as text, so that on n[9-10] each task takes the
other's address, and refuses names such as rack[1-2]n[1-4]. That for SageMaker is not public, and reads variables that
only SageMaker's training toolkit sets.
"""

import functools
import json
import os
import re
import socket
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from braceexpand import braceexpand

from fastvision import ranks
from fastvision.train.tf import private
from fastvision.train.tf.collectives import Cluster, this_cluster

DEFAULT_PORT = 8890
SAGEMAKER_CONFIG = Path("/opt/ml/input/config/resourceconfig.json")


def is_configured() -> bool:
    """Whether TF_CONFIG is set."""
    return bool(os.environ.get("TF_CONFIG"))


def cluster_config(
    hosts: Sequence[str] | None = None,
    current_host: str | int | None = None,
    port: int = DEFAULT_PORT,
    resource_config: str | os.PathLike[str] | None = None,
) -> dict[str, Any] | None:
    """Returns TF_CONFIG's content: from `hosts`, else SageMaker's resourceconfig.json, else srun's variables; or None.

    Args:
        hosts: The machines' names, each of which may end in :port.
        current_host: One of them or its position, by default this machine's name.
        port: For hosts that name none. Several processes on one host take the ports after it.
        resource_config: SageMaker's resourceconfig.json, if it is not in its usual place.
    """
    if hosts is None and (resource_config or SAGEMAKER_CONFIG.exists()):
        path = Path(resource_config or SAGEMAKER_CONFIG)
        try:
            resources = json.loads(path.read_bytes())
            hosts, current_host = resources["hosts"], resources["current_host"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} must be JSON with 'hosts' and 'current_host'") from None
    elif hosts is None and "SLURM_STEP_NODELIST" in os.environ:
        nodes = zip(_slurm_nodes(os.environ["SLURM_STEP_NODELIST"]), ranks.slurm_tasks_per_node(), strict=True)
        hosts, current_host = [node for node, tasks in nodes for _ in range(tasks)], int(os.environ["SLURM_PROCID"])
    if hosts is None:
        return None
    hosts = [host.strip() for host in (hosts.split(",") if isinstance(hosts, str) else hosts)]
    earlier: Counter[str] = Counter()
    addresses = []
    for host in hosts:  # several processes on one host take neighbouring ports
        addresses.append(host if re.search(r":\d+$", host) else f"{host}:{port + earlier[host]}")
        earlier[host] += 1
    return {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": _position(hosts, current_host)}}


def _slurm_nodes(text: str) -> list[str]:
    """From node[01-03,7],other."""

    def as_braces(match: re.Match[str]) -> str:
        spans = [f"{{{span.replace('-', '..')}}}" if "-" in span else span for span in match[1].split(",")]
        return "{" + ",".join(spans) + "}" if len(spans) > 1 else spans[0]

    return [
        node
        for group in re.findall(r"(?:[^,[]|\[[^]]*])+", text)
        for node in braceexpand(re.sub(r"\[(.*?)]", as_braces, group))
    ]


def _position(hosts: list[str], current_host: str | int | None) -> int:
    own = socket.gethostname() if current_host is None else current_host
    matching = [at for at, host in enumerate(hosts) if own in (at, host, host.rpartition(":")[0])]
    if len(matching) != 1:
        raise ValueError(f"current_host={own!r} does not name exactly one of {hosts}. Pass its name or its position.")
    return matching[0]


def get_strategy(
    hosts: Sequence[str] | None = None,
    current_host: str | int | None = None,
    port: int | None = None,
    resource_config: str | os.PathLike[str] | None = None,
) -> tf.distribute.Strategy:
    """Returns a MultiWorkerMirroredStrategy on a cluster, a MirroredStrategy on several GPUs, or the default strategy.

    Call it before any other TensorFlow operation. Without arguments, a TF_CONFIG that is set comes first, and then what
    `cluster_config` finds. A cluster needs a trusted network: TensorFlow's server lets anyone run code.

    Args:
        hosts: The machines' names, each of which may end in :port.
        current_host: One of them or its position, by default this machine's name.
        port: For hosts that name none, by default 8890.
        resource_config: SageMaker's resourceconfig.json, if it is not in its usual place.
    """
    if hosts or port or resource_config or not is_configured():
        config = cluster_config(hosts, current_host, port or DEFAULT_PORT, resource_config)
        if config and len(config["cluster"]["worker"]) > 1:
            os.environ["TF_CONFIG"] = json.dumps(config)
    if is_configured() and ranks.current_place().world_size > 1:
        return _cluster_strategy()
    if len(tf.config.get_visible_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


@functools.cache
def _cluster_strategy() -> tf.distribute.MultiWorkerMirroredStrategy:
    """A process can join only once."""
    return tf.distribute.MultiWorkerMirroredStrategy()


def join() -> Cluster:
    """The cluster that TF_CONFIG describes. It is joined now, unless the user has made its strategy."""
    if not private.has_joined_cluster():
        _cluster_strategy()
    return this_cluster()
