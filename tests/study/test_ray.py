import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_a_two_node_cluster_gives_the_local_results(smoke_study, findings_in, tmp_path):
    if not (importlib.util.find_spec("ray") and shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("it needs ray, unshare and ip")
    trial = subprocess.run([*NAMESPACES, "ip", "link", "set", "lo", "up"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"no loopback-only network namespace can be made here: {trial.stderr.strip()}")

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:  # Short, because Ray puts its sockets there.
        command = [*NAMESPACES, "bash", Path(__file__).with_name("two_nodes.sh"), tmp_path, scratch]
        ended = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path}, timeout=600)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert set(re.findall(r" on ([\d.]+): ρ", ended.stderr)) == {"127.0.0.2", "127.0.0.3"}
    assert findings_in(tmp_path) == findings_in(smoke_study)
