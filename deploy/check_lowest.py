"""Install the service with the lowest version of each dependency that pyproject.toml allows, and use every route.

    python deploy/check_lowest.py

Needs only Python and a package index. The environment is made in a temporary folder, and removed.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def install_and_check() -> None:
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    lowest = [re.sub(r">=([\w.]+).*", r"==\1", requirement) for requirement in wanted]
    print("Installing", *lowest, flush=True)
    # A PYTHONPATH could put other versions first.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, "bin", "python")
        for arguments in (["-m", "pip", "install", "--quiet", "--no-compile", ROOT, *lowest], [__file__, "--here"]):
            if subprocess.run([python, *arguments], env=environment).returncode:
                sys.exit("FAILED: raise the bound that is at fault, in pyproject.toml")


def check() -> None:
    import httpx
    import msgpack
    from websockets.sync.client import connect

    from rhoplan.server.child import child_server
    from rhoplan_client import Client

    with child_server(env={"RHOPLAN_API_KEY": ""}) as server, Client(server.url) as client:
        models = client.models()
        for model in models:
            if model.observation_size:
                start = model.raw["example_observation"]
                task = {} if model.raw["has_reward"] else {"goal": start}
                assert client.plan(start, model.name, **task).stopped == "done"
        limited = client.plan([0, 2, 0, 0, 0, 0], "drone", goal={"x": 2, "z": 2}, constraints={"slow": "vx <= 0.5"})
        assert limited.feasible and not limited.warnings  # DAQP's soft constraints have no other use here.
        assert client.infer([[0.1, 0.4]], "moons", tol=0.1).results[0].label is not None
        assert client.diagnose(horizon=1).rho
        for path in ("/", "/docs", "/page/swagger-ui-bundle.js", "/openapi.json", "/readyz", "/metrics"):
            httpx.get(server.url + path, trust_env=False).raise_for_status()
        assert httpx.post(f"{server.url}/plan", json={"horizn": 3}, trust_env=False).status_code == 422
        with connect(server.url.replace("http", "ws"), proxy=None) as policy:
            size = msgpack.unpackb(policy.recv())["observation_size"]
            policy.send(msgpack.packb({"state": [0.0] * size}))
            assert "actions" in msgpack.unpackb(policy.recv())
    subprocess.run([Path(sys.executable).with_name("rhoplan"), "models"], check=True, stdout=subprocess.DEVNULL)
    print(f"ok: the server answers on every route, with {len(models)} models")


if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        check()
    elif sys.argv[1:]:
        print(__doc__)
    else:
        install_and_check()
