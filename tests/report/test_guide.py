"""The README's and the tutorial's commands and programs, as written but for the quick recipe and a free port."""

import json
import math
import re

import pytest

from reader import README, ROOT, Reader, blocks


def numbers(printed):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", printed)]


def test_the_log_is_read_and_built(guide):
    assert re.search(r"Transitions +9900", guide.inspected)
    assert "50 ms" in guide.inspected
    assert "warning" not in guide.inspected
    model, persistence, linear, mlp, shuffled = map(float, re.search(r"all \(MSE /\D*(.*)", guide.built)[1].split())
    assert model < min(linear / 4, mlp, persistence / 100, shuffled / 100)
    assert re.search("History +none needed", guide.built) and re.search("Invariant columns +none", guide.built)
    assert (guide.folder / "models/pendulum/report.html").stat().st_size < 300_000


def test_the_served_model_drives_the_robot(guide):
    reader = Reader(guide.folder)
    with reader.serving(guide.serve) as url:
        programs = [program.replace("http://127.0.0.1:8000", url) for program in guide.control]
        assert all(url in program for program in programs)
        (angle, speed), swayed = (numbers(reader.python(program)) for program in programs)
    assert [math.remainder(angle, math.tau), speed] == pytest.approx([0, 0], abs=0.05)
    assert swayed == pytest.approx([-0.25, 0.1], abs=0.035)


def test_the_readme_opens_with_the_two_commands():
    first_screen = README.read_text(encoding="utf-8").splitlines()[:24]
    commands = [line.split()[:2] for line in first_screen if line.startswith(("rhoplan-train ", "rhoplan serve"))]
    assert commands == [["rhoplan-train", "build"], ["rhoplan", "serve"]]


def test_the_readme_goes_from_a_log_to_a_flight(tmp_path):
    pytest.importorskip("gymnasium")
    (tmp_path / "examples").symlink_to(ROOT / "examples")  # All that the reader uses of the clone.
    reader = Reader(tmp_path)
    (two_commands, zoo), (flight,) = blocks(README, "sh"), blocks(README, "python")
    build, serve = two_commands.splitlines()
    reader.sh(re.search(r"`(python -m examples\.record .*?)`", README.read_text(encoding="utf-8"))[1])
    reader.build_quickly(build)
    curl = zoo[zoo.index("curl ") :]
    assert "Client()" in flight and "localhost:8000" in curl
    with reader.serving(serve) as url:
        ended = numbers(reader.python(flight.replace("Client()", f"Client({url!r})")))
        plan = json.loads(reader.sh(curl.replace("localhost:8000", url)))
    assert ended == numbers(flight.rpartition("#")[2]) == [2, 2]
    assert (plan["model"], plan["source"]) == ("drone", "search")
    assert plan["action"][1] < 0  # It pitches towards the goal, on its left.
