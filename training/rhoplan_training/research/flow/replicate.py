"""`python -m rhoplan_training.flow.replicate`: three toys × three seeds × five tolerances, as a docs page."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rhoplan import terminal
from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.store import Bundle, read_bundle, write_bundle
from rhoplan.runtime.flow_model import FlowModel
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.flow.build import build_flow
from rhoplan_training.models.flow.examples import TOYS, Examples, toy
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.research.flow import figures
from rhoplan_training.research.flow.measure import Run, measure
from rhoplan_training.research.flow.page import write_page

app = terminal.make_app("")


@app.command()
def replicate(
    out: Annotated[Path, typer.Option(help="The folder of docs.")] = Path("docs"),
    work: Annotated[Path, typer.Option(help="Keeps the models, so a rerun resumes.")] = Path("flow.run"),
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    updates: Annotated[int, typer.Option(min=1)] = Recipe().updates,
) -> None:
    """Train the toy flow networks, and set their figures beside those of "Depth on Demand"."""
    recipe = Recipe(updates=updates)
    runs: dict[str, list[Run]] = {name: [] for name in TOYS}
    models, efforts = {}, {}
    for name in TOYS:
        for seed in range(seeds):
            training, heldout = toy(name, seed)
            bundle = _trained(work / f"{name}-{seed}", name, training, heldout, recipe, seed)
            model = FlowModel(bundle, RuntimeOptions())
            run, effort = measure(model, heldout)
            runs[name].append(run)
            if seed == 0:
                models[name], efforts[name] = model, effort

    for folder in ("research/figures", "results"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    figures.draw_steps(runs, out / "research/figures/flow-steps.png")
    figures.draw_maps(models, out / "research/figures/flow-map.png")
    figures.draw_effort(efforts, out / "research/figures/flow-effort.png")
    results = {
        "format_version": 1,
        "recipe": recipe.model_dump(),
        "runs": [run.model_dump() for name in runs for run in runs[name]],
    }
    (out / "results/flow.json").write_text(json.dumps(results, indent=1) + "\n")
    page = out / "research/flow-replication.md"
    page.write_text(write_page(runs, recipe), encoding="utf-8")
    terminal.out.print(f"Wrote {page}")


def _trained(
    folder: Path, name: str, training: Examples, heldout: Examples, recipe: Recipe, seed: int
) -> Bundle[FlowManifest]:
    if folder.exists():
        kept = read_bundle(folder)
        made = kept.manifest.provenance
        same = (made.config, made.data_hash) == (recipe.model_dump(), training.digest())
        if same and isinstance(kept.manifest, FlowManifest):
            return Bundle(kept.name, kept.version, kept.manifest, kept.files)
    bundle = build_flow(folder.name, name, training, heldout, recipe, seed)
    write_bundle(folder, bundle)
    return bundle
