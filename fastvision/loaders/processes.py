"""Workers in processes of their own, for code that holds the GIL, is not thread-safe or uses global generators."""

import dataclasses
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from fastvision import cores, failures, machine
from fastvision.frameworks import loaded, require
from fastvision.image.arena import lookups
from fastvision.loaders.formats import BatchFormat
from fastvision.loaders.slabs import Slab, Slabs, SlabWriter
from fastvision.loaders.work import Reading, Result, Work
from fastvision.randomness import derive_seed, seed_globals


@dataclasses.dataclass(frozen=True)
class Start:
    """How workers begin."""

    seed: int
    init: Callable[[int], None] | None
    context: Any  # of multiprocessing, or its name


class _Worker:
    """The loader's side of one process."""

    def __init__(self, process: Any, pipe: Connection, slabs: Slabs, form: BatchFormat) -> None:
        self.process, self._pipe, self._slabs, self._form = process, pipe, slabs, form
        self.pending: deque[tuple[Future[Result | None], Slab]] = deque()
        self.receiver = threading.Thread(target=self._receive, name="fastvision-receiver", daemon=True)
        self._failure: BaseException | None = None

    def submit(self, task: Any) -> "Future[Result | None]":
        future: Future[Result | None] = Future()
        slab = self._slabs.take()
        self.pending.append((future, slab))
        with suppress(OSError):  # a dead worker is reported through the future
            self._pipe.send((task, slab.number))
            _with_socket(self._pipe, lambda channel: socket.send_fds(channel, [b"."], [slab.file.fileno()]))
        self._fail_pending()
        return future

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while self._pipe in wait([self._pipe, self.process.sentinel]):
                self._deliver(*self._pipe.recv())
        self.process.join()
        self._failure = failures.ProcessError(f"A loader worker {failures.how_it_ended(self.process.exitcode)}")
        self._fail_pending()

    def _deliver(self, content: Any, spans: list[Any], is_kept: bool, counts: tuple[int, int]) -> None:
        future, slab = self.pending.popleft()
        lookups.hits, lookups.misses = lookups.hits + counts[0], lookups.misses + counts[1]
        try:
            if isinstance(content, failures.Report):
                raise content.error("a loader worker")
            result = pickle.loads(content, buffers=self._slabs.buffers(slab, spans, is_kept))
            future.set_result(result and result._replace(batch=self._form.pinned(result.batch)))
        except BaseException as error:
            future.set_exception(error)

    def _fail_pending(self) -> None:
        with suppress(IndexError):
            while self._failure:
                self.pending.popleft()[0].set_exception(self._failure)

    def close(self) -> None:
        if self.receiver is not threading.current_thread():
            (self.receiver if self.receiver.ident else self.process).join(5)
        self._pipe.close()


class Processes:
    """Each makes whole batches."""

    def __init__(self, work: Work, cpus: Sequence[Sequence[int]], slabs: Slabs, start: Start) -> None:
        name = start.context or "fork"
        context: Any = multiprocessing.get_context(name) if isinstance(name, str) else name
        unpinned = dataclasses.replace(work, form=dataclasses.replace(work.form, pin_for=None))
        self._workers: list[_Worker] = []
        self._pid = os.getpid()
        try:
            for number, own in enumerate(cpus):
                ours, theirs = context.Pipe()
                arguments = theirs, unpinned, own, (number, len(cpus)), start.seed, start.init
                process = context.Process(
                    target=_serve, args=arguments, name=f"fastvision-loader-{number}", daemon=True
                )
                process.start()
                theirs.close()
                self._workers.append(_Worker(process, ours, slabs, work.form))
            for worker in self._workers:  # only now, as a fork copies no thread but may copy its locks
                worker.receiver.start()
        except BaseException:
            self.stop()
            raise

    def submit(self, task: Any, worker: int | None = None) -> "Future[Result | None]":
        least_busy = min(self._workers, key=lambda worker: len(worker.pending))
        return (least_busy if worker is None else self._workers[worker]).submit(task)

    def stop(self) -> None:
        if os.getpid() == self._pid:
            workers, self._workers = self._workers, []
            for worker in workers:
                worker.process.kill()
            for worker in workers:
                worker.close()


def _with_socket(pipe: Connection, action: Callable[[socket.socket], Any]) -> Any:
    with socket.socket(fileno=os.dup(pipe.fileno())) as channel:
        channel.settimeout(None)
        return action(channel)


def _end_with_parent() -> None:
    """The pipe would not tell, as forked siblings hold its other end too."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _prepare(work: Work, cpus: Sequence[int], place: tuple[int, int], seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an inherited handler, such as Lightning's, would keep us alive
    threading.Thread(target=_end_with_parent, daemon=True).start()
    cores.pin_this_thread(cpus)
    machine.keep_freed_memory()
    seed_globals(seed)
    if torch := loaded("torch"):
        torch.set_num_threads(1)
        module = require("torch.utils.data._utils.worker")  # for get_worker_info, which has no setter
        module._worker_info = module.WorkerInfo(id=place[0], num_workers=place[1], seed=seed, dataset=work.dataset)


def _serve(pipe: Connection, work: Work, cpus: Sequence[int], place: tuple[int, int], seed: int, init: Any) -> None:
    _prepare(work, cpus, place, derive_seed(seed, place[0]))
    writer = SlabWriter()
    while True:
        task, number = pipe.recv()
        (descriptor,) = _with_socket(pipe, lambda channel: socket.recv_fds(channel, 1, 1)[1])
        writer.begin(number, descriptor)
        lookups.hits = lookups.misses = 0
        lends = work.habits.writes_in_place
        content: Any
        spans: list[Any] = []
        try:
            if init:
                init, _ = None, init(place[0])
            if isinstance(task, Reading) and place[0]:
                task = task._replace(seed=derive_seed(task.seed, place[0]))
            content, spans = writer.pickled(work.run(task, writer))
        except BaseException as error:
            content = failures.Report.of(error)
        os.close(descriptor)
        pipe.send((content, spans, lends and not work.habits.writes_in_place, (lookups.hits, lookups.misses)))
