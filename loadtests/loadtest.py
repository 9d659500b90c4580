"""What each preset and each flow render costs a server under load. See docs/operations.md.

    python -m loadtests.loadtest [--url URL] [--model walker-walk] [--out loadtests/out]

Needs the `load` extra. Without --url it starts a server on one core, and stops it.
"""

import locust  # isort: skip (it patches sockets and ssl for gevent, which must come before httpx is imported)

import math
import os
import platform
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from loadtests.load_report import write_report
from loadtests.load_rig import one_core_server
from loadtests.load_scenarios import INPUTS_A_REQUEST, Scenario, infer_scenarios, plan_scenarios
from loadtests.load_stages import Target, robots_held, summarise
from rhoplan import terminal
from rhoplan.engine.catalog import locate
from rhoplan.errors import RhoplanError
from rhoplan_client import Client, ModelInfo

ROUNDS = 3  # Scenarios take turns, so that a slow spell on the machine falls on all of them.
ROBOT_LOADS = (0.5, 0.7, 0.85, 0.95)  # Shares of a preset's saturated rate.
WARM_UP_S = 0.3
FOLLOWER, FOLLOWED = "drone", ("x", "z")  # The zoo's model that is given a reference, and for which observations.
OUT = Path(__file__).with_name("out")

app = terminal.make_app("")


@app.command(help=__doc__)
def main(
    url: Annotated[str | None, typer.Option(help="A running server. Its key is read from RHOPLAN_API_KEY.")] = None,
    model: Annotated[str, typer.Option(help="A zoo name or a bundle's folder, for its observations.")] = "walker-walk",
    flow_model: Annotated[str, typer.Option(help="The name of a served flow network.")] = "spirals",
    only: Annotated[Literal["plan", "follow", "infer"] | None, typer.Option(help="Run one part alone.")] = None,
    clients: Annotated[int, typer.Option(min=1, help="That saturate it: use two for each server core.")] = 2,
    seconds: Annotated[float, typer.Option(min=0.1, max=600, help="Of each scenario at each load.")] = 9.0,
    tol: Annotated[float, typer.Option(help="Of the adaptive render.")] = 0.03,
    out: Annotated[Path, typer.Option(help="The report's folder.")] = OUT,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    folder = Path(os.path.abspath(locate(model))) if only in (None, "plan") else None  # noqa: PTH100 (keeps a link's name)
    results: dict[str, Any] = {
        "format_version": 1,
        "server": "given by --url" if url else "started for this test, with one worker and one planning thread",
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs",
        "locust": locust.__version__,
        "clients": clients,
        "seconds": seconds,
    }
    with ExitStack() as stack:
        address = url or stack.enter_context(one_core_server(folder)).url
        client = stack.enter_context(Client(address))
        target = Target(address, os.environ.get("RHOPLAN_API_KEY"))
        # Both are prepared first, so that a wrong name is found before minutes of load.
        worlds = {}
        if folder:
            world = served(client, folder.name, "world_model")
            worlds["plan"] = world, plan_scenarios(client, world, folder)
        if only == "follow" or (only is None and any(each.name == FOLLOWER for each in client.models())):
            world = served(client, FOLLOWER, "world_model")
            worlds["follow"] = world, plan_scenarios(client, world, locate(FOLLOWER), FOLLOWED)
        if only in (None, "infer"):
            flow = served(client, flow_model, "flow")
            renders = infer_scenarios(client, flow, tol)
        for part, (world, plans) in worlds.items():
            rows = saturate(target, plans, clients, seconds)
            if world.period_s:
                add_robots(target, plans, rows, world.period_s, seconds)
            about = {"model": world.name, "version": world.version, "calibrated": world.raw["calibrated"]}
            results[part] = {**about, "period_s": world.period_s, "rows": rows}
        if only in (None, "infer"):
            rows = saturate(target, renders, clients, seconds / 2)
            results["infer"] = {"model": flow.name, "version": flow.version, "inputs": INPUTS_A_REQUEST, "rows": rows}
    write_report(results, out)


def served(client: Client, name: str, kind: str) -> ModelInfo:
    models = {model.name: model for model in client.models() if model.kind == kind}
    if name not in models:
        words = kind.replace("flow", "flow network").replace("_", " ")
        raise RhoplanError(f"the server has no {words} {name!r}; it has {', '.join(models) or 'none (see --only)'}")
    return models[name]


def saturate(target: Target, scenarios: list[Scenario], clients: int, seconds: float) -> list[dict[str, Any]]:
    for scenario in scenarios:
        target.run(scenario, clients, min(WARM_UP_S, seconds / ROUNDS))
    rounds = []
    for number in range(1, ROUNDS + 1):
        print(f"{scenarios[0].route}: saturating, round {number} of {ROUNDS}", file=sys.stderr)
        rounds.append([target.run(scenario, clients, seconds / ROUNDS) for scenario in scenarios])
    return [
        {"name": scenario.name, **scenario.facts, "saturated": summarise(stages)}
        for scenario, *stages in zip(scenarios, *rounds, strict=True)
    ]


def add_robots(
    target: Target, scenarios: list[Scenario], rows: list[dict[str, Any]], period_s: float, seconds: float
) -> None:
    """Fleets of rising size. A fleet is held if no request fails and the p99 is within one decision period."""
    fleets: list[dict[int, dict[str, Any]]] = [{} for _ in rows]
    for load in ROBOT_LOADS:
        print(f"/plan: robots at {load:.0%} of the saturated rate", file=sys.stderr)
        for scenario, row, tried in zip(scenarios, rows, fleets, strict=True):
            robots = max(1, math.floor(load * row["saturated"]["per_s"] * period_s))
            if robots not in tried:
                tried[robots] = {"robots": robots, **summarise([target.run(scenario, robots, seconds, period_s)])}
    for row, tried in zip(rows, fleets, strict=True):
        row["fleets"] = list(tried.values())
        row["robots_held"] = robots_held(row["fleets"], 1000 * period_s)


if __name__ == "__main__":
    terminal.run(app)
