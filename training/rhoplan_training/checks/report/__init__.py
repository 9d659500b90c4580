"""How good a bundle is, in the user's units and beside plain baselines: for the terminal, and as a page."""

from rhoplan_training.checks.report.findings import Report
from rhoplan_training.checks.report.summary import show
from rhoplan_training.checks.report.write import write_report

__all__ = ["Report", "show", "write_report"]
