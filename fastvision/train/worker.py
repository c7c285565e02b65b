"""The program of a launched process, and the files through which it talks to the launcher.

It imports only the standard library until it is pinned, as other libraries size their thread pools on import.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any


def write_job(folder: Path, pickled_function: bytes) -> None:
    (folder / "start").write_bytes(pickle.dumps((sys.path, sys.argv)))
    (folder / "job").write_bytes(pickled_function)


def has_result(folder: Path, rank: int) -> bool:
    return (folder / f"result-{rank}").exists()


def read_result(folder: Path, rank: int) -> Any:
    return pickle.loads((folder / f"result-{rank}").read_bytes())


def read_errors(folder: Path) -> dict[int, Any]:
    return {int(path.name[6:]): pickle.loads(path.read_bytes()) for path in folder.glob("error-*")}


def _end_with_launcher(lifeline: int, folder: Path) -> None:
    os.read(lifeline, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _main(folder: Path, cpus: list[int]) -> None:
    threading.Thread(target=_end_with_launcher, args=(os.dup(0), folder), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[:], sys.argv[:] = pickle.loads((folder / "start").read_bytes())
    rank = os.environ["RANK"]

    from fastvision.cores import pin_this_thread
    from fastvision.failures import Report
    from fastvision.saving import write_whole

    pin_this_thread(cpus)

    import cloudpickle

    try:
        function, repeat_program_state = pickle.loads((folder / "job").read_bytes())
        repeat_program_state()
        result = function(folder)
        sys.stdout.flush()
        write_whole(folder / f"result-{rank}", cloudpickle.dumps(result))
    except BaseException as error:
        write_whole(folder / f"error-{rank}", pickle.dumps(Report.of(error, cloudpickle.dumps)))
        sys.stdout.flush()
        os._exit(1)  # a normal exit would wait for threads that wait for other ranks


if __name__ == "__main__":
    _main(Path(sys.argv[1]), [int(cpu) for cpu in sys.argv[2].split(",")])
