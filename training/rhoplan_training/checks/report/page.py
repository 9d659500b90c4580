"""The report as HTML. The template escapes all that it is given."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rhoplan_training.checks.report.findings import Report
from rhoplan_training.checks.report.summary import GAIN_HEADINGS, HEADINGS, error_caption, error_rows, facts, gain_rows


def page(report: Report, **plots_svg: str) -> str:
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    pages.filters["code"] = lambda text: Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
    errors = {"caption": error_caption(report), "headings": HEADINGS, "errors": error_rows(report)}
    errors |= {"gain_headings": GAIN_HEADINGS, "gains": gain_rows(report)}
    return pages.get_template("page.html.jinja").render(report=report, facts=facts(report), **errors, **plots_svg)
