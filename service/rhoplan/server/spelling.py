"""Tells a misspelt option from a key that means something else, in a message whose other keys are ignored."""

import re
from functools import lru_cache

_LONG = 10  # A name of this many letters is still recognised after two slips.
# What robots do send, though it is within a slip or two of an option.
_OTHER_WORDS = {"reset", "present", "speed", "feed", "tool", "disk", "preference", "lastaction", "goalheight"}


@lru_cache(maxsize=1024)
def near_miss(key: str, names: tuple[str, ...]) -> str | None:
    """The name that `key` was probably meant to be. Case, separators and a missing unit count for nothing."""
    letters = _letters(key)
    if letters in _OTHER_WORDS:
        return None
    for name in names:
        spelling = _letters(name)
        if _within(letters, spelling, 2 if len(spelling) >= _LONG else 1) or f"{letters}ms" == spelling:
            return name
    return None


@lru_cache(maxsize=256)
def _letters(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def _within(word: str, name: str, slips: int) -> bool:
    """A slip is a letter too many, one too few, a wrong one, or two exchanged."""
    if abs(len(word) - len(name)) > slips:
        return False
    while word and name and word[0] == name[0]:
        word, name = word[1:], name[1:]
    if not (word and name):
        return True
    rests = [(word[1:], name), (word, name[1:]), (word[1:], name[1:])]
    if word[:2] == name[1::-1]:
        rests.append((word[2:], name[2:]))
    return slips > 0 and any(_within(*rest, slips - 1) for rest in rests)
