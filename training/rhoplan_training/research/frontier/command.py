"""`rhoplan-train frontier`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from rhoplan.errors import RhoplanError, explain, quote
from rhoplan.terminal import JsonFlag, print_json
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.support.files import replacing


def frontier(
    model: Annotated[str, typer.Argument(help="A zoo name, or a calibrated bundle's folder.")],
    docs: Annotated[Path, typer.Option(help="Gets results/frontier-NAME.json and figures/frontier-NAME.png.")] = Path(
        "docs"
    ),
    episodes: Annotated[int, typer.Option(min=2, help="For each planner.")] = 10,
    decisions: Annotated[int | None, typer.Option(min=1, help="Cut each episode short.")] = None,
    search: Annotated[
        list[str] | None, typer.Option(metavar="32x3", help="Candidates and iterations to try. May be repeated.")
    ] = None,
    brief: Annotated[bool, typer.Option(help="Leave out the middle exits, the random router and the oracle.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    retime: Annotated[bool, typer.Option(help="Only time the plans again, keeping the stored returns.")] = False,
    redraw: Annotated[bool, typer.Option(help="Only draw again, from the stored results.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure each way of saving time beside its plain alternatives, and plot result against milliseconds."""
    from rhoplan_training.research.frontier.draw import plot, table
    from rhoplan_training.research.frontier.measure import Frontier, measure, timed

    searches, bundle = [_size(each) for each in search or ()], read_world_model(model)
    results, figure = docs / f"results/frontier-{bundle.name}.json", docs / f"figures/frontier-{bundle.name}.png"
    for path in (results, figure):
        path.parent.mkdir(parents=True, exist_ok=True)
    if redraw or retime:
        try:
            found = Frontier.model_validate_json(results.read_bytes())
        except ValidationError as error:
            raise RhoplanError(f"{results} is not a frontier: {explain(error)}") from None
    else:
        found = measure(bundle, episodes, workers, results.with_suffix(".run"), searches, brief, decisions)
    if not redraw:
        found = timed(found, bundle)
        with replacing(results) as partial_file:
            partial_file.write_text(found.model_dump_json() + "\n")
    plot(found, figure)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print(table(found))


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*([1-9]\d{0,3})\s*[xX×]\s*([1-9]\d?)\s*", text)):
        raise RhoplanError(f"--search is {quote(text)}; expected candidates and iterations, from 1x1 to 9999x99")
    return int(found[1]), int(found[2])
