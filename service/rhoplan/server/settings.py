"""What an operator can choose, and the CPU count that sizes the rest."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from rhoplan.engine.catalog import DEFAULT_MODEL
from rhoplan.engine.messages import Limits

MAX_BODY_BYTES = 4 * 1024 * 1024
ENV_PREFIX = "RHOPLAN_"

_WORK = Limits()


def _entries(text: str) -> frozenset[str]:
    return frozenset(text.lower().replace(",", " ").split())


def _list_of(pattern: str, example: str) -> AfterValidator:
    """An entry of another form would match nothing, and nobody would know why."""

    def check(text: str) -> str:
        if not all(entry == "*" or re.fullmatch(pattern, entry) for entry in _entries(text)):
            raise ValueError(f"expected entries like {example}, with commas between them")
        return text

    return AfterValidator(check)


class Settings(BaseSettings):
    """Each field is a variable, `RHOPLAN_` and its name. All but the key are also options of `rhoplan serve`."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    models: Path | None = Field(None, description="A folder of bundles, watched for changes.")
    zoo: bool = Field(True, description="Serve the models that come with rhoplan.")
    default_model: str = Field(DEFAULT_MODEL, description="For requests that name none.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free one.")
    allowed_hosts: Annotated[str, _list_of(r"(\*\.)?[\w.-]+(:\d+)?", "plans.example.com or *.example.com")] = Field(
        "", description="The names that a proxy passes on as Host, with commas between. * is any."
    )
    allowed_origins: Annotated[str, _list_of(r"[a-z][\w+.-]*://[^/*]+/?", "https://plans.example.com")] = Field(
        "", description="The sites whose pages may call, beside the server's own, with commas between. * is any."
    )
    workers: PositiveInt = Field(1, description="Processes.")
    threads: PositiveInt | None = Field(None, description="Plans that a worker runs at once. Default: CPUs / workers.")
    provider: Literal["cpu", "cuda"] = Field("cpu", description="Where the graphs run.")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = Field(
        "info", description="At info, each request is logged."
    )
    # `docker stop` kills after 10 s.
    grace_s: float = Field(8.0, ge=2, description="The longest that the server takes to end after SIGTERM.")
    read_timeout_s: float = Field(
        30.0, ge=0.1, description="For a client to send its headers, to send its body, and to read its reply."
    )
    max_queue: NonNegativeInt = Field(32, description="Requests waiting in each queue.")
    max_websockets: NonNegativeInt = Field(256, description="Open in each worker.")
    max_plan_bytes: PositiveInt = Field(256 * 1024, description="Of a /plan body or WebSocket message.")
    max_body_bytes: PositiveInt = Field(MAX_BODY_BYTES, description="Of any other body.")
    max_predictor_calls: PositiveInt = Field(
        _WORK.max_predictor_calls, description="Of a plan, or of one exit in POST /diagnose."
    )
    max_inputs: PositiveInt = Field(_WORK.max_inputs, description="To /infer.")
    max_field_evaluations: PositiveInt = Field(_WORK.max_field_evaluations, description="Of one request.")
    max_trace_inputs: PositiveInt = Field(_WORK.max_trace_inputs, description="To /infer with trace.")
    # A key read from a file often ends in a newline.
    api_key: Annotated[SecretStr, BeforeValidator(str.strip)] = Field(SecretStr(""), validate_default=False)

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields)))

    @property
    def hosts(self) -> frozenset[str]:
        """Without ports, since a name is the same on each."""
        return frozenset(entry.partition(":")[0] for entry in _entries(self.allowed_hosts))

    @property
    def origins(self) -> frozenset[str]:
        """As a browser writes them: with no slash, and no port that is the scheme's own."""
        entries = (entry.removesuffix("/") for entry in _entries(self.allowed_origins))
        return frozenset(entry.removesuffix(":443" if entry.startswith("https:") else ":80") for entry in entries)

    @property
    def plan_threads(self) -> int:
        """Of one worker."""
        return self.threads or max(1, usable_cpus() // self.workers)


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or its container's quota if that is less.

    A fractional quota is rounded down: threads that spend it early are frozen for the rest of the period.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1.
        if (cgroups / files[0]).exists():
            quota, period = " ".join((cgroups / file).read_text() for file in files).split()
            if quota not in ("max", "-1"):
                return max(1, min(cores, math.floor(int(quota) / int(period))))
    return cores
