"""The `rhoplan-train` command. torch is imported only by the commands that train."""

import importlib.util
import sys


def main() -> None:
    missing = [name for name in ("torch", "onnx", "polars", "scipy") if importlib.util.find_spec(name) is None]
    if missing:
        sys.exit(f"error: rhoplan-train needs {', '.join(missing)}: install the `train` extra, pip install '.[train]'")

    from rhoplan.terminal import make_app, run
    from rhoplan_training.checks.calibration.command import calibrate
    from rhoplan_training.episodes.logs.command import inspect
    from rhoplan_training.models.flow.command import flow
    from rhoplan_training.research.frontier.command import frontier
    from rhoplan_training.research.study.command import redraw, study
    from rhoplan_training.rounds.build_command import STAGES, stage_command
    from rhoplan_training.rounds.import_command import import_dynamics
    from rhoplan_training.rounds.improve_command import improve

    app = make_app("Make the bundles that rhoplan serves.")
    app.command("build", help="The whole pipeline, from a simulator or logs to a calibrated bundle.")(
        stage_command(None)
    )
    app.command("import")(import_dynamics)
    for command in (inspect, improve, calibrate, frontier, flow, study, redraw):
        app.command()(command)
    for stage, summary in STAGES.items():
        app.command(stage, help=summary, rich_help_panel="The stages of build")(stage_command(stage))
    run(app)
