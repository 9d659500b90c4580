"""A model's torch networks in its bundle, for a later round to train on.

The graphs have their scaling folded in, which cannot always be undone. So the weights are kept twice.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from pydantic import model_validator
from safetensors.torch import load, save
from torch import nn

from rhoplan.bundle.record import Record
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_training.config import HeadsConfig, ModelConfig
from rhoplan_training.models.heads import Heads, new_head
from rhoplan_training.models.network import Network
from rhoplan_training.support.device import training_device

NETWORK_FILE = "network.safetensors"
# Apart, since safetensors writes its metadata in a random order, and the same model must give the same version.
_SHAPES_FILE = "network.json"

N = TypeVar("N", bound=Network)


class _Shapes(Record):
    format_version: Literal[1, 2] = 2
    model: dict[str, int | str]
    heads: tuple[str, ...]
    heads_config: HeadsConfig

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """That is always of a state model, and gives only its width."""
        if stored.get("format_version") == 1:
            stored["model"] = {"width": stored.pop("width")}
        return stored


def network_files(network: Network, heads: Heads, config: HeadsConfig) -> dict[str, bytes]:
    """`config` is what shaped the heads."""
    weights = nn.ModuleDict({"model": network, **heads}).state_dict()
    shapes = _Shapes(model=network.shape, heads=tuple(heads), heads_config=config)
    return {
        NETWORK_FILE: save({name: tensor.cpu().contiguous() for name, tensor in weights.items()}),
        _SHAPES_FILE: shapes.model_dump_json().encode(),
    }


def has_network(files: Mapping[str, bytes]) -> bool:
    return {NETWORK_FILE, _SHAPES_FILE} <= files.keys()


def read_network(bundle: Bundle[WorldModelManifest], make: Callable[[ModelConfig], N]) -> tuple[N, Heads]:
    """The networks that `bundle` was exported from, on the training device."""
    if not has_network(bundle.files):
        raise RhoplanError(f"bundle {bundle.name!r} has no network to train further: it needs {_SHAPES_FILE}")
    shapes = _Shapes.model_validate_json(bundle.files[_SHAPES_FILE])
    network, frame_size = make(ModelConfig.model_validate(shapes.model)), bundle.manifest.interface.frame_size
    heads = {name: new_head(name, network, frame_size, shapes.heads_config) for name in shapes.heads}
    networks = nn.ModuleDict({"model": network, **heads})
    networks.load_state_dict(load(bundle.files[NETWORK_FILE]))
    networks.requires_grad_(False).to(training_device())
    return network, heads
