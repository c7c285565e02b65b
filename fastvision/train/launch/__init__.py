"""Runs a function on several pinned ranks of this machine. It imports no framework.

The ranks are new interpreters that get the function by value, so the caller's script is neither forked nor run again:
it needs no `__main__` guard, and may be a notebook. See docs/launching.md.
"""

from fastvision.train.launch.jobs import is_launched, join, run, start
from fastvision.train.launch.placement import ProcessCount, check_counts, process_count
from fastvision.train.launch.processes import Processes
from fastvision.train.launch.rank import Rank

__all__ = ["ProcessCount", "Processes", "Rank", "check_counts", "is_launched", "join", "process_count", "run", "start"]
