"""`rhoplan-train flow`."""

from pathlib import Path
from typing import Annotated

import typer

from rhoplan import terminal
from rhoplan.bundle.store import read_bundle, write_bundle
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.models.flow.examples import TOYS, Examples, toy
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.support.destination import reserved

HELDOUT_SHARE = 0.2


def flow(
    data: Annotated[str, typer.Argument(help="moons, rings, spirals, or a table of labelled rows.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder. Its name is the model's name.")],
    label: Annotated[
        str | None, typer.Option(help="The table's column of classes. Default: the one named label.")
    ] = None,
    features: Annotated[
        str | None, typer.Option(help="The table's input columns, as a,b,c. Default: all the others.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the weights and the data.")] = 0,
    updates: Annotated[
        int | None, typer.Option(min=1, help="Training steps. Default: 3000 for a toy, 2000 for a table.")
    ] = None,
    as_json: terminal.JsonFlag = False,
) -> None:
    """Train a leapfrog classifier, and export it for /infer."""
    with reserved(out):
        training, heldout, recipe = _prepare(data, label, features, seed)
        if updates:
            recipe = recipe.model_copy(update={"updates": updates})

        from rhoplan_training.models.flow.build import build_flow  # Imports torch, which takes seconds.

        built = build_flow(out.name, Path(data).name, training, heldout, recipe, seed)
        write_bundle(out, built)
    bundle, accuracy = read_bundle(out), built.manifest.heldout_accuracy
    if as_json:
        terminal.print_json(
            {
                "model": bundle.name,
                "version": bundle.version,
                "features": training.features,
                "labels": training.labels,
                "training_rows": len(training),
                "heldout_rows": len(heldout),
                "heldout_accuracy": accuracy,
            }
        )
        return
    score = "too few to hold any out" if accuracy is None else f"{accuracy:.1%} right on {len(heldout)} held out"
    terminal.out.print(f"Wrote {out}: trained on {len(training)} rows, {score}.", soft_wrap=True)
    terminal.out.print(f"Inputs, in order: {', '.join(map(repr, training.features))}")
    terminal.out.print(f"Labels: {', '.join(map(repr, training.labels))}")


def _prepare(data: str, label: str | None, features: str | None, seed: int) -> tuple[Examples, Examples, Recipe]:
    if data in TOYS:
        if label is not None or features is not None:
            raise RhoplanError(f"--label and --features are for tables; for a file named {data}, write ./{data}")
        return *toy(data, seed), Recipe()
    if not Path(data).is_file():
        raise RhoplanError(f"{quote(data, 200)} is neither a file nor one of {', '.join(TOYS)}")

    from rhoplan_training.models.flow.table import read_examples  # Imports polars.

    examples = read_examples(Path(data), label, None if features is None else features.split(","))
    recipe = Recipe.for_table(len(examples.features), len(examples.labels))
    return *examples.split(HELDOUT_SHARE, seed), recipe
