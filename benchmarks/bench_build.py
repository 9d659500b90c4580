"""Processor time and peak memory of a build from the drone's log, and from that log ten times as long.

python -m benchmarks.bench_build [OPTIONS OF rhoplan-train build]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = ["--observation", "x,z,pitch,vx,vz,q", "--action", "throttle,pitch_cmd"]


def measure(logs: list[Path], out: Path) -> dict[str, float]:
    command = [
        sys.executable,
        "-m",
        "rhoplan_training",
        "build",
        *logs,
        *COLUMNS,
        "--out",
        out,
        "--json",
        *sys.argv[1:],
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        transitions = json.load(child.stdout)["transitions"]
        usage = os.wait4(child.pid, 0)[2]
    return {
        "transitions": transitions,
        "cpu_s": round(usage.ru_utime + usage.ru_stime),
        "peak_mb": usage.ru_maxrss // 1024,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{copy}.csv") for copy in range(10)]
        # By another process, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", "examples.record", "drone", logs[0]], check=True)
        for copy in logs[1:]:
            copy.write_bytes(logs[0].read_bytes())
        for count in (1, 10):
            print(json.dumps(measure(logs[:count], Path(folder, f"drone{count}"))), flush=True)
