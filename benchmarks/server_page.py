"""Writes the server's section of docs/results.md from server.json and loadtest.json. A part not run is left out.

python -m benchmarks.server_page
"""

from collections.abc import Iterator
from statistics import median
from typing import Any

from loadtests.load_scenarios import planner_label

from benchmarks.harness import RESULTS, publish, stored
from rhoplan_training.support.markdown import table

Results = dict[str, Any]

_HEAD = """## The server

The server ran on one core of a 2-vCPU AMD EPYC (Zen 5) virtual machine, and its clients on the other, over loopback.
Unless another is named, the model is the zoo's walker-walk.

```sh
for part in latency stress; do python -m loadtests.$part; done
python -m loadtests.loadtest --seconds 6
cp loadtests/out/loadtest.json docs/results && cp loadtests/out/loadtest.png docs/figures
python -m benchmarks.server_page
```"""

_FLEETS = {
    "fleet": "`full` with horizon 195 and 10 iterations",
    "fleet_in_step": "The same, and all six robots ask at one instant",
    "fleet_beside_infer": "`/infer` of 10,000 inputs, tol 0.003",
}


def _fleet(server: Results) -> Iterator[str]:
    rows = [
        [
            other,
            f"{run['on_time_and_finished']:.1%} of {run['decisions']:,}",
            ", ".join(f"{ms:.1f}" for ms in run["p50_p99_worst_ms"]),
            f"{run['other_alone_ms'] / 1000:.1f}, {run['other_median_ms'] / 1000:.1f}",
            "yes" if run["same_as_alone"] else "no",
        ]
        for name, other in _FLEETS.items()
        if (run := server.get(name))
    ]
    if rows:
        yield "### Robots beside long requests"
        yield (
            "Six robots ask for `auto` at 10 Hz with `deadline_ms: 50`, on one planning thread. A decision is on time "
            "if its search\nfinished and the robot had the reply within 50 ms of when it was due to ask."
        )
        header = ["Another client keeps sending", "On time", "p50, p99, worst ms", "Its seconds alone, beside them"]
        yield table([*header, "Same answers as alone"], rows, 1)


def _robots(load: Results) -> Iterator[str]:
    yield "### How many robots one core holds"
    yield (
        f"Rates and latencies are with {load['clients']} clients of [the load test](operations.md#load-test) "
        "that never pause.\nA fleet is held if nothing fails, its p99 is within one decision, "
        "and each smaller one was held."
    )
    for part, task in (("plan", "its own task"), ("follow", "following a reference")):
        if run := load.get(part):
            yield f"{run['model']}, {task}, at {1 / run['period_s']:.3g} Hz:"
            header = ["Preset", "Planner", "Plans a second", "p50 ms", "p99 ms", "Blocks a plan"]
            rows = [
                [f"`{row['name']}`", planner_label(row), *_saturated(row["saturated"], 1), str(row["robots_held"])]
                for row in run["rows"]
            ]
            yield table([*header, "Robots held"], rows, 2)
    if run := load.get("infer"):
        yield f"`/infer` on {run['model']}, with {run['inputs']} inputs a request:"
        header = ["Render", "Requests a second", "p50 ms", "p99 ms", "Forces an input"]
        rows = [
            [row["name"], *_saturated(row["saturated"], run["inputs"]), f"{row['agreement']:.1%}"]
            for row in run["rows"]
        ]
        yield table([*header, "Labels as at 256 steps"], rows, 1)
    yield "![Rates, work, CPU and latency of each preset and each render](figures/loadtest.png)"


def _saturated(level: Results, inputs: int) -> list[str]:
    timed = [f"{level[name]:,.1f}" for name in ("per_s", "p50_ms", "p99_ms")]
    return [*timed, f"{level['work'] / inputs:,.0f}"]


def _overhead(server: Results) -> Iterator[str]:
    yield "### What HTTP adds"
    yield "Medians of a call's time outside the planner, less `rhoplan.load`'s, on a kept-alive connection."
    rows = [
        [f"`{preset}`", *(f"{ways[way]['added_ms']:.2f}" for way in ("http_client", "our_client"))]
        for preset, ways in server["overhead"]["medians"].items()
    ]
    yield table(["Preset", "With `http.client`, ms", "With `rhoplan_client`, ms"], rows, 1)


def _overload(server: Results) -> Iterator[str]:
    yield "### Five times capacity"
    yield (
        "Requests arrive at random, at five times the capacity measured just before, and ignore `Retry-After`. "
        "A refusal costs\nthe same however cheap the plan, so cheaper plans keep a smaller share."
    )
    rows = [
        [
            f"`{run['preset']}`, {run['seconds']} s",
            ", ".join(sorted(run["outcomes"])),
            f"{min(run['capacity_per_s']):.0f} to {max(run['capacity_per_s']):.0f}",
            f"{run['goodput_per_s']:.0f}",
            f"{run['goodput_over_capacity']:.0%}",
            f"{run['healthz_p99_ms']:.0f}",
        ]
        for run in (server["overload"], server["overload_auto"])
    ]
    header = ["Preset", "Replies", "Capacity, between floods", "Plans a second", "Of the mean capacity"]
    yield table([*header, "`/healthz` p99 ms"], rows, 2)


def _others(server: Results) -> Iterator[list[str]]:
    if run := server.get("first_start"):
        measure = "The first start to ready, which compiles the kernels, and memory then"
        yield [measure, f"{run['ready_s']:.1f} s, {run['memory_mb']:.0f} MB"]
    run = server["startup"]
    yield [f"Start to ready, with the zoo's {run['models']} models", f"{median(run['ready_s']):.1f} s"]
    used = f"{run['memory_mb']:.0f} MB, {run['after_plan_and_diagnose_mb']:.0f} MB"
    yield ["Memory then, and after a plan and a diagnosis", used]
    (fewest, before), *_, (most, after) = server["memory"]["memory_mb"].items()
    measure = f"Growth of memory from {int(fewest):,} to {int(most):,} cheap requests, half of them refused"
    yield [measure, f"{after - before:.1f} MB"]
    run = server["deadline"]
    yield [
        "`deadline_ms` at half the time that `full` takes for 10 iterations",
        f"Of {run['requests']} replies, {run['within_deadline']:.0%} came within it, and the latest at "
        f"{run['worst_over_deadline']:.2f} times it. The median did {run['median_iterations']:g} iterations",
    ]
    run = server["stall"]
    worst = max(run["bodies"], key=lambda name: run["bodies"][name]["stall_ms"])
    yield [
        f"The most that any of {len(run['bodies'])} large or wasteful requests delayed a `full` plan with no deadline",
        f"{run['worst_stall_ms']:.0f} ms ({worst}). The server then held {run['memory_after_mb']:.0f} MB",
    ]
    runs = server["sigterm"]["workers"].values()
    outcomes = " or ".join(sorted({outcome for run in runs for outcome in run["outcomes"]}))
    yield [
        "SIGTERM under 16 clients that never pause, with one worker and with two",
        f"It ended within {max(run['stop_s'] for run in runs):.1f} s. Every request met {outcomes}",
    ]
    if run := server.get("stubborn"):
        measure = "SIGTERM beside a stalled upload and an unread reply; and beside an endless plan too"
        yield [measure, f"It ended after {run['idle']['stop_s']:.1f} s; {run['computing']['stop_s']:.1f} s"]
    run = server["openpi"]
    measure = (
        f"Mean return of `auto` with no warm start, over {len(run['returns']['http'])} seeds: openpi's client, HTTP"
    )
    yield [measure, ", ".join(f"{run['mean_return'][way]:.0f}" for way in ("websocket", "http"))]


def section() -> str:
    server, load = stored(RESULTS, "server"), stored(RESULTS, "loadtest")
    others = ["### Start, memory and stop", table(["Measure", "Result"], _others(server))]
    return "\n\n".join([_HEAD, *_fleet(server), *_robots(load), *_overhead(server), *_overload(server), *others])


if __name__ == "__main__":
    publish(RESULTS, "server", section())
