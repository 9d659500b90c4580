"""The stages that build a state model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rhoplan.bundle.extent import Extent
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import Twin, WorldModelManifest
from rhoplan.diagnosis.audit import audit_dynamics
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.config import Config
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.state.network import StateModel
from rhoplan_training.models.state.round import Round
from rhoplan_training.models.state.stored import model_files
from rhoplan_training.models.state.structure import Structure, find_structure, varying
from rhoplan_training.models.state.tape import Tape
from rhoplan_training.models.windows import Windows
from rhoplan_training.rounds.stages import AUDIT_HORIZON, Goal, Stages, stage_key, twin_of

_HORIZON = 20  # Decisions that a plan looks past the dead time.
_SMOOTHING, _CAUTION = 0.05, 30.0


class StatePipeline(Stages):
    def __init__(
        self,
        source: str,
        config: Config,
        folder: Path,
        logs: Dataset | None = None,
        invariant: Sequence[int] = (),
        frames: int | None = None,
    ) -> None:
        """`frames` fixes how many observations the state draws on, the newest included. It outranks the recipe."""
        decisions = sum(map(len, logs.train)) if logs else config.collect.decisions
        super().__init__(source, config.for_state_model(decisions), folder, logs, invariant)
        frames = frames or config.model.frames
        self._history = None if frames is None else frames - 1

    @cached_property
    def interface(self) -> Interface:
        """The layout, and not `frames`, says how much past a state model uses."""
        return self.dataset.interface.model_copy(update={"frames": 1})

    @cached_property
    def structure(self) -> Structure:
        # A longer memory would leave the held-out pieces too few windows to test it on.
        longest = int(np.median([len(each) for each in self.dataset.heldout])) // 2
        if self._history is not None and not len(self._tape.starts(self._history, 1)):
            raise RhoplanError(f"--frames {self._history + 1} is longer than every episode")
        search = self.config.model.find_invariant
        return find_structure(self._tape, longest, self._history, self._invariant, search)

    def fitted(self, k: int, seed: int) -> StateModel:
        if (k, seed) == self.twins[0]:
            return self._served
        return self._round.further(self._round.untrained(self.structure, self._served.width, seed), k, seed)

    @cached_property
    def heads(self) -> Heads:
        return self._round.heads(self._served, self._explorer())

    @cached_property
    def audits(self) -> tuple[Twin, ...]:
        """Empty if no held-out episode is long enough."""
        if max(map(len, self.heldout)) < AUDIT_HORIZON:
            return ()
        tables = []
        for k, seed in self.twins:
            model = open_dynamics(Sessions(self._bundled("twin", None, self.fitted(k, seed), ()), RuntimeOptions()))
            tables.append(twin_of(k, seed, audit_dynamics(model, self.heldout, horizon=AUDIT_HORIZON).result))
        return tuple(tables)

    def bundle(self, name: str, goal: Goal | None = None, *, audited: bool = True) -> Bundle[WorldModelManifest]:
        return self._bundled(name, goal, self._served, self.audits if audited else ())

    def _bundled(
        self, name: str, goal: Goal | None, model: StateModel, twins: tuple[Twin, ...]
    ) -> Bundle[WorldModelManifest]:
        files = model_files(model, self.heads, self.config.heads, self._windows)
        horizon = _HORIZON + dead_time(model, *self._windows.samples())
        # A fixed charge would outweigh a reward that is counted in thousandths.
        rewards = self._windows.rewards[self._windows.starts]
        spread = float(rewards.max() - rewards.min()) if goal is None else 0
        smoothing = _SMOOTHING * min(1, spread or 1)
        return self._sealed(
            name,
            goal,
            files,
            dynamics="state",
            state=model.layout,
            interface=self.interface,
            normalisation=Normalisation.of(self._tape.frames),
            latent_size=model.latent,
            search=self._search(goal, horizon=horizon, smoothing=smoothing, caution=_CAUTION),
            goal_units=_goal_units(self._tape, horizon),
            extent=Extent.of(self.dataset.train, self.interface, self.structure.invariant),
            twins=twins,
        )

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.dataset.train, self.interface)

    @cached_property
    def _round(self) -> Round:
        key = stage_key(self._digest, self.structure.layout, self.structure.invariant)
        return Round(self.dataset.train, self.interface, self.config, self.folder / f"state-{key}")

    @cached_property
    def _served(self) -> StateModel:
        return self._round.first_model(self.structure)

    @cached_property
    def _windows(self) -> Windows:
        return self._round.windows(self._served)

    def _checkpoints(self) -> dict[str, Iterable[Path]]:
        return self._round.checkpoints


@torch.no_grad()
def dead_time(model: StateModel, known: Tensor, actions: Tensor) -> int:
    """The decisions that pass before a step in the slowest action shows, from a few real states and actions."""
    rows, size = actions.shape
    nudges = 0.5 * torch.cat([torch.zeros(1, size), torch.eye(size)]).to(actions.device)
    held = (actions - nudges[:, None] * actions.sign()).flatten(0, 1)
    z, changes = model.encoder(known).repeat(size + 1, 1), []
    for _ in range(2 * model.layout.actions + 1):
        change = model.changes(z, held)[-1]
        z = model.advance(z, held, change)
        changes.append(change.unflatten(0, (size + 1, rows)))
    moved = torch.stack(changes).cumsum(dim=0)
    effect = (moved[:, 1:] - moved[:, :1]).abs().mean(dim=2)  # (decisions, actions, frame)
    # As from a step test by hand: where the response's steepest tangent meets zero. Early noise hardly moves that.
    slope, steepest = effect.diff(dim=0, prepend=torch.zeros_like(effect[:1])).max(dim=0)
    onset = steepest + 1 - effect.gather(0, steepest[None])[0] / slope.clamp(min=1e-12)
    answers = slope >= 0.2 * slope.amax(dim=1, keepdim=True)
    return int(onset.where(answers, torch.inf).amin(dim=1).max().round().clamp(0, model.layout.actions))


def _goal_units(tape: Tape, horizon: int) -> tuple[float, ...]:
    """Half of each number's range, or the most that it moved within a plan's length if that is less.

    Otherwise a robot that roamed for a kilometre would think a metre not worth a change of action.
    """
    rows = tape.starts(0, 1)
    moved = np.abs(tape.frames[rows + np.minimum(horizon, tape.remaining[rows])] - tape.frames[rows]).max(axis=0)
    units = np.minimum(np.ptp(tape.frames, axis=0) / 2, moved)
    return tuple(np.where(varying(tape) & (units > 0), units, Normalisation.of(tape.frames).scale).tolist())
