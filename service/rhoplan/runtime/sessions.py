"""A world model's graphs, loaded. One set serves every request, from any thread."""

import numpy as np
from safetensors import SafetensorError

from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import NETWORK_FILE, RunTime, WorldModelManifest, exit_graph
from rhoplan.errors import BadBundle
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan.runtime.jit import compile_kernels
from rhoplan.runtime.packed_network import pack
from rhoplan.runtime.readout import Readout

_AUDIT_ONLY = ("target_encoder", "probe")
# An exit's own graph is quicker than the step graph, which runs its deeper nodes even on no rows. But it holds
# another copy of its weights, so a trained model loads its shallowest exits only, up to this many weights in all.
_EXIT_WEIGHTS = 450_000

# A nominal core. Fixed figures, not measured ones, so that how a request is sliced never depends on the load.
_MACS_PER_S = 30e9
_WEIGHTS_PER_S = 8e9  # Each call reads all its weights, which is most of the time of one row.
_CALL_S, _BLOCK_CALL_S = 10e-6, 3e-6
_ROW_S, _BLOCK_ROW_S = 0.05e-6, 0.04e-6  # The element-wise work.
_KERNEL_MACS_PER_S = 60e9
_KERNEL_NUMBER_S = 2e-9  # To move one number of the state.

KernelCosts = tuple[tuple[int, int, float], ...]  # Each depth, with a row's multiply-accumulates and seconds.


class Sessions:
    """`graphs` and `run_times` are by the graph's name. `network` is None unless the exits are compiled."""

    def __init__(self, bundle: Bundle[WorldModelManifest], options: RuntimeOptions) -> None:
        self.manifest = manifest = bundle.manifest
        compile_kernels()
        self.readout, self.action_scaling = Readout.of(manifest), manifest.interface.action_scaling
        middle = manifest.interface.robot_actions(np.zeros(manifest.interface.input_size))
        half_range = manifest.interface.robot_actions(np.ones(len(middle))) - middle
        self.input_scaling = middle.astype(np.float32), half_range.astype(np.float32)
        try:
            self.network = pack(manifest, bundle.files) if options.compiled and options.provider == "cpu" else None
        except (ValueError, LookupError, SafetensorError) as error:
            raise BadBundle(f"{NETWORK_FILE} does not fit its manifest: {error}") from error
        self.exit_names = {depth: exit_graph(depth) for depth in manifest.depths}
        blocks = {name: depth for depth, name in self.exit_names.items()}
        names, weights = [name for name in manifest.graphs if name not in (*_AUDIT_ONLY, *blocks)], 0
        for name in blocks:
            weights += manifest.macs[name]
            if "step" not in names or (weights <= _EXIT_WEIGHTS and not self.network):
                names.append(name)
        self.graphs = {name: Graph(bundle.files, name, options, pooled=name in ("step", *blocks)) for name in names}
        self.run_times = {
            name: RunTime(
                call_s=_CALL_S + blocks.get(name, 0) * _BLOCK_CALL_S + macs / _WEIGHTS_PER_S,
                row_s=_ROW_S + blocks.get(name, 0) * _BLOCK_ROW_S + macs / _MACS_PER_S,
            )
            for name, macs in manifest.macs.items()
        } | manifest.run_times
        self.routed_time = self.run_times[self.exit_names[manifest.depths[-1]]]  # The step graph's, at most.
        if self.network:
            inputs = manifest.latent_size + manifest.interface.input_size
            for name, depth in blocks.items():
                row_s = self.network.macs(inputs, depth) / _KERNEL_MACS_PER_S + inputs * _KERNEL_NUMBER_S
                self.run_times[name] = RunTime(call_s=row_s, row_s=row_s)  # A part-filled tile costs a whole one.
        self.kernel_costs = tuple(
            (depth, manifest.macs[name], self.run_times[name].row_s) for name, depth in blocks.items()
        )
