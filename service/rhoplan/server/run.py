"""The server's processes: one that serves, or a supervisor with its workers."""

import logging
import math
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from rhoplan.engine.catalog import check_models_flag
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.jit import compile_kernels
from rhoplan.server import logs
from rhoplan.server.app import create_app
from rhoplan.server.protocols import HttpProtocol, WebSocketProtocol
from rhoplan.server.settings import Settings

# Longer than most balancers' 60 s, so that they never send a request down a connection as it closes.
KEEP_ALIVE_S = 75

_log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    _check(settings)
    with _bind(settings.host, settings.port) as listener:
        logs.configure(settings.log_level)
        # uvicorn raises the signal again once it has finished, and an orderly end should exit with 0.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        logs.announce(
            "starting",
            url=f"http://{host}:{listener.getsockname()[1]}",
            workers=settings.workers,
            threads=settings.plan_threads,
            provider=settings.provider,
            needs_key=bool(settings.api_key),
        )
        if settings.workers == 1:
            uvicorn.Server(_config(create_app(settings), settings)).run([listener])
        else:
            _supervise(settings, listener)


def _check(settings: Settings) -> None:
    RuntimeOptions(settings.provider)  # Refuses a provider that is missing.
    if settings.models is not None:
        check_models_flag(settings.models)
    elif not settings.zoo:
        raise RhoplanError("--no-zoo without --models leaves nothing to serve")


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not listening, so that connections are refused until the models are warm."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise RhoplanError(f"cannot listen on {host}:{port}: {error.strerror}; see --host and --port") from error
    return listener


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While this copy is open, the kernel goes on completing connections that no worker will ever accept.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _supervise(settings: Settings, listener: socket.socket) -> None:
    with tempfile.TemporaryDirectory(prefix="rhoplan-metrics-") as folder:
        # Each worker keeps its counters in a file here, which outlives it. It is read as they import the library.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        supervisor = _Supervisor(_config(partial(_worker_app, settings, folder), settings), [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise RhoplanError("a worker could not start: the log says why")


def _compile_in_turn(folder: str) -> None:
    """The first worker compiles, and the others then read numba's cache. The lock ends with a worker that dies."""
    if sys.platform != "win32":
        import fcntl

        with Path(folder, "kernels.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            compile_kernels()


def _worker_app(settings: Settings, folder: str) -> ASGIApp:
    logs.configure(settings.log_level)
    try:
        _compile_in_turn(folder)
        return create_app(settings)
    except (RhoplanError, OSError) as error:
        _log.error("%s", error)
        sys.exit(STARTUP_FAILURE)  # With any other status it would be started again, for ever.


def _config(app: ASGIApp | partial[ASGIApp], settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=settings.workers > 1,
        workers=settings.workers,
        http=HttpProtocol,
        ws=WebSocketProtocol,
        # A message over the plan's limit gets an error frame. One over this closes the connection.
        ws_max_size=max(settings.max_plan_bytes, settings.max_body_bytes),
        ws_per_message_deflate=False,
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=math.ceil(settings.grace_s) - 1,  # `Connections` has ended them all by then.
        timeout_worker_healthcheck=30,  # Loading many bundles on a busy machine is not a hang.
    )
