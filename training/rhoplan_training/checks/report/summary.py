"""A report in words and rows, which the terminal and the page share."""

from rich import box
from rich.table import Table

from rhoplan.terminal import duration, out
from rhoplan_training.checks.report.findings import Errors, Report

HEADINGS = ("column", "model", "persistence", "linear", "small MLP", "shuffled")
GAIN_HEADINGS = ("a step of 1 in", "moves", "within the horizon", "steady gain", "")
_MOST_ROWS = 16  # In the terminal. The page has all.

_CALIBRATION = {
    "closed_loop": "closed loop, in the simulator",
    "offline": "offline: planners were compared inside the model, and nothing has run on the robot",
    None: "none",
}


def error_caption(report: Report) -> str:
    return (
        f"Root mean square error in your units, 1 to {report.horizon} decisions ahead, on {report.windows} "
        "held-out windows. The first row is the mean square over all columns, in units of their variance. "
        "Shuffled is the model, given another window's actions."
    )


def error_rows(report: Report) -> list[list[str]]:
    def cells(errors: Errors) -> list[str]:
        return ["not finite" if value is None else f"{value:.3g}" for _, value in errors]

    return [
        ["all (MSE / variance)", *cells(report.mse)],
        *([name, *cells(errors)] for name, errors in report.rmse.items()),
    ]


def facts(report: Report) -> list[tuple[str, str]]:
    rho = "not measured" if report.rho is None else f"{report.rho:.2f}"
    if report.rho_ci:
        rho += " (95%: {:.2f} to {:.2f})".format(*report.rho_ci)
    invariant = ", ".join(report.invariant)
    return [
        ("Decisions", f"{report.training_decisions} trained on, {report.heldout_decisions} held out"),
        ("Model", f"{report.dynamics}; plans look {report.plan_horizon} decisions ahead"),
        (
            "History",
            f"{report.history} earlier decisions, which a controller sends" if report.history else "none needed",
        ),
        ("Invariant columns", invariant + ": no value is unfamiliar there" if invariant else "none"),
        ("Control period", "unknown" if report.period_s is None else duration(report.period_s)),
        *(
            (f"Plan time, {each.preset}", f"{each.median_ms:.3g} ms; 95th percentile {each.p95_ms:.3g} ms")
            for each in report.plan_times
        ),
        ("ρ", f"{rho}: the shallowest exit's error over the deepest's"),
        ("Regime", report.regime),
        ("Calibration", _CALIBRATION[report.calibration]),
        ("Advice", report.advice),
        ("Check", report.check.verdict if report.check else "not made"),
    ]


def gain_rows(report: Report) -> list[list[str]]:
    """Under `GAIN_HEADINGS`."""
    return [
        [
            each.action,
            each.column,
            f"{each.steps[: report.plan_horizon][-1]:.3g} ± {each.spread[: report.plan_horizon][-1]:.2g}",
            "does not settle" if each.gain is None else f"{each.gain:.3g}",
            "" if each.told else "the log cannot tell",
        ]
        for each in (report.check.responses if report.check else ())
    ]


def show(report: Report) -> None:
    errors, rows = Table(*HEADINGS, box=box.SIMPLE_HEAD), error_rows(report)
    for row in rows[:_MOST_ROWS]:
        errors.add_row(*row)
    if len(rows) > _MOST_ROWS:
        errors.add_row(f"{len(rows) - _MOST_ROWS} more on the page")
    out.print(error_caption(report))
    out.print(errors)
    if 0 < len(rows := gain_rows(report)) <= _MOST_ROWS:
        gains = Table(*GAIN_HEADINGS, box=box.SIMPLE_HEAD)
        for row in rows:
            gains.add_row(*row)
        out.print(gains)
    grid = Table.grid(padding=(0, 2))
    for fact in [*facts(report), ("Plots", report.page)]:
        grid.add_row(*fact)
    grid.columns[1].overflow = "fold"
    out.print(grid)
    for warning in report.warnings:
        out.print(f"warning: {warning}", soft_wrap=True)
