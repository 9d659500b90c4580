"""Writes the zoo's section of docs/results.md, from the bundles and from the results that bench_returns.py stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rhoplan_zoo
from benchmarks.harness import RESULTS, publish, stored
from rhoplan.bundle.calibration import Calibration
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.verdict import judge
from rhoplan_training.checks.calibration.choose import margin
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.support.markdown import table

# From TD-MPC2's result files: its final return, that at 500,000 steps, and SAC's at 500,000.
PUBLISHED = {
    "cartpole-swingup": (877, 876, 835),
    "acrobot-swingup": (663, 361, 2),
    "reacher-easy": (987, 919, 918),
    "finger-spin": (991, 985, 873),
    "hopper-hop": (449, 303, 38),
    "walker-walk": (981, 979, 953),
    "cheetah-run": (896, 758, 595),
    "quadruped-walk": (971, 957, 199),
    "humanoid-walk": (900, 278, 1),
}
TITLES = {
    "random": "Random",
    "policy": "Prior alone",
    "depth 2": "Depth 2",
    "full": "`full`",
    "router": "`router`",
    "auto": "`auto`",
}


@dataclass
class Model:
    name: str
    version: str
    manifest: WorldModelManifest
    arms: dict[str, Any]
    times: dict[str, Any]

    @property
    def calibration(self) -> Calibration:
        assert self.manifest.calibration
        return self.manifest.calibration

    def returns(self, arm: str) -> NDArray[np.float64]:
        return np.array(self.arms[arm]["returns"])

    def over_prior(self, arm: str) -> NDArray[np.float64]:
        return self.returns(arm) - self.returns("policy")

    def against_prior(self, arm: str) -> str:
        """Any loss beyond the paired interval counts. A gain must also be a hundredth of the prior's return."""
        gain = self.over_prior(arm)
        if gain.mean() < -margin(gain, 0.975):
            return "worse"
        return "better" if gain.mean() > max(margin(gain, 0.975), 0.01 * self.returns("policy").mean()) else "level"

    def kept(self, arm: str) -> float:
        random = self.returns("random").mean()
        return (self.returns(arm).mean() - random) / (self.returns("full").mean() - random)


def models() -> list[Model]:
    times = stored(RESULTS, "zoo-times")["models"]
    found = []
    for name in PUBLISHED:
        if (rhoplan_zoo.BUNDLES / name).exists():
            bundle, returns = read_world_model(name), stored(RESULTS, f"returns-{name}")
            if returns.get("version") != bundle.version:
                raise SystemExit(f"the stored returns are of another version of {name}: run bench_returns.py {name}")
            found.append(Model(name, bundle.version, bundle.manifest, returns["arms"], times[name]))
    return found


def interval(values: NDArray[np.float64], sign: str = "") -> str:
    digits = int(margin(values, 0.975) < 3)
    return f"{values.mean():{sign}.{digits}f} ± {margin(values, 0.975):.{digits}f}"


def returns_table(zoo: list[Model]) -> str:
    rows = [[model.name, *(interval(model.returns(arm)) for arm in TITLES)] for model in zoo]
    return table(["Task", *TITLES.values()], rows, words=1)


def prior_table(zoo: list[Model]) -> str:
    arms = "full", "router", "auto"
    rows = [
        [model.name, *(f"{interval(model.over_prior(arm), '+')}, {model.against_prior(arm)}" for arm in arms)]
        for model in zoo
    ]
    return table(["Task", *(TITLES[arm] for arm in arms)], rows, words=1)


def limits_table(zoo: list[Model]) -> str:
    limits, rows = stored(RESULTS, "limits")["models"], []
    for model in zoo:
        if (found := limits.get(model.name)) is None:
            continue
        if found["version"] != model.version:
            raise SystemExit(f"the stored limits are of another version of {model.name}: run bench_limits.py")
        for change, title in (("limit", f"At most {found['limit']:g} m/s"), ("half", "Half the actions' range")):
            arms = [found["arms"][f"{change}, {arm}"] for arm in ("prior", "full")]
            rows.append(
                [
                    model.name,
                    title,
                    *(interval(np.array(arm["returns"])) for arm in arms),
                    *(f"{np.mean(arm['speeds']):.2f}" for arm in arms),
                    *(f"{arm['too_fast']:.0%}" if change == "limit" else "" for arm in arms),
                ]
            )
    figures = [f"{figure}, {arm}" for figure in ("Return", "Mean m/s", "Too fast") for arm in ("prior", "`full`")]
    return table(["Task", "Change", *figures], rows, words=2)


def savings_table(zoo: list[Model]) -> str:
    rows = []
    for model in zoo:
        auto = model.calibration.auto.planner
        cells = [f"{model.kept(arm):.3f} at {model.arms[arm]['blocks_saved']:.1%}" for arm in list(TITLES)[1:]]
        search = 1 - auto.candidates * auto.iterations / (128 * 3)
        rows.append([model.name, auto.label, *cells[:2], *cells[3:], f"{search:.1%}"])
    header = ["Task", "`auto` is", "Prior alone", "Depth 2", "`router`", "`auto`", "Saved by `auto`'s search alone"]
    return table(header, rows, words=2)


def cost_table(zoo: list[Model]) -> str:
    arms = "full", "router", "auto"
    rows = [
        [
            model.name,
            f"{1000 * (model.manifest.interface.period_s or 0):.0f}",
            *(f"{model.arms[arm]['macs_per_plan'] / 1e6:.0f}" for arm in arms),
            *(f"{model.times[arm]['median_ms']:.1f}" for arm in arms),
            f"{model.times['auto']['p99_http_ms']:.1f}",
        ]
        for model in zoo
    ]
    costs = [f"{TITLES[arm]}, {unit}" for unit in ("MMAC", "ms") for arm in arms]
    return table(["Task", "Period, ms", *costs, "`auto` over HTTP, p99 ms"], rows, words=1)


def diagnosis_table(zoo: list[Model]) -> str:
    rows = []
    for model in zoo:
        verdict = judge(model.manifest.twins, None)
        controls = "yes" if model.calibration.controls else "**no**"
        rows.append([model.name, controls, verdict.regime, f"{verdict.rho_k4:.2f}", f"{verdict.rho_k1:.2f}"])
    return table(["Task", "Controls it", "Regime", "ρ at K=4", "ρ at K=1"], rows, words=3)


def published_table(zoo: list[Model]) -> str:
    rows = []
    for model in zoo:
        config: Any = model.manifest.provenance.config
        steps = config["collect"]["decisions"] * model.manifest.interface.action_repeat
        rows.append([model.name, f"{model.returns('full').mean():.0f}", f"{steps:,}", *map(str, PUBLISHED[model.name])])
    header = ["Task", "Our `full`", "Our steps", "TD-MPC2, final", "TD-MPC2, 500,000 steps", "SAC, 500,000 steps"]
    return table(header, rows, words=1)


def section() -> str:
    zoo = models()
    controlled = [model for model in zoo if model.calibration.controls]
    machine = stored(RESULTS, "zoo-times")["machine"]
    short = ", ".join(model.name for model in controlled if model.kept("auto") < 0.95) or "no task"

    def where(verdict: str) -> str:
        return ", ".join(model.name for model in controlled if model.against_prior("full") == verdict) or "no task"

    return f"""\
## The zoo

World models for {len(zoo)} of dm_control's tasks, beside the [drone](#robots-from-logs) and three
[flow networks](#flow-networks). To rebuild one from its
[recipe](../model_zoo/rhoplan_zoo/recipes), which says how long that takes:

```sh
rhoplan-train build dmc:walker-walk --recipe model_zoo/rhoplan_zoo/recipes/walker-walk.toml --out models/walker-walk
```

### Returns

`python -m benchmarks.bench_returns TASK`: over HTTP, on seeds 0 to 19.
Each ± is a 95% interval. "Depth 2" is `full` at the shallowest exit. The best possible return is 1,000.

{returns_table(zoo)}

### Does planning earn its cost?

Each planner's return minus that of the prior alone, which costs no blocks, on the same seeds. "Level" means inside the
interval, or a gain of under 1% of the prior's return.

{prior_table(controlled)}

`full` is clearly better than the prior on {where("better")}.
**The prior alone is as good on {where("level")}.**
`full` is worse on {where("worse")}.

### When the task changes

A prior does only what it was trained for, and a plan can be [told of a new limit](tasks.md) in the request.
`python -m benchmarks.bench_limits`, on seeds 0 to 4. The prior's actions are clipped to the halved range, and it
cannot be told of a speed limit at all. "Too fast" is the share of decisions at over 1.1 times the limit. The return
is still that of the original task, so keeping a speed limit may lower it.

{limits_table(zoo)}

### What the presets save

The share of `full`'s gain over random that each keeps, at the share of its blocks that each saves.

{savings_table(controlled)}

Calibration aims for `auto` to keep 0.95. On these seeds it falls short on {short}.

### Cost of a plan

`python -m benchmarks.bench_returns --time MACHINE`: 200 plans for each preset in closed loop, on one core of {machine}.
Times are the server's median, except the last, which is what the client waits.

{cost_table(zoo)}

### Diagnosis

ρ is at horizon 10, on held-out episodes of the explorer. With one seed, each regime is provisional.
[Calibration](planning.md#targets) says what counts as control.

{diagnosis_table(zoo)}

### Beside published results

TD-MPC2's budget is not ours: it trains on a GPU, and decides every second simulator step. Counted from its default
networks, a plan of 512 candidates and 6 iterations is about 23,000 MMAC, and the humanoid's 8 iterations are 31,000.
Steps are the simulator's, spent on training. Its returns and SAC's are from its authors' result files
(`nicklashansen/tdmpc2`). Its final ones are after 4,000,000 steps, or 14,000,000 on the humanoid.

{published_table(zoo)}"""


if __name__ == "__main__":
    publish(RESULTS, "zoo", section())
