"""Plans use one thread of numpy's BLAS. Each case has its own process, since the count is read as numpy loads."""

import os
import subprocess
import sys

PRELUDE = """
import rhoplan, threadpoolctl
threadpoolctl.threadpool_limits(2, "blas")
def show(*_):
    print(max(each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"))
"""


def counts(script, *args):
    command, env = [sys.executable, "-c", PRELUDE + script, *args], {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    return subprocess.run(command, capture_output=True, text=True, env=env, check=True).stdout.split()


def test_a_server_has_one_thread(tmp_path):
    script = """
import sys
from rhoplan.server.app import create_app
from rhoplan.server.settings import Settings
show()
create_app(Settings(zoo=False, models=sys.argv[1]))
show()
"""
    assert counts(script, tmp_path) == ["2", "1"]


def test_a_call_in_process_has_one_thread_and_gives_the_users_count_back_even_if_it_fails():
    script = """
from rhoplan.engine.world_model import WorldModelEngine
model, start = rhoplan.load("cartpole-swingup"), WorldModelEngine.start
WorldModelEngine.start = lambda *args: show() or start(*args)
show()
try:
    model.plan([0.0])
except rhoplan.RhoplanError:
    show()
"""
    assert counts(script) == ["2", "1", "2"]
