"""`rhoplan serve`. The web libraries are imported only when it runs."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from rhoplan.engine.messages import Limits
from rhoplan.server.settings import LogLevel, Provider, Settings

_DEFAULT = Settings()


def _option(name: str, text: str, **checks: Any) -> Any:
    return typer.Option(envvar=f"RHOPLAN_{name}", help=text, **checks)


def _limit(name: str, text: str, least: float = 1) -> Any:
    return _option(name, text, min=least, rich_help_panel="Limits")


def serve(
    models: Annotated[Path | None, _option("MODELS", "A folder of bundles, watched for changes.")] = None,
    zoo: Annotated[bool, _option("ZOO", "Serve the models that come with rhoplan.")] = _DEFAULT.zoo,
    default_model: Annotated[str, _option("DEFAULT_MODEL", "For requests that name none.")] = _DEFAULT.default_model,
    host: Annotated[str, _option("HOST", "The address to listen on.")] = _DEFAULT.host,
    port: Annotated[int, _option("PORT", "0 takes any free one.", min=0, max=65535)] = _DEFAULT.port,
    workers: Annotated[int, _option("WORKERS", "Processes.", min=1)] = _DEFAULT.workers,
    threads: Annotated[
        int | None, _option("THREADS", "Plans that a worker runs at once.", min=1, show_default="CPU limit / workers")
    ] = None,
    provider: Annotated[Provider, _option("PROVIDER", "Where the graphs run.")] = _DEFAULT.provider,
    log_level: Annotated[
        LogLevel, _option("LOG_LEVEL", "At info, each request is logged.", case_sensitive=False)
    ] = _DEFAULT.log_level,
    max_queue: Annotated[int, _limit("MAX_QUEUE", "Requests waiting in each queue.", 0)] = _DEFAULT.max_queue,
    max_websockets: Annotated[int, _limit("MAX_WEBSOCKETS", "Open in each worker.", 0)] = _DEFAULT.max_websockets,
    max_plan_bytes: Annotated[
        int, _limit("MAX_PLAN_BYTES", "Of a /plan body or WebSocket message.")
    ] = _DEFAULT.max_plan_bytes,
    max_body_bytes: Annotated[int, _limit("MAX_BODY_BYTES", "Of any other body.")] = _DEFAULT.max_body_bytes,
    read_timeout_s: Annotated[
        float, _limit("READ_TIMEOUT_S", "For a request's headers, and for its body.", 0.1)
    ] = _DEFAULT.read_timeout_s,
    max_predictor_calls: Annotated[
        int, _limit("MAX_PREDICTOR_CALLS", "Of a plan, or of one exit in POST /diagnose.")
    ] = _DEFAULT.limits.max_predictor_calls,
    max_inputs: Annotated[int, _limit("MAX_INPUTS", "To /infer.")] = _DEFAULT.limits.max_inputs,
    max_field_evaluations: Annotated[
        int, _limit("MAX_FIELD_EVALUATIONS", "Of one /infer request.")
    ] = _DEFAULT.limits.max_field_evaluations,
    max_trace_inputs: Annotated[
        int, _limit("MAX_TRACE_INPUTS", "To /infer with trace.")
    ] = _DEFAULT.limits.max_trace_inputs,
) -> None:
    """Serve the zoo, and each bundle in --models. Set RHOPLAN_API_KEY to require a key."""
    from rhoplan.server.run import run

    run(
        Settings(
            models=models,
            zoo=zoo,
            default_model=default_model,
            host=host,
            port=port,
            workers=workers,
            threads=threads,
            provider=provider,
            log_level=log_level,
            max_queue=max_queue,
            max_websockets=max_websockets,
            max_plan_bytes=max_plan_bytes,
            max_body_bytes=max_body_bytes,
            read_timeout_s=read_timeout_s,
            limits=Limits(
                max_predictor_calls=max_predictor_calls,
                max_inputs=max_inputs,
                max_field_evaluations=max_field_evaluations,
                max_trace_inputs=max_trace_inputs,
            ),
            # Not an option, which `ps` would show. A key read from a file often ends in a newline.
            api_key=os.environ.get("RHOPLAN_API_KEY", "").strip() or None,
        )
    )
