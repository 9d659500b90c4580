"""The steps of docs/import.md, run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import rhoplan
from commands import refusal, train

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
PAGE = (Path(__file__).parents[2] / "docs/import.md").read_text()


def blocks(section, language):
    text = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def import_line(section):
    return shlex.split(blocks(section, "sh")[0].replace("\\\n", "").splitlines()[0])[1:]


@pytest.fixture(autouse=True)
def in_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class Client:
        def controller(self, name, **fields):
            return rhoplan.load(Path("models") / name).controller(**fields)

    monkeypatch.setattr("rhoplan_client.Client", Client)


def test_the_cart_parks():
    section, names = "From a torch module to a controller", {}
    export, drive = blocks(section, "python")
    exec(export, names)
    train(*import_line(section))
    exec(drive, names)
    assert names["x"] == pytest.approx(1, abs=0.005)


class Lagging(torch.nn.Module):
    """A cart whose force follows its command with a lag, which only an LSTM's cell remembers."""

    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 1).requires_grad_(False)
        for weight in self.lstm.parameters():
            weight.zero_()
        self.lstm.weight_ih_l0[2], self.lstm.bias_ih_l0[1] = 0.1, 1

    def forward(self, observations, actions, h, c):
        force, (h, c) = self.lstm(actions[None], (h, c))
        x, v = observations.unbind(1)
        v = v + 0.05 * (10 * force[0, :, 0] - 0.3 * v)
        return torch.stack([x + 0.05 * v, v], dim=1), h, c


def test_a_recurrent_model_is_refused_with_a_recipe_that_parks_it():
    section, network = "Recurrent models", Lagging().eval()
    export, drive = blocks(section, "python")
    hidden = [torch.zeros(1, 1, 1), torch.zeros(1, 1, 1)]

    class Robot:
        state = torch.zeros(1, 2)

        def read(self):
            return self.state[0].tolist()

        def apply(self, action):
            self.state, *hidden[:] = network(self.state, torch.tensor(np.float32([action])), *hidden)

    names = {"torch": torch, "network": network, "robot": Robot()}
    exec(export, names)
    line = import_line(section)
    plain = [*line[: line.index("--observation")], "--observation", "x,v"]
    assert " ".join(line[line.index("--observation") :]) in refusal("rhoplan-train", *plain)
    assert not any("row at a time" in warning for warning in train(*line, "--json")["warnings"])
    exec(drive, names)
    assert names["robot"].read() == pytest.approx([1, 0], abs=0.02)


def test_a_model_of_sequences_is_refused():
    torch.onnx.export(torch.nn.GRU(3, 2).eval(), (torch.zeros(1, 1, 3),), "cart.onnx", dynamo=False)
    assert "takes a sequence" in refusal("rhoplan-train", *import_line("From a torch module to a controller"))


class Careless(torch.nn.Module):
    """It has each fault whose message advises on the export."""

    def __init__(self):
        super().__init__()
        self.norm, self.conv = torch.nn.BatchNorm1d(2), torch.nn.Conv1d(2, 2, 1)

    def forward(self, observations, actions):
        heading = torch.atan2(observations[:, :1], observations[:, 1:])
        drag = self.conv(self.norm(observations).reshape(len(observations), 2, 1))[..., 0]
        return observations + 0.05 * (actions + torch.tanh(drag) + 0.01 * heading)


def test_the_advice_on_exporting_works():
    line, module = import_line("From a torch module to a controller"), Careless()
    examples = torch.randn(2, 2), torch.randn(2, 1)
    free = {"input_names": ["s", "u"], "dynamic_axes": {"s": {0: "rows"}, "u": {0: "rows"}}}
    faults = {
        "module.float()": (torch.float64, {}),
        "eval mode": (torch.float32, {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}),
        'dynamic_shapes=({0: "rows"}, {0: "rows"})': (torch.float32, free),
    }
    for advice, (kind, options) in faults.items():
        typed = tuple(each.to(kind) for each in examples)
        torch.onnx.export(module.to(kind), typed, "cart.onnx", dynamo=False, **options)
        assert advice in refusal("rhoplan-train", *line)
    torch.onnx.export(
        module.float().eval(), examples, "cart.onnx", dynamic_shapes=({0: "rows"}, {0: "rows"}), opset_version=18
    )
    assert not any("NaN" in warning for warning in train(*line, "--json")["warnings"])
    assert rhoplan.load("models/cart").plan([0, 0], goal={"x": 1}).actions[0][0] > 0
