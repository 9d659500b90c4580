"""A plan on one core: against pytorch-mppi with the same weights, against the core's sgemm rate, and by preset.

Contenders take turns, round after round, so that a change in the machine's speed falls on all alike.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from pytorch_mppi import MPPI
from torch import Tensor, nn

from benchmarks import harness
from benchmarks.sgemm import sgemm
from benchmarks.timing import time_ratio, timed
from rhoplan.bundle.calibration import Planner
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.config import StoredConfig
from rhoplan_training.models.heads import new_head
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.research.study.published import NINE
from rhoplan_training.support.markdown import table

FULL = Planner(depth=12)


def fill(modules: Iterable[nn.Module], files: Mapping[str, bytes], name: str) -> None:
    """Copy a graph's weights into the torch layers that it was exported from, in running order."""
    graph = onnx.load_model_from_string(files[f"{name}.onnx"]).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type in ("Gemm", "LayerNormalization", "RMSNormalization")]
    layers = [part for each in modules for part in each.modules() if isinstance(part, nn.Linear | nn.LayerNorm)]
    for layer, node in zip(layers, nodes, strict=True):
        # An RMS norm has no bias, and the layer norm's stays 0: on these weights the two are the same function.
        for parameter, source in zip((layer.weight, layer.bias), node.input[1:], strict=False):
            offset = onnx.external_data_helper.ExternalDataInfo(tensors[source]).offset or 0
            values = np.frombuffer(files["weights.bin"], "<f4", parameter.numel(), offset)
            parameter.data = torch.tensor(values).view_as(parameter)


def mppi_planner(engine: WorldModelEngine, with_prior: bool) -> Callable[[PlanRequest], object]:
    """pytorch-mppi on the bundle's networks. As in ours, its heads run once for all steps, and `with_prior`, it
    starts from the prior's rollout.
    """
    manifest, files = engine.bundle.manifest, engine.bundle.files
    config = StoredConfig.model_validate(manifest.provenance.config)
    latent, size = manifest.latent_size, manifest.interface.action_size
    model = LatentNetwork(len(manifest.normalisation.mean), size, config.model)
    predictor = model.predictor
    fill([predictor.embed_action, predictor.enter, predictor.blocks, predictor.exits[-1]], files, "exit_12")
    reward, value, prior = (
        new_head(name, model, manifest.interface.frame_size, config.heads) for name in ("reward", "value", "prior")
    )
    for name, network in (("encoder", model.encoder), ("reward", reward), ("value", value), ("prior", prior)):
        fill([network], files, name)
    horizon = manifest.search.horizon
    discounts = manifest.search.discount ** torch.arange(horizon + 1)
    start = torch.zeros(1, latent)

    def step(z: Tensor, actions: Tensor) -> Tensor:
        return predictor(z, actions, shallow=False)[0]

    def cost(states: Tensor, actions: Tensor) -> Tensor:
        after, actions = states[0], actions[0]
        before = torch.cat([start.expand(len(after), 1, latent), after[:, :-1]], dim=1)
        earned = torch.cat([reward(torch.cat([before, actions, after], dim=-1))[..., 0], value(after[:, -1])], dim=1)
        return -(earned @ discounts)[None]

    z, actions = torch.randn(8, latent), torch.rand(8, size)
    ours = engine.dynamics().step(z.numpy(), actions.numpy(), 12)
    np.testing.assert_allclose(step(z, actions).numpy(), ours, atol=1e-4)
    mppi = MPPI(
        step,
        lambda z, _: torch.zeros(len(z)),
        latent,
        manifest.search.spread**2 * torch.eye(size) if size > 1 else torch.tensor(manifest.search.spread**2),
        num_samples=FULL.candidates,
        horizon=horizon,
        terminal_state_cost=cost,
        u_min=-torch.ones(size),
        u_max=torch.ones(size),
    )

    def plan(request: PlanRequest) -> object:
        start[:] = model.encoder(torch.from_numpy(manifest.normalisation.apply(np.array([request.observation]))))
        z = start
        for index in range(horizon if with_prior else 0):
            mppi.U[index] = prior(z)[0]
            z = step(z, mppi.U[index][None]) if index + 1 < horizon else z
        return [mppi.command(start[0], shift_nominal_trajectory=False) for _ in range(FULL.iterations)]

    return plan


@torch.inference_mode()
def measure(name: str, rounds: int, reference: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    engine = WorldModelEngine(read_world_model(name), RuntimeOptions(), Limits())
    manifest, observations = engine.bundle.manifest, np.concatenate([each.observations for each in engine.heldout])
    model, horizon = engine.dynamics(), manifest.search.horizon
    actions = np.zeros((horizon, FULL.candidates, manifest.interface.action_size), np.float32)
    z = np.ones((FULL.candidates, manifest.latent_size), np.float32)
    blocks: dict[str, list[int]] = {}

    def ours(key: str, **fields: Any) -> Callable[[PlanRequest], object]:
        return lambda request: blocks.setdefault(key, []).append(
            engine.plan(request.model_copy(update=fields)).compute.blocks
        )

    contenders = {
        "pytorch-mppi": mppi_planner(engine, with_prior=True),
        "pytorch-mppi, no prior": mppi_planner(engine, with_prior=False),
        **{preset: ours(preset, preset=preset) for preset in ("full", "router", "auto")},
        **{f"depth {depth}": ours(f"depth {depth}", depth=depth) for depth in manifest.depths[:-1]},
        "rollout": lambda _: [model.step(z, action, 12) for action in actions],
    }
    times: dict[str, list[float]] = {key: [] for key in contenders}
    rates = []
    for seed in range(rounds):
        rates.append(reference()["gflops"])
        observation = np.random.default_rng(seed).choice(observations).tolist()
        request = PlanRequest(observation=observation, preset="full", seed=seed)
        for key, contender in contenders.items():
            timed(contender, times[key])(request)

    ms = {key: float(np.median(values)) for key, values in times.items()}
    fixed = [*(f"depth {depth}" for depth in manifest.depths[:-1]), "full"]
    # For each routed plan, the time of that round's fixed depths, interpolated at its number of blocks.
    equal_blocks = [
        np.interp(blocks["router"][index], [blocks[key][index] for key in fixed], [times[key][index] for key in fixed])
        for index in range(rounds)
    ]
    rollout = 2 * horizon * FULL.candidates * manifest.macs["exit_12"] / ms["rollout"] / 1e6
    return {
        "model": name,
        "version": engine.version,
        "rounds": rounds,
        "median_ms": ms,
        "mean_blocks": {key: float(np.mean(values)) for key, values in blocks.items()},
        "speed_up_over_pytorch_mppi": ms["pytorch-mppi"] / ms["full"],
        "speed_up_over_pytorch_mppi_with_no_prior": ms["pytorch-mppi, no prior"] / ms["full"],
        "rollouts_share_of_full": FULL.iterations * ms["rollout"] / ms["full"],
        "sgemm_gflops": np.median(rates),
        "rollout_gflops": rollout,
        "rollout_share_of_sgemm": rollout / np.median(rates),
        "auto_time_over_full": ms["auto"] / ms["full"],
        "router_time_over_fixed_depth": time_ratio(times["router"], equal_blocks),
    }


def summary(models: list[dict[str, Any]]) -> str:
    rows = [
        [
            each["model"],
            *(f"{each['median_ms'][name]:.1f}" for name in ("full", "pytorch-mppi")),
            f"{each['speed_up_over_pytorch_mppi']:.1f}",
            *(f"{each[name]:.0%}" for name in ("rollouts_share_of_full", "rollout_share_of_sgemm")),
        ]
        for each in models
    ]
    header = ["Model", "`full`, ms", "pytorch-mppi, ms", "Its time over `full`'s", "The predictor's share of `full`"]
    return table([*header, "The predictor's rate, of sgemm's"], rows, words=1)


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("models", nargs="*", help="Latent models. Default: those of the nine.")
    parser.add_argument("--rounds", type=int, default=25)
    arguments = parser.parse_args()
    harness.one_core()
    torch.set_num_threads(1)
    # `mppi_planner` can rebuild only a latent model's networks in torch.
    names = arguments.models or [name for name in NINE if read_world_model(name).manifest.dynamics == "latent"]
    with sgemm() as reference:
        models = [measure(name, arguments.rounds, reference) for name in names]
        about = {"processor": harness.processor(), "kernel": reference()["kernel"]}
    harness.store(arguments.results, "plan", {**about, "models": models})
    harness.publish(arguments.results, "plan", summary(models))
