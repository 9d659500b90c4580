"""The trials' section of the results page. Each figure stands beside its bar, and every miss is marked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.timing import error_ratio, time_ratio
from benchmarks.trials.bench import Figures
from benchmarks.trials.processes import DEVELOPED_ON, HELD_BACK, SPOILED
from rhoplan_training.support.markdown import escaped, table

_MOST_BROKEN, _ADAPTING_COSTS = 2, 2  # Per cent.
_DEVIATIONS = 4  # Of a plant's noise and its model's error: the most that room may cost.
_OF_THE_TIME, _OF_THE_ERROR = 0.65, 1.1  # The most for `auto`, of the deepest exit's.
_BUILD_MINUTES = {"quadrotor": 5, "quadrotor-one-way": 5}


class Line(NamedTuple):
    what: str
    ours: float
    most: float | None = None
    least: float | None = None
    peer: str = ""

    @property
    def missed(self) -> bool:
        return (self.most is not None and self.ours > self.most) or (self.least is not None and self.ours < self.least)

    @property
    def cells(self) -> list[str]:
        bar = f"≤ {self.most:.3g}" if self.most is not None else "" if self.least is None else f"≥ {self.least:.3g}"
        bar = bar.removeprefix("≤ ") if self.most == 0 else bar
        return [self.what, _marked(f"{self.ours:.3g}", self.missed), bar, self.peer]


def page(stored: Figures) -> str:
    """A trial that has not been run is left out."""
    found = {name: each for name, each in stored.items() if isinstance(each, dict)}
    parts = {"Process plants": _processes(found)}
    for title, lines in (("Robots and houses", _tasks), ("Constraints", _constraints), ("Changes", _changes)):
        rows = [line.cells for line in lines(found)]
        parts[title] = rows and table(["Figure", "rhoplan", "Bar", "Beside"], rows, 1)
    parts |= {"Builds": _builds(found), "Spoiled builds": _spoiled(found), "What depth saves": _depth(found)}
    return "\n\n".join(f"### {title}\n\n{text}" for title, text in parts.items() if text)


def _marked(text: str, missed: bool) -> str:
    return f"**{text}, a miss**" if missed else text


def _controls(trial: Figures) -> bool:
    return not trial["trips"] and np.mean(trial["returns"]) >= np.mean(trial["pid"])


def _processes(found: Figures) -> str:
    rows, medians = [], []
    for group, plants in (("that it was developed on", DEVELOPED_ON), ("that were held back", HELD_BACK)):
        shares = []
        for plant in (each for each in plants if each in found):
            trial = found[plant]
            ours, pid, mpc, plain = (np.mean(trial[each]) for each in ("returns", "pid", "mpc", "without_adapting"))
            shares.append((ours - pid) / (mpc - pid))
            rows.append(
                [
                    plant + (" (held back)" if plants is HELD_BACK else ""),
                    *(f"{each:.1f}" for each in (pid, mpc)),
                    _marked(f"{ours:.1f}", ours < pid),
                    f"{shares[-1]:.2f}",
                    _marked(str(trial["trips"]), trial["trips"] > 0),
                    _marked(f"{plain:.1f}", 100 * (1 - ours / plain) > _ADAPTING_COSTS),
                ]
            )
        if shares:
            medians.append(f"{_marked(f'{np.median(shares):.2f}', np.median(shares) < 0.9)} on the plants {group}")
    header = ["Mean return", "Its PID", "Its MPC", "rhoplan", "Of the way", "Trips", "Without adapting"]
    return rows and f"{table(header, rows, 1)}\n\nThe median is {', and '.join(medians)}. The bar is 0.9."


def _tasks(found: Figures) -> Iterator[Line]:
    for name, label in (("quadrotor", "Quadrotor"), ("quadrotor-one-way", "Quadrotor whose log never turned")):
        tasks, own = (found.get(name, {}).get(each, {}) for each in ("tasks", "own"))
        if tasks:
            yield Line(f"{label}: crashes", sum(each["crashes"] for each in tasks.values()), 0)
        for task in (each for each in ("hold", "go", "circle", "limit") if tasks.get(each, {}).get("error")):
            peer = f"its SE(3) controller, {100 * max(own[task]['error']):.2g}" if task in own else ""
            yield Line(f"{label}, {task}: worst error, cm", 100 * max(tasks[task]["error"]), 3, peer=peer)
        if tasks.get("far", {}).get("sag"):
            yield Line(f"{label}, far: most off its height, m", max(tasks["far"]["sag"]), 0.5)
    if tasks := found.get("arm", {}).get("tasks"):
        free, slow = tasks["reach"], tasks["under speed limits"]
        yield Line("Arm: worst error, mm", 1000 * max(free["error"]), 3)
        yield Line("Arm: reaches that touch a stop", np.count_nonzero(free["on_a_stop"] + slow["on_a_stop"]), 0)
        yield Line("Arm under speed limits: within 3 mm, %", 100 * np.mean(np.less(slow["error"], 0.003)), least=95)
    for name, least in (("house", 5), ("switched-house", 3)):
        if tasks := found.get(name, {}).get("tasks"):
            ours, own, label = tasks["planned"], tasks["thermostat"], name.replace("-", " ").capitalize()
            saved = 100 * (1 - sum(ours["bill"]) / sum(own["bill"]))
            yield Line(f"{label}: saved of its thermostat's bill, %", saved, least=least)
            peer = f"its thermostat, {max(own['discomfort']):.2g}"
            yield Line(f"{label}: worst discomfort, K·h", max(ours["discomfort"]), 0.5, peer=peer)
    if "tanks" in found:
        peer = "a linear model, 0.62; the best published, 0.33"
        yield Line("Real cascaded tanks: error of a free run, V", found["tanks"]["free_run_volts"], 0.62, peer=peer)


def _constraints(found: Figures) -> Iterator[Line]:
    def broken(what: str, shares: list[float], peer: str = "") -> Line:
        return Line(f"{what}: decisions that break it, %", 100 * np.mean(shares), _MOST_BROKEN, peer=peer)

    if trial := found.get("quadrotor"):
        limit, far, windy = (trial["tasks"][each] for each in ("limit", "far", "far, then a tailwind"))
        yield broken("Quadrotor's speed limit and post", limit["broken"] + far["broken"])
        yield broken("The same, from 2 s after a tailwind starts", windy["broken_late"])
        yield Line("It cruises under the limit by, m/s", 1.5 - np.mean(far["cruise"]), _DEVIATIONS * trial["deviation"])
    if trial := found.get("arm"):
        yield broken("Arm's speed limits", trial["tasks"]["under speed limits"]["too_fast"])
    for name in (each for each in ("house", "switched-house") if each in found):
        yield broken(f"{name.replace('-', ' ').capitalize()}'s band", found[name]["tasks"]["planned"]["broken"])
    if trial := found.get("heater"):
        yield broken("Heater's ceiling", trial["broken"])
        yield Line("It rests under the ceiling by, °C", np.mean(trial["rests_under"]), _DEVIATIONS * trial["deviation"])
    if trial := found.get("walker"):
        roomy, bare = trial["tasks"]["default"], trial["tasks"]["no room"]
        yield broken("Walker's speed limit", roomy["broken"], f"with no room, {100 * np.mean(bare['broken']):.2g}")
        under = [trial["limit"] - np.mean(each["speed"]) for each in (roomy, bare)]
        yield Line("Its mean speed is under the limit by, m/s", under[0], peer=f"with no room, {under[1]:.2g}")


def _changes(found: Figures) -> Iterator[Line]:
    def cost(what: str, adapted: list[float], plain: list[float]) -> Line:
        return Line(f"{what}: added by adapting, %", 100 * (np.mean(adapted) / np.mean(plain) - 1), _ADAPTING_COSTS)

    if trial := found.get("four_tank"):
        peer = f"without adapting, {np.mean(trial['leak_offset_unadapted_mm']):.2g}"
        yield Line("Four tanks with a 15% leak: offset, mm", np.mean(trial["leak_offset_mm"]), peer=peer)
    if trial := found.get("quadrotor"):
        for name, what in (("wind", "in a wind of 3 m/s"), ("mass", "with 40% more mass")):
            offset = 1000 * np.mean(trial["tasks"][name]["offset"])
            yield Line(f"Quadrotor {what}: offset, mm", offset, 5, peer="its sensors' noise is 5")
        yield cost("Quadrotor's error", *(trial[each]["circle"]["error"] for each in ("tasks", "without_adapting")))
    if tasks := found.get("arm", {}).get("tasks"):
        yield cost("Arm's error", tasks["reach"]["error"], tasks["without adapting"]["error"])
    for name in (each for each in ("house", "switched-house") if each in found):
        bills = (found[name]["tasks"][each]["bill"] for each in ("planned", "without adapting"))
        yield cost(f"{name.replace('-', ' ').capitalize()}'s bill", *bills)


def _builds(found: Figures) -> str:
    rows = []
    for name, trial in found.items():
        if name not in SPOILED and (built := trial.get("build")):
            minutes = built["cpu_s"] / 60
            rows.append(
                [
                    name,
                    "passed" if built["passed"] else _marked(f"Failed: {_cause(built)}", missed=True),
                    _marked(f"{minutes:.1f}", minutes > _BUILD_MINUTES.get(name, 3)),
                    str(built["plan_horizon"]),
                    f"{trial['plan_ms']:.2g}" if "plan_ms" in trial else "",
                ]
            )
    return rows and table(["Log", "The check", "Core-minutes", "Horizon", "Median plan, ms"], rows, 2)


def _spoiled(found: Figures) -> str:
    rows = []
    for name in (each for each in SPOILED if each in found):
        trial, built = found[name], found[name]["build"]
        result, verdict = "not built", "right"
        if "returns" in trial:
            result = f"{np.mean(trial['returns']):.0f} against {np.mean(trial['pid']):.0f}, {trial['trips']} trips"
            if built["passed"] != _controls(trial):
                verdict = _marked("a false pass" if built["passed"] else "a false alarm", missed=True)
        rows.append([f"{trial['plant']}, {name}", "passed" if built["passed"] else _cause(built), result, verdict])
    return rows and table(["Build", "The check", "Its return against the PID's", "The check was"], rows)


def _depth(found: Figures) -> str:
    rows = []
    for name, (auto, deepest) in found.get("depth", {}).get("plants", {}).items():
        time, error = time_ratio(auto["ms"], deepest["ms"]), error_ratio(auto["error"], deepest["error"])
        ratios = _marked(f"{time:.2f}", time > _OF_THE_TIME), _marked(str(error), error.value > _OF_THE_ERROR)
        rows.append([name, auto["label"], f"{np.median(auto['ms']):.2g}", *ratios])
    header = ["Plant", "`auto`", "ms", "Time over the same search's at the deepest exit", "Error over it"]
    bars = f"The bars are {_OF_THE_TIME} and {_OF_THE_ERROR}. Times are of a whole `act`, on a quiet machine."
    return rows and f"{table(header, rows, 2)}\n\n{bars}"


def _cause(built: Figures) -> str:
    return escaped(built["causes"][0].split(". ")[0])
