"""Checkpoints: safetensors files that hold networks, optimisers and a little JSON. Nothing is pickled."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from rhoplan.errors import RhoplanError
from rhoplan_training.support.files import replacing

FORMAT_VERSION = 1
_SAVE_EVERY_S = 60.0

Parts = Mapping[str, nn.Module | torch.optim.Optimizer]


def stage_key(*parts: Any) -> str:
    """Defaults are included: if a release changes one, old work must not be taken for new."""
    plain = [part.model_dump(mode="json") if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


def save_checkpoint(path: Path, parts: Parts, notes: Mapping[str, Any]) -> None:
    tensors: dict[str, torch.Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            state = part.state_dict()
        else:
            slots = part.state_dict()["state"]
            state = {f"{index}.{key}": value for index, slot in slots.items() for key, value in slot.items()}
        tensors |= {f"{name}/{key}": value.detach().cpu().contiguous() for key, value in state.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, {"format_version": str(FORMAT_VERSION), "notes": json.dumps(notes)}))


def load_checkpoint(path: Path, parts: Parts) -> dict[str, Any]:
    """Fill `parts` in place, and return the notes. Parts that were not asked for are left in the file."""
    stored: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            for full_name in file.keys():  # noqa: SIM118 (not a dict)
                name, key = full_name.split("/", 1)
                stored[name][key] = file.get_tensor(full_name).clone()
    except SafetensorError as error:
        raise RhoplanError(f"{path} is damaged ({error}); delete it to run that stage again") from error
    if metadata["format_version"] != str(FORMAT_VERSION):
        raise RhoplanError(
            f"{path} has format_version {metadata['format_version']}; this release reads {FORMAT_VERSION}"
        )
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            part.load_state_dict(stored[name])
            continue
        slots: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for slot_name, value in stored[name].items():
            index, key = slot_name.split(".", 1)
            slots[int(index)][key] = value
        part.load_state_dict({**part.state_dict(), "state": dict(slots)})
    return json.loads(metadata["notes"])


def resume(path: Path, parts: Parts, counter: str) -> tuple[int, "SaveTimer"]:
    """Load `parts` if there is a checkpoint. Gives how far its `counter` had come, and a timer that carries on."""
    notes = load_checkpoint(path, parts) if path.exists() else {}
    return notes.get(counter, 0), SaveTimer(notes.get("cpu_s", 0.0))


class SaveTimer:
    """Says when a checkpoint is due, and adds up processor time across restarts."""

    def __init__(self, earlier_cpu_s: float = 0.0) -> None:
        self._origin = time.process_time() - earlier_cpu_s
        self._saved = time.monotonic()

    @property
    def cpu_s(self) -> float:
        return time.process_time() - self._origin

    def due(self) -> bool:
        if time.monotonic() - self._saved < _SAVE_EVERY_S:
            return False
        self._saved = time.monotonic()
        return True
