"""Whether a bundle may take the place of one that robots are using. They are not told of the change."""

import math
from typing import Any, NamedTuple

from rhoplan.engine.flow import FlowEngine
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import BadBundle, quote

# Two logs of one robot differ in period by about 2%, from their clocks alone. Other numbers may have been float32.
_TOLERANCES = {"period_s": 0.02}
_ROUNDING = 1e-6


class Contract(NamedTuple):
    """What a running client takes for granted."""

    meanings: dict[str, Any]  # Of the numbers that it sends and gets. A change gives it wrong actions that look right.
    offers: frozenset[str]  # What its requests may rely on. A loss has them refused.


def contract_of(engine: WorldModelEngine | FlowEngine) -> Contract:
    info = engine.info()
    if info.kind == "flow":
        return Contract({"kind": info.kind, "features": info.features, "labels": info.labels}, frozenset())
    assert isinstance(engine, WorldModelEngine)
    manifest = engine.bundle.manifest
    # The whole interface, so that a field that is added to it counts unless it is left out here.
    interface = {name: getattr(manifest.interface, name) for name in type(manifest.interface).model_fields}
    del interface["frames"]  # Each reply says how much history the model takes.
    names, kinds = manifest.interface.columns, interface.pop("kinds")
    interface |= {kind: [names[at] for at in getattr(kinds, kind)] for kind in ("angles", "degrees", "quaternion")}
    interface["disturbances"] = manifest.interface.disturbance_names  # Their ranges are only the model's own scale.
    meanings = {"kind": info.kind, **interface, "observation": list(info.observation.items())}
    if info.goal or info.has_reward:
        meanings["default task"] = info.goal or "the learned reward"
    offers = {f"preset {preset!r}" for preset in info.presets}
    offers |= {"data, which `adapt` and `caution` need"} if manifest.extent else set()
    return Contract(meanings, frozenset(offers))


def check_successor(name: str, served: Contract, offered: Contract) -> None:
    def refusal(cause: str) -> BadBundle:
        return BadBundle(f"bundle {name!r} is refused: {cause}. Give it another name, or restart the server")

    for aspect, before in served.meanings.items():
        after = offered.meanings.get(aspect)
        if aspect == "action_names" and not (before and after):  # Older bundles have none.
            continue
        if not _same(before, after, _TOLERANCES.get(aspect, _ROUNDING)):
            raise refusal(f"its {aspect} is {quote(after, 200)}, and robots are using {quote(before, 200)}")
    if lost := served.offers - offered.offers:
        raise refusal(f"it has no {min(lost)}, and robots may be using that")


def _same(before: Any, after: Any, tolerance: float) -> bool:
    if isinstance(before, float) and isinstance(after, float):
        return math.isclose(before, after, rel_tol=tolerance)
    if isinstance(before, (list, tuple)) and isinstance(after, (list, tuple)):
        return len(before) == len(after) and all(_same(*pair, tolerance) for pair in zip(before, after, strict=True))
    return bool(before == after)
