"""One run of docs/tutorial.md up to its build, which the guide's test and the report's tests share."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

GUIDE = Path(__file__).parents[2] / "docs/tutorial.md"
QUICK = "twin = false\n[fit]\nk = 3\nsteps = 500\n[heads]\nsteps = 200\n[calibrate]\nenabled = false\n"


@pytest.fixture(scope="session")
def guide(tmp_path_factory):
    pytest.importorskip("gymnasium")
    folder = tmp_path_factory.mktemp("guide")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    record, inspect, build, serve, *control = (
        [sys.executable, "-c", text] if language == "python" else shlex.split(text.replace("\\\n", ""))
        for language, text in re.findall(r"```(sh|python)\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    )

    def run(command):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(record)
    (folder / "quick.toml").write_text(QUICK)
    inspected, built = run(inspect), run([*build, "--recipe", "quick.toml"])
    return SimpleNamespace(
        folder=folder, environment=environment, run=run, inspected=inspected, built=built, serve=serve, control=control
    )
