"""A state model's files in a bundle, and the torch networks back from them."""

import tempfile
from pathlib import Path

from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_training.config import HeadsConfig
from rhoplan_training.state_model.export import export_graphs
from rhoplan_training.state_model.network import StateModel
from rhoplan_training.support.checkpoint import load_checkpoint, save_checkpoint
from rhoplan_training.support.device import training_device
from rhoplan_training.world_model.heads import Heads, new_head
from rhoplan_training.world_model.windows import Windows

# The graphs have their scaling folded in, which cannot be undone where a gain is zero. So the weights are kept twice.
NETWORK_FILE = "network.safetensors"


def model_files(model: StateModel, heads: Heads, config: HeadsConfig, windows: Windows) -> dict[str, bytes]:
    """The graphs, checked on rows of `windows`, and the networks as they were trained. `config` shaped the heads."""
    notes = {"width": model.width, "heads": list(heads), "heads_config": config.model_dump(mode="json")}
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint(path := Path(folder, NETWORK_FILE), {"model": model, **heads}, notes)
        return {**export_graphs(model, heads, *windows.samples()), NETWORK_FILE: path.read_bytes()}


def recover(bundle: Bundle[WorldModelManifest]) -> tuple[StateModel, Heads]:
    """The networks that `bundle` was exported from, on the training device."""
    manifest, device = bundle.manifest, training_device()
    if manifest.state is None or NETWORK_FILE not in bundle.files:
        raise RhoplanError(f"bundle {bundle.name!r} has no {NETWORK_FILE}, so it holds no state model to train further")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, NETWORK_FILE)).write_bytes(bundle.files[NETWORK_FILE])
        notes = load_checkpoint(path, {})
        model = StateModel(manifest.state, manifest.interface.action_size, notes["width"])
        config = HeadsConfig.model_validate(notes["heads_config"])
        heads = {name: new_head(name, model, model.frame_size, config) for name in notes["heads"]}
        load_checkpoint(path, {"model": model, **heads})
    for network in (model, *heads.values()):
        network.requires_grad_(False).to(device)
    return model, heads
