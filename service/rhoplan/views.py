"""Results as terminal tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from rhoplan.bundle.calibration import Calibration, Row
from rhoplan.terminal import out
from rhoplan_client import Diagnosis, ModelInfo
from rhoplan_client.drive import COUNTED

_BAR_WIDTH = 40


def show_models(models: Sequence[ModelInfo]) -> None:
    table = _table("model", "kind", "version", "inputs", "actions", "ρ", "controls\nits task")
    for model in models:
        if model.kind == "flow":
            table.add_row(model.name, model.kind, model.version, str(model.raw["input_size"]))
            continue
        controls = {True: "yes", False: "no", None: "untried"}[model.controls]
        sizes = str(model.observation_size), str(len(model.action_low or ()))
        table.add_row(model.name, model.kind, model.version, *sizes, _number(model.raw["rho"], ".2f"), controls)
    out.print(table)


def show_runs(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    """One row for each of `drive`'s summaries, by preset."""
    table = _table("preset", "return", "blocks a plan", "saved", "compute ms", "p50 ms", "p99 ms")
    for preset, summary in summaries.items():
        compute, latency = summary["compute"], summary["latency_ms"]
        table.add_row(
            preset,
            f"{summary['mean_return']:.1f}",
            f"{compute['blocks_per_plan']:,.0f}",
            f"{compute['blocks_saved']:.1%}",
            *(f"{value:.1f}" for value in (compute["median_ms"], latency["p50"], latency["p99"])),
        )
    out.print(table)
    for preset, summary in summaries.items():
        if doubtful := [f"{summary[kind]} {kind}" for kind in COUNTED if summary[kind]]:
            out.print(f"warning: of {summary['plans']} decisions with `{preset}`: {', '.join(doubtful)}")


def show_diagnosis(found: Diagnosis) -> None:
    if not found.errors:  # A model that was imported without data.
        out.print(f"{found.model}: {found.regime} ({found.reason}).\n{found.advice}")
        return
    interval = f" (95%: {found.rho_ci[0]:.2f} to {found.rho_ci[1]:.2f})" if found.rho_ci else ""
    out.print(f"{found.model}: ρ = {_number(found.rho, '.2f')}{interval}, {found.space} space, horizon {found.horizon}")
    if found.probe_r2 is not None:
        out.print(f"The linear probe's R² is {found.probe_r2:.3f}.")
    table = _table("depth", "error", "over deepest")
    table.add_column()
    longest = max((ratio for ratio in found.curve.values() if ratio), default=1.0)
    for depth, ratio in found.curve.items():
        bar = "█" * round(_BAR_WIDTH * (ratio or 0) / longest)
        table.add_row(str(depth), _number(found.errors[depth], ".4g"), _number(ratio, ".2f"), bar)
    table.add_row("persistence", _number(found.persistence_error, ".4g"))
    out.print(table)
    twins = f"ρ is {_number(found.rho_k1, '.2f')} at K=1 and {_number(found.rho_k4, '.2f')} at K=4"
    caveat = found.reason or (f"provisional, from {found.seeds} of the paper's 3 seeds" if found.provisional else "")
    out.print(f"Regime: {found.regime}{f' ({caveat})' if caveat else ''}; {twins}.")
    if found.error_ratios:
        ratios = ", ".join(f"{name} {_number(ratio, '.2f')}" for name, ratio in found.error_ratios.items())
        out.print(f"Error on these episodes, over the held-out error: {ratios}.")
    if found.calibration:
        show_calibration(Calibration.model_validate(found.calibration))
    out.print(found.advice)


def show_calibration(calibration: Calibration) -> None:
    offline = calibration.mode == "offline"
    choices = {"auto": calibration.auto, "router": calibration.router}
    _show_rows("Offline calibration, by the model alone" if offline else "Closed-loop calibration", calibration.rows)
    _show_rows("On goals and references, inside the model", calibration.goal_rows)
    _show_rows("Checked on fresh seeds", calibration.checks or [each.check for each in choices.values() if each.check])
    for name, choice in choices.items():
        out.print(f"{name}: {choice.planner.label}: {choice.reason}.")
    for note in calibration.notes:
        out.print(note)


def _show_rows(title: str, rows: Sequence[Row]) -> None:
    if not rows:
        return
    tracking = rows[0].error_ratio is not None
    figures = ("error", "over full's", "worst kind") if tracking else ("return", "kept", "at least")
    table = _table("planner", "trials", *figures, "blocks", "ms")
    for row in rows:
        first = f"{-row.mean_return:.3f}" if tracking else f"{row.mean_return:.1f}"
        shares = (row.error_ratio, row.worst_ratio) if tracking else (row.kept, row.kept_at_least)
        costs = f"{row.blocks:,.0f}", f"{row.plan_ms:.1f}"
        table.add_row(row.label, str(row.trials), first, *(_number(each, ".3f") for each in shares), *costs)
    out.print(f"\n{title}:", table)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", overflow="fold")
    return table


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
