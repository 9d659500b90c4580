"""Refuses work that will not fit in memory. Afterwards is too late: polars aborts, and a container is killed."""

import math
import sys
from pathlib import Path

import psutil

from rhoplan.errors import RhoplanError

# cgroup v2, then v1.
_QUOTAS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# Address space that threads' stacks and heaps will take, though they hardly use it.
_RESERVED_BYTES = 256 * 2**20


def check_memory(needed_bytes: float, task: str, remedy: str) -> None:
    if needed_bytes > (spare := spare_bytes()):
        raise RhoplanError(
            f"{task} needs about {needed_bytes / 1e6:,.0f} MB of memory, and this process may take only "
            f"{max(spare, 0) / 1e6:,.0f} MB more. Allow it more, or {remedy}"
        )


def spare_bytes() -> float:
    """By the machine, its container and `ulimit`. What other programs hold now is not counted: it can be paged out."""
    process = psutil.Process()
    used = process.memory_info()
    quotas = [int(text) for path in _QUOTAS if path.exists() and (text := path.read_text().strip()).isdecimal()]
    spare = min([psutil.virtual_memory().total, *quotas]) - used.rss
    if sys.platform == "linux":
        for kind, taken in ((psutil.RLIMIT_AS, used.vms + _RESERVED_BYTES), (psutil.RLIMIT_DATA, used.data)):
            cap, _ = process.rlimit(kind)
            spare = min(spare, math.inf if cap == psutil.RLIM_INFINITY else cap - taken)
    return spare
