"""The text of the replication page. Every figure of ours, and every verdict, is computed from the runs."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from rhoplan_training.models.flow.examples import TOY_HELDOUT_ROWS, TOY_TRAINING_ROWS
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.research.flow.measure import REFERENCE_STEPS, TOLERANCES, Run, over_seeds, slope
from rhoplan_training.research.flow.published import ENDS, POST, URL
from rhoplan_training.support.markdown import table

Runs = Mapping[str, list[Run]]
Row = list[tuple[str, str]]  # Each cell, after its column's heading.


def write_page(runs: Runs, recipe: Recipe) -> str:
    everything = [run for seeds in runs.values() for run in seeds]
    seeds = ", ".join(str(seed) for seed in sorted({run.seed for run in everything}))
    closer = sum(run.force_correlation > abs(run.margin_correlation) for run in everything)
    overall = slope(over_seeds(everything, "accepted_steps"))
    return f"""# Depth on demand, replicated

rhoplan's [flow networks](../flow.md) beside the figures of Taha Bouhsine's [Depth on Demand]({URL}).
This command trains the models and writes this page, its figures and [the raw results](../results/flow.json):

    python -m rhoplan_training.flow.replicate

Each model has {TOY_TRAINING_ROWS:,} training points and {TOY_HELDOUT_ROWS:,} held-out ones.
Figures are means over seeds {seeds}, unless a heading says otherwise. Pictures of single models show seed 0.

The network and the controller are the post's. The data are drawn again, and the training is ours:
{recipe.updates:,} Adam updates on batches of {recipe.batch}, with a falling rate and a little input noise,
where the post has 5,000 on the full batch. Steps and slope depend on how steep the potential starts out.
We set that, on other seeds, so that the cost is near the post's. A flatter start gives fewer steps and a
shallower slope, because no input can take fewer than 12 half steps.

## Agreement with the {REFERENCE_STEPS}-step render

{_table(runs, _agreement)}

## Accuracy

{_table(runs, _accuracy)}

A network is fitted through its {recipe.steps}-step grid.
Step doubling follows the flow instead, which is a slightly different function, so a tighter
tolerance need not be more accurate.

## Steps against tolerance

A second-order method predicts a log-log slope of −1/3.
Over all the models ours is {_signed(overall)}; the post reports −0.32.
Arrows go from tol {ENDS[0]} to {ENDS[1]}. The post's slopes in the table are through those two points.

{_table(runs, _steps)}

The post calls a leapfrog call a field evaluation. Written plainly, each call evaluates two forces.

![Accepted steps against tolerance](figures/flow-steps.png)

## Spread of cost

The dearest input's leapfrog calls over the cheapest's. The post reports three to four times, and
111 to 282 calls on spirals at tol 0.003.

{_table(runs, _spread)}

## Where the effort goes

Leapfrog calls at tol {TOLERANCES[-1]}, with the decision boundary in white.

![The map of effort](figures/flow-map.png)

Pearson's r between an input's leapfrog calls and two possible causes. The margin is the gap between the two
logits of the {REFERENCE_STEPS}-step render.
Force correlates more strongly than margin in {closer} of our {len(everything)} models.
Do not use effort as a measure of confidence: use `probabilities`.

{_table(runs, _causes)}

![Effort against margin and against force](figures/flow-effort.png)
"""


def _agreement(name: str, seeds: list[Run]) -> Row:
    shares = over_seeds(seeds, "agreement")
    worst = min(entry.agreement for run in seeds for entry in run.tolerances)
    return [
        *((f"tol {tol}", f"{share:.2%}") for tol, share in zip(TOLERANCES, shares, strict=True)),
        ("Worst seed and tol", f"{worst:.2%}"),
        ("The post", POST[name].agreement),
    ]


def _accuracy(name: str, seeds: list[Run]) -> Row:
    adaptive = 100 * over_seeds(seeds, "accuracy")
    return [
        ("Trained grid", f"{np.mean([run.trained_accuracy for run in seeds]):.2%}"),
        ("The post", POST[name].trained_accuracy),
        (f"{REFERENCE_STEPS} steps", f"{np.mean([run.reference_accuracy for run in seeds]):.2%}"),
        ("Step doubling, over the tolerances", f"{adaptive.min():.2f} to {adaptive.max():.2f}%"),
        ("The post", POST[name].accuracy),
    ]


def _steps(name: str, seeds: list[Run]) -> Row:
    steps, post = over_seeds(seeds, "accepted_steps"), POST[name]
    return [
        ("Accepted half steps", _ends(steps, 1)),
        ("The post", _ends(post.accepted_steps, 1)),
        ("Slope", _signed(slope(steps))),
        ("The post", _signed(slope(np.array(post.accepted_steps), ENDS))),
        ("Leapfrog calls", _ends(over_seeds(seeds, "leapfrog_calls"), 0)),
        ("The post", _ends(post.leapfrog_calls, 0)),
        ("Forces evaluated", _ends(over_seeds(seeds, "field_evaluations"), 0)),
    ]


def _spread(name: str, seeds: list[Run]) -> Row:
    least, most = over_seeds(seeds, "least_calls"), over_seeds(seeds, "most_calls")
    return [
        *((f"tol {tol}", f"{ratio:.1f}×") for tol, ratio in zip(TOLERANCES, most / least, strict=True)),
        (f"Calls at tol {TOLERANCES[-1]}", f"{least[-1]:.0f} to {most[-1]:.0f}"),
    ]


def _causes(name: str, seeds: list[Run]) -> Row:
    return [
        ("−log margin, by seed", ", ".join(_signed(run.margin_correlation) for run in seeds)),
        ("The post", "−0.2 to +0.3"),
        ("Mean force on the path, by seed", ", ".join(_signed(run.force_correlation) for run in seeds)),
        ("The post, seed 0", _signed(POST[name].force_correlation)),
    ]


def _table(runs: Runs, row: Callable[[str, list[Run]], Row]) -> str:
    rows = [[("Data", name), *row(name, seeds)] for name, seeds in runs.items()]
    return table([heading for heading, _ in rows[0]], ([cell for _, cell in cells] for cells in rows))


def _ends(values: Iterable[float], digits: int) -> str:
    first, *_, last = values
    return f"{first:.{digits}f} → {last:.{digits}f}"


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")
