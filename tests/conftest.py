import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

import rhoplan
from servers import server  # noqa: F401 (a fixture)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cartpole():
    return rhoplan.load("cartpole-swingup")


@pytest.fixture(scope="session")
def walker():
    return rhoplan.load("walker-walk")


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """A whole `smoke` build on dm_control: its folder, and the round that can reach its torch models."""
    from commands import train
    from rhoplan_training.config import make_config
    from rhoplan_training.models.latent.trainer import LatentTrainer
    from rhoplan_training.rounds.first import FirstRound, Source

    folder = tmp_path_factory.mktemp("models") / "tiny"
    train("build", "dmc:cartpole-swingup", "--profile", "smoke", "--out", folder)
    config, run = make_config("smoke"), folder.with_name("tiny.run")
    return folder, FirstRound(LatentTrainer, Source.collect("dmc:cartpole-swingup", config, run), config, run)


@pytest.fixture(autouse=True)
def _subnormal_numbers():
    """Training flushes them to zero for the whole thread, and Hypothesis then refuses to draw any float."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)
