"""Workers in processes of their own, for code that holds the GIL, is not thread-safe or uses global generators."""

import dataclasses
import multiprocessing.util
import os
import pickle
import queue
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from multiprocessing.connection import wait
from typing import Any

from fastvision import failures
from fastvision.frameworks import loaded
from fastvision.image.arena import lookups
from fastvision.loaders.batching.formats import BatchFormat
from fastvision.loaders.batching.slabs import Pin, SlabPool, SlabSet, SlabUser
from fastvision.loaders.workers import channel, open_files, starting
from fastvision.loaders.workers.serving import Reply, Request, Setup, serve
from fastvision.loaders.workers.work import GRACE_SECONDS, Reading, Result, Task, Work

DESCRIPTORS_FOR_A_WORKER = 3  # its channel, and two of multiprocessing's

_Outbox = queue.SimpleQueue[tuple[socket.socket, bytes] | None]


@dataclasses.dataclass(frozen=True)
class ProcessOptions:
    context: Any  # of multiprocessing
    init: Callable[[int], None] | None
    is_persistent: bool
    pin_slabs: Pin | None  # for batches that go to a GPU straight from shared memory


class _Worker:
    """The loader's side of one process."""

    def __init__(self, process: Any, own_end: socket.socket, user: SlabUser, slabs: SlabPool) -> None:
        self.process, self.channel, self.user, self._slabs = process, own_end, user, slabs
        self.pending: deque[tuple[Future[Result], SlabSet]] = deque()
        self.failure: BaseException | None = None
        self._receiver: threading.Thread | None = None

    def listen(self, form: BatchFormat, pin_slabs: Pin | None) -> None:
        self._form, self._pin_slabs = form, pin_slabs
        self._receiver = threading.Thread(target=self._receive, name="fastvision-receiver", daemon=True)
        self._receiver.start()

    def submit(self, task: Task | Reading, outbox: _Outbox) -> Future[Result]:
        future: Future[Result] = Future()
        used = self._slabs.take(self.user)
        request = Request(task, [slab.number for slab in used.slabs], self.user.take_unused())
        message = pickle.dumps(request)
        self.pending.append((future, used))
        outbox.put((self.channel, message))
        self._fail_pending()
        return future

    def _receive(self) -> None:
        with suppress(EOFError, OSError, ValueError):  # the last if a collection in this very thread closes the channel
            while self.channel in wait([self.channel, self.process.sentinel]):
                self._deliver(*channel.receive(self.channel))
        self.process.join()
        self.user.is_alive = False
        self.failure = failures.ProcessError(f"A loader worker {failures.how_it_ended(self.process.exitcode)}")
        self._fail_pending()

    def _deliver(self, message: bytearray, descriptors: list[int]) -> None:
        future, used = self.pending.popleft()
        try:
            reply: Reply = pickle.loads(message)
            lookups.hits += reply.index_hits
            lookups.misses += reply.index_misses
            buffers = self._slabs.buffers(used, reply.contents, descriptors, self._pin_slabs)
            result = pickle.loads(reply.contents.pickled, buffers=buffers)
            if isinstance(result, failures.Report):
                raise result.error("a loader worker")
            result = result._replace(batch=self._form.pinned(result.batch))
            del buffers
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _fail_pending(self) -> None:
        with suppress(IndexError):
            while self.failure:
                future, used = self.pending.popleft()
                self._slabs.give_back(used)
                future.set_exception(self.failure)

    def end(self, deadline: float) -> None:
        """Kills the process if it is still at work then."""
        if not wait([self.process.sentinel], max(deadline - time.monotonic(), 0)):
            self.process.kill()
        if self._receiver is not threading.current_thread():
            (self._receiver or self.process).join(GRACE_SECONDS)
        self.channel.close()


class Processes:
    """Each makes whole batches. They stop when nothing refers to this any more, or at exit."""

    def __init__(
        self, work: Work, cpus: Sequence[Sequence[int]], seed: int, options: ProcessOptions, slabs: SlabPool
    ) -> None:
        self._workers: list[_Worker] = []
        self._outbox: _Outbox = queue.SimpleQueue()
        self._sender = threading.Thread(target=_send, args=(self._outbox,), name="fastvision-sender", daemon=True)
        # Unlike atexit, this runs before multiprocessing terminates its daemons, and in its children too.
        self.stop = multiprocessing.util.Finalize(self, _stop, (self._workers, self._outbox, self._sender), None, 10)
        try:
            self._start(work, cpus, seed, options, slabs)
        except BaseException:
            self.stop()
            raise

    def _start(
        self, work: Work, cpus: Sequence[Sequence[int]], seed: int, options: ProcessOptions, slabs: SlabPool
    ) -> None:
        is_forked = options.context.get_start_method() == "fork"
        files = _files_to_reopen(work, options) if is_forked else []
        unpinned = dataclasses.replace(work, form=dataclasses.replace(work.form, pin_for=None))
        setup = Setup(unpinned, len(cpus), seed, options.init, bool(loaded("torch")), files)
        slabs.drop_unusable(SlabUser(is_forked))
        for number, own_cpus in enumerate(cpus):
            with starting.alone(), starting.holding_back_ctrl_c() if is_forked else nullcontext():
                own_end, their_end = channel.channel_pair()
                arguments, name = (their_end, setup, number, own_cpus), f"fastvision-loader-{number}"
                process, user = options.context.Process(target=serve, args=arguments, name=name), SlabUser(is_forked)
                process.daemon = True
                with their_end, nullcontext() if options.is_persistent else slabs.forking_workers():
                    process.start()
                self._workers.append(_Worker(process, own_end, user, slabs))
        # Only now, as a fork copies no thread but may copy its locks.
        self._sender.start()
        for worker in self._workers:
            worker.listen(work.form, options.pin_slabs)

    @property
    def is_whole(self) -> bool:
        return bool(self._workers) and not any(worker.failure for worker in self._workers)

    def submit(self, task: Task | Reading, worker: int | None = None) -> Future[Result]:
        if worker is None:
            return min(self._workers, key=lambda each: len(each.pending)).submit(task, self._outbox)
        return self._workers[worker].submit(task, self._outbox)


def _files_to_reopen(work: Work, options: ProcessOptions) -> list[open_files.OpenFile]:
    if work.is_foreign or work.collate_fn or options.init:
        return open_files.files_being_read((work.dataset, work.collate_fn))
    return open_files.files_of_the_program()


def _send(outbox: _Outbox) -> None:
    """In a thread, so that a worker which does not read cannot block the consumer past its timeout."""
    while entry := outbox.get():
        with suppress(OSError):  # a dead worker is reported through its futures
            channel.send(*entry)


def _stop(workers: list[_Worker], outbox: _Outbox, sender: threading.Thread) -> None:
    outbox.put(None)
    for worker in workers:
        with suppress(OSError):
            worker.channel.shutdown(socket.SHUT_RDWR)
    if sender.ident and sender is not threading.current_thread():
        sender.join(GRACE_SECONDS)
    deadline = time.monotonic() + GRACE_SECONDS
    while workers:
        workers.pop().end(deadline)
