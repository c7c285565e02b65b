"""The life of a worker process."""

import gc
import os
import pickle
import queue
import select
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastvision import cores, failures, machine, randomness
from fastvision.frameworks import require
from fastvision.image.arena import Arena, lookups, shared_arena
from fastvision.loaders.batching.slabs import Contents, SlabWriter
from fastvision.loaders.workers import channel, open_files, worker_info
from fastvision.loaders.workers.running import Runner
from fastvision.loaders.workers.work import GRACE_SECONDS, Reading, StoppedError, Task, Work

_PARENT_CHECK_MILLISECONDS = 500


@dataclass(frozen=True)
class Setup:
    """How the workers of a pool begin."""

    work: Work
    count: int
    seed: int
    init: Callable[[int], None] | None
    uses_torch: bool
    files: list[open_files.OpenFile]
    indexes: Arena = field(default_factory=shared_arena)  # which a spawned worker joins as it unpickles this


class Request(NamedTuple):
    task: Task | Reading
    slabs: list[int]  # for the batch
    unused_slabs: list[int]


class Reply(NamedTuple):
    contents: Contents  # of a Result, or of a failures.Report
    index_hits: int
    index_misses: int


class _Inbox:
    """Reads in a thread, so that the loader never waits to send, and a request to stop is heard in mid-batch."""

    def __init__(self, loader: socket.socket) -> None:
        self.requests: queue.SimpleQueue[bytearray | None] = queue.SimpleQueue()
        self._loader, self._parent, self._is_stopping = loader, os.getppid(), False
        threading.Thread(target=self._read, name="fastvision-inbox", daemon=True).start()

    def is_stopping(self) -> bool:
        return self._is_stopping

    def stop(self, *_: object) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            signal.alarm(GRACE_SECONDS + 1)  # ends a worker whose loader is no longer there to do it
            self.requests.put(None)

    def _read(self) -> None:
        """The channel would not tell of the parent's death, as forked siblings hold its other end too."""
        poller = select.poll()
        poller.register(self._loader, select.POLLIN)
        with suppress(EOFError, OSError):
            while os.getppid() == self._parent:
                if poller.poll(_PARENT_CHECK_MILLISECONDS):
                    self.requests.put(channel.receive(self._loader)[0])
        self.stop()


def serve(loader: socket.socket, setup: Setup, number: int, cpus: Sequence[int]) -> None:
    """Answers requests until the channel is shut, then finishes the sample in hand and flushes."""
    gc.freeze()  # a collection would copy each inherited page, and finalize the parent's garbage a second time
    loader.settimeout(None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    cores.pin_this_thread(cpus)
    inbox = _Inbox(loader)
    signal.signal(signal.SIGTERM, inbox.stop)  # an inherited handler, such as Lightning's, would keep us alive
    _prepare(setup, number)
    server = _Server(setup, number, inbox.is_stopping)
    with suppress(StoppedError, ConnectionError):
        while (request := inbox.requests.get()) and not inbox.is_stopping():
            server.answer(request, loader)
    del server  # closes a stream that is still open
    if setup.work.is_foreign:
        open_files.flush(open_files.files_of(setup.work.dataset))


def _prepare(setup: Setup, number: int) -> None:
    open_files.reopen(setup.files)
    machine.keep_freed_memory()
    if setup.uses_torch:
        require("torch").set_num_threads(1)
    randomness.begin_sample_on_globals(randomness.derive_seed(setup.seed, number))
    worker_info.begin_worker(number, setup.count, setup.seed >> 1, setup.work.dataset)


class _Server:
    def __init__(self, setup: Setup, number: int, is_stopping: Callable[[], bool]) -> None:
        self._writer = SlabWriter()
        self._failure: BaseException | None = None
        try:
            if setup.init:
                setup.init(number)
            self._runner = Runner(setup.work, number, is_stopping)
        except BaseException as error:
            self._failure = error

    def answer(self, message: bytearray, loader: socket.socket) -> None:
        request: Request = pickle.loads(message)
        self._writer.begin(request.slabs, request.unused_slabs)
        lookups.hits = lookups.misses = 0
        try:
            contents = self._contents(self._result(request))
        except StoppedError:
            raise
        except BaseException as error:
            contents = self._writer.without_arrays(pickle.dumps(failures.Report.of(error)))
        with self._writer.new_descriptors() as descriptors:
            channel.send(loader, pickle.dumps(Reply(contents, lookups.hits, lookups.misses)), descriptors)

    def _contents(self, result: Any) -> Contents:
        try:
            return self._writer.contents(result)
        except Exception as error:
            error.add_note("The batch cannot leave its worker process. Pass num_workers=0 to load it in the caller.")
            raise

    def _result(self, request: Request) -> Any:
        if self._failure:
            raise self._failure
        return self._runner.run(request.task, self._writer)
