from pathlib import Path
from typing import Annotated

import typer

from rhoplan.terminal import make_app, run
from rhoplan_training.calibration.command import read_world_model
from rhoplan_training.frontier.draw import plot, table
from rhoplan_training.frontier.measure import Frontier, measure

app = make_app("Return against blocks.")


@app.command()
def frontier(
    model: Annotated[str, typer.Argument(help="A zoo name, or a calibrated bundle's folder.")],
    docs: Annotated[Path, typer.Option(help="Gets results/frontier-NAME.json and figures/frontier-NAME.png.")] = Path(
        "docs"
    ),
    episodes: Annotated[int, typer.Option(min=2)] = 10,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    redraw: Annotated[bool, typer.Option(help="Only draw again, from the stored results.")] = False,
) -> None:
    """Measure every strategy beside its plain alternatives, and print the table."""
    bundle = read_world_model(model)
    results, figure = docs / f"results/frontier-{bundle.name}.json", docs / f"figures/frontier-{bundle.name}.png"
    for path in (results, figure):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not redraw:
        results.write_text(measure(bundle, episodes, workers, results.with_suffix(".run")).model_dump_json() + "\n")
    found = Frontier.model_validate_json(results.read_bytes())
    plot(found, figure)
    print(table(found))


if __name__ == "__main__":
    run(app)
