"""Recordings of the zoo's drone under a clock of the test's own: late robots, and simulators that run free."""

from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from examples import drone

import rhoplan
from commands import refusal, train
from rhoplan_client import Client
from rhoplan_client import controller as controller_module
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.rounds.sources import read_episodes
from scripted import searched

DECISIONS, PERIOD_S = 300, drone.PERIOD_S
RNG = np.random.default_rng(0)
PACES = {  # The periods from each decision to the next.
    "half rate": np.full(DECISIONS, 2.0),
    "a third late": np.full(DECISIONS, 1.3),
    "double rate": np.full(DECISIONS, 0.5),
    "dropped beats": np.where(RNG.random(DECISIONS) < 0.25, 2.0, 1.0),
    "uneven": RNG.uniform(0.4, 1.6, DECISIONS),
}


@pytest.fixture(scope="module")
def model():
    return rhoplan.load("drone")


@pytest.fixture
def record(model, tmp_path, monkeypatch):
    """A pilot flies while `clock` passes. The drone moves for that long if it is `real`, and else for a period."""

    def fly(clock, real, mass=1.0):
        rng, now, state = np.random.default_rng(1), [1000.0], [0, 2, 0, 0, 0, 0, mass * drone.GRAVITY]
        monkeypatch.setattr(controller_module, "time", SimpleNamespace(perf_counter=lambda: now[0]))

        def pilot(request):
            if request.url.path == "/models":
                return httpx.Response(200, json={"models": [model.models()[0].raw]})
            push = 3 * (np.array([2 * np.sin(now[0]), 2 + np.cos(now[0])]) - state[:2]) - 2.5 * np.array(state[3:5])
            wanted = [mass * (drone.GRAVITY + push[1]) / drone.MOST_THRUST, push[0] / drone.GRAVITY]
            action = np.clip(rng.normal(wanted, 0.03), drone.ACTION_LOW, drone.ACTION_HIGH).tolist()
            return httpx.Response(200, json=searched(0, model="drone") | {"action": action, "actions": [action]})

        with Client(transport=httpx.MockTransport(pilot)).controller(record=tmp_path / "flight") as controller:
            for periods in [*clock, 1]:
                action = controller.act(rng.normal(state[:6], list(drone.NOISE.values())[:6]))
                monkeypatch.setattr(drone, "PERIOD_S", PERIOD_S * (periods if real else 1))
                state[:], now[0] = drone.advance(state, action, mass), now[0] + PERIOD_S * periods
        return tmp_path / "flight"

    return fly


def read(model, folder, **options):
    return read_episodes([folder], LogOptions(**options), model._catalog.world_model(None).dynamics())


def about_pace(warnings):
    return [each for each in warnings if "decisions came" in each or "off the period" in each]


@pytest.mark.parametrize("mass", [1.0, 1.3])
@pytest.mark.parametrize("pace", ["half rate", "a third late", "double rate", "dropped beats"])
def test_a_robot_at_the_wrong_rate_is_refused(model, record, pace, mass):
    with pytest.raises(rhoplan.RhoplanError, match=r"came every .* period is 50 ms, and the robot moved as that clock"):
        read(model, record(PACES[pace], real=True, mass=mass))


def test_improve_writes_nothing_for_a_flight_at_half_rate(record, tmp_path):
    folder = record(PACES["half rate"], real=True)
    assert "every 100 ms" in refusal(
        "rhoplan-train", "improve", "drone", folder, "--steps", 1, "--out", tmp_path / "new"
    )
    assert not (tmp_path / "new").exists()
    assert "every 100 ms" in about_pace(train("inspect", folder, "--json")["warnings"])[0]


@pytest.mark.parametrize("mass", [1.0, 1.3])
@pytest.mark.parametrize(
    "clock", [*PACES.values(), np.full(DECISIONS, 0.01), np.full(DECISIONS, 5.0)], ids=[*PACES, "quick", "slow"]
)
def test_a_simulator_is_read_row_by_row_however_it_is_stepped(model, record, clock, mass):
    episodes, warnings = read(model, record(clock, real=False, mass=mass))
    assert [len(each) for each in episodes] == [DECISIONS] and not about_pace(warnings)


def test_an_uneven_robot_is_resampled_by_its_clock(model, record):
    def drift(episode):
        """Of x from the integral of vx, in metres a decision."""
        x, vx = episode.observations[:, [0, 3]].T
        return np.std(np.diff(x) - PERIOD_S * (vx[1:] + vx[:-1]) / 2)

    folder = record(PACES["uneven"], real=True)
    ((timed,), warnings), ((as_rows,), none) = read(model, folder), read(model, folder, sample_period=PERIOD_S)
    assert about_pace(warnings) and not about_pace(none)
    assert drift(timed) < 0.008 and drift(as_rows) > 0.02


def test_a_stall_in_a_loop_that_keeps_time_is_left_out(model, record):
    clock = np.random.default_rng(0).normal(1, 0.03, DECISIONS)
    clock[100] = 6
    episodes, warnings = read(model, record(clock, real=True))
    assert [len(each) for each in episodes] == [100, DECISIONS - 101] and len(about_pace(warnings)) == 1
