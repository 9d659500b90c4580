"""The deployment files agree with each other and with the server. Nothing here needs a container engine."""

import re
import runpy
from pathlib import Path

import yaml

from rhoplan.server.settings import Settings
from rhoplan_training.support.markdown import read_section

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_every_variable_is_a_setting_of_the_server():
    known = {f"RHOPLAN_{name.upper()}" for name in Settings.model_fields}
    for file in ("Dockerfile", "compose.yaml", "kubernetes.yaml"):
        used = set(re.findall(r"RHOPLAN_[A-Z_]+", (DEPLOY / file).read_text()))
        assert used and used <= known, file


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    for name, service in compose["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"]), name
        folders = re.findall(r"\./([\w/]+)", " ".join(service["volumes"]))
        assert folders and all((DEPLOY / folder).is_dir() for folder in folders), name
    (job,) = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    (secret,) = compose["services"]["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret}"
    host, port = job["static_configs"][0]["targets"][0].split(":")
    assert compose["services"][host]["ports"][0].endswith(f":{port}")


def test_numbas_cache_stays_writable_under_a_read_only_root():
    image = (DEPLOY / "Dockerfile").read_text()
    (cache,), (user,) = re.findall(r"NUMBA_CACHE_DIR=(\S+)", image), re.findall(r"^USER (\d+)", image, re.MULTILINE)
    assert re.search(rf"install -d -o {user} .*{cache}\n(.*\n)*VOLUME {cache}\n", image)
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    assert {f"{name}:{cache}" for name in compose["volumes"]} & set(compose["services"]["rhoplan"]["volumes"])
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    writable = [{"name": each["name"], "mountPath": cache} for each in pod["volumes"] if "emptyDir" in each]
    assert any(mount in writable for mount in pod["containers"][0]["volumeMounts"])


def test_an_orchestrator_waits_longer_than_the_servers_grace_period():
    grace_s = Settings.model_fields["grace_s"].default
    assert grace_s < 10  # What `docker stop` waits unless it is told otherwise.
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    assert int(compose["services"]["rhoplan"]["stop_grace_period"].removesuffix("s")) > grace_s
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    _, sleep_s = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > int(sleep_s) + grace_s


def test_the_docs_list_every_setting_and_alert_and_follow_from_the_results():
    docs = {path.stem: path.read_text(encoding="utf-8") for path in (DEPLOY.parent / "docs").glob("*.md")}
    missing = [name for name in Settings.model_fields if f"--{name.replace('_', '-')}`" not in docs["settings"]]
    assert missing == ["api_key"]
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yml").read_text())
    assert sorted(alerts) == sorted(re.findall(r"^\| `(Rhoplan\w+)`", docs["operations"], re.MULTILINE))
    section = runpy.run_path(str(DEPLOY.parent / "benchmarks/server_page.py"))["section"]
    assert section() == read_section(DEPLOY.parent / "docs/results.md", "server")
