"""Keeps results.json whole and current while a study runs."""

from collections.abc import Sequence
from pathlib import Path

from rhoplan.errors import RhoplanError
from rhoplan_training.research.study.config import Run, Study
from rhoplan_training.research.study.gates import with_gates
from rhoplan_training.research.study.records import Result, Results, read_results
from rhoplan_training.support.files import replacing

RESULTS_FILE = "results.json"


class ResultsFile:
    """A finished run is never dropped, even if the study no longer lists it. A failed one is tried again."""

    def __init__(self, folder: Path, name: str, study: Study, runs: Sequence[Run]) -> None:
        self._path, self._name, self._study, self._runs = folder / RESULTS_FILE, name, study, runs
        earlier = read_results(self._path) if self._path.exists() else Results(name=name)
        self._finished = {result.name: result for result in earlier.runs}
        self._failed = {run.name: earlier.failed[run.name] for run in runs if run.name in earlier.failed}
        if earlier.runs and earlier.factors != study.factors:
            raise RhoplanError(f"{self._path} holds a study with other factors: choose another --out")
        for run in runs:
            if self._finished.get(run.name, run).recipe != run.recipe:
                raise RhoplanError(f"{self._path} holds {run.name} under other settings: choose another --out")

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self._runs if run.name not in self._finished]

    def record(self, run: Run, result: Result | str) -> None:
        self._failed.pop(run.name, None)
        if isinstance(result, str):
            self._failed[run.name] = result
        else:
            self._finished[run.name] = result
        self.save()

    def save(self) -> Results:
        # In the study's order rather than that of finishing, so that the file does not depend on the schedule.
        names = dict.fromkeys([*(run.name for run in self._runs), *self._finished])
        results = Results(
            name=self._name,
            factors=self._study.factors,
            gate_1=self._study.gate_1,
            runs=tuple(self._finished[name] for name in names if name in self._finished),
            failed=dict(sorted(self._failed.items())),
            pending=tuple(run.name for run in self.unfinished if run.name not in self._failed),
        )
        results = with_gates(results)
        with replacing(self._path) as partial:
            partial.write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
        return results
