"""What a report holds, and what its figures warn of."""

from pydantic import BaseModel

from rhoplan.bundle.check import Check
from rhoplan.errors import quote
from rhoplan.terminal import duration

# Shuffling the actions must raise the error by this factor, or the planner has little to choose between.
_HEEDS_ACTIONS = 1.1
# On a linear robot every good model ties with the linear one, so only a clear loss says anything.
_CLEARLY_WORSE = 1.5  # Of the mean square over all columns, or of one column's root mean square, which is noisier.


class Errors(BaseModel):
    """One figure for each predictor. None where it is not finite."""

    model: float | None
    persistence: float | None
    linear: float | None
    mlp: float | None = None
    shuffled_actions: float | None


class PlanTime(BaseModel):
    preset: str
    plans: int
    median_ms: float
    p95_ms: float


class Report(BaseModel):
    name: str
    page: str  # The HTML file.
    training_decisions: int
    heldout_decisions: int
    dynamics: str  # The kind of model.
    history: int  # Earlier decisions that it uses.
    invariant: list[str]  # Columns that are taken not to affect how the robot moves.
    plan_horizon: int
    horizon: int  # Decisions predicted from one observation. Errors are means over all of them.
    windows: int
    mse: Errors  # Over the columns that vary, each in units of its own variance.
    rmse: dict[str, Errors]  # By column, in the robot's units.
    rho: float | None
    rho_ci: tuple[float, float] | None
    regime: str
    advice: str
    calibration: str | None  # "closed_loop" or "offline".
    check: Check | None = None
    period_s: float | None
    plan_times: list[PlanTime]  # `auto` first.
    warnings: list[str]  # About the model.
    data_warnings: list[str]


def prediction_warnings(mse: Errors, rmse: dict[str, Errors]) -> list[str]:
    if mse.model is None:
        return ["The model's predictions are not finite. Do not use it: build again with another --seed."]
    warnings = []
    if mse.shuffled_actions is not None and mse.shuffled_actions <= _HEEDS_ACTIONS * mse.model:
        warnings.append(
            "The model ignores actions: it predicts about as well with shuffled ones, so its plans mean "
            "little. Check the action columns, record more varied actions, or lengthen --decision-period."
        )
    if mse.persistence is not None and mse.model >= mse.persistence:
        warnings.append(
            "The model predicts no better than assuming that nothing changes. Record more, or train longer."
        )
    simpler = {"a linear one": mse.linear, "a small MLP": mse.mlp}
    if beaten := {name: error for name, error in simpler.items() if error and mse.model > _CLEARLY_WORSE * error}:
        name = min(beaten, key=beaten.__getitem__)
        warnings.append(
            f"The model loses to {name}, with {mse.model / beaten[name]:.2g} times its error. It may still control, "
            "but these data allow a better one: raise fit.steps in a recipe, or record more."
        )
    elif worse := [
        quote(name)
        for name, errors in rmse.items()
        if errors.model and errors.linear and errors.model > _CLEARLY_WORSE * errors.linear
    ]:
        more = f" and {len(worse) - 5} more" if len(worse) > 5 else ""
        warnings.append(f"The model holds its own overall, but loses to a linear one on {', '.join(worse[:5])}{more}.")
    return warnings


def exogenous_warning(names: list[str]) -> str:
    return (
        f"No action seems to move {', '.join(map(quote, names))}, though the plant answers. If that is the weather "
        f"or a load, give --disturbance {','.join(names)}: plans then take a forecast, and cannot hope to change it."
    )


def speed_warnings(auto: PlanTime, period_s: float | None) -> list[str]:
    if period_s is None:
        return ["The control period is unknown, so plan time is not checked. For logs, give --sample-period."]
    if auto.p95_ms <= 1000 * period_s:
        return []
    return [
        f"Planning is too slow on this machine: a plan takes {auto.median_ms:.3g} ms ({auto.p95_ms:.3g} at the "
        f"95th percentile), and a decision lasts {duration(period_s)}. Run `rhoplan-train calibrate "
        "--budget-ms`, lengthen the decision, or plan ahead with `pending_actions`."
    ]
