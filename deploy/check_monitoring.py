"""Have a real Prometheus scrape a server under load, and ask it every query of the dashboard and the alerts.

    python deploy/check_monitoring.py [--url URL]

Needs `prometheus` and `promtool` on PATH, and PyYAML. Without --url it starts a server that needs a key, and stops
it. With --url, the key is read from RHOPLAN_API_KEY. Prometheus listens on loopback, and is stopped at the end.
"""

import json
import math
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import httpx
import typer
import yaml

from rhoplan import terminal
from rhoplan.errors import RhoplanError
from rhoplan.server.child import child_server
from rhoplan_client import Client

DEPLOY = Path(__file__).parent
ALERTS = DEPLOY / "prometheus" / "alerts.yml"
# What Grafana would put in a query.
VARIABLES = {"$model": ".*", "$__rate_interval": "1m"}
# Prometheus looks for its targets only after 5 s, and a rate needs two scrapes.
PATIENCE_S = 45

app = terminal.make_app("")


@app.command(help=__doc__)
def main(url: Annotated[str | None, typer.Option(help="A running server.")] = None) -> None:
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        raise RhoplanError("prometheus and promtool must be on PATH; Debian's `prometheus` package has both")
    key = os.environ.get("RHOPLAN_API_KEY", "") if url else secrets.token_hex(16)
    with ExitStack() as stack:
        url = url or stack.enter_context(child_server(env={"RHOPLAN_API_KEY": key})).url
        client = stack.enter_context(Client(url, api_key=key))
        send_load(client)  # A wrong address or key is reported here, in the client's words.
        prometheus = stack.enter_context(scraping(url, key))
        asked = queries()
        empty, give_up = dict(asked), time.monotonic() + PATIENCE_S
        while empty and time.monotonic() < give_up:
            send_load(client)
            time.sleep(0.25)
            with suppress(httpx.ConnectError):
                if has_data(prometheus, 'rate(rhoplan_cpu_seconds_total{job="rhoplan"}[1m])'):
                    empty = {name: query for name, query in asked.items() if not has_data(prometheus, query)}
    for name in asked:
        print("NO DATA" if name in empty else "ok     ", name)
    if empty:
        raise RhoplanError(f"{len(empty)} of {len(asked)} queries returned no data")
    print(f"All {len(asked)} queries returned data.")


def queries() -> dict[str, str]:
    """An alert is empty when all is well, so each metric that it reads is asked for instead."""
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "rhoplan.json").read_text(encoding="utf-8"))
    found = {}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], target["expr"])
            found[f"panel {panel['title']} ({target['refId']})"] = query
    for variable in dashboard["templating"]["list"]:
        if listed := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
            found[f"variable {variable['name']}"] = f'{listed[1]}{{{listed[2]}!=""}}'
    for metric in sorted(set(re.findall(r"\brhoplan_\w+", ALERTS.read_text()))):
        found[f"alert metric {metric}"] = metric
    return found


def has_data(prometheus: httpx.Client, query: str) -> bool:
    reply = prometheus.get("/api/v1/query", params={"query": query})
    if reply.status_code == 503:  # Still starting.
        return False
    if reply.is_error:
        raise RhoplanError(f"Prometheus refused {query}: {reply.text}")
    # 0 / 0 and the quantile of an idle histogram are NaN, which Grafana draws as nothing.
    return any(math.isfinite(float(series["value"][1])) for series in reply.json()["data"]["result"])


def send_load(client: Client) -> None:
    """A little of everything that the dashboard shows."""
    models = client.models()
    world = next((model for model in models if model.raw.get("has_reward") and "router" in model.raw["presets"]), None)
    flow = next((model for model in models if model.kind == "flow"), None)
    if not (world and flow):
        raise RhoplanError(
            "the server needs a world model with a reward and a router, and a flow network; the zoo has both"
        )
    state = world.raw["example_observation"]
    past = {"history": [state], "past_actions": [world.raw["action_low"]]}  # For a surprise.
    for preset in ("full", "router", "auto"):
        client.plan(state, world.name, preset=preset, **past)
    client.infer([flow.raw["input_low"], flow.raw["input_high"]], flow.name, tol=0.03)


@contextmanager
def scraping(url: str, key: str) -> Iterator[httpx.Client]:
    """Prometheus with the shipped configuration, changed only in its target, key file, rule path and interval."""
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), urlsplit(url)
        (folder / "key").write_text(key or "none")
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(folder / "key")
        job["static_configs"] = [{"targets": [address.netloc]}]
        job |= {
            "scheme": address.scheme,
            "metrics_path": f"{address.path.rstrip('/')}/metrics",
            "scrape_interval": "1s",
        }
        config["rule_files"] = [str(ALERTS.resolve().with_name(file)) for file in config["rule_files"]]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        if subprocess.run(["promtool", "check", "config", folder / "prometheus.yml"]).returncode:
            raise RhoplanError("promtool refused the configuration or the rules")
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        flags = [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'data'}"]
        with (
            subprocess.Popen(["prometheus", *flags, f"--web.listen-address={listen}", "--log.level=error"]) as process,
            httpx.Client(base_url=f"http://{listen}", timeout=30, trust_env=False) as prometheus,
        ):
            try:
                yield prometheus
            finally:
                process.terminate()


if __name__ == "__main__":
    terminal.run(app)
