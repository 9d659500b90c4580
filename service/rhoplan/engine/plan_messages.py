"""What `/plan` takes and gives, and what `/models` says of a world model."""

from functools import partial
from operator import is_
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    PositiveFloat,
    PositiveInt,
    Tag,
)
from pydantic_core import CoreSchema
from pydantic_core.core_schema import union_schema

from rhoplan.bundle.calibration import Depth
from rhoplan.bundle.world_model import DynamicsKind
from rhoplan.engine.messages import Compute, Matrix, Request, Timing, Vector
from rhoplan.errors import QUICK
from rhoplan.planning.planner import Source

PresetName = Literal["auto", "router", "full", "paper", "policy"]
WarningCode = Literal["unfamiliar", "surprised", "stale", "broken", "stuck", "unconverged"]


_is_none = partial(is_, None)


def _json_type(value: Any) -> str:
    return "<object>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<number>"


def _one_of(expected: str) -> Discriminator:
    """Choosing a union's member by JSON type gives one error for one mistake, and parses the value once."""
    return Discriminator(_json_type, custom_error_type="shape", custom_error_message=f"expected {expected}")


def _or_quickly(*usual: Any) -> GetPydanticSchema:
    """Tries these types first, since choosing by JSON type calls Python for each value. Their errors are not shown."""

    def schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        members = [(handler.generate_schema(each), QUICK) for each in usual]
        return union_schema([*members, (handler(source), "<any>")], mode="left_to_right")

    return GetPydanticSchema(schema, lambda union, handler: handler(union["choices"][-1][0]))


Numbers = Annotated[Annotated[float, Tag("<number>")] | Annotated[Vector, Tag("<list>")], _one_of("numbers")]
_Scalars = Annotated[dict[str, float], Field(fail_fast=True)]
Observation = Annotated[
    Annotated[Vector, Tag("<list>")] | Annotated[dict[str, Numbers], Field(fail_fast=True), Tag("<object>")],
    _one_of("a list of numbers, or an object keyed by the model's observation names"),
    _or_quickly(_Scalars, Vector),
]
_Row = Annotated[
    Annotated[Vector, Tag("<list>")] | Annotated[_Scalars, Tag("<object>")],
    _one_of("a list of numbers, or an object of them"),
    _or_quickly(Vector),
]
_Gappy = Annotated[list[float | None], Field(fail_fast=True)]
_GappyNumbers = Annotated[
    Annotated[float | None, Tag("<number>")] | Annotated[_Gappy, Tag("<list>")], _one_of("numbers or nulls")
]
PartialObservation = Annotated[
    Annotated[_Gappy, Tag("<list>")] | Annotated[dict[str, _GappyNumbers], Field(fail_fast=True), Tag("<object>")],
    _one_of("a list of numbers and nulls, or an object keyed by the model's observation names"),
    _or_quickly(_Scalars, _Gappy),
]


_TRUE_FALSE_OR_AUTO = Discriminator(lambda value: "<any>" if isinstance(value, str) else "<number>")
Expressions = Annotated[dict[str, str], Field(fail_fast=True)]
Weight = Annotated[float, Field(ge=0, le=1e12)]
Size = Annotated[float, Field(ge=0)]
MAX_HOLD = 64  # Decisions. A controller keeps no more of its past.


class Adaptation(Request):
    """What the server has learned of this robot. It is the server's own business: send it back as it came."""

    version: str = Field(max_length=64)
    bias: Vector = []  # With what its learning remembers.
    room: dict[str, Annotated[list[Size], Field(min_length=3, max_length=3)]] = Field({}, fail_fast=True)
    errors: list[Size] = Field([], fail_fast=True)  # Of a model without data: each column's recent ones.
    surprise: list[Weight] = Field([], fail_fast=True)  # Each column's recent errors, over its usual ones.
    stale: dict[str, float] = Field({}, fail_fast=True)  # The columns that were found frozen, with their values.


class PlanRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "cartpole-swingup", "observation": [0.0, -1.0, 0.0, 0.0, 0.0], "seed": 7}]
        }
    )

    model: str | None = Field(None, description="The server's default model if left out.")
    observation: Observation = Field(description="Flat, or keyed by name. In the robot's own units.")
    preset: PresetName = "auto"
    depth: Depth | None = Field(None, description="An exit depth, `routed`, `cascade`, `corrected` or `tapered`.")
    horizon: PositiveInt | None = Field(None, description="In decisions.")
    candidates: PositiveInt | None = None
    iterations: PositiveInt | None = None
    threshold: float | None = Field(
        None, ge=0, le=1, description="For routed depth: from 0 (all deepest) to 1 (all shallowest)."
    )
    cascade_depth: int | None = Field(None, description="The exit at which a cascade first scores.")
    corrected_depth: int | None = Field(None, description="The exit whose steps are corrected by the deepest.")
    deep_steps: PositiveInt | None = Field(None, description="For tapered depth: the decisions at the deepest exit.")
    tapered_depth: int | None = Field(None, description="For tapered depth: the exit of the rest.")
    tol: PositiveFloat | None = Field(
        None, description="For a model given as a derivative: the error allowed in each column over a decision."
    )
    warm_start: Matrix | None = Field(None, description="The last reply's `actions`, less those executed or pending.")
    goal: PartialObservation | None = Field(None, description="Replaces the learned reward, value and prior.")
    reference: Annotated[list[PartialObservation], Field(fail_fast=True, min_length=1)] | None = Field(
        None, description="A goal for the observation after each decision. The last row repeats."
    )
    goal_weights: PartialObservation | None = Field(None, description="1 if left out. 0 or null ignores a column.")
    costs: Expressions | None = Field(None, description="By name. Each is summed over the plan's decisions.")
    constraints: Expressions | None = Field(None, description="By name: comparisons to keep at every decision.")
    parameters: Annotated[dict[str, Numbers], Field(fail_fast=True)] | None = Field(
        None, description="Names for the expressions: a number, or one for each decision."
    )
    risk: float | None = Field(
        None,
        ge=1e-9,
        le=0.5,
        description="How often the plant may break a constraint. Default 0.01; 0.5 leaves no room.",
    )
    disturbances: Annotated[dict[str, Numbers], Field(fail_fast=True)] | None = Field(
        None, description="By name: the present value, and then one for each later decision. The last repeats."
    )
    task_weight: Weight = Field(1, description="Of the goal, reference or learned reward, and the built-in charges.")
    smoothing: Weight | None = Field(None, description="Of the charge for changing the action.")
    caution: Weight | None = Field(None, description="Of the charge for leaving the training data.")
    predict: bool = Field(False, description="Add `predicted_observations` to the reply.")
    pending_actions: Matrix | None = Field(None, description="Decisions that will run before this plan does.")
    action_low: Numbers | None = Field(None, description="A tighter bound for this request. Hard.")
    action_high: Numbers | None = None
    previous_action: Vector | None = None
    max_action_change: Numbers | None = Field(None, description="Between decisions. Hard.")
    min_hold: Annotated[dict[str, Annotated[int, Field(ge=1, le=MAX_HOLD)]], Field(fail_fast=True)] | None = Field(
        None, description="By name: the fewest decisions for which a discrete action keeps a level. Hard."
    )
    history: Annotated[list[Observation], Field(fail_fast=True)] | None = Field(
        None, description="Earlier observations, one decision apart and oldest first."
    )
    past_actions: Matrix | None = Field(None, description="The decision that ran from each row of `history`.")
    past_disturbances: Annotated[list[_Row], Field(fail_fast=True)] | None = Field(
        None, description="Those at each row of `history`. If left out, they are taken to have been as now."
    )
    adapt: Annotated[
        Annotated[bool, Tag("<number>")] | Annotated[Literal["auto"], Tag("<any>")], _TRUE_FALSE_OR_AUTO
    ] = Field(False, description="Correct the model by its recent errors. `auto` does if it has data and no prior.")
    adaptation: Adaptation | None = Field(None, description="The last reply's. Its bias is used only with `adapt`.")
    seed: int | None = Field(None, ge=0, lt=2**64)
    deadline_ms: PositiveFloat | None = Field(None, description="Counted from the request's arrival.")


class Settings(BaseModel):
    """What the preset and the overrides came to."""

    preset: PresetName
    calibrated: bool = Field(description="Whether calibration chose this planner, for this task and limits.")
    depth: Depth | None
    horizon: int
    candidates: int
    iterations: int
    threshold: float | None = Field(None, exclude_if=_is_none)
    cascade_depth: int | None = Field(None, exclude_if=_is_none)
    corrected_depth: int | None = Field(None, exclude_if=_is_none)
    deep_steps: int | None = Field(None, exclude_if=_is_none)
    tapered_depth: int | None = Field(None, exclude_if=_is_none)
    lookahead: int | None = Field(
        None, exclude_if=_is_none, description="The decisions searched, if more than `horizon`."
    )
    tol: float | None = Field(None, exclude_if=_is_none)


class PlanReply(BaseModel):
    model: str
    version: str
    action: list[float]
    actions: list[list[float]]
    action_repeat: int
    action_names: list[str] | None = Field(None, exclude_if=_is_none, description="With `action_levels`.")
    action_levels: list[list[float] | None] | None = Field(None, exclude_if=_is_none, description="As in `/models`.")
    history: int = Field(description="How many earlier observations the model uses.")
    history_wanted: int = Field(description="How many to send with the next request: more while a column repeats.")
    source: Source = Field(description="`search`, or what stood in for it. Only a search's plan is scored.")
    predicted_return: float | None = Field(None, description="The score of this plan.")
    costs: dict[str, float] | None = Field(None, description="Each cost's total on this plan.")
    margins: dict[str, float] | None = Field(None, description="Each constraint's smallest predicted slack.")
    room: dict[str, float] | None = Field(None, description="The most that each leaves for the model's error.")
    feasible: bool | None = Field(None, description="Whether the model predicts that every constraint holds.")
    predicted_observations: list[list[float | None]] | None = Field(
        None, exclude_if=_is_none, description="With `predict`: a flat row for each decision."
    )
    unfamiliar: list[str] = Field(description="The observation's columns that lie well outside the training data.")
    warnings: dict[WarningCode, list[str]] = Field(description="Why not to trust this plan, with the names concerned.")
    surprise: float | None = Field(
        description="The last transition's error over the usual one: about 1 if all is well."
    )
    adaptation: Adaptation | None = Field(None, exclude_if=_is_none, description="Send it back.")
    stopped: Literal["done", "deadline", "evaluations"]
    iterations_done: int
    seed: int
    settings: Settings
    compute: Compute
    timing: Timing


class WorldModelInfo(BaseModel):
    name: str
    kind: Literal["world_model"] = "world_model"
    dynamics: DynamicsKind
    version: str
    env: str | None = Field(description="The simulator that it was built from, if any.")
    observation_size: int
    observation: dict[str, list[int]] = Field(description="Names and shapes, in the flat order.")
    angles: list[str] = Field(description="The columns that wrap.")
    degrees: list[str] = Field(description="Those of them that are not in radians.")
    heading: str | None
    quaternion: list[str] | None = Field(description="The attitude's columns: x, y, z and w.")
    position: list[str] = Field(description="With `velocity`: of a body that moves alike at any place and heading.")
    velocity: list[str]
    disturbance_names: list[str] = Field(description="The inputs of which each request gives a forecast.")
    example_observation: list[float] = Field(description="Flat: a typical state of its data, or zeros without any.")
    example_disturbances: list[float] = Field(description="Those at that state.")
    history: int = Field(description="How many earlier observations, and actions from them, the model uses.")
    action_names: list[str] | None
    action_low: list[float]
    action_high: list[float]
    action_levels: list[list[float] | None] | None = Field(description="For each action, if any is discrete.")
    action_repeat: int
    period_s: float | None = Field(description="Of one decision.")
    depths: list[int]
    horizon: int
    presets: list[PresetName]
    has_reward: bool
    goal: list[float | None] | None
    calibrated: bool
    controls: bool | None = Field(description="Whether it beat a random policy in closed loop. Null if untried.")
    checked: bool | None = Field(description="Whether it passed the check inside wrong models. Null if untried.")
    rho: float | None = Field(description="At horizon 10, as audited when the bundle was built.")
