"""Measure a bundle on its held-out data, and write the page."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.audit import finite
from rhoplan.engine.diagnose import DiagnoseRequest
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest, PresetName
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.checks.report import baselines, forecast, plots
from rhoplan_training.checks.report.findings import (
    Errors,
    PlanTime,
    Report,
    exogenous_warning,
    prediction_warnings,
    speed_warnings,
)
from rhoplan_training.checks.report.forecast import Forecast, Values, Windows
from rhoplan_training.checks.report.page import page
from rhoplan_training.episodes.analysis.exogenous import exogenous_columns
from rhoplan_training.episodes.analysis.feedback import safe_reach
from rhoplan_training.episodes.analysis.memory import Memory
from rhoplan_training.episodes.analysis.tape import Tape
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.support.files import replacing

_HORIZON = 10  # The fewest decisions of a forecast, and those of ρ.
_TEST_WINDOWS, _TRAINING_WINDOWS = 1024, 10_000
_PLOTTED_PIECES, _PLOTTED_WINDOWS, _PLOTTED_COLUMNS = 3, 6, 6
_FEWEST_PLANS, _MOST_PLANS, _TIMING_S = 2, 40, 0.5


@np.errstate(all="ignore")  # A diverging model is a result to report.
def write_report(bundle: Bundle[WorldModelManifest], dataset: Dataset, path: Path, mlp_steps: int = 3000) -> Report:
    """`mlp_steps` is how long the baseline MLP trains."""
    manifest, interface = bundle.manifest, bundle.manifest.interface
    engine = WorldModelEngine(bundle, RuntimeOptions(), Limits())
    longest = min(max(map(len, dataset.train)), max(map(len, dataset.heldout)))
    horizon = min(longest, max(_HORIZON, min(manifest.search.horizon, longest // 2)))
    dynamics = engine.dynamics()
    earlier = dynamics.history
    training, test = (
        Windows.at(forecast.spread_starts(episodes, earlier, horizon, most), episodes, earlier, horizon, interface)
        for episodes, most in ((dataset.train, _TRAINING_WINDOWS), (dataset.heldout, _TEST_WINDOWS))
    )
    tape, fading = Tape(dataset.train, interface), manifest.fading
    model, inputs = forecast.learned(dynamics), baselines.Inputs(training, interface, *manifest.memory, fading)
    forecasts = {
        "model": model,
        "persistence": baselines.persistence,
        "linear": baselines.linear(training, inputs, safe_reach(tape, Memory(*manifest.memory, (), fading))),
        "mlp": baselines.small_mlp(training, inputs, mlp_steps),
        "shuffled_actions": forecast.shuffled(model),
    }
    # (horizon, size) for each.
    squares = {name: np.mean(forecast.misses(each(test), test, interface) ** 2, 0) for name, each in forecasts.items()}
    spreads = forecast.spreads(np.concatenate([each.observations for each in dataset.train], dtype=float), interface)
    varying = np.flatnonzero(spreads)
    by_step = {name: (each / spreads**2)[:, varying].sum(1) / max(1, len(varying)) for name, each in squares.items()}
    mse = Errors(**{name: finite(each.mean()) for name, each in by_step.items()})
    rmse = {
        column: Errors(**{name: finite(np.sqrt(each[:, at].mean())) for name, each in squares.items()})
        for at, column in enumerate(interface.columns)
    }

    diagnosis = engine.diagnose(DiagnoseRequest(horizon=min(horizon, _HORIZON)))
    plan_times = [_time_plans(engine, "auto", test), _time_plans(engine, "full", test)]
    warnings = [*prediction_warnings(mse, rmse), *speed_warnings(plan_times[0], interface.period_s)]
    if outside := [interface.columns[at] for at in exogenous_columns(tape)]:
        warnings.insert(0, exogenous_warning(outside))
    if check := manifest.check:
        warnings[:0] = check.causes
    if not diagnosis.healthy:
        warnings.insert(0, f"By its rollout errors, {diagnosis.reason}.")
    if manifest.calibration and manifest.calibration.controls is False:
        warnings.insert(0, "In closed loop, the planner does no better than random actions.")
    report = Report(
        name=bundle.name,
        page=str(path),
        training_decisions=sum(map(len, dataset.train)),
        heldout_decisions=sum(map(len, dataset.heldout)),
        dynamics=manifest.dynamics,
        history=earlier,
        invariant=[interface.columns[at] for at in manifest.extent.invariant] if manifest.extent else [],
        plan_horizon=manifest.search.horizon,
        horizon=horizon,
        windows=len(test.actions),
        mse=mse,
        rmse=rmse,
        rho=diagnosis.rho,
        rho_ci=diagnosis.rho_ci,
        regime=diagnosis.regime + (f" ({diagnosis.reason})" if diagnosis.reason else ""),
        advice=diagnosis.advice,
        calibration=manifest.calibration.mode if manifest.calibration else None,
        check=manifest.check,
        period_s=interface.period_s,
        plan_times=plan_times,
        warnings=warnings,
        data_warnings=list(dataset.warnings),
    )

    shown = {name: forecasts[name] for name in ("linear", "model")}
    long_enough = [episode for episode in dataset.heldout if len(episode) >= horizon]
    chosen = [long_enough[at] for at in _evenly(len(long_enough), _PLOTTED_PIECES)]
    pieces = [_piece(episode, earlier, horizon, shown, interface) for episode in chosen]
    plotted = varying[_evenly(len(varying), _PLOTTED_COLUMNS)] if len(varying) else [0]
    trajectories = plots.trajectories(pieces, {at: interface.columns[at] for at in plotted}, interface.period_s)
    curves = plots.curves(by_step, diagnosis.curve)
    responses = plots.responses(check.responses) if check and check.responses else ""
    with replacing(path) as partial:
        partial.write_text(
            page(report, trajectories=trajectories, curves=curves, responses=responses), encoding="utf-8"
        )
    return report


def _time_plans(engine: WorldModelEngine, preset: PresetName, test: Windows) -> PlanTime:
    manifest, milliseconds = engine.bundle.manifest, []
    needs_goal = "reward" not in manifest.heads and manifest.goal is None
    usual = dict(zip(manifest.interface.disturbance_names, engine.info().example_disturbances, strict=True))
    stop = time.perf_counter() + _TIMING_S
    for first, *_, last in (test.observations[at].tolist() for at in _evenly(len(test.observations), _MOST_PLANS)):
        goal = last if needs_goal else None
        request = PlanRequest(observation=first, goal=goal, disturbances={**usual}, preset=preset, seed=0)
        request = request.model_copy(update={"warm_start": engine.plan(request).actions})  # As in mid-run.
        started = time.thread_time()  # Not the clock, which would count whatever else the machine is doing.
        engine.plan(request)
        milliseconds.append(1000 * (time.thread_time() - started))
        if len(milliseconds) >= _FEWEST_PLANS and time.perf_counter() > stop:
            break
    median, p95 = np.percentile(milliseconds, [50, 95])
    return PlanTime(preset=preset, plans=len(milliseconds), median_ms=median, p95_ms=p95)


def _piece(
    episode: Episode, earlier: int, horizon: int, shown: Mapping[str, Forecast], interface: Interface
) -> plots.Piece:
    first = min(earlier, len(episode) - horizon)
    starts = [(0, at) for at in range(first, len(episode) - horizon + 1, horizon)][:_PLOTTED_WINDOWS]
    windows = Windows.at(starts, [episode], earlier, horizon, interface)
    line = interface.kinds.unwrapped(windows.observations.reshape(-1, interface.observation_size))
    truth = line.reshape(windows.observations.shape)

    def drawn(predicted: Values) -> Values:
        """Beside the truth, on whichever turn that is."""
        return truth + np.pad(forecast.misses(predicted, windows, interface), ((0, 0), (1, 0), (0, 0)))

    return plots.Piece(truth, {name: drawn(each(windows)) for name, each in shown.items()})


def _evenly(count: int, most: int) -> list[int]:
    shares = min(count, most)
    return [(2 * share + 1) * count // (2 * shares) for share in range(shares)]
