"""The real server that most tests share, and ways to look inside one."""

import json
import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rhoplan.server.child import child_server

HANGING = [0.0, -1.0, 0.0, 0.0, 0.0]  # cartpole-swingup, at rest.
# Many minutes of work, so the thread is held for exactly as long as the client stays.
ENDLESS = {"observation": HANGING, "preset": "full", "candidates": 2000, "horizon": 200, "iterations": 100}


@pytest.fixture(scope="session")
def server():
    """The zoo, on one worker with no key. Other tests use it too, so compare counters before and after."""
    with child_server(args=["--workers", "1"], env={"RHOPLAN_API_KEY": ""}) as running:
        yield running


def connect(server, **options):
    return httpx.Client(base_url=server.url, timeout=60, verify=False, **options)  # Loading CAs takes 20 ms or more.


class Scrape:
    """Call it for the sum of a metric's series that have the given labels."""

    def __init__(self, http):
        families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        wanted = {(key, str(value)) for key, value in labels.items()}
        return sum(each.value for each in self.samples if each.name == name and wanted <= each.labels.items())


def logged(server):
    """Every whole line so far. Each must be JSON."""
    return [json.loads(line) for line in server.log.read_text().split("\n")[:-1]]


def until(condition):
    give_up = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < give_up, "it did not happen within a minute"
        time.sleep(0.05)
    return found
