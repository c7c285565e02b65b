"""What the benchmarks share: processes that take turns on the same cores, working copies of a folder, and tables."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import simplejpeg

QUIET = {"NO_ALBUMENTATIONS_UPDATE": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONWARNINGS": "ignore"}
# Keeps glibc from returning memory between batches, which spares a loader its page faults.
TUNED_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}


def keep_freed_memory() -> None:
    """TUNED_MALLOC for this process. Otherwise a time depends on what the code before it freed."""
    m_trim_threshold, m_mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)
    ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)


class Player:
    """An object in a process of its own. It is suspended between calls, so it cannot work ahead in another's turn."""

    def __init__(self, factory: Callable[[], Any], cpus: Sequence[int], environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(factory, theirs))
        own_cpus, own_environment = os.sched_getaffinity(0), dict(os.environ)
        os.sched_setaffinity(0, cpus)
        os.environ.update(QUIET | dict(environment))
        self._process.start()
        os.sched_setaffinity(0, own_cpus)
        os.environ.clear()
        os.environ.update(own_environment)
        theirs.close()
        self._pipe.recv()

    def call(self, method: str, *args: Any) -> Any:
        self._signal(signal.SIGCONT)
        self._pipe.send((method, args))
        result = self._pipe.recv()
        self._signal(signal.SIGSTOP)
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.join()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid or 0, number)


def _serve(factory: Callable[[], Any], pipe: Connection) -> None:
    os.setpgrp()
    multiprocessing.set_start_method("fork", force=True)  # DataLoader's usual one, which `spawn` above has replaced
    served = factory()
    pipe.send(None)
    while True:
        method, args = pipe.recv()
        try:
            pipe.send(getattr(served, method)(*args))
        except ModuleNotFoundError as error:
            pipe.send(error)
        except Exception:
            pipe.send(RuntimeError(traceback.format_exc()))


def read_jpegs(folder: Path, limit: int) -> list[bytes]:
    """Up to `limit` files, spread over the folder, of the kinds that every peer reads."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    files = []
    for path in paths[:: max(len(paths) // limit, 1)][:limit]:
        with suppress(ValueError, KeyError):
            data = path.read_bytes()
            if simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray") and simplejpeg.decode_jpeg(data).size:
                files.append(data)
    if not files:
        sys.exit(f"Found no readable JPEG file under {folder}.")
    return files


def write_unseen_copies(files: Sequence[bytes], count: int, folder: Path) -> Path:
    """An image folder of `count` files. A random comment makes each JPEG a file that no loader has seen before."""
    (folder / "images").mkdir(parents=True)
    for number, data in enumerate(islice(cycle(files), count)):
        after_first = 4 + int.from_bytes(data[4:6])
        unseen = data[:after_first] + b"\xff\xfe\x00\x12" + os.urandom(8).hex().encode() + data[after_first:]
        (folder / "images" / f"{number:06}.jpg").write_bytes(unseen if data[0] == 0xFF else data)
    os.sync()
    return folder


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def stamp(folder: Path) -> None:
    """Notes the time, for benchmarks.training."""
    with (folder / "stamps").open("a") as file:
        print(time.time(), file=file)
