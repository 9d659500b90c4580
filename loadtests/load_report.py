"""The load test's results as JSON, as tables on the terminal, and as one page with its plots."""

import base64
import json
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import rich.table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from loadtests.load_scenarios import planner_label
from loadtests.load_stages import best_rate
from rhoplan import terminal

Row = dict[str, Any]

_STYLE = """body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
img { width: 100% } table { border-collapse: collapse; margin-bottom: 2em }
th, td { padding: 3px 12px; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }"""
_PLANS = {"plan": "/plan on {model}", "follow": "/plan on {model}, following a reference"}
_PARTS = {**_PLANS, "infer": "/infer on {model}"}
_COLOURS = ("#8a979f", "#3d74c9", "#0b7a6b", "#c26f08")


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def write_report(results: Row, out: Path) -> None:
    (out / "loadtest.json").write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")
    _plot(results).savefig(out / "loadtest.png", dpi=90)
    tables, findings = _tables(results), _findings(results)
    for table in tables:
        drawn = rich.table.Table(*table.headings, title=table.title, title_justify="left", box=None)
        for row in table.rows:
            drawn.add_row(*row)
        terminal.out.print(drawn, "")
    terminal.out.print("\n".join([*findings, f"Report: {out / 'report.html'}"]), soft_wrap=True)

    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    picture = base64.b64encode((out / "loadtest.png").read_bytes()).decode()
    setting = f"Server {results['server']}. Locust {results['locust']} on {results['machine']}."
    page = [
        f'<!doctype html><meta charset="utf-8"><title>rhoplan load test</title><style>{_STYLE}</style>',
        "<h1>rhoplan load test</h1>",
        *(f"<p>{escape(text)}</p>" for text in [setting, *findings]),
        f'<img alt="Plots of the tables below" src="data:image/png;base64,{picture}">',
    ]
    for table in tables:
        body = line("th", table.headings) + "".join(line("td", row) for row in table.rows)
        page.append(f"<h2>{escape(table.title)}</h2><table>{body}</table>")
    (out / "report.html").write_text("\n".join(page), encoding="utf-8")


def _findings(results: Row) -> list[str]:
    findings = []
    for plan in (results[part] for part in _PLANS if part in results):
        full, *others = plan["rows"]
        p99_ms = 1000 * plan["period_s"] if plan["period_s"] else full["saturated"]["p99_ms"] or 0
        if baseline := best_rate(full, p99_ms):
            rates = (f"{row['name']} {(rate := best_rate(row, p99_ms)):.0f} ({rate / baseline:.2f}×)" for row in others)
            findings.append(
                f"{plan['model']}: plans a second within a p99 of {p99_ms:.0f} ms: "
                f"full {baseline:.0f}, {', '.join(rates)}."
            )
        if plan["period_s"]:
            held = ", ".join(f"{row['name']} {row['robots_held']}" for row in plan["rows"])
            findings.append(f"{plan['model']}: robots held at {1 / plan['period_s']:.3g} decisions a second: {held}.")
        if not plan["calibrated"]:
            findings.append(
                f"{plan['model']} is not calibrated, so auto is full and the router's threshold is a guess."
            )
    levels = [row["saturated"] for part in _PARTS if part in results for row in results[part]["rows"]]
    if any(level["failures"] for level in levels):
        findings.append("Some saturating requests failed. If they were 503s, use fewer --clients.")
    if any(level["work"] is None for level in levels):
        findings.append(
            "/metrics did not count the same requests as this test, so work and CPU are left out. "
            "Test one replica, with no other traffic."
        )
    return findings


def _tables(results: Row) -> list[Table]:
    tables, seen = [], ["p50 ms", "p99 ms", "Failed"]
    for part in (part for part in _PLANS if part in results):
        plan = results[part]
        title = f"{_PARTS[part].format(**plan)}, saturated by {results['clients']} clients"
        rows = [
            [row["name"], planner_label(row), *_seen(row["saturated"]), *_spent(row["saturated"])]
            for row in plan["rows"]
        ]
        tables.append(Table(title, ["Preset", "Planner", "Plans/s", *seen, "Blocks a plan", "CPU ms a plan"], rows))
        fleets = [(row["name"], fleet) for row in plan["rows"] for fleet in row.get("fleets", [])]
        if rows := [[name, str(fleet["robots"]), *_seen(fleet)] for name, fleet in fleets]:
            title = f"Robots that each ask every {1000 * plan['period_s']:g} ms"
            tables.append(Table(title, ["Preset", "Robots", "Plans/s", *seen], rows))
    if infer := results.get("infer"):
        title = f"/infer on {infer['model']}, {infer['inputs']} inputs a request, saturated"
        rows = [
            [
                row["name"],
                f"{row['agreement']:.1%}",
                *_seen(row["saturated"]),
                *_spent(row["saturated"], infer["inputs"]),
            ]
            for row in infer["rows"]
        ]
        headings = ["Render", "Labels as at 256", "Requests/s", *seen, "Forces an input", "CPU ms a request"]
        tables.append(Table(title, headings, rows))
    return tables


def _seen(level: Row) -> list[str]:
    failed = ", ".join(f"{count} × {status}" for status, count in level["failures"].items()) or "0"
    return [_number(level["per_s"]), _number(level["p50_ms"]), _number(level["p99_ms"]), failed]


def _spent(level: Row, inputs: int = 1) -> list[str]:
    return [_number(level["work"], 1 / inputs), _number(level["cpu_s"], 1000)]


def _number(value: float | None, scale: float = 1) -> str:
    return "–" if value is None else f"{value * scale:,.{0 if value * scale >= 100 else 1}f}"


def _plot(results: Row) -> Figure:
    routes = [route for route in _PARTS if route in results]
    figure = Figure(figsize=(13, 3.3 * len(routes)), layout="constrained")
    for route, band in zip(routes, figure.subfigures(len(routes), squeeze=False).flat, strict=True):
        part = results[route]
        band.suptitle(_PARTS[route].format(**part), x=0.01, ha="left", weight="bold", parse_math=False)
        axes = band.subplots(1, 4, width_ratios=[1, 1, 1, 1.5])
        rows, unit = part["rows"], "plan" if route in _PLANS else "request"
        _bars(axes[0], rows, f"{unit}s a second", "per_s", 1)
        if route in _PLANS:
            _bars(axes[1], rows, "blocks a plan", "work", 1)
            _latency_against_rate(axes[3], rows, part["period_s"])
        else:
            _bars(axes[1], rows, "forces an input", "work", 1 / part["inputs"])
            _bars(axes[3], rows, "p99, ms", "p99_ms", 1)
        _bars(axes[2], rows, f"CPU ms a {unit}", "cpu_s", 1000)
    return figure


def _bars(axes: Axes, rows: list[Row], title: str, name: str, scale: float) -> None:
    values = [row["saturated"][name] for row in rows]
    names = [row["name"].replace(", ", "\n").replace(" grid", "") for row in rows]
    bars = axes.bar(names, [(value or 0) * scale for value in values], color=_COLOURS)
    axes.bar_label(bars, [_number(value, scale) for value in values])
    axes.set(title=title, yticks=[])
    axes.margins(y=0.12)
    axes.tick_params(labelsize=8, length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)


def _latency_against_rate(axes: Axes, rows: list[Row], period_s: float | None) -> None:
    for row, colour in zip(rows, _COLOURS, strict=False):
        fleets = [fleet for fleet in row.get("fleets", []) if fleet["replies"]]
        rates = [fleet["per_s"] for fleet in fleets]
        axes.plot(rates, [fleet["p99_ms"] for fleet in fleets], "o-", color=colour, label=row["name"], markersize=4)
        axes.plot(rates, [fleet["p50_ms"] for fleet in fleets], ":", color=colour)
        axes.plot(
            row["saturated"]["per_s"], row["saturated"]["p99_ms"] or float("nan"), "*", color=colour, markersize=10
        )
    if period_s:
        axes.axhline(1000 * period_s, color="black", linewidth=0.8, linestyle="--", label="one decision")
    axes.set(title="robots' p99 and p50 (dotted); ★ saturated", xlabel="plans a second", ylabel="ms", yscale="log")
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter(), minor_formatter=NullFormatter()
    )
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8, frameon=False)
