import io

import numpy as np

from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.store import seal
from rhoplan.engine.inputs import goal_of, goal_units
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan_training.calibration.command import read_world_model


def test_a_goal_is_weighed_by_range_however_long_the_log_rests_at_it():
    extremes = np.array([[1.0, 1, 1, 8, 0], [-1, -1, -1, -8, 0]])
    observations = np.vstack([extremes, np.zeros((998, 5))])
    heldout, scaling = io.BytesIO(), Normalisation.of(observations)
    save_episodes(heldout, [Episode(observations, np.zeros((999, 1)))])
    manifest = read_world_model("cartpole-swingup").manifest.model_copy(update={"normalisation": scaling})
    units = goal_units(seal("resting", manifest, {"heldout.npz": heldout.getvalue()}))
    target, weights = goal_of(PlanRequest(observation=[], goal=[0.0] * 5), manifest, units)
    np.testing.assert_allclose(weights * (scaling.apply(extremes[0]) - target) ** 2, [1, 1, 1, 1, 0], rtol=1e-5)
