"""Refuses work that will not fit in memory. Afterwards is too late: polars aborts, and a container is killed."""

import ctypes
import math
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rhoplan.errors import RhoplanError

# cgroup v2, then v1.
_QUOTAS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_RESERVED_BYTES = 96 * 2**20  # Address space that threads' stacks and BLAS will take, and hardly use.
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def check_memory(needed_bytes: float, task: str, remedy: str) -> None:
    if needed_bytes > (spare := spare_bytes()):
        raise RhoplanError(
            f"{task} needs about {needed_bytes / 1e6:,.0f} MB of memory, and this process may take only "
            f"{max(spare, 0) / 1e6:,.0f} MB more. Allow it more, or {remedy}"
        )


def conserve_address_space() -> None:
    """Call it before polars starts its threads. glibc would give each a heap of 64 MB, which `ulimit -v` counts."""
    if sys.platform == "linux" and psutil.Process().rlimit(psutil.RLIMIT_AS)[0] != psutil.RLIM_INFINITY:
        with suppress(AttributeError):  # Another C library.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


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
