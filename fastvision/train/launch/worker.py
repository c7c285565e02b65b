"""The program of a launched process.

It imports only the standard library until it is pinned, as other libraries size their thread pools on import.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

START, JOB, RESULT, ERROR = "start", "job", "result-{}", "error-{}"  # the files in a job's folder


def _end_with_caller(caller: int, folder: Path) -> None:
    """Not by the end of a pipe, which the caller's forked workers would hold open."""
    while os.getppid() == caller:
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _main(caller: int, folder: Path, cpus: list[int]) -> None:
    with suppress(OSError, AttributeError):
        os.sched_setaffinity(0, cpus)
    threading.Thread(target=_end_with_caller, args=(caller, folder), daemon=True).start()
    sys.path[:], sys.argv[:] = pickle.loads((folder / START).read_bytes())

    from fastvision.failures import Report
    from fastvision.saving import write_whole
    from fastvision.train.launch import shipping
    from fastvision.train.launch.rank import Rank

    rank = Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), folder)
    rank.__enter__()  # and left only after a success, as closing its connections would set off other ranks' errors
    try:
        with (folder / JOB).open("rb") as file:
            function, program_state = shipping.receive(file)
        if program_state:
            program_state.apply()
        result = function(rank)
        sys.stdout.flush()
        write_whole(folder / RESULT.format(rank.index), shipping.dumps_for_caller(result))
    except BaseException as error:
        sys.stdout.flush()
        write_whole(folder / ERROR.format(rank.index), pickle.dumps(Report.of(error, shipping.dumps_for_caller)))
        os._exit(1)  # a normal exit would wait for threads that wait for other ranks
    rank.__exit__()


if __name__ == "__main__":
    sys.modules["launched"] = sys.modules["__main__"]  # keeps our globals alive
    sys.modules["__main__"] = type(sys)("__main__")  # for the names of the caller's script
    _main(int(sys.argv[1]), Path(sys.argv[2]), [int(cpu) for cpu in sys.argv[3].split(",")])
