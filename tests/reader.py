"""Follows a page of the manual as its reader would: each block in a shell or in Python, in a folder of its own."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

from rhoplan.server.child import child_server

ROOT = Path(__file__).parents[1]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


class Reader:
    def __init__(self, folder):
        self.folder = folder
        self._path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def sh(self, commands):
        return self._run("sh", "-ec", commands)

    def python(self, program):
        return self._run(sys.executable, "-c", program)

    def build_quickly(self, command):
        """With the recipe that the tutorial offers to a reader in a hurry."""
        (recipe,) = blocks(TUTORIAL, "toml")
        (self.folder / "quick.toml").write_text(recipe)
        return self.sh(f"{command.strip()} --recipe quick.toml")

    @contextmanager
    def serving(self, command):
        """Gives the URL, which is on a free port whatever the command says."""
        words = shlex.split(command)
        assert words[:2] == ["rhoplan", "serve"]
        with chdir(self.folder), child_server(args=words[2:], env={"RHOPLAN_API_KEY": ""}) as server:
            yield server.url

    def _run(self, *command):
        environment = os.environ | {"PATH": self._path, "no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout
