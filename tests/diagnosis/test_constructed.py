"""Models whose exits are set by hand, from their checkpoints through `build` to a running server."""

import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import rhoplan
from commands import train
from rhoplan.server.child import child_server
from servers import connect

RECIPE = """
collect = { policy = "random", decisions = 3000 }
heads = { steps = 300, rate = 0.02 }
search.horizon = 2
calibrate = { episodes = 16, decisions = 10 }
"""


def run(stage, out, recipe="fit.steps = 150"):
    out.with_suffix(".toml").write_text(RECIPE + recipe)
    train(stage, "gym:slider:Slider-v0", "--profile", "smoke", "--recipe", out.with_suffix(".toml"), "--out", out)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """The run folder of a K=1 and a K=4 model of the slider."""
    out = tmp_path_factory.mktemp("trained") / "twins"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        run("fit", out)
        yield out.with_suffix(".run")


def constructed(twins, out, gains):
    """Every exit becomes the trained shallowest one. At K=4, the change that it predicts is multiplied by its gain."""
    for checkpoint in shutil.copytree(twins, out.with_suffix(".run")).glob("*/fit-*"):
        weights = {name: each.clone() for name, each in load_file(checkpoint).items()}
        trained = dict(weights)
        for name in weights:
            match name.split("."):
                case ["model/predictor", "blocks", index, *_] if int(index) >= 2:
                    weights[name] = 0 * trained[name]
                case ["model/predictor", "exits", index, layer, part]:
                    gain = gains[int(index)] if layer == "1" and "-k4-" in checkpoint.name else 1
                    weights[name] = gain * trained[f"model/predictor.exits.0.{layer}.{part}"]
        with safe_open(checkpoint, "pt") as file:
            metadata = file.metadata()
        save_file(weights, checkpoint, metadata)
    run("build", out)
    return out


def mean_depth(compute):
    return compute["blocks"] / compute["predictor_calls"]


def test_a_model_that_inverts_is_called_so_and_is_given_a_shallow_exit(twins, tmp_path):
    """The deepest exit sees half of each move. In the control, the shallowest sees them reversed."""
    (tmp_path / "models").mkdir()
    for name, gains in {"inverted": (1, 1, 1, 1, 1, 0.5), "control": (-1, 1, 1, 1, 1, 1)}.items():
        constructed(twins, tmp_path / name, gains).rename(tmp_path / "models" / name)
    with (
        child_server(
            args=["--workers", "1", "--models", str(tmp_path / "models")], env={"RHOPLAN_API_KEY": ""}
        ) as server,
        connect(server) as http,
    ):
        inverted, control = (http.get("/diagnose", params={"model": name}).json() for name in ("inverted", "control"))
        shallow, deeper = (
            http.post("/plan", json={"model": name, "observation": [0.9], "preset": "auto", "seed": 0}).json()
            for name in ("inverted", "control")
        )
    assert (inverted["regime"], inverted["healthy"], inverted["best_depth"]) == ("inversion", True, 2)
    assert inverted["rho"] < 0.7 and inverted["rho_k1"] == pytest.approx(1)
    assert "level until its last exit" in inverted["advice"] and "level" not in control["advice"]
    assert inverted["calibration"]["auto"]["qualified"] and mean_depth(shallow["compute"]) < 4
    assert control["regime"] == "created" and mean_depth(deeper["compute"]) >= 4
    assert shallow["action"][0] < -0.5


def test_a_model_of_whole_latents_from_raw_observations_serves(twins, tmp_path):
    recipe = 'twin = false\nfit = { k = 1, steps = 400 }\nmodel = { exits = "whole", standardise = false }'
    run("audit", tmp_path / "whole", recipe)
    model = rhoplan.load(tmp_path / "whole")
    assert model.diagnose(horizon=1).healthy
    for depth in (2, 12, "routed"):
        assert model.plan([0.9], depth=depth, seed=0).action[0] < 0 < model.plan([-0.9], depth=depth, seed=0).action[0]
