"""A real server in a child process, for the demo, the load test and the tests."""

import http.client
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rhoplan.errors import RhoplanError

_START_S = 120
_STOP_S = 30
_PORT = re.compile(r'"url": "http://127\.0\.0\.1:(\d+)"')


@dataclass(frozen=True)
class ChildServer:
    url: str
    process: subprocess.Popen[bytes]
    log: Path  # Deleted when the server stops.

    @property
    def pid(self) -> int:
        return self.process.pid


@contextmanager
def child_server(
    models: Path | None = None, args: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> Iterator[ChildServer]:
    """`rhoplan serve` on a free loopback port, once it answers. `env` is added to this process's environment."""
    command = [sys.executable, "-P", "-m", __name__, *args, "--host", "127.0.0.1", "--port", "0"]
    command += ["--models", str(models)] if models else []
    with tempfile.TemporaryDirectory(prefix="rhoplan-") as folder:
        log = Path(folder, "server.log")
        with log.open("ab") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env={**os.environ, **(env or {})}
            )
        with process:
            try:
                yield ChildServer(f"http://127.0.0.1:{_await_port(process, log)}", process, log)
            finally:
                process.terminate()
                try:
                    process.wait(_STOP_S)
                except subprocess.TimeoutExpired:
                    process.kill()


def _await_port(process: subprocess.Popen[bytes], log: Path) -> int:
    give_up = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < give_up:
        if (found := _PORT.search(log.read_text(errors="replace"))) and _answers(int(found[1])):
            return int(found[1])
        time.sleep(0.02)
    raise RhoplanError(f"the server did not start:\n{log.read_text(errors='replace')[-2000:]}")


def _answers(port: int) -> bool:
    """A server listens only once it has loaded its models. /readyz would wait for ever on an empty folder."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except OSError:
            return False


def _stop_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when it closes the pipe or dies.
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from rhoplan import terminal
    from rhoplan.server.command import serve

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    app = terminal.make_app("")
    app.command()(serve)
    terminal.run(app)
