"""The `rhoplan` command."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from rich.progress import track

import rhoplan_zoo
from rhoplan import load, views
from rhoplan.engine.catalog import bundle_folders, check_models_flag, locate
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import BadBundle, RhoplanError, quote
from rhoplan.server.child import child_server
from rhoplan.server.command import serve
from rhoplan.terminal import JsonFlag, err, make_app, out, parse_json, print_json, run
from rhoplan_client import Client, ModelInfo
from rhoplan_client.drive import Run, run_episode, summarise
from rhoplan_client.envs import make_env
from rhoplan_client.video import check_video, write_video

app = make_app("Adaptive-depth planning in a learned world model.")
app.command()(serve)

Model = Annotated[str, typer.Argument(help="A zoo name, or a bundle's folder.")]
Url = Annotated[str | None, typer.Option(help="Ask this server, rather than load bundles here.")]
Episodes = Annotated[int, typer.Option(min=1)]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Of the first episode; the others count up.")]

_VIDEO_SIZE = 240


@app.command()
def models(
    folder: Annotated[Path | None, typer.Option("--models", envvar="RHOPLAN_MODELS", help="More bundles.")] = None,
    url: Url = None,
    as_json: JsonFlag = False,
) -> None:
    """List the zoo, or a server's models."""
    found = Client(url).models() if url else []
    if not url:
        if folder:
            check_models_flag(folder)
        for path in (bundle_folders(rhoplan_zoo.BUNDLES) | (bundle_folders(folder) if folder else {})).values():
            try:
                found += load(path).models()
            except BadBundle as error:
                err.print(str(error))
    if as_json:
        print_json({"models": [model.raw for model in found]})
    else:
        views.show_models(found)


@app.command()
def diagnose(
    model: Model,
    horizon: Annotated[int, typer.Option(help="In decisions, up to 50.")] = 10,
    space: Annotated[str, typer.Option(help="latent or observation.")] = "latent",
    url: Url = None,
    as_json: JsonFlag = False,
) -> None:
    """Does depth help this model? ρ, its curve, the regime and the calibration table."""
    calls, name = (Client(url), _served_name(model)) if url else (load(model), None)
    found = calls.diagnose(name, horizon=horizon, space=space)
    if as_json:
        print_json(found.raw)
    else:
        views.show_diagnosis(found)


@app.command()
def drive(
    model: Annotated[str, typer.Argument(help="The model's name on the server.")],
    url: Annotated[str, typer.Option(help="Of a running `rhoplan serve`.")] = "http://127.0.0.1:8000",
    env: Annotated[str | None, typer.Option(help="dmc:TASK or gym:ID. Default: the model's own.")] = None,
    preset: Annotated[str, typer.Option(help="auto, router, full, paper or policy.")] = "auto",
    goal: Annotated[str | None, typer.Option(help="JSON, shaped like the observation.")] = None,
    reference: Annotated[str | None, typer.Option(help="JSON: a whole trajectory, a row for each decision.")] = None,
    costs: Annotated[str | None, typer.Option(help='JSON: {"effort": "action[0]**2"}.')] = None,
    constraints: Annotated[str | None, typer.Option(help='JSON: {"speed": "abs(vx) <= 1"}.')] = None,
    parameters: Annotated[str | None, typer.Option(help="JSON: values for names in the expressions.")] = None,
    fields: Annotated[str, typer.Option(help='More fields for /plan, as JSON: {"depth": 2}.')] = "{}",
    delay: Annotated[int, typer.Option(min=0, help="Start each action this many decisions late.")] = 0,
    pending: Annotated[bool, typer.Option(help="Tell the planner of delayed actions.")] = True,
    episodes: Episodes = 1,
    seed: Seed = 0,
    video: Annotated[Path | None, typer.Option(help="Record the first episode: a .gif, .webp or .png file.")] = None,
    record: Annotated[Path | None, typer.Option(help="Write each episode in this folder, to train on.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Control a simulator through a running service."""
    extra = parse_json(fields, "--fields")
    allowed = [name for name in PlanRequest.model_fields if name not in ("model", "observation", "seed")]
    if not isinstance(extra, dict) or extra.keys() - allowed:
        raise RhoplanError(f"--fields takes a JSON object with any of {', '.join(allowed)}")
    task = {"goal": goal, "reference": reference, "costs": costs, "constraints": constraints, "parameters": parameters}
    stated = {name: parse_json(text, f"--{name}") for name, text in task.items() if text is not None}
    request = {"preset": preset, **stated, **extra}
    if request.get("goal") is not None and request.get("reference") is not None:
        raise RhoplanError("give a goal or a reference, and not both")
    with Client(url) as client:
        info = _world_model(client, _served_name(model))
        seeds = range(seed, seed + episodes)
        summary = _drive(client, info, env, seeds, request, video, delay=delay, plan_for_delay=pending, record=record)
    if as_json:
        print_json(summary)
    else:
        views.show_runs({summary["preset"]: summary})
        out.print("returns: " + ", ".join(f"{value:.1f}" for value in summary["returns"]))


@app.command()
def demo(model: Model = "walker-walk", episodes: Episodes = 1, seed: Seed = 0, as_json: JsonFlag = False) -> None:
    """Start a server, and drive a model's simulator through it with each preset."""
    load(model)  # So that a damaged bundle is refused by name, before a server starts.
    folder = locate(model).resolve()
    summaries = {}
    with ExitStack() as stack:
        # A folder of one link, so that the bundle's neighbours are not served.
        alone = Path(stack.enter_context(TemporaryDirectory()))
        (alone / folder.name).symlink_to(folder)
        server = stack.enter_context(child_server(alone, ["--no-zoo", "--workers", "1"]))
        client = stack.enter_context(Client(server.url))
        info = _world_model(client, folder.name)
        err.print(f"Serving at {server.url}. Every action below is one POST /plan.")
        for preset in ("full", "router", "auto", "policy"):
            if preset in (info.presets or ()):
                summaries[preset] = _drive(client, info, None, range(seed, seed + episodes), {"preset": preset})
    if as_json:
        print_json({"model": info.name, "presets": summaries})
        return
    out.print(f"\n{info.name}, {episodes} episode{'s' * (episodes > 1)} a preset, over HTTP:")
    views.show_runs(summaries)
    if "policy" in summaries:
        out.print("`policy` is the prior alone, with no planning: the baseline that a plan must beat.")


def _served_name(model: str) -> str:
    return Path(model).name


def _world_model(client: Client, name: str) -> ModelInfo:
    found = {model.name: model for model in client.models() if model.kind == "world_model"}
    if name not in found:
        raise RhoplanError(f"the server has no world model {quote(name)}; it has {', '.join(found) or 'none'}")
    return found[name]


def _drive(
    client: Client,
    info: ModelInfo,
    env_name: str | None,
    seeds: range,
    request: dict[str, Any],
    video: Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    env_name = env_name or info.env
    if env_name is None:
        raise RhoplanError(f"{info.name} was built from logs, so it has no simulator: use `rhoplan drive --env ENV`")
    env = make_env(env_name, render=video is not None)
    env.spec.check(env_name, info.observation_size or 0, len(info.action_low or ()))
    frames: list[NDArray[np.uint8]] = []
    if video:
        check_video(video)
    runs: list[Run] = []
    for seed in track(seeds, request["preset"], console=err, transient=True, disable=not err.is_terminal):
        film = (lambda: frames.append(env.render(_VIDEO_SIZE))) if video and not runs else None
        runs.append(run_episode(client, env, seed, model=info.name, on_decision=film, **{**request, **options}))
    env.close()
    if video:
        write_video(video, frames, info.period_s or 0.05)
    return {"model": info.name, "env": env_name, "preset": request["preset"], **summarise(runs)}


def main() -> None:
    run(app)
