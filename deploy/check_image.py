"""Build the image with buildah, which needs no Docker engine, and check it as it runs.

    python deploy/check_image.py [BUILD OPTIONS]

The options go to `buildah build`, such as `--build-arg BASE=localhost/base`. The image is served on loopback, on
the host's network, and stopped at the end. Linux only, as root, on a quiet machine, since it times the starts.
Needs what check_monitoring.py needs, which it also runs.
"""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rhoplan_client import Client, Unavailable

DEPLOY = Path(__file__).resolve().parent
IMAGE = "localhost/rhoplan-check"
MAX_MB = 700
USER = 10001
FIRST_START_S, LATER_START_S, MEMORY_MB = 20, 5, 450
START_S = 120


def main(build_options: list[str]) -> None:
    # Only Docker's format keeps a HEALTHCHECK.
    recipe = ["--format", "docker", "--file", str(DEPLOY / "Dockerfile"), "--tag", IMAGE]
    subprocess.run(["buildah", "build", *recipe, *build_options, str(DEPLOY.parent)], check=True)
    image = json.loads(buildah("inspect", "--type", "image", IMAGE))
    config = image["Docker"]["config"]
    megabytes = sum(layer["size"] for layer in json.loads(image["Manifest"])["layers"]) / 1e6
    expect(megabytes < MAX_MB, f"the layers come to {megabytes:.0f} MB uncompressed, against a limit of {MAX_MB}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, key = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    settings = {"HOST": "127.0.0.1", "PORT": port, "API_KEY": key, "LOG_LEVEL": "warning"}
    with container() as name, Client(url, api_key=key) as client, tempfile.TemporaryDirectory() as cache:
        (volume,) = config["Volumes"]
        os.chown(cache, USER, USER)
        run = ["buildah", "run", "--network=host", f"--volume={cache}:{volume}"]
        run += [*(f"--env=RHOPLAN_{k}={v}" for k, v in settings.items()), name, "--"]
        serve = [*run, *config["Entrypoint"], *config["Cmd"]]
        health = [*run, *config["Healthcheck"]["Test"][1:]]
        no_torch = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is not None)"
        expect(succeeds([*run, "python3", "-c", no_torch]), "torch is not installed")
        expect(not succeeds(health), "the health check fails while nothing is serving")
        with serving(serve, client, FIRST_START_S):
            expect(any(Path(cache).rglob("*.nbi")), f"it keeps its kernels in {volume}")
        with serving(serve, client, LATER_START_S) as launcher:
            expect(succeeds(health), "the health check passes")
            server = last_descendant(launcher.pid)
            user = Path(f"/proc/{server}").stat().st_uid
            expect(user == USER, f"the server runs as user {user}")
            zoo = sorted(path.name for path in (DEPLOY.parent / "model_zoo/rhoplan_zoo/bundles").glob("[!.]*/"))
            models = client.models()
            expect([model.name for model in models] == zoo, f"it serves the zoo: {', '.join(zoo)}")
            for model in models:
                if model.observation_size:
                    start = model.raw["example_observation"]
                    plan = client.plan(start, model.name, **({} if model.raw["has_reward"] else {"goal": start}))
                    expect(plan.compute.blocks > 0, f"/plan on {model.name} ran {plan.compute.blocks:,} blocks")
            monitoring = [sys.executable, DEPLOY / "check_monitoring.py", "--url", url]
            status = subprocess.run(monitoring, env={**os.environ, "RHOPLAN_API_KEY": key}).returncode
            expect(status == 0, "Prometheus scrapes it")
            os.kill(server, signal.SIGTERM)
            expect(launcher.wait(30) == 0, "SIGTERM ends it with status 0")


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED  {claim}")
    print(f"ok      {claim}", flush=True)


def buildah(*arguments: str) -> str:
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


@contextmanager
def container() -> Iterator[str]:
    name = buildah("from", "--pull-never", IMAGE)
    try:
        yield name
    finally:
        buildah("rm", name)


@contextmanager
def serving(command: list[str], client: Client, within_s: float) -> Iterator[subprocess.Popen[bytes]]:
    started = time.monotonic()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as launcher:
        try:
            while True:
                try:
                    client.models()
                    break
                except Unavailable:
                    if launcher.poll() is not None or time.monotonic() > started + START_S:
                        sys.exit("FAILED  the server did not start")
                    time.sleep(0.2)
            seconds, status = time.monotonic() - started, Path(f"/proc/{last_descendant(launcher.pid)}/status")
            peak_mb = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6
            expect(seconds < within_s, f"it is ready in {seconds:.1f} s, against a limit of {within_s}")
            expect(peak_mb < MEMORY_MB, f"its memory has peaked at {peak_mb:.0f} MB, against a limit of {MEMORY_MB}")
            yield launcher
        finally:
            if launcher.poll() is None:
                os.kill(last_descendant(launcher.pid), signal.SIGTERM)


def last_descendant(pid: int) -> int:
    """buildah runs a command through a chain of its own processes, and does not pass signals down it."""
    children = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True).stdout.split()
    return last_descendant(int(children[0])) if children else pid


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
    else:
        main(sys.argv[1:])
