"""dm_control and Gymnasium behind one small interface. The simulators are imported on first use."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan_client.errors import RhoplanError
from rhoplan_client.levels import Levels

_INSTALL_HINT = "install the `sim` extra, for example with: pip install '.[sim]'"
_MOST_LEVELS = 64  # A model has no more for one action.
_SUITE_STEPS = 1000  # The length of every episode of dm_control's suite, but for lqr's.


@dataclass(frozen=True)
class EnvSpec:
    """`observation` maps names to shapes, in the order in which they are flattened."""

    observation: dict[str, tuple[int, ...]]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    period_s: float | None
    action_levels: tuple[tuple[float, ...], ...] = ()  # Empty, or for each action its levels: none if it is continuous.

    def on_levels(self, action: ArrayLike) -> NDArray[np.float64]:
        """A copy, with each discrete action at its nearest level."""
        values = np.array(action, dtype=np.float64, ndmin=1)
        return np.array(Levels(self.action_levels).nearest(values.ravel().tolist())) if self.action_levels else values

    def check(self, name: str, observation_size: int, action_size: int) -> None:
        """Refuse an environment that is not the shape of a model's."""
        found = sum(math.prod(shape) for shape in self.observation.values()), len(self.action_low)
        if found != (observation_size, action_size):
            raise RhoplanError(
                f"{name} has {found[0]} observed numbers and {found[1]} actions; "
                f"the model has {observation_size} and {action_size}"
            )


class Step(NamedTuple):
    """`terminated` means that nothing follows this state; `truncated` is only a time limit."""

    observation: NDArray[np.float64]
    reward: float
    terminated: bool
    truncated: bool


class Environment(Protocol):
    spec: EnvSpec

    def reset(self, seed: int) -> NDArray[np.float64]: ...

    def step(self, action: ArrayLike) -> Step: ...

    def render(self, size: int, *, plain: bool = False) -> NDArray[np.uint8]: ...

    def close(self) -> None: ...


def is_environment(name: str) -> bool:
    return name.startswith(("dmc:", "gym:"))


def make_env(name: str, *, render: bool = False) -> Environment:
    """Open `dmc:DOMAIN-TASK`, `gym:ID` or `gym:module:ID`."""
    if not is_environment(name):
        raise RhoplanError(f"{name!r} is not an environment: expected dmc:walker-walk or gym:Pendulum-v1")
    # MuJoCo picks its renderer at import, and its default needs a display.
    if os.environ.setdefault("MUJOCO_GL", "off") == "off" and render:
        os.environ["MUJOCO_GL"] = "osmesa"
    return (_DmControl if name.startswith("dmc:") else _Gymnasium)(name[4:], render)


def hold(env: Environment, action: ArrayLike, repeat: int) -> Step:
    """Run one decision: `action` for `repeat` steps or until the episode ends. Rewards add up."""
    if isinstance(env, _DmControl):
        return env.step(action, repeat)
    total = 0.0
    for _ in range(repeat):
        step = env.step(action)
        total += step.reward
        if step.terminated or step.truncated:
            break
    return step._replace(reward=total)


class _DmControl:
    def __init__(self, name: str, render: bool) -> None:
        try:
            from dm_control import suite
        except ModuleNotFoundError as error:
            raise RhoplanError(f"dmc:{name} needs dm_control: {_INSTALL_HINT}") from error
        tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        if name not in tasks:
            raise RhoplanError(f"dm_control has no task {name!r}. It has: {', '.join(tasks)}")
        if tasks[name][0] == "lqr":
            raise RhoplanError(
                f"dmc:{name} has unbounded actions, and draws new dynamics whenever it is opened; "
                "rhoplan plans within bounds, for one fixed plant"
            )
        self._env = suite.load(*tasks[name])
        physics = self._env.physics
        if name == "quadruped-escape" and not render:
            # It sends each new terrain to the renderer if there is one, but asking opens one, which needs OpenGL.
            physics.__class__ = type("Unrendered", (type(physics),), {"contexts": None})
        self._substeps = round(self._env.control_timestep() / physics.timestep())
        action = self._env.action_spec()
        self.spec = EnvSpec(
            observation={key: tuple(entry.shape) for key, entry in self._env.observation_spec().items()},
            action_low=tuple(np.broadcast_to(action.minimum, action.shape).tolist()),
            action_high=tuple(np.broadcast_to(action.maximum, action.shape).tolist()),
            period_s=float(self._env.control_timestep()),
        )
        self._steps_left = 0

    def reset(self, seed: int) -> NDArray[np.float64]:
        self._env.task.random.seed(seed)
        self._steps_left = _SUITE_STEPS
        return self._flatten(self._env.reset().observation)

    def step(self, action: ArrayLike, repeat: int = 1) -> Step:
        """As `repeat` of dm_control's own steps, less the costly observations between them."""
        if not self._steps_left:  # dm_control would start a new episode without saying so.
            raise RhoplanError("the episode is over: call reset() first")
        task, physics, reward = self._env.task, self._env.physics, 0.0
        task.before_step(action, physics)
        for _ in range(min(repeat, self._steps_left)):
            physics.step(self._substeps)
            reward += float(task.get_reward(physics))
            self._steps_left -= 1
        return Step(self._flatten(task.get_observation(physics)), reward, False, not self._steps_left)

    def render(self, size: int, *, plain: bool = False) -> NDArray[np.uint8]:
        """`plain` leaves out shadows and reflections, which are three quarters of a software renderer's time."""
        flags = {"shadow": False, "reflection": False} if plain else None
        return self._env.physics.render(size, size, camera_id=0, render_flag_overrides=flags)

    def close(self) -> None:
        """A renderer that is left to the interpreter's exit ends in a traceback."""
        self._env.physics.free()

    def _flatten(self, observation: dict[str, Any]) -> NDArray[np.float64]:
        return np.concatenate([np.ravel(observation[key]) for key in self.spec.observation], dtype=np.float64)


class _Gymnasium:
    def __init__(self, name: str, render: bool) -> None:
        try:
            import gymnasium
            from gymnasium.spaces import Box, Dict
        except ModuleNotFoundError as error:
            raise RhoplanError(f"gym:{name} needs Gymnasium: {_INSTALL_HINT}") from error
        if ":" in name and "" not in sys.path:
            sys.path.append("")  # A user's own module is usually in the working folder, which a script's path lacks.
        try:
            env = gymnasium.make(name, render_mode="rgb_array") if render else gymnasium.make(name)
        except (gymnasium.error.Error, ImportError) as error:
            raise RhoplanError(f"cannot open gym:{name}: {error}") from error
        action, space = env.action_space, env.observation_space
        low, high = _bounds(name, action)
        parts = dict(space.spaces) if isinstance(space, Dict) else {"observation": space}
        if not all(isinstance(part, Box) for part in parts.values()):
            raise RhoplanError(f"gym:{name} has observations {space}; expected a Box, or a Dict of them")
        if env.spec is None or env.spec.max_episode_steps is None:
            # Without a limit, a planner that never fails would never finish an episode.
            env = gymnasium.wrappers.TimeLimit(env, 1000)
        self._env, self._action, self._whole = env, action, np.dtype(action.dtype).kind != "f"
        period = getattr(env.unwrapped, "dt", None)
        self.spec = EnvSpec(
            observation={key: tuple(part.shape or ()) for key, part in parts.items()},
            action_low=low,
            action_high=high,
            period_s=None if period is None else float(period),
            action_levels=_whole_numbers(low, high) if self._whole else (),
        )

    def reset(self, seed: int) -> NDArray[np.float64]:
        return self._flatten(self._env.reset(seed=seed)[0])

    def step(self, action: ArrayLike) -> Step:
        if self._whole:  # A cast alone would run 0.99 as 0, and wrap what lies out of range.
            action = np.clip(np.rint(np.ravel(action)), self.spec.action_low, self.spec.action_high)
        shaped = np.asarray(action, dtype=self._action.dtype).reshape(self._action.shape or ())
        observation, reward, terminated, truncated, _ = self._env.step(shaped[()] if self._whole else shaped)
        return Step(self._flatten(observation), float(reward), bool(terminated), bool(truncated))

    def render(self, size: int, *, plain: bool = False) -> NDArray[np.uint8]:
        """A frame at the environment's own size: Gymnasium has no common way to ask for another."""
        return np.asarray(self._env.render(), dtype=np.uint8)

    def close(self) -> None:
        self._env.close()

    def _flatten(self, observation: Any) -> NDArray[np.float64]:
        parts = observation if isinstance(observation, dict) else {"observation": observation}
        return np.concatenate([np.ravel(parts[key]) for key in self.spec.observation], dtype=np.float64)


def _bounds(name: str, space: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Of a Gymnasium action space."""
    from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

    if isinstance(space, Box) and space.is_bounded():
        low, high = space.low, space.high
    elif isinstance(space, MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, (Discrete, MultiDiscrete)):
        counts = np.asarray(space.n if isinstance(space, Discrete) else space.nvec)
        if counts.max() > _MOST_LEVELS:
            raise RhoplanError(f"gym:{name} has actions {space}; an action can have at most {_MOST_LEVELS} levels")
        low, high = np.asarray(space.start), space.start + counts - 1
    else:
        raise RhoplanError(
            f"gym:{name} has actions {space}; expected a bounded Box, Discrete, MultiDiscrete or MultiBinary"
        )
    return tuple(map(float, np.ravel(low))), tuple(map(float, np.ravel(high)))


def _whole_numbers(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[tuple[float, ...], ...]:
    """As levels. An action with too many counts something continuous, and is rounded as it runs."""
    spans = (range(int(least), int(most) + 1) for least, most in zip(low, high, strict=True))
    levels = tuple(tuple(map(float, span)) if span.stop - span.start <= _MOST_LEVELS else () for span in spans)
    return levels if any(levels) else ()
