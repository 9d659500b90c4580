"""`rhoplan-train inspect`: what `build` would read, before any time is spent on training."""

import re
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from rich import box
from rich.table import Table

from rhoplan.errors import RhoplanError
from rhoplan.terminal import JsonFlag, duration, out, print_json
from rhoplan_client.envs import is_environment, make_env
from rhoplan_training.episodes.logs.flags import with_log_flags
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.support.seeds import collection_seed

if TYPE_CHECKING:
    from rhoplan_training.episodes.logs.corpus import Corpus

_RANDOM_EPISODES = 3
_KINDS = ("angles", "degrees", "quaternion", "position", "velocity")


@with_log_flags()
def inspect(
    sources: Annotated[list[str], typer.Argument(help="Log files or folders, or one dmc:TASK or gym:ID.")],
    options: LogOptions,
    action_repeat: Annotated[int | None, typer.Option(min=1, help="Samples in one decision.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what is read from logs or an environment. Given a bag, an MCAP file or a ULog alone, list its columns."""
    from rhoplan_training.episodes.logs.corpus import read_corpus

    if any(map(is_environment, sources)):
        if len(sources) > 1 or options != LogOptions():
            raise RhoplanError("an environment is inspected alone, and without the options for logs")
        result = _describe(_sample(sources[0], action_repeat or 1))
    elif not (options.observation or options.action) and (listed := _topics([Path(each) for each in sources])):
        return print_json(listed) if as_json else _show_topics(listed)
    else:
        corpus = read_corpus([Path(source) for source in sources], options, action_repeat)
        result = _describe(corpus) | _split(corpus)
    if as_json:
        print_json(result)
    else:
        _show(result)


def _topics(sources: list[Path]) -> dict[str, Any] | None:
    """None unless every log holds topics."""
    from rhoplan_training.episodes.formats.kinds import TOPICS, kind_of
    from rhoplan_training.episodes.formats.topics import read_topics
    from rhoplan_training.episodes.limits import check_logs
    from rhoplan_training.episodes.logs.sources import find_logs
    from rhoplan_training.episodes.logs.topics import rate_of

    warnings: list[str] = []
    paths = find_logs(sources, warnings)
    if any(kind_of(path) not in TOPICS for path in paths):
        return None
    topics = []
    for path in paths:
        check_logs([path])
        if not (found := read_topics(path, [], warnings)):
            raise RhoplanError(" ".join([*warnings, f"{path} has no message with a number in it"]))
        topics += [
            {
                "file": str(path),
                "topic": each.name,
                "messages": len(each.arrivals),
                "rate_hz": rate_of(each),
                "columns": each.columns,
            }
            for each in found
        ]
    return {"topics": topics, "warnings": warnings}


def _show_topics(result: dict[str, Any]) -> None:
    for file, topics in groupby(result["topics"], lambda topic: topic["file"]):
        out.print(file, soft_wrap=True)
        for topic in topics:
            rate = f" at {topic['rate_hz']:g} Hz" if topic["rate_hz"] else ""
            out.print(
                f"\n{topic['topic']}: {topic['messages']} message{'s' * (topic['messages'] > 1)}{rate}", soft_wrap=True
            )
            # An array is one line, from its first column to its last.
            for _, array in groupby(topic["columns"], lambda column: re.sub(r"\[\d+\]$", "", column)):
                first, *rest = array
                out.print(f"  {first}" + (f" to [{len(rest)}]" if rest else ""), soft_wrap=True)
    for warning in result["warnings"]:
        out.print(f"warning: {warning}", soft_wrap=True)


def _sample(source: str, action_repeat: int) -> "Corpus":
    from rhoplan_training.episodes.collect import interface_of, run_episode
    from rhoplan_training.episodes.logs.corpus import Corpus
    from rhoplan_training.episodes.logs.resample import as_decisions

    env, rng = make_env(source), np.random.default_rng(0)
    steps = interface_of(env.spec, 1)
    samples = [
        run_episode(env, steps, lambda _: rng.uniform(-1, 1, steps.action_size), collection_seed(0, number))
        for number in range(_RANDOM_EPISODES)
    ]
    note = f"These are {_RANDOM_EPISODES} episodes of random actions. `build` collects its own."
    decisions = [as_decisions(episode, action_repeat, steps) for episode in samples]
    return Corpus(interface_of(env.spec, action_repeat), 0, samples, decisions, [note], env.spec.period_s)


def _describe(corpus: "Corpus") -> dict[str, Any]:
    """`transitions`, `period_s` and the statistics are of samples, however many make a decision."""
    interface, episodes = corpus.interface, corpus.samples
    returns = [episode.rewards.sum() for episode in episodes if episode.rewards is not None]
    result: dict[str, Any] = {
        "files": corpus.files,
        "episodes": len(episodes),
        "terminated": sum(episode.terminated for episode in episodes),
        "transitions": sum(map(len, episodes)),
        "period_s": corpus.sample_period_s and _rounded(corpus.sample_period_s),
        "mean_return": _rounded(np.mean(returns)) if returns else None,
        "observation_names": interface.columns,
        "action_names": interface.action_names or None,
        "disturbance_names": interface.disturbance_names,
    }
    inputs = np.concatenate([episode.actions for episode in episodes], dtype=np.float64)
    parts = {
        "observation": np.concatenate([episode.observations for episode in episodes], dtype=np.float64),
        "action": inputs[:, : interface.action_size],
        "disturbance": inputs[:, interface.action_size :],
    }
    for part, values in parts.items():
        for name in ("mean", "std", "min", "max"):
            result[f"{part}_{name}"] = [_rounded(value) for value in getattr(values, name)(axis=0)]
    return result | {
        "action_low": interface.action_low,
        "action_high": interface.action_high,
        "action_levels": [levels or None for levels in interface.action_levels] or None,
        **{kind: [interface.columns[at] for at in getattr(interface.kinds, kind)] for kind in _KINDS},
        "heading": None if interface.kinds.heading is None else interface.columns[interface.kinds.heading],
        "frames": interface.frames,
        "action_repeat": interface.action_repeat,
        "decision_period_s": interface.period_s,
        "training_decisions": None,
        "heldout_decisions": None,
        "warnings": corpus.warnings,
    }


def _split(corpus: "Corpus") -> dict[str, Any]:
    try:
        dataset = corpus.dataset()
    except RhoplanError as error:
        return {"warnings": [*corpus.warnings, f"`build` will refuse this: {error}."]}
    return {
        "training_decisions": sum(map(len, dataset.train)),
        "heldout_decisions": sum(map(len, dataset.heldout)),
        "warnings": dataset.warnings,
    }


def _rounded(value: float) -> float:
    """Without the last digits, which depend on the order of a sum and on the unit of time."""
    return float(f"{value:.10g}")


def _show(result: dict[str, Any]) -> None:
    def lasting(seconds: float | None) -> str:
        return duration(seconds) if seconds else "unknown (see --sample-period)"

    reward = "none: plans need a goal" if result["mean_return"] is None else f"{result['mean_return']:.5g}"
    facts = Table.grid(padding=(0, 2))
    facts.add_row("Episodes", f"{result['episodes']}, of which {result['terminated']} end in a termination")
    facts.add_row("Transitions", str(result["transitions"]))
    facts.add_row("Period", lasting(result["period_s"]))
    facts.add_row("Decision period", f"{lasting(result['decision_period_s'])}, repeat {result['action_repeat']}")
    facts.add_row("Mean return", reward)
    if result["training_decisions"]:
        facts.add_row("Decisions", "{training_decisions} to train on, {heldout_decisions} held out".format(**result))
    out.print(facts)

    columns = Table("column", "mean", "std", "min", "max", "", box=box.SIMPLE_HEAD)

    def add(part: str, at: int, name: str, note: str) -> None:
        columns.add_row(name, *(f"{result[f'{part}_{key}'][at]:.4g}" for key in ("mean", "std", "min", "max")), note)

    for at, name in enumerate(result["observation_names"]):
        kinds = [kind.replace("angles", "angle") for kind in _KINDS if name in result[kind]]
        add("observation", at, name, ", ".join([*kinds, *["heading"] * (name == result["heading"])]))
    for at, (low, high) in enumerate(zip(result["action_low"], result["action_high"], strict=True)):
        name = result["action_names"][at] if result["action_names"] else f"action {at}"
        if levels := result["action_levels"] and result["action_levels"][at]:
            add("action", at, name, f"levels {', '.join(f'{level:.4g}' for level in levels)}")
        else:
            add("action", at, name, f"bounds {low:.4g} to {high:.4g}")
    for at, name in enumerate(result["disturbance_names"]):
        add("disturbance", at, name, "disturbance")
    out.print(columns)
    for warning in result["warnings"]:
        out.print(f"warning: {warning}", soft_wrap=True)
