"""From the names that were declared to be of some kind, to their places among the columns."""

import re
from collections.abc import Sequence
from itertools import combinations

from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.kinds import Kinds
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.options import Declarations, LogOptions
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import name_key

_ANGLES = ("angle", "degrees", "heading")  # One column may be all of these.


def columns_of(entries: Sequence[Entry]) -> list[str]:
    return Interface(observation=tuple(entries), action_low=(0,), action_high=(0,)).columns


def action_columns(names: Sequence[str], size: int) -> list[str]:
    """As the options name them, where a log does not."""
    return list(names) or [f"action[{at}]" for at in range(size)]


def places_of(name: str, columns: Sequence[str]) -> list[int]:
    """One column, whatever its case and spaces; or else all of `name[0]`, `name[1]` and so on."""
    if name in columns:
        return [columns.index(name)]
    keys = [name_key(column) for column in columns]
    if name_key(name) in keys:
        return [keys.index(name_key(name))]
    return [at for at, key in enumerate(keys) if re.sub(r"\[\d+\]$", "", key) == name_key(name)]


def find_places(flag: str, names: Sequence[str], columns: Sequence[str], role: str) -> list[int]:
    for name in names:
        if not places_of(name, columns):
            raise RhoplanError(f"{flag} {quote(name)} is not among the {role}. They are: {listing(columns)}")
    return [at for name in names for at in places_of(name, columns)]


def plain_places(options: LogOptions, columns: Sequence[str]) -> set[int]:
    return {at for name in options.plain for at in places_of(name, columns)}


def with_recorded(options: LogOptions, recorded: Sequence[Declarations]) -> LogOptions:
    """With what recordings declare of themselves, too."""
    merged = {}
    for kind in ("angle", "degrees", "discrete"):
        merged[kind] = tuple(dict.fromkeys(name for each in (options, *recorded) for name in getattr(each, kind)))
    for kind in ("heading", "quaternion", "position", "velocity"):
        if given := [getattr(each, kind) for each in (options, *recorded) if getattr(each, kind)]:
            merged[kind] = given[0]
    return options.model_copy(update=merged)


def kinds_of(options: LogOptions, columns: Sequence[str]) -> Kinds:
    """`columns` are the observation's."""
    if model := options.model:  # A log of another size is refused once it is read.
        return model.kinds if len(columns) == model.observation_size else Kinds()
    found = {}
    for kind in (*_ANGLES, "quaternion", "position", "velocity"):
        names = list(filter(None, [options.heading])) if kind == "heading" else getattr(options, kind)
        found[kind] = find_places(f"--{kind}", names, columns, "observations")
    _check_counts(options, found)
    found["plain"] = sorted(plain_places(options, columns))
    for (kind, places), (other, others) in combinations(found.items(), 2):
        if other not in _ANGLES and (both := [at for at in places if at in others]):
            raise RhoplanError(f"{quote(columns[both[0]])} cannot be both --{kind} and --{other}")
    _check_order([columns[at] for at in found["quaternion"]])
    return Kinds(
        angles=tuple(sorted({at for kind in _ANGLES for at in found[kind]})),
        degrees=tuple(sorted(set(found["degrees"]))),
        heading=next(iter(found["heading"]), None),
        quaternion=tuple(found["quaternion"]),
        position=tuple(found["position"]),
        velocity=tuple(found["velocity"]),
    )


def _check_counts(options: LogOptions, found: dict[str, list[int]]) -> None:
    if len(found["heading"]) > 1:
        raise RhoplanError(f"--heading is one angle, and {quote(options.heading or '')} has {len(found['heading'])}")
    # An array of four does not say whether it starts or ends with w.
    if (
        options.quaternion
        and not len(options.quaternion) == len(found["quaternion"]) == len({*found["quaternion"]}) == 4
    ):
        raise RhoplanError("--quaternion takes four different columns, each by its own name, in the order x,y,z,w")
    if options.quaternion and options.heading:
        raise RhoplanError("give --quaternion or --heading, but not both: a quaternion holds the heading")
    for kind in ("position", "velocity"):
        if (places := found[kind]) and not len(places) == len(set(places)) in (2, 3):
            raise RhoplanError(f"--{kind} takes two or three different columns, with the vertical last")
        if places and not (options.quaternion or options.heading):
            advice = "give it to --invariant instead" if kind == "position" else "leave it out"
            raise RhoplanError(f"--{kind} needs --quaternion or --heading. For a robot with no attitude, {advice}")


def scalar_of(names: Sequence[str]) -> int | None:
    """Which of a quaternion's names is that of its w, if they say."""
    letters = [re.findall(r"(?<![a-pr-z])[wxyz](?![a-z])|(?<=quat)[wxyz]|$", name.lower())[0] for name in names]
    if sorted(letters) == [*"wxyz"]:
        return letters.index("w")
    px4 = [re.search(r"vehicle_\w+(?:\[\d+\])?\.q(?:_d)?\[([0-3])\]$", name) for name in names]
    numbers = [found[1] for found in px4 if found]
    return numbers.index("0") if sorted(numbers) == [*"0123"] else None


def _check_order(names: Sequence[str]) -> None:
    """Any order is of unit length, and a wrong one would be learned as another way up."""
    if (scalar := scalar_of(names)) not in (None, 3):
        right = [*names[:scalar], *names[(scalar or 0) + 1 :], names[scalar or 0]]
        raise RhoplanError(f"a quaternion is named with its w last, so give --quaternion {','.join(right)}")


def discrete_of(options: LogOptions, actions: Sequence[str]) -> dict[int, tuple[float, ...]]:
    """By their places among `actions`, the discrete ones, with their levels if those are given."""
    if model := options.model:
        return {at: levels for at, levels in enumerate(model.action_levels[: len(actions)]) if levels}
    found: dict[int, tuple[float, ...]] = {}
    for each in options.discrete:
        for at in find_places("--discrete", [each.name], actions, "actions"):
            if at in plain_places(options, actions):
                raise RhoplanError(f"{quote(actions[at])} cannot be both --discrete and --plain")
            found[at] = tuple(sorted({*found.get(at, ()), *each.levels}))
    return found
