"""How every benchmark starts, and where its result goes."""

import argparse
import json
import logging
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rhoplan_training.support.markdown import write_section

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "docs/results"
DEVELOPMENT = 4_000_000  # The first seed on which settings may be chosen. Evaluation seeds start at 0.
KERNEL_PINS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"  # They can hold OpenBLAS to a slower kernel than the core's best.


def command(description: str | None) -> argparse.ArgumentParser:
    logging.getLogger("rhoplan_client").setLevel(logging.ERROR)  # Writing a warning would be timed as part of `act`.
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, default=RESULTS, help="Another folder leaves the docs as they are.")
    return parser


def one_core() -> None:
    """For this thread, and each thread and process that it starts from now on."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    threadpool_limits(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def processor() -> str:
    about = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", about.read_text()) if about.exists() else None
    return found[1] if found else platform.machine()


def stored(folder: Path, name: str) -> dict[str, Any]:
    path = folder / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def store(folder: Path, name: str, result: Mapping[str, Any], *, beside: bool = False) -> dict[str, Any]:
    """With `beside`, the file's other entries stay. Gives all that it then holds, to six significant digits."""
    whole = {"format_version": 1, **(stored(folder, name) if beside else {}), **result}
    whole = json.loads(json.dumps(whole), parse_float=lambda text: float(f"{float(text):.6g}"))
    # A list of numbers keeps to one line.
    text = re.sub(r"\[[-+\d.e,\s]+\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(whole, indent=1))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    return whole


def publish(folder: Path, section: str, text: str) -> None:
    """Prints it, and writes it into docs/results.md if the results went to the docs."""
    print(text, flush=True)
    if folder.resolve() == RESULTS:
        write_section(ROOT / "docs/results.md", section, text)
