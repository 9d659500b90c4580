"""From settings to the explorer that they describe."""

from pathlib import Path

from rhoplan.bundle.interface import Interface
from rhoplan_training.explorer.agent import Learner, Teacher
from rhoplan_training.explorer.classic import ClassicExplorer, ClassicLearner
from rhoplan_training.explorer.config import ClassicConfig, CollectConfig, ExplorerConfig
from rhoplan_training.explorer.learner import CategoricalLearner
from rhoplan_training.explorer.network import Explorer
from rhoplan_training.support.checkpoint import load_checkpoint
from rhoplan_training.support.device import training_device


def make_learner(interface: Interface, config: CollectConfig) -> Learner:
    settings, learns = config.explorer, config.policy == "explorer"
    if isinstance(settings, ExplorerConfig) and learns:
        return CategoricalLearner(interface, settings, config.decisions, training_device())
    return ClassicLearner(interface, settings if isinstance(settings, ClassicConfig) else ClassicConfig(), learns)


def load_teacher(checkpoint: Path, interface: Interface, settings: ExplorerConfig | ClassicConfig) -> Teacher:
    sizes = interface.observation_size, interface.action_size
    teacher = ClassicExplorer(*sizes, settings) if isinstance(settings, ClassicConfig) else Explorer(*sizes, settings)
    load_checkpoint(checkpoint, {"explorer": teacher})
    return teacher
