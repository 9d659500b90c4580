"""The report as one HTML file that needs no network and runs no script."""

import re
from collections.abc import Iterable
from html import escape

from rhoplan_training.checks.report.findings import Report
from rhoplan_training.checks.report.summary import HEADINGS, error_caption, error_rows, facts

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; font-size: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.4rem .25rem 0; border-bottom: 1px solid #dde2e8; text-align: left; vertical-align: top }
th { white-space: nowrap }
svg { width: 100%; height: auto; margin-top: 1rem }
.warning, .fine { padding: .5rem .9rem; border-left: 4px solid #c2410c; background: #fff4ec }
.fine { border-color: #15803d; background: #effaf2 }
"""


def page(report: Report, trajectories_svg: str, curves_svg: str) -> str:
    verdict = _each('<p class="warning">{}</p>', report.warnings) or (
        '<p class="fine">The model heeds actions, holds its own against the baselines, and plans in time.</p>'
    )
    summary = "".join(f"<tr><th>{escape(name)}</th><td>{_html(text)}</td></tr>" for name, text in facts(report))
    errors = "\n".join(f"<tr>{_each('<td>{}</td>', row)}</tr>" for row in error_rows(report))
    notes = f"<h2>About the data</h2><ul>{_each('<li>{}</li>', report.data_warnings)}</ul>"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(report.name)}: build report</title>
<style>{_STYLE}</style>
<h1>{escape(report.name)}: build report</h1>
{verdict}
<table>{summary}</table>
<h2>Predicted against true</h2>
<p>Held-out pieces, evenly spaced and not chosen by their error. Each prediction starts from one observation
(a dot) and runs for {report.horizon} decisions on the recorded actions alone.</p>
{trajectories_svg}
<h2>Error beside the baselines</h2>
<p>{escape(error_caption(report))} Persistence predicts no change. The linear model and the small MLP (two
layers of 64) are fitted to the same training data, and see as much of the past as the model.</p>
<table><tr>{_each("<th>{}</th>", HEADINGS)}</tr>
{errors}</table>
{curves_svg}
{notes if report.data_warnings else ""}
</html>
"""


def _html(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _each(template: str, texts: Iterable[str]) -> str:
    return "".join(template.format(_html(text)) for text in texts)
