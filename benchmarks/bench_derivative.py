"""Plans in an imported derivative: step doubling against fixed Runge-Kutta grids, in the same planner.

    python -m benchmarks.bench_derivative

Needs the `train` extra. An error is the largest in any column, against DOP853 at 1e-11. The grid is the coarsest whose
worst error over one decision is no more than step doubling's, from every state of the plans that were returned.
Times are process CPU time, with the planners taking turns.
"""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
from scipy.integrate import solve_ivp

from benchmarks import harness
from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.graph_model import GraphModel
from rhoplan_training.models.imported.bundle import import_graphs

PERIOD, HORIZON, MOST_FORCE = 0.05, 20, 4.0
INTERFACE = Interface(
    observation=(Entry(name="x"), Entry(name="v")),
    action_low=(-MOST_FORCE,),
    action_high=(MOST_FORCE,),
    period_s=PERIOD,
)


class Plant(NamedTuple):
    """A unit mass under the action, and a force of `gain` × `shape`(x). `operator` is `shape` in ONNX."""

    operator: str
    shape: Callable[[float], float]
    gain: float

    def exact(self, state: Reals, action: float) -> Reals:
        def rates(_: float, y: Reals) -> list[float]:
            return [y[1], action + self.gain * self.shape(y[0])]

        return solve_ivp(rates, (0, PERIOD), state, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]


PLANTS = {
    "wall, 1e4 N/m": Plant("Relu", lambda x: max(x, 0), -1e4),
    "wall, 1e5 N/m": Plant("Relu", lambda x: max(x, 0), -1e5),
    "pendulum": Plant("Sin", np.sin, -10),
}


class Grid(GraphModel):
    steps = 1

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        field, u = self._sessions.graphs[self._sessions.exit_names[depth]], self._robot_actions(actions)
        h, state = PERIOD / self.steps, z.astype(np.float64)  # In float32, rounding would spoil a fine grid.
        for _ in range(self.steps):
            k1 = field(z, u)
            k2 = field(z + h / 2 * k1, u)
            k3 = field(z + h / 2 * k2, u)
            state += h / 6 * (k1 + 2 * (k2 + k3) + field(z + h * k3, u))
            z = state.astype(np.float32)
        self.meter.exits[depth] += len(z)
        self.meter.field_evaluations += 4 * self.steps * len(z)
        return z


class GridEngine(WorldModelEngine):
    steps = 1

    def dynamics(self) -> Grid:
        model = Grid(self.sessions)
        model.steps = self.steps
        return model


def engine_of(plant: Plant, tol: float) -> WorldModelEngine:
    graph = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        plant (float[rows, 2] s, float[rows, 1] u) => (float[rows, 2] rates) <float k = {{{plant.gain:.1f}}}> {{
            x, v = Split<axis = 1, num_outputs = 2>(s)  shape = {plant.operator}(x)  f = Mul(shape, k)  a = Add(u, f)
            rates = Concat<axis = 1>(v, a)
        }}"""
    )
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, path := Path(folder) / "plant.onnx")
        bundle = import_graphs("plant", [path], None, INTERFACE, HORIZON, [], tol).bundle
    return WorldModelEngine(bundle, RuntimeOptions(), Limits())


def timed(engine: WorldModelEngine, request: PlanRequest) -> tuple[PlanReply, float]:
    started = time.process_time()
    return engine.plan(request), 1000 * (time.process_time() - started)


@np.errstate(all="ignore")  # A coarse grid overflows in the wall.
def compare(plant: Plant, tol: float, plans: int) -> list[dict[str, Any]]:
    """Each plan starts too fast to stop short of x = 0, where a wall is, and is to come to rest just before it."""
    ours, starts = engine_of(plant, tol), np.random.default_rng(0).uniform([-0.2, 1.5], [-0.05, 2.5], (plans, 2))
    requests = [
        PlanRequest(observation=start.tolist(), goal=[-0.1, 0.0], goal_weights=[10.0, 1.0], seed=seed, predict=True)
        for seed, start in enumerate(starts)
    ]
    replies = [ours.plan(request) for request in requests]
    paths = [
        [request.observation, *(reply.predicted_observations or [])]
        for request, reply in zip(requests, replies, strict=True)
    ]
    z = np.array(paths, np.float32)[:, :-1].reshape(-1, 2)
    actions = np.array([reply.actions for reply in replies], np.float32).reshape(-1, 1)
    exact = np.array([plant.exact(*pair) for pair in zip(z.astype(float), actions[:, 0].tolist(), strict=True)])

    def decision_error(engine: WorldModelEngine) -> float:
        return float(np.abs(engine.dynamics().step(z, actions / MOST_FORCE, 1) - exact).max())

    def coarsest(error: float) -> GridEngine:
        grid = GridEngine(ours.bundle, RuntimeOptions(), Limits())
        while not decision_error(grid) <= error:
            grid.steps += 1  # At a kink the error does not fall steadily, so no count can be skipped.
            if grid.steps > 2000:
                raise SystemExit(f"no grid reaches an error of {error:g}")
        return grid

    def plan_error(request: PlanRequest, reply: PlanReply) -> float:
        path = itertools.accumulate(np.ravel(reply.actions), plant.exact, initial=np.array(request.observation))
        return float(np.abs(np.array(list(path))[1:] - np.array(reply.predicted_observations)).max())

    engines = {
        "step doubling": ours,
        "grid, as accurate": coarsest(decision_error(ours)),
        "grid, within tol": coarsest(tol),
    }
    turns = [[timed(engine, request) for engine in engines.values()] for request in requests]
    return [
        {
            "integrator": name,
            "steps": getattr(engine, "steps", None),
            "decision_error": decision_error(engine),
            "plan_error": max(plan_error(request, reply) for request, (reply, _) in zip(requests, runs, strict=True)),
            "field_evaluations": float(np.mean([reply.compute.field_evaluations for reply, _ in runs])),
            "ms": float(np.mean([ms for _, ms in runs])),
            "score": float(np.mean([reply.predicted_return for reply, _ in runs])),
        }
        for (name, engine), runs in zip(engines.items(), zip(*turns, strict=True), strict=True)
    ]


def main() -> None:
    parser = harness.command(__doc__)
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--plans", type=int, default=8)
    options = parser.parse_args()
    harness.one_core()

    rows = []
    print(
        "| Plant | Integrator | Steps | Error, a decision | Error, a plan | Evaluations | ms | Score |\n"
        + "|---" * 8
        + "|"
    )
    for name, plant in PLANTS.items():
        for row in compare(plant, options.tol, options.plans):
            rows.append({"plant": name, **row})
            line = "| {plant} | {integrator} | {steps} | {decision_error:.1e} | {plan_error:.1e} "
            print((line + "| {field_evaluations:,.0f} | {ms:.0f} | {score:.3f} |").format(**rows[-1]), flush=True)
    harness.store(options.results, "derivative-bench", {"tol": options.tol, "plans": options.plans, "rows": rows})


if __name__ == "__main__":
    main()
