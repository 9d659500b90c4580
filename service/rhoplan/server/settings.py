"""What an operator can choose, and the CPU count that sizes the rest."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rhoplan.engine.catalog import DEFAULT_MODEL
from rhoplan.engine.messages import Limits

LogLevel = Literal["debug", "info", "warning", "error"]
Provider = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Settings:
    models: Path | None = None
    zoo: bool = True
    default_model: str = DEFAULT_MODEL
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    threads: int | None = None
    provider: Provider = "cpu"
    log_level: LogLevel = "info"
    max_queue: int = 32
    max_websockets: int = 256
    max_plan_bytes: int = 256 * 1024
    max_body_bytes: int = 4 * 1024 * 1024
    read_timeout_s: float = 30.0
    limits: Limits = field(default_factory=Limits)
    api_key: str | None = field(default=None, repr=False)

    @property
    def plan_threads(self) -> int:
        """Of one worker."""
        return self.threads or max(1, usable_cpus() // self.workers)


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or its container's quota if that is less.

    A fractional quota is rounded down: threads that spend it early are frozen for the rest of the period.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1.
        if (cgroups / files[0]).exists():
            quota, period = " ".join((cgroups / file).read_text() for file in files).split()
            if quota not in ("max", "-1"):
                return max(1, min(cores, math.floor(int(quota) / int(period))))
    return cores
