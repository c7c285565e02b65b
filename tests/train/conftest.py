"""Two ranks that serve many tests, as starting Lightning takes seconds. Trainers on them join their job."""

import logging
import os
import select
import warnings
from contextlib import ExitStack
from multiprocessing.connection import Connection, Pipe

import cloudpickle
import pytest

from fastvision.train import launch


def serve(rank, descriptors):
    rank.init_process_group()
    connection = Connection(descriptors[rank.index])
    while True:
        function = cloudpickle.loads(connection.recv_bytes())
        logging.disable(logging.INFO)
        warnings.simplefilter("ignore")
        connection.send_bytes(cloudpickle.dumps(function()))
        os.environ.pop("PL_GLOBAL_SEED", None)
        os.environ.pop("PL_SEED_WORKERS", None)


class TwoRanks:
    def __init__(self):
        self.resources, self.processes = ExitStack(), None

    def __call__(self, function):
        """Each rank's result."""
        if self.processes is None:
            self.pipes = [[self.resources.enter_context(end) for end in Pipe()] for _ in range(2)]
            descriptors = [theirs.fileno() for _, theirs in self.pipes]
            job = launch.start(lambda rank: serve(rank, descriptors), 2, descriptors=descriptors, inherit_state=False)
            self.processes = self.resources.enter_context(job)
        try:
            for own, _ in self.pipes:
                own.send_bytes(cloudpickle.dumps(function))
            return [self.receive(own) for own, _ in self.pipes]
        except BaseException:
            self.close()
            raise

    def receive(self, connection):
        while not select.select([connection], [], [], 0.05)[0]:
            self.processes.check()
        return cloudpickle.loads(connection.recv_bytes())

    def close(self):
        self.resources.close()
        self.processes = None


@pytest.fixture(scope="package")
def on_two_ranks():
    ranks = TwoRanks()
    yield ranks
    ranks.close()


@pytest.fixture(autouse=True)
def without_lightnings_seed():
    yield
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        os.environ.pop(name, None)


@pytest.fixture
def pretend_gpus(monkeypatch):
    """Enough to make a trainer, but not to run it."""

    def pretend(count):
        monkeypatch.setattr("torch.cuda.device_count", lambda: count)

    return pretend
