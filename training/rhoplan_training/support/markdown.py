"""Markdown for generated pages."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int | None = None) -> str:
    """With `words`, the columns after that many are set to the right, as numbers."""
    rule = ["---" if words is None or index < words else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def escaped(text: str) -> str:
    """A user's words, kept as text."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
