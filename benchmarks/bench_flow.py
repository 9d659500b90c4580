"""Step doubling against scipy, torchode and the uniform grid: one core, the same weights, equal final error.

    python -m benchmarks.bench_flow [--model spirals]

Needs the `train` and `bench` extras. An input's error is the max-norm of its final (q, p) against a float64
DOP853 solution. Each rival gets the loosest tolerance at which its median error is no more than ours.
"""

import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
import torchode
from scipy.integrate import solve_ivp

from benchmarks import harness
from benchmarks.timing import timed
from rhoplan.bundle.store import read_bundle
from rhoplan.engine.flow import FlowEngine, InferRequest
from rhoplan.engine.messages import Limits
from rhoplan.flow import step_doubling, uniform_grid
from rhoplan.flow.render import Reals
from rhoplan.runtime.flow_model import FlowModel
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.flow.examples import TOYS, toy
from rhoplan_zoo import BUNDLES

Outcome = tuple[Reals, float]  # Final states (inputs, 2 × size), and forces an input.
Solver = Callable[[Reals, float], Outcome]  # From first states and a tolerance.

SCIPY_SEARCH_INPUTS = 100  # A search on all of them would take minutes.
SCIPY_REPEATS = 1  # Each takes seconds.


class Solvers:
    def __init__(self, name: str) -> None:
        bundle = read_bundle(BUNDLES / name)
        self.model = FlowModel(bundle, RuntimeOptions())
        self.engine = FlowEngine(bundle, RuntimeOptions(), Limits())
        self.size, self.span = bundle.manifest.size, bundle.manifest.span
        graph = onnx.load(BUNDLES / name / "force.onnx").graph
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        names = [name for node in graph.node if node.op_type == "Gemm" for name in node.input[1:]]
        self.weights = [stored[name].astype(np.float64) for name in names]

    def field(self, _: float, y: Reals) -> Reals:
        ridges, bias, slopes, offset = self.weights
        tanh = np.tanh(y[..., : self.size] @ ridges.T + bias)
        return np.concatenate([y[..., self.size :], (tanh * tanh) @ slopes + offset], axis=-1)

    def exact(self, start: Reals) -> Reals:
        def flat(t: float, y: Reals) -> Reals:
            return self.field(t, y.reshape(start.shape)).ravel()

        solution = solve_ivp(flat, (0, self.span), start.ravel(), "DOP853", rtol=1e-11, atol=1e-11)
        return solution.y[:, -1].reshape(start.shape)

    def ours(self, integrate: Callable[..., Any], start: Reals, setting: float) -> Outcome:
        end = integrate(lambda q, _: self.model.force(q), *np.hsplit(start, 2), self.span, setting)
        return np.hstack([end.q, end.p]), end.field_evaluations.mean()

    def scipy(self, method: str, start: Reals, tol: float) -> Outcome:
        ends = [solve_ivp(self.field, (0, self.span), y, method, atol=tol, rtol=1e-12) for y in start]
        return np.array([end.y[:, -1] for end in ends]), np.mean([end.nfev for end in ends])

    def torchode(self, method: type) -> Solver:
        """On the same ONNX force graph as ours, which is faster than torch's own tanh."""

        def on_graph(_: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            q, p = y.chunk(2, dim=1)
            return torch.cat([p, torch.from_numpy(self.model.force(q.numpy()))], dim=1)

        term = torchode.ODETerm(on_graph)
        controller = torchode.IntegralController(atol=1.0, rtol=0.0, term=term)
        solver = torchode.AutoDiffAdjoint(method(term=term), controller)

        @torch.inference_mode()
        def solve(start: Reals, tol: float) -> Outcome:
            controller.atol.fill_(tol)
            times = torch.zeros(len(start)), torch.full((len(start),), self.span)
            solution = solver.solve(torchode.InitialValueProblem(torch.from_numpy(start), *times))
            return solution.ys[:, -1].numpy(), solution.stats["n_f_evals"].float().mean().item()

        return solve


def errors(end: Reals, exact: Reals) -> Reals:
    return np.abs(end - exact).max(axis=1)


def matching_tolerance(solve: Solver, start: Reals, exact: Reals, target: float) -> float:
    """By bisection of its logarithm, to within 10%."""
    tight, loose = 1e-5, 1.0
    while loose > 1.1 * tight:
        tol = math.sqrt(tight * loose)
        good = np.median(errors(solve(start, tol)[0], exact)) <= target
        tight, loose = (tol, loose) if good else (tight, tol)
    return tight


def compare(
    solvers: Solvers, rivals: dict[str, Solver], inputs: Reals, exact: Reals, tol: float, repeats: int
) -> list[dict[str, Any]]:
    start = np.hstack(solvers.model.encode(inputs))
    end, forces = solvers.ours(step_doubling, start, tol)
    request = InferRequest(model="", inputs=inputs.tolist(), tol=tol)

    def whole_call(*_: object) -> Outcome:
        solvers.engine.infer(request)
        return end, forces

    entries: dict[str, tuple[Solver, float]] = {
        "step doubling": (partial(solvers.ours, step_doubling), tol),
        "step doubling, with its reply": (whole_call, tol),
        "uniform grid": (partial(solvers.ours, uniform_grid), round(forces) - 1),
    }
    for name, solve in rivals.items():
        some = slice(SCIPY_SEARCH_INPUTS if name.startswith("scipy") else None)
        target = np.median(errors(end, exact)[some])
        entries[name] = solve, matching_tolerance(solve, start[some], exact[some], target)

    times: dict[str, list[float]] = {name: [] for name in entries}
    outcomes = {}
    for repeat in range(repeats):  # Interleaved, so that a slow spell falls on all of them.
        for name, (solve, setting) in entries.items():
            if repeat < SCIPY_REPEATS or not name.startswith("scipy"):
                outcomes[name] = timed(solve, times[name])(start, setting)
    ours_ms = statistics.median(times["step doubling"])
    return [
        {
            "tol": tol,
            "solver": name,
            "setting": setting,
            "ms": statistics.median(times[name]),
            "times_ours": statistics.median(times[name]) / ours_ms,
            "forces": float(outcomes[name][1]),
            "median_error": float(np.median(errors(outcomes[name][0], exact))),
            "worst_error": float(errors(outcomes[name][0], exact).max()),
        }
        for name, (_, setting) in entries.items()
    ]


def main() -> None:
    parser = harness.command(__doc__)
    parser.add_argument("--model", choices=TOYS, default="spirals")
    parser.add_argument("--inputs", type=int, default=1000)
    parser.add_argument("--tol", type=float, nargs="+", default=[0.3, 0.03, 0.003])
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    harness.one_core()
    torch.set_num_threads(1)

    solvers = Solvers(options.model)
    rivals: dict[str, Solver] = {
        "step doubling, extrapolated": partial(solvers.ours, partial(step_doubling, extrapolate=True)),
        **{f"scipy {method}": partial(solvers.scipy, method) for method in ("RK23", "RK45")},
    }
    for method in (torchode.Tsit5, torchode.Dopri5):
        rivals[f"torchode {method.__name__}"] = solvers.torchode(method)
    inputs = toy(options.model, 0)[1].inputs[: options.inputs]
    exact = solvers.exact(np.hstack(solvers.model.encode(inputs)).astype(np.float64))

    rows = []
    print("| tol | Solver | ms | × ours | Forces an input | Median error | Worst error |\n" + "|---" * 7 + "|")
    for tol in options.tol:
        for row in compare(solvers, rivals, inputs, exact, tol, options.repeats):
            line = "| {tol} | {solver} | {ms:.1f} | {times_ours:.1f} | {forces:.0f} "
            print((line + "| {median_error:.2g} | {worst_error:.2g} |").format(**row), flush=True)
            rows.append(row)
    harness.store(options.results, "flow-bench", {"model": options.model, "inputs": len(inputs), "rows": rows})


if __name__ == "__main__":
    main()
