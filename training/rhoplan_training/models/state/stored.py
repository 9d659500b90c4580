"""A state model's files in a bundle, and the torch networks back from them."""

from typing import Literal

from safetensors.torch import load, save
from torch import nn

from rhoplan.bundle.interface import Record
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_training.config import HeadsConfig
from rhoplan_training.models.heads import Heads, new_head
from rhoplan_training.models.state.export import export_graphs
from rhoplan_training.models.state.network import StateModel
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.device import training_device

# The graphs have their scaling folded in, which cannot be undone where a gain is zero. So the weights are kept twice.
NETWORK_FILE = "network.safetensors"
# Apart, since safetensors writes its metadata in a random order, and the same model must give the same version.
_SHAPES_FILE = "network.json"


class _Shapes(Record):
    format_version: Literal[1] = 1
    width: int
    heads: tuple[str, ...]
    heads_config: HeadsConfig


def model_files(model: StateModel, heads: Heads, config: HeadsConfig, windows: Windows) -> dict[str, bytes]:
    """The graphs, checked on rows of `windows`, and the networks as they were trained. `config` shaped the heads."""
    weights = nn.ModuleDict({"model": model, **heads}).state_dict()
    return {
        **export_graphs(model, heads, *windows.samples()),
        NETWORK_FILE: save({name: tensor.cpu().contiguous() for name, tensor in weights.items()}),
        _SHAPES_FILE: _Shapes(width=model.width, heads=tuple(heads), heads_config=config).model_dump_json().encode(),
    }


def recover(bundle: Bundle[WorldModelManifest]) -> tuple[StateModel, Heads]:
    """The networks that `bundle` was exported from, on the training device."""
    manifest = bundle.manifest
    if manifest.state is None or not {NETWORK_FILE, _SHAPES_FILE} <= bundle.files.keys():
        raise RhoplanError(f"bundle {bundle.name!r} has no state model to train further: it needs {_SHAPES_FILE}")
    shapes = _Shapes.model_validate_json(bundle.files[_SHAPES_FILE])
    model = StateModel(manifest.state, manifest.interface.action_size, shapes.width)
    heads = {name: new_head(name, model, model.frame_size, shapes.heads_config) for name in shapes.heads}
    networks = nn.ModuleDict({"model": model, **heads})
    networks.load_state_dict(load(bundle.files[NETWORK_FILE]))
    networks.requires_grad_(False).to(training_device())
    return model, heads
