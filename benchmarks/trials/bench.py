"""What every trial has: a folder, default builds, and the simulators' process."""

import csv
import json
import os
import subprocess
import sys
import venv
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import rhoplan
from rhoplan.diagnosis.forecasts import column_errors
from rhoplan.engine.local import Local
from rhoplan_client.controller import Controller

Figures = dict[str, Any]
LOG_SEED = 10_000_000  # Far from the seeds that plants are judged on.
_PACKAGES = (["target-gym==0.6.1"], ["--no-deps", "rotorpy==3.0.0"])


class Bench:
    """Logs and bundles stay in `folder`, and are made only if they are not there."""

    def __init__(self, folder: Path, first_seed: int, most_seeds: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._first_seed, self._most_seeds = folder, first_seed, most_seeds

    def seeds(self, count: int) -> range:
        return range(self._first_seed, self._first_seed + min(count, self._most_seeds))

    def simulate(self, *call: Any) -> Any:
        """Makes a plant of `simulators`, or calls a method of the latest."""
        print(json.dumps(call, default=np.ndarray.tolist), file=self._simulators.stdin, flush=True)
        return json.loads(self._simulators.stdout.readline())

    def log(self, name: str, columns: Sequence[str], rows: Callable[[], Iterable[Sequence[float]]]) -> Path:
        if not (path := self.folder / f"{name}.csv").exists():
            table = [columns, *([f"{value:.8g}" for value in row] for row in rows())]
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(table)
        return path

    def build(self, log: Path, name: str | None = None, **options: Any) -> tuple[Local | None, Figures]:
        """The model, or None if the build refused; and what the build said. A list is an option's values."""
        bundle = self.folder / (name or log.stem)
        if not (record := bundle.with_suffix(".json")).exists():
            flags = [
                f"--{flag.replace('_', '-')}={','.join(map(str, np.ravel(each)))}"
                for flag, each in options.items()
                if np.size(each)
            ]
            command, before = (
                [sys.executable, "-m", "rhoplan_training", "build", log, "--out", bundle, "--json"],
                os.times(),
            )
            done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
            said = {"refused": " ".join(done.stderr.split())[-300:]} if done.returncode else json.loads(done.stdout)
            record.write_text(json.dumps(said | {"cpu_s": sum(os.times()[2:4]) - sum(before[2:4])}))
        said = json.loads(record.read_text())
        if "refused" in said:
            return None, {"passed": False, "causes": [said["refused"]]}
        kept = {name: said[name] for name in ("version", "cpu_s", "plan_horizon", "invariant", "warnings")}
        check = {name: (said["check"] or {}).get(name) for name in ("passed", "causes")}
        return rhoplan.load(bundle), kept | check | {"auto": said["calibration"]["auto"]["planner"]}

    def close(self) -> None:
        if "_simulators" in vars(self):
            self._simulators.communicate()

    @cached_property
    def _simulators(self) -> subprocess.Popen[str]:
        python = self.folder / "simulators/bin/python"
        if not (ready := self.folder / "simulators/ready").exists():
            venv.create(ready.parent, with_pip=True)
            for packages in _PACKAGES:
                subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
            ready.touch()
        command = [python, "-I", "-W", "ignore", Path(__file__).with_name("simulators.py")]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Tally:
    """The time and the warnings of all a trial's decisions."""

    def __init__(self) -> None:
        self._ms, self._warnings = list[float](), Counter[str]()

    def act(self, controller: Controller, *given: Any, **fields: Any) -> np.ndarray:
        action = controller.act(*given, **fields)
        self._ms.append(controller.last_plan.timing.compute_ms)
        self._warnings.update(controller.last_plan.warnings.keys())
        return action

    @property
    def figures(self) -> Figures:
        return {"decisions": len(self._ms), "plan_ms": float(np.median(self._ms)), "warned": dict(self._warnings)}


def deviation(model: Local, column: str, decisions: int) -> float:
    """Of a column's noise and the model's error together, over so many decisions of its held-out data."""
    engine = model._catalog.world_model(None)
    errors = column_errors(engine.dynamics(), engine.heldout, decisions)
    return float(errors[engine.dynamics().manifest.interface.columns.index(column)])


def rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
