"""A world model's graphs, loaded. One set serves every request, from any thread."""

from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import RunTime, WorldModelManifest, exit_graph
from rhoplan.runtime.graph import Graph, RuntimeOptions

_AUDIT_ONLY = ("target_encoder", "probe")
# An exit's own graph is quicker than the step graph, which runs its deeper nodes even on no rows. But it holds
# another copy of its weights, so a trained model loads its shallowest exits only, up to this many weights in all.
_EXIT_WEIGHTS = 450_000

# A nominal core. Fixed figures, not measured ones, so that how a request is sliced never depends on the load.
_MACS_PER_S = 30e9
_WEIGHTS_PER_S = 8e9  # Each call reads all its weights, which is most of the time of one row.
_CALL_S, _BLOCK_CALL_S = 10e-6, 3e-6
_ROW_S, _BLOCK_ROW_S = 0.05e-6, 0.04e-6  # The element-wise work.


class Sessions:
    """`graphs` and `run_times` are by the graph's name."""

    def __init__(self, bundle: Bundle[WorldModelManifest], options: RuntimeOptions) -> None:
        self.manifest = manifest = bundle.manifest
        self.exit_names = {depth: exit_graph(depth) for depth in manifest.depths}
        blocks = {name: depth for depth, name in self.exit_names.items()}
        names, weights = [name for name in manifest.graphs if name not in (*_AUDIT_ONLY, *blocks)], 0
        for name in blocks:
            weights += manifest.macs[name]
            if "step" not in names or weights <= _EXIT_WEIGHTS:
                names.append(name)
        self.graphs = {name: Graph(bundle.files, name, options, pooled=name in ("step", *blocks)) for name in names}
        self.run_times = {
            name: RunTime(
                call_s=_CALL_S + blocks.get(name, 0) * _BLOCK_CALL_S + macs / _WEIGHTS_PER_S,
                row_s=_ROW_S + blocks.get(name, 0) * _BLOCK_ROW_S + macs / _MACS_PER_S,
            )
            for name, macs in manifest.macs.items()
        } | manifest.run_times
